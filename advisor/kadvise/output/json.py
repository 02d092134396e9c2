"""Reports as JSON. Later releases may add fields, and change none while `schema` stays."""

from collections.abc import Sequence
from typing import Any

import msgspec

from kadvise.advice.actions import Action
from kadvise.advice.compare import diff
from kadvise.advice.findings import Finding
from kadvise.advice.report import Report
from kadvise.output.wording import slowed_operations
from kadvise.rules.load import RuleSet
from kadvise.rules.model import Rule
from klab.pages.document import one_line

SCHEMA = 1


def report_document(report: Report) -> dict[str, Any]:
    workload = report.workload
    return {
        "schema": SCHEMA,
        **_kernel(report),
        "ranking": "workload" if workload else "generic",
        "workload": workload
        and {"name": workload.name, "format": workload.format, "kernel_share": workload.kernel_share},
        "time": report.breakdown,
        "actions": list(map(_action, report.actions)),
        "findings": [_finding(finding, report.rules) for finding in report.findings],
    }


def _action(action: Action) -> dict[str, Any]:
    percent = action.estimate and action.estimate.range
    return {
        "rule": action.finding.rule.id,
        "percent": percent and (0 if action.at_most else percent[0], percent[1]),
        "basis": action.estimate and action.estimate.kind,
        "confidence": action.confidence,
        "remedy": action.remedy,
    }


def matrix_document(reports: Sequence[Report]) -> dict[str, Any]:
    configs = [{**_kernel(report), "findings": list(map(_verdict, report.findings))} for report in reports]
    document = {"schema": SCHEMA, "configs": configs}
    if len(reports) == 2:
        document["diff"] = {
            group: [
                {"rule": new.rule.id, "before": _verdict(old), "after": _verdict(new)} for old, new in items
            ]
            for group, items in diff(*reports)._asdict().items()
        }
    return document


def rules_document(listed: Sequence[Rule], rules: RuleSet) -> dict[str, Any]:
    sources = {reference: rules.source(reference) for rule in listed for reference in rule.references}
    # A condition is the one field that is not plain data.
    plain = msgspec.to_builtins(listed, enc_hook=lambda condition: condition.text)
    return {"schema": SCHEMA, "rules": plain, "sources": sources}


def _kernel(report: Report) -> dict[str, Any]:
    kernel = {"version": report.version, "arch": report.arch}
    return {"config": one_line(report.name), "kernel": kernel, "notes": report.notes}


def _verdict(finding: Finding) -> dict[str, Any]:
    return {
        "rule": finding.rule.id,
        "state": finding.state,
        "tradeoff": finding.rule.tradeoff,
        "severity": finding.severity if finding.state == "costly" else None,
        "waived": finding.waived,
    }


def _finding(finding: Finding, rules: RuleSet) -> dict[str, Any]:
    rule = finding.rule
    return {
        **_verdict(finding),
        "title": rule.title,
        "category": rule.category,
        "summary": rule.summary,
        "evidence": finding.evidence,
        "missing": finding.missing,
        "depends_on": finding.depends_on,
        "note": finding.note,
        "lowered": finding.lowered,
        "needed": finding.needed,
        "part_of": finding.part_of,
        "slows": slowed_operations(rule, rules),
        "confirmed": finding.confirmed,
        "estimated": finding.estimated,
        "estimate": finding.estimate,
        "figures": [{"text": figure.text, "source": rules.source(figure.source)} for figure in rule.figure],
        "remedies": finding.remedies,
        "sources": [rules.source(reference) for reference in rule.references],
    }
