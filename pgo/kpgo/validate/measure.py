"""Measures the kernels on loads that training never saw, and runs every check."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from klab.analysis.compare import Boots, Comparison, compare
from klab.core import process
from klab.guest.metrics import CYCLES, INSTRUCTIONS
from klab.guest.sample import Measurement
from klab.guest.subject import Subject
from klab.kernel.built import Kernel
from klab.kernel.symbols import function_bytes
from klab.machines.base import Run
from klab.machines.measure import paired_runs
from kpgo.methods.lto import changes_beside_lto
from kpgo.methods.trials import Trial
from kpgo.validate import checks
from kpgo.validate import probes as probe_checks
from kpgo.validate.candidate import Candidate
from kpgo.validate.interfaces import interface_checks
from kpgo.validate.results import Boot, WorkloadResult
from kpgo.validate.thunks import find_bypasses

# The metrics that a compiler can change.
METRICS = (INSTRUCTIONS, CYCLES, "taken_branches", "indirect_branches", "icache_misses")


@dataclass(frozen=True)
class Validation:
    workloads: list[WorkloadResult]
    checks: list[checks.Check]
    kernels: list[Kernel]  # the baseline, the optimized kernel, and any others
    runs: dict[str, list[list[Run]]]  # trial name -> the runs of each kernel in `kernels`
    boots: dict[str, list[Boots]]  # measurement name -> the boots of each kernel in `kernels`

    def gain(self, before: Kernel, after: Kernel) -> dict[str, Comparison]:
        sides = _sides(self.boots, self.kernels.index(before), self.kernels.index(after))
        return compare(sides, only=METRICS, with_load_generator=True)


def seeds_of(trial: Trial, seeds: int) -> range:
    """A run on virtio devices depends on the host's timing, so it gets twice as many boots."""
    return range(1, seeds * (1 if trial.machine.repeatable else 2) + 1)


def _sides(boots: Mapping[str, Sequence[Boots]], before: int, after: int) -> dict[str, tuple[Boots, Boots]]:
    return {name: (sides[before], sides[after]) for name, sides in boots.items()}


def _totals(boot: Measurement) -> dict[str, int]:
    return {
        metric: round(value * boot.units) for metric, value in boot.medians(with_load_generator=True).items()
    }


def _runs(trials: Sequence[Trial], subjects: Sequence[Subject], seeds: int) -> dict[str, list[list[Run]]]:
    runs: dict[str, list[list[Run]]] = {}
    for machine, group in groupby(sorted(trials, key=lambda t: t.machine.describe()), lambda t: t.machine):
        alike = list(group)
        title = "Measuring" if machine.repeatable else "Measuring on virtio"
        found = paired_runs(machine, subjects, [t.job for t in alike], seeds_of(alike[0], seeds), title)
        runs |= {trial.name: found[trial.job.name] for trial in alike}
    return runs


def validate(
    build: Candidate, trials: Sequence[Trial], trained: set[str], seeds: int, others: Sequence[Kernel] = ()
) -> Validation:
    """`others` are measured beside the two kernels, and not checked."""
    kernels, kbuild = (build.baseline, build.optimized), build.kbuild
    subjects = [Subject("the baseline", build.baseline), Subject("the optimized kernel", build.optimized)]
    runs = _runs(trials, [*subjects, *(Subject(kernel.release, kernel) for kernel in others)], seeds)
    samples = {name: [[run.sample() for run in side] for side in sides] for name, sides in runs.items()}
    tests = {trial.title(test): (trial, test) for trial in trials for test in trial.job.measurement_names}
    boots: dict[str, list[Boots]] = {
        name: [[sample.measurements[test] for sample in side] for side in samples[trial.name]]
        for name, (trial, test) in tests.items()
    }
    sides = _sides(boots, 0, 1)
    comparisons = compare(sides, only=METRICS, with_load_generator=True)
    with_load_generator = [
        n for n, (t, _) in tests.items() if t.job.kind == "server" and not t.machine.hardware.net
    ]
    servers = compare({name: sides[name] for name in with_load_generator}, only=METRICS)
    results = [
        WorkloadResult(
            name=name,
            trained=name in trained,
            load=trial.job.describe_load(trial.machine.hardware.disk),
            unit=trial.job.workload.unit,
            units=trial.job.load.units,
            comparison=comparisons[name],
            boots=[
                Boot(seed, _totals(a), _totals(b))
                for seed, (a, b) in enumerate(zip(*sides[name], strict=True), 1)
            ],
            server=servers.get(name),
            same_load=len(trial.job.workload.loads) < 2,
            hardware=trial.machine.hardware.describe(),
        )
        for name, (trial, _) in tests.items()
    ]
    all_pairs = [pair for before, after, *_ in samples.values() for pair in zip(before, after, strict=True)]
    config = build.baseline.config()
    logs = [process.log_text(kernel.log) for kernel in kernels]
    entered = probe_checks.count_entries(trials, kernels, build.kept.names)
    outcomes = [
        checks.is_faster(comparisons | {f"{name}'s server": own for name, own in servers.items()}, trained),
        checks.profile_fits(build.profile, build.matching, build.match, build.hot_share),
        checks.same_config(changes_beside_lto(config.values, build.optimized.config().values, kbuild)),
        *interface_checks(*kernels),
        checks.same_mitigations(all_pairs),
        checks.kaslr_is_on(config, all_pairs),
        checks.no_new_bypass(config, *(find_bypasses(kernel, kbuild.cache) for kernel in kernels)),
        checks.no_new_build_warning(*logs),
        checks.large_frames(config, *logs),
        checks.code_size(*map(function_bytes, kernels)),
        checks.no_new_log_warning(all_pairs),
        probe_checks.probes_fire(entered, build.kept.names),
        probe_checks.kept_whole(build.kept, *kernels, kbuild.cache),
        probe_checks.inlined_away(entered, build.kept.names),
        probe_checks.safe_to_live_patch(*kernels, kbuild.cache),
    ]
    return Validation(
        sorted(results, key=lambda r: not r.trained), outcomes, [*kernels, *others], runs, boots
    )
