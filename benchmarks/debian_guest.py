"""A whole Debian system in QEMU, with systemd and kadvise, for benchmarks that need Debian's own tools.

Making it needs root and debootstrap.
"""

import importlib.metadata
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import click

import kadvise
import klab
from klab.cli.options import group
from klab.core.textfile import MIB, write_texts

PACKAGES = """systemd-sysv initramfs-tools zstd procps linux-perf grub-pc-bin grub2-common tuned dbus
sosreport auditd nftables iproute2 redis-server strace"""
_LIBRARIES = ["click", "msgspec", "system-calls", "webencodings", "xopen"]  # all that `kadvise record` loads
_DISK_MIB, _RESULTS_MIB, _TIMEOUT_SECONDS = 3072, 256, 1800
# The job comes as a tar archive on the second disk, and its folder goes back on the third.
_SERVICE = """[Unit]
After=multi-user.target

[Service]
Type=exec
ExecStart=sh -c 'mkdir -p /job; cd /job; tar xf /dev/vdb; sh -ex run >>log 2>&1; echo $$? >status; \\
    tar cf /dev/vdc .; sync; reboot -ff'

[Install]
WantedBy=multi-user.target
"""
_KADVISE = f"""#!/bin/sh
PYTHONPATH=/opt/kadvise exec /opt/python/bin/{Path(sys.executable).resolve().name} \\
    -c 'from kadvise.cli import main; main()' "$@"
"""

guest_options = group(
    click.argument("kernel", type=click.Path(exists=True, dir_okay=False, path_type=Path)),
    click.argument("work", type=click.Path(exists=True, file_okay=False, path_type=Path)),
    click.option("--accelerator", default="tcg", show_default=True, help="QEMU's, such as kvm."),
)


@dataclass(frozen=True)
class DebianGuest:
    root: Path
    disk: Path
    accelerator: str

    def run(
        self, files: Mapping[str, str], results: Path, boot: str | None = "", keep_changes: bool = False
    ) -> None:
        """Boots, runs the file `run` among the others, and unpacks their folder into `results`.

        `boot` has extra boot arguments. With None, the disk's own boot loader starts the kernel.
        """
        results.mkdir(parents=True)
        with tempfile.TemporaryDirectory() as name:
            job, folder, returned = Path(name, "job"), Path(name, "files"), Path(name, "returned")
            write_texts(folder, files)
            with tarfile.open(job, "w") as archive:
                archive.add(folder, ".")
            _empty_disk(returned, _RESULTS_MIB)
            command = ["qemu-system-x86_64", "-accel", self.accelerator, "-cpu", "max", "-m", "1024"]
            command += ["-nodefaults", "-display", "none", "-no-reboot", "-serial", f"file:{results}/console"]
            for drive in f"{self.disk},snapshot={'off' if keep_changes else 'on'}", job, returned:
                command += ["-drive", f"file={drive},format=raw,if=virtio"]
            if boot is not None:
                [kernel], [initrd] = self.root.glob("boot/vmlinuz-*"), self.root.glob("boot/initrd.img-*")
                command += ["-kernel", str(kernel), "-initrd", str(initrd)]
                command += ["-append", f"root=/dev/vda rw console=ttyS0 panic=-1 quiet {boot}"]
            subprocess.run(command, check=True, timeout=_TIMEOUT_SECONDS)
            shutil.unpack_archive(returned, results, "tar", filter="data")
        if not (results / "status").exists() or (results / "status").read_text() != "0\n":
            raise click.ClickException(f"the guest's job failed: see log and console in {results}")


def make_guest(kernel_deb: Path, work: Path, accelerator: str) -> DebianGuest:
    """The root in `work` is kept for the next call. The disk is made anew, with today's kadvise."""
    root, disk = work.resolve() / "root", work.resolve() / "disk"
    if not root.exists():
        _install_debian(kernel_deb, root.with_suffix(".new"))
        root.with_suffix(".new").rename(root)
    _install_kadvise(root)
    write_texts(root, {"etc/systemd/system/job.service": _SERVICE, "etc/fstab": "/dev/vda / ext4 rw 0 0\n"})
    _inside(root, "systemctl --quiet enable job.service")
    _empty_disk(disk, _DISK_MIB)
    subprocess.run(["mke2fs", "-q", "-t", "ext4", "-d", root, disk], check=True)
    return DebianGuest(root, disk, accelerator)


def _install_debian(kernel_deb: Path, root: Path) -> None:
    subprocess.run(["debootstrap", "--variant=minbase", "bookworm", root], check=True, stdout=sys.stderr)
    _write_script(root / "usr/sbin/policy-rc.d", "#!/bin/sh\nexit 101\n")  # no server starts on the host
    shutil.copy(kernel_deb, root / "tmp/kernel.deb")
    _inside(root, f"apt-get install -y --no-install-recommends {' '.join(PACKAGES.split())} /tmp/kernel.deb")
    _inside(root, "systemctl disable tuned auditd redis-server; apt-get clean; rm /tmp/kernel.deb")


def _install_kadvise(root: Path) -> None:
    if not (root / "opt/python").exists():
        shutil.copytree(sys.base_prefix, root / "opt/python", symlinks=True)
    target = root / "opt/kadvise"
    shutil.rmtree(target, ignore_errors=True)
    for package in kadvise, klab:
        shutil.copytree(package.__path__[0], target / package.__name__)
    for library in _LIBRARIES:
        for file in importlib.metadata.files(library) or ():
            if not re.match(r"\.\.|.*\.pyc$", str(file)):
                (target / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file.locate(), target / file)
    subprocess.run([sys.executable, "-m", "compileall", "-q", target], check=True)
    _write_script(root / "usr/local/bin/kadvise", _KADVISE)


def _inside(root: Path, script: str) -> None:
    command = ["unshare", "--mount", "--pid", "--fork", f"--mount-proc={root}/proc", "chroot", str(root)]
    command += ["env", "DEBIAN_FRONTEND=noninteractive", "sh", "-ec", script]
    subprocess.run(command, check=True, stdout=sys.stderr)


def _write_script(path: Path, text: str) -> None:
    path.write_text(text)
    path.chmod(0o755)


def _empty_disk(path: Path, mebibytes: int) -> None:
    with path.open("wb") as file:
        file.truncate(mebibytes * MIB)
