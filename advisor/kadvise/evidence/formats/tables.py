"""Syscall tables: strace -c, perf trace -s, and syscount of bcc and bpftrace."""

import re
from collections.abc import Iterable, Iterator

from kadvise.evidence.formats.fields import COUNT, DECIMAL, Programs, count, decimal
from kadvise.evidence.model import Activity, Syscall
from kadvise.evidence.syscalls import name_of_number, name_of_tracepoint, numbers_note, sum_syscalls
from klab.errors import InputError

_STRACE_COLUMNS = {"%time", "seconds", "usecs/call", "calls", "errors", "syscall", "shortest", "longest"}
_NAME = re.compile(r"[a-z_][\w#]*|\?+")
_COUNT = re.compile(COUNT)
_DECIMAL = re.compile(DECIMAL)
_THREAD = re.compile(r"\s*+(.{1,64}) \(\d+\), (\d{1,20}) events")
_BCC_ROW = re.compile(rf"\s*+(?:\[unknown: ?(\d{{1,9}})\]|(\w+))\s+({COUNT})(?:\s+({DECIMAL}))?\s*$")
_BPFTRACE_ROW = re.compile(rf"\s*+@(\w*)\[([^\]]+)\]:\s*({COUNT})\s*$")
_TOP = re.compile(r"top (\d+)", re.IGNORECASE)


def read_strace(lines: Iterable[str], arch: str) -> Activity:
    notes: list[str] = []
    return Activity("strace-c", syscalls=sum_syscalls(_strace_rows(lines, notes)), notes=notes)


def _strace_rows(lines: Iterable[str], notes: list[str]) -> Iterator[tuple[str, Syscall]]:
    columns: list[str] = []
    calls = 0
    for line in lines:
        cells = _cells(line.replace("^C", ""))
        if "syscall" in cells and _STRACE_COLUMNS.issuperset(cells):
            if "calls" not in cells:
                raise InputError("the strace table has no calls column", hint="run strace -c without -U")
            columns, calls = cells, 0
        elif columns and "total" in cells:
            if calls not in [count(cell) for cell in cells if _COUNT.fullmatch(cell)]:
                notes.append("The strace table's rows do not add up to its total: some are missing.")
            columns = []
        elif columns and _is_row(cells, columns):
            # strace leaves the errors column blank for none.
            filled = columns if len(cells) == len(columns) else [c for c in columns if c != "errors"]
            name, syscall = _syscall(filled, cells, line, "seconds", 1)
            if "errors" in columns:
                syscall.errors = syscall.errors or 0
            calls += syscall.calls
            yield name, syscall
    if columns:
        notes.append("The strace table has no total row, so it may have been cut short.")


def read_perf_trace(lines: Iterable[str], arch: str) -> Activity:
    programs = Programs()
    notes: list[str] = []
    syscalls = sum_syscalls(_perf_trace_rows(lines, programs, notes))
    return Activity("perf-trace-s", programs=programs.main(), syscalls=syscalls, notes=notes)


def _perf_trace_rows(
    lines: Iterable[str], programs: Programs, notes: list[str]
) -> Iterator[tuple[str, Syscall]]:
    columns: list[str] = []
    for line in lines:
        cells = _cells(line)
        if thread := _THREAD.match(line):
            programs.add(thread[1], int(thread[2]))
        elif cells[:2] == ["syscall", "calls"]:
            columns = cells
        elif cells[:1] == ["lost"] and not notes:
            notes.append("perf trace lost events, so its counts are too low.")
        elif columns and _is_row(cells, columns):
            yield _syscall(columns, cells, line, "total", 1e-3)


def _cells(line: str) -> list[str]:
    return re.sub(r"[|;>\"]", " ", line.lower()).replace("% time", "%time").split()


def _is_row(cells: list[str], columns: list[str]) -> bool:
    """Tells table rows, even malformed ones, from separator lines and the traced program's own output."""
    return sum(cell[0].isdigit() for cell in cells) >= max(1, len(columns) - 2)


def _syscall(columns: list[str], cells: list[str], line: str, time: str, unit: float) -> tuple[str, Syscall]:
    row = dict(zip(columns, cells, strict=False))
    if not (
        len(cells) == len(columns)
        and _NAME.fullmatch(row["syscall"])
        and _COUNT.fullmatch(row["calls"])
        and _COUNT.fullmatch(row.get("errors", "0"))
        and _DECIMAL.fullmatch(row.get(time, "0"))
    ):
        raise InputError(f"the row {line.strip()[:100]!r} does not fit the table's header")
    return row["syscall"], Syscall(
        count(row["calls"]),
        count(row["errors"]) if "errors" in row else None,
        decimal(row[time]) * unit if time in row else None,
    )


def read_bcc(lines: Iterable[str], arch: str) -> Activity:
    notes: dict[str, None] = {}

    def rows() -> Iterator[tuple[str, Syscall]]:
        unit = None
        for line in map(str.lower, lines):
            if "tracing failed" in line:
                raise InputError("this syscount run counted only failed syscalls", hint="run it without -x")
            if line.split()[:2] == ["syscall", "count"]:
                unit = 1e-3 if "(ms)" in line else 1e-6
            elif unit and (row := _BCC_ROW.match(line)):
                name = _named(row[1] or row[2], arch, notes)
                yield name, Syscall(count(row[3]), seconds=decimal(row[4]) * unit if row[4] else None)
            else:
                _note_top(line, notes)

    syscalls = sum_syscalls(rows())
    return Activity("syscount-bcc", syscalls=syscalls, notes=list(notes))


def read_bpftrace(lines: Iterable[str], arch: str) -> Activity:
    notes: dict[str, None] = {}
    programs = Programs()

    def rows() -> Iterator[tuple[str, Syscall]]:
        for line in lines:
            if not (row := _BPFTRACE_ROW.match(line)):
                _note_top(line, notes)
            elif "sys_enter_" in row[2]:
                yield name_of_tracepoint(row[2]), Syscall(count(row[3]))
            elif row[1].lower().startswith("sys"):
                yield _named(row[2], arch, notes), Syscall(count(row[3]))
            elif row[1] == "process":
                programs.add(row[2], count(row[3]))

    syscalls = sum_syscalls(rows())
    return Activity("syscount-bpftrace", programs=programs.main(), syscalls=syscalls, notes=list(notes))


def _named(key: str, arch: str, notes: dict[str, None]) -> str:
    if not re.fullmatch(r"\d{1,9}", key):
        return key
    notes[numbers_note(arch)] = None
    return name_of_number(int(key), arch)


def _note_top(line: str, notes: dict[str, None]) -> None:
    if top := _TOP.search(line):
        notes[f"syscount lists only its top {top[1]} syscalls; the workload may use others."] = None
