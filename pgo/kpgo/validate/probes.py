"""Checks that probes still fire, and lists the inlined functions on which a probe may miss calls."""

from collections import Counter
from collections.abc import Mapping, Sequence, Set

from klab.core.cache import Cache
from klab.guest.subject import Subject
from klab.kernel.built import Kernel
from klab.kernel.symbols import source_name
from klab.machines.measure import paired_runs
from kpgo.methods.trials import Trial
from kpgo.probes.entries import entries
from kpgo.probes.inlined import inlined_copies
from kpgo.probes.inventory import inventories
from kpgo.probes.kept import Kept
from kpgo.validate.audit import damage_to
from kpgo.validate.checks import Check

INLINED_LIST = "inlined-functions"

_FEWEST_ENTRIES = 100
_MOST_BOOTS = 3
_INLINED_HEADING = """\
# A kprobe, ftrace hook or live patch on one of these functions misses the calls that were inlined.
# After each name come the functions that hold a copy of it. `kpgo build --keep-probes FILE` keeps it whole.
"""

Entries = tuple[Counter[str], Counter[str]]  # in the baseline, and in the optimized kernel


def count_entries(trials: Sequence[Trial], kernels: Sequence[Kernel], kept: Set[str]) -> dict[str, Entries]:
    """Races and timers move some counts from boot to boot, so an apparent loss gets more boots."""
    counted, subjects = (
        {},
        list(map(Subject, ("the baseline", "the optimized kernel"), kernels, strict=False)),
    )
    for trial in trials:
        before, after = counted[trial.name] = Counter[str](), Counter[str]()
        for seed in range(1, _MOST_BOOTS + 1):
            tracer = trial.machine.tracing(load_generator=True)
            runs = paired_runs(tracer, subjects, [trial.job], [seed], "Counting calls under")[trial.job.name]
            for total, kernel, [run] in zip((before, after), kernels, runs, strict=True):
                total += entries(kernel, run)
            if kept.isdisjoint(_silenced(before, after)):
                break
    return counted


def _silenced(before: Counter[str], after: Counter[str]) -> dict[str, str]:
    """Functions whose entry count fell by over half. A smaller drop may come from different batching."""
    return {
        name: f"{name}: entered {count:,} times in the baseline, and {after[name]:,} now"
        for name, count in before.most_common()
        if count >= _FEWEST_ENTRIES and after[name] < count / 2
    }


def probes_fire(counted: Mapping[str, Entries], kept: Set[str]) -> Check:
    if silenced := [
        f"{line}, under {workload}"
        for workload, sides in counted.items()
        for name, line in _silenced(*sides).items()
        if name in kept
    ]:
        return Check("probes", "failed", "security and tracing tools would miss calls", silenced)
    ran = {name for before, _ in counted.values() for name in kept if before[name] >= _FEWEST_ENTRIES}
    if not ran:
        return Check("probes", "not-applicable", "the workloads run no function that is kept for probes")
    before = sum(counts[name] for counts, _ in counted.values() for name in ran)
    after = sum(counts[name] for _, counts in counted.values() for name in ran)
    return Check(
        "probes",
        "passed",
        f"the {len(ran)} kept functions that run under {', '.join(counted)} are entered "
        f"{after / before:.0%} as often as in the baseline",
    )


def kept_whole(kept: Kept, baseline: Kernel, optimized: Kernel, cache: Cache) -> Check:
    if damage := damage_to(kept, baseline, optimized, cache):
        return Check("kept functions", "failed", "functions that probes attach to were changed", damage)
    summary = f"none of {len(kept.names):,} was inlined, or lost its name, entries, arguments or result"
    if kept.absent:
        summary += f"; the baseline has no function for {len(kept.absent)} of --keep-probes"
    return Check("kept functions", "noted" if kept.absent else "passed", summary, list(kept.absent))


def inlined_away(counted: Mapping[str, Entries], kept: Set[str]) -> Check:
    silenced: dict[str, str] = {}
    for sides in counted.values():
        silenced = _silenced(*sides) | silenced
    if others := sorted(line for name, line in silenced.items() if name not in kept):
        summary = f"a probe on one of {len(others)} other functions would miss most of its calls"
        return Check("inlined away", "noted", f"{summary}; profile/{INLINED_LIST} has all copies", others)
    return Check("inlined away", "passed", "every other function is still entered")


def safe_to_live_patch(baseline: Kernel, optimized: Kernel, cache: Cache) -> Check:
    if not optimized.config().enabled("LIVEPATCH"):
        return Check("live patching", "not-applicable", "the config has no CONFIG_LIVEPATCH")
    before, after = (
        {
            source_name(function.symbol)
            for binary in inventories(kernel, cache).values()
            for function in binary.functions
            if ".cold" in function.symbol
        }
        for kernel in (baseline, optimized)
    )
    if split := sorted(after - before):
        summary = "a live patch would not wait for a task that sleeps in the cold part of these functions"
        return Check("live patching", "failed", summary, split)
    return Check("live patching", "passed", "no function has a cold part that the baseline lacks")


def inlined_functions(baseline: Kernel, optimized: Kernel, cache: Cache) -> str:
    """The text of INLINED_LIST: functions that the baseline has out of line, and where they were inlined."""
    before = {source_name(f.symbol) for b in inventories(baseline, cache).values() for f in b.functions}
    holders: dict[str, set[str]] = {}
    for copies in inlined_copies(optimized, cache).values():
        for name in copies.keys() & before:
            holders.setdefault(name, set()).update(copy.holder for copy in copies[name])
    lines = (f"{name}: {' '.join(sorted(holders[name]))}\n" for name in sorted(holders))
    return _INLINED_HEADING + "".join(lines)
