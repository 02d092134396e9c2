"""What validation measured on one workload. report.json stores these, so fields may only be added."""

import msgspec

from klab.analysis.compare import Comparison


class Boot(msgspec.Struct, frozen=True):
    seed: int
    baseline: dict[str, int]
    optimized: dict[str, int]


class WorkloadResult(msgspec.Struct, frozen=True):
    name: str
    trained: bool
    load: str
    unit: str
    units: int  # in each boot
    comparison: Comparison  # includes the load generator's work, as `boots` does
    boots: list[Boot]
    server: Comparison | None = None  # without the load generator's work
    same_load: bool = False  # whether validation ran the same load as training
    hardware: str = ""

    @property
    def role(self) -> str:
        return (
            f"trained, on {'the same' if self.same_load else 'another'} load" if self.trained else "untrained"
        )
