"""The first screen: where the kernel's time goes, what explains it, and what to change."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from zlib import crc32

from kadvise.advice.actions import Action
from kadvise.advice.estimate import format_range
from kadvise.advice.report import Report
from kadvise.evidence.model import Activity, Samples
from kadvise.output import wording
from kadvise.output.wording import joined, present
from klab.pages.document import Block, Fields, Heading, Inline, Paragraph, Picture, Span
lazy from kadvise.advice.breakdown import Breakdown
lazy from kadvise.evidence.subsystems import OTHER_CODE, work_of
lazy from klab.pages.flame import flame_svg

_LISTED = 6
_SMALLEST_PERCENT = 0.5
_ENTRY_NAMES = {"clone": "clone (fork)", "clone3": "clone3 (fork)"}


def answer(report: Report) -> Iterator[Block]:
    if report.workload:
        yield from _time(report.workload, report.breakdown)
    yield Heading("What to change")
    yield from (Paragraph(text) for text in present(_verdict(report)))
    for number, action in enumerate(report.actions, start=1):
        yield _action(number, action, report)


def _time(workload: Activity, breakdown: Breakdown | None) -> Iterator[Block]:
    calls = {name: 100 * row.calls / (workload.total_calls or 1) for name, row in workload.syscalls.items()}
    by_calls = ("Calls made", [f"{text}, by number" for text in _shares(calls)])
    if not breakdown:
        if calls:
            yield from (Heading("What it asks of the kernel"), Fields([by_calls]))
        return
    at_least = "at least " if workload.samples and workload.samples.partial else ""
    yield Heading(f"The kernel has {at_least}{_percent(breakdown.kernel)} of the CPU time")
    entries = {_ENTRY_NAMES.get(name, name): percent for name, percent in breakdown.by_entry.items()}
    no_figure = [f", and {len(breakdown.unmeasured)} more without a figure"] if breakdown.unmeasured else []
    saving = f"{format_range(*breakdown.profile_guided)}% less, modelled from instruction counts"
    yield Fields(
        [
            ("By system call", _shares(entries)) if entries else by_calls,
            ("By subsystem", _shares(breakdown.by_subsystem)),
            ("Settings", ["".join([f"explain {_percent(breakdown.settings)}", *no_figure])]),
            (
                "The workload",
                [f"asks for the other {_percent(breakdown.workload)}"] if breakdown.workload >= 0.1 else [],
            ),
            ("With kpgo build", [saving] if breakdown.profile_guided[1] >= _SMALLEST_PERCENT else []),
        ]
    )
    if uncovered := breakdown.uncovered:
        yield Paragraph(
            f"{_percent(uncovered.percent)} goes to {uncovered.doing} ({', '.join(uncovered.functions)}). "
            "No rule covers that, so no option that kadvise knows changes it."
        )
    if workload.samples and any(workload.samples.stacks.values()) and not workload.samples.too_few:
        yield Picture(partial(_flame_graph, workload.samples))


def _shares(percents: Mapping[str, float]) -> list[str]:
    largest = sorted(percents.items(), key=lambda item: (item[0] == OTHER_CODE, -item[1]))[:_LISTED]
    return joined(f"{name} {_percent(percent)}" for name, percent in largest if percent >= _SMALLEST_PERCENT)


def _percent(percent: float) -> str:
    return f"{format_range(percent, percent)}%" if percent >= 0.1 or not percent else "under 0.1%"


def _verdict(report: Report) -> str | None:
    if not report.actions:
        size = ": no change would save 1% of the CPU time" if report.breakdown else ""
        return f"Nothing is worth changing, of what this input shows{size}."
    if report.breakdown and not any(
        action.estimate or action.finding.surely_high for action in report.actions
    ):
        return "No change is measured to save 1% of the CPU time. These have no figure, so time them first."
    return None


def _action(number: int, action: Action, report: Report) -> Fields:
    finding, remedy = action.finding, action.remedy
    rule = finding.rule
    title: Inline = Span(f"{rule.title} ({rule.id})", "header")
    loss = remedy.gives_up or "Nothing."
    return Fields(
        [
            (f"{number}.", [title]),
            ("Worth", [f"{_worth(action, report)}; {action.confidence} confidence"]),
            ("Why", joined(present(finding.note or rule.summary, wording.dependence(finding)), " ")),
            ("Change", joined(present(wording.short_change(remedy), remedy.note), " ")),
            ("Gives up", [loss if remedy.tradeoff in ("none", "feature") else f"Security. {loss}"]),
        ]
    )


def _worth(action: Action, report: Report) -> str:
    finding = action.finding
    if figure := wording.one_figure(action.estimate, action.at_most):
        return figure + (", if paid" if finding.depends_on else "")
    return f"{finding.severity}{' in general' if not finding.confirmed else ''}, with no figure"


def _flame_graph(samples: Samples) -> str:
    def paint(name: str, values: Sequence[float]) -> tuple[str, str]:
        work = work_of(name)
        colour = f"hsl({crc32(work.subsystem.encode()) % 360} 65% 78%)" if work else "#e4e8ec"
        return colour, ", ".join(present(name, work and work.subsystem, f"{values[0] / samples.total:.1%}"))

    return flame_svg(((stack.split(";"), [weight]) for stack, weight in samples.stacks.items()), paint)
