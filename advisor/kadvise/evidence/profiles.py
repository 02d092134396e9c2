"""Recognises a profile's format, and reads it."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from kadvise.evidence import stored
from kadvise.evidence.formats import call_tree, folded, perf_report, perf_script, perf_stat, tables
from kadvise.evidence.formats.fields import plain
from kadvise.evidence.model import Activity
from kadvise.evidence.syscalls import mostly_numbers
from kadvise.evidence.traits import with_facts
from klab.core.textfile import iter_lines, text_start
from klab.errors import InputError, as_input_error
lazy from kadvise.evidence.perf import read_perf_data

Reader = Callable[[Iterable[str], str], Activity]

_COLUMN = r"(?:% ?time|seconds|usecs/call|calls|errors|shortest|longest)"
_GAP = r'[ \t|;>"]'
_START = rf"^(?:\^C)?{_GAP}*+"
_SIGNATURES: dict[str, tuple[str, Reader]] = {
    "strace -c": (
        rf"{_START}(?:(?:{_COLUMN}{_GAP}++){{1,7}}syscall|syscall{_GAP}++{_COLUMN})"
        rf"(?:{_GAP}++{_COLUMN}){{0,7}}{_GAP}*$",
        tables.read_strace,
    ),
    "perf trace -s": (rf"{_START}syscall{_GAP}++calls{_GAP}.*\bavg\b", tables.read_perf_trace),
    "bcc syscount": (r"^[ \t]*+syscall[ \t]+count\b", tables.read_bcc),
    "bpftrace syscount": (r"^[ \t]*+@(?:sys\w*\[|\w*\[[\w:]*sys_enter_)", tables.read_bpftrace),
    "perf stat": (
        rf'counter stats for |^[ \t]*+(?:\d|cpu\d|[sn]\d|\{{"[a-z]).{{0,120}}[ \t,;"]{perf_stat.EVENT}'
        r'(?::\w+)?(?:[\t,;"]| +#| *$)',
        perf_stat.read_perf_stat,
    ),
    "perf report": (rf"^{perf_report.ROW}|^# Samples: .* of event", perf_report.read_perf_report),
    "perf script": (rf"^{perf_script.HEADER}", perf_script.read_perf_script),
}
_LOOKALIKES = {
    rf"{_START}% ?time{_GAP}.*\bfunction{_GAP}*$": (
        "this is `ltrace -c` output, which counts library calls and not syscalls"
    ),
    r"^[ \t]*+pid[ \t]+comm[ \t]+count": "this is `syscount -P` output, which counts by process",
    r"^(?:\[pid +\d+\] |\d+ +)?\w+\(.*\) += -?\d": "this is a trace of calls, not the table of `strace -c`",
    r"^CONFIG_\w+=": "this is a kernel config, and not a profile",
    r"vulnerabilities/\w+:|^vulnerability ": "these are CPU vulnerabilities, which --vulnerabilities takes",
    r"^-[aw] (?:always|never|exit|/)": "these are audit rules, which --audit-rules takes",
    r"^(?:kernel|vm|net)\.[\w.]+ ?=": "these are sysctls, which --sysctl takes",
    r"^ *\[ *\d+\.\d+\] ": "this is a kernel log, which --system takes",
    r"\b(?:BOOT_IMAGE|root)=": "this is a boot line, which --cmdline takes",
    r"\APERFILE2": "perf.data is read only from a plain file, not compressed or piped",
    r"<svg\b": "this is a picture; give the folded stacks that it was drawn from",
}
_FORMATS_HINT = (
    f"a profile is the output of {', '.join(_SIGNATURES)}; "
    "a call graph; folded stacks; perf.data; or a recording"
)
_BLOCK_CHARACTERS = 1 << 18
_BLOCK_LINES = 4000
_SEARCHED_BLOCKS = 256


def is_profile(path: Path) -> bool:
    """Whether the file starts like one of the formats."""
    block = _block(iter(text_start(path).splitlines()))
    with as_input_error(f"{path}: ", InputError):
        return _is_perf_data(path) or _recognise(block, "\n".join(block)) is not None


def read_profile(path: Path, arch: str | None = None) -> Activity:
    """`arch` gives syscall numbers their names, unless the file names its own."""
    arch = arch or ""
    try:
        return read_perf_data(path, arch) if _is_perf_data(path) else parse_profile(iter_lines(path), arch)
    except InputError as error:
        if str(path) in str(error).split():  # errors from klab.core.textfile name the file already
            raise
        raise InputError(f"{path}: {error}", error.hint) from error


def parse_profile(lines: Iterator[str], arch: str) -> Activity:
    """The profile may follow other output, as the table of `strace -C` does."""
    previous: list[str] = []
    lookalike = None
    for _ in range(_SEARCHED_BLOCKS):
        block = _block(lines)
        text = "\n".join(block)
        if not previous and stored.looks_stored(text):
            return stored.parse_stored("\n".join(chain(block, lines))).workload
        if reader := _recognise(block, text):
            return _checked(reader(chain(previous[-20:], block, map(plain, lines)), arch), arch)
        lookalike = lookalike or next((why for sign, why in _LOOKALIKES.items() if _has(sign, text)), None)
        if not block:
            problem = "its format is not recognised" if previous else "it is empty"
            raise InputError(lookalike or problem, _FORMATS_HINT)
        previous = block
    limit = _SEARCHED_BLOCKS * _BLOCK_CHARACTERS >> 20
    searched = f"{limit} MiB or {_SEARCHED_BLOCKS * _BLOCK_LINES:,} lines"
    raise InputError(lookalike or f"no profile begins in its first {searched}", _FORMATS_HINT)


def _is_perf_data(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(8) in (b"PERFILE2", b"2ELIFREP")


def _block(lines: Iterator[str]) -> list[str]:
    block, size = [], 0
    for line in islice(lines, _BLOCK_LINES):
        block.append(plain(line))
        if (size := size + len(line) + 1) > _BLOCK_CHARACTERS:
            break
    return block


def _has(signature: str, text: str) -> bool:
    return re.search(signature, text, re.MULTILINE | re.IGNORECASE) is not None


def _recognise(block: list[str], text: str) -> Reader | None:
    found = {name: reader for name, (signature, reader) in _SIGNATURES.items() if _has(signature, text)}
    if len(found) > 1:
        raise InputError(f"it holds output of {' and '.join(found)}", hint="give each in a file of its own")
    if found:
        return found.popitem()[1]
    if _has(f"^{call_tree.BRANCH}", text):
        return call_tree.read_call_tree
    return folded.read_folded if folded.looks_folded(block) else None


def _checked(workload: Activity, arch: str) -> Activity:
    if not arch and mostly_numbers(workload.syscalls):
        raise InputError("its syscalls are numbers, which differ between architectures", "give --arch")
    samples = workload.samples
    counters = (workload.cpu_seconds, workload.page_faults, workload.context_switches)
    if not (workload.syscalls or (samples and samples.total) or any(n is not None for n in counters)):
        raise InputError(f"it looks like {workload.format} output, but has no syscalls, samples or CPU time")
    return with_facts(workload)
