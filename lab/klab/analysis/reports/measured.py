"""The pages of `klab run` and `klab compare`."""

import statistics
from collections.abc import Iterator, Mapping, Sequence

from klab.analysis.compare import CONFIDENCE, Comparison, boot_values, kernel_share, overall, possibly_slower
from klab.analysis.reports.common import (
    absences,
    amount,
    figure_title,
    finding,
    interval,
    percent,
    provenance,
    share,
    verdict,
    verdict_in_words,
)
from klab.analysis.results import Result
from klab.guest.metrics import CYCLES, INSTRUCTIONS, METRIC_TITLES
from klab.guest.sample import Measurement, k_best
from klab.pages.document import Block, Fields, Heading, Inline, Paragraph, Table


def _best(boots: Sequence[Measurement]) -> str:
    """The median over the boots that have a K-best."""
    found = [best for boot in boots if (best := k_best(boot.per_unit()[boot.headline])) is not None]
    return amount(statistics.median(found)) if found else "none"


def _load(result: Result, name: str, boot: Measurement) -> str:
    apart = " Counts leave out the kernel's work for the load generator." if boot.load_generator else ""
    return f"{result.loads.get(name, name)}.{apart}"


def _per_unit(boot: Measurement) -> str:
    return f"of the kernel, per {boot.unit}" if boot.headline == CYCLES else f"per {boot.unit}"


def run_page(result: Result) -> Iterator[Block]:
    yield Heading(result.name, 1)
    yield provenance([result], ["Kernel"])
    tests: list[list[Inline]] = []
    second = ""
    for name, boots in result.boots().items():
        values = {m: row for m, row in boot_values(boots).items() if m in METRIC_TITLES}
        fraction = kernel_share(boot_values(boots))
        shares = [] if fraction is None else [share(fraction)]
        if boots[0].microbenchmark:
            (_, first_row), (second, second_row), *_ = values.items()
            medians = [amount(statistics.median(row)) for row in (first_row, second_row)]
            tests.append([name, _best(boots), *medians, *shares])
            continue
        whole = boot_values(boots, with_load_generator=True)
        extra = ["with the load generator"] if boots[0].load_generator else []
        rows = [
            [
                METRIC_TITLES[metric],
                *map(amount, [statistics.median(row), min(row), max(row)]),
                *[amount(statistics.median(whole[metric]))] * len(extra),
            ]
            for metric, row in values.items()
        ]
        yield Heading(name)
        yield Paragraph(_load(result, name, boots[0]))
        yield Table([_per_unit(boots[0]), "median", "least", "most", *extra], rows, numbers=range(1, 5))
        if shares:
            yield Paragraph(f"The kernel's share of instructions is {shares[0]}.")
    if tests:
        header = ["test", "K-best", "median", METRIC_TITLES[second]]
        header += ["kernel's share"] if result.headline == CYCLES else []
        yield Heading(f"Microbenchmarks: {figure_title(result.headline)}")
        yield Table(header, tests, numbers=range(1, 5))


def compare_headline(
    before: Result, comparisons: Mapping[str, Comparison], missing: Mapping[str, Sequence[int]]
) -> str:
    word = verdict_in_words(overall(comparisons, missing), before)
    if missing:
        word += f", with only {len(comparisons)} of {len(comparisons) + len(missing)} tests compared"
    if len(comparisons) == 1:
        [(name, comparison)] = comparisons.items()
        return f"B against A: {word}. {name}: {finding(comparison)}"
    shares = [c.kernel_share for c in comparisons.values() if c.kernel_share is not None]
    changes = [
        c.all_instructions_change for c in comparisons.values() if c.all_instructions_change is not None
    ]
    if not shares:
        return f"B against A: {word}"
    return (
        f"B against A: {word}, in {figure_title(before.headline)}. "
        f"The kernel's share of instructions is {share(min(shares))} to {share(max(shares))}, "
        f"and overall they change by {percent(min(changes))} to {percent(max(changes))}"
    )


def compare_page(
    before: Result,
    after: Result,
    comparisons: Mapping[str, Comparison],
    whole: Mapping[str, Comparison],
    missing: Mapping[str, Sequence[int]],
    paired: bool,
) -> Iterator[Block]:
    yield Heading(compare_headline(before, comparisons, missing), 1)
    yield provenance([before, after], "AB")
    doubtful = ", ".join(possibly_slower(comparisons))
    yield Fields([("Missing", absences(missing, "AB")), ("May be slower", [doubtful] if doubtful else [])])
    boots = before.boots(), after.boots()
    tests: list[list[Inline]] = []
    second = ""
    for name, comparison in comparisons.items():
        boot = boots[0][name][0]
        if boot.microbenchmark:
            (_, d), (second, other) = comparison.metrics.items()
            figures = [_best(boots[0][name]), _best(boots[1][name]), amount(d.before), amount(d.after)]
            tests.append(
                [
                    name,
                    *figures,
                    percent(d.change),
                    interval(d),
                    percent(other.change),
                    *_shares(comparison),
                    verdict(d),
                ]
            )
            continue
        rows: list[list[Inline]] = [
            [
                METRIC_TITLES[metric],
                amount(d.before),
                amount(d.after),
                percent(d.change),
                interval(d),
                verdict(d),
            ]
            for metric, d in comparison.metrics.items()
        ]
        yield Heading(name)
        yield Paragraph(_load(before, name, boot))
        yield Table([_per_unit(boot), "A", "B", "change", "interval", "verdict"], rows, numbers=range(1, 5))
        yield Paragraph(_shares_in_words(comparison, whole.get(name)))
        yield _one_sided(boots[0][name], boots[1][name])
    if tests:
        yield Heading(f"Microbenchmarks: {figure_title(before.headline)}")
        header = ["test", "A K-best", "B K-best", "A median", "B median", "change", "interval"]
        header.append(METRIC_TITLES[second])
        header += ["kernel's share", "all instructions"] if before.headline == CYCLES else []
        yield Table([*header, "verdict"], tests, numbers=range(1, len(header)))
    yield Paragraph(
        f"The verdict goes by {figure_title(before.headline)}. The intervals hold together with "
        f"{CONFIDENCE:.0%} confidence, from {'paired' if paired else 'unpaired'} runs."
    )


def _one_sided(before: Sequence[Measurement], after: Sequence[Measurement]) -> Fields:
    """Lists the counts that are zero on one kernel. They have no ratio, so the table omits them."""
    a, b = boot_values(before), boot_values(after)
    return Fields(
        [
            (f"Only in {side}", [_typical(m, own[m]) for m in METRIC_TITLES if m in own and m not in other])
            for side, own, other in [("A", a, b), ("B", b, a)]
        ]
    )


def _typical(metric: str, values: Sequence[float]) -> str:
    return f"{METRIC_TITLES[metric]}: {amount(statistics.median(values))}"


def _shares(comparison: Comparison) -> list[str]:
    """The kernel's share and the change in all instructions, or nothing for times."""
    if comparison.kernel_share is None or comparison.all_instructions_change is None:
        return []
    return [share(comparison.kernel_share), percent(comparison.all_instructions_change)]


def _shares_in_words(own: Comparison, whole: Comparison | None) -> str:
    if not (shares := _shares(own)):
        return ""
    text = (
        f"The kernel runs {shares[0]} of this workload's instructions; "
        f"with user space they change by {shares[1]}."
    )
    if whole:
        change = percent(whole.metrics[INSTRUCTIONS].change)
        text += f" With the load generator's, kernel instructions change by {change}."
    return text
