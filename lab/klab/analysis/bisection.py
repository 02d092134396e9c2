"""`klab bisect`: measures kernels between A and B until the slowdown is accounted for."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from klab.analysis.bench import Bench, Side
from klab.analysis.compare import Comparison, Difference, Verdict, compare
from klab.analysis.results import Result
from klab.analysis.search import Rise, find_rises
from klab.analysis.series import Commits, Differences, Series, commits_between, git
from klab.core import process, progress
from klab.core.tools import Need, require
from klab.errors import InputError, StepError
from klab.guest.subject import Subject
from klab.guest.workload import with_tests
from klab.kernel.built import Kernel
from klab.kernel.config import read_config
from klab.kernel.source import Source, version_of


class Culprit(msgspec.Struct, frozen=True):
    changes: list[str]
    exact: bool  # False if the cause is one of several changes, and no kernel between them could be measured
    difference: Difference


class Bisection(msgspec.Struct, frozen=True):
    test: str  # the workload or test that slowed most
    whole: Difference
    changes: int
    kernels: int  # how many kernels were measured, including A and B
    causes: list[Culprit]
    rest: float
    comparisons: dict[str, Comparison]  # A against B, for every test


def differences_of(bench: Bench, before: Side, after: Side) -> Differences:
    if not (before.path and after.path):
        raise InputError("name two kernels or configs")
    found = bench.open(before.path), bench.open(after.path)
    if isinstance(found[0], Kernel) and found[0] == found[1] and before.fragment == after.fragment:
        return Differences(bench.builder, (replace(before.setup, kernel=found[0]), after.setup), None)
    (builder, first), (other, last) = (
        bench.whole_config(before, found[0]),
        bench.whole_config(after, found[1]),
    )
    if builder.source != other.source or builder.kbuild(first).toolchain != other.kbuild(last).toolchain:
        raise InputError(
            "the kernels differ in source or compiler", "give --repository for commits, or --compiler"
        )
    return Differences(builder, (before.setup, after.setup), (first, last))


@contextmanager
def commits_of(bench: Bench, repository: Path, good: str, bad: str, setup: Subject) -> Iterator[Commits]:
    if not bench.tree_config:
        raise InputError("say with --config how to build the commits")
    asked, builder = read_config(bench.tree_config), bench.builder
    require([Need("git", "git")])
    commits = commits_between(repository, good, bad)
    with builder.cache.workspace("checkouts", {"repository": str(repository.resolve())}) as folder:
        checkout = folder / "linux"
        with progress.step(f"Checking out {bad}"):
            if not checkout.exists():
                process.output_of(
                    ["git", "clone", "--shared", "--no-checkout", "--", repository.resolve(), checkout]
                )
            git(checkout, "checkout", "--quiet", "--force", "--detach", commits[-1])
        source = Source(checkout, commits[-1], version_of(checkout, repository))
        yield Commits(builder, checkout, builder.configured(asked, source), setup, commits)


@dataclass
class _Search:
    bench: Bench
    test: str
    within: float
    kernels: set[Kernel | None] = field(default_factory=set)

    def costs(self, result: Result) -> list[float]:
        return [boot.medians()[boot.headline] for boot in result.boots()[self.test]]

    def probe(self, series: Series, steps: int) -> list[float] | None:
        try:
            subject = series.after(steps)
            self.kernels.add(subject.kernel)
            return self.costs(*self.bench.measure([subject]))
        except StepError as error:
            progress.note(f"Skipping this kernel: {error}")
            return None

    def causes(self, series: Series, first: list[float], last: list[float]) -> tuple[list[Culprit], float]:
        steps, paired = len(series.changes()), self.bench.machine.repeatable
        rises, rest = find_rises(steps, first, last, lambda n: self.probe(series, n), self.within, paired)
        return [cause for rise in rises for cause in self._closest(series, rise)], rest

    def _closest(self, series: Series, rise: Rise) -> list[Culprit]:
        exact = rise.end == rise.start + 1
        if exact and (finer := series.inside(rise.end)):
            first, last = self.probe(finer, 0), self.probe(finer, len(finer.changes()))
            if first and last and (causes := self.causes(finer, first, last)[0]):
                return causes
        return [Culprit(series.describe(rise.start, rise.end), exact, rise.difference)]


def most_slowed(compared: Mapping[str, Comparison]) -> str:
    """The test to bisect: a "slower" verdict wins, and then the highest lower bound on the change."""
    changes = {test: comparison.headline for test, comparison in compared.items()}
    return max(changes, key=lambda test: (changes[test].verdict == Verdict.SLOWER, changes[test].low))


def bisect(bench: Bench, series: Series, within: float) -> tuple[Bisection, list[Result]]:
    if not (steps := len(series.changes())):
        raise InputError("the two sides differ in no option, boot argument or setting")
    ends = [series.after(0), series.after(steps)]
    results = bench.measure(ends)
    before, after = (result.boots() for result in results)
    compared = compare({test: (before[test], after[test]) for test in before}, only=[results[0].headline])
    test = most_slowed(compared)
    whole = compared[test].headline
    [job] = [job for job in bench.jobs if test in job.measurement_names]
    narrowed = replace(bench, jobs=with_tests([job], [test] if job.workload.tests else []))
    search = _Search(narrowed, test, within, {end.kernel for end in ends})
    causes, rest = list[Culprit](), whole.change
    if whole.verdict == Verdict.SLOWER:
        # A test that runs alone finds the CPU caches in another state. So A and B are measured again, in the
        # same way as the kernels between them.
        first, last = map(search.costs, results if narrowed.jobs == bench.jobs else narrowed.measure(ends))
        causes, rest = search.causes(series, first, last)
    return Bisection(test, whole, steps, len(search.kernels), causes, rest, compared), results
