"""A workload cannot change the system that it is timed on. No test here writes to the host."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from klab.machines.network import host_protection

LOCAL = ("run", "--machine", "local", "--seeds", "1")
OF_THE_HOST = [
    "/proc/sys/vm/swappiness",
    "/proc/sys/kernel/core_pattern",
    "/proc/sys/kernel/hostname",
    "/proc/sysrq-trigger",
    "/proc/irq/default_smp_affinity",
    "/sys/kernel/mm/transparent_hugepage/enabled",
    *map(str, sorted(Path("/sys/fs/cgroup").glob("**/cgroup.procs"))[:1]),
]
# Opens each file for writing, and writes nothing.
LIST_WRITABLE = f"for f in {' '.join(OF_THE_HOST)}; do (: >>$f) 2>/dev/null && echo $f; done; true"
DANGEROUS = {"SYS_MODULE": 16, "SYS_RAWIO": 17, "SYS_ADMIN": 21, "SYS_BOOT": 22, "SYS_TIME": 25, "MKNOD": 27}

pytestmark = pytest.mark.usefixtures("short_runs")


@pytest.fixture
def in_sandbox(klab, tmp_path):
    """The lines that a `setup` prints. They come with the error that ends it."""

    def run(script):
        workload = f"schema = 1\nname = 'probe'\nsetup = '''\n{script}\necho end; false'''\n"
        (tmp_path / "probe.toml").write_text(workload + "[loads.validation]\nrun = ':'\n")
        errors = klab(*LOCAL, "--workload", "probe.toml").stderr
        *lines, last = [line[4:] for line in errors.splitlines() if line.startswith("  | ")]
        assert last == "end", errors
        return lines

    return run


def test_the_kernels_settings_cannot_be_opened_for_writing(in_sandbox):
    assert in_sandbox(LIST_WRITABLE) == []


def test_every_mount_of_the_kernel_or_of_a_device_is_read_only(in_sandbox):
    writable = in_sandbox("""awk '$2 ~ "^/(sys|dev)" && $4 !~ "^ro" { print $2 }' /proc/self/mounts""")
    assert writable == []


def test_root_cannot_mount_load_modules_set_the_clock_or_make_devices(in_sandbox):
    for line in in_sandbox("grep -E 'Cap(Eff|Bnd|Inh)' /proc/self/status"):
        held = int(line.split()[1], 16)
        assert [name for name, bit in DANGEROUS.items() if held >> bit & 1] == []


def test_it_has_its_own_host_name_ipc_and_process_group(in_sandbox):
    kinds = ["uts", "ipc", "net", "pid", "mnt"]
    *inside, group = in_sandbox(
        f"for k in {' '.join(kinds)}; do readlink /proc/self/ns/$k; done; cut -d' ' -f5 /proc/self/stat"
    )
    assert not {str(Path("/proc/self/ns", kind).readlink()) for kind in kinds} & set(inside)
    assert group != "0"  # as a group outside the PID namespace would show


def test_its_own_network_can_still_be_tuned(in_sandbox):
    path = "/proc/sys/net/ipv4/tcp_fin_timeout"
    assert in_sandbox(f"cat {path} >value; cat value >{path}; echo written") == ["written"]


def test_it_starts_from_the_systems_network_and_ipc_settings(lab_cache):
    tune = "echo 41 >/proc/sys/net/ipv4/tcp_fin_timeout; echo 4242 >/proc/sys/kernel/msgmax"
    check = "grep -x 41 /proc/sys/net/ipv4/tcp_fin_timeout; grep -x 4242 /proc/sys/kernel/msgmax"
    klab = [sys.executable, "-c", "from klab.cli.main import main; main()", *LOCAL, "--command", check]
    system = ["unshare", *(["--map-root-user"] if os.getuid() else []), "--net", "--ipc"]
    env = {**os.environ, "KLAB_CACHE": str(lab_cache.root)}
    result = subprocess.run([*system, "sh", "-ec", f'{tune}; exec "$@"', "sh", *klab], env=env)
    assert result.returncode == 0


def test_a_load_that_moves_to_the_host_with_net_cannot_tune_it(lab_cache):
    command = [*host_protection(lab_cache), "sh", "-c", LIST_WRITABLE]
    assert subprocess.check_output(command, text=True) == ""
