"""Takes the profile of a method's training kernel under some workloads."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from klab.core import progress
from klab.core.digests import file_digest
from klab.errors import VerdictError
from klab.kernel.built import Kernel
from klab.kernel.kbuild import Kbuild
from klab.machines.base import Run
from kpgo.methods.base import Method
from kpgo.methods.merge import merge
from kpgo.methods.trials import Trial
from kpgo.profile.model import Origin, Profile


class Trained(NamedTuple):
    profile: Profile
    runs: dict[str, Run]  # by the trial's name


def train(
    method: Method,
    kbuild: Kbuild,
    config: Path,
    kernel: Kernel,
    trials: Sequence[Trial],
    uncounted_functions: int = 0,
) -> Trained:
    origin = Origin(
        kernel_version=kbuild.source.release,
        source_sha256=kbuild.source.identity,
        compiler=kbuild.toolchain.version,
        config_sha256=file_digest(config),
        config=config.read_text(),
        function_count=uncounted_functions,
    )
    profiles, runs = [], {}
    for trial in trials:
        with progress.step(f"Training on {trial.name}"):
            profile, run = method.train(kernel, trial, origin)
        if not profile.weight:
            raise VerdictError(f"the profile is empty: no counter moved under {trial.name}", "check KCFLAGS")
        profiles.append((trial.name, profile, trial.weight))
        runs[trial.name] = run
    return Trained(merge(profiles), runs)
