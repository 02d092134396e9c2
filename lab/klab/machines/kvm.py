"""Boots a kernel under KVM, and times it."""

from klab.core import process
from klab.core.tools import require
from klab.errors import InputError, StepError
from klab.guest.subject import Subject
from klab.guest.workload import Job
from klab.kernel.arch import DEFAULT_ARCH
from klab.machines.base import RunPlan
from klab.machines.host_state import HostState, read_host_state
from klab.machines.qemu import QemuMachine, boot_needs, qemu_version

_ARGUMENTS = ["-accel", "kvm", "-cpu", "host"]
_FIRMWARE_SECONDS = 5


class Kvm(QemuMachine):
    timed = True

    def describe(self) -> str:
        return f"QEMU {qemu_version(DEFAULT_ARCH)} (KVM), {self.hardware.describe()}"

    def host_state(self) -> HostState:
        return read_host_state()

    def plan(self, subject: Subject, job: Job) -> RunPlan:
        guest = self.guest(subject, job)
        recipe = {**guest.recipe(), "machine": _ARGUMENTS}
        return RunPlan(recipe, lambda folder, seed: guest.boot(folder, _ARGUMENTS).timed(seed))


def require_kvm() -> None:
    """Tests KVM by running the firmware: inside a VM, /dev/kvm often opens but cannot run a guest."""
    require(boot_needs(DEFAULT_ARCH))
    qemu = [DEFAULT_ARCH.qemu.name, *_ARGUMENTS, "-nodefaults", "-display", "none"]
    firmware = [*qemu, "-no-reboot", "-boot", "reboot-timeout=0"]
    try:
        process.output_of(["timeout", str(_FIRMWARE_SECONDS), *firmware])
    except StepError as error:
        raise InputError(f"KVM does not work here: {error}", "the default machine needs none") from error
