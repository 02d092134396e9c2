"""The result of a build, as report.json stores it."""

from typing import Literal

import msgspec

from klab.compare import Comparison, Difference
from klab.configure import Change
from klab.metrics import INSTRUCTIONS
from kpgo.checks import Check
from kpgo.profile import ProfileRecord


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
    kcflags: str
    profile: ProfileRecord
    profile_match: float | None = None
    workloads: list[WorkloadResult]
    checks: list[Check]
    advice: Advice | None = None

    def gain_parts(self) -> dict[str, list[Difference]]:
        """Each workload's change in kernel instructions: by the fixes, by the profile, and by both."""
        own = {workload.name: workload.comparison for workload in self.workloads}
        return {
            gain.workload: [
                part.metrics[INSTRUCTIONS] for part in (gain.fixes, own[gain.workload], gain.total)
            ]
            for gain in (self.advice.gains if self.advice else [])
        }
