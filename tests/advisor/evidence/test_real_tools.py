"""Reads what the real tracers write, and records real processes."""

import os
import platform
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest

from kadvise.evidence.profiles import read_profile
from kadvise.evidence.record import record_command, record_process
from kadvise.evidence.stored import write_recording
from klab.errors import InputError


def copy_bytes(count):
    return ["dd", "if=/dev/zero", "of=/dev/null", "bs=1", f"count={count}", "status=none"]


# Without a table's header, a command that keeps exactly one CPU busy cannot be told from that CPU.
MOSTLY_ASLEEP = ["sh", "-c", 'sleep 0.1; exec "$@"', "sh", *copy_bytes(50_000)]


def perf_may_trace():
    probe = ["perf", "stat", "-e", "raw_syscalls:sys_enter", "true"]
    return shutil.which("perf") and subprocess.run(probe, capture_output=True).returncode == 0


SUMMARIES = [["-I", "20", "--summary", *layout] for layout in ([], ["-x,"], ["-j"])]
needs_perf = pytest.mark.skipif(not perf_may_trace(), reason="perf may not use tracepoints here")


def run(*command):
    return subprocess.run(command, capture_output=True, check=True).stdout


@pytest.fixture
def without_perf(tmp_path, monkeypatch):
    for tool in ("strace", "setpriv", "dd", "sh"):
        (tmp_path / tool).symlink_to(shutil.which(tool))
    monkeypatch.setenv("PATH", str(tmp_path))


@pytest.fixture
def busy_child():
    """A shell that only waits, so the work is seen only by following its descendants."""
    allow_tracing = "import ctypes; ctypes.CDLL(None).prctl(0x59616d61, ctypes.c_ulong(-1), 0, 0, 0)"
    work = f"{allow_tracing}\nimport os\nfd = os.open('/dev/zero', 0)\n"
    work += "parent = os.getppid()\nprint(flush=True)\n"
    work += "while os.getppid() == parent: os.read(fd, 100)"
    with subprocess.Popen(
        ["sh", "-c", '"$0" -c "$1"; true', sys.executable, work], stdout=subprocess.PIPE
    ) as shell:
        shell.stdout.readline()
        yield shell
        shell.kill()


@pytest.mark.parametrize(
    "options", [["-c"], ["-C", "-f"], ["-c", "-w"], ["-c", "-U", "name,errors,max-time,calls"]]
)
def test_strace(tmp_path, options):
    run("strace", *options, "-o", tmp_path / "out", *copy_bytes(100))
    workload = read_profile(tmp_path / "out")
    assert (workload.format, workload.calls(["write"]), workload.notes) == ("strace-c", 100, [])


def test_ltrace_is_refused(tmp_path):
    run("ltrace", "-c", "-o", tmp_path / "out", *copy_bytes(3))
    with pytest.raises(InputError, match="`ltrace -c`"):
        read_profile(tmp_path / "out")


@needs_perf
@pytest.mark.parametrize("tool", [["trace", "-s"], ["record", "-N", "-e", "raw_syscalls:sys_enter"]])
def test_perf_syscalls(tmp_path, tool):
    run("perf", *tool, "-o", tmp_path / "out", "--", *copy_bytes(100))
    assert read_profile(tmp_path / "out").calls(["write"]) == 100


@needs_perf
@pytest.mark.parametrize("layout", [[], ["-x,"], ["-j"], ["-r", "2"], ["-I", "20"], *SUMMARIES])
def test_perf_stat(tmp_path, layout):
    events = "task-clock,task-clock:u,faults,faults:u,syscalls:sys_enter_write,syscalls:sys_enter_write"
    run("perf", "stat", *layout, "-e", events, "-o", tmp_path / "out", "--", *MOSTLY_ASLEEP)
    workload = read_profile(tmp_path / "out")
    assert workload.calls(["write"]) == 50_000
    assert 0.002 < workload.cpu_seconds < 2
    assert 20 < workload.page_faults < 1000


