"""Makes profiles/*/mix.json again, by running each workload on this system. Needs root and perf.

usage: python benchmarks/mixes.py [WORKLOAD...]
"""

import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from kadvise.evidence import procfs
from kadvise.evidence.model import Recording, System
from kadvise.evidence.record import record_during
from kadvise.evidence.stored import write_recording
from klab.core.cache import Cache
from klab.core.resources import PROFILES
from klab.guest.subject import Subject
from klab.guest.workload import Job, load_job, workload_names
from klab.machines.hardware import DEFAULT_TIMEOUT_SECONDS
from klab.machines.host import Host
from klab.machines.measure import paired_runs

LOADS = 10  # enough CPU time for the kernel's tick-based accounting
_HARNESS = {"sh", "busybox", "chroot", "env", "timeout", "sleep"}


def with_recorded_loads(job: Job) -> Job:
    """After its start, the workload waits at a pipe, runs its loads, and waits again. Checked runs follow."""
    loads = f"for round in $(seq {1 if job.workload.tests else LOADS}); do sh -e /workload/run; done"
    pause = "read go </tmp/turn"
    script = f"{job.load.warm_up}\necho $$ >/tmp/shell\nmkfifo /tmp/turn\n{pause}\n{loads}\n{pause}\n"
    return replace(job, workload=structs.replace(job.workload, start=job.workload.start + script))


def subject_of(job: Job, root: Path) -> int:
    """The server's first process, or where there is none, the shell that will start the work."""
    inside = [int(p.name) for p in Path("/proc").glob("[0-9]*") if _is_same(p / "root/tmp", root / "tmp")]
    if job.kind == "server":
        return min(pid for pid in inside if procfs.program(pid) not in _HARNESS)
    shell = f"\t{(root / 'tmp/shell').read_text()}"
    return next(pid for pid in inside if f"\nNSpid:\t{pid}{shell}" in Path(f"/proc/{pid}/status").read_text())


def _is_same(path: Path, other: Path) -> bool:
    return os.access(path, os.F_OK) and path.samefile(other)


def record(job: Job, scratch: Path) -> Recording:
    host = Host(Cache.default(), DEFAULT_TIMEOUT_SECONDS)
    with ThreadPoolExecutor() as pool:
        run = pool.submit(paired_runs, host, [Subject("this system", None)], [with_recorded_loads(job)], [1])
        while not (turn := next(scratch.glob("*/root/tmp/turn"), None)):
            if run.done():
                run.result()
            time.sleep(0.1)

        def window(poll: object) -> None:
            turn.write_text("go\n")
            time.sleep(0.05)  # until the shell has closed the pipe
            with turn.open("w") as pipe:
                assert callable(poll)
                poll()
                pipe.write("go\n")

        recording = record_during(subject_of(job, turn.parents[1]), window)
        run.result()
    return recording


def save(job: Job, recording: Recording) -> None:
    """Stacks, facts and the system describe the recording machine's kernel, so they are left out."""
    seen = recording.workload
    if not (seen.syscalls and seen.cpu_seconds and seen.kernel_share):
        sys.exit(f"{job.name}: {' '.join(seen.notes)}")
    processor = recording.system.cpu
    where = "in a virtual machine" if processor and "hypervisor" in processor.flags else "on hardware"
    cpu = round(seen.cpu_seconds, 3)
    system = round(cpu * seen.kernel_share, 3)
    units, unit = (1, "run") if job.workload.tests else (LOADS * job.load.units, job.workload.unit)
    workload = structs.replace(
        seen,
        format="named",
        name=job.name,
        method=f"{job.load.description}. Syscalls and faults counted by perf; CPU time timed {where}.",
        programs=[name for name in seen.programs if name not in _HARNESS],
        elapsed_seconds=None,
        cpu_seconds=cpu,
        user_seconds=round(cpu - system, 3),
        system_seconds=system,
        bytes_per_read=round(seen.bytes_per_read or 0) or None,
        units=units,
        unit=unit,
        samples=None,
        facts=frozenset(),
        notes=["These rates are from a reference run. Use `kadvise record` for your own load and machine."],
    )
    write_recording(Recording(workload, System()), PROFILES / job.name / "mix.json")
    print(f"{job.name}: {workload.total_calls / units:.2f} syscalls per {unit}.", *seen.notes)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        os.environ["TMPDIR"] = folder  # where the sandbox puts its root
        for name in sys.argv[1:] or workload_names():
            job = load_job(name, "training")
            save(job, record(job, Path(folder)))
