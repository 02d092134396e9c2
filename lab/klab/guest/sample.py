"""What one boot measured. Stored results hold these types, so fields may only be added."""

import statistics
from collections.abc import Sequence
from itertools import pairwise

import msgspec

from klab.core.redact import logged_boot_lines, masked_boot_line, masked_text
from klab.guest.metrics import CYCLES, INSTRUCTIONS, TAIL_LATENCY, TIME, cycles_per_count

BEST, TOLERANCE = 5, 0.05
SMALLEST_FIGURE, LARGEST_FIGURE = 1e-3, 1e18  # in nanoseconds, a picosecond and 30 years
EMULATED = "emulated CPU"  # marks a run whose times come from an emulated clock, and do not show speed

Columns = dict[str, list[float]]  # for each metric, its total in each window (measured interval)


class Measurement(msgspec.Struct, frozen=True, omit_defaults=True):
    """What one boot measured for a workload, or for one test of a microbenchmark."""

    unit: str
    units: int  # units of work in each window
    windows: Columns  # the workload's own work: for a server, without the load generator's
    load_generator: Columns = {}
    microbenchmark: bool = False

    def __post_init__(self) -> None:
        rows = [*self.windows.values(), *self.load_generator.values()]
        costs = self.windows.get(INSTRUCTIONS) or self.windows.get(TIME) or [-1]
        if self.units < 1 or len({len(row) for row in rows}) != 1 or min(costs) < 0:
            raise ValueError("a measurement's samples are missing, uneven or negative")
        values = (value for row in rows for value in row if value)
        if self.units > LARGEST_FIGURE or not all(SMALLEST_FIGURE <= v <= LARGEST_FIGURE for v in values):
            raise ValueError("a measurement has a figure that no count or time can be")
        if not self.medians()[INSTRUCTIONS if self.headline == CYCLES else TIME]:
            raise ValueError("the measured part took no time, or never entered the kernel")

    @property
    def headline(self) -> str:
        return CYCLES if INSTRUCTIONS in self.windows else TIME

    def per_unit(self, with_load_generator: bool = False) -> Columns:
        """Each metric per unit. Cycles are computed here, not stored, so all results use one model."""
        parts = [self.windows, self.load_generator] if with_load_generator else [self.windows]
        columns = {
            metric: [
                sum(row) / self.units for row in zip(*(p[metric] for p in parts if metric in p), strict=True)
            ]
            for metric in dict.fromkeys(metric for part in parts for metric in part)
        }
        if TAIL_LATENCY in columns:  # the one figure that is not a total
            columns[TAIL_LATENCY] = self.windows[TAIL_LATENCY]
        if INSTRUCTIONS in columns:
            weighed = [
                [n * cycles for n in columns.get(count, [])] for count, cycles in cycles_per_count().items()
            ]
            columns[CYCLES] = [sum(row) for row in zip(*filter(None, weighed), strict=True)]
        return columns

    def medians(self, with_load_generator: bool = False) -> dict[str, float]:
        return {metric: statistics.median(row) for metric, row in self.per_unit(with_load_generator).items()}


class Sample(msgspec.Struct, frozen=True, omit_defaults=True):
    seed: int
    measurements: dict[str, Measurement]
    version: str = ""  # /proc/version
    boot_line: str = ""
    vulnerabilities: list[str] = []
    conditions: list[str] = []  # what disturbs timings
    kernel_log: list[str] = []  # as dmesg -r prints it
    kaslr_slide: int = 0

    def vulnerability_states(self) -> dict[str, str]:
        return dict(line.partition(":")[::2] for line in self.vulnerabilities)

    def without_secrets(self) -> Sample:
        log = "\n".join(self.kernel_log)
        masked_log = masked_text(log, " ".join([self.boot_line, *logged_boot_lines(log)]))
        return msgspec.structs.replace(
            self,
            boot_line=masked_boot_line(self.boot_line),
            kernel_log=self.kernel_log if masked_log == log else masked_log.split("\n"),
        )


def k_best(values: Sequence[float]) -> float | None:
    """LEBench's figure: the lowest of the first five sorted values whose neighbours are within 5%."""
    ordered, close = sorted(values), 1
    for index, (lower, higher) in enumerate(pairwise(ordered), start=1):
        close = close + 1 if higher <= lower * (1 + TOLERANCE) else 1
        if close == BEST:
            return ordered[index - BEST + 1]
    return None
