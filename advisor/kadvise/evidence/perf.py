"""Running perf, and reading its data files through it."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from kadvise.evidence.formats.perf_script import read_perf_script
from kadvise.evidence.model import Activity
from klab.core.tools import PERF_ENVIRONMENT
from klab.errors import InputError

SCRIPT = ("perf", "script", "--no-inline", "--no-demangle", "--fields=+period")


def tool_environment() -> dict[str, str]:
    return os.environ | PERF_ENVIRONMENT


def complaint(stderr: str) -> str:
    """The line of a tool's output that best says why it failed."""
    lines = [line.strip() for line in stderr.splitlines()]
    return next(
        (line for line in lines if len(line) > len("Error:") and "traceevent" not in line), "no message"
    )


def read_perf_data(path: Path, arch: str) -> Activity:
    if not shutil.which("perf"):
        raise InputError("perf is needed to read perf.data", hint="on Debian: apt install linux-perf")
    data = ["--force", "--input", str(path.absolute())]  # --force: the file may be another user's
    header = subprocess.run(
        ["perf", "script", "--header-only", *data],
        capture_output=True,
        env=tool_environment(),
        errors="replace",
    )
    if recorded_on := re.search(r"^# arch : (\w+)", header.stdout, re.MULTILINE):
        arch = recorded_on[1]
    with (
        tempfile.TemporaryFile("w+", errors="replace") as stderr,
        subprocess.Popen(
            [*SCRIPT, *data],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
            env=tool_environment(),
            errors="replace",
        ) as perf,
    ):
        workload = read_perf_script(perf.stdout or (), arch)
        if perf.wait():
            stderr.seek(0)
            raise InputError(f"perf cannot read it: {complaint(stderr.read())}")
    workload.format = "perf-data"
    return workload
