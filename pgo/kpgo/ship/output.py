"""The folder that a build leaves for the user."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from kadvise.output.fix_files import fix_files
from klab.core.digests import file_digest
from klab.core.outputs import Contents, OutputFolder, claim_folder
from klab.core.steps import Done
from klab.core.stored import StoredFormat
from klab.core.textfile import read_text, write_texts
from klab.errors import InputError
from klab.kernel.built import Kernel
from klab.kernel.source import NOT_SOURCE_MARK
from klab.machines.base import Run
from klab.pages.html import write_html
from kpgo.methods.wrappers import files_of
from kpgo.pipeline.plan import BuildPlan
from kpgo.probes.kept import KEPT_LIST
from kpgo.profile.stored import FILE_NAME, RECORD_NAME, write_profile
from kpgo.report.build_page import report_page
from kpgo.report.model import BuildReport
from kpgo.ship.package_formats import FORMATS
from kpgo.ship.plain_make import write_plain_make
from kpgo.validate.candidate import Candidate
from kpgo.validate.measure import Validation
from kpgo.validate.probes import INLINED_LIST, inlined_functions

_REPORT = StoredFormat("schema", 1)
_FOLDERS = ("baseline", "optimized", "rejected", "profile", "logs")
_ADVICE = "advice"  # claimed only with --advise, since users may keep kadvise's output under this name
# The reports are removed first and written last, so that they never describe another build's kernels.
_FILES = ("report.html", "report.json")


@dataclass(frozen=True)
class Built:
    """An output whose kernel passed validation."""

    folder: Path
    report: BuildReport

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
    def open(folder: Path) -> Built:
        if not (path := folder / "report.json").is_file():
            raise InputError(f"{folder} is not the output of `kpgo build`: it has no report.json")
        built = Built(folder, _REPORT.decode(read_text(path), BuildReport, path))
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


def receive(claimed: OutputFolder, packages: Sequence[Path]) -> list[Path]:
    place = claimed.write(lambda folder: [shutil.move(path, folder) for path in packages])
    return [place / path.name for path in packages]


def _packages(package_format: str) -> Contents:
    """The contents of one package format. No file names are listed, as they are unknown until it is built."""
    return Contents(f"kpgo package {package_format}", [])


def claim(path: Path, inputs: Sequence[Path], for_advice: bool = False) -> OutputFolder:
    """Refuses, before any work is done, a folder where the results would replace something else."""
    if (path / "Kconfig").exists():
        raise InputError(f"{path} is a kernel source folder", "choose another --output")
    names = [*_FOLDERS, *([_ADVICE] if for_advice else []), *_FILES]
    claimed = claim_folder(path, inputs, Contents("kpgo build", names))
    for name in FORMATS:
        claim_folder(path, inputs, _packages(name))
    return claimed


def write(claimed: OutputFolder, plan: BuildPlan, done: Done, report: BuildReport) -> Path:
    build = done[plan.optimizing.candidate]

    def fill(folder: Path) -> None:
        build.baseline.copy_to(folder / "baseline")
        # A kernel that failed a check must not lie where a script would pick it up.
        build.optimized.copy_to(folder / ("optimized" if report.passed else "rejected"))
        _write_profile_folder(folder / "profile", build, report)
        if plan.advised:
            write_texts(folder / _ADVICE, fix_files(plan.advised.fix))
        if plan.without_advice:
            done[plan.without_advice].copy_to(folder / _ADVICE / "original")
        _copy_consoles(folder / "logs", done[plan.trained].runs, done[plan.validation])
        (folder / "report.html").write_text(write_html(list(report_page(report, brief=False))))
        _write_json(folder / "report.json", report)

    return deliver(claimed, fill, report.vmlinux_sha256 if report.passed else None)


def deliver(claimed: OutputFolder, fill: Callable[[Path], None], vmlinux_sha256: str | None) -> Path:
    """Returns where the results are: beside the claimed folder, if that was taken during the build."""
    earlier = claimed.replaces.get(str(Kernel(Path("optimized")).vmlinux))
    folder = claimed.write(fill)
    (folder / NOT_SOURCE_MARK).touch()
    # Remove earlier packages, unless they were made from this very kernel.
    if not earlier or earlier != vmlinux_sha256:
        for name in FORMATS:
            _packages(name).remove_from(folder)
    return folder


def _write_profile_folder(folder: Path, build: Candidate, report: BuildReport) -> None:
    folder.mkdir()
    for path in files_of(build.compiler_input):
        (shutil.copytree if path.is_dir() else shutil.copy)(path, folder / path.name)
    shutil.copy(build.kept.list_file, folder)
    (folder / INLINED_LIST).write_text(inlined_functions(build.baseline, build.optimized, build.kbuild.cache))
    write_plain_make(build, folder)
    write_profile(build.profile, folder / FILE_NAME)
    _write_json(folder / RECORD_NAME, report.profile)


def _write_json(path: Path, value: msgspec.Struct) -> None:
    path.write_bytes(msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def _copy_consoles(logs: Path, trainings: dict[str, Run], validation: Validation) -> None:
    logs.mkdir()
    for workload, run in trainings.items():
        shutil.copy(run.console, logs / f"{workload}-training.log")
    for workload, sides in validation.runs.items():
        for side, runs in zip(("baseline", "optimized"), sides, strict=False):
            for run in runs:
                shutil.copy(run.console, logs / f"{workload}-{side}-{run.sample().seed}.log")
