"""Builds a live patch against an optimized kernel's headers package, and runs Redis under it.

usage: python benchmarks/live_patch.py OUTPUT

OUTPUT has the debs of `kpgo package`, for a config with LIVEPATCH. Exits with 1 unless the patch completes
its transition, runs for each of Redis's sends, and denies what it should.
"""

import re
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import msgspec

from klab.core import process
from klab.core.cache import Cache
from klab.guest.subject import Subject
from klab.guest.workload import load_job
from klab.kernel.built import Kernel
from klab.machines.base import RECORDING
from klab.machines.emulator import Emulator

SOURCE = Path(__file__).with_name("live-patch") / "patch.c"
_APPLY = "insmod {}; while grep -q 1 /sys/kernel/livepatch/patch/transition; do sleep 1; done"
_REPORT = """{
    echo "calls $(cat /sys/module/patch/parameters/calls)"
    ln -s "$(which redis-cli)" /tmp/mute; /tmp/mute ping; redis-cli ping
} >/tmp/seen 2>&1 || :"""


def build_patch(output: Path, folder: Path) -> Path:
    [headers] = output.glob("linux-headers-*.deb")
    process.output_of(["dpkg-deb", "--extract", headers, folder / "headers"])
    [tree] = folder.glob("headers/usr/src/linux-headers-*")
    shutil.copy(SOURCE, folder)
    (folder / "Kbuild").write_text("obj-m := patch.o\n")
    process.output_of(["make", "-C", tree, f"M={folder}", "modules"])
    return folder / "patch.ko"


def main(output: Path) -> int:
    redis, kernel = load_job("redis"), Subject("the optimized kernel", Kernel(output / "optimized"))
    with tempfile.TemporaryDirectory() as scratch:
        patch = build_patch(output, Path(scratch))
        job = replace(redis, workload=msgspec.structs.replace(redis.workload, carry=[str(patch)]))
        run = Emulator(Cache.default()).record(kernel, job, _APPLY.format(patch), _REPORT, "/tmp/seen")
    seen = (run / RECORDING).read_text()
    calls = int(re.findall(r"calls (\d+)", seen)[0])
    denied, allowed = seen.count("Operation not permitted"), seen.count("PONG")
    print(f"Counted in the emulator: the patch ran {calls:,} times for {job.load.units:,} requests")
    print(f"It denied {denied} send of the client that it should deny, and allowed {allowed} of another")
    # The client and the server each send once for a request.
    return calls < 2 * job.load.units or (denied, allowed) != (1, 1)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve()))
