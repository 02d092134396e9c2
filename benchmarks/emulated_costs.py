"""Makes the [emulated] table at the end of rules.toml again.

usage: python benchmarks/emulated_costs.py

Each source prices one operation: what a remedy saves there, less what the operations priced before explain.
nginx and the other servers are left out, so that they can test the result.
"""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from kadvise.advice.advisor import Advisor
from kadvise.advice.estimate import operation_count
from kadvise.advice.verify import Experiment, verify_rules
from kadvise.evidence.stored import named_workload
from kadvise.rules.model import SEVERITIES
from klab.analysis.bench import Bench
from klab.analysis.compare import compare
from klab.core.cache import Cache
from klab.core.resources import RULES
from klab.guest.metrics import CYCLES, INSTRUCTIONS
from klab.guest.subject import Subject
from klab.guest.workload import Job, load_job, with_tests
from klab.kernel.builder import Builder
from klab.machines.emulator import Emulator

CONFIG = Path(__file__).with_name("causes.config")
SEEDS = {"lebench": 4, "redis": 6, "apache": 4}  # most of the figures rest on Redis
LAYOUT_LUCK = 0.005  # what moved code still changes without its misses: return thunks go by address
TABLE = "[emulated.cycles]\n"

# The operation that each test prices, and the operations in one of its samples.
TESTS = {
    "getpid": ("syscall", {"syscall": 1}),
    "futex": ("context-switch", {"context-switch": 2, "syscall": 3}),
    "fork": ("fork", {"fork": 1, "syscall": 1}),
    "small-page-fault": ("page-fault", {"page-fault": 1}),
}
SERVERS = {"redis": "transfer", "apache": "open"}


def saved_cycles(bench: Bench, trial: Experiment) -> dict[str, float]:
    """By workload or test. Nothing is priced that does not stand out from the noise."""
    before, after = (result.boots() for result in bench.measure(trial.subjects))
    rebuilt = trial.subjects[0].kernel != trial.subjects[1].kernel
    if rebuilt:
        # A rebuild moves all code, and the misses that this gains or loses are luck, not the rule's cost.
        for boot in (boot for side in (before, after) for boots in side.values() for boot in boots):
            for by_address in "icache_misses", "mispredictions":
                boot.windows.pop(by_address, None)
    saved = {}
    for name in before:
        metrics = compare({name: (before[name], after[name])}, only=[CYCLES, INSTRUCTIONS])[name].metrics
        is_real = any(d.high < 0 and d.change < -LAYOUT_LUCK * rebuilt for d in metrics.values())
        saved[name] = (metrics[CYCLES].before - metrics[CYCLES].after) * is_real
    return saved


def rule_of(trial: Experiment) -> str:
    """A remedy that several rules share counts for the gravest."""
    return min((found.rule for found in trial.findings), key=lambda rule: SEVERITIES.index(rule.severity)).id


def main() -> None:
    builder, advisor = Builder(Cache.default(), base="tinyconfig"), Advisor()
    cycles: dict[str, dict[str, int]] = defaultdict(dict)

    def bench(jobs: list[Job]) -> Bench:
        return Bench(Emulator(builder.cache), jobs, SEEDS[jobs[0].name], builder)

    def price(trial: Experiment, saved: float, operation: str, per_unit: Mapping[str, float]) -> None:
        priced = cycles[rule_of(trial)]
        explained = sum(each * per_unit.get(other, 0) for other, each in priced.items())
        if (each := round((saved - explained) / per_unit[operation])) > 0:
            priced[operation] = each

    servers = {server: bench([load_job(server)]) for server in SERVERS}
    microbenchmarks = bench(with_tests([load_job("lebench")], list(TESTS)))
    for trial in verify_rules(advisor, servers["redis"], CONFIG, Subject("", None), [], rebuild=True).trials:
        if not trial.measured:
            continue
        for test, saved in saved_cycles(microbenchmarks, trial).items():
            price(trial, saved, *TESTS[test])
        for server, operation in SERVERS.items():
            mix = named_workload(server)
            counts = {
                name: operation_count(kind, mix) or 0 for name, kind in advisor.rules.operations.items()
            }
            per_unit = {name: count / (mix.units or 1) for name, count in counts.items()}
            price(trial, saved_cycles(servers[server], trial)[server], operation, per_unit)
    lines = [
        f"{rule} = {{ {', '.join(f'{operation} = {each}' for operation, each in costs.items())} }}\n"
        for rule, costs in sorted(cycles.items())
        if costs
    ]
    RULES.write_text(RULES.read_text().partition(TABLE)[0] + TABLE + "".join(lines))
    print(*lines, sep="", end="")


if __name__ == "__main__":
    main()
