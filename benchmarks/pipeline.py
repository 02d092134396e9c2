"""Times `kpgo build` against the plain build in it, and a traced run against an untraced one.

usage: KLAB_CACHE=EMPTY_FOLDER python benchmarks/pipeline.py OUTPUT [KPGO_BUILD_OPTION...]

Keep the machine otherwise idle. If ccache is on the PATH, give it an empty CCACHE_DIR.
"""

import re
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from klab.core.cache import Cache
from klab.guest.subject import Subject
from klab.guest.workload import load_job
from klab.kernel.built import Kernel
from klab.machines.emulator import Emulator
from klab.machines.qemu import NO_APIC_TIMER


def time_kpgo(output: Path, options: list[str]) -> None:
    command = [str(Path(sys.executable).with_name("kpgo")), "build", "--workload=redis", *options]
    started, reached, plain = time.monotonic(), dict[str, float](), 0
    with subprocess.Popen([*command, f"--output={output}"], stderr=subprocess.PIPE, text=True) as kpgo:
        for line in kpgo.stderr or []:
            sys.stderr.write(line)
            reached.setdefault(line.partition(" ")[0], time.monotonic() - started)
            if done := re.match(r"Building the baseline: done in (\d+) s", line):
                plain = int(done[1])
    if kpgo.returncode or not plain:
        sys.exit(kpgo.returncode or "the baseline was cached already")
    print(f"Timed on this machine: a plain build takes {plain} s")
    for step, title in (
        ("Tracing", "the first optimized kernel, as with --quick"),
        ("Measuring", "validation"),
    ):
        if step in reached:
            print(f"  up to {title}: {reached[step]:.0f} s, or {reached[step] / plain:.2f} plain builds")
    print(f"  validation: {time.monotonic() - started - reached['Measuring']:.0f} s")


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
