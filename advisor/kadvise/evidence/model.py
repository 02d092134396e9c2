"""The evidence itself. Recordings and named workloads store these types, so fields may only be added.

None always means "the input does not say", never zero.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from fnmatch import translate
from functools import cached_property
from math import fsum
from typing import Annotated

from msgspec import Meta, Struct

from klab.core.grouping import grouped, summed

UNNAMED = "(unnamed)"  # a kernel frame without a symbol
OTHER = "(other)"  # syscalls that were counted but not named

_FEWEST_FOR_SHARES = 20

Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Amount = Annotated[float, Meta(ge=0)]


class Syscall(Struct, omit_defaults=True):
    calls: Count
    errors: Count | None = None
    # As the tracer printed it. It may include sleeping and tracing, so it is no measure of cost.
    seconds: Amount | None = None


class Samples(Struct, omit_defaults=True, dict=True):
    """Sampled CPU time, idle time left out. Weights are in the unit of `total`."""

    total: Amount
    # Kernel frames only, outermost first, joined by ";". Each sample is under at most one key.
    stacks: dict[str, Amount] = {}
    # A flat report knows only the function that was running, so shares with callees are lower bounds.
    flat: bool = False
    # Per function with its callees, where a flat report has a Children column.
    inclusive: dict[str, Amount] = {}
    # The hottest functions of user code, without their callees. A recording has none.
    user: dict[str, Amount] = {}
    count: Count | None = None  # how many samples were taken
    # True where only some rows or branches were given, so that part of `total` is unknown.
    partial: bool = False

    @property
    def too_few(self) -> bool:
        """Whether the samples show only what runs, and not how much."""
        return self.count is not None and self.count < _FEWEST_FOR_SHARES

    @property
    def kernel_share(self) -> float:
        return self._fraction(sum(self.stacks.values()))

    @property
    def unnamed_share(self) -> float:
        """Kernel samples without a symbol, which `share` cannot attribute."""
        return self.self_share([UNNAMED])

    def share(self, functions: Iterable[str]) -> float:
        """Fraction of all samples in these functions or their callees. `*` and `?` are wildcards."""
        if (patterns := tuple(functions)) not in self._shares:
            seen = fsum(self.stacks[stack] for stack in self.stacks_through(patterns))
            listed = (self.inclusive[name] for name in filter(_matcher(patterns), self.inclusive))
            self._shares[patterns] = self._fraction(max([seen, *listed]))
        return self._shares[patterns]

    def stacks_through(self, functions: Iterable[str]) -> set[str]:
        names = filter(_matcher(functions), self._stacks_with)
        return {stack for name in names for stack in self._stacks_with[name]}

    def user_share(self, functions: Iterable[str]) -> float:
        return self._fraction(sum(self.user[name] for name in filter(_matcher(functions), self.user)))

    def self_share(self, functions: Iterable[str]) -> float:
        """Fraction of all samples in these functions' own code."""
        return self._fraction(sum(self._own[name] for name in filter(_matcher(functions), self._own)))

    def functions(self) -> dict[str, float]:
        """Fraction of all samples in each kernel function's own code, largest first."""
        return {name: self._fraction(self._own[name]) for name in heaviest_first(self._own)}

    @cached_property
    def _shares(self) -> dict[tuple[str, ...], float]:
        return {}

    @cached_property
    def _stacks_with(self) -> dict[str, list[str]]:
        return grouped((name, stack) for stack in self.stacks for name in stack.split(";"))

    @cached_property
    def _own(self) -> dict[str, float]:
        return summed((stack.rpartition(";")[2], weight) for stack, weight in self.stacks.items())

    def _fraction(self, weight: float) -> float:
        return min(1.0, weight / self.total) if self.total else 0.0


def heaviest_first(weights: Mapping[str, float]) -> list[str]:
    return sorted(weights, key=lambda name: (-weights[name], name))


def _matcher(patterns: Iterable[str]) -> Callable[[str], object]:
    return re.compile("|".join(map(translate, patterns)) or "(?!)").match


class Activity(Struct, omit_defaults=True):
    """Counts and times cover the same stretch of work, summed over its threads and processes."""

    format: str
    name: str | None = None
    method: str | None = None  # how the figures were obtained, as a sentence
    programs: list[str] = []  # process names, such as "redis-server"
    syscalls: dict[str, Syscall] = {}
    elapsed_seconds: Amount | None = None
    cpu_seconds: Amount | None = None
    user_seconds: Amount | None = None
    system_seconds: Amount | None = None
    page_faults: Count | None = None
    context_switches: Count | None = None
    bytes_per_read: Amount | None = None
    units: Count | None = None  # how much work the counts cover
    unit: str | None = None  # such as "request"
    samples: Samples | None = None
    # Any of "memory-cgroup", "seccomp", "userfaultfd", "io_uring", "cpu-throttled", "deep-cgroup".
    facts: frozenset[str] = frozenset()
    notes: list[str] = []  # limits of this evidence, to be shown to the user

    @property
    def total_calls(self) -> int:
        return sum(syscall.calls for syscall in self.syscalls.values())

    @property
    def kernel_share(self) -> float | None:
        """The kernel's fraction of the workload's CPU time."""
        user, system = self.user_seconds, self.system_seconds
        if user is not None and system is not None and user + system > 0:
            return system / (user + system)
        samples = self.samples
        if not samples or samples.too_few or (samples.partial and not samples.stacks):
            return None
        return samples.kernel_share

    def calls(self, names: Iterable[str]) -> int:
        return sum(self.syscalls[name].calls for name in set(names) if name in self.syscalls)

    def per_cpu_second(self, count: int | None) -> float | None:
        """The count per CPU second. Multiplied by an operation's seconds, it is a fraction of CPU time."""
        return count / self.cpu_seconds if count is not None and self.cpu_seconds else None


class AuditRule(Struct, omit_defaults=True):
    """One rule of the syscall-exit filter, or a watch."""

    syscalls: frozenset[str] = frozenset()  # as named by -S; empty for all
    # The kernel finds a rule on one file through its inode, so other syscalls never meet it.
    on_one_file: bool = False


class Audit(Struct, omit_defaults=True):
    rules: list[AuditRule] = []
    # False after `-e 0`, or an unconditional `-a never,task`: no syscall passes any rule.
    active: bool = True

    @property
    def rules_passed(self) -> int:
        """Rules that every syscall is tested against on exit, whichever syscalls they name."""
        return sum(not rule.on_one_file for rule in self.rules) if self.active else 0


class Cpu(Struct, omit_defaults=True):
    vendor: str | None = None
    name: str | None = None
    family: int | None = None
    model: int | None = None
    flags: frozenset[str] = frozenset()


class System(Struct, omit_defaults=True):
    kernel_release: str | None = None  # uname -r
    machine: str | None = None  # uname -m
    config: str | None = None  # the text of the kernel's .config
    cmdline: str | None = None
    # By file name in /sys/devices/system/cpu/vulnerabilities: {"meltdown": "Mitigation: PTI"}.
    vulnerabilities: dict[str, str] = {}
    cpu: Cpu | None = None
    sysctls: dict[str, str] = {}  # {"kernel.numa_balancing": "1"}
    # The selected value of settings in sysfs and debugfs, by the names of `knobs.KNOBS`.
    knobs: dict[str, str] = {}
    audit: Audit | None = None
    facts: frozenset[str] = frozenset()  # traits that the kernel log or a cgroup's counters show
    notes: list[str] = []  # what could not be read, and why


class Recording(Struct, omit_defaults=True):
    workload: Activity
    system: System
