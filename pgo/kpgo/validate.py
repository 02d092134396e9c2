"""Measures both kernels on loads that training never saw, and runs every check."""

from dataclasses import dataclass

from klab import process
from klab.compare import Boots, Comparison, compare
from klab.kernel import Kernel
from klab.machines.base import Run
from klab.machines.emulator import Emulator
from klab.measure import paired_runs
from klab.metrics import CYCLES, INSTRUCTIONS
from klab.sample import Measurement
from klab.subject import Subject
from klab.workload import Job
from kpgo import checks
from kpgo.lto import changes_beside_lto
from kpgo.methods import METHODS
from kpgo.pipeline import Build
from kpgo.probes import entries, probed_functions, whole_guest_tracer
from kpgo.report import Boot, WorkloadResult
from kpgo.thunks import find_bypasses

# What a compiler can change.
METRICS = (INSTRUCTIONS, CYCLES, "taken_branches", "indirect_branches", "icache_misses")


@dataclass(frozen=True)
class Validation:
    workloads: list[WorkloadResult]
    checks: list[checks.Check]
    runs: dict[str, list[list[Run]]]  # for each workload, the baseline's and the optimized kernel's


def _totals(boot: Measurement) -> dict[str, int]:
    return {
        metric: round(value * boot.units) for metric, value in boot.medians(with_load_generator=True).items()
    }


def sample_pairs(runs: dict[str, list[list[Run]]]) -> dict[str, list[checks.Pair]]:
    return {job: [(a.sample(), b.sample()) for a, b in zip(*both, strict=True)] for job, both in runs.items()}


def sides_of(pairs: dict[str, list[checks.Pair]], jobs: list[Job]) -> dict[str, tuple[Boots, Boots]]:
    return {
        name: (
            [a.measurements[name] for a, _ in pairs[job.name]],
            [b.measurements[name] for _, b in pairs[job.name]],
        )
        for job in jobs
        for name in job.measurement_names
    }


def gains(
    before: Kernel, after: Kernel, emulator: Emulator, jobs: list[Job], seeds: int
) -> dict[str, Comparison]:
    runs = paired_runs(
        emulator, [Subject("one kernel", before), Subject("the other", after)], jobs, range(1, seeds + 1)
    )
    return compare(sides_of(sample_pairs(runs), jobs), only=METRICS, with_load_generator=True)


def validate(build: Build, emulator: Emulator, jobs: list[Job], trained: set[str], seeds: int) -> Validation:
    kernels, kbuild = (build.baseline, build.optimized), build.kbuild
    subjects = [Subject("the baseline", build.baseline), Subject("the optimized kernel", build.optimized)]
    runs = paired_runs(emulator, subjects, jobs, range(1, seeds + 1))
    pairs = sample_pairs(runs)
    tests = {name: job for job in jobs for name in job.measurement_names}
    sides = sides_of(pairs, jobs)
    comparisons = compare(sides, only=METRICS, with_load_generator=True)
    servers = compare(
        {name: sides[name] for name, job in tests.items() if job.kind == "server"}, only=METRICS
    )
    results = [
        WorkloadResult(
            name=name,
            trained=name in trained,
            load=job.load.description,
            unit=job.workload.unit,
            units=job.load.units,
            comparison=comparisons[name],
            boots=[
                Boot(seed, _totals(a), _totals(b))
                for seed, (a, b) in enumerate(zip(*sides[name], strict=True), 1)
            ],
            server=servers.get(name),
            same_load=len(job.workload.loads) < 2,
        )
        for name, job in tests.items()
    ]
    all_pairs = [pair for rows in pairs.values() for pair in rows]
    config = build.baseline.config()
    logs = list(map(process.log_text, [build.baseline.log, *sorted(build.optimized.folder.glob("*.log"))]))
    traces = paired_runs(whole_guest_tracer(emulator), subjects, jobs[:1], [1], "Counting calls under")
    before, after = (
        entries(kernel, run) for kernel, [run] in zip(kernels, traces[jobs[0].name], strict=True)
    )
    outcomes = [
        checks.is_faster(comparisons | {f"{name}'s server": own for name, own in servers.items()}, trained),
        checks.profile_fits(build.profile, build.matching, build.match, build.hot_share),
        checks.same_config(changes_beside_lto(config.values, build.optimized.config().values, kbuild)),
        checks.same_mitigations(all_pairs),
        checks.kaslr_is_on(config, all_pairs),
        checks.no_new_bypass(config, *(find_bypasses(kernel, kbuild.cache) for kernel in kernels)),
        checks.no_new_build_warning(*logs),
        checks.large_frames(*logs),
        checks.no_new_log_warning(all_pairs),
        checks.probes_fire(before, after, probed_functions(), METHODS[build.profile.method].keeps_probes),
        checks.inlined_away(before, after, probed_functions()),
    ]
    return Validation(sorted(results, key=lambda result: not result.trained), outcomes, runs)
