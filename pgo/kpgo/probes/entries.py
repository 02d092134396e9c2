"""Counts how often each function is entered, which is how often a kprobe or ftrace on it would fire."""

import re
from collections import Counter

from klab.core.grouping import summed
from klab.kernel.built import Kernel
from klab.kernel.symbols import code_symbols, parse_symbols, source_name
from klab.machines import tracer
from klab.machines.base import Run
from klab.machines.emulator import MODULE_SYMBOLS

_SPLIT_OFF = re.compile(r"\.(cold|part)\b")


def entries(kernel: Kernel, run: Run) -> Counter[str]:
    """Entry counts by function name, for vmlinux and the loaded modules."""
    reached = summed((target, count) for _, target, count in tracer.read(run.folder, tracer.Trace).edges)
    slide = run.sample().kaslr_slide
    in_modules = parse_symbols((run.folder / MODULE_SYMBOLS).read_text())
    starts = [(s.name, s.start) for s in code_symbols(kernel)]
    starts += [(s.name, (s.start - slide) % 2**64) for s in in_modules]
    entered = [(name, start) for name, start in starts if reached.get(start) and not _SPLIT_OFF.search(name)]
    return Counter(summed((source_name(name), reached[start]) for name, start in entered))
