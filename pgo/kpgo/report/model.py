"""The result of a build, as report.json stores it."""

from typing import Literal

import msgspec

from klab.analysis.compare import Comparison
from klab.kernel.configure import Change
from kpgo.profile.model import ProfileRecord
from kpgo.validate.checks import Check
from kpgo.validate.results import WorkloadResult


class AppliedFix(msgspec.Struct, frozen=True):
    rule: str
    change: str
    tradeoff: str
    gives_up: str


class AdviceGain(msgspec.Struct, frozen=True):
    """Gains over the config as given. The profile's own gain is in `WorkloadResult`."""

    workload: str
    fixes: Comparison
    total: Comparison


class Advice(msgspec.Struct, frozen=True):
    allowed: list[str]
    applied: list[AppliedFix]
    also_gives_up: list[str]  # defences and features that are lost as a side effect of the fixes
    gains: list[AdviceGain]


class ReferenceGain(msgspec.Struct, frozen=True):
    """Gains over the reference kernel."""

    workload: str
    compiler: Comparison  # the gain of a plain build with the method's compiler
    total: Comparison


class Reference(msgspec.Struct, frozen=True):
    """A kernel that the user gave, or the config built with the GCC that it was made for."""

    stock: bool
    release: str
    compiler: str
    gains: list[ReferenceGain]


class BuildReport(msgspec.Struct, frozen=True, kw_only=True):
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
