"""perf stat: its table, and its -x and -j output.

perf may print one count several times: for each interval and again in a summary, once for each group that
has the event, and under several modifiers. Each is counted once.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import PurePath
from statistics import fmean
from typing import NamedTuple

from kadvise.evidence.formats.fields import COUNT, DECIMAL, count, decimal
from kadvise.evidence.merge import merge_workloads
from kadvise.evidence.model import OTHER, Activity, Syscall
from kadvise.evidence.syscalls import name_of_tracepoint

EVENT = (
    r"(?:task-clock|cpu-clock|(?:page-|minor-|major-)?faults|context-switches|cs"
    r"|raw_syscalls:sys_enter|syscalls:sys_enter_\w+|(?:duration|user|system)_time)"
)
_VALUE = rf"(?:\d{{1,3}}(?: \d{{3}}){{1,6}}|{COUNT})(?:[.,]\d{{1,9}})?"
_COUNTER = re.compile(
    rf'(?:^|[\s,;|"])(?P<value>{_VALUE})'
    r'(?:[\s,;|]++(?:(?P<unit>msec|ns)[\s,;|]++)?|", "unit" : "(?P<json_unit>\w*)", "event" : ")'
    rf"(?P<event>{EVENT})(?::(?P<modifiers>[a-z]+))?(?![\w:])"
)
_TIME = re.compile(rf"\s*+({DECIMAL})(?:\s+\+-\s+{DECIMAL})?\s+seconds\s+(time elapsed|user|sys)")
_TARGET = re.compile(r"counter stats for (process id|thread id)? ?'([^\s']+)( wide)?")
_INTERVAL = re.compile(r'(?:\s*+|\{"interval" : )(\d{1,9}[.,]\d{9})[\s,;]')
# With -A a line starts with its CPU. With --per-core and the like, it starts with an id and a CPU count.
_CPUS = re.compile(
    r"[\s,;]*+(?:summary[\s,;]++)?(?:cpu\d+|[sn]\d+[\w-]*[\s,;]++\d+(?=[\s,;]))"
    r'|.*"(?:cpu|core|die|socket|node)" :'
)
_UTILIZED = re.compile(r'(\d{1,4}[.,]\d{1,6})(?:[\s,;|]++|, "metric-unit" : ")cpus utilized')
_TIME_OF_EVENT = {"duration_time": "time elapsed", "user_time": "user", "system_time": "sys"}
_CLOCKS = ("task-clock", "cpu-clock")
_SWITCHES = ("context-switches", "cs")


class _Counter(NamedTuple):
    event: str
    mode: str  # "u" or "k" where it counts only user or kernel mode
    place: str  # what precedes the value: a CPU, a thread or nothing


_Readings = dict[_Counter, list[float]]


@dataclass
class _Run:
    """The output of one perf command."""

    target: re.Match[str] | None = None
    by_cpu: bool = False
    utilized: float | None = None
    times: dict[str, float] = field(default_factory=dict)
    table: _Readings = field(default_factory=lambda: defaultdict(list))
    interval: _Readings = field(default_factory=lambda: defaultdict(list))
    interval_end: float = 0
    earlier_intervals: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    @property
    def has_readings(self) -> bool:
        return bool(self.table or self.interval or self.earlier_intervals or self.times)

    def close_interval(self) -> None:
        for event, value in _totals(self.interval).items():
            self.earlier_intervals[event] += value
        self.interval.clear()

    def totals(self) -> dict[str, float]:
        self.close_interval()
        if not self.table:
            return dict(self.earlier_intervals)
        # -x and -j output has no separator between runs, so count the runs by how often every counter
        # repeats.
        runs = 1 if self.target or self.interval_end else min(map(len, self.table.values()))
        return {event: value * runs for event, value in _totals(self.table).items()}


def read_perf_stat(lines: Iterable[str], arch: str, of_processes: bool = False) -> Activity:
    """`of_processes` is for a caller who ran perf, and so knows that it did not count whole CPUs."""
    runs = [_workload(run, of_processes) for run in _runs(lines) if run.has_readings]
    return merge_workloads(runs or [Activity("perf-stat")])


def _runs(lines: Iterable[str]) -> Iterator[_Run]:
    run = _Run()
    for raw in lines:
        line = raw[:400].lower()
        target, interval = _TARGET.search(line), _INTERVAL.match(line)
        time = _TIME.match(line)
        end = decimal(interval[1]) if interval and not time else 0
        if (
            line.startswith("# started on")
            or (target and (run.target or run.table))
            or (end and (end < run.interval_end or run.table))
        ):
            yield run
            run = _Run()
        if target:
            run.target = target
        elif time:
            run.times[time[2]] = decimal(time[1])
        elif interval:
            if end > run.interval_end:
                run.close_interval()
            run.interval_end = end
            _read_counter(line[interval.end() :], run, run.interval)
        else:
            _read_counter(line, run, run.table)
    yield run


def _read_counter(line: str, run: _Run, readings: _Readings) -> None:
    cpus = _CPUS.match(line)
    if not (counter := _COUNTER.search(line, cpus.end() if cpus else 0)):
        return
    text, event = counter["value"], counter["event"]
    whole = re.fullmatch(rf"{COUNT}|[\d ]+", text)
    value = count(text) if whole else decimal(text)
    if event in _CLOCKS:
        # Some releases print the clocks in nanoseconds, with no unit.
        milliseconds = "msec" in line or not (whole or counter["json_unit"] is not None)
        value = decimal(text) / 1e3 if milliseconds else value / 1e9
        if utilized := _UTILIZED.search(line):
            run.utilized = decimal(utilized[1])
    elif event in _TIME_OF_EVENT:
        value /= 1e9
    modes = {"u", "k"} & set(counter["modifiers"] or "")
    place = line[: counter.start("value")].strip()
    readings[_Counter(event, modes.pop() if len(modes) == 1 else "", place)].append(value)
    run.by_cpu |= bool(cpus)


def _totals(readings: _Readings) -> dict[str, float]:
    by_mode: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for counter, values in readings.items():
        by_mode[counter.event][counter.mode] += fmean(values)
    totals = {event: _of_both_modes(event, modes) for event, modes in by_mode.items()}
    return {event: value for event, value in totals.items() if value is not None}


def _of_both_modes(event: str, modes: dict[str, float]) -> float | None:
    """The event's total over user and kernel mode. None if the mode in which it mostly occurs is missing."""
    if "" in modes:
        return modes[""]
    if event in _SWITCHES:
        return modes.get("k")
    if event.endswith("faults"):
        return sum(modes.values()) if "u" in modes else None
    return max(modes.values())  # clocks and syscalls count the same under either modifier


