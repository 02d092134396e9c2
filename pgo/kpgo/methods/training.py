"""Builds a method's training kernel, and profiles it in the emulator."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from klab.core import progress
from klab.core.digests import file_digest
from klab.errors import VerdictError
from klab.kernel.built import Kernel, build_kernel
from klab.kernel.config import read_config
from klab.kernel.kbuild import PLAIN, Kbuild
from kpgo.methods.base import Method
from kpgo.methods.merge import merge
from kpgo.methods.partial import for_trials
from kpgo.methods.trials import Trial
from kpgo.methods.wrappers import keeping
from kpgo.probes.kept import kept_functions
from kpgo.profile.model import Origin, Profile, Training


def baseline_kernel(method: Method, kbuild: Kbuild, config: Path) -> Kernel:
    variant = PLAIN if method.instrumented else method.training_variant(kbuild, read_config(config))
    return build_kernel(kbuild, config, "the baseline", variant)


def training_kernel(
    method: Method, kbuild: Kbuild, config: Path, probes: Sequence[str] = (), trials: Sequence[Trial] = ()
) -> Kernel:
    """With `trials`, an instrumented kernel gets only the modules that they need."""
    baseline = baseline_kernel(method, kbuild, config)
    if not method.instrumented:
        return baseline
    # Compilers inline small functions before they count, so a profile fits only code that keeps the same.
    kept = kept_functions(baseline, probes, kbuild.cache)
    variant = keeping(method.training_variant(kbuild, read_config(config)), kept.list_file)
    variant = for_trials(variant, baseline, trials) if trials else variant
    return build_kernel(kbuild, config, "the instrumented kernel", variant)


def train(
    method: Method, kbuild: Kbuild, config: Path, trials: Sequence[Trial], probes: Sequence[str] = ()
) -> tuple[Profile, dict[str, Path]]:
    """The profile of the trials, each with its weight, and the console of each one's run."""
    kernel = training_kernel(method, kbuild, config, probes, trials)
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
    return replace(merge(profiles), kept_probes=sorted(probes)), consoles
