"""Boots a guest in QEMU. The emulator and KVM differ only in the arguments that they add."""

import functools
import re
import shutil
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from klab.core import process
from klab.core.cache import Cache, Recipe
from klab.core.redact import boot_line_recipe
from klab.core.textfile import MIB
from klab.core.tools import BUSYBOX, MKE2FS, STATIC_LIBC, Need, require
from klab.errors import InputError, StepError
from klab.guest.file_system import workload_root
from klab.guest.initramfs import append_archive, module_overlay, root_archive
from klab.guest.report import ARCHIVE, CONSOLE, GuestReport
from klab.guest.scripts import Overlay, audit_overlay, settings_script, workload_scripts
from klab.guest.subject import Subject
from klab.guest.workload import Job
from klab.kernel.arch import Arch
from klab.kernel.built import Kernel
from klab.machines import network
from klab.machines.base import Machine
from klab.machines.hardware import DEFAULT_TIMEOUT_SECONDS, Hardware
from klab.machines.private_logs import private_logs

# noreplace-smp: on one CPU, the kernel would patch out the lock prefixes that every real server pays for.
# cryptomgr.notests: the crypto self-tests would still be running during the load.
BOOT_LINE = "console={0} earlyprintk={0} panic=-1 log_buf_len=1M noreplace-smp cryptomgr.notests"
NO_APIC_TIMER = "nolapic_timer"

_DISK_SIZE = "4G"  # sparse
# Wait for kernel threads to finish their boot-time work, which would otherwise count as the workload's.
_WAIT_UNTIL_IDLE = """for _ in $(seq 100); do
    read -r _ _ _ tasks _ </proc/loadavg
    [ "${tasks%/*}" -gt 1 ] || break
    sleep 0.1
done"""
_JOIN_CGROUP = [
    "mount -t cgroup2 cgroup /sys/fs/cgroup",
    "cd /sys/fs/cgroup",
    "! grep -q memory cgroup.controllers || echo +memory >cgroup.subtree_control",
    "mkdir workload",
    "echo $RUNNER >workload/cgroup.procs",
]


def boot_needs(arch: Arch, disk: bool = False) -> list[Need]:
    programs = [arch.qemu, BUSYBOX, Need("cpio", "cpio"), Need("gcc", "gcc"), *([MKE2FS] if disk else [])]
    return [*programs, STATIC_LIBC]


@functools.cache
def qemu_version(arch: Arch) -> str:
    return process.output_of([arch.qemu.name, "--version"]).partition("version ")[2].split()[0]


@dataclass(frozen=True)
class Guest:
    """All that a boot needs but its seed."""

    kernel: Kernel
    job: Job
    hardware: Hardware
    boot_line: str
    root: Path  # an archive
    overlay: Overlay
    timeout_seconds: float
    launcher: tuple[str, ...] = ()  # the command that QEMU runs under

    def recipe(self) -> Recipe:
        return {
            "qemu": qemu_version(self.kernel.arch),
            "hardware": self.hardware,
            "kernel": self.kernel.image,
            "boot line": boot_line_recipe(self.boot_line),
            "root": self.root.parent.name,
            "overlay": self.overlay,
            "job": [self.job.workload, self.job.load],
        }

    def boot(self, folder: Path, arguments: list[str]) -> GuestReport:
        with private_logs(folder, self.boot_line):
            return self._boot(folder, arguments)

    def _boot(self, folder: Path, arguments: list[str]) -> GuestReport:
        console, hardware = folder / CONSOLE, self.hardware
        deadline = time.monotonic() + self.timeout_seconds

        def check_deadline() -> None:
            if time.monotonic() > deadline:
                raise process.failure(
                    f"the guest did not finish {self.job.name} in {self.timeout_seconds:g} s",
                    console,
                    "if it was still working, raise --timeout",
                )

        # Without ACPI, a kernel finds only the first core of each socket.
        config = self.kernel.known_config()
        sockets = f",sockets={hardware.vcpus}" if config and not config.enabled("ACPI") else ""
        command = [
            *self.launcher,
            self.kernel.arch.qemu.name,
            *arguments,
            "-nodefaults",
            "-smp",
            f"{hardware.vcpus}{sockets}",
        ]
        command += ["-m", str(hardware.memory_mib)]
        command += ["-display", "none", "-serial", "stdio", "-serial", f"file:{ARCHIVE}", "-no-reboot"]
        command += ["-kernel", str(self.kernel.image), "-initrd", "initramfs", "-append", self.boot_line]
        try:
            shutil.copyfile(self.root, folder / "initramfs")
            append_archive(self.overlay, folder / "initramfs")
            command += _disk(folder) if hardware.disk else []
            with ExitStack() as stack:
                command += stack.enter_context(network.outside_load(folder, self.job)) if hardware.net else []
                process.run(command, console, cwd=folder, each_second=check_deadline)
        finally:
            for large in "initramfs", "disk":
                (folder / large).unlink(missing_ok=True)
        report = GuestReport(folder, self.job)
        online = len(re.findall(r"^processor", report["cpuinfo"], re.MULTILINE))
        if online != hardware.vcpus and not re.search(r"\b(maxcpus|nr_cpus|nosmp)\b", self.boot_line):
            raise StepError(f"the kernel started {online} of {hardware.vcpus} vCPUs", "check CONFIG_NR_CPUS")
        asked = set(self.boot_line.split()) - {
            *BOOT_LINE.format(self.kernel.arch.console).split(),
            NO_APIC_TIMER,
        }
        if ignored := " ".join(sorted(asked - set(report["cmdline"].split()))):
            raise StepError(f"the kernel did not get {ignored}", "check CONFIG_CMDLINE_OVERRIDE")
        return report


