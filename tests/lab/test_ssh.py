"""ssh and kexec, against a QEMU guest that listens on loopback."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from klab.core.tools import find_program
from klab.guest.initramfs import append_archive, module_overlay
from klab.guest.roots import with_libraries
from klab.guest.scripts import Overlay
from klab.guest.subject import Subject
from klab.kernel.arch import X86_64
from klab.kernel.opening import open_kernel
from klab.machines.base import RunPlan
from klab.machines.hardware import Hardware
from klab.machines.kexec import KexecHost
from klab.machines.network import free_port

pytestmark = [pytest.mark.kernel, pytest.mark.usefixtures("short_runs")]

# The host keeps a copy of its initramfs in /boot, as a distribution does.
INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
mkdir -p /dev /proc /sys /tmp /var/tmp /etc/dropbear
find . -xdev | cpio -o -H newc >/tmp/initramfs && mv /tmp/initramfs /boot/initrd.img-$(uname -r)
mount -t devtmpfs dev /dev; mount -t proc proc /proc; mount -t sysfs sys /sys
for module in /boot/modules/*.ko; do insmod $module; done
ip address add 10.0.2.15/24 dev eth0; ip link set eth0 up
chmod -R go-w /root
exec /usr/sbin/dropbear -F -E -s -r /etc/host-key
"""


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(1)


