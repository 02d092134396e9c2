import pytest

from klab.errors import InputError
from kpgo.probes.listing import read_probes

# Recorded in a guest with Linux 6.12 and bpftool 7.1.
PERF = "pid 64  fd 13: prog_id 6  kprobe  func lookup_fast  offset 0\n"
PERF_JSON = '[{"pid":64,"fd":13,"prog_id":6,"fd_type":"kprobe","func":"lookup_fast","offset":0}]\n'
KPROBES = "ffffffff812b5b64  r  fput+0x4    [FTRACE]\nffffffff812ca980  k  lookup_fast+0x0    [FTRACE]\n"
EVENTS = "p:kprobes/mine lookup_fast a=%di\nr10:kprobes/back fput\n"
FENTRY_LINK = "3: tracing  prog 7  \n\tprog_type tracing  attach_type trace_fentry  \n"
ENABLED = """\
fput (1) R   D   M \ttramp: ftrace_regs_caller+0x0/0x65 (call_direct_funcs+0x0/0x20)
\tdirect-->bpf_trampoline_6442476684+0x0/0x101
lookup_fast (1) R         \ttramp: 0xffffffffa0201000 (kprobe_ftrace_handler+0x0/0x190)
"""
PROGRAMS = (
    "5: kprobe  name on_write  tag 591d6db59a454bb0  gpl\n\tloaded_at 2020-01-01T00:00:00+0000  uid 0\n"
)
# Later releases of bpftool name the functions of links.
NAMED_LINKS = """\
1: perf_event  prog 5
\tkretprobe ffffffff812ca980 lookup_fast+0x4  missed 2
\tpids agent(64)
2: kprobe_multi  prog 6
\tkprobe.multi  func_cnt 1
\taddr             cookie           func [module]
\tffffffffc0201000 0                fput [some_module]
3: perf_event  prog 8
\ttracepoint sched_switch
"""


@pytest.fixture
def read(tmp_path):
    def from_text(text):
        (tmp_path / "probes").write_bytes(text.encode())
        return read_probes(tmp_path / "probes")

    return from_text


@pytest.mark.parametrize(
    "text",
    [
        "fput\nlookup_fast\n",
        "\ufeff# ours\r\n\r\nfput, lookup_fast.isra.0  # why\r\n",
        "kprobe:fput;fentry:lookup_fast",
        f"root@db1:~# cat /sys/kernel/debug/kprobes/list\n{KPROBES}",
        f"{PERF}pid 7  fd 3: prog_id 2  tracepoint  sys_enter\nfput",
        f"{PERF_JSON}fput\n",
        EVENTS,
        ENABLED,
        FENTRY_LINK + ENABLED,
        NAMED_LINKS,
    ],
)
def test_each_form_gives_the_same_functions(read, text):
    assert read(text) == ["fput", "lookup_fast"]


def test_patterns_stay_patterns(read):
    assert read("tcp_v?_* ext4_*") == ["ext4_*", "tcp_v?_*"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# none\n", "names no function"),
        (PERF + FENTRY_LINK, "whose functions bpftool does not name"),
        ("1: perf_event  prog 5  \n2: perf_event  prog 6\nfput\n", "whose functions bpftool does not name"),
        (PROGRAMS, "line 1: cannot tell which function"),
        ("fput\n$(reboot)\n", "line 2: cannot tell which function"),
        ("pid 64  fd 13: prog_id 6  kprobe  addr 18446744071581772160\n", "line 1: cannot tell"),
    ],
)
def test_a_listing_that_leaves_a_probe_unnamed_is_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)
