"""Boots kernels side by side."""

import os
import random
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace

from klab.core import progress
from klab.guest.subject import Subject
from klab.guest.workload import Job
from klab.machines.base import Machine, Run
from klab.machines.occasion import occasion_for

_OTHER_SEEDS = 1_000_000


def paired_runs(
    machine: Machine,
    subjects: Sequence[Subject],
    jobs: Sequence[Job],
    seeds: Sequence[int],
    title: str = "Measuring",
) -> dict[str, list[list[Run]]]:
    """For each job, and for each subject, a run on each seed."""
    plans = {(job.name, n): machine.plan(subject, job) for job in jobs for n, subject in enumerate(subjects)}
    # A kernel that is compared with itself gets different seeds, or the emulator would give identical runs.
    unnamed = [replace(subject, name="") for subject in subjects]
    offsets = [_OTHER_SEEDS * unnamed[:n].count(subject) for n, subject in enumerate(unnamed)]
    whole = {"plans": [plan.recipe for plan in plans.values()], "seeds": list(seeds)}
    orders = list(zip(seeds, balanced_orders(len(subjects), len(seeds)), strict=True))
    boots = [(job.name, n, seed) for job in jobs for seed, order in orders for n in order]
    runs: dict[tuple[str, int, int], Run] = {}
    with (
        occasion_for(machine, whole) as occasion,
        progress.step(f"{title} {', '.join(job.name for job in jobs)}") as show,
    ):

        def run(boot: tuple[str, int, int]) -> None:
            name, n, seed = boot
            runs[boot] = plans[name, n].run(machine.cache, seed + offsets[n], occasion.name)
            occasion.require_same_host()
            show(f"{len(runs)} of {len(boots)} runs")

        _each_until_failure(run, boots, (os.process_cpu_count() or 1) if machine.repeatable else 1)
    return {
        job.name: [[runs[job.name, n, seed] for seed in seeds] for n in range(len(subjects))] for job in jobs
    }


def _each_until_failure[Item](work: Callable[[Item], None], items: Sequence[Item], at_once: int) -> None:
    """Starts an item only when an earlier one has succeeded, so that a hung kernel is waited for once."""
    if at_once == 1:  # stay in the main thread, so that a machine can clean up after Ctrl-C
        for item in items:
            work(item)
        return
    running: set[Future[None]] = set()
    with ThreadPoolExecutor(at_once) as pool:
        for item in items:
            if len(running) == at_once:
                finished, running = wait(running, return_when=FIRST_COMPLETED)
                for future in finished:
                    future.result()
            running.add(pool.submit(work, item))
        for future in running:
            future.result()


def balanced_orders(subjects: int, rounds: int) -> list[list[int]]:
    """Each round's boot order. Every subject goes first equally often, so that drift favours none."""
    shuffled = random.Random(rounds).sample(range(rounds), rounds)
    return [[(turn + n) % subjects for n in range(subjects)] for turn in shuffled]
