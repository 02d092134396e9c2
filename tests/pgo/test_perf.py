"""Branch stacks in perf's text form, and the choice of event. No test here has a PMU."""

import subprocess

import pytest

from klab.errors import InputError
from kpgo.methods.hardware import _WATCHED, branch_event
from kpgo.profile.formats.perf_script import read_script

BASE, SLIDE = 0xFFFFFFFF81000000, 0x1A00000
ASSEMBLY = """
.globl _text, _stext
_text: _stext:
caller: nop
direct: call callee
after_direct: nop
indirect: call __x86_indirect_thunk_rax
after_indirect: nop
callee: nop
leave: jmp __x86_return_thunk
__x86_indirect_thunk_rax: call 1f; int3; 1: nop; ret
__x86_return_thunk: ret
end: nop
"""
MAPPING = f"PERF_RECORD_MMAP -1/0: [{BASE + SLIDE:#x}(0x1000) @ {BASE + SLIDE:#x}]: x [kernel.kallsyms]_text"


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    vmlinux = tmp_path_factory.mktemp("kernel") / "vmlinux"
    link = ["gcc", "-xassembler", "-nostdlib", "-static", f"-Wl,-e0,-Ttext={BASE:#x}", "-o", vmlinux, "-"]
    subprocess.run(link, input=ASSEMBLY, text=True, check=True)
    rows = [line.split() for line in subprocess.check_output(["nm", vmlinux], text=True).splitlines()]
    return vmlinux, {name: int(address, 16) for address, _, name in rows}


def stack(at, shape="{:#x}/{:#x}/P/-/-/3 ", shift=SLIDE):
    thunk, back = at["__x86_indirect_thunk_rax"], at["__x86_return_thunk"]
    oldest_first = [
        (at["direct"], at["callee"]),
        (at["leave"], back),
        (back, at["after_direct"]),
        (at["indirect"], thunk),
        (thunk, thunk + 6),
        (thunk + 7, at["callee"]),
        (at["leave"], back),
    ]
    entries = " ".join(
        shape.format(source + shift, target + shift) for source, target in reversed(oldest_first)
    )
    return f" {at['leave'] + shift:x} {entries}"


@pytest.mark.parametrize("head", [[MAPPING], [], ["$ perf script -F ip,brstack", "# header", ""]])
@pytest.mark.parametrize(
    "shape", ["{:#x}/{:#x}/P/-/-/3", "{:#x}([kernel.kallsyms])/{:#x}([kernel.kallsyms])/M/-/-/0/COND/-"]
)
def test_branch_stacks_lead_through_thunks_with_kaslr_undone(kernel, head, shape):
    vmlinux, at = kernel
    trace = read_script(iter([*head, *[stack(at, shape)] * 3]), vmlinux).trace()
    assert sorted(trace.blocks) == [(at["after_direct"], at["indirect"], 3), (at["callee"], at["leave"], 6)]
    assert sorted(trace.edges) == [
        (at["direct"], at["callee"], 3),
        (at["indirect"], at["callee"], 3),
        (at["leave"], at["after_direct"], 3),
    ]


def test_plain_samples_count_where_they_fell_and_not_their_callers(kernel):
    vmlinux, at = kernel
    lines = [MAPPING, "PERF_RECORD_MMAP -1/0: [0xffffffffc0200000(0x5000) @ 0]: x /lib/modules/6/a-b.ko.xz"]
    lines += [f"redis 7 [000] 1.5: 250000 cpu-clock:  {at['leave'] + SLIDE:x} callee+0x1 ([kernel.kallsyms])"]
    lines += [
        "redis 7 1.6: cpu-clock: ",
        *(f"\t{at[name] + SLIDE:x} {name}" for name in ("leave", "caller")),
        "",
    ]
    recording = read_script(iter([*lines, "     7f807fe9dcef"]), vmlinux)
    assert (recording.stacks, recording.trace().blocks) == (0, [(at["leave"], at["leave"], 2)])
    assert recording.module_bases() == {"a_b": 0xFFFFFFFFC0200000 - SLIDE}


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (lambda at: [MAPPING, stack(at, shift=SLIDE + 1)], "not those of"),
        (lambda at: [stack(at, shift=0x400000 - BASE)], "of user space"),
        (lambda at: [f" {at['leave']:x}"], "where KASLR put the kernel"),
        (lambda at: [MAPPING, " 7f807fe9dcef"], "no sample in the kernel"),
    ],
)
def test_a_recording_that_does_not_fit_is_refused(kernel, lines, message):
    with pytest.raises(InputError, match=message):
        read_script(iter(lines(kernel[1])), kernel[0])


@pytest.mark.parametrize(
    ("cpu", "event"),
    [
        ("GenuineIntel\ncpu/caps/branches:32\ncpu/caps/pmu_name:skylake", "cpu/event=0xc4,umask=0x20/k"),
        (
            "GenuineIntel\ncpu_atom/caps/branches:32\ncpu_core/caps/branches:32",
            "cpu_core/event=0xc4,umask=0x20/k",
        ),
        ("GenuineIntel\ncpu/caps/branches:32\ncpu/caps/pmu_name:Tremont", "branches:k"),
        ("AuthenticAMD\nflags : fpu brs\ncpu/caps/branches:16", "cpu/event=0xc4/k"),
        ("AuthenticAMD\nflags : amd_lbr_v2\ncpu/caps/branches:16", "cpu/event=0xc4/k"),
    ],
)
def test_each_cpu_gets_its_event(cpu, event):
    assert branch_event(cpu) == event


@pytest.mark.parametrize("cpu", ["AuthenticAMD\nflags : ibrs lbrv", "GenuineIntel\ncpu/caps/branches:0"])
def test_a_cpu_without_branch_stacks_is_told_what_works(cpu):
    with pytest.raises(InputError, match="records no branch stacks") as refusal:
        branch_event(cpu)
    assert "kpgo instrument" in refusal.value.hint


@pytest.mark.parametrize("shell", [["sh"], ["bash"], ["busybox", "sh"]])
def test_a_remote_load_ends_with_its_connection(shell):
    script = f"{_WATCHED}\nwatched sh -c 'echo started; sleep 40; :'; exit $status"
    with subprocess.Popen([*shell, "-c", script], stdin=subprocess.PIPE, stderr=subprocess.PIPE) as remote:
        assert remote.stderr.readline() == b"started\n"
        remote.communicate(timeout=30)  # closes the input, and waits until no process holds the output
    assert remote.returncode == 143
