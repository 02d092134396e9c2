"""Every gain stands beside the kernel's share, and beside what it comes to with user space."""

from types import SimpleNamespace

import pytest

from klab.analysis.compare import Comparison, Difference, Verdict
from klab.pages.html import write_html
from klab.pages.text import write_text
from kpgo.report.build_page import report_page
from kpgo.report.model import BuildReport, Reference, ReferenceGain
from kpgo.validate.results import Boot, WorkloadResult


def gain(change):
    difference = Difference(100, 100 * (1 + change), change, change - 0.01, change + 0.01, Verdict.FASTER)
    return Comparison({"kernel_instructions": difference}, 0.08, 0.08 * change)


@pytest.fixture
def report():
    boots = [Boot(seed, {"kernel_instructions": 100}, {"kernel_instructions": 90}) for seed in (1, 2)]
    profile = {"workload": "shop", "load": "", "method": "gcc", "functions": 1, "kernel_version": ""}
    return BuildReport(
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


@pytest.mark.parametrize(("write", "brief"), [(write_text, True), (write_html, False)])
def test_every_gain_stands_beside_the_kernels_share(report, write, brief):
    text = " ".join(write(list(report_page(report, brief))).split())
    assert "counted in the emulator, and none is a time" in text
    assert "runs 8% of all instructions; with user space they change by -0.8%" in text
    assert "together: The kernel runs 8% of all instructions; with user space they change by -2.0%" in text
