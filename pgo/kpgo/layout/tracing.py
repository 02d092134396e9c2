"""Which workloads are traced for a layout."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec

from klab.core.digests import value_digest
from klab.guest.workload import Job, load_job, workload_names
from klab.kernel.config import KernelConfig
from klab.machines.base import Machine
from klab.machines.hardware import Hardware
from kpgo.methods.trials import Trial
from kpgo.profile.model import Training


@dataclass(frozen=True)
class Tracing:
    """The trials to trace. If there are none, no new layout is made, and `skipped` says why."""

    trials: Sequence[Trial] = ()
    skipped: str = ""


def tracing_like(
    trainings: Sequence[Training], given: Sequence[Job], machine: Machine, config: KernelConfig
) -> Tracing:
    """Repeats a stored profile's training. Under another load, the profile's hot code would look cold."""
    trials: dict[tuple[str, Hardware], Trial] = {}
    for training in trainings:
        name, hardware, job = training.workload, training.hardware, _job_of(training, given)
        if not hardware:
            return Tracing(skipped=f"{name} was not trained in the emulator")
        if not job:
            return Tracing(skipped=f"--workload does not give {name} with the load that it was trained on")
        if not hardware.suits(config):
            return Tracing(
                skipped=f"{name} was trained on {hardware.describe()}, which this config cannot run"
            )
        earlier = trials.get((name, hardware))
        tests = list(dict.fromkeys([*(earlier.job.workload.tests if earlier else []), *training.tests]))
        trials[name, hardware] = Trial(
            replace(job, workload=msgspec.structs.replace(job.workload, tests=tests)),
            machine.with_hardware(hardware),
            (earlier.weight if earlier else 0) + training.share,
        )
    return Tracing(list(trials.values()))


def _job_of(training: Training, given: Sequence[Job]) -> Job | None:
    if training.built_in and training.workload in workload_names():
        return load_job(training.workload, "training")
    own = (job for job in given if job.name == training.workload and not job.built_in)
    return next((job for job in own if training.load_sha256 in ("", value_digest(job.load))), None)
