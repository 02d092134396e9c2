"""A workload on one machine: over loopback, or on virtio devices."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from klab.core.digests import value_digest
from klab.guest.initramfs import needed_modules
from klab.guest.workload import Job
from klab.kernel.built import Kernel
from klab.kernel.kbuild import Variant
from klab.machines.base import Machine
from klab.machines.hardware import Hardware
from kpgo.profile.model import Training

VIRTIO = Hardware(disk=True, net=True)
# From this many modules on, a kernel that only runs trials gets just the modules that they load. With fewer,
# building them all costs little more, and the kernel then serves any workload.
MANY_MODULES = 50


@dataclass(frozen=True)
class Trial:
    job: Job
    machine: Machine
    weight: float = 1

    @property
    def name(self) -> str:
        return self.title(self.job.name)

    def title(self, measurement: str) -> str:
        return f"{measurement}+virtio" if self.machine.hardware.has_devices else measurement

    @property
    def options(self) -> dict[str, str]:
        return self.job.options | self.machine.hardware.options()

    def as_training(self) -> Training:
        """The record of this trial that a profile stores."""
        return Training(
            self.job.name,
            self.job.load.description,
            self.machine.describe(),
            tests=self.job.workload.tests,
            hardware=self.machine.hardware,
            built_in=self.job.built_in,
            load_sha256=value_digest(self.job.load),
        )


def names_of(trials: Iterable[Trial]) -> str:
    return ", ".join(trial.name for trial in trials)


def with_virtio(trials: Sequence[Trial], asked: bool | None) -> list[Trial]:
    """Runs each trial on virtio devices too, with half of its weight.

    Over virtio-net the load generator runs on the host, so a user's own does that only with --virtio.
    """
    twinned = []
    for trial in trials:
        job = trial.job
        if job.kind == "microbenchmark" or not (job.built_in if asked is None else asked):
            twinned.append(trial)
            continue
        hardware = replace(VIRTIO, net=job.kind == "server" and bool(job.workload.port))
        half = replace(trial, weight=trial.weight / 2)
        twinned += [half, replace(half, machine=trial.machine.with_hardware(hardware))]
    return twinned


def with_modules_of(variant: Variant, baseline: Kernel, trials: Sequence[Trial]) -> Variant:
    """Limits a build to the modules that these trials load. The baseline gives the modules' dependencies."""
    if len(baseline.modules()) < MANY_MODULES:
        return variant
    options = {symbol: module for trial in trials for symbol, module in trial.options.items() if module}
    root = baseline.folder / "lib/modules" / baseline.release / "kernel"
    paths = (path.relative_to(root) for path in needed_modules(baseline, options, "the baseline"))
    return replace(variant, only_modules=sorted(f"{str(path).rpartition('.ko')[0]}.ko" for path in paths))
