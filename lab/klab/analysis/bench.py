"""Turns the kernels that the user named into subjects, and measures them under the chosen workloads."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from klab.analysis.lebench_csv import looks_like_lebench, read_lebench_csv
from klab.analysis.results import Result, Results, looks_stored, read_results
from klab.core import progress
from klab.core.textfile import text_start
from klab.errors import InputError
from klab.guest.subject import Subject
from klab.guest.workload import Job
from klab.kernel.builder import Builder
from klab.kernel.built import Kernel
from klab.kernel.config import KernelConfig, read_config
from klab.kernel.opening import is_package, open_kernel
from klab.machines.base import Machine, Run
from klab.machines.emulator import Emulator
from klab.machines.measure import paired_runs
from klab.machines.tracer import require_traceable_qemu


@dataclass(frozen=True)
class Side:
    """One of the kernels to compare (A or B), as the command line gives it."""

    path: Path | None
    label: str = ""  # tells A from B when both have the same path
    fragment: Mapping[str, str] = field(default_factory=dict)
    setup: Subject = Subject("", None)  # noqa: RUF009

    @property
    def name(self) -> str:
        return " ".join(filter(None, [str(self.path or "the running kernel"), self.label]))


@dataclass(frozen=True)
class Bench:
    machine: Machine
    jobs: Sequence[Job]
    seeds: int
    builder: Builder
    tree_config: Path | None = None  # --config: how to build a kernel that is given as a source tree

    def subjects(self, sides: Sequence[Side]) -> list[Subject]:
        # A kernel that was built elsewhere would differ from ours by more than the fragment.
        rebuild = any(side.fragment for side in sides)
        opened = [self.open(side.path) if side.path else None for side in sides]
        return [
            replace(
                side.setup,
                name=side.name,
                kernel=self._kernel(side, found, rebuild) if found else None,
            )
            for side, found in zip(sides, opened, strict=True)
        ]

    def open(self, path: Path) -> Kernel | KernelConfig:
        if kernel := open_kernel(path, self.builder.cache):
            return kernel
        if (path / "Kconfig").is_file():
            if not self.tree_config:
                raise InputError(f"{path} is a source tree", "say with --config how to build it")
            return read_config(self.tree_config)
        try:
            return read_config(path)
        except InputError as error:
            hint = "a kernel is a folder with a bzImage, an x86 image, a package, a config or a source tree"
            raise InputError(f"{path} is not a kernel. {error}", hint) from error

    def whole_config(self, side: Side, found: Kernel | KernelConfig) -> tuple[Builder, KernelConfig]:
        if isinstance(self.machine, Emulator):
            require_traceable_qemu(self.machine.arch)  # now, and not after the build
        is_tree = side.path and (side.path / "Kconfig").is_file()
        builder = replace(self.builder, source_path=side.path) if is_tree else self.builder
        if isinstance(found, Kernel):
            if not (config := found.known_config()):
                raise InputError(f"{side.name} comes without its config, so it cannot be rebuilt")
            if config.version != builder.source.release:
                raise InputError(
                    f"{side.name} is Linux {config.version}, and the source is {builder.source.release}",
                    "give its source with --source",
                )
            progress.note(f"{side.name} is built again from its config")
            found = config
        return builder, builder.changed(builder.configured(found), side.fragment)

    def _kernel(self, side: Side, found: Kernel | KernelConfig, rebuild: bool) -> Kernel:
        if isinstance(found, Kernel) and not rebuild:
            return found
        builder, config = self.whole_config(side, found)
        return builder.build(config, side.name)

    def require_pairs(self) -> None:
        if self.seeds < 2:
            raise InputError("a verdict needs at least two runs of each kernel", "raise --seeds")

    def require_jobs(self) -> None:
        if not self.jobs:
            raise InputError("nothing to run", "give --workload or --command")

    def runs(self, subjects: Sequence[Subject]) -> list[list[Run]]:
        """For each subject, its runs of all jobs."""
        by_job = paired_runs(self.machine, subjects, self.jobs, range(1, self.seeds + 1)).values()
        return [[run for rows in by_job for run in rows[n]] for n in range(len(subjects))]

    def result(self, subject: Subject, runs: Sequence[Run]) -> Result:
        loads = {job.name: job.describe_load(self.machine.hardware.disk) for job in self.jobs}
        samples = [run.sample() for run in runs]
        return Result(
            subject.name, self.machine.describe(), samples, loads, dict(subject.settings), subject.audit_rules
        ).without_secrets()

    def measure(self, subjects: Sequence[Subject]) -> list[Result]:
        return [
            self.result(subject, runs) for subject, runs in zip(subjects, self.runs(subjects), strict=True)
        ]

    def results(self, sides: Sequence[Side]) -> Results:
        """Opens stored results and measures the rest."""
        stored = [_stored(side) for side in sides]
        fresh = [side for side, found in zip(sides, stored, strict=True) if found is None]
        measured = []
        if fresh:
            self.require_jobs()
            with self.machine.in_use():
                measured = self.measure(self.subjects(fresh))
        remaining = iter(measured)
        results = [
            result for found in stored for result in (found.results if found else islice(remaining, 1))
        ]
        return Results(
            results, len(fresh) == len(sides) or (len(stored) == 1 and all(s and s.paired for s in stored))
        )


def results_reader(path: Path) -> Callable[[Path], Results] | None:
    """The function that reads this results file, or None if the path does not hold results."""
    if not path.is_file() or is_package(path):
        return None
    start = text_start(path)
    return read_results if looks_stored(start) else read_lebench_csv if looks_like_lebench(start) else None


def _stored(side: Side) -> Results | None:
    if not side.path or not (read := results_reader(side.path)):
        return None
    if side.fragment or side.setup.changes_system:
        raise InputError(f"{side.path} holds finished results, so its kernel cannot be changed")
    return read(side.path)
