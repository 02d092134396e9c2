"""What a command was asked to do. Each field is the command-line option of the same name."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Literal

from klab.core.outputs import paths_among
from klab.errors import InputError
from klab.guest.workload import Job, load_job, with_tests
from klab.machines.hardware import DEFAULT_TIMEOUT_SECONDS

DEFAULT_METHOD = "clang"


@dataclass(frozen=True, kw_only=True)
class KernelRequest:
    """Which kernel to build."""

    method: str | None = None
    source: Path | None = None
    config: Path | None = None
    base: str | None = None
    llvm: int | None = None
    allow_lost: Sequence[str] = ()
    signing_key: Path | None = None
    keep_probes: Sequence[Path] = ()


@dataclass(frozen=True, kw_only=True)
class TrainRequest(KernelRequest):
    """Which kernel to build, and what to train it on."""

    workloads: Sequence[str] = ()  # NAME or NAME:WEIGHT
    tests: Sequence[str] = ()
    timeout: float = DEFAULT_TIMEOUT_SECONDS

    @property
    def workload_names(self) -> list[str]:
        return [split_weight(text)[0] for text in self.workloads]

    def training_jobs(self) -> list[tuple[Job, float]]:
        weighted = [
            (load_job(name, "training"), weight) for name, weight in map(split_weight, self.workloads)
        ]
        weights = {job.name: weight for job, weight in weighted}
        if len(weights) < len(weighted):
            raise InputError("two workloads have the same name")
        return [(job, weights[job.name]) for job in with_tests([job for job, _ in weighted], self.tests)]

    def files(self) -> list[Path]:
        """What the command reads, and so must not overwrite."""
        given = paths_among(getattr(self, field.name) for field in fields(self) if field.name != "profile")
        return [*given, *filter(Path.is_file, map(Path, self.workload_names))]


@dataclass(frozen=True, kw_only=True)
class BuildRequest(TrainRequest):
    """Which kernel to build and train, and how to optimize and validate it."""

    profile: Path | None = None
    untrained: Sequence[str] = ()  # --validate
    virtio: bool | None = None  # None means virtio for built-in workloads only
    lto: Literal["full", "thin", "none"] | None = None
    size_limit: bool = True
    quick: bool = False
    seeds: int = 5
    advise: bool = False
    allow: Sequence[str] = ()
    stock: Path | None = None
    compiler_gain: bool = False

    def files(self) -> list[Path]:
        return [*super().files(), *filter(Path.is_file, map(Path, self.untrained))]


def split_weight(text: str) -> tuple[str, float]:
    """NAME or NAME:WEIGHT. A file may have a colon in its name."""
    name, colon, weight = text.rpartition(":")
    if not colon or Path(text).exists():
        return text, 1
    if not re.fullmatch(r"\d*\.?\d+", weight) or not 1e-6 <= float(weight) <= 1e6:
        raise InputError(f"{text!r} is neither a file nor a name with a weight", "write redis:3 or redis:0.5")
    return name, float(weight)


def validation_jobs(names: Sequence[str]) -> list[Job]:
    jobs: dict[str, Job] = {}
    for job in map(load_job, names):
        jobs.setdefault(job.name, job)
    return list(jobs.values())
