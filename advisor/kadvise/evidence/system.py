"""Files that describe a system. Each gives part of a System, and a recording may stand in for any."""

from collections.abc import Callable
from pathlib import Path

from kadvise.evidence import stored
from kadvise.evidence.audit import parse_audit_rules
from kadvise.evidence.bootline import parse_cmdline
from kadvise.evidence.cpu import parse_vulnerabilities
from kadvise.evidence.formats.fields import plain
from kadvise.evidence.model import System
from kadvise.evidence.sysctl import parse_sysctls
from klab.core.textfile import read_text
from klab.errors import InputError, as_input_error


def read_cmdline(path: Path) -> System:
    return _read(path, parse_cmdline, "cmdline")


def read_vulnerabilities(path: Path) -> System:
    return _read(path, parse_vulnerabilities, "vulnerabilities", "cpu")


def read_sysctls(path: Path) -> System:
    return _read(path, parse_sysctls, "sysctls", "knobs")


def read_audit_rules(path: Path) -> System:
    return _read(path, parse_audit_rules, "audit")


def _read(path: Path, parse: Callable[[str], System], *fields: str) -> System:
    text = plain(read_text(path))
    with as_input_error(f"{path}: ", InputError):
        if not stored.looks_stored(text):
            return parse(text)
        recorded = stored.parse_stored(text).system
    return System(**{field: getattr(recorded, field) for field in fields})
