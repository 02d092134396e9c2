"""`--fail-on`: a config passes only where every rule that could fail it was read and judged."""

from collections.abc import Iterable, Sequence

from kadvise.advice.estimate import at_least
from kadvise.advice.findings import Finding
from kadvise.advice.report import Report
from kadvise.rules.model import Severity
from klab.errors import InputError, VerdictError

LEVELS: dict[str, Severity] = {"high": "high", "medium": "medium", "low": "low", "costly": "negligible"}
# Missing facts that a whole config would supply. Facts that only a running system has are not gaps.
_FROM_THE_CONFIG = ("CONFIG_", "the kernel version", "the architecture")
_LISTED = 10


def unread(report: Report, level: str = "costly") -> str | None:
    """Says which rules might reach the level, and could not be judged from this config."""
    rules = [
        finding.rule.id
        for finding in report.findings
        if finding.state == "unknown"
        and any(wanted.startswith(_FROM_THE_CONFIG) for wanted in finding.missing)
        and (report.workload or _may_reach(finding, LEVELS[level]))  # a workload can raise any severity
    ]
    return f"{report.name} does not say enough to judge {_listed(rules)}" if rules else None


def enforce(reports: Sequence[Report], level: str) -> None:
    if failed := [finding.rule.id for report in reports for finding in report.failures(LEVELS[level])]:
        raise VerdictError(
            f"--fail-on {level} is met by {_listed(failed)}",
            hint="accept a finding, with a reason, in a file given to --waivers",
        )
    if gaps := [gap for report in reports if (gap := unread(report, level))]:
        raise InputError(
            f"--fail-on {level} cannot pass: {'; '.join(gaps)}",
            hint="give the whole config with its header, as `make olddefconfig` writes it",
        )


def _may_reach(finding: Finding, level: Severity) -> bool:
    severities = [finding.rule.severity, *(case.severity for case in finding.rule.case if case.severity)]
    return any(at_least(severity, level) for severity in severities)


def _listed(rules: Iterable[str]) -> str:
    names = list(dict.fromkeys(rules))
    return ", ".join(names[:_LISTED]) + (f" and {len(names) - _LISTED} more" if names[_LISTED:] else "")
