"""The few findings that are worth acting on, each with one remedy and one figure."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from kadvise.advice.estimate import THRESHOLDS, Estimate, at_least
from kadvise.advice.findings import Finding, Offer
from kadvise.evidence.model import Activity

Confidence = Literal["high", "medium", "low"]
MOST_ACTIONS = 5


class Action(NamedTuple):
    finding: Finding
    remedy: Offer
    # What the remedy saves. Where `at_most` is set, it saves an unknown part of this.
    estimate: Estimate | None
    at_most: bool
    confidence: Confidence


def choose_actions(findings: Iterable[Finding], workload: Activity | None) -> list[Action]:
    """`findings` are those that are costly and not waived, in their order."""
    worthwhile = {finding.rule.id: finding for finding in findings if _is_worthwhile(finding, workload)}
    actions: list[Action] = []
    for finding in worthwhile.values():
        covered = finding.part_of in worthwhile or any(a.remedy.worth == finding.rule.id for a in actions)
        if (remedy := finding.best_remedy) and not covered:
            estimate = finding.saving if finding.estimated else None
            confidence = _confidence(finding, workload)
            actions.append(Action(finding, remedy, estimate, finding.saves_unknown_part, confidence))
    return actions[:MOST_ACTIONS]


def _is_worthwhile(finding: Finding, workload: Activity | None) -> bool:
    if not finding.remedies:
        return False
    if finding.estimated and finding.saving and finding.saving.percent:
        return finding.weight >= THRESHOLDS["medium"]
    if workload and workload.samples and not (finding.confirmed or finding.surely_high):
        return False  # beside the user's own samples, a guess without a figure is noise
    return at_least(finding.severity, "high" if workload and finding.depends_on else "medium")


def _confidence(finding: Finding, workload: Activity | None) -> Confidence:
    if finding.depends_on:
        return "low"
    if not (finding.estimated and finding.saving and workload):
        return "medium" if finding.confirmed or finding.severity == "high" else "low"
    if finding.saving.kind == "sampled":
        return "medium" if finding.saves_unknown_part else "high"
    return "medium" if finding.saving.kind == "modelled" else "low"
