"""The pages for two kernels, and for many."""

from collections import Counter
from collections.abc import Iterator, Sequence

from kadvise.advice.compare import FindingChange, diff
from kadvise.advice.findings import Finding
from kadvise.advice.report import Report
from kadvise.output import wording
from kadvise.rules.model import SEVERITIES
from klab.core.grouping import grouped
from klab.pages.document import Bar, Block, Chart, Fields, Heading, Inline, Paragraph, Span, Table

_GRID_COLUMNS = 28
_CHARTED_KERNELS = 40
_MARKS = {
    "high": Span("H", "high"),
    "medium": Span("M", "medium"),
    "low": Span("L", "low"),
    "negligible": Span("N", "negligible"),
    "waived": Span("w", "muted"),
    "unknown": Span("?", "muted"),
    "ok": Span(".", "muted"),
    "not-applicable": Span("-", "muted"),
}
_LEGEND = (
    "Costly: H high, M medium, L low, N negligible, w waived. Otherwise: ? unknown, . ok, - not applicable."
)


def diff_page(before: Report, after: Report) -> Iterator[Block]:
    changes = diff(before, after)
    yield Heading(f"From {before.name} to {after.name}", 1)
    yield from _overview([before, after])
    sections = {
        "Became costlier": changes.costlier,
        "Became cheaper": changes.cheaper,
        "Costly in one, unknown in the other": changes.undecided,
    }
    for title, listed in sections.items():
        if listed:
            yield Heading(title)
            yield Table(["Rule", "Before", "After", "What differs"], [_change_row(item) for item in listed])
    if not changes.costlier:
        yield Paragraph(f"Nothing{' else' if changes.undecided else ''} became costlier.")


def matrix_page(reports: Sequence[Report], detailed: bool) -> Iterator[Block]:
    yield Heading(f"{len(reports)} kernels", 1)
    yield from _overview(reports)
    yield Paragraph(_LEGEND + ("" if detailed else " --all adds the rules that are nowhere medium or high."))
    for start in range(0, len(reports), _GRID_COLUMNS):
        group = reports[start : start + _GRID_COLUMNS]
        worst = sorted(
            (
                found
                for report in group
                for found in (report.findings if detailed else report.failures("medium"))
            ),
            key=lambda finding: finding.rank,
        )
        marks = [{finding.rule.id: _mark(finding) for finding in report.findings} for report in group]
        yield Table(
            ["Rule", *(str(start + column + 1) for column in range(len(group)))],
            [[rule, *(column[rule] for column in marks)] for rule in dict.fromkeys(f.rule.id for f in worst)],
        )


def _overview(reports: Sequence[Report]) -> Iterator[Block]:
    rows: list[list[Inline]] = []
    bars = []
    for number, report in enumerate(reports, start=1):
        counts = Counter(finding.severity for finding in report.costly)
        unknown = sum(finding.state == "unknown" for finding in report.findings)
        numbers = [*(counts[level] for level in SEVERITIES), unknown]
        rows.append([str(number), report.name, wording.kernel_name(report), *map(str, numbers)])
        if number <= _CHARTED_KERNELS:
            bars += [Bar(f"{report.name} ({number})", counts[s], counts[s], s) for s in SEVERITIES]
    yield Chart("Costly findings", "findings", bars, stacked=True)
    yield Table(["#", "Config", "Kernel", *(level.title() for level in SEVERITIES), "Unknown"], rows)

    numbers_by_note = grouped((note, f"#{n}") for n, report in enumerate(reports, 1) for note in report.notes)
    notes = [
        note if len(numbers) == len(reports) else f"{', '.join(numbers)}: {note}"
        for note, numbers in numbers_by_note.items()
    ]
    yield Fields([("Notes", notes)])


def _mark(finding: Finding) -> Span:
    return _MARKS[
        "waived" if finding.waived else finding.severity if finding.state == "costly" else finding.state
    ]


def _change_row(change: FindingChange) -> list[Inline]:
    before, after = change
    old = "; ".join(item for item in before.evidence if item not in after.evidence)
    new = "; ".join(item for item in after.evidence if item not in before.evidence)
    why = [new, old and f"(was: {old})", after.note, after.waived and f"Waived: {after.waived}"]
    return [after.rule.id, *map(wording.state_label, change), " ".join(filter(None, why))]
