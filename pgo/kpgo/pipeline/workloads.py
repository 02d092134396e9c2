"""What a build trains on, what it validates on, and which of those must get faster."""

from collections.abc import Sequence
from dataclasses import dataclass

from klab.errors import InputError
from klab.guest.workload import workload_names
from klab.machines.base import Machine
from kpgo.methods.trials import Trial, with_virtio
from kpgo.pipeline.request import BuildRequest, validation_jobs
from kpgo.profile.model import Training


@dataclass(frozen=True)
class Workloads:
    training: list[Trial]
    validation: list[Trial]
    must_gain: set[str]  # the measurements that must get faster, as `Trial.title` names them

    @staticmethod
    def of(
        request: BuildRequest, stored: Sequence[Training], machine: Machine, virtio: bool | None
    ) -> Workloads:
        """`stored` are the trainings of --profile. Its built-in workloads stand in for --workload."""
        training = with_virtio(
            [Trial(job, machine, weight) for job, weight in request.training_jobs()], virtio
        )
        built_in = [earlier for earlier in stored if earlier.workload in workload_names()]
        names = request.workload_names or [earlier.workload for earlier in built_in]
        trials = [Trial(job, machine) for job in validation_jobs([*names, *request.untrained])]
        trained = len(validation_jobs(names))
        validation = [*with_virtio(trials[:trained], virtio), *trials[trained:]]
        tests = {test for trial in training for test in trial.job.measurement_names}
        tests = tests or {test for earlier in built_in for test in earlier.tests or [earlier.workload]}
        if not stored:
            _require_validation_loads(training)
        # A gain on virtio is required only for workloads that were trained on virtio.
        trainings = stored or [trial.as_training() for trial in training]
        on_devices = {each.workload for each in trainings if each.hardware and each.hardware.has_devices}
        must_gain = {
            trial.title(test)
            for trial in validation
            for test in tests.intersection(trial.job.measurement_names)
            if trial.job.name in on_devices or not trial.machine.hardware.has_devices
        }
        return Workloads(training, validation, must_gain)


def _require_validation_loads(training: Sequence[Trial]) -> None:
    """Requires a second load for validation. A microbenchmark is validated on its untrained tests."""
    for job in (trial.job for trial in training):
        if len(job.workload.loads) < 2 and not job.workload.tests:
            raise InputError(f"{job.name} needs a training load and another for validation")
