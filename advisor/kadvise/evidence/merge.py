"""Merges several profiles into one workload, and several descriptions of a system into one."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec.structs import asdict, replace

from kadvise.evidence.model import Activity, Samples, System
from kadvise.evidence.syscalls import sum_known, sum_syscalls
from kadvise.evidence.traits import ALL_KERNEL

_COUNTERS = (
    "elapsed_seconds",
    "cpu_seconds",
    "user_seconds",
    "system_seconds",
    "page_faults",
    "context_switches",
)


def merge_workloads(workloads: Sequence[Activity]) -> Activity:
    """Profiles of one kind add up. A syscall table and a `perf stat` are taken to cover the same work."""
    if len(workloads) == 1:
        return workloads[0]
    notes = [note for workload in workloads for note in workload.notes]
    # Counts that come with their own CPU time have a true rate, which other counts or times would spoil.
    rated = [workload for workload in workloads if workload.syscalls and workload.cpu_seconds]
    counted = rated or workloads
    timed = [workload for workload in counted if workload.cpu_seconds] or counted
    merged = Activity(
        format="+".join(dict.fromkeys(workload.format for workload in workloads)),
        name=_joined("+", (workload.name for workload in workloads)),
        method=_joined(" ", (workload.method for workload in workloads)),
        programs=list(dict.fromkeys(program for workload in workloads for program in workload.programs)),
        syscalls=sum_syscalls(row for workload in counted for row in workload.syscalls.items()),
        bytes_per_read=max((w.bytes_per_read for w in workloads if w.bytes_per_read), default=None),
        facts=frozenset().union(*(workload.facts for workload in workloads)),
    )
    for counter in _COUNTERS:
        values = [getattr(workload, counter) for workload in timed]
        # A count that only some profiles have cannot be divided by the CPU time of all of them.
        if None not in values or not merged.cpu_seconds:
            setattr(merged, counter, sum_known(*values))
    if rated and any(w.syscalls or w.cpu_seconds for w in workloads if w not in rated):
        notes.append("Rates come only from the profiles that have both syscall counts and CPU time.")
    elif not rated and merged.syscalls and merged.cpu_seconds:
        notes.append("Rates assume that the syscall counts and the CPU time cover the same amount of work.")
    if sampled := [workload for workload in workloads if workload.samples and workload.samples.total]:
        # A handful of samples would get the weight of a whole profile.
        sampled = [w for w in sampled if w.samples and not w.samples.too_few] or sampled
        merged.samples = _merge_samples(sampled, merged.kernel_share)
    return replace(merged, notes=list(dict.fromkeys(notes)))


def beside_own(named: Activity, own: Sequence[Activity]) -> Activity:
    """The part of a built-in --workload to merge with the user's profiles, whose figures take precedence."""
    if any(workload.syscalls or workload.cpu_seconds for workload in own):
        note = f"The figures are from your profile alone; --workload {named.name} only says what runs."
        return Activity(named.format, named.name, programs=named.programs, facts=named.facts, notes=[note])
    # The user gave no syscall counts or CPU time: keep the built-in rates, but not the built-in kernel share.
    return replace(named, user_seconds=None, system_seconds=None) if own else named


def _joined(separator: str, texts: Iterable[str | None]) -> str | None:
    return separator.join(dict.fromkeys(filter(None, texts))) or None


def _merge_samples(workloads: list[Activity], kernel_share: float | None) -> Samples:
    """Sample weights have no common unit, so profiles are weighted by CPU time, or else equally."""
    times = [workload.cpu_seconds for workload in workloads if workload.cpu_seconds]
    weights = times if len(times) == len(workloads) else [1.0] * len(workloads)
    parts = [workload.samples for workload in workloads if workload.samples]
    stacks: dict[str, float] = defaultdict(float)
    inclusive: dict[str, float] = defaultdict(float)
    user: dict[str, float] = defaultdict(float)
    for samples, weight in zip(parts, weights, strict=True):
        scale = weight / samples.total
        if kernel_share and samples.kernel_share > ALL_KERNEL:
            scale *= kernel_share  # user space was not sampled
        for merged, part in ((stacks, samples.stacks), (inclusive, samples.inclusive), (user, samples.user)):
            for key, value in part.items():
                merged[key] += value * scale
    counts = [samples.count for samples in parts]
    return Samples(
        sum(weights),
        dict(stacks),
        flat=any(samples.flat for samples in parts),
        inclusive=dict(inclusive),
        user=dict(user),
        count=None if None in counts else sum_known(*counts),
        partial=any(samples.partial for samples in parts),
    )


def merge_systems(systems: Iterable[System]) -> System:
    """Where two say something of the same setting, the later one wins."""
    fields: dict[str, Any] = asdict(System())
    for system in systems:
        for name, value in asdict(system).items():
            if isinstance(value, dict | frozenset):
                fields[name] |= value
            elif isinstance(value, list):
                fields[name] += value
            elif value is not None:
                fields[name] = value
    return System(**fields)
