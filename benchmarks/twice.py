"""Builds a plain kernel, the peer and ours from one source and config, and counts them side by side.

Exits with 1 unless ours saves twice the peer's kernel instructions on each workload that was trained.
"""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from peer import build_peer

from klab.analysis.compare import Comparison, compare
from klab.core.cache import Cache
from klab.core.steps import execute
from klab.guest.metrics import CYCLES, INSTRUCTIONS, METRIC_TITLES
from klab.guest.subject import Subject
from klab.guest.workload import Job, load_job
from klab.kernel.built import Kernel
from klab.kernel.config import read_config
from klab.kernel.configure import configure
from klab.kernel.default_source import newest_source
from klab.kernel.kbuild import Kbuild
from klab.kernel.source import open_source
from klab.kernel.symbols import function_bytes
from klab.kernel.toolchain import Toolchain
from klab.machines.emulator import ICACHE_KIB, Emulator
from klab.machines.measure import paired_runs
from kpgo.layout.tracing import Tracing
from kpgo.methods import METHODS
from kpgo.methods.trials import Trial
from kpgo.pipeline.planner import Planner
from kpgo.pipeline.request import DEFAULT_METHOD

REFERENCE = Path(__file__).with_name("reference.config")
METRICS = (INSTRUCTIONS, CYCLES, "taken_branches", "icache_misses")


def build_all(
    fragment: Path, jobs: Sequence[Job], quick: bool, size_limit: bool, with_peer: bool
) -> dict[str, Kernel]:
    cache = Cache.default()
    kbuild, emulator = (
        Kbuild(open_source(newest_source(), cache), Toolchain.llvm(), cache),
        Emulator(cache),
    )
    needed = [symbol for job in jobs for symbol in job.options]
    config = configure(kbuild, read_config(fragment), "tinyconfig", also_needed=needed).path
    trials = [Trial(job, emulator, 1 / len(jobs)) for job in jobs]
    planner, tracing = Planner(METHODS[DEFAULT_METHOD], kbuild, config), Tracing([] if quick else trials)
    step = planner.optimize(planner.train(trials), tracing, size_limit=size_limit).candidate
    ours = execute(step)[step]
    peer = {"peer": build_peer(kbuild, config, jobs)} if with_peer else {}
    return {"plain": ours.baseline, **peer, "ours": ours.optimized}


def print_comparison(title: str, comparison: Comparison) -> None:
    changes = (
        f"{METRIC_TITLES[metric]} {d.change:+.1%} ({d.low:+.1%} to {d.high:+.1%})"
        for metric, d in comparison.metrics.items()
    )
    share, whole = comparison.kernel_share, comparison.all_instructions_change
    print(f"  {title}:", *changes, f"kernel's share {share:.0%}; with user space {whole:+.1%}", sep="\n    ")


@click.command(help=__doc__)
@click.option("--config", type=Path, default=REFERENCE, help="Laid over tinyconfig.")
@click.option("--train", "trained", multiple=True, default=["redis"], help="Several get equal weights.")
@click.option("--measure", multiple=True, default=["redis", "nginx"])
@click.option("--load", type=click.Choice(["training", "validation"]), default="training")
@click.option("--seeds", type=click.IntRange(min=2), default=3)
@click.option("--cpu", default="", help="For measuring only, as is --icache-kib.")
@click.option("--icache-kib", type=click.Choice([8, 16, 32, 64, 128]), default=ICACHE_KIB)
@click.option("--quick", is_flag=True, help="Ours without its layout.")
@click.option("--size-limit/--no-size-limit", default=True)
@click.option("--peer/--no-peer", default=True)
def main(**options: Any) -> None:
    training = [load_job(name, "training") for name in options["trained"]]
    kernels = build_all(options["config"], training, options["quick"], options["size_limit"], options["peer"])
    emulator = replace(Emulator(Cache.default()), cpu=options["cpu"], icache_kib=options["icache_kib"])
    jobs = [load_job(name, options["load"]) for name in options["measure"]]
    subjects = [Subject(name, kernel) for name, kernel in kernels.items()]
    runs = paired_runs(emulator, subjects, jobs, range(1, options["seeds"] + 1))
    boots = {
        test: {
            name: [run.sample().measurements[test] for run in side]
            for name, side in zip(kernels, runs[job.name], strict=True)
        }
        for job in jobs
        for test in job.measurement_names
    }
    print(f"Counted in the emulator, over the whole guest, with cycles modelled: {emulator.describe()}")
    for name, kernel in kernels.items():
        print(f"{name}: function sizes {function_bytes(kernel) / function_bytes(kernels['plain']) - 1:+.1%}")
    pairs = (
        [("plain", "peer"), ("plain", "ours"), ("peer", "ours")] if options["peer"] else [("plain", "ours")]
    )
    short = False
    for test, sides in boots.items():
        results = {
            (a, b): compare({test: (sides[a], sides[b])}, only=METRICS, with_load_generator=True)[test]
            for a, b in pairs
        }
        ours = results["plain", "ours"].metrics[INSTRUCTIONS]
        role = "trained" if test in options["trained"] else "untrained"
        print(f"{test}, {role}: {ours.before:,.0f} kernel instructions in the plain kernel")
        for (a, b), comparison in results.items():
            print_comparison(f"{b} against {a}", comparison)
        if options["peer"] and (peer := results["plain", "peer"].metrics[INSTRUCTIONS].change) < 0:
            print(f"  ours saves {ours.change / peer:.2f} times the peer's instructions")
            short |= role == "trained" and ours.change / peer < 2
    sys.exit(short)


if __name__ == "__main__":
    main()
