"""The CPU and its vulnerabilities: from sysfs listings, lscpu and /proc/cpuinfo."""

import re
from collections.abc import Iterator
from itertools import pairwise

from kadvise.evidence.model import Cpu, System
from klab.errors import InputError

_STATUS = re.compile(r"(?:KVM: )?(?:Not affected|Vulnerable|Mitigation|Unknown|Processor vulnerable)\b", re.I)
_FIELD = re.compile(r"\s*+([^:\t]++)(?:\t*:|\t)\s*+")
_JSON_FIELD = re.compile(r'"field":\s*"([^"]*?):?",\s*"data":\s*"([^"]*)"')
_FILE_BANNER = re.compile(r"^==> (\S+) <==\n", re.MULTILINE)
# lscpu translates its labels, but not these vulnerability names within them.
_NAME_IN_LABEL = re.compile(
    r"gather_data_sampling|ghostwrite|indirect_target_selection|itlb_multihit|l1tf|mds|meltdown|mmio_stale_data"
    r"|old_microcode|reg_file_data_sampling|retbleed|spec_rstack_overflow|spec_store_bypass|spectre_v[12]|srbds"
    r"|tsa|tsx_async_abort|vmscape"
)
_LEAST_WRAP_INDENT = 12


def parse_vulnerabilities(text: str) -> System:
    vulnerabilities: dict[str, str] = {}
    others: dict[str, str] = {}
    for label, value in _fields(text):
        if _STATUS.match(value):
            name, status = _name(label), re.sub(r"^Mitigation;", "Mitigation:", value)
            if vulnerabilities.setdefault(name, status).split(":")[0] != status.split(":")[0]:
                raise InputError(f"it gives two states for {name}", hint="keep the listing of one boot")
        else:
            others.setdefault(label.lower(), value)
    # Older versions of lscpu, and /proc/cpuinfo, name only the CPU.
    if not vulnerabilities and not _describes_cpu(text):
        nameless = any(_STATUS.match(line) for line in text.splitlines())
        raise InputError(
            "it lists states without their vulnerabilities' names"
            if nameless
            else "it lists no vulnerabilities",
            hint="save `grep -r . /sys/devices/system/cpu/vulnerabilities`, or `lscpu`",
        )
    return System(machine=others.get("architecture"), vulnerabilities=vulnerabilities, cpu=_cpu(others))


def parse_cpuinfo(text: str) -> Cpu | None:
    return _cpu({label.lower(): value for label, value in _fields(text.partition("\n\n")[0])})


def _describes_cpu(text: str) -> bool:
    return (
        re.search(r"^[ \t]*+(?:vendor[ _]id|model name)\s*:", text, re.MULTILINE | re.IGNORECASE) is not None
    )


def _name(label: str) -> str:
    name = re.sub(r"\W+", "_", label.rpartition("/")[2].lower()).strip("_").removeprefix("vulnerability_")
    known = re.search(rf"(?:^|_)({_NAME_IN_LABEL.pattern})$", name)
    return known[1] if known else name


def _cpu(fields: dict[str, str]) -> Cpu | None:
    def number(label: str) -> int | None:
        return int(fields[label]) if re.fullmatch(r"\d{1,9}", fields.get(label, "")) else None

    cpu = Cpu(
        vendor=fields.get("vendor id") or fields.get("vendor_id"),
        name=fields.get("model name"),
        family=number("cpu family"),
        model=number("model"),
        flags=frozenset(fields.get("flags", fields.get("features", "")).split()),
    )
    return None if cpu == Cpu() else cpu


def _fields(text: str) -> Iterator[tuple[str, str]]:
    yield from _JSON_FIELD.findall(text)
    for line in _unwrapped(_FILE_BANNER.sub(r"\1:", text).splitlines()):
        if (field := _FIELD.match(line)) and not _STATUS.match(field[1]) and field[1] != "KVM":
            yield field[1].strip(), " ".join(line[field.end() :].split())


def _unwrapped(lines: list[str]) -> Iterator[str]:
    """On a terminal, lscpu breaks values at the screen's edge, even within a word."""

    def continues(line: str) -> bool:
        return line.startswith(" " * _LEAST_WRAP_INDENT) and bool(line.strip())

    edge = max((len(line.rstrip()) for line, following in pairwise(lines) if continues(following)), default=0)
    parts: list[str] = []
    column = 0
    for line in lines:
        gap = " " if len(line.rstrip()) < edge else ""
        if parts and continues(line) and not line[:column].strip():
            parts.append(line[column:].rstrip() + gap)
        else:
            yield "".join(parts)
            parts = [line.rstrip() + gap]
            column = field.end() if (field := _FIELD.match(line)) else 0
    yield "".join(parts)
