"""Terminal sessions, kernel logs, call graphs and sosreports."""

import io
import tarfile

import pytest

from kadvise.evidence.profiles import parse_profile
from kadvise.evidence.system import read_system
from klab.errors import InputError

THP = "/sys/kernel/mm/transparent_hugepage"


@pytest.fixture
def system(tmp_path):
    def read(text, **options):
        (tmp_path / "pasted").write_text(text, **options)
        return read_system(tmp_path / "pasted")

    return read


SESSION = f"""Here is what I see:
```
[me@db1 ~]$ uname -a
Linux db1 6.8.0-45-generic #45-Ubuntu SMP Fri Aug 30 12:02:04 UTC 2024 aarch64 aarch64 aarch64 GNU/Linux
[me@db1 ~]$ cat /proc/cmdline
root=/dev/sda1 kpti=0
[me@db1 ~]$ sudo cat {THP}/enabled /sys/kernel/debug/sched/preempt /proc/sys/vm/zone_reclaim_mode

[always] madvise never
cat: /sys/kernel/debug/sched/preempt: No such file or directory
1
[me@db1 ~]$ cat /sys/devices/system/cpu/nohz_full
[me@db1 ~]$ cat /sys/devices/system/cpu/vulnerabilities/meltdown
Not affected
==> {THP}/hugepages-64kB/enabled <==
always inherit madvise [never]
```
"""


@pytest.mark.parametrize(
    "options", [{}, {"encoding": "utf-8-sig", "newline": "\r\n"}, {"encoding": "utf-16"}]
)
def test_a_session_with_several_commands(system, options):
    found = system(SESSION, **options)
    assert (found.kernel_release, found.machine) == ("6.8.0-45-generic", "aarch64")
    assert found.cmdline == "root=/dev/sda1 kpti=0"
    assert found.knobs == {"thp_enabled": "always", "thp_64k_enabled": "never"}
    assert found.sysctls == {"vm.zone_reclaim_mode": "1"}
    assert found.vulnerabilities == {"meltdown": "Not affected"}


def test_only_the_last_boot_of_a_log_counts(system):
    found = system(
        """[    0.000000] Linux version 6.1.0-9-amd64 (builder)
[   77.000000] nf_conntrack: table full, dropping packet
[    0.000000] Linux version 6.12.9-amd64 (builder)
[    0.000000] Command line: ro quiet
[    0.020000] x86/split lock detection: #AC: crashing the kernel on kernel split_locks and warning on others
[    0.030000] Dynamic Preempt: voluntary
[    0.100000] smpboot: CPU0: AMD EPYC 7B13 (family: 0x19, model: 0x1, stepping: 0x0)
[    0.200000] clocksource: Switched to clocksource tsc-early
[    1.200000] clocksource: Switched to clocksource tsc
"""
    )
    assert (found.kernel_release, found.cmdline, found.facts) == ("6.12.9-amd64", "ro quiet", frozenset())
    assert found.knobs == {"clocksource": "tsc", "preempt": "voluntary"}
    assert (found.cpu.vendor, found.cpu.family) == ("AuthenticAMD", 25)


def test_rare_throttling_is_no_trait(system):
    assert not system("nr_periods 9000\nnr_throttled 3\n").facts


def test_other_text_is_refused(system):
    with pytest.raises(InputError, match="nothing that is known"):
        system("hello\n")


TREES = {
    "graph": """--40.00%--main
          |--30.00%--do_syscall_64
          |          vfs_read
          |          |
          |           --15.00%--ext4_file_read_iter
           --10.00%--compute
""",
    "fractal, with decimal commas": """--40,00%--main
          |--75,00%--do_syscall_64
          |          vfs_read
          |           --50,00%--ext4_file_read_iter
           --25,00%--compute
""",
    "perf's screen": """   - 40.00% main
      - 30.00% do_syscall_64
           vfs_read
         + 15.00% ext4_file_read_iter
      + 10.00% compute
""",
}


@pytest.mark.parametrize("text", TREES.values(), ids=TREES)
def test_call_graphs(text):
    samples = parse_profile(iter(text.splitlines()), "").samples
    read = "do_syscall_64;vfs_read"
    assert samples.stacks == pytest.approx({read: 15, f"{read};ext4_file_read_iter": 15})
    assert (samples.user, samples.total, samples.partial) == ({"compute": 10}, 100, True)


