"""The folder that a build leaves for the user."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from klab.core.digests import file_digest
from klab.core.outputs import Contents, OutputFolder, claim_folder
from klab.core.stored import StoredFormat
from klab.core.textfile import read_text
from klab.errors import InputError
from klab.kernel.built import Kernel
from klab.kernel.source import NOT_SOURCE_MARK
from kpgo.methods.wrappers import files_of
from kpgo.pipeline.optimize import Build
from kpgo.probes.kept import KEPT_LIST
from kpgo.profile.stored import FILE_NAME, RECORD_NAME, write_profile
from kpgo.report.html_report import render_html
from kpgo.report.model import Report
from kpgo.ship.package_formats import FORMATS
from kpgo.ship.plain_make import write_plain_make
from kpgo.validate.measure import Validation
from kpgo.validate.probes import INLINED_LIST, inlined_functions

_REPORT = StoredFormat("schema", 1)
_FOLDERS = ("baseline", "optimized", "rejected", "profile", "logs")
_ADVICE = "advice"  # users may have given that name to kadvise's output
# The report goes first and comes back last, so that it never describes other kernels.
_FILES = ("report.html", "report.json")


@dataclass(frozen=True)
class Built:
    """An output whose kernel passed validation."""

    folder: Path
    report: Report

    @property
    def baseline(self) -> Kernel:
        return Kernel(self.folder / "baseline")

    @property
    def without_advice(self) -> Kernel:
        applied = self.report.advice and self.report.advice.applied
        return Kernel(self.folder / _ADVICE / "original") if applied else self.baseline

    @property
    def optimized(self) -> Kernel:
        return Kernel(self.folder / "optimized")

    @property
    def profile_folder(self) -> Path:
        return self.folder / "profile"

    def claim_packages(self, package_format: str) -> OutputFolder:
        return claim_folder(self.folder, contents=_packages(package_format))

    @property
    def how_to_rebuild(self) -> str:
        return f"`kpgo build --profile {self.folder} --output NEW` builds and validates it again"

    @staticmethod
    def open(folder: Path) -> "Built":
        if not (path := folder / "report.json").is_file():
            raise InputError(f"{folder} is not the output of `kpgo build`: it has no report.json")
        built = Built(folder, _REPORT.decode(read_text(path), Report, path))
        if not built.report.passed:
            raise InputError(f"the kernel in {folder} failed validation", f"see {folder / 'report.html'}")
        if not built.report.source:
            raise InputError(f"{path} does not say what the kernel was built from", built.how_to_rebuild)
        if not (built.profile_folder / KEPT_LIST).is_file():
            raise InputError(
                f"the kernel in {folder} was built before release 0.6, and hides calls from security tools",
                built.how_to_rebuild,
            )
        if file_digest(built.optimized.vmlinux) != built.report.vmlinux_sha256:
            raise InputError(
                f"{built.optimized.vmlinux} is not the kernel of the report", built.how_to_rebuild
            )
        return built


class Destination:
    """Where a build's results go: the folder that was asked for, or the one that `write` had to take."""

    claimed: OutputFolder

    def __init__(self, path: Path, inputs: Sequence[Path]) -> None:
        self.path, self.inputs = path, inputs

    def __str__(self) -> str:
        return str(self.path)


def receive(claimed: OutputFolder, packages: Sequence[Path]) -> list[Path]:
    place = claimed.write(lambda folder: [shutil.move(path, folder) for path in packages])
    return [place / path.name for path in packages]


def _packages(package_format: str) -> Contents:
    """Their names are not known until they are made."""
    return Contents(f"kpgo package {package_format}", [])


def claim(output: Destination, for_advice: bool = False) -> None:
    """Refuses, before any work is done, a folder where the results would replace something else."""
    if (output.path / "Kconfig").exists():
        raise InputError(f"{output} is a kernel source folder", "choose another --output")
    names = [*_FOLDERS, *([_ADVICE] if for_advice else []), *_FILES]
    output.claimed = claim_folder(output.path, output.inputs, Contents("kpgo build", names))
    for name in FORMATS:
        claim_folder(output.path, output.inputs, _packages(name))


def write(
    output: Destination,
    build: Build,
    trainings: dict[str, Path],
    validation: Validation,
    report: Report,
    original: Kernel | None,
    advice: dict[str, str],
) -> None:
    def fill(folder: Path) -> None:
        build.baseline.copy_to(folder / "baseline")
        # A kernel that failed a check must not lie where a script would pick it up.
        build.optimized.copy_to(folder / ("optimized" if report.passed else "rejected"))
        _write_profile_folder(folder / "profile", build, report)
        if advice:
            (folder / _ADVICE).mkdir()
            for name, text in advice.items():
                (folder / _ADVICE / name).write_text(text)
        if original:
            original.copy_to(folder / _ADVICE / "original")
        _copy_consoles(folder / "logs", trainings, validation)
        (folder / "report.html").write_text(render_html(report))
        _write_json(folder / "report.json", report)

    deliver(output, fill, report.vmlinux_sha256 if report.passed else None)


def deliver(output: Destination, fill: Callable[[Path], None], vmlinux_sha256: str | None) -> None:
    """Packages stay only beside the kernel that they were made of."""
    earlier = output.claimed.replaces.get(str(Kernel(Path("optimized")).vmlinux))
    output.path = output.claimed.write(fill)
    (output.path / NOT_SOURCE_MARK).touch()
    if not earlier or earlier != vmlinux_sha256:
        for name in FORMATS:
            _packages(name).remove_from(output.path)


def _write_profile_folder(folder: Path, build: Build, report: Report) -> None:
    folder.mkdir()
    for path in files_of(build.compiler_input):
        (shutil.copytree if path.is_dir() else shutil.copy)(path, folder / path.name)
    shutil.copy(build.kept.list_file, folder)
    (folder / INLINED_LIST).write_text(inlined_functions(build.baseline, build.optimized, build.kbuild.cache))
    # GCC's files fit only the source folder for which they were written.
    if build.profile.method != "gcc":
        write_plain_make(build, folder)
    write_profile(build.profile, folder / FILE_NAME)
    _write_json(folder / RECORD_NAME, report.profile)


def _write_json(path: Path, value: msgspec.Struct) -> None:
    path.write_bytes(msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def _copy_consoles(logs: Path, trainings: dict[str, Path], validation: Validation) -> None:
    logs.mkdir()
    for workload, console in trainings.items():
        shutil.copy(console, logs / f"{workload}-training.log")
    for workload, sides in validation.runs.items():
        for side, runs in zip(("baseline", "optimized"), sides, strict=False):
            for run in runs:
                shutil.copy(run.console, logs / f"{workload}-{side}-{run.sample().seed}.log")
