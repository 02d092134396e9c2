"""What `kpgo check` asks of a stored profile, beyond validation."""

from collections.abc import Sequence
from dataclasses import dataclass

from klab.guest.metrics import INSTRUCTIONS
from kpgo.validate.checks import Check
from kpgo.validate.results import WorkloadResult


@dataclass(frozen=True)
class Limits:
    match_percent: float
    gain_percent: float

    def checks(self, match: float, workloads: Sequence[WorkloadResult]) -> list[Check]:
        gains = {w.name: -w.comparison.metrics[INSTRUCTIONS].change for w in workloads if w.trained}
        name = min(gains, key=gains.__getitem__)
        saving = f"{name} saves {gains[name]:.1%} of its kernel instructions"
        return [
            _at_least("min-match", match, self.match_percent, f"{match:.1%} of the profile fits"),
            _at_least("min-gain", gains[name], self.gain_percent, saving),
        ]


def _at_least(option: str, found: float, percent: float, summary: str) -> Check:
    summary += f", and --{option} is {percent:g}"
    return Check(option, "passed" if found * 100 >= percent else "failed", summary)
