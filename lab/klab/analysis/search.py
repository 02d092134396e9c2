"""Finds the steps of a series at which a cost rose, with few measurements."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import prod
from statistics import geometric_mean

from klab.analysis.compare import Difference, Verdict, difference

# Takes a number of steps. Returns each boot's cost on that kernel, or None if it cannot be measured.
Probe = Callable[[int], Sequence[float] | None]


@dataclass(frozen=True)
class Rise:
    start: int
    end: int  # greater than start + 1 if the kernels in between could not be measured
    difference: Difference


def find_rises(
    steps: int, first: Sequence[float], last: Sequence[float], probe: Probe, within: float, paired: bool
) -> tuple[list[Rise], float]:
    """The rises, and the change that is left without them.

    Halves whichever stretch rose most until it is one step. That step's ratio is then taken out of the
    whole, and the search goes on until the rest is within the margin.
    """
    costs, failed, rises = {0: first, steps: last}, set[int](), list[Rise]()

    def ratio(stretch: tuple[int, int]) -> float:
        return geometric_mean(costs[stretch[1]]) / geometric_mean(costs[stretch[0]])

    while True:
        rest = ratio((0, steps)) / prod(1 + rise.difference.change for rise in rises) - 1
        open_stretches = [s for s in pairwise(sorted(costs)) if all(s[0] != rise.start for rise in rises)]
        if (rises and rest <= within) or not open_stretches:
            return rises, rest
        start, end = max(open_stretches, key=ratio)
        # Picking the worst of several stretches is a multiple comparison, so the interval is widened.
        rose = difference(costs[start], costs[end], len(costs) - 1, paired)
        if rose.verdict != Verdict.SLOWER:
            return rises, rest
        untried = [point for point in range(start + 1, end) if point not in failed]
        if not untried:
            rises.append(Rise(start, end, rose))
            continue
        middle = min(untried, key=lambda point: abs(2 * point - start - end))
        if (cost := probe(middle)) is None:
            failed.add(middle)
        else:
            costs[middle] = cost