def _workload(run: _Run, of_processes: bool) -> Activity:
    totals = run.totals()
    times = {name: totals[event] for event, name in _TIME_OF_EVENT.items() if event in totals} | run.times
    elapsed, clock = times.get("time elapsed", run.interval_end or None), _first(totals, *_CLOCKS)
    faults = _first(totals, "page-faults", "faults")
    if faults is None and "minor-faults" in totals:
        faults = totals["minor-faults"] + totals.get("major-faults", 0)
    switches = _first(totals, *_SWITCHES)
    workload = Activity(
        "perf-stat",
        syscalls=_syscalls(totals),
        elapsed_seconds=elapsed,
        page_faults=None if faults is None else round(faults),
        context_switches=None if switches is None else round(switches),
    )
    # Across the system, the clocks count idle CPUs too, and the times are those of perf's own child.
    if run.by_cpu or (run.target and (run.target[3] or run.target[2].startswith("cpu(s)"))):
        workload.notes.append("perf stat counted whole CPUs, idle time included, so there are no rates.")
        return workload
    utilized = clock / elapsed if clock and elapsed else run.utilized
    if not (run.target or of_processes) and _may_be_whole_cpus(totals, utilized):
        workload.notes.append(
            "perf stat seems to have counted whole CPUs, idle time included, so there are no rates. "
            "If it counted a command, give its table, which says so: leave out -x, -j and -I."
        )
        return workload
    if run.target and not run.target[1]:
        workload.programs = [PurePath(run.target[2]).name]
    user, system = times.get("user"), times.get("sys")
    if user or system:  # the summary of -I has zero for both
        workload.user_seconds, workload.system_seconds = user, system
    both = user + system if user is not None and system is not None else None
    workload.cpu_seconds = (both or None) if clock is None else clock
    return workload


def _may_be_whole_cpus(totals: dict[str, float], utilized: float | None) -> bool:
    """Guesses whether perf stat counted whole CPUs, since -x, -j and -I output does not name its target.

    The clock of whole CPUs includes idle time, so "CPUs utilized" is then close to an integer.
    """
    default_of_whole_cpus = "cpu-clock" in totals and "task-clock" not in totals
    if utilized is None:
        return default_of_whole_cpus
    cpus = round(utilized)
    # One busy thread stays just under 1.
    return abs(utilized - cpus) < min(0.03 * cpus, 0.25) and (utilized >= 1 or default_of_whole_cpus)


def _first(totals: dict[str, float], *events: str) -> float | None:
    return next((totals[event] for event in events if event in totals), None)


def _syscalls(totals: dict[str, float]) -> dict[str, Syscall]:
    named = {name_of_tracepoint(e): round(n) for e, n in totals.items() if e.startswith("syscalls:")}
    named[OTHER] = round(totals.get("raw_syscalls:sys_enter", 0)) - sum(named.values())
    return {name: Syscall(calls) for name, calls in named.items() if calls > 0}
