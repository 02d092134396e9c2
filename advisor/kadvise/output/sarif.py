"""Costly findings as SARIF 2.1.0, for code-scanning services."""

import os
import re
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote

from kadvise.advice.findings import Finding
from kadvise.advice.gate import unread
from kadvise.advice.report import Report
from kadvise.output import wording
from kadvise.rules.load import RuleSet
from kadvise.rules.model import Rule
from klab.core.textfile import STREAM_LIMIT, read_text
from klab.errors import InputError
from klab.kernel.config import line_numbers

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_LEVELS = {"high": "error", "medium": "warning", "low": "note", "negligible": "note"}


def sarif_document(reports: Sequence[Report], fail_on: str | None = None) -> dict[str, Any]:
    cited = {finding.rule.id: finding.rule for report in reports for finding in report.costly}
    gaps = [gap for report in reports if (gap := unread(report, fail_on or "costly"))]
    notes = [f"{report.name}: {note}" for report in reports for note in report.notes]
    return _document(
        [_descriptor(rule, reports[0].rules) for rule in cited.values()],
        {"error": gaps, "note": notes},
        results=[result for report in reports for result in _results(report)],
    )


def failure_document(error: InputError) -> dict[str, Any]:
    """The SARIF for a failed run. It omits `results`, since an empty list would mean nothing was found."""
    return _document([], {"error": [str(error)]})


def _document(rules: list[dict[str, Any]], remarks: dict[str, list[str]], **run: object) -> dict[str, Any]:
    driver = {"name": "kadvise", "version": version("kpgo"), "rules": rules}
    invocation = {
        "executionSuccessful": not remarks["error"],
        "toolExecutionNotifications": [
            {"level": level, "message": {"text": _escaped(text)}}
            for level, texts in remarks.items()
            for text in texts
        ],
    }
    return {
        "$schema": _SCHEMA,
        "version": "2.1.0",
        "runs": [{"tool": {"driver": driver}, "invocations": [invocation], **run}],
    }


def _descriptor(rule: Rule, rules: RuleSet) -> dict[str, Any]:
    links = wording.source_links(rule, rules)
    sources = [" ".join(wording.present(link.text, link.url)) for link in links]
    urls = [link.url for link in links if link.url]
    return {
        "id": rule.id,
        "shortDescription": {"text": rule.title},
        "fullDescription": {"text": rule.summary},
        "help": {"text": "\n".join([*wording.published_figures(rule), *sources])},
        **({"helpUri": urls[0]} if urls else {}),
        "defaultConfiguration": {"level": _LEVELS[rule.severity]},
        "properties": {"tags": ["performance", rule.category], "tradeoff": rule.tradeoff},
    }


def _results(report: Report) -> Iterator[dict[str, Any]]:
    path = Path(report.name)
    lines = line_numbers(read_text(path, STREAM_LIMIT)) if path.is_file() else {}
    uri = path.as_uri() if path.is_absolute() else quote(os.fsencode(path))
    for finding in report.costly:
        symbols = re.findall(r"CONFIG_(\w+)=", " ".join(finding.evidence))
        line = next((lines[symbol] for symbol in symbols if symbol in lines), 1)
        location = {"artifactLocation": {"uri": uri}, "region": {"startLine": line}}
        yield {
            "ruleId": finding.rule.id,
            "level": _LEVELS[finding.severity],
            "message": {"text": _message(finding)},
            "locations": [{"physicalLocation": location}],
            "suppressions": [{"kind": "external", "justification": finding.waived}] if finding.waived else [],
        }


def _message(finding: Finding) -> str:
    estimate = wording.one_figure(finding.estimate)
    sentences = wording.present(
        finding.rule.summary,
        finding.note,
        estimate and f"Estimate: {estimate}.",
        wording.dependence(finding),
        finding.needed and f"The workload needs this: {finding.needed}.",
        *(f"Remedy, {wording.remedy_sentence(offer)}" for offer in finding.remedies[:1]),
    )
    return _escaped(" ".join(sentences))


def _escaped(text: str) -> str:
    """Square brackets would start a link in a SARIF message."""
    return re.sub(r"[][]", r"\\\g<0>", text)
