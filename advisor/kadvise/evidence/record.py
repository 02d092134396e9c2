"""Records a process or a command, and the system that it runs on."""

import os
import shutil
import signal
import stat
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from kadvise.evidence import correction, observers, procfs
from kadvise.evidence.live import read_live_system
from kadvise.evidence.model import Activity, Recording
from kadvise.evidence.observers import Observation
from kadvise.evidence.redact import redacted
from kadvise.evidence.throttling import throttling_facts
from kadvise.evidence.traits import with_facts
from klab.core import process
from klab.errors import InputError

Window = Callable[[Callable[[], None]], object]

_POLL_SECONDS = 0.5
# Tracing which syscall is made costs far more than counting, so for a live service it stops after this many.
_MOST_NAMED = 50_000
_LEAST_SAMPLES = 50
_NOT_EXECUTED = 126
_SPARE_ATTEMPTS = 5  # retries for when a thread exits during attach, which leaves the pids unchanged
# Where the kernel takes a 32-bit program's syscalls, on x86 and on arm64.
_COMPAT_ENTRIES = [
    "do_fast_syscall_32",
    "do_int80_*",
    "*int80_emulation",
    "entry_*_compat*",
    "*el0_svc_compat",
]
_COMPAT_SHARE = 0.01


class _Perf:
    """Three perf processes that run together: stack samples, syscall names and event totals."""

    def __init__(self, stack: ExitStack, pids: Sequence[int], most_named: int | None = None) -> None:
        """perf gives up if a process ends while it attaches, so it is tried again on those that are left.

        It follows the children that they fork from then on.
        """
        spare_attempts = _SPARE_ATTEMPTS
        while True:
            with ExitStack() as attempt:
                self.stacks = attempt.enter_context(observers.sample_stacks(pids))
                self.names = attempt.enter_context(observers.name_syscalls(pids, most_named))
                self.totals = attempt.enter_context(observers.count_events(pids, not self.names.failure))
                left = list(filter(procfs.is_running, pids))
                spare_attempts -= len(left) == len(pids)
                lost_a_target = any(each.lost_its_target for each in (self.stacks, self.names, self.totals))
                if not (left and spare_attempts and lost_a_target):
                    stack.enter_context(attempt.pop_all())
                    return
            pids = left

    def complete(self, workload: Activity, runs_32_bit: bool) -> None:
        """Adds perf's results to the figures from /proc. Call it after the perf processes have ended."""
        names, totals, stacks = self.names.workload, self.totals.workload, self.stacks.workload
        if totals and totals.cpu_seconds:
            share = workload.kernel_share
            workload.cpu_seconds = totals.cpu_seconds
            if share is not None:
                workload.system_seconds = totals.cpu_seconds * share
                workload.user_seconds = totals.cpu_seconds * (1 - share)
            workload.page_faults = totals.page_faults
            if totals.context_switches is not None:
                workload.context_switches = totals.context_switches
        if stacks and stacks.samples:
            runs_32_bit |= stacks.samples.share(_COMPAT_ENTRIES) > _COMPAT_SHARE * stacks.samples.kernel_share
        if names and runs_32_bit:
            workload.notes.append(
                "Syscalls are left out: perf cannot name those of a 32-bit program. "
                "Add `strace -f -c` of the same work as a second profile."
            )
        elif names and totals:
            workload.syscalls = correction.fitted_to_total(names.syscalls, totals.total_calls)
            workload.method = "Syscalls counted by perf; CPU time timed on the recorded machine."
            if names.total_calls < 0.99 * workload.total_calls:
                workload.notes.append(
                    f"The syscall total is exact, and its mix is from {names.total_calls:,} calls, "
                    "so a rare syscall may be missing."
                )
        if stacks and stacks.samples:
            workload.programs = stacks.programs
            workload.notes += stacks.notes
            nanoseconds = _LEAST_SAMPLES * 1e9 / observers.SAMPLES_PER_SECOND
            correction.remove_perf_cost(workload, stacks.samples, nanoseconds)
        if self.totals.failure and names:
            workload.notes.append(f"Syscalls were not counted: {_explained(self.totals)}")
        if self.stacks.failure:
            workload.notes.append(f"No stacks: {_explained(self.stacks)}")


def _explained(observation: Observation) -> str:
    return f"{observation.failure}{', and perf needs root' if os.geteuid() else ''}"


