"""The text formats, from small samples in each tool's layout."""

import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kadvise.evidence.model import OTHER, Syscall
from kadvise.evidence.profiles import parse_profile, read_profile
from kadvise.evidence.summary import summarize
from klab.errors import InputError

STRACE = """\
% time     seconds  usecs/call     calls    errors syscall
------ ----------- ----------- --------- --------- ----------------
 75.00    0.003000           2      1500        12 read
 25.00    0.001000           5       200           write
------ ----------- ----------- --------- --------- ----------------
100.00    0.004000           2      1700        12 total
"""
PERF_TRACE_THREAD = """
 {} (41), 60 events, 50.0%

   syscall            calls  errors  total       min       avg       max       stddev
                                     (msec)    (msec)    (msec)    (msec)        (%)
   --------------- --------  ------ -------- --------- --------- ---------     ------
   futex                 30      2   500.000     0.001    16.667   100.000      9.00%
"""
PERF_STAT = """\
 Performance counter stats for '/usr/bin/server --fast':

          {clock} msec task-clock                #    0.500 CPUs utilized
            {faults}      page-faults               #    9.999 K/sec
   <not supported>      cycles

       2{mark}500000000 seconds time elapsed

       1{mark}000000000 seconds user
       0{mark}250000000 seconds sys
"""
PERF_REPORT = """\
# Samples: 4K of event 'cycles:P'
# Event count (approx.): 1000
# Children      Self  Command  Shared Object      Symbol
    60.00%    10.00%  server   [kernel.kallsyms]  [k] vfs_read
            |--50.00%--copy_page.isra.0
    50.00%    50.00%  server   [kernel.kallsyms]  [k] copy_page.isra.0
    99.00%    40.00%  server   server             [.] main
"""
FOLDED = """\
server;main 40
server;main;read;entry_SYSCALL_64{k};vfs_read{k};copy_page.constprop.0{k} 50
server;std::vector<int, A>::at(int);entry_SYSCALL_64{k};vfs_read{k} 10
swapper;secondary_startup_64{k};do_idle{k};intel_idle{k} 900
"""
BCC = "SYSCALL COUNT TIME (ms)\nread 7 2.500\n[unknown: 321] 2 1.000\n\n[10:00:01]\nSYSCALL COUNT\nread 3\n"
BPFTRACE = "Top 10 syscalls IDs:\n@syscall[0]: 5\n@syscall[63]: 9\n\n@process[make]: 14\n"
SAMPLES = [STRACE, PERF_TRACE_THREAD.format("a"), PERF_STAT.format(clock="1.00", faults="1", mark=".")]
SAMPLES += [PERF_REPORT, FOLDED.format(k=""), BCC, BPFTRACE]


def parse(text, arch="x86_64"):
    return parse_profile(iter(text.splitlines()), arch)


def calls(workload):
    return {name: syscall.calls for name, syscall in workload.syscalls.items()}


@pytest.mark.parametrize(
    "text",
    [
        STRACE,
        STRACE.replace(".", ","),
        STRACE.replace("1500", "1,500"),
        STRACE.upper(),
        "$ strace -c server\n```\n^C" + STRACE + "```\n",
        "".join(f"> {' '.join(line.split())}\n\n" for line in STRACE.splitlines()),
        'read(3, "", 4096) = 0\n' * 30_000 + STRACE,
    ],
    ids=["plain", "decimal commas", "thousands", "upper case", "pasted", "quoted", "after a trace"],
)
def test_strace_table(text):
    workload = parse(text)
    assert workload.syscalls == {"read": Syscall(1500, 12, 0.003), "write": Syscall(200, 0, 0.001)}
    assert workload.notes == []


def test_strace_tables_add_up():
    assert calls(parse(f"{STRACE}System call usage summary for 32 bit mode:\n{STRACE}"))["read"] == 3000


def test_strace_table_with_missing_rows_says_so():
    lines = STRACE.splitlines(keepends=True)
    assert "cut short" in parse("".join(lines[:3])).notes[0]
    assert "do not add up" in parse("".join(lines[:3] + lines[4:])).notes[0]


def test_perf_trace_threads_add_up():
    workload = parse(PERF_TRACE_THREAD.format("server") + PERF_TRACE_THREAD.format("io thread"))
    assert workload.syscalls == {"futex": Syscall(60, 4, 1.0)}
    assert workload.programs == ["io thread", "server"]


