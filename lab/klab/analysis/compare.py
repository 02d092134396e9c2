"""The one place for statistics: boots in, a verdict for each metric out."""

from collections.abc import Collection, Mapping, Sequence
from enum import StrEnum

import msgspec
import numpy as np
from scipy.special import stdtrit

from klab.guest.metrics import INSTRUCTIONS, METRIC_TITLES, TAIL_LATENCY, TIME, USER_INSTRUCTIONS
from klab.guest.sample import Measurement

CONFIDENCE = 0.95  # for all intervals of a comparison together
EQUIVALENCE_MARGIN = 0.01
_LARGEST_LOG = 100  # caps a log ratio; exp() would overflow on the interval of two very different runs

Boots = Sequence[Measurement]
BootValues = Mapping[str, list[float]]  # for each metric, each boot's figure


class Verdict(StrEnum):
    FASTER = "faster"
    SLOWER = "slower"
    EQUIVALENT = "equivalent"
    INCONCLUSIVE = "inconclusive"


class Difference(msgspec.Struct, frozen=True):
    """A cost on two kernels. `change` and its interval are fractions: -0.1 is 10% less."""

    before: float
    after: float
    change: float
    low: float
    high: float
    verdict: Verdict


class Comparison(msgspec.Struct, frozen=True):
    metrics: dict[str, Difference]  # the first metric decides the verdict
    kernel_share: float | None = None  # the kernel's fraction of all instructions, in the "before" runs
    all_instructions_change: float | None = None  # kernel and user space together

    @property
    def headline(self) -> Difference:
        return next(iter(self.metrics.values()))


def difference(
    before: Sequence[float], after: Sequence[float], intervals: int = 1, paired: bool = True
) -> Difference:
    """A t interval on the mean log ratio, widened by Bonferroni's rule for that many intervals."""
    logs = np.log(before), np.log(after)
    # For unpaired runs, the smaller sample gives the degrees of freedom, which is conservative.
    groups = [logs[1] - logs[0]] if paired else logs
    error = np.sqrt(sum(group.var(ddof=1) / len(group) for group in groups))
    reach = error * stdtrit(min(map(len, groups)) - 1, 1 - (1 - CONFIDENCE) / intervals / 2)
    middle = logs[1].mean() - logs[0].mean()
    low, change, high = (float(np.expm1(min(middle + side * reach, _LARGEST_LOG))) for side in (-1, 0, 1))
    if low > -EQUIVALENCE_MARGIN and high < EQUIVALENCE_MARGIN:
        verdict = Verdict.EQUIVALENT
    else:
        verdict = Verdict.FASTER if high < 0 else Verdict.SLOWER if low > 0 else Verdict.INCONCLUSIVE
    typical_before, typical_after = (float(np.exp(side.mean())) for side in logs)
    return Difference(typical_before, typical_after, change, low, high, verdict)


def boot_values(boots: Boots, with_load_generator: bool = False) -> dict[str, list[float]]:
    """For each metric, each boot's value per unit of work.

    A count of zero has no logarithm, so it is replaced by half an event.
    """
    rows = [boot.medians(with_load_generator) for boot in boots]
    for row, boot in zip(rows, boots, strict=True):
        if boot.microbenchmark and boot.headline == TIME:
            row[TAIL_LATENCY] = float(np.percentile(boot.per_unit()[TIME], 99))
    names = [name for name in (*METRIC_TITLES, USER_INSTRUCTIONS) if any(row.get(name) for row in rows)]
    return {name: [row.get(name) or 0.5 / boots[0].units for row in rows] for name in names}


def compare(
    sides: Mapping[str, tuple[Boots, Boots]],
    *,
    paired: bool = True,
    only: Collection[str] | None = None,
    with_load_generator: bool = False,
) -> dict[str, Comparison]:
    """`only` names the metrics to compare. By default a microbenchmark has two, and other workloads all."""
    values = {name: [boot_values(side, with_load_generator) for side in both] for name, both in sides.items()}
    metrics = {}
    for name, (before, after) in values.items():
        shared = [m for m in METRIC_TITLES if m in before and m in after and (only is None or m in only)]
        metrics[name] = shared[:2] if sides[name][0][0].microbenchmark else shared
    intervals = sum(map(len, metrics.values()))
    return {
        name: Comparison(
            {m: difference(before[m], after[m], intervals, paired) for m in metrics[name]},
            kernel_share(before),
            all_instructions_change(before, after),
        )
        for name, (before, after) in values.items()
    }


def kernel_share(values: BootValues) -> float | None:
    """The kernel's fraction of all instructions. None for timed runs, which include user space already."""
    return (
        float(np.mean(values[INSTRUCTIONS])) / _all_instructions(values) if INSTRUCTIONS in values else None
    )


def all_instructions_change(before: BootValues, after: BootValues) -> float | None:
    return _all_instructions(after) / _all_instructions(before) - 1 if INSTRUCTIONS in before else None


def _all_instructions(values: BootValues) -> float:
    return float(np.mean(values[INSTRUCTIONS]) + np.mean(values.get(USER_INSTRUCTIONS, [0])))


def possibly_slower(comparisons: Mapping[str, Comparison]) -> list[str]:
    """The inconclusive tests whose interval leaves room for a slowdown beyond the margin."""
    return [
        name
        for name, comparison in comparisons.items()
        if comparison.headline.verdict == Verdict.INCONCLUSIVE
        and comparison.headline.high >= EQUIVALENCE_MARGIN
    ]


def overall(comparisons: Mapping[str, Comparison], missing: Collection[str] = ()) -> Verdict:
    """One slower test makes the kernel slower. A missing or possibly slower one makes it inconclusive."""
    verdicts = {comparison.headline.verdict for comparison in comparisons.values()}
    if Verdict.SLOWER in verdicts:
        return Verdict.SLOWER
    if missing or possibly_slower(comparisons):
        return Verdict.INCONCLUSIVE
    return next(v for v in (Verdict.FASTER, Verdict.INCONCLUSIVE, Verdict.EQUIVALENT) if v in verdicts)