@needs_perf
@pytest.mark.parametrize("layout", [[], ["-x,"], ["-j"], ["-A", "-x,"], ["--per-core", "-x,"], ["-I", "300"]])
def test_perf_stat_of_whole_cpus(tmp_path, layout):
    run("perf", "stat", "-a", *layout, "-o", tmp_path / "out", "--", "sleep", "0.5")
    workload = read_profile(tmp_path / "out")
    assert (workload.cpu_seconds, workload.context_switches > 0) == (None, True)


@needs_perf
@pytest.mark.parametrize("options", [["-g"], ["-c", "500000"]])
def test_perf_data_agrees_with_perf_report(tmp_path, options):
    data, report, script = tmp_path / "perf.data", tmp_path / "report", tmp_path / "script"
    run("perf", "record", "-N", "-e", "cpu-clock", *options, "-o", data, "--", *copy_bytes(200_000))
    report.write_bytes(run("perf", "report", "--stdio", "-i", data))
    script.write_bytes(run("perf", "script", "-i", data))
    ours = read_profile(data)
    assert (ours.format, ours.programs[0], ours.samples.flat) == ("perf-data", "dd", "-g" not in options)
    assert ours.kernel_share > 0.1
    for theirs in (read_profile(report).samples, read_profile(script).samples):
        assert ours.kernel_share == pytest.approx(theirs.kernel_share, abs=0.01)
        assert ours.samples.share(["vfs_read"]) == pytest.approx(theirs.share(["vfs_read"]), abs=0.01)


@needs_perf
def test_damaged_perf_data(tmp_path):
    (tmp_path / "perf.data").write_bytes(b"PERFILE2" + bytes(200))
    with pytest.raises(InputError, match="perf cannot read it"):
        read_profile(tmp_path / "perf.data")


@needs_perf
def test_command_is_recorded_without_perfs_own_cost():
    recording, status = record_command(copy_bytes(300_000))
    workload = recording.workload
    assert status == 0
    assert workload.calls(["write"]) == pytest.approx(300_000, rel=0.01)
    assert workload.samples.share(["perf_*"]) == 0 < workload.samples.share(["vfs_*"])
    assert any("is subtracted" in note for note in workload.notes)


@needs_perf
def test_process_is_recorded_with_its_descendants(busy_child):
    workload = record_process(busy_child.pid, 1).workload
    assert busy_child.poll() is None
    assert workload.calls(["read"]) == pytest.approx(workload.total_calls / 2, rel=0.05)
    assert workload.bytes_per_read == pytest.approx(100, rel=0.01)


@needs_perf
@pytest.mark.parametrize(
    "start",
    [
        "os.fork() or os._exit(work() or 0)",
        "threading.Thread(target=work).start()",
    ],
)
def test_a_server_whose_workers_come_and_go_is_recorded(start):
    server = f"""import os, signal, threading, time
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
def work():
    for _ in range(500): os.getppid()
    time.sleep(0.02)
print(flush=True)
while True:
    {start}
    time.sleep(0.004)
"""
    with subprocess.Popen([sys.executable, "-c", server], stdout=subprocess.PIPE) as running:
        try:
            running.stdout.readline()
            time.sleep(0.1)
            workload = record_process(running.pid, 2).workload
        finally:
            running.kill()
    assert workload.calls(["getppid"]) > 0.5 * workload.total_calls, workload.notes
    assert not any("No stacks" in note for note in workload.notes)


@needs_perf
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the program is for x86")
@pytest.mark.parametrize("launcher", [[], ["env"]])
def test_a_32_bit_programs_syscalls_get_no_wrong_names(tmp_path, launcher):
    # Its getpid has the number of a 64-bit program's writev.
    code = "mov $500000,%esi; 1: mov $20,%eax; int $128; dec %esi; jnz 1b; mov $1,%eax; int $128\n"
    (tmp_path / "a.s").write_text(f".globl _start; _start: xor %ebx,%ebx; {code}")
    run("gcc", "-m32", "-nostdlib", "-static", "-o", tmp_path / "a", tmp_path / "a.s")
    workload = record_command([*launcher, str(tmp_path / "a")])[0].workload
    assert workload.syscalls == {}
    assert any("32-bit" in note for note in workload.notes)


