"""Profiles the kernel that a real machine already runs. It installs and reboots nothing."""

import re
import tempfile
from pathlib import Path

from klab import process, progress
from klab.errors import InputError, VerdictError
from klab.machines.host import Host
from kpgo.binary import ProfiledKernel, build_id_in
from kpgo.formats.perf_script import FIELDS
from kpgo.importing import from_perf_script
from kpgo.methods import METHODS
from kpgo.methods.instrumented import COUNTERS_FILE, START, STOP, Instrumented
from kpgo.profile import Profile, Training

_BRANCHES_PER_SAMPLE = 500_009  # a prime, so that no loop keeps step with it

_DESCRIBE_CPU = """grep -m2 -E '^(vendor_id|flags)' /proc/cpuinfo
cd /sys/bus/event_source/devices && grep -sH '' cpu*/caps/branches cpu*/caps/pmu_name; :"""

_COUNT = f"""set -e
{START} || {{ echo "another training may be running; '{STOP}' ends it" >&2; exit 1; }}
trap '{STOP}' EXIT
trap 'exit 1' HUP INT TERM PIPE
sh -c "$1" >&2
trap - EXIT
{STOP}
cat {COUNTERS_FILE}"""

_SAMPLE = f"""set -e
folder=$(mktemp -d -p "${{TMPDIR:-/var/tmp}}" kpgo.XXXXXX)
trap 'rm -rf "$folder"' EXIT
trap 'exit 1' HUP INT TERM PIPE
perf record -a -N -b -c {_BRANCHES_PER_SAMPLE} -e "$2" -o "$folder/data" -- sh -c "$1" >&2
perf script -i "$folder/data" {" ".join(FIELDS)} ip,brstack"""


def branch_event(cpu: str) -> str:
    """perf's event for the kernel's taken branches, from the lines that _DESCRIBE_CPU prints."""
    recorders = re.findall(r"^(cpu\w*)/caps/branches:[1-9]", cpu, re.MULTILINE)
    if "AuthenticAMD" in cpu and recorders and re.search(r"\b(brs|amd_lbr_v2)\b", cpu):
        return "cpu/event=0xc4/k"
    if "GenuineIntel" in cpu and recorders:
        if "cpu_core" in recorders:  # a hybrid CPU: its performance cores
            return "cpu_core/event=0xc4,umask=0x20/k"
        # Atom cores, whose names end in "mont", differ in this event from one to the next.
        return "branches:k" if re.search(r"pmu_name:\w*mont", cpu) else "cpu/event=0xc4,umask=0x20/k"
    raise InputError(
        "the CPU records no branch stacks: that takes Intel's LBR, or BRS or LbrExtV2 from AMD's Zen 3 on",
        "a virtual machine seldom has them; a kernel from `kpgo instrument --method clang` or gcc needs none",
    )


def train_on(host: Host, kernel: ProfiledKernel, command: str, name: str) -> Profile:
    """Of all that the machine does while the shell command runs there."""
    method = METHODS[kernel.method()]
    notes = process.output_of(host.shell("od -An -v -tx1 /sys/kernel/notes"))
    kernel.require_build_id(build_id_in(bytes.fromhex(notes)), f"the kernel of {host.describe()}")
    if process.output_of(host.shell("id -u")).strip() != "0":
        raise InputError(f"profiling a kernel needs root on {host.describe()}")
    if isinstance(method, Instrumented):
        script = host.shell(_COUNT, command)
    else:
        script = host.shell(_SAMPLE, command, branch_event(process.output_of(host.shell(_DESCRIBE_CPU))))
    training = Training(name, command, host.describe())
    with tempfile.TemporaryDirectory() as scratch:
        recording = Path(scratch, "recording")
        with progress.step(f"Training on {host.describe()}"):
            process.run(script, Path(scratch, "log"), stdout=recording)
        if not isinstance(method, Instrumented):
            return from_perf_script(recording, kernel, training)
        profile = method.profile_of(recording.read_bytes(), kernel.kernel, kernel.origin(), training)
    if not profile.weight:
        raise VerdictError("the profile is empty: no counter moved")
    return profile
