"""Every gain stands beside the kernel's share, and beside what it comes to with user space."""

import re
from types import SimpleNamespace

import pytest

from klab.analysis.compare import Comparison, Difference, Verdict
from kpgo.report.html_report import render_html
from kpgo.report.model import Boot, Reference, ReferenceGain, Report, WorkloadResult
from kpgo.report.summary import print_summary


def gain(change):
    difference = Difference(100, 100 * (1 + change), change, change - 0.01, change + 0.01, Verdict.FASTER)
    return Comparison({"kernel_instructions": difference}, 0.08, 0.08 * change)


@pytest.fixture
def report():
    boots = [Boot(seed, {"kernel_instructions": 100}, {"kernel_instructions": 90}) for seed in (1, 2)]
    profile = {"workload": "shop", "load": "", "method": "gcc", "functions": 1, "kernel_version": ""}
    return Report(
        passed=True,
        machine="QEMU",
        confidence=0.95,
        config="config",
        config_changes=[],
        lto="none",
        kcflags="",
        profile=SimpleNamespace(**profile, sha256=""),
        workloads=[WorkloadResult("shop", True, "browsing", "request", 1, gain(-0.1), boots)],
        checks=[],
        reference=Reference(True, "6.12", "", [ReferenceGain("shop", gain(-0.17), gain(-0.25))]),
    )


def test_the_summary(report, capsys):
    print_summary(report)
    text = " ".join(capsys.readouterr().out.split())
    assert "counts of the kernel" in text
    assert "runs 8% of all instructions; with user space they change by -0.8%" in text
    assert "together: The kernel runs 8% of all instructions; with user space they change by -2.0%" in text


def test_the_page(report):
    page = render_html(report).replace("\N{MINUS SIGN}", "-")
    headline = re.search(r'<p class="verdict passed">.*?</p>', page, re.DOTALL)[0]
    assert "of the kernel" in headline
    assert "runs 8% of all instructions; with user space they change by -0.8%" in headline
    assert "together: The kernel runs 8% of all instructions; with user space they change by -2.0%" in page
