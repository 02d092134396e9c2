"""perf and strace, attached to running processes for as long as a `with` block lasts."""

import ctypes
import errno
import os
import shutil
import signal
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

from kadvise.evidence.formats.perf_script import read_perf_script
from kadvise.evidence.formats.perf_stat import read_perf_stat
from kadvise.evidence.formats.tables import read_strace
from kadvise.evidence.model import Activity, Syscall
from kadvise.evidence.perf import SCRIPT, complaint, tool_environment
from kadvise.evidence.syscalls import name_of_number
from klab.errors import InputError

SAMPLES_PER_SECOND = 999
_READY = "kadvise-ready"
# With --pid and a command, perf attaches to the pids, starts the command, and stops when the command ends.
# This command ends when its stdin closes, so perf cannot outlive us.
_WINDOW = ("--", "sh", "-c", f"echo {_READY} >&2; read -r _; true")
_PR_SET_PTRACER = 0x59616D61


@dataclass
class Observation:
    """Filled in when the block ends, unless `failure` says why there is nothing."""

    workload: Activity | None = None
    failure: str | None = None

    @property
    def lost_its_target(self) -> bool:
        return os.strerror(errno.ESRCH) in (self.failure or "")


def _spawn(command: Sequence[str], **streams: Any) -> subprocess.Popen[str]:
    # Its own session shields the tool from Ctrl-C, so an interrupted recording still has its results.
    return subprocess.Popen(
        command, env=tool_environment(), errors="replace", start_new_session=True, **streams
    )


def _failure(stderr: IO[str] | None, ready: Callable[[str], bool]) -> str | None:
    """Waits until the tool is attached, or has given up."""
    said = []
    for line in stderr or ():
        if ready(line):
            return None
        said.append(line)
    return complaint("".join(said))


def _until(most: int | None, lines: Iterable[str], stop: Callable[[], None]) -> Iterator[str]:
    yield from islice(lines, most)
    stop()
    yield from lines  # what was already under way


@contextmanager
def _perf(
    arguments: Sequence[str],
    pids: Sequence[int],
    parse: Callable[[Iterable[str], str], Activity],
    decoder: Sequence[str] = (),
    most_lines: int | None = None,
) -> Iterator[Observation]:
    """Output is reduced as it arrives, so nothing goes to disk however long the recording."""
    if not shutil.which("perf"):
        yield Observation(failure="perf is not installed")
        return
    pipe = subprocess.PIPE
    command = ["perf", *arguments, "--pid", ",".join(map(str, pids)), *_WINDOW]
    with ExitStack() as stack:
        perf = last = stack.enter_context(_spawn(command, stdin=pipe, stdout=pipe, stderr=pipe))
        assert perf.stdin and perf.stdout and perf.stderr
        if decoder:
            last = stack.enter_context(
                _spawn(decoder, stdin=perf.stdout, stdout=pipe, stderr=subprocess.DEVNULL)
            )
            perf.stdout.close()
        lines = _until(most_lines, last.stdout or (), perf.stdin.close)
        result = stack.enter_context(ThreadPoolExecutor(1)).submit(parse, lines, os.uname().machine)
        with perf.stdin:
            observation = Observation(failure=_failure(perf.stderr, lambda line: _READY in line))
            yield observation
        said = perf.stderr.read()
        if observation.failure:
            return
        try:
            workload = result.result()
        except InputError as error:
            observation.failure = str(error)
            return
        if last.wait() > 0:
            observation.failure = complaint(said)
        else:
            observation.workload = workload


def count_events(pids: Sequence[int], with_syscalls: bool) -> AbstractContextManager[Observation]:
    """Exact totals, kept by the kernel."""
    events = "task-clock,page-faults,context-switches" + ",raw_syscalls:sys_enter" * with_syscalls
    read = partial(read_perf_stat, of_processes=True)
    return _perf(["stat", "-x,", "--log-fd=1", "-e", events], pids, read)


def sample_stacks(pids: Sequence[int]) -> AbstractContextManager[Observation]:
    options = ["-e", "cpu-clock", "-F", str(SAMPLES_PER_SECOND), "-g", "--kernel-callchains"]
    return _perf(["record", "-o", "-", *options], pids, read_perf_script, [*SCRIPT, "-i", "-"])


@contextmanager
def name_syscalls(pids: Sequence[int], most_calls: int | None) -> Iterator[Observation]:
    """When the reader falls behind, the kernel drops events; the workload never waits.

    `perf trace` is not used: it wakes its reader for every event, which can cost ten times as much.
    """
    decoder = ["nice", "perf", "script", "--fields=trace:trace", "-i", "-"]
    options = ["-e", "raw_syscalls:sys_enter", "-c", "1"]
    with _perf(["record", "-o", "-", *options], pids, _count_numbers, decoder, most_calls) as observation:
        if "event syntax error" in (observation.failure or ""):  # perf's words for an unreadable tracefs
            observation.failure = "tracepoints cannot be read"
        yield observation


def _count_numbers(lines: Iterable[str], arch: str) -> Activity:
    starts = Counter(line.partition(" (")[0] for line in lines)  # "NR 1 (arguments)"
    numbers = {start.rpartition(" ")[2]: calls for start, calls in starts.items()}
    syscalls = {name_of_number(int(n), arch): Syscall(calls) for n, calls in numbers.items() if n.isdecimal()}
    return Activity("recording", syscalls=syscalls)


@contextmanager
def strace_syscalls(pids: Sequence[int]) -> Iterator[Observation]:
    if not (shutil.which("strace") and shutil.which("setpriv")):
        yield Observation(failure="strace is not installed")
        return
    with tempfile.TemporaryDirectory() as scratch:
        table = Path(scratch, "table")
        tied_to_us = ["setpriv", "--pdeathsig", "TERM", "--"]
        command = [*tied_to_us, "strace", "-f", "-c", "-o", str(table), *(f"-p{pid}" for pid in pids)]
        with (
            _spawn(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE) as strace,
            ThreadPoolExecutor(1) as pool,
        ):
            try:
                observation = Observation(failure=_failure(strace.stderr, lambda line: " attached" in line))
                # strace announces every child, and a full pipe would stop it and the workload with it.
                pool.submit(_failure, strace.stderr, lambda line: False)
                yield observation
            finally:
                strace.send_signal(signal.SIGINT)
        if not observation.failure:
            observation.workload = read_strace(table.read_text().splitlines(), "")


def let_parent_trace() -> None:
    """Under Yama, a process may otherwise be traced only by its ancestors, which strace is not."""
    ctypes.CDLL(None).prctl(_PR_SET_PTRACER, *map(ctypes.c_ulong, (os.getppid(), 0, 0, 0)))
