"""Wording that all of klab's reports share."""

from collections.abc import Mapping, Sequence

from klab.analysis.compare import Comparison, Difference
from klab.analysis.results import Result
from klab.guest.metrics import CYCLES, METRIC_TITLES
from klab.pages.document import Fields, Span


def amount(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def percent(fraction: float) -> str:
    return f"{fraction:+.2%}" if abs(fraction) < 0.01 else f"{fraction:+.1%}"


def interval(difference: Difference) -> str:
    return f"{percent(difference.low)} to {percent(difference.high)}"


def verdict(difference: Difference) -> Span:
    word = difference.verdict
    return Span(word, word if word in ("faster", "slower") else "muted")


def figure_title(metric: str) -> str:
    """A metric's name in a headline. Cycles cover only the kernel, while a time includes user space."""
    return f"{METRIC_TITLES[metric]} of the kernel" if metric == CYCLES else METRIC_TITLES[metric]


def share(fraction: float) -> str:
    return f"{fraction:.0%}" if fraction >= 0.01 else f"{fraction:.2%}"


def finding(comparison: Comparison) -> str:
    """The headline change, with the kernel's share and the whole workload's change where those are known."""
    metric, d = next(iter(comparison.metrics.items()))
    text = f"{percent(d.change)} {figure_title(metric)} ({interval(d)})"
    if comparison.kernel_share is None or comparison.all_instructions_change is None:
        return text
    return (
        f"{text}. The kernel's share of instructions is {share(comparison.kernel_share)}, "
        f"and overall they change by {percent(comparison.all_instructions_change)}"
    )


def verdict_in_words(word: str, result: Result) -> str:
    return f"{word} by an emulated clock, which is not speed" if result.has_emulated_clock else word


def absences(missing: Mapping[str, Sequence[int]], names: Sequence[str]) -> list[str]:
    """A clause for each kernel that lacks tests. `missing` maps each test to indexes into `names`."""
    lacking = [[test for test in missing if place in missing[test]] for place in range(len(names))]
    return [f"{name} lacks {', '.join(tests)}" for name, tests in zip(names, lacking, strict=True) if tests]


def provenance(results: Sequence[Result], sides: Sequence[str] = ()) -> Fields:
    """Which kernels, on which machine, measured how."""
    kernels = []
    for side, result in zip(sides, results, strict=False):
        release = dict.fromkeys(word for sample in result.samples for word in sample.version.split()[2:3])
        settings = [f"{path}={value}" for path, value in result.settings.items()]
        kernels.append((side, [", ".join([result.name, *(f"Linux {r}" for r in release), *settings])]))
    conditions = dict.fromkeys(line for result in results for line in result.samples[0].conditions)
    counts = dict.fromkeys(len(boots) for result in results for boots in result.boots().values())
    return Fields(
        [
            *kernels,
            ("Machine", list(dict.fromkeys(result.machine for result in results))),
            ("Figures", [results[0].method]),
            ("Conditions", [", ".join(conditions)] if conditions else []),
            ("Runs", [f"{' or '.join(map(str, counts))} of each kernel"]),
        ]
    )
