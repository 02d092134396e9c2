"""What one rule costs one workload."""

from typing import Literal

from msgspec import Struct

from kadvise.advice.facts import Facts
from kadvise.evidence.model import Activity, Samples
from kadvise.rules.model import SEVERITIES, Cost, Operation, Rule, Severity

# The least share of CPU time, in percent, at which a cost has each severity.
THRESHOLDS: dict[Severity, float] = {"high": 5, "medium": 1, "low": 0.1, "negligible": 0}
# Per CPU second. Even at 100 µs each, fewer operations than this stay under the `low` threshold.
RARE_RATE = 10


class Estimate(Struct, omit_defaults=True):
    """Percentages are of the workload's CPU time, user and kernel together."""

    # The arithmetic, largest term first.
    basis: list[str]
    modelled_percent: tuple[float, float] | None = None
    # The total for all operations that the profile counted. It is known even if the profile has no CPU time.
    modelled_seconds: tuple[float, float] | None = None
    # True if the rule also slows operations that have no modelled cost, or that the profile did not count.
    lower_bound: bool = False
    sampled_percent: float | None = None
    # From costs counted in the emulator. It is never added to the hardware figures, and never lowers them.
    emulated_percent: float | None = None
    # True where the kernel's own profile would show the cost, and has no sample of it.
    none_sampled: bool = False

    @property
    def kind(self) -> Literal["sampled", "modelled", "emulated"]:
        """Which figure counts. The user's own samples come first, and then the larger of the others."""
        if self.sampled_percent or self.none_sampled:
            return "sampled"
        is_larger = (self.emulated_percent or 0) > sum(self.modelled_percent or ()) / 2
        return "emulated" if is_larger else "modelled"

    @property
    def range(self) -> tuple[float, float] | None:
        """The figure that counts, as the least and the most percent."""
        if self.kind == "modelled":
            return self.modelled_percent
        percent = (self.sampled_percent if self.kind == "sampled" else self.emulated_percent) or 0
        return percent, percent

    @property
    def percent(self) -> float:
        """One figure to rank by."""
        return sum(self.range or ()) / 2

    @property
    def covers_rule(self) -> bool:
        """Whether the estimate covers the rule's whole cost. A lower bound, or zero samples, does not."""
        return not self.none_sampled and bool(
            self.sampled_percent or self.emulated_percent or (self.modelled_seconds and not self.lower_bound)
        )


def estimate_cost(rule: Rule, facts: Facts, workload: Activity) -> Estimate | None:
    estimate = Estimate(basis=[])
    costs = [cost for cost in rule.cost if cost.when.evaluate(facts)]
    _model(estimate, [cost for cost in costs if cost.basis != "emulated"], rule, facts, workload)
    emulated = Estimate(basis=[])
    _model(emulated, [cost for cost in costs if cost.basis == "emulated"], rule, facts, workload)
    # These costs are spread over syscalls, so without their counts they say nothing.
    if emulated.modelled_percent and workload.syscalls:
        estimate.emulated_percent = sum(emulated.modelled_percent) / 2
        estimate.basis += emulated.basis
    if workload.samples and not workload.samples.too_few:
        _sample(estimate, rule, facts, workload, workload.samples)
    return estimate if estimate.basis else None


def _sample(estimate: Estimate, rule: Rule, facts: Facts, workload: Activity, samples: Samples) -> None:
    if rule.user_functions and (percent := 100 * samples.user_share(rule.user_functions)):
        estimate.sampled_percent = percent
        estimate.basis.append(f"{percent:.2f}% of samples are in {', '.join(rule.user_functions)}")
    elif rule.functions and samples.unnamed_share < samples.kernel_share / 2:
        percent = 100 * samples.share(rule.functions)
        # A named workload was sampled on another kernel, which may simply lack these functions.
        if percent or workload.format != "named":
            estimate.sampled_percent = percent
            estimate.none_sampled = not percent and facts.profiled_here and not samples.partial
            estimate.basis.append(f"{percent:.2f}% of samples are in {', '.join(rule.functions)}")


