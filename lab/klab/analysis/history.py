"""Every test on a series of kernels, and where it changed."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import geometric_mean

import msgspec

from klab.analysis.compare import Verdict, all_instructions_change, boot_values, difference, kernel_share
from klab.analysis.results import Result, missing_tests, require_comparable


class Transition(msgspec.Struct, frozen=True):
    """A test's change from one kernel to the next that has it."""

    test: str
    kernel: int  # the place of the later one, from 0
    change: float
    since: int  # the place of the last kernel before it that has the test
    all_instructions_change: float | None = None  # kernel and user space together; of counts only


class History(msgspec.Struct, frozen=True):
    kernels: list[str]
    metric: str
    baseline: int
    costs: dict[str, list[float | None]]  # None where a kernel lacks the test
    steps: list[Transition]  # largest first
    missing: dict[str, list[int]]  # by test, the places of the kernels that lack it
    kernel_shares: dict[str, float]  # of each counted test's instructions, on the first kernel that has it

    def relative(self, test: str) -> list[float | None]:
        base = self.costs[test][self.baseline]
        return [cost / base - 1 if cost and base else None for cost in self.costs[test]]


def trace_history(results: Sequence[Result], baseline: int, threshold: float, paired: bool) -> History:
    """A step is marked where it reaches the threshold, and stands out from any measured noise."""
    require_comparable(results)
    metric = results[0].headline
    values = [{test: boot_values(boots) for test, boots in result.boots().items()} for result in results]
    tests = list(dict.fromkeys(test for kernel in values for test in kernel))
    costs = {test: [geometric_mean(k[test][metric]) if test in k else None for k in values] for test in tests}
    steps, shares = [], {}
    for test in tests:
        having = {place: kernel[test] for place, kernel in enumerate(values) if test in kernel}
        if (share := kernel_share(having[min(having)])) is not None:
            shares[test] = share
        for since, place in pairwise(having):
            before, after = having[since][metric], having[place][metric]
            change = geometric_mean(after) / geometric_mean(before) - 1
            if abs(change) >= threshold and (
                min(len(before), len(after)) < 2
                or difference(before, after, len(tests) * (len(values) - 1), paired).verdict
                in (Verdict.FASTER, Verdict.SLOWER)
            ):
                with_user_space = all_instructions_change(having[since], having[place])
                steps.append(Transition(test, place, change, since, with_user_space))
    steps.sort(key=lambda step: -max(1 + step.change, 1 / (1 + step.change)))
    names = [result.name for result in results]
    return History(names, metric, baseline, costs, steps, missing_tests(results), shares)
