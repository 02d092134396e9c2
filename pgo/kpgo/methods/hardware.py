"""Profiles the kernel that a real machine already runs. It installs and reboots nothing."""

import os
import re
import shutil
import tempfile
from pathlib import Path

from klab.core import process, progress
from klab.errors import Error, InputError
from klab.machines.host import Host
from kpgo.methods import METHODS
from kpgo.methods.binary import ProfiledKernel, build_id_in
from kpgo.methods.function_lists import notes_of
from kpgo.methods.importing import from_counters_file, from_perf_script
from kpgo.methods.instrumented import COUNTERS_FILE, START, STOP, Instrumented
from kpgo.profile.compilers import llvm_of
from kpgo.profile.formats.perf_script import FIELDS
from kpgo.profile.model import Profile, Training

_BRANCHES_PER_SAMPLE = 500_009  # a prime, so that sampling does not fall into step with a loop

_DESCRIBE_CPU = """grep -m2 -E '^(vendor_id|flags)' /proc/cpuinfo
cd /sys/bus/event_source/devices && grep -sH '' cpu*/caps/branches cpu*/caps/pmu_name; :"""

# A remote shell gets no signal when ssh ends, so `watched` kills the command when stdin closes. It saves the
# exit status for the end, so that a load that fails still leaves a recording.
_WATCHED = """watched() {
	exec 3<&0
	setsid "$@" >&2 </dev/null 3<&- &
	child=$!
	{ read -r _ <&3 || kill -TERM -$child; } >/dev/null 2>&1 &
	wait $child && status=0 || status=$?
	kill $! 2>/dev/null || :
}
trap 'exit 1' HUP INT TERM PIPE
set -e"""

_COUNT = f"""{_WATCHED}
{START} || {{ echo "another training may be running; '{STOP}' ends it" >&2; exit 1; }}
trap '{STOP}' EXIT
watched sh -c "$1"
trap - EXIT
{STOP}
cat {COUNTERS_FILE}
exit $status"""

_SAMPLE = f"""{_WATCHED}
folder=$(mktemp -d -p "${{TMPDIR:-/var/tmp}}" kpgo.XXXXXX)
trap 'rm -rf "$folder"' EXIT
watched perf record -a -N -b -c {_BRANCHES_PER_SAMPLE} -e "$2" -o "$folder/data" -- sh -c "$1"
perf script -i "$folder/data" {" ".join(FIELDS)} ip,brstack
exit $status"""


def branch_event(cpu: str) -> str:
    """perf's event for the kernel's taken branches, from the lines that _DESCRIBE_CPU prints."""
    recorders = re.findall(r"^(cpu\w*)/caps/branches:[1-9]", cpu, re.MULTILINE)
    if "AuthenticAMD" in cpu and recorders and re.search(r"\b(brs|amd_lbr_v2)\b", cpu):
        return "cpu/event=0xc4/k"
    if "GenuineIntel" in cpu and recorders:
        if "cpu_core" in recorders:
            progress.note("On a hybrid CPU, only the performance cores are sampled")
            return "cpu_core/event=0xc4,umask=0x20/k"
        # The taken-branch event differs between Atom generations (PMU names that end in "mont").
        return "branches:k" if re.search(r"pmu_name:\w*mont", cpu) else "cpu/event=0xc4,umask=0x20/k"
    raise InputError(
        "the CPU records no branch stacks: that takes Intel's LBR, or BRS or LbrExtV2 from AMD's Zen 3 on",
        "a virtual machine seldom has them; a kernel from `kpgo instrument --method clang` or gcc needs none",
    )


def train_on(host: Host, kernel: ProfiledKernel, command: str, name: str, folder: Path) -> Profile:
    """Profiles the whole host while the command runs. After a failure, the recording stays in `folder`."""
    method = METHODS[kernel.method()]
    notes = process.output_of(host.shell("od -An -v -tx1 /sys/kernel/notes"))
    kernel.require_build_id(build_id_in(bytes.fromhex(notes)), f"the kernel of {host.describe()}")
    if process.output_of(host.shell("id -u")).strip() != "0":
        raise InputError(f"profiling a kernel needs root on {host.describe()}")
    if isinstance(method, Instrumented):
        notes_of(kernel.kernel)
        script, convert = host.shell(_COUNT, command), from_counters_file
    else:
        llvm_of(kernel.origin())
        convert = from_perf_script
        script = host.shell(_SAMPLE, command, branch_event(process.output_of(host.shell(_DESCRIBE_CPU))))
    scratch = Path(tempfile.mkdtemp(prefix="kpgo-recording-", dir=folder))
    recording, (remote_input, kept_open) = scratch / "recording", os.pipe()
    try:
        with progress.step(f"Training on {host.describe()}"):
            process.run(script, scratch / "log", stdin=Path(f"/dev/fd/{remote_input}"), stdout=recording)
        profile = convert(recording, kernel, Training(name, command, host.describe()))
    except Error as error:
        if recording.stat().st_size:
            error.hint = f"what was recorded is kept: kpgo import {recording} --kernel {kernel.vmlinux}"
        raise
    finally:
        os.close(kept_open)
        os.close(remote_input)
    shutil.rmtree(scratch)
    return kernel.with_own_probes(profile)
