"""Builds a method's training kernel, and profiles it in the emulator."""

from collections.abc import Sequence
from pathlib import Path

from klab import progress
from klab.cache import file_digest
from klab.config import read_config
from klab.errors import VerdictError
from klab.kbuild import Kbuild
from klab.kernel import Kernel, build_kernel
from kpgo.merge import merge
from kpgo.methods.base import Method
from kpgo.partial import for_trials
from kpgo.profile import Origin, Profile, Training
from kpgo.trials import Trial


def training_kernel(
    method: Method, kbuild: Kbuild, config: Path, baseline: Kernel | None = None, trials: Sequence[Trial] = ()
) -> Kernel:
    """Beside a baseline, an instrumented kernel has only to run the trials."""
    variant = method.training_variant(kbuild, read_config(config))
    if not method.instrumented:
        return build_kernel(kbuild, config, "the baseline", variant)
    variant = for_trials(variant, baseline, trials) if baseline else variant
    return build_kernel(kbuild, config, "the instrumented kernel", variant)


def train(
    method: Method, kbuild: Kbuild, config: Path, trials: Sequence[Trial], baseline: Kernel | None = None
) -> tuple[Profile, dict[str, Path]]:
    """The profile of the trials, each with its weight, and the console of each one's run."""
    kernel = training_kernel(method, kbuild, config, baseline, trials)
    origin = Origin(
        kernel_version=kbuild.source.version,
        source_sha256=kbuild.source.identity,
        compiler=kbuild.compiler,
        config_sha256=file_digest(config),
        config=config.read_text(),
    )
    profiles, consoles = [], {}
    for trial in trials:
        job, emulator = trial.job, trial.emulator
        training = Training(job.name, job.load.description, emulator.describe(), tests=job.workload.tests)
        with progress.step(f"Training on {trial.name} in the emulator"):
            profile, consoles[trial.name] = method.train(kernel, job, emulator, origin, training)
        if not profile.weight:
            raise VerdictError(f"the profile is empty: no counter moved under {job.name}", "check KCFLAGS")
        profiles.append((trial.name, profile, trial.weight))
    return merge(profiles), consoles
