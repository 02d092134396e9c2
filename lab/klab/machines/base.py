"""What every machine offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
    hardware = Hardware()  # of a guest. A real machine is what it is, and leaves the default

    @property
    def repeatable(self) -> bool:
        """Whether a run is independent of the host, so that runs may overlap and be kept for good."""
        return False

    def host_state(self) -> HostState | None:
        """What must stay the same for runs to belong together. None where klab reboots the system itself."""
        return {}

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def plan(self, subject: Subject, job: Job) -> RunPlan:
        """Raises now for whatever would make every boot fail."""

    def with_hardware(self, hardware: Hardware) -> "Machine":
        raise InputError(f"{self.describe()} cannot be given other CPUs or devices")

    def tracing(self, load_generator: bool) -> "Machine":
        """One whose runs hold a `tracer.Trace`, with or without the kernel's work for the load generator."""
        raise InputError(f"{self.describe()} cannot trace a kernel; only the emulator can")

    def record(self, subject: Subject, job: Job, start: str, stop: str, file: str) -> Path:
        """Runs the load between two shell commands. The folder that it returns has `file` as RECORDING."""
        raise InputError(f"{self.describe()} cannot record a run; only the emulator can")

    @contextmanager
    def in_use(self) -> Iterator[None]:
        yield
