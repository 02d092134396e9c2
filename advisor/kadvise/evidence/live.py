"""The running system. Only reads, and says what it could not read."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

from kadvise.evidence.audit import parse_auditctl
from kadvise.evidence.cpu import parse_cpuinfo
from kadvise.evidence.kernel_log import parse_kernel_log
from kadvise.evidence.knobs import KNOBS, selected
from kadvise.evidence.model import Audit, System
from kadvise.evidence.sysctl import dotted
from klab.core.textfile import read_text
from klab.errors import InputError

_SYSCTLS = ("kernel/*", "vm/*", "fs/*", "debug/*", "net/core/*", "net/ipv4/*")
_ACTS_WHEN_READ = "stat_refresh"
_TOOL_SECONDS = 10


def read_live_system(root: Path = Path("/")) -> System:
    """`root` is where proc, sys and boot are found."""
    uname = os.uname()
    system = System(kernel_release=uname.release, machine=uname.machine)
    system.config = _config(root, uname.release)
    system.cmdline = _read(root / "proc/cmdline")
    system.cpu = parse_cpuinfo(_read(root / "proc/cpuinfo") or "")
    for path in sorted(root.glob("sys/devices/system/cpu/vulnerabilities/*")):
        if status := _read(path):
            system.vulnerabilities[path.name] = status
    system.sysctls = _sysctls(root / "proc/sys")
    system.knobs = _knobs(root / "sys")
    system.audit = _audit()
    log = _output_of("dmesg")
    system.facts = parse_kernel_log(log or "").facts
    gaps = {
        "the kernel's config, in /proc/config.gz or /boot": system.config,
        "the boot line": system.cmdline,
        "the CPU's vulnerabilities": system.vulnerabilities or None,
        "sysctls": system.sysctls or None,
        "fault-around and the preemption mode, which need root and a mounted debugfs": (
            system.knobs.get("fault_around_bytes")
        ),
        "the kernel log, which may need root": log,
        "audit rules, which need root and auditctl": system.audit,
    }
    system.notes = [f"Could not read {what}." for what, value in gaps.items() if value is None]
    return system


def _read(path: Path) -> str | None:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return None


def _config(root: Path, release: str) -> str | None:
    modules = f"lib/modules/{release}"
    for place in (
        "proc/config.gz",
        f"boot/config-{release}",
        f"{modules}/config",
        f"{modules}/build/.config",
    ):
        with suppress(InputError):
            return read_text(root / place)
    return None


def _sysctls(folder: Path) -> dict[str, str]:
    paths = (path for pattern in _SYSCTLS for path in folder.glob(pattern) if path.name != _ACTS_WHEN_READ)
    values = {path: _read(path) for path in sorted([*paths, folder / "kernel/yama/ptrace_scope"])}
    return {dotted(str(path.relative_to(folder))): " ".join(v.split()) for path, v in values.items() if v}


def _knobs(folder: Path) -> dict[str, str]:
    knobs = {}
    for name, pattern in KNOBS.items():
        paths = sorted(folder.glob(pattern)) if "*" in pattern else [folder / pattern]
        if values := [selected(text) for text in map(_read, paths) if text is not None]:
            knobs[name] = " ".join(dict.fromkeys(values))
    return knobs


def _audit() -> Audit | None:
    status, rules = (_output_of("auditctl", option) for option in ("-s", "-l"))
    if status is None or rules is None:
        return None
    with suppress(InputError):
        return parse_auditctl(status, rules, of_this_system=True).audit
    return None


def _output_of(*command: str) -> str | None:
    try:
        return subprocess.check_output(
            command,
            env=os.environ | {"PATH": os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"])},
            stderr=subprocess.DEVNULL,
            errors="replace",
            timeout=_TOOL_SECONDS,
        )
    except OSError, subprocess.SubprocessError:
        return None
