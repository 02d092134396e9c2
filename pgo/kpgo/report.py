"""The result of a build, as report.json stores it."""

from typing import Literal

import msgspec

from klab.compare import Comparison
from klab.configure import Change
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
    kcflags: str
    profile: ProfileRecord
    profile_match: float | None = None
    workloads: list[WorkloadResult]
    checks: list[Check]
