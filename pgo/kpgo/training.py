"""Builds a method's training kernel, and profiles it in the emulator."""

from collections.abc import Sequence
from pathlib import Path

from klab import progress
from klab.cache import file_digest
from klab.config import read_config
from klab.errors import VerdictError
from klab.kbuild import Kbuild
from klab.kernel import Kernel, build_kernel
from klab.machines.emulator import Emulator
from klab.workload import Job
from kpgo.merge import merge
from kpgo.methods.base import Method
from kpgo.profile import Origin, Profile, Training


def training_kernel(method: Method, kbuild: Kbuild, config: Path) -> Kernel:
    title = "the instrumented kernel" if method.instrumented else "the baseline"
    return build_kernel(kbuild, config, title, method.training_variant(kbuild, read_config(config)))


def train(
    method: Method, kbuild: Kbuild, config: Path, jobs: Sequence[tuple[Job, float]], emulator: Emulator
) -> tuple[Profile, dict[str, Path]]:
    """The profile of the jobs, each with its weight, and the console of each one's run."""
    kernel = training_kernel(method, kbuild, config)
    origin = Origin(
        kernel_version=kbuild.source.version,
        source_sha256=kbuild.source.identity,
        compiler=kbuild.compiler,
        config_sha256=file_digest(config),
        config=config.read_text(),
    )
    profiles, consoles = [], {}
    for job, weight in jobs:
        training = Training(job.name, job.load.description, emulator.describe(), tests=job.workload.tests)
        with progress.step(f"Training on {job.name} in the emulator"):
            profile, consoles[job.name] = method.train(kernel, job, emulator, origin, training)
        if not profile.weight:
            raise VerdictError(f"the profile is empty: no counter moved under {job.name}", "check KCFLAGS")
        profiles.append((job.name, profile, weight))
    return merge(profiles), consoles
