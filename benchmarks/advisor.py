"""Times the kadvise command on one config, on 1,000, and on large folded-stack files.

Usage: python benchmarks/advisor.py CONFIG
"""

import os
import random
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import click

from klab.core.textfile import read_text
from klab.kernel.config import read_config

KADVISE = Path(sysconfig.get_path("scripts")) / "kadvise"
MEGABYTE = 1_000_000
_RULE_FUNCTIONS = ["__check_object_size", "try_charge_memcg", "audit_filter_syscall"]


class Usage(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    peak_megabytes: float


def measure(*arguments: str | Path) -> Usage:
    start = time.perf_counter()
    with subprocess.Popen([KADVISE, "check", *arguments], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise click.ClickException("kadvise failed")
    wall = time.perf_counter() - start
    return Usage(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / MEGABYTE)


def write_configs(config: Path, folder: Path, count: int) -> list[Path]:
    """Copies that each turn other options off, so that no two are alike."""
    text = read_text(config)
    enabled = [symbol for symbol, value in read_config(config).values.items() if value == "y"]
    chance = random.Random(1)
    paths = [folder / f"config-{number}" for number in range(count)]
    for path in paths:
        changed = chance.sample(enabled, min(20, len(enabled)))
        path.write_text(text + "".join(f"\n# CONFIG_{symbol} is not set" for symbol in changed))
    return paths


def stack_shapes() -> dict[str, Callable[[], str]]:
    """Each makes one line of folded stacks, in a shape that is hard for the reader in its own way."""
    pick = random.Random(1).choices
    functions = [*_RULE_FUNCTIONS, *(f"kernel_function_{number}" for number in range(30_000))]

    def frames(count: int, mark: str = "") -> str:
        return f"{mark};".join(pick(functions, k=count)) + mark

    return {
        "distinct, marked": lambda: f"server;main;serve;{frames(12, '_[k]')} 3\n",
        "distinct, unmarked": lambda: f"server;main;serve;do_syscall_64;{frames(12)} 3\n",
        "deep user stacks": lambda: f"server;main;{frames(100)};do_syscall_64;vfs_read 1\n",
        "short lines": lambda: f"server;main;{frames(1, '_[k]')} 1\n",
    }


def write_stacks(path: Path, megabytes: int, line: Callable[[], str]) -> None:
    with path.open("w") as file:
        size = 0
        while size < megabytes * MEGABYTE:
            size += file.write(line())


def report(case: str, usage: Usage, target: str) -> None:
    wall, cpu, peak = usage
    click.echo(f"{case:<28}{wall:7.2f} s wall{cpu:7.2f} s CPU{peak:6.0f} MB peak   target: {target}")


@click.command(help=__doc__)
@click.argument("config", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--configs", default=1000, show_default=True)
@click.option("--megabytes", default=200, show_default=True)
def main(config: Path, configs: int, megabytes: int) -> None:
    click.echo(f"Timed on this machine: {os.cpu_count()} CPUs, Python {sys.version.split()[0]}")
    runs = [measure(config) for _ in range(11)]
    report("one config, median of 11", Usage(*map(statistics.median, zip(*runs, strict=True))), "0.3 s")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        report(f"{configs:,} configs", measure(*write_configs(config, folder, configs)), "15 s for 1,000")
        stacks = folder / "stacks.folded"
        for shape, line in stack_shapes().items():
            write_stacks(stacks, megabytes, line)
            usage = measure(config, "--profile", stacks)
            report(f"{megabytes} MB, {shape}", usage, "20 s, 300 MB for 200 MB")


if __name__ == "__main__":
    main()
