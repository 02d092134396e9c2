"""A sosreport, as an archive or a folder. Nothing is unpacked, and no link out of it is followed."""

import re
import tarfile
from collections.abc import Callable, Iterator
from fnmatch import translate
from pathlib import Path

from kadvise.evidence.audit import parse_auditctl
from kadvise.evidence.cpu import parse_cpuinfo, parse_vulnerabilities
from kadvise.evidence.formats.fields import plain
from kadvise.evidence.kernel_log import parse_kernel_log
from kadvise.evidence.knobs import KNOBS
from kadvise.evidence.merge import merge_systems
from kadvise.evidence.model import System
from kadvise.evidence.sysctl import parse_sysctls
from kadvise.evidence.throttling import throttling_counters, throttling_facts
from kadvise.evidence.uname import parse_uname
from klab.core.textfile import MIB, STREAM_LIMIT, TEXT_LIMIT, text_start
from klab.errors import InputError, as_input_error

_MOST_MEMBERS, _MOST_KEPT_BYTES = 300_000, 128 * MIB
_TAR_MAGIC = re.compile(r"\A.{200,257}ustar[ \0]", re.DOTALL)
_UNAME, _CMDLINE, _CPUINFO = "sos_commands/kernel/uname_-a", "proc/cmdline", "proc/cpuinfo"
_LOG, _SYSCTLS = "sos_commands/kernel/dmesg", "sos_commands/kernel/sysctl_-a"
_AUDIT_STATUS, _AUDIT_RULES = "sos_commands/auditd/auditctl_-s", "sos_commands/auditd/auditctl_-l"
_VULNERABILITIES, _CGROUP_STATS = "sys/devices/system/cpu/vulnerabilities/*", "sys/fs/cgroup/**/cpu.stat"
# The report's own cgroup is not the workload's, so its quota says nothing.
_KNOB_FILES = [f"sys/{path}" for name, path in KNOBS.items() if name != "cgroup_cpu_max"]
_WANTED = [
    *(_UNAME, _CMDLINE, _CPUINFO, _LOG, _SYSCTLS, _AUDIT_STATUS, _AUDIT_RULES),
    *("boot/config-*", _VULNERABILITIES, _CGROUP_STATS, *_KNOB_FILES),
]
_IS_WANTED = re.compile("|".join(translate(path.replace("**/", "*")) for path in _WANTED))

_Member = tuple[str, int, Callable[[], bytes]]  # its path in the report, its size, and how to read it


def is_sosreport(path: Path) -> bool:
    """Any folder or tar archive is taken for one."""
    return path.is_dir() or (path.is_file() and _TAR_MAGIC.match(text_start(path)) is not None)


def read_sosreport(path: Path) -> System:
    files, notes, kept = {}, [], 0
    # The decompressors each have their own exception types.
    with as_input_error(f"cannot read {path}: ", Exception):
        for name, size, read in _unpacked(path) if path.is_dir() else _archived(path):
            if size > TEXT_LIMIT:
                notes.append(f"The sosreport's {name} is over {TEXT_LIMIT // MIB} MiB, and was not read.")
            elif (kept := kept + size) > _MOST_KEPT_BYTES:
                raise InputError(f"its settings and logs are over the limit of {_MOST_KEPT_BYTES // MIB} MiB")
            else:
                files[name] = plain(read().decode(errors="replace")).strip()
    if not any(name.startswith("sos_commands/") for name in files):
        raise InputError(
            f"{path} is not a sosreport: it has no sos_commands/kernel", "`sos report` makes one"
        )
    return merge_systems([*_parts(files), System(notes=notes)])


def _unpacked(folder: Path) -> Iterator[_Member]:
    for path in (path for pattern in _WANTED for path in sorted(folder.glob(pattern))):
        if path.is_file() and path.resolve().is_relative_to(folder.resolve()):
            yield str(path.relative_to(folder)), path.stat().st_size, path.read_bytes


def _archived(path: Path) -> Iterator[_Member]:
    with tarfile.open(path, "r:*") as archive:
        for number, member in enumerate(archive):
            if number > _MOST_MEMBERS or member.offset_data + member.size > STREAM_LIMIT:
                raise InputError(
                    f"it holds more than the limit of {STREAM_LIMIT // MIB} MiB or {_MOST_MEMBERS:,} files",
                    hint="unpack it, and name the folder",
                )
            name = member.name.removeprefix("./").partition("/")[2]
            if member.isfile() and _IS_WANTED.match(name) and (file := archive.extractfile(member)):
                yield name, member.size, file.read


def _parts(files: dict[str, str]) -> Iterator[System]:
    """A later part wins, so what the kernel logged at boot goes before what sos read."""

    def grep(*patterns: str) -> str:
        chosen = (name for name in files if any(map(Path(name).full_match, patterns)))
        return "\n".join(f"/{name}:{files[name]}" for name in chosen)

    yield parse_kernel_log(files.get(_LOG, ""))
    yield (uname := parse_uname(files.get(_UNAME, "")))
    yield System(
        config=files.get(f"boot/config-{uname.kernel_release}"),
        cmdline=files.get(_CMDLINE),
        cpu=parse_cpuinfo(files.get(_CPUINFO, "")),
    )
    readers: dict[str, tuple[Callable[[str], System], str]] = {
        "the CPU's vulnerabilities": (parse_vulnerabilities, grep(_VULNERABILITIES)),
        "sysctls": (parse_sysctls, files.get(_SYSCTLS, "")),
        "settings in /sys": (parse_sysctls, grep(*_KNOB_FILES)),
        "audit rules": (
            lambda text: parse_auditctl(files.get(_AUDIT_STATUS, ""), text),
            files.get(_AUDIT_RULES, ""),
        ),
    }
    for what, (parse, text) in readers.items():
        try:
            yield parse(text)
        except InputError:
            yield System(notes=[f"The sosreport does not show {what}."])
    for name, text in files.items():
        if name.endswith("/cpu.stat") and (facts := throttling_facts(throttling_counters(text))):
            group = Path(name).parent.relative_to("sys/fs/cgroup")
            yield System(facts=facts, notes=[f"The cgroup {group} runs out of its CPU quota."])
