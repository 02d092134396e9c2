"""The steps of kpgo's plans that lead from a config to a profile."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from klab.core import progress
from klab.core.steps import Done, Step, Work
from klab.kernel.built import Kernel
from klab.kernel.kbuild import Kbuild, Variant
from kpgo.methods.base import Method
from kpgo.methods.reach import ObjectMap, objects_that_run
from kpgo.methods.reuse import build_reusing
from kpgo.methods.training import Trained, train
from kpgo.methods.trials import Trial, names_of, with_modules_of
from kpgo.probes.kept import Kept, kept_functions

# If files without counters run more than this share of a training's code, it is repeated with them.
_MOST_UNCOUNTED = 0.001
_NAMED_FILES = 3


@dataclass(frozen=True, eq=False)
class BuildBaseline(Step[Kernel]):
    kbuild: Kbuild
    config: Path
    variant: Variant

    def describe(self) -> str:
        return "Build the baseline"

    def work(self) -> Work:
        return Work(whole_builds=1)

    def run(self, done: Done) -> Kernel:
        return build_reusing(self.kbuild, self.config, "the baseline", self.variant)


@dataclass(frozen=True, eq=False)
class ListKept(Step[Kept]):
    kbuild: Kbuild
    baseline: Step[Kernel]
    probes: Sequence[str]

    def describe(self) -> str:
        return "List the functions that probes attach to"

    def run(self, done: Done) -> Kept:
        return kept_functions(done[self.baseline], self.probes, self.kbuild.cache)


@dataclass(frozen=True, eq=False)
class FindReached(Step[set[str]]):
    baseline: Step[Kernel]
    trials: Sequence[Trial]

    def describe(self) -> str:
        return f"Trace {names_of(self.trials)}, to learn which files run"

    def work(self) -> Work:
        return Work(boots=len(self.trials))

    def run(self, done: Done) -> set[str]:
        return objects_that_run(done[self.baseline], self.trials)


@dataclass(frozen=True, eq=False)
class BuildInstrumented(Step[Kernel]):
    kbuild: Kbuild
    config: Path
    variant: Variant
    baseline: Step[Kernel]
    # Compilers inline small functions before they add counters. So the profile fits the optimized build
    # only if the instrumented one keeps the same functions out of line.
    kept: Step[Kept]
    reached: Step[set[str]] | None  # the objects that get counters; with None, all do
    trials: Sequence[Trial]  # if there are any, only the modules that they load are built

    def describe(self) -> str:
        return "Build the instrumented kernel"

    def work(self) -> Work:
        if self.reached:
            return Work(rebuilds=1)
        return Work(partial_builds=1) if self.trials else Work(whole_builds=1)

    def run(self, done: Done) -> Kernel:
        return self.counting(done, done[self.reached] if self.reached else None)

    def counting(self, done: Done, objects: set[str] | None) -> Kernel:
        variant = self.variant.setting(KPGO_KEPT=done[self.kept].list_file)
        if objects is not None:
            text = "".join(f"{name}\n" for name in sorted(objects))
            variant = variant.setting(
                KPGO_COUNTED=self.kbuild.cache.texts("probes", {"counted": text}) / "counted"
            )
        if self.trials:
            variant = with_modules_of(variant, done[self.baseline], self.trials)
        return build_reusing(self.kbuild, self.config, "the instrumented kernel", variant)


@dataclass(frozen=True, eq=False)
class Train(Step[Trained]):
    method: Method
    kbuild: Kbuild
    config: Path
    kernel: Step[Kernel]
    trials: Sequence[Trial]
    probes: Sequence[str]

    def describe(self) -> str:
        return f"Train on {names_of(self.trials)}"

    def work(self) -> Work:
        return Work(boots=len(self.trials))

    def run(self, done: Done) -> Trained:
        if isinstance(self.kernel, BuildInstrumented) and self.kernel.reached:
            trained = self._with_all_that_runs(done, self.kernel, done[self.kernel.reached])
        else:
            trained = train(self.method, self.kbuild, self.config, done[self.kernel], self.trials)
        return trained._replace(profile=replace(trained.profile, kept_probes=list(self.probes)))

    def _with_all_that_runs(self, done: Done, step: BuildInstrumented, counted: set[str]) -> Trained:
        """Counters change the timing, so training may run files that the baseline's trace did not show."""
        objects, kernel = ObjectMap(done[step.baseline]), done[step]
        while True:
            others = objects.functions_outside(counted)
            trained = train(self.method, self.kbuild, self.config, kernel, self.trials, others)
            missed = Counter[str]()
            for run in trained.runs.values():
                missed |= objects.reach(kernel, run).shares_outside(counted)
            if not missed:
                return trained
            named = ", ".join(name for name, _ in missed.most_common(_NAMED_FILES))
            found = f"Training also ran {len(missed)} files without counters, led by {named}"
            if missed.total() <= _MOST_UNCOUNTED:
                progress.note(f"{found}. They hold {missed.total():.3%} of what ran, and stay as they are")
                return trained
            progress.note(f"{found}. They hold {missed.total():.1%} of what ran, and get counters now")
            counted = counted | missed.keys()
            kernel = step.counting(done, counted)
