"""A workload on one emulated machine: over loopback, or on virtio devices."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from klab.guest.workload import Job
from klab.kernel.config import KernelConfig
from klab.machines.emulator import Emulator
from klab.machines.hardware import Hardware

VIRTIO = Hardware(disk=True, net=True)


def can_run(config: KernelConfig, hardware: Hardware) -> bool:
    return all(map(config.enabled, hardware.options()))


@dataclass(frozen=True)
class Trial:
    job: Job
    emulator: Emulator
    weight: float = 1

    @property
    def name(self) -> str:
        return self.title(self.job.name)

    def title(self, measurement: str) -> str:
        return measurement + "+virtio" * self.emulator.hardware.has_devices

    @property
    def options(self) -> dict[str, str]:
        return self.job.options | self.emulator.hardware.options()


def with_virtio(trials: Sequence[Trial], asked: bool | None) -> list[Trial]:
    """Each trial gives half of its weight to a twin on devices.

    Over virtio-net the load runs on the host, so a user's own goes there only where that was asked for.
    """
    twinned = []
    for trial in trials:
        job = trial.job
        if job.kind == "microbenchmark" or not (job.built_in if asked is None else asked):
            twinned.append(trial)
            continue
        hardware = replace(VIRTIO, net=job.kind == "server" and bool(job.workload.port))
        half = replace(trial, weight=trial.weight / 2)
        twinned += [half, replace(half, emulator=replace(trial.emulator, hardware=hardware))]
    return twinned
