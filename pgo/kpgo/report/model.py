"""The result of a build, as report.json stores it."""

from typing import Literal

import msgspec

from klab.analysis.compare import Comparison, Difference
from klab.guest.metrics import INSTRUCTIONS
from klab.kernel.configure import Change
from kpgo.profile.model import ProfileRecord
from kpgo.validate.checks import Check


class Boot(msgspec.Struct, frozen=True):
    seed: int
    baseline: dict[str, int]
    optimized: dict[str, int]


class WorkloadResult(msgspec.Struct, frozen=True):
    name: str
    trained: bool
    load: str
    unit: str
    units: int  # in each boot
    comparison: Comparison  # of the whole guest, as are the boots
    boots: list[Boot]
    server: Comparison | None = None  # without the load generator's work
    same_load: bool = False  # as in training
    hardware: str = ""

    @property
    def role(self) -> str:
        return (
            f"trained, on {'the same' if self.same_load else 'another'} load" if self.trained else "untrained"
        )


class AppliedFix(msgspec.Struct, frozen=True):
    rule: str
    change: str
    tradeoff: str
    gives_up: str


class AdviceGain(msgspec.Struct, frozen=True):
    """Against the config as given. The profile's own gain is in the workload's result."""

    workload: str
    fixes: Comparison
    total: Comparison


class Advice(msgspec.Struct, frozen=True):
    allowed: list[str]
    applied: list[AppliedFix]
    also_gives_up: list[str]  # defences and features that go along with those fixes
    gains: list[AdviceGain]


class ReferenceGain(msgspec.Struct, frozen=True):
    """Against the reference kernel."""

    workload: str
    compiler: Comparison  # of the plain build, from the method's compiler
    total: Comparison


class Reference(msgspec.Struct, frozen=True):
    """A kernel that the user gave, or the config built with the GCC that it was made for."""

    stock: bool
    release: str
    compiler: str
    gains: list[ReferenceGain]

    @property
    def title(self) -> str:
        kernel = f"the stock kernel, {self.release}" if self.stock else "the same config and source"
        return f"Against {kernel}" + f", from {self.compiler}" * bool(self.compiler)

    @property
    def headings(self) -> list[str]:
        """A stock kernel may differ in more than its compiler."""
        return ["plain rebuild" if self.stock else "compiler", "profile", "together"]


class Report(msgspec.Struct, frozen=True, kw_only=True):
    schema: Literal[1] = 1
    passed: bool
    measurement: str = "counted in the emulator"
    machine: str
    confidence: float
    kernel_version: str = ""
    compiler: str = ""
    config: str
    config_changes: list[Change]
    lto: str
    layout: str = ""
    size_limit: bool = False
    kcflags: str
    profile: ProfileRecord
    profile_match: float | None = None
    workloads: list[WorkloadResult]
    checks: list[Check]
    source: str = ""
    inputs_sha256: str = ""  # of the source, and of the files that the config names
    environment: dict[str, str] = {}
    release: str = ""
    vmlinux_sha256: str = ""
    secure_boot: str = ""
    obstacles_to_reproducing: list[str] = []
    advice: Advice | None = None
    reference: Reference | None = None

    @property
    def reproducible(self) -> str:
        return (
            f"no: {'; '.join(self.obstacles_to_reproducing)}"
            if self.obstacles_to_reproducing
            else "no obstacle is known"
        )

    def advice_parts(self) -> dict[str, list[Difference]]:
        return self._parts(
            {g.workload: (g.fixes, g.total) for g in (self.advice.gains if self.advice else [])}
        )

    def reference_parts(self) -> dict[str, list[Difference]]:
        gains = self.reference.gains if self.reference else []
        return self._parts({gain.workload: (gain.compiler, gain.total) for gain in gains})

    def _parts(self, gains: dict[str, tuple[Comparison, Comparison]]) -> dict[str, list[Difference]]:
        """Each workload's change in kernel instructions: before the profile, by the profile, and in all."""
        own = {workload.name: workload.comparison for workload in self.workloads}
        return {
            name: [part.metrics[INSTRUCTIONS] for part in (first, own[name], total)]
            for name, (first, total) in gains.items()
        }
