"""Times `kpgo build` against the plain build in it, and a traced run against an untraced one.

usage: KLAB_CACHE=EMPTY_FOLDER python benchmarks/pipeline.py OUTPUT [KPGO_BUILD_OPTION...]

The clock's figures need an otherwise idle machine. Keep ccache off the PATH.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from klab.core.cache import Cache
from klab.guest.subject import Subject
from klab.guest.workload import load_job
from klab.kernel.built import Kernel
from klab.machines.emulator import Emulator
from klab.machines.qemu import NO_APIC_TIMER


def cpu_seconds(pid: int) -> float:
    """Of the process and of the children that it has waited for."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def time_kpgo(output: Path, options: list[str]) -> None:
    command = [str(Path(sys.executable).with_name("kpgo")), "build", "--workload=redis", *options]
    starts = []
    with subprocess.Popen([*command, f"--output={output}"], stderr=subprocess.PIPE, text=True) as kpgo:
        for line in kpgo.stderr or []:
            sys.stderr.write(line)
            if step := re.match(r"Step \d+ of \d+\. (.*)", line):
                starts.append((step[1], cpu_seconds(kpgo.pid), time.monotonic()))
        starts.append(("", cpu_seconds(kpgo.pid), time.monotonic()))
    if kpgo.returncode not in (0, 1):  # a kernel that failed a check has still been timed
        sys.exit(kpgo.returncode)
    steps = [(title, end[1] - cpu, end[2] - clock) for (title, cpu, clock), end in pairwise(starts)]
    print("Timed on this machine:\n   CPU s  clock s")
    for title, cpu, clock in steps:
        print(f"{cpu:8.0f} {clock:8.0f}  {title}")
    _, cpus, clocks = zip(*steps[:-1], strict=True)  # the first builds the baseline, and the last validates
    print(f"Before validation: {sum(cpus) / cpus[0]:.2f} plain builds of CPU time", end=", ")
    print(f"and {sum(clocks) / clocks[0]:.2f} by the clock")


def time_tracer(kernel: Kernel) -> None:
    """The same QEMU, boot line and load, with no plugin, with one that counts, and with one that traces."""
    job, subject, cache = load_job("redis", "training"), Subject("plain", kernel), Cache.default()
    for detail, boot in (None, (NO_APIC_TIMER,)), ("edges", ()):
        emulator = Emulator(cache, detail="edges" if detail else None, detail_with_load_generator=True)
        plan = emulator.plan(subject, job)
        guest = emulator.guest(replace(subject, boot=boot), job, "")
        with tempfile.TemporaryDirectory() as without, tempfile.TemporaryDirectory() as traced:
            started = time.monotonic()
            guest.boot(Path(without), [*emulator.arguments(), "-seed", "1"])
            bare = time.monotonic() - started
            plan.boot(Path(traced), 1)
            seconds = time.monotonic() - started - bare
        title = "traced" if detail else "counted"
        print(f"A {title} run of Redis: {seconds:.1f} s, or {seconds / bare:.2f} times {bare:.1f} s")


if __name__ == "__main__":
    time_kpgo(Path(sys.argv[1]), sys.argv[2:])
    time_tracer(Kernel(Path(sys.argv[1]).resolve() / "baseline"))