def test_a_call_graph_from_callee_to_caller():
    lines = [
        "--12.00%--tcp_sendmsg",
        "          do_syscall_64",
        "          entry_SYSCALL_64",
        "          send",
    ]
    assert parse_profile(iter(lines), "").samples.stacks == {"entry_SYSCALL_64;do_syscall_64;tcp_sendmsg": 12}


SOSREPORT = {
    "sos_commands/kernel/uname_-a": "Linux db1 6.12.9-amd64 #1 SMP Debian x86_64 GNU/Linux\n",
    "sos_commands/kernel/dmesg": "[ 1.0] Command line: old\n[ 9.0] nf_conntrack: table full\n",
    "sos_commands/kernel/sysctl_-a": "kernel.numa_balancing = 1\n",
    "sos_commands/auditd/auditctl_-s": "enabled 1\n",
    "sos_commands/auditd/auditctl_-l": "-a always,exit -F arch=b64 -S chmod\n",
    "boot/config-6.1.0-old": "CONFIG_KASAN=y\n",
    "boot/config-6.12.9-amd64": "CONFIG_MEMCG=y\n",
    "proc/cmdline": "ro nopti\n",
    "sys/devices/system/cpu/vulnerabilities/mds": "Mitigation: Clear CPU buffers; SMT vulnerable\n",
    "sys/devices/system/clocksource/clocksource0/current_clocksource": "hpet\n",
    "sys/kernel/iommu_groups/0/type": "DMA\n",
    "sys/kernel/iommu_groups/1/type": "identity\n",
    "sys/fs/cgroup/system.slice/db.service/cpu.stat": "nr_periods 10\nnr_throttled 9\n",
}


def archive(path, files, *others):
    with tarfile.open(path, "w:xz") as tar:
        for name, text in files.items():
            member = tarfile.TarInfo(f"sosreport-db1/{name}")
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
        for member in others:
            tar.addfile(member)
    return path


def test_a_sosreport_packed_and_unpacked(tmp_path, findings):
    packed = archive(tmp_path / "report.tar.xz", SOSREPORT)
    with tarfile.open(packed) as tar:
        tar.extractall(tmp_path, filter="data")
    found = read_system(packed)
    assert read_system(tmp_path / "sosreport-db1") == found
    assert (found.config, found.cmdline, found.machine) == ("CONFIG_MEMCG=y", "ro nopti", "x86_64")
    assert found.knobs == {"clocksource": "hpet", "iommu_domain": "DMA identity"}
    assert (found.facts, found.audit.rules_passed) == ({"conntrack-full", "cpu-throttled"}, 1)
    assert found.notes == ["The cgroup system.slice/db.service runs out of its CPU quota."]
    states = {rule: finding["state"] for rule, finding in findings(packed).items()}
    assert {states[rule] for rule in ("memcg", "mds", "numa-balancing", "slow-clocksource")} == {"costly"}


def test_no_link_leads_out_of_a_sosreport(tmp_path):
    (outside := tmp_path / "outside").write_text("secret=1\n")
    link = tarfile.TarInfo("sosreport-db1/proc/cmdline")
    link.type, link.linkname = tarfile.SYMTYPE, str(outside)
    files = {"sos_commands/kernel/sysctl_-a": "vm.swappiness = 1\n"}
    packed = archive(tmp_path / "report.tar.xz", files, link)
    found = read_system(packed)
    assert found.cmdline is None
    assert "The sosreport does not show audit rules." in found.notes
    with tarfile.open(packed) as tar:
        tar.extractall(tmp_path, filter="fully_trusted")
    assert read_system(tmp_path / "sosreport-db1").cmdline is None


def test_bad_archives_are_refused(tmp_path, kadvise):
    other = archive(tmp_path / "other.tar.xz", {"README": "text"})
    assert "is not a sosreport" in kadvise("check", other, status=2).stderr
    huge = tarfile.TarInfo("sosreport-db1/var/log/huge")
    huge.size = 5 << 30
    (tmp_path / "huge.tar").write_bytes(huge.tobuf() + bytes(1024))
    assert "limit of 4096 MiB" in kadvise("check", tmp_path / "huge.tar", status=2).stderr
    whole = archive(tmp_path / "whole.tar.xz", SOSREPORT).read_bytes()
    (tmp_path / "cut.tar.xz").write_bytes(whole[: len(whole) // 2])
    assert "cannot read" in kadvise("check", tmp_path / "cut.tar.xz", status=2).stderr