@pytest.fixture(scope="module")
def host(debian_kernel, lab_cache, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("host"), free_port()
    kernel = open_kernel(debian_kernel, lab_cache)
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key"], check=True)
    subprocess.run(
        ["dropbearkey", "-t", "ed25519", "-f", folder / "host-key"], check=True, capture_output=True
    )
    programs = {f"/usr/sbin/{name}": find_program(name) for name in ("dropbear", "kexec")}
    programs |= {"/bin/busybox": find_program("busybox"), "/usr/bin/unshare": find_program("unshare")}
    programs |= {f"/usr/bin/{name}": Path(shutil.which(name)).resolve() for name in ("sh", "tar")}
    keys = {"/etc/host-key": folder / "host-key", "/root/.ssh/authorized_keys": folder / "key.pub"}
    modules = module_overlay(Subject("host", kernel), Hardware(net=True).options(), lab_cache).files
    texts = {"/init": INIT, "/etc/passwd": "root:x:0:0::/root:/bin/sh\n"}
    files = with_libraries(programs) | keys | modules | {"/bin/sh": programs["/usr/bin/sh"]}
    append_archive(Overlay(texts, files), folder / "initramfs")
    (folder / "config").write_text(
        f"Host guest\nHostName 127.0.0.1\nPort {port}\nUser root\nIdentityFile {folder}/key\n"
        f"UserKnownHostsFile {folder}/known\nStrictHostKeyChecking accept-new\nIdentitiesOnly yes\n"
        "KexAlgorithms curve25519-sha256\n"
    )
    network = f"user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:22"
    command = [
        X86_64.qemu.name,
        "-nodefaults",
        "-display",
        "none",
        "-m",
        "1024",
        "-serial",
        "file:console",
        "-nic",
        network,
    ]
    command += ["-kernel", kernel.image, "-initrd", "initramfs", "-append", "console=ttyS0 quiet own=1"]

    def ask(script):
        ssh = ["ssh", "-F", folder / "config", "-o", "ConnectTimeout=3", "guest", script]
        return subprocess.run(ssh, capture_output=True, text=True, stdin=subprocess.DEVNULL).stdout.strip()

    with subprocess.Popen(["setpriv", "--pdeathsig", "TERM", *command], cwd=folder) as qemu:
        try:
            wait_until(lambda: ask("echo up"))
            yield ask, ("--host", "guest", "--ssh-config", folder / "config", "--timeout=120", "--seeds=1")
        finally:
            qemu.terminate()


def test_the_hosts_own_kernel_is_measured_and_emulated_time_is_not_called_speed(klab, host):
    result = klab("run", *host[1], "--command", "grep own=1 /proc/cmdline")
    assert result.exit_code == 0, result.stderr
    assert "guest, over ssh" in result.stdout
    assert "says nothing of speed" in result.stdout
    assert host[0]("ls /var/tmp; echo end") == "end"


def test_no_kernel_is_booted_unless_told_to(klab, host, debian_kernel):
    boot = host[0]("cat /proc/sys/kernel/random/boot_id")
    result = klab("run", debian_kernel, *host[1], "--command", ":")
    assert result.exit_code == 2
    assert "--kexec" in result.stderr
    assert host[0]("cat /proc/sys/kernel/random/boot_id") == boot


@pytest.mark.parametrize(
    ("path", "content", "message"),
    [
        ("/etc/fstab", "/dev/vda1 /boot/efi vfat umask=0077 0 1", "could not mount vfat"),
        ("/usr/sbin/nft", "echo policy drop", "could lose its firewall"),
    ],
)
def test_a_kernel_that_would_strand_or_expose_the_host_is_refused(
    klab, host, debian_kernel, path, content, message
):
    host[0](f"echo '{content}' >{path}; chmod +x {path}")
    result = klab("run", debian_kernel, *host[1], "--kexec", "--command", ":")
    host[0](f"rm {path}")
    assert result.exit_code == 2
    assert message in result.stderr


def test_a_sysctl_that_changes_on_the_host_ends_the_measurement(klab, host, monkeypatch):
    real_run = RunPlan.run

    def run_and_tune(*arguments):
        run = real_run(*arguments)
        host[0]("echo 33 >/proc/sys/vm/swappiness")
        return run

    monkeypatch.setattr(RunPlan, "run", run_and_tune)
    result = klab("run", *host[1], "--command", ":")
    assert result.exit_code == 3
    assert "/proc/sys/vm/swappiness changed during the measurement" in result.stderr


def test_a_workload_ends_with_the_connection_to_its_host(host, lab_cache):
    command = [
        sys.executable,
        "-c",
        "from klab.cli.main import main; main()",
        "run",
        *host[1],
        "--timeout=900",
    ]
    env = {**os.environ, "KLAB_CACHE": str(lab_cache.root)}
    with subprocess.Popen([*command, "--command", "sleep 777"], env=env) as klab:
        wait_until(lambda: host[0]("ps | grep 'sleep [7]77'"))
        klab.terminate()
    wait_until(lambda: host[0]("ps | grep 'sleep [7]77'; ls /var/tmp; echo end") == "end")


def test_kexec_boots_a_kernel_once_and_the_host_returns_to_its_own(klab_json, host, debian_kernel):
    setup = (
        "--kexec",
        "--boot",
        "pti=off rd.luks.key=hunter22",
        "--sysctl",
        "kernel.shmmni=1234",
        "--sysctl",
        "net.ipv4.tcp_fin_timeout=7",
        "--sysctl",
        "vm.swappiness=17",
    )
    check = "[ $(cat /proc/sys/net/ipv4/tcp_fin_timeout)-$(cat /proc/sys/vm/swappiness) = 7-17 ]"
    check += "; grep -x 1234 /proc/sys/kernel/shmmni; grep -q 'luks.key=hunter2[2]' /proc/cmdline"
    [result] = klab_json("run", debian_kernel, *host[1], *setup, "--command", check)["results"]
    booted = result["samples"][0]["boot_line"]
    assert booted.startswith("console=ttyS0 quiet own=1 ")
    assert booted.endswith(" pti=off rd.luks.key=REDACTED")
    assert host[0]("cat /proc/cmdline") == "console=ttyS0 quiet own=1"


def test_a_host_returns_to_its_own_kernel_when_klab_is_ended_during_a_kexec(
    klab, host, debian_kernel, monkeypatch
):
    real_wait, lines = KexecHost._wait_for_boot, []

    def terminated_at_first(machine, former_line):
        lines.append(former_line)
        if len(lines) == 1:
            signal.raise_signal(signal.SIGTERM)
        return real_wait(machine, former_line)

    monkeypatch.setattr(KexecHost, "_wait_for_boot", terminated_at_first)
    assert klab("run", debian_kernel, *host[1], "--kexec", "--command", ":").exit_code == 130
    assert "klab.boot=" in lines[-1]
    assert host[0]("cat /proc/cmdline") == "console=ttyS0 quiet own=1"
