"""What each method gains, counted in the emulator on benchmarks/reference.config.

usage: python benchmarks/methods.py OUTPUT EXPERIMENT [METHOD | SERVER... | FRAGMENT_FOR_6.1]

  gains       trained on Redis, against a plain build, on the training loads
  untrained   the same kernel under LEBench, which it was not trained on
  servers     each of the APSys'14 paper's servers, on a kernel that GCC built for it
  releases    how much of a GCC profile from Linux 6.1 matches Linux 6.12
"""

import subprocess
import sys
from pathlib import Path

import msgspec
from twice import METRICS, REFERENCE, print_comparison

from klab.analysis.compare import Boots, Verdict, compare
from klab.core.cache import Cache
from klab.guest.metrics import CYCLES, INSTRUCTIONS
from klab.guest.subject import Subject
from klab.guest.workload import load_job
from klab.kernel.build import build_kernel
from klab.kernel.built import Kernel
from klab.kernel.default_source import newest_source
from klab.kernel.kbuild import Kbuild
from klab.kernel.source import open_source
from klab.kernel.toolchain import Toolchain
from klab.machines.emulator import Emulator
from klab.machines.measure import paired_runs
from kpgo.report.model import BuildReport

SEEDS = range(1, 4)
SERVERS = ("apache", "nginx", "mysql", "postgresql", "redis", "memcached")


def kpgo(*arguments: str | Path, config: str | Path = REFERENCE) -> None:
    """A kernel that fails validation still has figures."""
    command = [Path(sys.executable).with_name("kpgo"), *arguments, "--config", config, "--base=tinyconfig"]
    if (status := subprocess.run(command, stdout=sys.stderr).returncode) > 1:
        sys.exit(status)


def build(output: Path, *arguments: str | Path) -> tuple[BuildReport, Kernel, Kernel]:
    kpgo("build", *arguments, f"--seeds={len(SEEDS)}", "--output", output)
    report = msgspec.json.decode((output / "report.json").read_bytes(), type=BuildReport)
    print(f"{output.name}: {'passed' if report.passed else 'REJECTED'}; {report.profile_match:.1%} matches")
    return (
        report,
        Kernel(output / "baseline"),
        Kernel(output / ("optimized" if report.passed else "rejected")),
    )


def for_redis(output: Path, method: str) -> tuple[Kernel, Kernel]:
    """The plain kernel, and the optimized one."""
    _, baseline, optimized = build(output / method, "--workload=redis", f"--method={method}")
    cache = Cache.default()
    toolchain = Toolchain("gcc") if method == "gcc" else Toolchain.llvm()
    kbuild = Kbuild(open_source(newest_source(), cache), toolchain, cache)
    return build_kernel(kbuild, baseline.folder / "config", "a plain kernel"), optimized


def measured(kernels: tuple[Kernel, Kernel], name: str) -> dict[str, tuple[Boots, Boots]]:
    subjects = [Subject("plain", kernels[0]), Subject("optimized", kernels[1])]
    job = load_job(name, "training")
    runs = paired_runs(Emulator(Cache.default()), subjects, [job], SEEDS)[job.name]
    before, after = ([run.sample().measurements for run in side] for side in runs)
    return {test: ([m[test] for m in before], [m[test] for m in after]) for test in job.measurement_names}


def gains(output: Path, method: str) -> None:
    kernels = for_redis(output, method)
    sides = measured(kernels, "redis") | measured(kernels, "nginx")
    for whose, whole in ("with its load generator", True), ("alone", False):
        for name, comparison in compare(sides, only=METRICS, with_load_generator=whole).items():
            print_comparison(f"{name}, {whose}", comparison)


def untrained(output: Path, method: str) -> None:
    comparisons = compare(measured(for_redis(output, method), "lebench"), only=(CYCLES, INSTRUCTIONS))
    for test, comparison in comparisons.items():
        print(f"{test:18}", *(f"{m} {d.change:+7.1%} {d.verdict:13}" for m, d in comparison.metrics.items()))
    slower = [
        test
        for test, c in comparisons.items()
        if any(d.verdict == Verdict.SLOWER for d in c.metrics.values())
    ]
    print(f"slower: {', '.join(slower) or 'none'}")


def servers(output: Path, *names: str) -> None:
    for name in names or SERVERS:
        [result] = build(output / name, f"--workload={name}", f"--validate={name}", "--method=gcc")[
            0
        ].workloads
        for whose, comparison in ("with its load generator", result.comparison), ("alone", result.server):
            assert comparison
            print_comparison(whose, comparison)


def releases(output: Path, config: str = str(REFERENCE)) -> None:
    profile, old = output / "6.1.kpgo", "--source=/usr/src/linux-source-6.1.tar.xz"
    kpgo("train", "--method=gcc", "--workload=redis", old, "--output", profile, "--force", config=config)
    [redis, *_] = build(output / "releases", "--profile", profile)[0].workloads
    print(f"Redis's kernel instructions: {redis.comparison.metrics[INSTRUCTIONS].change:+.1%}")


if __name__ == "__main__":
    folder, experiment, *rest = sys.argv[1:]
    globals()[experiment](Path(folder).resolve(), *rest)
