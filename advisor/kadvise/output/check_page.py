"""The page for one kernel."""

import re
from collections import Counter
from collections.abc import Iterator

from kadvise.advice.estimate import at_least
from kadvise.advice.findings import STATES, Finding, Offer
from kadvise.advice.report import Report
from kadvise.output import wording
from kadvise.output.profile_page import workload_charts, workload_name
from kadvise.output.wording import joined, present
from kadvise.rules.model import SEVERITIES
from klab.pages.document import Bar, Block, Chart, Fields, Heading, Inline, Paragraph, Span, Table

# The short table has every high finding, and the next worst up to this many rows.
SHORT_ROWS = 15
_LISTED_OPERATIONS = 2


def check_page(report: Report, detailed: bool) -> Iterator[Block]:
    yield Heading(f"{report.name}: {wording.kernel_name(report)}", 1)
    counts = Counter(finding.state for finding in report.findings)
    tally = ", ".join(f"{counts[state]} {state}" for state in STATES)
    workload = f" Workload: {workload_name(report.workload)}." if report.workload else ""
    yield Paragraph(f"{len(report.findings)} rules: {tally}.{workload}")
    yield Fields([("Note", report.notes)])
    yield from _charts(report)

    shown = report.costly if detailed else _worst(report)
    yield from _tables(report, shown)
    if any(finding.depends_on for finding in shown):
        yield Paragraph("? may not be paid at all: it depends on what the input does not show.")
    if report.workload:
        yield from workload_charts(report.workload)
    yield from _details(report) if detailed else _footnotes(report, shown)


def _tables(report: Report, shown: list[Finding]) -> Iterator[Block]:
    """Estimates and generic severities cannot be ranked against each other, so they share no table."""
    estimated = [finding for finding in shown if finding.estimated]
    generic = [finding for finding in shown if not finding.estimated]
    if estimated:
        if large := ", ".join(finding.rule.id for finding in generic if finding.surely_high):
            yield Paragraph(f"Look first at what has no estimate but is high in general: {large}.")
        yield Heading("Estimated for this workload")
        shares = any(finding.estimate and finding.estimate.percent for finding in estimated)
        yield _table("Share of CPU time" if shares else "Time in the profile", estimated, report)
    if generic and report.workload:
        yield Heading("Not estimated: ranked by what they cost in general")
    yield _table("Slows", generic, report)


def _table(cost_title: str, findings: list[Finding], report: Report) -> Table:
    header = ["Severity", "Rule", cost_title, "Cheapest remedy", "Trade-off"]
    return Table(header, [_row(finding, report) for finding in findings], optional="Slows")


def _worst(report: Report) -> list[Finding]:
    ranked = [
        found
        for found in report.failures()
        if not found.part_of and (at_least(found.severity, "low") or found.has_only_a_time)
    ]
    return [found for row, found in enumerate(ranked) if row < SHORT_ROWS or at_least(found.severity, "high")]


def _row(finding: Finding, report: Report) -> list[Inline]:
    operations = wording.slowed_operations(finding.rule, report.rules)
    slows = ", ".join(operations[:_LISTED_OPERATIONS]) + ", ..." * (len(operations) > _LISTED_OPERATIONS)
    estimate = wording.estimate_label(finding.estimate)
    if finding.estimated:
        cost = estimate + (", if paid" if finding.depends_on else "")
    else:
        cost = " ".join(present(slows, estimate and f"({estimate})"))
    start: list[Inline] = [wording.state_label(finding), finding.rule.id, cost]
    if finding.waived:
        return [*start, Span(f"waived: {finding.waived}", "muted"), ""]
    if not finding.remedies:
        reason = f"keep it: {finding.needed}" if finding.needed else "none for this kernel"
        return [*start, Span(reason, "muted"), ""]
    offer = _shown_remedy(finding)
    change = offer.change
    if offer.kind == "config" and len(offer.settings) > 1:
        # In a Kconfig choice, the option that is turned on is the most informative one to show.
        symbol, value = max(offer.settings.items(), key=lambda setting: setting[1] != "n")
        change = f"CONFIG_{symbol}={value} and {len(offer.settings) - 1} more"
    if estimate and offer.estimate != finding.estimate:
        change += f" ({wording.part_saved(offer)})"
    return [*start, f"{wording.STAGES[offer.stage]}: {change}", offer.tradeoff]


def _shown_remedy(finding: Finding) -> Offer:
    """The cheapest remedy. If the finding has an estimate, prefers one that saves all of it."""
    has_figure = bool(wording.estimate_label(finding.estimate))
    return min(finding.remedies, key=lambda offer: has_figure and offer.estimate != finding.estimate)


def _footnotes(report: Report, shown: list[Finding]) -> Iterator[Block]:
    yield Fields([(finding.rule.id, _remarks(finding)) for finding in shown])
    listed = {finding.rule.id for finding in shown}
    rest = [finding for finding in report.failures() if finding.rule.id not in listed]
    missing = " ".join(item for finding in report.findings for item in finding.missing)
    options = [option for option, _ in Counter(re.findall(r"--[a-z-]+", missing)).most_common()]
    yield Fields(
        [
            *(
                (f"Also {level}", joined(f.rule.id for f in rest if f.severity == level))
                for level in SEVERITIES
            ),
            ("Needed", [f"{f.rule.id}: {f.needed}" for f in report.costly if f.needed]),
            ("Waived", [f"{f.rule.id}: {f.waived}" for f in report.costly if f.waived]),
            ("To settle more", joined(options)),
        ]
    )
    yield Paragraph(
        "`kadvise explain RULE` has the published figures and sources; --all shows every finding."
    )


def _remarks(finding: Finding) -> list[str]:
    if finding.estimate and (finding.estimate.modelled_seconds or finding.estimate.emulated_percent):
        figures = finding.estimate.basis
    else:
        figures = [
            f"Published: {figure.text}" for figure in finding.rule.figure if finding.severity == "high"
        ]
    remarks = [*joined(present(finding.note, wording.dependence(finding)), " "), *figures[:1]]
    if finding.remedies and (milder := finding.remedies[0]) is not _shown_remedy(finding):
        remarks.append(
            f"Milder, {wording.STAGES[milder.stage]}: {milder.change} ({wording.part_saved(milder)})"
        )
    return remarks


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
    for rule, estimate in sorted(estimates, key=lambda item: -item[1].percent)[:SHORT_ROWS]:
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
