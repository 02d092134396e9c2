"""Whether a cgroup runs out of its CPU quota, from its cpu.stat."""

import re
from collections import Counter

_COUNTER = re.compile(r"\b(nr_periods|nr_throttled)[ \t]+(\d{1,20})\b")
_LEAST_THROTTLED_SHARE = 0.1


def throttling_counters(cpu_stat: str) -> Counter[str]:
    return Counter({name: int(value) for name, value in _COUNTER.findall(cpu_stat)})


def throttling_facts(counters: Counter[str]) -> frozenset[str]:
    """A rare throttled period, as at a program's start, does not count."""
    is_throttled = counters["nr_throttled"] > _LEAST_THROTTLED_SHARE * counters["nr_periods"]
    return frozenset(["cpu-throttled"] if is_throttled else [])
