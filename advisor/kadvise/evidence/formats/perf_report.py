"""perf report, from --stdio or copied from its screen. Call graphs under the rows are passed over."""

import re
from collections import defaultdict
from collections.abc import Iterable

from kadvise.evidence.formats import events
from kadvise.evidence.formats.fields import COUNT, DECIMAL, Programs, count, decimal
from kadvise.evidence.model import Activity, Samples
from kadvise.evidence.stacks import function_name, hottest_user_functions, is_idle
from klab.core.grouping import summed
from klab.errors import InputError

ROW = rf"[ \t>+-]*+((?:{DECIMAL} ?%[ \t,;]++){{1,16}})([^\n]{{0,300}}?)\[([k.guH])\][ \t]+(\S+)"
_ROW = re.compile(ROW)
_EVENT = re.compile(r"of events? '([^']+)")
_EVENT_COUNT = re.compile(rf"Event count \(approx\.\): ({COUNT})")
_FEW_SAMPLES = re.compile(r"Samples: (\d{1,9}) +of")  # from 1,000 on, perf rounds to "1K"
_HEADER = re.compile(r"[#\s]*+(children|overhead|self)\b", re.IGNORECASE)
_ROUNDED_WHOLE, _NEARLY_WHOLE = 1.05, 0.9


class _Section:
    """The table of one event."""

    def __init__(self, group: str) -> None:
        self.event = group.removeprefix("anon group {").split(",")[0].strip()
        self.group_size = group.count(", ") + 1
        self.size = 1
        self.count: int | None = None
        self.first_column = ""
        self.listed = 0.0
        self.own: dict[str, float] = defaultdict(float)
        self.inclusive: dict[str, float] = defaultdict(float)
        self.user: dict[str, float] = defaultdict(float)

    def add(self, row: re.Match[str], programs: Programs) -> None:
        shares = [decimal(percent) / 100 for percent in re.findall(DECIMAL, row[1])]
        has_children = len(shares) > 1 and self.first_column in ("", "children")
        # A group of events has all its Children columns first, and then as many for Self.
        own = shares[self.group_size if has_children and len(shares) > self.group_size else 0]
        self.listed += own
        words = [word for word in re.split(r"[\s,;]+", row[2]) if word and not word.isdigit()]
        if len(words) > 1:
            programs.add(words[0], own)
        if row[3] == "k":
            self.own[function_name(row[4])] += own
            if has_children:
                self.inclusive[function_name(row[4])] += shares[0]
        elif own:
            self.user[row[4]] += own


def read_perf_report(lines: Iterable[str], arch: str) -> Activity:
    sections = [_Section("cycles")]
    programs = Programs()
    for line in lines:
        if row := _ROW.match(line):
            sections[-1].add(row, programs)
        elif header := _HEADER.match(line):
            sections[-1].first_column = header[1].lower()
        else:
            if event := _EVENT.search(line):
                sections.append(_Section(event[1]))
            if few := _FEW_SAMPLES.search(line):
                sections[-1].count = int(few[1])
            if size := _EVENT_COUNT.search(line):
                sections[-1].size = max(1, count(size[1]))
    return _workload([section for section in sections if section.listed], programs)


def _workload(sections: list[_Section], programs: Programs) -> Activity:
    if not sections:
        raise InputError("the perf report has no symbols", hint="run `perf report --stdio` without --sort")
    timed = [section for section in sections if events.samples_kernel_time(section.event)]
    if not timed:
        raise events.unusable(sections[0].event)
    timed = [section for section in timed if events.family(section.event) == events.family(timed[0].event)]
    stacks: dict[str, float] = defaultdict(float)
    inclusive: dict[str, float] = defaultdict(float)
    total = idle = 0.0
    for section in timed:
        if section.listed > _ROUNDED_WHOLE:
            raise InputError(
                f"the perf report's rows add up to {section.listed:.0%}",
                hint="keep its header lines, or run `perf report --stdio --no-children`",
            )
        total += section.size
        for name, share in section.own.items():
            if is_idle(name):
                idle += share * section.size
            elif share:
                stacks[name] += share * section.size
        for name, share in section.inclusive.items():
            inclusive[name] += share * section.size
    notes = [f"Idle time, {idle / total:.1%} of the samples, is left out."] if idle else []
    if (listed := min(section.listed for section in timed)) < _NEARLY_WHOLE:
        notes.append(f"The report lists only {listed:.0%} of the samples, so kernel shares may be too low.")
    samples = Samples(max(0.0, total - idle), dict(stacks), flat=True, inclusive=dict(inclusive))
    user = ((name, share * section.size) for section in timed for name, share in section.user.items())
    samples.user, samples.partial = hottest_user_functions(summed(user)), listed < _NEARLY_WHOLE
    samples.count = timed[0].count if len(timed) == 1 else None
    return Activity("perf-report", programs=programs.main(), samples=samples, notes=notes)
