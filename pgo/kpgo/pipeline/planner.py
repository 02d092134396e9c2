"""Builds the graph of steps from a config to a training kernel, a profile or an optimized kernel."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from klab.core.steps import Step
from klab.kernel.built import Kernel
from klab.kernel.config import read_config
from klab.kernel.kbuild import PLAIN, Kbuild, Variant
from kpgo.layout.tracing import Tracing
from kpgo.methods.base import Method
from kpgo.methods.lto import with_lto
from kpgo.methods.training import Trained
from kpgo.methods.trials import Trial, names_of
from kpgo.pipeline.steps import (
    BuildKernel,
    BuildOptimized,
    ListKept,
    MatchProfile,
    Relink,
    TraceLayout,
    Train,
)
from kpgo.probes.kept import Kept
from kpgo.validate.candidate import Candidate


class Optimizing(NamedTuple):
    candidate: Step[Candidate]
    lto: str  # this and `layout` are descriptions for the user
    layout: str
    no_layout: str  # the reason to report if the kernel gets no layout


@dataclass(frozen=True)
class Planner:
    method: Method
    kbuild: Kbuild
    config: Path
    probes: Sequence[str] = ()  # from --keep-probes

    @cached_property
    def baseline(self) -> Step[Kernel]:
        variant = PLAIN if self.method.instrumented else self._training_variant()
        return BuildKernel(self.kbuild, self.config, "the baseline", variant)

    @cached_property
    def kept(self) -> Step[Kept]:
        return ListKept(self.kbuild, self.baseline, self.probes)

    def _training_variant(self) -> Variant:
        return self.method.training_variant(self.kbuild, read_config(self.config))

    def training_kernel(self, trials: Sequence[Trial] = ()) -> Step[Kernel]:
        if not self.method.instrumented:
            return self.baseline
        # Compilers inline small functions before they add counters. So the profile fits the optimized build
        # only if the instrumented one keeps the same functions out of line.
        title, variant = "the instrumented kernel", self._training_variant()
        return BuildKernel(self.kbuild, self.config, title, variant, self.kept, self.baseline, trials)

    def train(self, trials: Sequence[Trial]) -> Step[Trained]:
        return Train(self.method, self.kbuild, self.config, self.training_kernel(trials), trials, self.probes)

    def optimize(
        self,
        trained: Step[Trained],
        tracing: Tracing,
        lto: str | None = None,
        size_limit: bool = True,
        stored_layout: bool = False,
    ) -> Optimizing:
        config, lto_outcome = with_lto(self.kbuild, self.config, lto or self.method.default_lto)
        takes_layout = self.method.takes_layout and read_config(config).enabled("LTO_CLANG_FULL")
        if not takes_layout:
            tracing = Tracing(skipped="it needs --method clang and full LTO")
        first = BuildOptimized(
            self.kbuild,
            config,
            self.baseline,
            self.kept,
            trained,
            lto_added=config != self.config,
            size_limit=size_limit,
            takes_layout=takes_layout,
            only_for=() if stored_layout else tracing.trials,
        )
        if tracing.trials:
            last = Relink(first, TraceLayout(first, tracing.trials))
            candidate, layout = MatchProfile(first, last), f"from a trace of {names_of(tracing.trials)}"
        else:
            candidate, layout = MatchProfile(first, first), f"skipped: {tracing.skipped}"
        if stored_layout and takes_layout:
            layout = f"the profile's own if it fits this code, and otherwise {layout}"
        return Optimizing(candidate, lto_outcome, layout, tracing.skipped)
