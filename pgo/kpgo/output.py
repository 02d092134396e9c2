"""The folder that a build leaves for the user."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
from filelock import FileLock

from klab.cache import file_digest
from klab.errors import InputError
from klab.kernel import Kernel
from klab.source import NOT_SOURCE_MARK
from klab.stored import StoredFormat
from klab.textfile import read_text
from kpgo.html_report import render_html
from kpgo.pipeline import Build
from kpgo.plain_make import write_plain_make
from kpgo.report import Report
from kpgo.stored import FILE_NAME, RECORD_NAME, write_profile
from kpgo.validate import Validation
from kpgo.wrappers import files_of

_LOCK = ".lock"
_PACKAGES = ".packages"  # lists those that kpgo made
_REPORT = StoredFormat("schema", 1)
_FOLDERS = ("baseline", "optimized", "rejected", "profile", "logs")
_ADVICE = "advice"  # users may have given that name to kadvise's output
_FILES = ("report.json", "report.html")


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

    def receive(self, packages: Sequence[Path]) -> list[Path]:
        with FileLock(self.folder / _LOCK), (self.folder / _PACKAGES).open("a") as listing:
            listing.writelines(f"{path.name}\n" for path in packages)
            return [Path(shutil.move(path, self.folder / path.name)) for path in packages]

    @staticmethod
    def open(folder: Path) -> "Built":
        if not (path := folder / "report.json").is_file():
            raise InputError(f"{folder} is not the output of `kpgo build`: it has no report.json")
        built = Built(folder, _REPORT.decode(read_text(path), Report, path))
        again = f"`kpgo build --profile {folder}` builds it again"
        if not built.report.passed:
            raise InputError(f"the kernel in {folder} failed validation", f"see {folder / 'report.html'}")
        if not built.report.source:
            raise InputError(f"{path} does not say what the kernel was built from", again)
        if file_digest(built.optimized.vmlinux) != built.report.vmlinux_sha256:
            raise InputError(f"{built.optimized.vmlinux} is not the kernel of the report", again)
        return built


def claim(output: Path, for_advice: bool = False) -> None:
    """Refuses, before any work is done, a folder where the results would replace something else."""
    if (output / "Kconfig").exists():
        raise InputError(f"{output} is a kernel source folder", "choose another --output")
    if for_advice and (output / _ADVICE).exists() and not _has_own_advice(output):
        raise InputError(
            f"{output} already holds {_ADVICE}, which kpgo did not write", "choose another --output"
        )
    if not (output / NOT_SOURCE_MARK).exists():
        if taken := [name for name in (*_FOLDERS, *_FILES) if (output / name).exists()]:
            raise InputError(
                f"{output} already holds {', '.join(taken)}, which kpgo did not write",
                "choose another --output",
            )
        output.mkdir(parents=True, exist_ok=True)
    (output / NOT_SOURCE_MARK).touch()


def _has_own_advice(output: Path) -> bool:
    return (output / _ADVICE / NOT_SOURCE_MARK).exists()


def _outdated_packages(output: Path, report: Report) -> list[str]:
    """They stay only beside the kernel that they were made of."""
    listing, vmlinux = output / _PACKAGES, Kernel(output / "optimized").vmlinux
    if not listing.exists() or (
        report.passed and vmlinux.exists() and file_digest(vmlinux) == report.vmlinux_sha256
    ):
        return []
    return [*(Path(line).name for line in listing.read_text().splitlines()), _PACKAGES]


def write(
    output: Path,
    build: Build,
    trainings: dict[str, Path],
    validation: Validation,
    report: Report,
    original: Kernel | None,
    advice: dict[str, str],
) -> None:
    page = render_html(report)
    with FileLock(output / _LOCK):
        # The report goes first and comes back last, so that it never describes other kernels.
        for name in (*_FILES, *_outdated_packages(output, report)):
            (output / name).unlink(missing_ok=True)
        for name in (*_FOLDERS, *[_ADVICE] * _has_own_advice(output)):
            if (output / name).exists():
                shutil.rmtree(output / name)
        build.baseline.copy_to(output / "baseline")
        # A kernel that failed a check must not lie where a script would pick it up.
        build.optimized.copy_to(output / ("optimized" if report.passed else "rejected"))
        (output / "profile").mkdir()
        for path in files_of(build.compiler_input):
            (shutil.copytree if path.is_dir() else shutil.copy)(path, output / "profile" / path.name)
        # GCC's files fit only the source folder for which they were written.
        if build.profile.method != "gcc":
            write_plain_make(build, output / "profile")
        if advice:
            (output / _ADVICE).mkdir()
            for name, text in {NOT_SOURCE_MARK: "", **advice}.items():
                (output / _ADVICE / name).write_text(text)
        if original:
            original.copy_to(output / _ADVICE / "original")
        write_profile(build.profile, output / "profile" / FILE_NAME)
        _write_json(output / "profile" / RECORD_NAME, report.profile)
        _copy_consoles(output / "logs", trainings, validation)
        (output / "report.html").write_text(page)
        _write_json(output / "report.json", report)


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
