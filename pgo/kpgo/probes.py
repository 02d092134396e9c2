"""Finds the functions that a kprobe or ftrace no longer sees, because their calls were inlined."""

import re
from collections import Counter
from dataclasses import replace

from klab import tracer
from klab.kernel import Kernel
from klab.machines.base import Run
from klab.machines.emulator import Emulator
from klab.resources import KBUILD_WRAPPERS
from klab.symbols import code_symbols, source_name
from kpgo.wrappers import PROBED_FUNCTIONS


def probed_functions() -> set[str]:
    return set(re.sub(r"#.*", "", (KBUILD_WRAPPERS / PROBED_FUNCTIONS).read_text()).split())


def whole_guest_tracer(emulator: Emulator) -> Emulator:
    return replace(emulator, detail="edges", detail_with_load_generator=True)


def entries(kernel: Kernel, run: Run) -> Counter[str]:
    """How often each function of vmlinux was entered."""
    names = {s.start: source_name(s.name) for s in code_symbols(kernel) if not s.name.endswith(".cold")}
    entered: Counter[str] = Counter()
    for _, target, count in tracer.read(run.folder, tracer.Trace).edges:
        if target in names:
            entered[names[target]] += count
    return entered
