"""Subtracts the overhead of perf and strace from a recording."""

import re

from kadvise.evidence.model import OTHER, Activity, Samples, Syscall

_OBSERVER_FRAME = re.compile(r"(?:^|;)(?:_*perf_|trace_syscall_e|__traceiter_sys_e|trace_event_)")
_SEEN_OFTEN = 50
_STRAY_CALLS = 10  # the perf processes start and stop a moment apart, so their counts may differ
# Generous: ptrace stops a process twice for each syscall, and that is booked as its system time.
_STRACE_SECONDS_PER_CALL = 10e-6
_TOLERATED_SHARE = 0.1


def remove_perf_cost(workload: Activity, samples: Samples, least_weight: float) -> None:
    """perf's work happens in the workload's own kernel time, where the samples show it."""
    stacks = {stack: weight for stack, weight in samples.stacks.items() if not _OBSERVER_FRAME.search(stack)}
    cost = sum(samples.stacks.values()) - sum(stacks.values())
    if samples.total - cost < least_weight or not workload.cpu_seconds:
        workload.notes.append("There are too few samples for shares, or to correct for perf's own cost.")
        return
    workload.samples = Samples(samples.total - cost, stacks, samples.flat, count=samples.count)
    workload.cpu_seconds *= 1 - cost / samples.total
    workload.system_seconds = workload.cpu_seconds * workload.samples.kernel_share
    workload.user_seconds = workload.cpu_seconds - workload.system_seconds
    if cost >= 0.01 * samples.total:
        workload.notes.append(f"perf's own cost, {cost / samples.total:.0%} of the CPU time, is subtracted.")


def remove_strace_cost(workload: Activity) -> None:
    """Drops the CPU times if strace's overhead may be significant, since it cannot be subtracted."""
    workload.context_switches = None
    if workload.total_calls * _STRACE_SECONDS_PER_CALL > _TOLERATED_SHARE * (workload.cpu_seconds or 0):
        workload.cpu_seconds = workload.system_seconds = workload.elapsed_seconds = workload.samples = None
        workload.notes.append(
            "strace slowed the command too much for its system time to be true, so there are no rates. "
            "Record as root with perf, or add `perf stat` of an untraced run as a second profile."
        )
    elif samples := workload.samples:  # what remains of our strace must not pass for one of the user's
        samples.stacks = {stack: weight for stack, weight in samples.stacks.items() if "ptrace_" not in stack}


def fitted_to_total(seen: dict[str, Syscall], total: int) -> dict[str, Syscall]:
    """Scales the named calls to the exact total. A rare syscall may be a one-off, so it stays as seen."""
    missing = total - sum(syscall.calls for syscall in seen.values())
    frequent = {name: syscall for name, syscall in seen.items() if syscall.calls >= _SEEN_OFTEN}
    if abs(missing) <= _STRAY_CALLS or (missing < 0 and not frequent):
        return seen
    if not frequent:
        return seen | {OTHER: Syscall(missing)}
    return seen | scaled(frequent, 1 + missing / sum(syscall.calls for syscall in frequent.values()))


def scaled(syscalls: dict[str, Syscall], factor: float) -> dict[str, Syscall]:
    return {name: Syscall(max(1, round(syscall.calls * factor))) for name, syscall in syscalls.items()}
