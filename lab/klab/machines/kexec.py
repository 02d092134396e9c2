"""Boots each kernel once on a host over ssh. Nothing is installed, and the boot loader is not touched."""

import re
import shlex
import shutil
import signal
import tarfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from klab.core import process, progress
from klab.core.interruption import interrupted_by
from klab.core.redact import boot_line_recipe
from klab.core.resources import GUEST_SCRIPTS
from klab.errors import InputError, StepError
from klab.guest.initramfs import pack
from klab.guest.report import CONSOLE
from klab.guest.sample import Sample
from klab.guest.subject import Subject
from klab.guest.workload import Job
from klab.kernel.built import Kernel
from klab.machines.base import RunPlan
from klab.machines.host import Host
from klab.machines.private_logs import private_logs

# This argument follows the host's own boot arguments. Its value is the release of the host's own kernel.
_HOME = "klab.home="
_POLL_SECONDS = 2
_LIST_FIREWALL_RULES = """PATH=$PATH:/usr/sbin:/sbin
{ nft list ruleset; iptables-save; ip6tables-save; } 2>/dev/null | grep -iE 'drop|reject' || true"""
_FIREWALL_MODULE = re.compile(r"nf_|nft_|xt_|x_tables|ip6?_tables")


@dataclass(frozen=True)
class KexecHost(Host):
    def describe(self) -> str:
        return f"{super().describe()}, booted through kexec"

    def host_state(self) -> None:
        return None

    def plan(self, subject: Subject, job: Job) -> RunPlan:
        if not (kernel := subject.kernel):
            raise InputError("name a kernel to boot", "or measure the host's own without --kexec")
        self._require_mountable(kernel)
        self._require_firewall(kernel)
        sandboxed = self.plan_sandbox(subject, job)

        def boot(folder: Path, seed: int) -> Sample:
            mark = f"klab.boot={uuid.uuid4().hex}"
            with private_logs(folder, f"{self._boot_line()} {' '.join(subject.boot)}"):
                self._kexec(kernel, mark, subject.boot, folder / CONSOLE)
            sample = sandboxed.boot(folder, seed)
            if mark not in sample.boot_line:
                raise StepError(f"{self.destination} left Linux {kernel.release} before the workload ran")
            return sample

        boot_line = boot_line_recipe(" ".join(subject.boot))
        return RunPlan({**sandboxed.recipe, "kernel": kernel.digest, "boot line": boot_line}, boot)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Reboots the host into its default kernel afterwards, since a test kernel may lack defences."""
        if self._ask("id -u") != "0":
            raise InputError(f"kexec needs root on {self.destination}", "give --host root@HOST")
        try:
            with interrupted_by(signal.SIGTERM, signal.SIGHUP):
                yield
        finally:
            if _HOME in (line := self._boot_line()):
                with progress.step(f"Rebooting {self.destination} into its default kernel"):
                    self._leave("[ -d /run/systemd/system ] && exec systemctl reboot; sync; reboot -f")
                    self._wait_for_boot(line)
            elif not line:
                progress.note(f"{self.destination} does not answer. A reset boots its default kernel.")

    def _require_mountable(self, kernel: Kernel) -> None:
        """Rejects a kernel that needs a module for a file system in the host's fstab.

        Its modules exist only in the initramfs, and a host that cannot mount its disks never starts sshd.
        """
        table = self._ask('[ -d "/lib/modules/$1" ] || [ ! -f /etc/fstab ] || cat /etc/fstab', kernel.release)
        rows = [row for line in table.splitlines() if len(row := line.partition("#")[0].split()) > 3]
        needed = {
            kind for _, place, kind, how, *_ in rows if place != "/" and not re.search("noauto|nofail", how)
        }
        if modular := needed & {module.name.partition(".")[0] for module in kernel.modules()}:
            raise InputError(
                f"{self.destination} could not mount {min(modular)} under Linux {kernel.release}",
                f"build it in, mark it nofail in /etc/fstab, or give the host /lib/modules/{kernel.release}",
            )

    def _require_firewall(self, kernel: Kernel) -> None:
        """A kernel that cannot load the host's rules would leave the host open to its network."""
        if not self._ask(_LIST_FIREWALL_RULES):
            return
        config = kernel.known_config()
        is_modular = any(_FIREWALL_MODULE.match(module.name) for module in kernel.modules())
        has_modules = self._ask('[ ! -d "/lib/modules/$1" ] || echo yes', kernel.release)
        if not (config and config.enabled("NETFILTER")) or (is_modular and not has_modules):
            raise InputError(
                f"{self.destination} could lose its firewall under Linux {kernel.release}",
                f"build netfilter in, give the host /lib/modules/{kernel.release}, or remove the rules",
            )

    def _kexec(self, kernel: Kernel, mark: str, arguments: tuple[str, ...], log: Path) -> None:
        current, release = self._ask("cat /proc/cmdline; uname -r").rsplit("\n", 1)
        kernel_part, separator, init_part = current.partition(" -- ")
        own, _, ours = kernel_part.partition(f" {_HOME}")
        home = ours.split()[0] if ours else release
        # After a panic the host reboots into its default entry.
        added = [f"{_HOME}{home}", mark, "panic=10", *arguments]
        line = " ".join([own, *added]) + separator + init_part
        load = self.shell((GUEST_SCRIPTS / "load-kernel").read_text(), home, line)
        try:
            process.run(load, log, stdin=self._payload(kernel))
            self._leave("[ -d /run/systemd/system ] && exec systemctl kexec; sync; kexec --exec")
            booted = self._wait_for_kexec(current), self._ask("uname -r")
        except BaseException:
            with suppress(StepError):  # a kernel that stays loaded would take over the next reboot
                self._ask("PATH=$PATH:/usr/sbin:/sbin kexec --kexec-syscall-auto --unload")
            raise
        if mark not in booted[0] or booted[1] != kernel.release:
            raise StepError(
                f"{self.destination} came back with Linux {booted[1]}, and not the kernel it was given"
            )
        self._ask("[ ! -d /run/systemd/system ] || systemctl is-system-running --wait || true")

    def _payload(self, kernel: Kernel) -> Path:
        def fill(folder: Path) -> None:
            # Put modules under /usr/lib: /lib is a symlink in a distribution's initramfs, and a folder would
            # replace it.
            (folder / "root/usr/lib").mkdir(parents=True)
            if kernel.modules():
                shutil.copytree(kernel.folder / "lib/modules", folder / "root/usr/lib/modules", symlinks=True)
            pack(folder / "root", folder / "modules")
            shutil.rmtree(folder / "root")
            with tarfile.open(folder / "payload", "w", dereference=True) as payload:
                payload.add(kernel.image, "image")
                payload.add(folder / "modules", "modules")
            (folder / "modules").unlink()

        return self.cache.entry("payloads", {"kernel": kernel.digest}, fill) / "payload"

    def _ask(self, script: str, *arguments: str) -> str:
        return process.output_of(self.shell(script, *arguments)).strip()

    def _leave(self, script: str) -> None:
        """Runs a reboot script detached, so that ssh returns before the host goes down."""
        self._ask(f"setsid sh -c {shlex.quote(f'sleep 1; {script}')} </dev/null >/dev/null 2>&1 &")

    def _boot_line(self) -> str:
        with suppress(StepError):
            return self._ask("cat /proc/cmdline")
        return ""

    def _wait_for_kexec(self, former_line: str) -> str:
        try:
            return self._wait_for_boot(former_line)
        except KeyboardInterrupt:
            with progress.step(f"Waiting for {self.destination}, to take it back to its default kernel"):
                self._wait_for_boot(former_line)
            raise

    def _wait_for_boot(self, former_line: str) -> str:
        deadline = time.monotonic() + self.timeout_seconds
        while time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            if (line := self._boot_line()) not in ("", former_line.strip()):
                return line
        raise StepError(
            f"{self.destination} did not come back in {self.timeout_seconds:g} s",
            "a reset boots its default kernel; this one may lack the host's disk or network driver",
        )