@dataclass(frozen=True)
class QemuMachine(Machine):
    """What the emulator and KVM share: how a guest is put together."""

    timed: ClassVar[bool]  # whether its runs are timed, or else counted

    cache: Cache
    hardware: Hardware = Hardware()  # noqa: RUF009
    timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS

    def guest(
        self, subject: Subject, job: Job, afterwards: str = "", around_load: tuple[str, str] | None = None
    ) -> Guest:
        """`afterwards` is a script that adds files to the report. `around_load` is a (before, after) pair."""
        hardware, cache = self.hardware, self.cache
        if not subject.kernel:
            raise InputError("name a kernel to boot", "or measure the running one with --machine local")
        require(boot_needs(subject.kernel.arch, hardware.disk))
        if hardware.net and not (job.workload.port and job.kind == "server"):
            raise InputError(f"--net needs a server with a `port`, which {job.name} is not")
        options = job.options | hardware.options()
        options |= {"AUDITSYSCALL": ""} if subject.audit_rules else {}
        options |= {"CGROUPS": ""} if subject.cgroup else {}
        modules, audit = module_overlay(subject, options, cache), audit_overlay(subject)
        devices = ["for module in /boot/modules/*.ko; do insmod $module; done"] if modules.files else []
        devices += ["mount -t ext4 /dev/vda /data"] if hardware.disk else []
        devices += network.GUEST_SETUP if hardware.net else []
        devices.append(_WAIT_UNTIL_IDLE)
        devices += _JOIN_CGROUP if subject.cgroup else []
        texts = workload_scripts(job, self.timed, hardware.disk) | audit.texts
        texts["/boot/settings"] = "".join(f"{line}\n" for line in devices) + settings_script(subject)
        texts["/boot/afterwards"] = f"dmesg -r -s 1048576 >log\n{afterwards}\n"
        texts |= network.guest_scripts() if hardware.net else {}
        if around_load:
            texts["/workload/load"] = texts["/workload/run"]
            texts["/workload/run"] = "{}\nsh -e /workload/load\n{}\n".format(*around_load)
        root = root_archive(workload_root(job, cache), cache)
        # Unpacking needs the archive and its contents at once, and the kernel gives it half of the memory.
        if (needed := 3 * root.stat().st_size // MIB + 128) > hardware.memory_mib:
            raise InputError(
                f"{job.name}'s files do not fit in the guest's memory", f"give --memory {needed} or more"
            )
        boot_line = " ".join([BOOT_LINE.format(subject.kernel.arch.console), *subject.boot])
        overlay = Overlay(texts, modules.files | audit.files)
        launcher = network.host_protection(cache) if hardware.net else ()
        return Guest(subject.kernel, job, hardware, boot_line, root, overlay, self.timeout_seconds, launcher)


def _disk(folder: Path) -> list[str]:
    # Turn lazy initialisation off, so that ext4lazyinit does not write inode tables during the load.
    options = ["-q", "-t", "ext4", "-E", "lazy_itable_init=0,lazy_journal_init=0", "-N", "120000"]
    process.output_of([*require([MKE2FS]), *options, folder / "disk", _DISK_SIZE])
    return ["-drive", "file=disk,format=raw,if=virtio,cache=unsafe"]
