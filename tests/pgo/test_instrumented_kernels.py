"""The instrumented methods on a real Linux 6.1, with a module and several CPUs. Each builds three kernels."""

import json
import subprocess
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from klab.core.tools import find_program
from klab.guest.initramfs import append_archive, module_overlay
from klab.guest.metrics import CYCLES
from klab.guest.roots import with_libraries
from klab.guest.scripts import Overlay
from klab.guest.subject import Subject
from klab.guest.workload import load_job, with_tests
from klab.kernel.arch import X86_64
from klab.kernel.built import Kernel
from klab.machines.emulator import Emulator
from klab.machines.network import free_port
from kpgo.cli.main import main
from kpgo.profile.stored import read_profile

pytestmark = [pytest.mark.kernel, pytest.mark.slow]

POLLING = ["select", "big-select", "poll", "big-poll"]

# The kernel has no network driver, so one ssh connection comes in over the second serial port.
INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
mkdir -p /dev /proc /sys
mount -t devtmpfs dev /dev; mount -t proc proc /proc; mount -t sysfs sys /sys
ip link set lo up; chmod -R go-w /root
/usr/sbin/dropbear -s -r /etc/host-key
exec 4<>/dev/ttyS1; stty raw -echo <&4
echo listening
read -r greeting <&4
{ echo "$greeting"; dd bs=4k <&4; } | nc 127.0.0.1 22 >&4
"""


@pytest.fixture(scope="module", params=["gcc", "clang"])
def kpgo_for_kernel(request, lab_cache, config_with, source_6_1):
    kernel = [
        "--method",
        request.param,
        "--source",
        source_6_1,
        "--base",
        "tinyconfig",
    ]
    kernel += ["--config", config_with("CONFIG_SMP=y", "CONFIG_NR_CPUS=8")]

    def run(*arguments):
        command, env = list(map(str, [*arguments, *kernel])), {"KLAB_CACHE": str(lab_cache.root)}
        result = CliRunner().invoke(main, command, env=env, catch_exceptions=False)
        assert result.exit_code == 0, result.output[-3000:]

    return run


@pytest.fixture(scope="module")
def output(kpgo_for_kernel, bbr_workload, tmp_path_factory):
    folder = tmp_path_factory.mktemp("output")
    polling = ["--workload=lebench:1", *(f"--test={test}" for test in POLLING)]
    kpgo_for_kernel("train", f"--workload={bbr_workload}:3", *polling, "-o", folder / "kept")
    validation = [f"--workload={bbr_workload}", "--validate=nginx", "--seeds=3"]
    kpgo_for_kernel("build", "--profile", folder / "kept", *validation, "--output", folder)
    return folder


def test_the_kernel_and_its_hot_module_gain(output, module_change):
    assert [(t.workload, t.share) for t in read_profile(output).trainings] == [
        ("bbr", 0.75),
        ("lebench", 0.25),
    ]
    report = json.loads((output / "report.json").read_text())
    unmet = {check["name"] for check in report["checks"] if check["outcome"] != "passed"}
    assert unmet <= {"stack frames", "inlined away", "code size", "live patching", "BTF", "module ranges"}
    assert report["profile_match"] > 0.9
    assert report["workloads"][0]["comparison"]["metrics"]["kernel_instructions"]["change"] < -0.04
    assert max(module_change(output).values()) < 0


def test_select_and_poll_gain_and_lose_their_retpolines_under_lto(output, lab_cache):
    [job] = with_tests([load_job("lebench")], POLLING)
    before, after = (
        Emulator(lab_cache)
        .plan(Subject(side, Kernel(output / side)), job)
        .run(lab_cache, 1)
        .sample()
        .measurements
        for side in ("baseline", "optimized")
    )
    for test in POLLING:
        was, now = before[test].medians(), after[test].medians()
        print(test, {metric: (was[metric], now.get(metric, 0)) for metric in ("indirect_branches", CYCLES)})
        assert now[CYCLES] < 0.98 * was[CYCLES]
        if read_profile(output).method == "clang":  # GCC has no LTO, and promotes no call into another file
            assert now.get("indirect_branches", 0) < 0.2 * was["indirect_branches"]


def test_the_load_is_counted_and_nothing_else(kpgo_for_kernel, bbr_workload, tmp_path):
    kpgo_for_kernel("train", "--workload", bbr_workload, "-o", tmp_path / "profile")
    functions = {function.name: function for function in read_profile(tmp_path / "profile").functions}
    # The client sends each of 10,000 requests with one call.
    assert max(functions["__sys_sendto"].counts) == pytest.approx(10_000, abs=5)
    assert "bbr_main" in functions
    assert not {"calibrate_delay", "bbr_register", "start_kernel"} & functions.keys()


@pytest.fixture
def host(kpgo_for_kernel, lab_cache, tmp_path):
    """Its two CPUs run at the same time."""
    kpgo_for_kernel("instrument", "--output", tmp_path / "kernel")
    kernel, port = Kernel(tmp_path / "kernel"), free_port()
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "key"], check=True)
    subprocess.run(
        ["dropbearkey", "-t", "ed25519", "-f", tmp_path / "host-key"], check=True, capture_output=True
    )
    files = with_libraries(
        {"/usr/sbin/dropbear": find_program("dropbear"), "/bin/busybox": find_program("busybox")}
    )
    files |= {"/etc/host-key": tmp_path / "host-key", "/root/.ssh/authorized_keys": tmp_path / "key.pub"}
    files |= module_overlay(Subject("host", kernel), {"TCP_CONG_BBR": "tcp_bbr"}, lab_cache).files
    texts = {"/init": INIT, "/etc/passwd": "root:x:0:0::/root:/bin/sh\n"}
    append_archive(Overlay(texts, files), tmp_path / "initramfs")
    (tmp_path / "ssh").write_text(
        f"Host guest\nHostName 127.0.0.1\nPort {port}\nUser root\nIdentityFile {tmp_path}/key\n"
        f"UserKnownHostsFile {tmp_path}/known\nStrictHostKeyChecking accept-new\n"
        "IdentitiesOnly yes\nKexAlgorithms curve25519-sha256\n"
        "ControlMaster auto\nControlPath control\nControlPersist 300\n"
    )
    command = [
        X86_64.qemu.name,
        "-nodefaults",
        "-display",
        "none",
        "-accel",
        "tcg,thread=multi",
        "-smp",
        "2,sockets=2",
        "-m",
        "512",
    ]
    command += ["-serial", "file:console", "-serial", f"tcp:127.0.0.1:{port},server=on,wait=off"]
    command += [
        "-cpu",
        "max",
        "-kernel",
        kernel.image,
        "-initrd",
        "initramfs",
        "-append",
        "console=ttyS0 random.trust_cpu=on",
    ]
    (console := tmp_path / "console").touch()
    with subprocess.Popen(["setpriv", "--pdeathsig", "TERM", *command], cwd=tmp_path) as qemu:
        try:
            deadline = time.monotonic() + 300
            while "listening" not in console.read_text():
                assert time.monotonic() < deadline, console.read_text()
                time.sleep(1)
            subprocess.run(["ssh", "-F", "ssh", "guest", "true"], cwd=tmp_path, check=True, timeout=60)
            yield "--kernel", kernel.folder, "--host", "guest", "--ssh-config", tmp_path / "ssh"
            assert "Call Trace" not in console.read_text()
        finally:
            qemu.terminate()


def test_a_host_gives_up_its_counters_over_ssh(kpgo, host):
    assert kpgo("train", *host, "--command", "false", "-o", "profile").exit_code == 3
    [kept] = Path().glob("kpgo-recording-*/recording")
    assert kpgo("import", kept, *host[:2], "-o", "kept").exit_code == 0
    reads = "dd if=/dev/zero of=/dev/null bs=1 count=30000"
    command = f"insmod /boot/modules/000.ko; {reads} & {reads}; wait"
    result = kpgo("train", *host, "--command", command, "-o", "profile")
    assert result.exit_code == 0, result.stderr
    functions = {function.name: function for function in read_profile(Path("profile")).functions}
    assert max(functions["read_zero"].counts) == 60_000
    assert {"bbr_register", "init_module"} & functions.keys()  # Clang takes the name of its alias
    calls = sum(site.get(functions["read_zero"].key, 0) for site in functions["vfs_read"].calls)
    assert calls == pytest.approx(60_000, rel=0.01)
