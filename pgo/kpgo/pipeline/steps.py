"""The steps of kpgo's plans that lead from a profile to a validated kernel."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from klab.core.steps import Done, Step, Work
from klab.errors import StepError, VerdictError
from klab.kernel.build import build_kernel
from klab.kernel.built import Kernel
from klab.kernel.config import read_config
from klab.kernel.kbuild import PLAIN, Kbuild, Variant
from kpgo.layout.relink import awaits_layout, block_map_of, trace_layout, with_layout
from kpgo.methods import METHODS
from kpgo.methods.base import Method
from kpgo.methods.optimized import compiler_input, optimized_variant
from kpgo.methods.placement import hot_share
from kpgo.methods.reuse import build_reusing
from kpgo.methods.training import Trained
from kpgo.methods.trials import Trial, names_of, with_modules_of
from kpgo.probes.inlined import unstripped_modules
from kpgo.probes.kept import Kept
from kpgo.profile.model import Layout
from kpgo.validate.candidate import Candidate
from kpgo.validate.measure import Validation, seeds_of, validate


@dataclass(frozen=True, eq=False)
class BuildKernel(Step[Kernel]):
    """A kernel that is only measured beside the baseline and the optimized one."""

    kbuild: Kbuild
    config: Path
    title: str
    # If `baseline` and `trials` are both set, only the modules that the trials load are built.
    baseline: Step[Kernel] | None = None
    trials: Sequence[Trial] = ()

    def describe(self) -> str:
        return f"Build {self.title}"

    def work(self) -> Work:
        return Work(partial_builds=1) if self.trials else Work(whole_builds=1)

    def run(self, done: Done) -> Kernel:
        variant = with_modules_of(PLAIN, done[self.baseline], self.trials) if self.baseline else PLAIN
        return build_kernel(self.kbuild, self.config, self.title, variant)


class Linked(NamedTuple):
    kernel: Kernel
    variant: Variant  # with all modules, and without any layout
    compiler_input: Path
    layout: Layout | None  # the layout that `kernel` was linked with


@dataclass(frozen=True, eq=False)
class BuildOptimized(Step[Linked]):
    method: Method
    kbuild: Kbuild
    config: Path
    baseline: Step[Kernel]
    kept: Step[Kept]
    trained: Step[Trained]
    trained_lto: bool
    size_limit: bool
    takes_layout: bool
    only_for: Sequence[Trial]  # if set, build only these trials' modules: the kernel is traced, then relinked

    def describe(self) -> str:
        return "Build the optimized kernel"

    def work(self) -> Work:
        reuses_objects = self.method.instrumented and not read_config(self.config).enabled("LTO")
        return Work(rebuilds=1) if reuses_objects else Work(whole_builds=1)

    def run(self, done: Done) -> Linked:
        kbuild, profile = self.kbuild, done[self.trained].profile
        profile_file = compiler_input(kbuild, profile, self.size_limit)
        variant = optimized_variant(
            kbuild, profile.method, profile_file, done[self.kept].list_file, self.trained_lto
        ).extracting(unstripped_modules, block_map_of)
        layout = profile.layout if self.takes_layout else None
        first = with_layout(variant, layout, kbuild.cache)
        if self.only_for:
            first = with_modules_of(first, done[self.baseline], self.only_for)
        kernel = build_reusing(kbuild, self.config, "the optimized kernel", first)
        return Linked(kernel, variant, profile_file, None if awaits_layout(kernel) else layout)


@dataclass(frozen=True, eq=False)
class TraceLayout(Step[Layout | None]):
    first: BuildOptimized
    trials: Sequence[Trial]

    def describe(self) -> str:
        return f"Trace {names_of(self.trials)}, and lay out the code"

    def work(self) -> Work:
        return Work(boots=len(self.trials))

    def run(self, done: Done) -> Layout | None:
        """Returns None if the profile's stored layout was applied already."""
        first = done[self.first]
        return None if first.layout else trace_layout(first.kernel, self.trials, self.first.kbuild.cache)


@dataclass(frozen=True, eq=False)
class Relink(Step[Linked]):
    first: BuildOptimized
    layout: Step[Layout | None]

    def describe(self) -> str:
        return "Link the optimized kernel again, with that layout"

    def work(self) -> Work:
        return Work(relinks=1)

    def run(self, done: Done) -> Linked:
        first, layout = done[self.first], done[self.layout]
        if not layout:
            return first
        kbuild, config = self.first.kbuild, self.first.config
        variant = with_layout(first.variant, layout, kbuild.cache)
        kernel = build_reusing(kbuild, config, "the optimized kernel with its layout", variant)
        if awaits_layout(kernel):
            raise StepError("the second build compiled other code than the first", "--quick skips the layout")
        return first._replace(kernel=kernel, layout=layout)


@dataclass(frozen=True, eq=False)
class MatchProfile(Step[Candidate]):
    first: BuildOptimized
    last: Step[Linked]

    def describe(self) -> str:
        return "Check that the compiler used the profile"

    def run(self, done: Done) -> Candidate:
        first, last = done[self.first], done[self.last]
        profile, baseline = done[self.first.trained].profile, done[self.first.baseline]
        if not (matching := METHODS[profile.method].matching(profile, baseline, last.kernel)):
            raise VerdictError("no function of the profile matches this source and config", "train again")
        return Candidate(
            kbuild=self.first.kbuild,
            baseline=baseline,
            optimized=last.kernel,
            variant=last.variant,
            profile=replace(profile, layout=last.layout),
            compiler_input=last.compiler_input,
            kept=done[self.first.kept],
            matching=matching,
            # A layout moves functions out of .text.hot, so only a link without one can be checked. A stored
            # layout applies only to the very code that passed this check when the layout was made.
            hot_share=None if first.layout else hot_share(first.kernel, matching),
        )


@dataclass(frozen=True, eq=False)
class Validate(Step[Validation]):
    candidate: Step[Candidate]
    others: list[Step[Kernel]]  # measured beside the baseline and the candidate, and not checked
    trials: Sequence[Trial]
    must_gain: set[str]
    seeds: int

    def describe(self) -> str:
        return f"Measure {names_of(self.trials)} in paired boots, and run the safety checks"

    def work(self) -> Work:
        pairs = sum(len(seeds_of(trial, self.seeds)) for trial in self.trials)
        return Work(boots=pairs * (2 + len(self.others)))

    def run(self, done: Done) -> Validation:
        others = [done[step] for step in self.others]
        return validate(done[self.candidate], self.trials, self.must_gain, self.seeds, others)
