"""Times a workload on a running system: this one, or another over ssh."""

import shlex
import socket
import tarfile
from dataclasses import dataclass
from pathlib import Path

from klab.core import process
from klab.core.cache import Cache
from klab.core.resources import GUEST_SCRIPTS
from klab.errors import InputError
from klab.guest.file_system import workload_root
from klab.guest.native import protect_host
from klab.guest.report import ARCHIVE, CONSOLE, GuestReport
from klab.guest.sample import Sample
from klab.guest.scripts import Overlay, settings_script, workload_scripts
from klab.guest.subject import Subject
from klab.guest.workload import Job
from klab.machines.base import Machine, RunPlan
from klab.machines.host_state import HostState, read_host_state
from klab.machines.private_logs import private_logs

_SSH = ["ssh", "-o", "BatchMode=yes", "-o", "ConnectTimeout=10", "-o", "ServerAliveInterval=15"]


@dataclass(frozen=True)
class Host(Machine):
    cache: Cache
    timeout_seconds: float
    destination: str | None = None  # an ssh destination; None means the local system
    ssh_config: Path | None = None

    def describe(self) -> str:
        return (
            f"{self.destination}, over ssh"
            if self.destination
            else f"the running system, {socket.gethostname()}"
        )

    def shell(self, script: str, *arguments: str) -> list[str]:
        command = ["sh", "-c", script, "klab", *arguments]
        if not self.destination:
            return command
        config = ["-F", str(self.ssh_config)] if self.ssh_config else []
        return [*_SSH, *config, "--", self.destination, f"exec {shlex.join(command)}"]

    def host_state(self) -> HostState | None:
        return read_host_state(self.shell("sh"))

    def plan(self, subject: Subject, job: Job) -> RunPlan:
        if subject.changes_system:
            raise InputError(
                f"klab would have to reboot or change {self.describe()} to measure {subject.name}",
                "allow that with --kexec"
                if self.destination
                else "save a result of each with `klab run --save`",
            )
        return self.plan_sandbox(subject, job)

    def plan_sandbox(self, subject: Subject, job: Job) -> RunPlan:
        if subject.cgroup:
            raise InputError(
                "--cgroup is for guests; on a host the workload stays in the cgroup of its login"
            )
        root, sandbox = workload_root(job, self.cache), (GUEST_SCRIPTS / "sandbox").read_text()
        overlay = Overlay(
            workload_scripts(job, timed=True)
            | {
                "/boot/system-settings": settings_script(subject, root="${0%/boot/*}"),
                "/boot/settings": "",
                "/boot/audit.rules": subject.audit_rules,
                "/boot/afterwards": "",
            },
            {"/boot/protect-host": protect_host(self.cache)},
        )

        def run(folder: Path, seed: int) -> Sample:
            overlay.write(folder / "overlay")
            try:
                with tarfile.open(folder / "root.tar", "w") as archive:
                    archive.add(root, ".")
                    archive.add(folder / "overlay", ".")
                command = self.shell(sandbox, f"{self.timeout_seconds:.0f}")
                with private_logs(folder, process.output_of(self.shell("cat /proc/cmdline"))):
                    process.run(command, folder / CONSOLE, stdin=folder / "root.tar", stdout=folder / ARCHIVE)
                    return GuestReport(folder, job).timed(seed)
            finally:
                (folder / "root.tar").unlink(missing_ok=True)

        recipe = {"root": root.parent.name, "overlay": overlay, "job": [job.workload, job.load]}
        return RunPlan({**recipe, "machine": self.describe()}, run)