@pytest.mark.parametrize(
    ("clock", "faults", "mark"),
    [
        ("1,250.00", "12,345", "."),
        ("1.250,00", "12.345", ","),
        ("1\u202f250,00", "12\u202f345", ","),
        ("1 250,00", "12 345", ","),
        ("1'250.00", "12'345", "."),
        ("1250.000000", "12345", "."),
    ],
)
def test_perf_stat_in_any_locale(clock, faults, mark):
    workload = parse(PERF_STAT.format(clock=clock, faults=faults, mark=mark))
    assert (workload.cpu_seconds, workload.page_faults, workload.elapsed_seconds) == (1.25, 12345, 2.5)
    assert workload.kernel_share == 0.2
    assert workload.programs == ["server"]


@pytest.mark.parametrize(
    "text",
    [
        "1250,00;msec;task-clock;1250000000;100,00;;\n345;;page-faults:u;1250000000;100,00;;",
        "1250,00,msec,task-clock,1250000000,100,00,,\n345,,page-faults,1250000000,100,00,,",
        "1250.00\tmsec\ttask-clock\t1250000000\t100.00\n345\t\tpage-faults\t1250000000\t100.00",
        "  1,250,000,000  task-clock  # 0.5 CPUs utilized\n  345  page-faults",
        "  1250.000000  task-clock (msec)  # 0.5 CPUs utilized\n  345  page-faults",
        "a-1,1000.00,msec,task-clock,1,100.00\nb-2,250.00,msec,task-clock,1,100.00\n345,,faults,1,100.00",
    ],
)
def test_perf_stat_layouts(text):
    workload = parse(text)
    assert (workload.cpu_seconds, workload.page_faults) == (1.25, 345)


def test_perf_stat_of_whole_cpus_gives_no_rates():
    text = PERF_STAT.format(clock="8.00", faults="1", mark=".").replace(
        "/usr/bin/server --fast", "system wide"
    )
    assert (parse(text).cpu_seconds, parse(text).kernel_share) == (None, None)


@pytest.mark.parametrize(
    "text",
    [
        "4003.10,msec,cpu-clock,4003100000,100.00,3.998,CPUs utilized",
        "4003.10;msec;task-clock;4003100000;100.00;4.011;CPUs utilized",
        "CPU0,1000.00,msec,task-clock,1,100.00",
        "S0-D0-C1,2,400.00,msec,task-clock,1,100.00",
        '{"cpu" : "3", "counter-value" : "500.000000", "unit" : "msec", "event" : "task-clock", ',
        "  1.000100000  8001.00 msec task-clock\n  1.500200000  4000.50 msec task-clock",
    ],
)
def test_perf_stat_of_whole_cpus_gives_no_rates_in_a_layout_that_names_no_target(text):
    workload = parse(f"{text}\n1.500200000,9,,faults,1" if "1.5002" in text else f"{text}\n9,,faults,1")
    assert (workload.cpu_seconds, workload.page_faults) == (None, 9)
    assert "whole CPUs" in workload.notes[0]


INTERVALS = "0.500000000,200.00,msec,task-clock,1\n0.500000000,30,,faults,1\n"
INTERVALS += "0.900000000,100.00,msec,task-clock,1\n0.900000000,10,,faults,1\n"
ONE_RUN = "300.00,msec,task-clock,1\n40,,faults,1\n"


@pytest.mark.parametrize(
    ("text", "runs"),
    [
        (INTERVALS, 1),
        (INTERVALS + ONE_RUN, 1),
        (INTERVALS + "summary,300.00,msec,task-clock,1\nsummary,40,,faults,1\n", 1),
        (ONE_RUN + "300.00,msec,task-clock,1\n", 1),
        (ONE_RUN + "300.00,msec,task-clock:u,1\n37,,faults:u,1\n3,,faults:k,1\n40,,faults:uk,1\n", 1),
        ("300.00,msec,task-clock:u,1\n300.00,msec,task-clock:k,1\n37,,faults:u,1\n3,,faults:k,1\n", 1),
        ("300.00,msec,task-clock,1\n38,,minor-faults,1\n2,,major-faults,1\n", 1),
        (ONE_RUN * 2, 2),
        (INTERVALS * 2, 2),
        (f"# started on Monday\n{INTERVALS}# started on Tuesday\n{ONE_RUN}", 2),
    ],
)
def test_perf_stat_counts_each_run_once(text, runs):
    workload = parse(text)
    assert (workload.cpu_seconds, workload.page_faults) == (pytest.approx(0.3 * runs), 40 * runs)


def test_the_search_for_a_profile_ends_in_a_file_of_short_lines():
    with pytest.raises(InputError, match="no profile begins"):
        parse_profile(iter(["short line"] * 1_100_000), "x86_64")


