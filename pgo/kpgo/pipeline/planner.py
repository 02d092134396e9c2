"""Builds the graph of steps from a config to a training kernel, a profile or an optimized kernel."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from klab.core.steps import Step
from klab.kernel.built import Kernel
from klab.kernel.config import read_config
from klab.kernel.kbuild import Kbuild
from kpgo.layout.tracing import Tracing
from kpgo.methods.base import Method
from kpgo.methods.lto import with_lto
from kpgo.methods.reach import note_definitions
from kpgo.methods.training import Trained
from kpgo.methods.trials import Trial, names_of
from kpgo.methods.wrappers import passing_through
from kpgo.pipeline.steps import BuildOptimized, MatchProfile, Relink, TraceLayout
from kpgo.pipeline.training_steps import BuildBaseline, BuildInstrumented, FindReached, ListKept, Train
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
        if not self.method.instrumented:
            return BuildBaseline(self.kbuild, self.config, self.method.training_variant(self.kbuild))
        variant = passing_through(self.kbuild.toolchain)
        return BuildBaseline(
            self.kbuild, self.config, variant if self._has_lto else variant.extracting(note_definitions)
        )

    @cached_property
    def kept(self) -> Step[Kept]:
        return ListKept(self.kbuild, self.baseline, self.probes)

    @property
    def _has_lto(self) -> bool:
        return read_config(self.config).enabled("LTO")

    def training_kernel(self) -> Step[Kernel]:
        """For a real machine, where any code may run."""
        return self._instrumented([]) if self.method.instrumented else self.baseline

    def _instrumented(self, trials: Sequence[Trial]) -> BuildInstrumented:
        # Under the config's own LTO, a file's code may run as part of another file's functions.
        reached = FindReached(self.baseline, trials) if trials and not self._has_lto else None
        variant = self.method.training_variant(self.kbuild)
        return BuildInstrumented(self.kbuild, self.config, variant, self.baseline, self.kept, reached, trials)

    def train(self, trials: Sequence[Trial]) -> Step[Trained]:
        kernel = self._instrumented(trials) if self.method.instrumented else self.baseline
        return Train(self.method, self.kbuild, self.config, kernel, trials, self.probes)

    def optimize(
        self,
        trained: Step[Trained],
        tracing: Tracing,
        lto: str | None = None,
        size_limit: bool = True,
        stored_layout: bool = False,
    ) -> Optimizing:
        chosen = with_lto(self.kbuild, self.config, lto or self.method.default_lto, self.method.takes_layout)
        is_full = chosen.of_trained_files or read_config(chosen.config).enabled("LTO_CLANG_FULL")
        takes_layout = self.method.takes_layout and is_full
        if not takes_layout:
            tracing = Tracing(skipped="it needs --method clang and full LTO")
        first = BuildOptimized(
            self.method,
            self.kbuild,
            chosen.config,
            self.baseline,
            self.kept,
            trained,
            trained_lto=chosen.of_trained_files,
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
        return Optimizing(candidate, chosen.outcome, layout, tracing.skipped)
