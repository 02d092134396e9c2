"""The output of perf script, which is also how perf.data is read: samples, and syscall tracepoints."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from kadvise.evidence.formats import events
from kadvise.evidence.formats.fields import Programs
from kadvise.evidence.model import Activity, Syscall
from kadvise.evidence.stacks import StackCollector
from kadvise.evidence.syscalls import name_of_number, name_of_tracepoint, numbers_note

HEADER = (
    r"[ ]*+(\S[^\n]{0,63}?) +-?\d+(?:/-?\d+)? +(?:\[\d+\] +)?\d+\.\d{6,9}: +(?:(\d{1,20}) +)?(\S+):(?: |$)"
)
_HEADER = re.compile(HEADER)
_FRAME = re.compile(r"\s*+([0-9a-f]{1,16}) (\S+)(.*)")
_KERNEL_OBJECT = re.compile(r"\[kernel\.|vmlinux|\.ko(?:\.\w+)?\)")
_MOST_FRAMES = 1024
_SYSCALL_NUMBER = re.compile(r"NR (\d{1,9})")


def read_perf_script(lines: Iterable[str], arch: str) -> Activity:
    stacks, programs = StackCollector(), Programs()
    numbers: Counter[int] = Counter()
    named: Counter[str] = Counter()
    family = unused = None
    with_callers = False
    count = 0
    for header, frames in _records(lines):
        event, weight = header[3], int(header[2] or 1)
        if event == "raw_syscalls:sys_enter":
            if number := _SYSCALL_NUMBER.search(header.string):
                numbers[int(number[1])] += weight
        elif event.startswith("syscalls:sys_enter_"):
            named[name_of_tracepoint(event)] += weight
        elif events.samples_kernel_time(event) and family in (None, events.family(event)):
            family = events.family(event)
            parsed = list(filter(None, map(_FRAME.match, frames)))
            kernel = [frame[2] for frame in parsed if _in_kernel(frame)]
            with_callers |= len(kernel) > 1
            if kernel:
                stacks.add(";".join(reversed(kernel)), weight)
            else:
                stacks.add_user(parsed[0][2] if parsed else "", weight)
            count += 1
            programs.add(header[1], weight)
        else:
            unused = event
    if unused and not (family or numbers or named):
        raise events.unusable(unused)
    samples, notes = stacks.finish()
    samples.flat, samples.count = not with_callers, count
    if numbers:
        named = Counter({name_of_number(number, arch): calls for number, calls in numbers.items()})
        notes.append(numbers_note(arch))
    return Activity(
        "perf-script",
        programs=programs.main(),
        syscalls={name: Syscall(calls) for name, calls in named.items()},
        samples=samples if family else None,
        notes=notes,
    )


def _records(lines: Iterable[str]) -> Iterator[tuple[re.Match[str], list[str]]]:
    """Each event with its frames, innermost first. Without a call graph, the one frame ends the header."""
    header, frames = None, []
    for line in lines:
        if not line.startswith("\t") and (following := _HEADER.match(line)):
            if header:
                yield header, frames
            header, frames = following, [line[following.end() :]]
        elif len(frames) < _MOST_FRAMES:
            frames.append(line)
    if header:
        yield header, frames


def _in_kernel(frame: re.Match[str]) -> bool:
    return (len(frame[1]) == 16 and frame[1].startswith("ffff")) or bool(_KERNEL_OBJECT.search(frame[3]))
