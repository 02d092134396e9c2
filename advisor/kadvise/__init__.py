"""Says what a kernel's configuration costs a workload, and writes the fix. See docs/kadvise.md."""

from kadvise.advice.actions import Action
from kadvise.advice.advisor import Advisor
from kadvise.advice.compare import Diff, diff
from kadvise.advice.estimate import Estimate
from kadvise.advice.findings import Finding, Offer
from kadvise.advice.report import Report
lazy from kadvise.advice.fix import Fix

__all__ = ["Action", "Advisor", "Diff", "Estimate", "Finding", "Fix", "Offer", "Report", "diff"]
