"""What every machine offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import msgspec

from klab.core.cache import Cache, Recipe
from klab.errors import InputError
from klab.guest.report import CONSOLE
from klab.guest.sample import Sample
from klab.guest.subject import Subject
from klab.guest.workload import Job
from klab.machines.hardware import Hardware
from klab.machines.host_state import HostState

RECORDING = "recording"


@dataclass(frozen=True)
class Run:
    folder: Path

    @property
    def console(self) -> Path:
        return self.folder / CONSOLE

    def sample(self) -> Sample:
        return msgspec.json.decode((self.folder / "sample.json").read_bytes(), type=Sample)


@dataclass(frozen=True)
class RunPlan:
    """How to run one job on one subject, for any seed."""

    recipe: Recipe
    boot: Callable[[Path, int], Sample]  # given a folder for its logs, and the seed

    def run(self, cache: Cache, seed: int, occasion: str = "") -> Run:
        def fill(folder: Path) -> None:
            folder.chmod(0o700)  # it holds the workload's files and output
            (folder / "sample.json").write_bytes(msgspec.json.encode(self.boot(folder, seed)))

        return Run(cache.entry("runs", {**self.recipe, "seed": seed, "occasion": occasion}, fill))


class Machine(ABC):
    cache: Cache
    hardware = Hardware()  # a guest's CPUs and devices; a real machine leaves the default

    @property
    def repeatable(self) -> bool:
        """Whether results are independent of the host, so that runs may go in parallel and stay cached."""
        return False

    def host_state(self) -> HostState | None:
        """The host's boot id and settings, which must not change between runs. None if klab reboots it."""
        return {}

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def plan(self, subject: Subject, job: Job) -> RunPlan:
        """Raises now for whatever would make every boot fail."""

    def with_hardware(self, hardware: Hardware) -> Machine:
        raise InputError(f"{self.describe()} cannot be given other CPUs or devices")

    def tracing(self, load_generator: bool) -> Machine:
        """A copy of this machine whose runs record a `tracer.Trace`.

        `load_generator` says whether the trace includes the kernel's work for the load generator.
        """
        raise InputError(f"{self.describe()} cannot trace a kernel; only the emulator can")

    def record(self, subject: Subject, job: Job, start: str, stop: str, file: str) -> Path:
        """Runs the load between two shell commands. Returns a folder with the guest's `file` as RECORDING."""
        raise InputError(f"{self.describe()} cannot record a run; only the emulator can")

    def in_use(self) -> AbstractContextManager[None]:
        return nullcontext()