def test_a_set_user_id_command_is_not_run_under_strace(tmp_path, without_perf, monkeypatch):
    Path(shutil.copy(shutil.which("dd"), tmp_path / "privileged")).chmod(0o4700)
    monkeypatch.setattr("os.geteuid", lambda: 1000)
    workload = record_command(["privileged", *copy_bytes(10)[1:]])[0].workload
    assert workload.syscalls == {}
    assert any("privileges" in note for note in workload.notes)


def test_the_switches_of_children_that_ended_are_unknown_without_perf(without_perf):
    with subprocess.Popen(["sh", "-c", "while :; do (:); done"]) as forker:
        workload = record_process(forker.pid, 0.5).workload
        forker.kill()
    assert (workload.context_switches, workload.page_faults > 0) == (None, True)


def test_under_strace_a_distorted_time_is_withheld(without_perf):
    workload = record_command(copy_bytes(2000))[0].workload
    assert workload.calls(["write"]) == 2000
    assert (workload.cpu_seconds, workload.kernel_share) == (None, None)


def test_strace_attaches_to_a_live_process_only_on_request(busy_child, without_perf):
    workload = record_process(busy_child.pid, 0.5).workload
    assert workload.syscalls == {}
    assert workload.cpu_seconds > 0
    assert any("--strace" in note for note in workload.notes)


def test_straced_counts_are_scaled_to_the_untraced_window(busy_child, without_perf):
    workload = record_process(busy_child.pid, 0.5, strace=True).workload
    assert busy_child.poll() is None
    # Under strace, the loop makes a small fraction of this.
    assert workload.per_cpu_second(workload.calls(["read"])) > 200_000


def test_recording_ends_with_the_process():
    with subprocess.Popen(["sleep", "1.5"]) as sleeper:
        start = time.monotonic()
        workload = record_process(sleeper.pid, 600).workload
    assert time.monotonic() - start < 300
    assert any("nearly idle" in note for note in workload.notes)


def test_command_keeps_its_output_and_status_and_leaks_nothing(tmp_path, capfd, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    recording, status = record_command(["sh", "-c", "echo $TOKEN; exit 3", "--password=hunter2"])
    assert (status, capfd.readouterr().out) == (3, "hunter2\n")
    write_recording(recording, tmp_path / "out")
    assert "hunter2" not in (tmp_path / "out").read_text()
    assert "kernel.hostname" not in recording.system.sysctls


def test_missing_targets():
    with pytest.raises(InputError, match="no such program"):
        record_command(["no-such-program"])
    with pytest.raises(InputError, match="no running process"):
        record_process(2**30, 1)


# On a busy machine, the command can be running before kadvise returns from the write that releases it.
SLOW_RELEASE = "import os, time; write = os.write; os.write = lambda *a: (write(*a), time.sleep(1))[0]"


@pytest.mark.parametrize("delay", ["pass", SLOW_RELEASE], ids=["while it waits", "during the release"])
def test_an_interruption_of_kadvise_alone_reaches_the_command(tmp_path, delay):
    started, recording = tmp_path / "started", tmp_path / "recording.json"
    os.mkfifo(started)
    command = [sys.executable, "-c", f"{delay}; from kadvise.cli import main; main()", "record", "-o"]
    command += [recording, "--", "sh", "-c", 'echo >"$0"; exec sleep 30', started]
    # A background job, such as a CI run, starts with SIGINT ignored.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, start_new_session=True, preexec_fn=restore_sigint) as kadvise:
        started.read_text()
        kadvise.send_signal(signal.SIGINT)
        assert kadvise.wait() == 0
    assert f"status {128 + signal.SIGINT}" in recording.read_text()
