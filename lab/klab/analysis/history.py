"""Every test on a series of kernels, and where it changed."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import geometric_mean

import msgspec

from klab.analysis.compare import Verdict, all_instructions_change, boot_values, difference, kernel_share
from klab.analysis.results import Result, missing_tests, require_comparable


class Transition(msgspec.Struct, frozen=True):
    """A test's change between two consecutive kernels, skipping kernels that lack the test."""

    test: str
    kernel: int  # index of the later kernel
    change: float
    since: int  # index of the earlier kernel
    all_instructions_change: float | None = None  # kernel and user space together; None for timed runs


class History(msgspec.Struct, frozen=True):
    kernels: list[str]
    metric: str
    baseline: int
    costs: dict[str, list[float | None]]  # None where a kernel lacks the test
    steps: list[Transition]  # largest first
    missing: dict[str, list[int]]  # for each test, the indexes of the kernels that lack it
    # For each counted test, the kernel's fraction of all instructions, on the first kernel that has the test.
    kernel_shares: dict[str, float]

    def relative(self, test: str) -> list[float | None]:
        base = self.costs[test][self.baseline]
        return [cost / base - 1 if cost and base else None for cost in self.costs[test]]


def trace_history(results: Sequence[Result], baseline: int, threshold: float, paired: bool) -> History:
    """A change is listed as a step if it reaches the threshold and exceeds any measured noise."""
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
