"""The second round: link with a map of the blocks, trace that kernel, and link again with a layout."""

import gzip
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import msgspec

from klab import tracer
from klab.cache import content_digest, file_digest
from klab.errors import StepError
from klab.kbuild import Kbuild, Variant
from klab.kernel import Kernel, build_kernel, sharing_objects
from klab.machines.emulator import Emulator
from klab.measure import paired_runs
from klab.subject import Subject
from klab.symbols import code_symbols
from klab.workload import Job, load_job, workload_names
from kpgo import chains, layout
from kpgo.formats import block_map
from kpgo.methods.autofdo import TRAINING_SEED
from kpgo.probes import whole_guest_tracer
from kpgo.profile import Profile
from kpgo.wrappers import with_setting

_BLOCKS, _FINGERPRINT = "blocks.json.gz", "fingerprint"


@dataclass(frozen=True)
class Tracing:
    """What the round runs, each job with its share. Without jobs it is skipped, for the reason given."""

    emulator: Emulator
    jobs: Sequence[tuple[Job, float]] = ()
    skipped: str = ""

    @staticmethod
    def like_training(profile: Profile, given: Sequence[tuple[Job, float]], emulator: Emulator) -> "Tracing":
        """A layout must come from what the profile came from, or it would take that code for cold."""
        known = {job.name: job for job, _ in given}
        shares: dict[str, tuple[Job, float]] = {}
        for training in profile.trainings:
            name = training.workload
            job = known.get(name) or (load_job(name, "training") if name in workload_names() else None)
            same_machine = training.machine.endswith(emulator.hardware.describe())
            if not (job and same_machine and job.load.description == training.load):
                return Tracing(emulator, skipped=f"the training on {name} cannot be repeated here")
            earlier, share = shares.get(name, (None, 0))
            tests = list(dict.fromkeys([*(earlier.workload.tests if earlier else []), *training.tests]))
            job = replace(job, workload=msgspec.structs.replace(job.workload, tests=tests))
            shares[name] = job, share + training.share
        return Tracing(emulator, list(shares.values()))


def build_laid_out(
    kbuild: Kbuild, config: Path, variant: Variant, tracing: Tracing
) -> tuple[Kernel, Kernel, Path]:
    """The kernel of each link, and the folder of the layout."""
    with sharing_objects(kbuild, config) as sharing:
        mapping = _noting(with_setting(variant, "KPGO_MAP_BLOCKS", "yes"), _keep_map)
        mapped = build_kernel(sharing, config, "the optimized kernel", mapping)
        folder = _layout_of(mapped, tracing.jobs, tracing.emulator)
        placing = with_setting(variant, "KPGO_LAYOUT", str(folder), content_digest(folder))
        placing = _noting(placing, partial(_finish, mapped))
        return mapped, build_kernel(sharing, config, "the optimized kernel with its layout", placing), folder


def _noting(variant: Variant, take_notes: Callable[[Path, Path], None]) -> Variant:
    def take_all_notes(objects: Path, folder: Path) -> None:
        variant.take_notes(objects, folder)
        take_notes(objects, folder)

    return replace(variant, take_notes=take_all_notes)


def _keep_map(objects: Path, folder: Path) -> None:
    (folder / _BLOCKS).write_bytes(gzip.compress((objects / ".kpgo-blocks").read_bytes(), 1))
    shutil.copy(objects / ".kpgo-fingerprint", folder / _FINGERPRINT)
    (objects / "vmlinux.o").unlink()  # make does not see that the next link differs


def _finish(mapped: Kernel, objects: Path, folder: Path) -> None:
    if not (objects / ".kpgo-order").exists():
        raise StepError("the second build compiled other code than the first", "--quick skips the layout")
    shutil.copy(mapped.log, folder / "first-build.log")  # it alone has the warnings of compiling


def _layout_of(mapped: Kernel, jobs: Sequence[tuple[Job, float]], emulator: Emulator) -> Path:
    subject = Subject("the optimized kernel", mapped)
    runs = paired_runs(
        whole_guest_tracer(emulator), [subject], [job for job, _ in jobs], [TRAINING_SEED], "Tracing"
    )
    traced = [(runs[job.name][0][0].folder, share) for job, share in jobs]

    def write(folder: Path) -> None:
        functions = block_map.parse_block_map(gzip.decompress((mapped.folder / _BLOCKS).read_bytes()))
        blocks = layout.placed_blocks(functions, code_symbols(mapped))
        flows = [(layout.flow_of(tracer.read(run, tracer.Trace), blocks), share) for run, share in traced]
        (folder / "layout").mkdir()
        layout.write_layout(blocks, layout.mixed(flows), folder / "layout")
        shutil.copy(mapped.folder / _FINGERPRINT, folder / "layout")

    recipe = {
        "kernel": mapped.folder.name,
        "runs": [(run.name, share) for run, share in traced],
        "algorithm": [file_digest(Path(module.__file__ or "")) for module in (layout, chains, block_map)],
    }
    return emulator.cache.entry("layouts", recipe, write) / "layout"
