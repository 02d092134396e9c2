"""The second round: link with a map of the blocks, trace that kernel, and link again with a layout."""

import gzip
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import msgspec

from klab.core import process, progress
from klab.core.cache import Cache
from klab.core.digests import content_digest, file_digest
from klab.errors import StepError
from klab.guest.subject import Subject
from klab.guest.workload import Job, load_job, workload_names
from klab.kernel.built import Kernel, build_kernel
from klab.kernel.config import KernelConfig
from klab.kernel.kbuild import Kbuild, Variant
from klab.kernel.symbols import code_symbols
from klab.machines import tracer
from klab.machines.emulator import Emulator
from klab.machines.hardware import Hardware
from kpgo.layout import block_map, chains, flow
from kpgo.methods.autofdo import TRAINING_SEED
from kpgo.methods.partial import for_trials
from kpgo.methods.trials import Trial, can_run
from kpgo.methods.wrappers import noting, with_setting
from kpgo.probes.entries import whole_guest_tracer
from kpgo.profile.model import Layout, Profile

_BLOCKS, _FINGERPRINT = "blocks.json.gz", "fingerprint"
_MACHINES = [Hardware(disk=disk, net=net) for disk in (False, True) for net in (False, True)]


@dataclass(frozen=True)
class Tracing:
    """What the round runs. Without trials it is skipped, for the reason given."""

    trials: Sequence[Trial] = ()
    skipped: str = ""

    @staticmethod
    def like_training(
        profile: Profile, given: Sequence[Job], emulator: Emulator, config: KernelConfig
    ) -> "Tracing":
        """A layout must come from what the profile came from, or it would take that code for cold."""
        known = {job.name: job for job in given}
        trials: dict[tuple[str, Hardware], Trial] = {}
        for training in profile.trainings:
            name = training.workload
            job = known.get(name) or (load_job(name, "training") if name in workload_names() else None)
            hardware = next((h for h in _MACHINES if training.machine.endswith(f", {h.describe()}")), None)
            if not (job and hardware and can_run(config, hardware) and job.load.description == training.load):
                return Tracing(skipped=f"the training on {name} cannot be repeated here")
            earlier = trials.get((name, hardware))
            tests = list(dict.fromkeys([*(earlier.job.workload.tests if earlier else []), *training.tests]))
            trials[name, hardware] = Trial(
                replace(job, workload=msgspec.structs.replace(job.workload, tests=tests)),
                replace(emulator, hardware=hardware),
                (earlier.weight if earlier else 0) + training.share,
            )
        return Tracing(list(trials.values()))


def layout_folder(stored: Layout, cache: Cache) -> Path:
    def write(folder: Path) -> None:
        (folder / "layout").mkdir()
        files = {
            flow.CLUSTERS: stored.clusters,
            flow.ORDER: stored.order,
            _FINGERPRINT: stored.fingerprint,
        }
        for name, text in files.items():
            (folder / "layout" / name).write_text(text)

    return cache.entry("layouts", {"stored": stored}, write) / "layout"


def with_layout(variant: Variant, stored: Layout | None, cache: Cache) -> Variant:
    if not stored:
        return variant
    folder = layout_folder(stored, cache)
    return with_setting(variant, "KPGO_LAYOUT", str(folder), content_digest(folder))


def build_laid_out(
    kbuild: Kbuild, config: Path, variant: Variant, stored: Layout | None, tracing: Tracing, baseline: Kernel
) -> tuple[Kernel, Kernel, Layout | None]:
    """The kernel of each link, and the layout that the last one has. One link does where `stored` fits."""
    variant = noting(variant, _keep_map)
    opening = with_layout(variant, stored, kbuild.cache)
    if tracing.trials and not stored:  # then the first kernel is only traced
        opening = for_trials(opening, baseline, tracing.trials)
    first = build_kernel(kbuild, config, "the optimized kernel", opening)
    if not (first.folder / _BLOCKS).exists():
        return first, first, stored
    if not tracing.trials:
        return first, first, None
    made = _layout_of(first, tracing.trials, kbuild.cache)
    placing = noting(with_layout(variant, made, kbuild.cache), partial(_finish, first))
    return first, build_kernel(kbuild, config, "the optimized kernel with its layout", placing), made


def _keep_map(objects: Path, folder: Path) -> None:
    if (objects / ".kpgo-order").exists():
        return
    (folder / _BLOCKS).write_bytes(gzip.compress((objects / ".kpgo-blocks").read_bytes(), 1))
    shutil.copy(objects / ".kpgo-fingerprint", folder / _FINGERPRINT)
    (objects / "vmlinux.o").unlink()  # make does not see that the next link differs


def _finish(mapped: Kernel, objects: Path, folder: Path) -> None:
    if (folder / _BLOCKS).exists():
        raise StepError("the second build compiled other code than the first", "--quick skips the layout")
    shutil.copy(mapped.log, folder / "first-build.log")  # it alone has the warnings of compiling


def _layout_of(mapped: Kernel, trials: Sequence[Trial], cache: Cache) -> Layout:
    traced, subject = ", ".join(trial.name for trial in trials), Subject("the optimized kernel", mapped)
    plans = [whole_guest_tracer(trial.emulator).plan(subject, trial.job) for trial in trials]
    with progress.step(f"Tracing {traced}"), ThreadPoolExecutor(process.cpu_count()) as pool:
        runs = list(pool.map(lambda plan: plan.run(cache, TRAINING_SEED).folder, plans))
    shares = [trial.weight for trial in trials]

    def write(folder: Path) -> None:
        functions = block_map.parse_block_map(gzip.decompress((mapped.folder / _BLOCKS).read_bytes()))
        blocks = flow.placed_blocks(functions, code_symbols(mapped))
        flows = [flow.flow_of(tracer.read(run, tracer.Trace), blocks) for run in runs]
        mixed = flow.mixed(list(zip(flows, shares, strict=True)))
        # splitting.sh says why live patching rules cold parts out.
        flow.write_layout(blocks, mixed, folder, may_split=not mapped.config().enabled("LIVEPATCH"))

    recipe = {
        "kernel": mapped.folder.name,
        "traces": [run.name for run in runs],
        "shares": shares,
        "algorithm": [file_digest(Path(module.__file__ or "")) for module in (flow, chains, block_map)],
    }
    folder = cache.entry("layouts", recipe, write)
    return Layout(
        traced=traced,
        fingerprint=(mapped.folder / _FINGERPRINT).read_text(),
        clusters=(folder / flow.CLUSTERS).read_text(),
        order=(folder / flow.ORDER).read_text(),
    )
