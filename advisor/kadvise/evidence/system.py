"""Files that describe a system. Each gives part of a System, and a recording may stand in for any."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from kadvise.evidence import stored
from kadvise.evidence.audit import parse_audit_rules
from kadvise.evidence.bootline import parse_cmdline
from kadvise.evidence.cpu import parse_vulnerabilities
from kadvise.evidence.formats.fields import plain
from kadvise.evidence.kernel_log import is_kernel_log, parse_kernel_log
from kadvise.evidence.merge import merge_systems
from kadvise.evidence.model import System
from kadvise.evidence.pasted import as_grep_output
from kadvise.evidence.sosreport import is_sosreport, read_sosreport
from kadvise.evidence.sysctl import parse_sysctls
from kadvise.evidence.throttling import throttling_counters, throttling_facts
from kadvise.evidence.uname import parse_uname
from klab.core.textfile import read_text
from klab.errors import InputError, as_input_error

_PROC_CMDLINE = re.compile(r"cat /proc/cmdline\s*\n(.*=.*)|^[ \t]*+(BOOT_IMAGE=.*)", re.MULTILINE)
# Each parser, with what shows that the text has something for it.
_SECTIONS = {
    parse_vulnerabilities: r"vulnerabilities/\w+:|^[ \t]*+(?:vulnerability .*|vendor[ _]id|model name)\s*:",
    parse_audit_rules: r"^[ \t]*+(?:-a (?:always|never|exit|task)|-w /|No rules\s*$)",
}


def read_cmdline(path: Path) -> System:
    return _read(path, parse_cmdline, "cmdline")


def read_vulnerabilities(path: Path) -> System:
    return _read(path, parse_vulnerabilities, "vulnerabilities", "cpu")


def read_sysctls(path: Path) -> System:
    return _read(path, parse_sysctls, "sysctls", "knobs")


def read_audit_rules(path: Path) -> System:
    return _read(path, parse_audit_rules, "audit")


def read_system(path: Path) -> System:
    """A sosreport, or any text about a machine, such as a terminal session with several commands."""
    if is_sosreport(path):
        return read_sosreport(path)
    return _read(path, _parse_any, *System.__struct_fields__)


def _parse_any(text: str) -> System:
    parts = [
        parse_kernel_log(text),
        parse_uname(text),
        System(facts=throttling_facts(throttling_counters(text))),
    ]
    if line := _PROC_CMDLINE.search(text):
        parts.append(System(cmdline=line[1] or line[2]))
    with suppress(InputError):  # it has no sysctls
        parts.append(parse_sysctls(text))
    for parse, sign in _SECTIONS.items():
        if re.search(sign, text, re.MULTILINE | re.IGNORECASE):
            parts.append(parse(text))
    if (system := merge_systems(parts)) == System() and not (is_kernel_log(text) or "nr_throttled" in text):
        raise InputError(
            "it says nothing that is known about a machine",
            hint="give a kernel log, lscpu, sysctls, a sosreport, or `cat PATH` with its output",
        )
    return system


def _read(path: Path, parse: Callable[[str], System], *fields: str) -> System:
    text = plain(read_text(path))
    with as_input_error(f"{path}: ", InputError):
        if not stored.looks_stored(text):
            return parse(as_grep_output(text))
        recorded = stored.parse_stored(text).system
    return System(**{field: getattr(recorded, field) for field in fields})