def weigh(
    rule: Rule, generic: Severity, estimate: Estimate | None, facts: Facts, workload: Activity
) -> tuple[Severity, str | None]:
    """The severity for this workload, and why it was lowered where no estimate shows that."""
    by_estimate = severity_of(estimate.percent if estimate else 0)
    if estimate and estimate.covers_rule and estimate.percent:
        return by_estimate, None

    operations = [facts.rules.operations[name] for name in rule.slows]
    limits: list[tuple[Severity, str | None]] = [(generic, None)]
    if operations and all(_is_rare(operation, workload) for operation in operations):
        limits.append(("negligible", "The workload hardly does what this slows."))
    share = workload.kernel_share
    if share is not None and _is_inside_kernel(rule, facts):
        # A generic severity assumes a workload that spends all its time in the kernel, so scale it down.
        scaled = severity_of(share * _generic_percent(generic))
        limits.append((scaled, f"The kernel has {share:.0%} of the workload's CPU time."))
    if estimate and estimate.sampled_percent == 0 and generic in ("medium", "low"):
        limits.append((SEVERITIES[SEVERITIES.index(generic) + 1], "No sample fell in its functions."))
    severity, reason = max(limits, key=lambda limit: SEVERITIES.index(limit[0]))
    return (severity, reason) if at_least(severity, by_estimate) else (by_estimate, None)


def severity_of(percent: float) -> Severity:
    return next(severity for severity, least in THRESHOLDS.items() if percent >= least)


def at_least(severity: Severity, level: Severity) -> bool:
    return SEVERITIES.index(severity) <= SEVERITIES.index(level)


def _generic_percent(severity: Severity) -> float:
    """Four times the threshold, so that a severity drops once the kernel has under a quarter of the time."""
    return 4 * THRESHOLDS[severity]


def _model(estimate: Estimate, costs: list[Cost], rule: Rule, facts: Facts, workload: Activity) -> None:
    operations = facts.rules.operations
    low = high = 0.0
    terms = []
    for cost in costs:
        count = operation_count(operations[cost.per], workload)
        times = facts.audit_rules() if cost.per_audit_rule else 1
        if not count or not times:
            continue
        low += count * times * cost.ns[0] / 1e9
        high += count * times * cost.ns[1] / 1e9
        rate = workload.per_cpu_second(count)
        text = (
            f"{operations[cost.per].title}: "
            + (f"{rate:,.0f} per CPU second" if rate is not None else f"{count:,} in the profile")
            + (f" x {times} audit rules" if cost.per_audit_rule else "")
            + f" x {format_range(*cost.ns)} ns ({cost.basis}: {cost.derivation})"
        )
        terms.append((count * times * cost.ns[1], text))
    if not high:
        return
    estimate.basis += [text for _, text in sorted(terms, reverse=True)]
    estimate.modelled_seconds = (low, high)
    priced = {cost.per for cost in costs}
    all_syscalls = any(operations[name].counter == "syscalls" for name in priced)
    # Page faults alone, as in `perf stat`, say little of a cost that each syscall pays too.
    syscalls_missing = not workload.syscalls and any(
        operations[name].syscalls or operations[name].counter == "syscalls" for name in rule.slows
    )
    estimate.lower_bound = syscalls_missing or any(
        operation_count(operations[name], workload) and not _is_rare(operations[name], workload)
        for name in rule.slows
        if name not in priced and not (all_syscalls and operations[name].syscalls)
    )
    if workload.cpu_seconds:
        low, high = (100 * seconds / workload.cpu_seconds for seconds in (low, high))
        # A named workload ran on another kernel, which may not have paid this cost.
        share = (
            workload.kernel_share if workload.format != "named" and _is_inside_kernel(rule, facts) else None
        )
        ceiling = 100 * (1 if share is None else share)
        estimate.modelled_percent = (min(low, ceiling), min(high, ceiling))
        if high > ceiling:
            estimate.basis.append(
                f"that would be up to {high:.1f}%, but the kernel has at most {ceiling:.1f}%"
            )


def _is_inside_kernel(rule: Rule, facts: Facts) -> bool:
    return not any(facts.rules.operations[name].outside_kernel for name in rule.slows)


def format_range(low: float, high: float) -> str:
    ends = (f"{value:,.0f}" if value >= 10 else f"{value:.2g}" for value in (low, high))
    return "-".join(dict.fromkeys(ends))


def operation_count(operation: Operation, workload: Activity) -> int | None:
    if operation.counter == "page_faults":
        return workload.page_faults
    if operation.counter == "context_switches":
        return workload.context_switches
    if not workload.syscalls:
        return None
    if operation.counter == "syscalls":
        return workload.total_calls
    return workload.calls(operation.syscalls) if operation.syscalls else None


def _is_rare(operation: Operation, workload: Activity) -> bool:
    count = operation_count(operation, workload)
    rate = workload.per_cpu_second(count)
    return count == 0 or (rate is not None and rate < RARE_RATE)
