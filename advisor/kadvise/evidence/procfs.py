"""Per-process accounting from /proc, which needs no privileges and does not disturb the workload."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from kadvise.evidence.throttling import throttling_counters

_PROC = Path("/proc")
_CGROUPS = Path("/sys/fs/cgroup")
_DEEP_CGROUP_LEVELS = 8  # twice what Kubernetes makes
_TICK = 1 / os.sysconf("SC_CLK_TCK")
_FACT_OF_FILE = {"anon_inode:[userfaultfd]": "userfaultfd", "anon_inode:[io_uring]": "io_uring"}


def _read(pid: int | str, name: str) -> str:
    """Returns "" if the process has exited, or we may not inspect it."""
    try:
        return (_PROC / str(pid) / name).read_text(errors="replace")
    except OSError:
        return ""


def _entries(pid: int, folder: str) -> list[Path]:
    try:
        return list((_PROC / str(pid) / folder).iterdir())
    except OSError:
        return []


def _stat(pid: int | str) -> list[str]:
    """The fields after the name: the first is field 3 of proc_pid_stat(5)."""
    return _read(pid, "stat").rpartition(")")[2].split()


def is_running(pid: int) -> bool:
    return _stat(pid)[:1] not in ([], ["Z"], ["X"])


def program(pid: int) -> str:
    return _read(pid, "comm").strip()


def is_32_bit(executable: Path) -> bool:
    """On a 64-bit kernel, such a program's syscalls have numbers of their own."""
    with suppress(OSError), executable.open("rb") as file:
        return file.read(5) == b"\x7fELF\x01" and re.search("64|s390x", os.uname().machine) is not None
    return False


def io_counters(pid: int) -> Counter[str]:
    return Counter({name: int(n) for name, n in re.findall(r"(rchar|syscr|syscw): (\d+)", _read(pid, "io"))})


def counters(pids: Iterable[int]) -> dict[str, float]:
    """The processes' totals so far. A parent's figures include its children that have exited."""
    totals: dict[str, float] = defaultdict(float)
    for pid in pids:
        if not (stat := _stat(pid)):
            continue
        totals["faults"] += sum(map(int, stat[7:11]))
        totals["faults of ended children"] += int(stat[8])
        totals["user"] += (int(stat[11]) + int(stat[13])) * _TICK
        totals["system"] += (int(stat[12]) + int(stat[14])) * _TICK
        for thread in _entries(pid, "task"):
            status = _read(pid, f"task/{thread.name}/status")
            totals["switches"] += sum(map(int, re.findall(r"ctxt_switches:\s+(\d+)", status)))
        for name, value in io_counters(pid).items():
            totals[name] += value
    return dict(totals)


def facts(pids: Iterable[int]) -> frozenset[str]:
    found = set()
    for pid in pids:
        if _in_memory_cgroup(_read(pid, "cgroup")):
            found.add("memory-cgroup")
        # Only a cgroup that has the CPU controller counts periods.
        if sum("nr_periods" in counters for counters in cpu_stats(pid).values()) >= _DEEP_CGROUP_LEVELS:
            found.add("deep-cgroup")
        if re.search(r"^Seccomp:\s+[12]", _read(pid, "status"), re.MULTILINE):
            found.add("seccomp")
        for descriptor in _entries(pid, "fd"):
            with suppress(OSError, KeyError):
                found.add(_FACT_OF_FILE[str(descriptor.readlink())])
    return frozenset(found)


def cpu_stats(pid: int) -> dict[Path, Counter[str]]:
    """The throttling counters of the process's cgroup, and of those above it, whose quotas bind it too."""
    stats = {}
    for controller, name in re.findall(r"^\d+:(|cpu|cpu,cpuacct):/(.*)", _read(pid, "cgroup"), re.MULTILINE):
        for group in Path(name), *Path(name).parents:
            with suppress(OSError):
                path = _CGROUPS / controller / group / "cpu.stat"
                stats[path] = throttling_counters(path.read_text())
    return stats


def _in_memory_cgroup(membership: str) -> bool:
    # Every cgroup under the memory controller has memory.max, except for the true root.
    if legacy := re.search(r"^\d+:(?:\w+,)*memory(?:,\w+)*:(.*)", membership, re.MULTILINE):
        return legacy[1] != "/"
    if not (unified := re.search(r"^0::/([^/\n]*)", membership, re.MULTILINE)):
        return False
    return os.access(_CGROUPS / unified[1] / "memory.max", os.F_OK)
