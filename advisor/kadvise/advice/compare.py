"""What became costlier or cheaper between two kernels."""

from typing import NamedTuple

from kadvise.advice.findings import Finding
from kadvise.advice.report import Report
from kadvise.rules.model import SEVERITIES


class FindingChange(NamedTuple):
    before: Finding
    after: Finding


class Diff(NamedTuple):
    costlier: list[FindingChange]
    cheaper: list[FindingChange]
    # Costly in one kernel and unknown in the other.
    undecided: list[FindingChange]


def diff(before: Report, after: Report) -> Diff:
    """Both reports come from one Advisor. Each list has the worst first."""
    earlier = {finding.rule.id: finding for finding in before.findings}
    changes = [FindingChange(earlier[finding.rule.id], finding) for finding in after.findings]
    result = Diff([], [], [])
    for change in sorted(changes, key=lambda change: min(finding.rank for finding in change)):
        old, new = map(_weight, change)
        if old == new:
            continue
        if "unknown" in (change.before.state, change.after.state):
            result.undecided.append(change)
        else:
            (result.costlier if new > old else result.cheaper).append(change)
    return result


def _weight(finding: Finding) -> int:
    return len(SEVERITIES) - SEVERITIES.index(finding.severity) if finding.state == "costly" else 0
