"""What is measured, and the model that weighs counts into cycles."""

from collections.abc import Mapping
from functools import cache

import msgspec

from klab.core.resources import CYCLE_MODEL

CYCLES, INSTRUCTIONS, USER_INSTRUCTIONS = "modelled_cycles", "kernel_instructions", "user_instructions"
TIME, TAIL_LATENCY = "nanoseconds", "tail_latency"

# Reports list the metrics in this order. The tracer's other counts only feed the cycle model.
METRIC_TITLES = {
    CYCLES: "modelled cycles",
    INSTRUCTIONS: "kernel instructions",
    "taken_branches": "taken branches",
    "indirect_branches": "indirect branches",
    "mispredictions": "simulated mispredictions",
    "icache_misses": "simulated i-cache misses",
    "dcache_misses": "simulated d-cache misses",
    "tlb_misses": "simulated TLB misses",
    "kernel_entries": "kernel entries",
    "page_table_switches": "page-table switches",
    TIME: "time (ns)",
    TAIL_LATENCY: "99th percentile (ns)",
}

Counts = Mapping[str, float]  # a missing count is zero


class _Constant(msgspec.Struct):
    cycles: float
    reason: str
    source: str


@cache
def cycles_per_count() -> dict[str, float]:
    constants = msgspec.toml.decode(CYCLE_MODEL.read_bytes(), type=dict[str, _Constant])
    return {count: constant.cycles for count, constant in constants.items()}


def modelled_cycles(counts: Counts) -> float:
    return sum(counts.get(count, 0) * cycles for count, cycles in cycles_per_count().items())
