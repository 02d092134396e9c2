"""Which object files a workload runs. Only those get counters, and only those are compiled again."""

import os
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec

from klab.core import process, progress
from klab.core.grouping import grouped
from klab.guest.subject import Subject
from klab.kernel.built import Kernel
from klab.kernel.elf import STT_FILE, elf_symbols
from klab.kernel.symbols import parse_symbols, source_name
from klab.machines import tracer
from klab.machines.base import Run
from klab.machines.emulator import MODULE_SYMBOLS, MODULES
from kpgo.methods.autofdo import TRAINING_SEED
from kpgo.methods.instrumented import COLD_RATIO
from kpgo.methods.trials import Trial, names_of
from kpgo.probes.inventory import VMLINUX

_DEFINITIONS = "definitions.json"
_NM_LINE = re.compile(r"^(\S+):\w+ [tTW] (?!__pfx_|__cfi_)(\S+)$", re.MULTILINE)

# "vmlinux" or a module's name -> the object of each of its C files -> that file's functions
Definitions = dict[str, dict[str, list[str]]]


def note_definitions(objects: Path, tree: Path) -> Iterator[tuple[str, bytes]]:
    """Records which object defines each function, for a kernel that may have no debug information."""
    parts = {path.stem.replace("-", "_"): path.read_text().split() for path in objects.rglob("*.mod")}
    parts[VMLINUX] = process.output_of(["ar", "t", "vmlinux.a"], cwd=objects).split()

    def is_c(name: str) -> bool:
        return any((folder / name).with_suffix(".c").exists() for folder in (tree, objects))

    parts = {binary: [os.path.normpath(n) for n in names if is_c(n)] for binary, names in parts.items()}
    every = "\n".join({name for names in parts.values() for name in names})
    listing = process.output_of(["xargs", "nm", "-A", "--quiet", "--defined-only"], stdin=every, cwd=objects)
    functions = grouped(_NM_LINE.findall(listing))
    found = {binary: {name: functions.get(name, []) for name in names} for binary, names in parts.items()}
    yield _DEFINITIONS, msgspec.json.encode(found, order="deterministic")


@dataclass(frozen=True)
class Reach:
    """How much the code of each object ran, in blocks that the emulator executed."""

    total: Counter[str]
    hottest: Counter[str]  # the count of each object's hottest block

    def worth_counting(self) -> set[str]:
        """The profile would leave out all functions of the other objects, as too rare."""
        most = max(self.hottest.values(), default=0)
        return {name for name, count in self.hottest.items() if count * COLD_RATIO >= most}

    def shares_outside(self, counted: set[str]) -> Counter[str]:
        """The objects that are worth counting and were not, each with its share of all that ran."""
        missed, everything = self.worth_counting() - counted, self.total.total()
        return Counter({name: self.total[name] / everything for name in missed})


@dataclass(frozen=True)
class ObjectMap:
    baseline: Kernel

    @cached_property
    def _definitions(self) -> Definitions:
        return msgspec.json.decode((self.baseline.folder / _DEFINITIONS).read_bytes(), type=Definitions)

    def functions_outside(self, objects: set[str]) -> int:
        return sum(len(names) for name, names in self._definitions[VMLINUX].items() if name not in objects)

    def _defining(self, binaries: Sequence[str]) -> dict[str, list[str]]:
        defined = (pair for binary in binaries for pair in self._definitions.get(binary, {}).items())
        return grouped((source_name(function), name) for name, functions in defined for function in functions)

    def _functions(self, kernel: Kernel, run: Run) -> list[tuple[int, int, list[str]]]:
        """Each function's start and end, and the objects that may define it: names need not be unique."""
        found, file, defining = [], "", self._defining([VMLINUX])
        for symbol in elf_symbols(kernel.vmlinux):
            if symbol.type == STT_FILE:  # a file's local symbols follow its STT_FILE symbol
                file = Path(symbol.name).stem
            elif symbol.is_function:
                objects = defining.get(source_name(symbol.name), [])
                own = [name for name in objects if symbol.is_local and Path(name).stem == file]
                found.append((symbol.address, symbol.address + symbol.size, own or objects))
        loaded = [line.split()[0] for line in (run.folder / MODULES).read_text().splitlines()]
        slide, defining = tracer.read(run.folder, tracer.Windows).kaslr_slide, self._defining(loaded)
        for s in parse_symbols((run.folder / MODULE_SYMBOLS).read_text()):
            start, end = ((address - slide) % 2**64 for address in (s.start, max(s.end, s.start + 1)))
            found.append((start, end, defining.get(source_name(s.name), [])))
        return sorted(found, key=lambda function: (function[0], len(function[2])))

    def reach(self, kernel: Kernel, run: Run) -> Reach:
        """`kernel` is the baseline, or an instrumented kernel of the same config."""
        functions, reach = self._functions(kernel, run), Reach(Counter(), Counter())
        starts = [start for start, _, _ in functions]
        for address, _, count in tracer.read(run.folder, tracer.Trace).blocks:
            start, end, objects = functions[bisect_right(starts, address) - 1]
            for name in objects if start <= address < end else []:
                reach.total[name] += count
                reach.hottest[name] = max(reach.hottest[name], count)
        return reach


def traced(kernel: Kernel, title: str, trials: Sequence[Trial]) -> list[Run]:
    """One run of each trial, whose trace includes the kernel's work for the load generator."""
    subject = Subject(title, kernel)

    def run(trial: Trial) -> Run:
        plan = trial.machine.tracing(load_generator=True).plan(subject, trial.job)
        return plan.run(trial.machine.cache, TRAINING_SEED)

    with progress.step(f"Tracing {names_of(trials)}"), ThreadPoolExecutor(os.process_cpu_count()) as pool:
        return list(pool.map(run, trials))


def objects_that_run(baseline: Kernel, trials: Sequence[Trial]) -> set[str]:
    objects, runs = ObjectMap(baseline), traced(baseline, "the baseline", trials)
    return set().union(*(objects.reach(baseline, run).worth_counting() for run in runs))