def record_process(pid: int, seconds: float, *, strace: bool = False) -> Recording:
    """Watches a process and its descendants. Ctrl-C, or the end of the process, ends it early."""
    if not 0 < seconds < float("inf"):
        raise InputError("the duration must be more than 0 seconds")
    return record_during(pid, partial(_wait, pid, seconds), strace=strace, most_named=_MOST_NAMED)


def record_during(
    pid: int, window: Window, *, strace: bool = False, most_named: int | None = None
) -> Recording:
    """Records for as long as the function `window` runs.

    `window` gets a callback that reads /proc. It should call it now and then, in case the process exits.

    With `strace`, where perf cannot trace, the window runs a second time under strace.
    """
    if not procfs.is_running(pid):
        raise InputError(f"there is no running process {pid}")
    pids = [member for member in process.family(pid) if procfs.is_running(member)]
    programs, facts = list(dict.fromkeys(filter(None, map(procfs.program, pids)))), procfs.facts(pids)
    runs_32_bit = any(procfs.is_32_bit(Path(f"/proc/{member}/exe")) for member in pids)
    with ExitStack() as stack:
        perf = _Perf(stack, pids, most_named)
        throttling = stack.enter_context(_throttling(pid))
        usage = _usage_during(pid, window)
    workload = _accounted(usage, programs, facts | throttling)
    perf.complete(workload, runs_32_bit)
    if not perf.names.workload and strace:
        _add_traced_window(workload, usage, pid, window)
    elif not perf.names.workload:
        workload.notes.append(
            f"Syscalls were not counted: {_explained(perf.names)} "
            "(--strace counts them without perf, but slows the process and may interrupt a blocked call)."
        )
    if not workload.cpu_seconds or workload.cpu_seconds < 0.01 * usage["elapsed"]:
        workload.notes.append("The process was nearly idle. Record it under its real load.")
    return _recording(workload)


@contextmanager
def _throttling(pid: int) -> Iterator[set[str]]:
    """Yields a set, which gets the trait if the process runs out of its CPU quota during the block."""
    found: set[str] = set()
    before = procfs.cpu_stats(pid)
    yield found
    for path, counters in procfs.cpu_stats(pid).items():
        found |= throttling_facts(counters - before.get(path, counters))


def _wait(pid: int, seconds: float, poll: Callable[[], None]) -> None:
    deadline = time.monotonic() + seconds
    with suppress(KeyboardInterrupt):
        while (left := deadline - time.monotonic()) > 0 and procfs.is_running(pid):
            time.sleep(min(left, _POLL_SECONDS))
            poll()


def _usage_during(pid: int, window: Window) -> dict[str, float]:
    first = procfs.counters(process.family(pid)) | {"elapsed": time.monotonic()}
    last = dict(first)

    def poll() -> None:
        now = procfs.counters(process.family(pid))
        if procfs.is_running(pid):
            last.update(now, elapsed=time.monotonic())

    window(poll)
    poll()
    usage = {name: max(0, last[name] - first[name]) for name in first}
    # /proc adds an exited child's faults and times to its parent's, but not its context switches.
    if usage["faults of ended children"]:
        del usage["switches"]
    return usage


def _add_traced_window(workload: Activity, untraced: Mapping[str, float], pid: int, window: Window) -> None:
    """Runs `window` again under strace, and scales the syscall counts to the work of the untraced run."""
    with observers.strace_syscalls(process.family(pid)) as observation:
        traced = {} if observation.failure else _usage_during(pid, window)
    if not _add_straced(workload, observation):
        return
    reads_and_writes = [usage.get("syscr", 0) + usage.get("syscw", 0) for usage in (untraced, traced)]
    if reads_and_writes[1] >= 0.05 * workload.total_calls > 0:
        factor, measure = reads_and_writes[0] / reads_and_writes[1], "reads and writes"
    elif traced.get("user") and untraced.get("user"):
        factor, measure = untraced["user"] / traced["user"], "user time, which gives too low a rate"
    else:
        factor, measure = untraced["elapsed"] / (traced["elapsed"] or 1), "elapsed time"
    workload.syscalls = correction.scaled(workload.syscalls, factor)
    workload.notes.append(
        f"Syscalls are from a second window under strace, scaled to the first by {measure}."
    )


