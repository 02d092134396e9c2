"""`kpgo instrument` and `kpgo train`."""

from pathlib import Path
from typing import NamedTuple

import click
from msgspec.structs import replace

from klab.core.cache import Cache
from klab.core.outputs import OutputFolder
from klab.core.steps import execute
from klab.kernel.built import Kernel
from klab.kernel.source import NOT_SOURCE_MARK
from klab.machines.emulator import Emulator
from klab.machines.hardware import Hardware
from klab.machines.host import Host
from kpgo.methods import METHODS
from kpgo.methods.binary import OWN_PROBES, ProfiledKernel
from kpgo.methods.hardware import train_on
from kpgo.methods.trials import Trial
from kpgo.pipeline.planner import Planner
from kpgo.pipeline.request import KernelRequest, TrainRequest
from kpgo.pipeline.target import Target
from kpgo.profile.model import Profile, Training


class HostRequest(NamedTuple):
    """The options of training on a real machine."""

    kernel: Path | None
    host: str | None
    ssh_config: Path | None
    seconds: int | None
    command: str | None
    name: str


def _planner(target: Target, trials: list[Trial]) -> Planner:
    target.require_tools([trial.job for trial in trials], any(t.machine.hardware.disk for t in trials))
    kbuild, configured = target.configure([symbol for trial in trials for symbol in trial.options])
    return Planner(METHODS[target.method], kbuild, configured.path, target.probes)


def instrument(request: KernelRequest, claimed: OutputFolder) -> Kernel:
    planner = _planner(Target.of(request), [])
    step = planner.training_kernel()
    folder = claimed.write(execute(step)[step].copy_to)
    (folder / NOT_SOURCE_MARK).touch()
    if planner.probes:
        (folder / OWN_PROBES).write_text("".join(f"{probe}\n" for probe in planner.probes))
    return Kernel(folder)


def in_emulator(request: TrainRequest, hardware: Hardware) -> Profile:
    if not request.workloads:
        raise click.UsageError("give --workload, or --kernel")
    emulator = Emulator(Cache.default(), hardware, request.timeout)
    trials = [Trial(job, emulator, weight) for job, weight in request.training_jobs()]
    step = _planner(Target.of(request), trials).train(trials)
    return execute(step)[step].profile


def on_host(request: HostRequest, kernel: Path, timeout: float, folder: Path) -> Profile:
    if bool(request.seconds) == bool(request.command):
        raise click.UsageError("give --seconds, or --command")
    host = Host(Cache.default(), timeout, request.host, request.ssh_config)
    folder.mkdir(parents=True, exist_ok=True)
    command = request.command or f"sleep {request.seconds}"
    profile = train_on(host, ProfiledKernel.open(kernel), command, request.name, folder)
    # Profiles ship in packages, so they name no host, and no command, which may hold a password.
    load = f"{request.seconds} seconds" if request.seconds else "a command"
    return replace(profile, trainings=[Training(request.name, load, "a real machine")])
