"""What `kpgo build` and `kpgo check` were asked to do."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from klab.core.cache import Cache
from klab.core.tools import compiler_line
from klab.errors import InputError
from klab.guest.workload import Job, workload_names
from klab.machines.emulator import Emulator
from kpgo.cli.options import Target, given_files, split_weight, training_jobs, validation_jobs
from kpgo.methods.trials import Trial, with_virtio
from kpgo.pipeline.advice import require_allowable
from kpgo.profile.compilers import llvm_release, require_same_compiler
from kpgo.profile.model import Profile
from kpgo.profile.stored import profile_at
from kpgo.ship.output import Destination


class Steps(msgspec.Struct, frozen=True):
    """The options that shape a run, by their names. Those with a default are `kpgo build`'s alone."""

    output: Destination | None
    seeds: int
    quick: bool
    lto: str | None
    size_limit: bool
    advise: bool = False
    allow: list[str] = []
    stock: Path | None = None
    compiler_gain: bool = False
    dry_run: bool = False


@dataclass(frozen=True)
class Request:
    """The options, checked before any work is done."""

    target: Target
    steps: Steps
    emulator: Emulator
    training: list[Trial]
    validation: list[Trial]
    must_gain: set[str]

    @staticmethod
    def of(options: dict[str, Any], profile: Profile | None) -> "Request":
        inputs = [*given_files(options), *map(profile_at, filter(None, [options["profile"]]))]
        output = Destination(options["output"], inputs) if options["output"] else None
        steps, weighted = msgspec.convert(options | {"output": output}, Steps), training_jobs(options)
        names = [split_weight(text)[0] for text in options["workloads"]]
        if profile:
            options = _for_profile(options, profile)
            names = names or [t.workload for t in profile.trainings if t.workload in workload_names()]
        else:
            _require_validation_loads([job for job, _ in weighted])
        target, jobs = Target.of(options), validation_jobs([*names, *options["untrained"]])
        if target.method == "gcc" and steps.lto not in (None, "none"):
            raise InputError("Linux has no LTO for GCC", "leave --lto out")
        target.require_tools(jobs)
        if steps.advise:
            require_allowable(steps.allow)
        if profile:
            require_same_compiler(
                str(options["profile"]), profile.origin.compiler, compiler_line(target.llvm)
            )
        emulator = Emulator(Cache.default(), timeout_seconds=options["timeout"])
        training = with_virtio([Trial(job, emulator, weight) for job, weight in weighted], target.virtio)
        trained = len(validation_jobs(names))
        trials = [Trial(job, emulator) for job in jobs]
        validation = [*with_virtio(trials[:trained], target.virtio), *trials[trained:]]
        must_gain = {trial.title(name) for trial in training for name in trial.job.measurement_names}
        if profile:
            must_gain = _trained_by(profile, validation, must_gain)
        return Request(target, steps, emulator, training, validation, must_gain)


def _require_validation_loads(jobs: list[Job]) -> None:
    """A microbenchmark has no other load, and is validated by the tests that were not trained."""
    for job in jobs:
        if len(job.workload.loads) < 2 and not job.workload.tests:
            raise InputError(f"{job.name} needs a training load and another for validation")


def _for_profile(options: dict[str, Any], profile: Profile) -> dict[str, Any]:
    """The profile decides the method, and the release of LLVM unless one was asked for."""
    if options["method"] not in (None, profile.method):
        made_by = f", from {profile.origin.compiler}" if profile.origin.compiler else ""
        raise InputError(
            f"{options['profile']} is for --method {profile.method}{made_by}", "leave --method out"
        )
    return options | {"method": profile.method, "llvm": options["llvm"] or llvm_release(profile.origin)}


def _trained_by(profile: Profile, trials: list[Trial], named: set[str]) -> set[str]:
    """The workloads that the user named, or else the profile's. On devices, only if it was trained there."""
    own = {
        name for t in profile.trainings if t.workload in workload_names() for name in t.tests or [t.workload]
    }
    on_devices = {t.workload for t in profile.trainings if "virtio" in t.machine}
    return {
        trial.title(name)
        for trial in trials
        for name in trial.job.measurement_names
        if name in (named or own) and (name in on_devices or not trial.emulator.hardware.has_devices)
    }
