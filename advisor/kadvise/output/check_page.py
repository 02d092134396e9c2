"""The page for one kernel."""

import re
from collections import Counter
from collections.abc import Iterator

from kadvise.advice.estimate import at_least
from kadvise.advice.findings import STATES, Finding
from kadvise.advice.report import Report
from kadvise.output import wording
from kadvise.output.answer import answer
from kadvise.output.profile_page import workload_charts, workload_name
from kadvise.output.wording import joined, present
from kadvise.rules.model import SEVERITIES
from klab.pages.document import Bar, Block, Chart, Fields, Heading, Inline, Paragraph, Span, Table

_CHARTED_FINDINGS = 15
_LISTED_OPERATIONS = 2
_LISTED_OPTIONS = 4


def check_page(report: Report, detailed: bool) -> Iterator[Block]:
    workload = report.workload
    running = (
        f", running {workload_name(workload)}" if workload and (workload.name or workload.programs) else ""
    )
    yield Heading(f"{report.name}: {wording.kernel_name(report)}{running}", 1)
    yield from answer(report)
    yield _footnotes(report)
    if not detailed:
        yield Paragraph("--all has every finding, and `kadvise explain RULE` its sources.")
        return
    yield Heading("All findings")
    counts = Counter(finding.state for finding in report.findings)
    yield Paragraph(f"{len(report.findings)} rules: {', '.join(f'{counts[s]} {s}' for s in STATES)}.")
    yield from _charts(report)
    header = ["Severity", "Rule", "Cost, or what it slows", "Remedy", "Trade-off"]
    yield Table(header, [_row(finding, report) for finding in report.costly], optional="Trade-off")
    if any(finding.depends_on for finding in report.costly):
        yield Paragraph("? may not be paid at all: it depends on what the input does not show.")
    if report.workload:
        yield from workload_charts(report.workload)
    yield from _details(report)


def _row(finding: Finding, report: Report) -> list[Inline]:
    operations = wording.slowed_operations(finding.rule, report.rules)
    slows = ", ".join(operations[:_LISTED_OPERATIONS]) + ", ..." * (len(operations) > _LISTED_OPERATIONS)
    figure = wording.one_figure(finding.estimate) if finding.estimated else ""
    start: list[Inline] = [wording.state_label(finding), finding.rule.id, figure or slows]
    if finding.waived:
        return [*start, Span(f"waived: {finding.waived}", "muted"), ""]
    if not (offer := finding.best_remedy):
        reason = f"keep it: {finding.needed}" if finding.needed else "none for this kernel"
        return [*start, Span(reason, "muted"), ""]
    part = f" ({wording.part_saved(offer)})" if figure and offer.partial else ""
    return [*start, wording.short_change(offer) + part, offer.tradeoff]


def _footnotes(report: Report) -> Fields:
    listed = {action.finding.rule.id for action in report.actions}
    rest = [
        finding.rule.id + ("?" if finding.depends_on else "")
        for finding in report.failures()
        if at_least(finding.severity, "high") and listed.isdisjoint([finding.rule.id, finding.part_of])
    ]
    missing = " ".join(item for finding in report.findings for item in finding.missing)
    options = Counter(re.findall(r"--[a-z-]+", missing)).most_common(_LISTED_OPTIONS)
    return Fields(
        [
            ("Also high", joined(rest)),
            ("Waived", [f"{f.rule.id}: {f.waived}" for f in report.costly if f.waived]),
            ("Notes", report.notes),
            ("To know more", joined(option for option, _ in options)),
        ]
    )


def _details(report: Report) -> Iterator[Block]:
    if report.costly:
        yield Heading("Costly")
    for finding in report.costly:
        rule = finding.rule
        yield Heading(f"{rule.id}: {rule.title}", 3)
        yield Paragraph(" ".join(present(rule.summary, finding.note)))
        yield Fields(
            [
                ("Seen", joined(finding.evidence, "; ")),
                ("Depends on", present(finding.depends_on)),
                ("Comes with", present(finding.part_of)),
                ("Slows", joined(wording.slowed_operations(rule, report.rules))),
                ("Estimate", finding.estimate.basis if finding.estimate else []),
                ("Ranked lower", present(finding.lowered)),
                ("Published", wording.published_figures(rule)),
                ("Needed", present(finding.needed)),
                ("Waived", present(finding.waived)),
                ("Remedies", [wording.remedy_sentence(offer) for offer in finding.remedies]),
                ("Sources", wording.source_links(rule, report.rules)),
            ]
        )
    yield Heading("Other rules")
    yield Table(
        ["State", "Rule", "Why"],
        [
            [wording.state_label(finding), finding.rule.id, _why(finding)]
            for finding in report.findings
            if finding.state != "costly"
        ],
    )


def _why(finding: Finding) -> str:
    if finding.state != "unknown":
        return "; ".join(finding.evidence)
    missing = [f"not given: {items}" for items in joined(finding.missing)]
    return "; ".join(present(*missing, finding.depends_on and f"depends on {finding.depends_on}"))


def _charts(report: Report) -> Iterator[Chart]:
    estimates = [
        (finding.rule.id + (", if paid" if finding.depends_on else ""), finding.estimate)
        for finding in report.costly
        if finding.estimated and finding.estimate and finding.estimate.percent
    ]
    bars = []
    for rule, estimate in sorted(estimates, key=lambda item: -item[1].percent)[:_CHARTED_FINDINGS]:
        if estimate.modelled_percent:
            bars.append(Bar(rule, *estimate.modelled_percent, "modelled, with its range"))
        if estimate.emulated_percent:
            bars.append(Bar(rule, estimate.emulated_percent, estimate.emulated_percent, "emulated"))
        if estimate.sampled_percent:
            bars.append(Bar(rule, estimate.sampled_percent, estimate.sampled_percent, "sampled"))
    yield Chart("What the findings with an estimate cost this workload", "% of CPU time", bars)

    counts = Counter((finding.rule.category, finding.severity) for finding in report.costly)
    categories = dict.fromkeys(category for category, _ in counts)
    bars = [Bar(c, counts[c, level], counts[c, level], level) for level in SEVERITIES for c in categories]
    yield Chart("Costly findings by category", "findings", bars, stacked=True)