def _add_straced(workload: Activity, observation: Observation) -> bool:
    if not observation.workload:
        workload.notes.append(f"Syscalls were not counted, by perf or by strace: {observation.failure}")
        return False
    workload.syscalls = observation.workload.syscalls
    workload.method = "Syscalls counted by strace; CPU time timed on the recorded machine."
    return True


def record_command(argv: Sequence[str]) -> tuple[Recording, int]:
    """Runs a command once, on our own standard streams. Returns its exit status too, as a shell gives it."""
    if not argv or not (program := shutil.which(argv[0])):
        raise InputError(f"cannot run {argv[0] if argv else ''!r}: there is no such program")
    with ExitStack() as stack:
        pid, release = stack.enter_context(_held(program, argv))
        facts = procfs.facts([pid])
        perf = _Perf(stack, [pid])
        straced = None
        if (
            perf.names.failure
            and os.geteuid()
            and Path(program).stat().st_mode & (stat.S_ISUID | stat.S_ISGID)
        ):
            straced = Observation(failure="under strace, the command would not gain its privileges")
        elif perf.names.failure:
            straced = stack.enter_context(observers.strace_syscalls([pid]))
        throttling = stack.enter_context(_throttling(os.getpid()))  # the command is in our cgroup
        status, usage = _run(pid, release)
    workload = _accounted(usage, [Path(argv[0]).name], facts | throttling)
    perf.complete(workload, procfs.is_32_bit(Path(program)))
    if straced and _add_straced(workload, straced):
        correction.remove_strace_cost(workload)
    if status:
        workload.notes.append(f"The command failed with status {status}, so this may not be its usual work.")
    return _recording(workload), status


@contextmanager
def _held(program: str, argv: Sequence[str]) -> Iterator[tuple[int, Callable[[], object]]]:
    """A child that runs the command once it is released, so that observers can attach first."""
    gate, opener = os.pipe()
    if not (pid := os.fork()):
        try:
            os.close(opener)
            observers.let_parent_trace()
            for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would keep that
                signal.signal(number, signal.SIG_DFL)
            if os.read(gate, 1):
                os.execv(program, list(argv))
        finally:
            os._exit(_NOT_EXECUTED)
    try:
        yield pid, lambda: os.write(opener, b"\n")
    finally:
        os.close(gate)
        os.close(opener)
        with suppress(ChildProcessError):
            os.waitpid(pid, 0)


def _in_foreground() -> bool:
    with suppress(OSError), Path("/dev/tty").open("rb") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


@contextmanager
def _interrupts_go_to(pid: int) -> Iterator[None]:
    """The command decides whether SIGINT ends it. A terminal's Ctrl-C has reached it already."""

    def forward(number: int, _: object) -> None:
        if not _in_foreground():
            os.kill(pid, number)

    previous = signal.signal(signal.SIGINT, forward)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def _run(pid: int, release: Callable[[], object]) -> tuple[int, dict[str, float]]:
    before, start = procfs.counters([pid]), time.monotonic()
    with _interrupts_go_to(pid):
        release()
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    elapsed = time.monotonic() - start
    io = procfs.io_counters(pid)
    _, status, rusage = os.wait4(pid, 0)
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code, {
        "elapsed": elapsed,
        "user": rusage.ru_utime,
        "system": rusage.ru_stime,
        "faults": rusage.ru_minflt + rusage.ru_majflt - before["faults"],
        "switches": rusage.ru_nvcsw + rusage.ru_nivcsw,
        **io,
    }


def _accounted(usage: Mapping[str, float], programs: list[str], facts: frozenset[str]) -> Activity:
    return Activity(
        "recording",
        method="CPU time timed on the recorded machine.",
        programs=programs,
        elapsed_seconds=usage["elapsed"],
        cpu_seconds=usage["user"] + usage["system"],
        user_seconds=usage["user"],
        system_seconds=usage["system"],
        page_faults=round(usage["faults"]),
        context_switches=round(usage["switches"]) if "switches" in usage else None,
        bytes_per_read=usage["rchar"] / usage["syscr"] if usage.get("rchar") and usage.get("syscr") else None,
        facts=facts,
    )


def _recording(workload: Activity) -> Recording:
    return Recording(with_facts(workload), redacted(read_live_system()))
