"""Attaches BPF programs to both kernels of a build, as security tools do, and runs Redis under them.

usage: python benchmarks/attachments.py OUTPUT

OUTPUT comes from `kpgo build --config benchmarks/security.config --base tinyconfig`. It needs bpftool and
libbpf-dev. Exits with 1 unless each program fires, and denies, as on the baseline.
"""

import re
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec

from klab.core import process
from klab.core.cache import Cache
from klab.guest.subject import Subject
from klab.guest.workload import load_job
from klab.kernel.built import Kernel
from klab.kernel.toolchain import Toolchain
from klab.machines.base import RECORDING
from klab.machines.emulator import Emulator

SOURCES = Path(__file__).with_suffix("")
COUNTERS = (
    "kprobe_write",
    "kprobe_lookup_fast",
    "fentry_file_permission",
    "fmod_ret_sendmsg",
    "lsm_permission",
)
_TOLERANCE = 0.02
# The programs deny by the name of the process. Under its own name, the same command must work.
_REPORT = """{
    bpftool map dump name programs.bss
    for name in mute deaf; do ln -s "$(which redis-cli)" /tmp/$name; done
    /tmp/mute ping; /tmp/deaf ping; echo "deaf ends with $?"; redis-cli ping
} >/tmp/seen 2>&1 || :"""


def compile_into(folder: Path) -> None:
    for_bpf = [Toolchain.llvm().compiler, "-O2", "-g", "--target=bpf", "-I/usr/include/x86_64-linux-gnu"]
    process.output_of([*for_bpf, "-c", "-o", folder / "programs.o", SOURCES / "programs.bpf.c"])
    process.output_of(["gcc", "-O2", "-o", folder / "attach", SOURCES / "attach.c", "-lbpf"])


def observed(folder: Path, kernel: Kernel) -> dict[str, int]:
    redis = load_job("redis")
    programs = redis.workload.programs | {"bpftool": "bpftool", f"{folder}/attach": ""}
    workload = msgspec.structs.replace(redis.workload, programs=programs, carry=[f"{folder}/programs.o"])
    job, start = replace(redis, workload=workload), f"{folder}/attach {folder}/programs.o"
    run = Emulator(Cache.default()).record(Subject("the kernel", kernel), job, start, _REPORT, "/tmp/seen")
    seen = (run / RECORDING).read_text()
    counts = dict(re.findall(r'"(\w+)": (\d+)', seen))
    return {name: int(counts.get(name, 0)) for name in COUNTERS} | {
        "sends denied by fmod_ret": seen.count("Operation not permitted"),
        "clients stopped by the LSM program": len(re.findall(r"deaf ends with [1-9]", seen)),
        "sends allowed": seen.count("PONG"),
    }


def main(output: Path) -> int:
    kernels = [Kernel(output / side) for side in ("baseline", "optimized")]
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as pool:
        compile_into(Path(scratch))
        before, after = pool.map(partial(observed, Path(scratch)), kernels)
    for name in before:
        print(f"{name:40} {before[name]:9,} {after[name]:9,}")
    faults = [name for name, n in before.items() if not n or abs(after[name] / n - 1) > _TOLERANCE]
    print(f"Counted in the emulator. Faults: {', '.join(faults) or 'none'}")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve()))
