"""Says what a kernel's configuration costs a workload, and writes the fix. See docs/kadvise.md."""

from kadvise.advice.advisor import Advisor
from kadvise.advice.compare import Diff, diff
from kadvise.advice.estimate import Estimate
from kadvise.advice.findings import Finding, Offer
from kadvise.advice.fix import Fix
from kadvise.advice.report import Report

__all__ = ["Advisor", "Diff", "Estimate", "Finding", "Fix", "Offer", "Report", "diff"]