def test_perf_stat_tracepoints_are_syscalls():
    workload = parse("  10  raw_syscalls:sys_enter\n  4  syscalls:sys_enter_newfstat\n")
    assert calls(workload) == {"fstat": 4, OTHER: 6}


def test_perf_report_counts_each_sample_once():
    samples = parse(PERF_REPORT).samples
    assert samples.kernel_share == pytest.approx(0.6)
    assert samples.self_share(["copy_page"]) == pytest.approx(0.5)
    assert samples.share(["vfs_read"]) == samples.share(["vfs_read", "copy_*"]) == pytest.approx(0.6)


def test_perf_report_weighs_hybrid_cores_and_skips_other_events():
    table = "# Samples: 1K of event '{}'\n# Event count (approx.): {}\n 100.00%  a  b  [{}] f\n"
    events = [("cache-misses", 9000, "k"), ("cpu_atom/cycles/", 100, "k"), ("cpu_core/cycles/", 300, ".")]
    assert parse("".join(table.format(*event) for event in events)).kernel_share == 0.25


@pytest.mark.parametrize("mark", ["", "_[k]"])
def test_folded_stacks_with_and_without_kernel_marks(mark):
    workload = parse(FOLDED.format(k=mark))
    assert workload.samples.total == 100
    assert workload.samples.share(["vfs_read", "copy_page"]) == 0.6
    assert workload.samples.self_share(["vfs_read"]) == 0.1
    assert workload.samples.share(["read", "main"]) == 0
    assert "90.0%" in workload.notes[0]


def test_bcc_intervals_add_up():
    assert parse(BCC).syscalls == {"read": Syscall(10, None, 0.0025), "bpf": Syscall(2, None, 0.001)}


def test_syscall_numbers_follow_the_architecture():
    assert calls(parse(BPFTRACE)) == {"read": 5, "uname": 9}
    assert calls(parse(BPFTRACE, "arm64")) == {"io_setup": 5, "read": 9}
    with pytest.raises(InputError, match="differ between architectures"):
        parse(BPFTRACE, "")
    assert calls(parse("@[tracepoint:syscalls:sys_enter_newstat]: 3")) == {"stat": 3}


def test_needs_are_read_from_syscalls_and_stacks():
    assert parse(STRACE.replace("write", "userfaultfd")).facts == {"userfaultfd"}
    assert parse("a;asm_exc_page_fault;try_charge_memcg 1\na;b 1").facts == {"memory-cgroup"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("Dear reader,\nhello.", "not recognised"),
        ("CONFIG_SMP=y", "kernel config"),
        ('openat(AT_FDCWD, "a", O_RDONLY) = 3', "trace of calls"),
        ("PID COMM COUNT\n1 init 5", "by process"),
        ("Tracing failed syscalls\n" + BCC, "only failed"),
        (STRACE + BPFTRACE, "strace -c and bpftrace"),
        (STRACE.replace("1500", "15x0"), "does not fit"),
        (STRACE.splitlines()[0], "no syscalls"),
        (PERF_REPORT.replace("cycles:P", "cycles:u"), "only user code"),
        (PERF_REPORT.replace("cycles:P", "cache-misses"), "not a measure of CPU time"),
        ("a;b 1\na;c 2", "no kernel frames"),
        ("a;b_[k] 1 2", "differential"),
        ("a;b_[k] 1,200", "fraction or thousands"),
    ],
)
def test_refusals_name_the_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse(text)


def test_file_may_be_compressed_utf16_with_crlf(tmp_path):
    path = tmp_path / "profile"
    path.write_bytes(gzip.compress(STRACE.replace("\n", "\r\n").encode("utf-16")))
    assert summarize(read_profile(path))["syscalls"]["read"]["calls"] == 1500


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(
    st.sampled_from(SAMPLES), st.integers(0, 400), st.integers(0, 9), st.text("0189.,;%[] \n-k²", max_size=6)
)
def test_damaged_text_is_read_or_refused(sample, start, length, insertion):
    start %= len(sample)
    try:
        summary = summarize(parse(sample[:start] + insertion + sample[start + length :]))
    except InputError:
        return
    assert 0 <= (summary["kernel_share"] or 0) <= 1


def test_intervals_count_even_if_the_last_one_was_idle():
    lines = ["0.100000000  20.00 msec task-clock", "0.200000000  <not counted> msec task-clock"]
    assert parse_profile(iter(lines), "").cpu_seconds == pytest.approx(0.02)
