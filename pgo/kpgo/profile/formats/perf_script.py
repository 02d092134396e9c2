"""Reads samples and branch stacks from `perf script`, and undoes KASLR to get vmlinux's addresses."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np
from elftools.elf.elffile import ELFFile
from numpy.typing import NDArray

from klab.errors import InputError
from klab.kernel.arch import DEFAULT_ARCH
from klab.kernel.built import module_name
from klab.kernel.elf import elf_symbols
from klab.kernel.symbols import with_ends
from klab.machines.tracer import Trace, is_thunk

FIELDS = ["--show-mmap-events", "--hide-call-graph", "--fields"]

_KERNEL_SPACE = 0xFFFFFFFF80000000
_KASLR_SLIDES = range(0, 1 << 30, 2 << 20)
_LONGEST_RUN = 1 << 16  # bytes between two taken branches; more means that the branch stack has a gap
_LINES_AT_ONCE = 20_000

_MAPPING = re.compile(r"PERF_RECORD_MMAP2? -1/\d+: \[0x(\w+)\(\w+\) @ (\w+).*?\]: [\w-]+ +(\S+)")
_BRANCH = re.compile(r"0x([0-9a-fA-F]{1,16})(?:\([^()]*\))?/0x([0-9a-fA-F]{1,16})")
_ADDRESS = re.compile(r"(?<!\S)(f{8}[0-9a-f]{8})(?!\S)", re.IGNORECASE)

# A call, jump or return, the nop of a static key, or the way back to user space.
_PATCHABLE_BRANCH = re.compile(
    rb"[\x2e\x3e]?(?:[\xe8\xe9\xc3]|\x41?\xff|\x66\x90|\x0f[\x1f\x80-\x8f]|\x48[\xcf\x0f])"
)
_LEAST_FIT = 0.85  # below 1, because an interrupt is recorded as a branch from any instruction

Addresses = NDArray[np.uint64]


@dataclass
class PerfSamples:
    stacks: int = 0
    slide: int | None = None
    modules: dict[str, int] = field(default_factory=dict)  # each module's load address
    ranges: Counter[tuple[int, int]] = field(default_factory=Counter)
    edges: Counter[tuple[int, int]] = field(default_factory=Counter)
    hits: Counter[int] = field(default_factory=Counter)

    @property
    def samples(self) -> int:
        return self.stacks or self.hits.total()

    def trace(self) -> Trace:
        slide = self.slide or 0
        ranges = self.ranges if self.stacks else {(hit, hit): count for hit, count in self.hits.items()}
        blocks, edges = (
            [(a - slide, b - slide, n) for (a, b), n in rows.items()] for rows in (ranges, self.edges)
        )
        return Trace(blocks, edges)

    def module_bases(self) -> dict[str, int]:
        return {name: address - (self.slide or 0) for name, address in self.modules.items()}


class _Vmlinux:
    def __init__(self, path: Path) -> None:
        symbols = with_ends((s.address, s.name) for s in elf_symbols(path) if s.code_section and s.name)
        self.path, self.addresses = path, {symbol.name: symbol.start for symbol in symbols}
        if "_stext" not in self.addresses:
            raise InputError(f"{path} is stripped", "give the vmlinux that has symbols and debug information")
        thunks = sorted(
            {(symbol.start, symbol.end) for symbol in symbols if is_thunk(symbol.name, DEFAULT_ARCH)}
        )
        self._thunk_bounds = np.array(thunks, np.uint64).ravel()
        with path.open("rb") as file:
            text = ELFFile(file).get_section_by_name(".text")
            assert text
            self._start, self._code = text["sh_addr"], text.data()

    def in_thunk(self, addresses: Addresses) -> NDArray[np.bool_]:
        return (np.searchsorted(self._thunk_bounds, addresses, "right") % 2).astype(bool)

    def has_code(self, address: int) -> bool:
        return 0 <= address - self._start < len(self._code) - 6

    def has_branch(self, source: int, target: int) -> bool:
        """Whether vmlinux can have a branch from `source` to `target`.

        The target of a short or conditional jump is checked. Other branches may be patched at boot, so only
        their opcode is.
        """
        code = self._code[source - self._start : source - self._start + 6]
        if code[0] >> 4 == 7 or code[0] == 0xEB:
            return source + 2 + int.from_bytes(code[1:2], signed=True) == target
        if (
            code[0] == 0x0F
            and code[1] >> 4 == 8
            and target == source + 6 + int.from_bytes(code[2:], "little", signed=True)
        ):
            return True
        return _PATCHABLE_BRANCH.match(code) is not None


def read_script(lines: Iterator[str], vmlinux: Path) -> PerfSamples:
    kernel, recording = _Vmlinux(vmlinux), PerfSamples()
    number, previous = cache(lambda digits: int(digits, 16)), ""
    while batch := list(islice(lines, _LINES_AT_ONCE)):
        branches, depths = [], []
        for line in batch:
            if "PERF_RECORD_" in line or line.startswith("#"):
                _read_mapping(line, kernel, recording)
            elif stack := _BRANCH.findall(line):
                branches += [number(address) for branch in stack for address in branch]
                depths.append(len(stack))
            # In a call graph, only the first indented line is the sampled address.
            elif not (line[:1] == previous[:1] == "\t") and (address := _ADDRESS.search(line)):
                recording.hits[number(address[1])] += 1
            previous = line
        if depths:
            _add_stacks(np.array(branches, np.uint64).reshape(-1, 2)[::-1], depths[::-1], kernel, recording)
    if not recording.samples:
        raise InputError("it has no sample in the kernel", "record as root, with -a")
    if recording.slide is None:
        raise InputError(
            "it does not say where KASLR put the kernel",
            "record as root on a kernel with CONFIG_KALLSYMS, and give perf script --show-mmap-events",
        )
    return recording


def _read_mapping(line: str, kernel: _Vmlinux, recording: PerfSamples) -> None:
    if not (mapping := _MAPPING.search(line)):
        return
    start, reference, name = mapping.groups()
    if not name.startswith("[kernel.kallsyms]"):
        recording.modules[module_name(Path(name.strip("[]")))] = int(start, 16)
    elif (linked := kernel.addresses.get(name.partition("]")[2])) and int(reference, 16):
        recording.slide = int(reference, 16) - linked


def _add_stacks(branches: Addresses, depths: list[int], kernel: _Vmlinux, recording: PerfSamples) -> None:
    """`branches` has the (source, target) rows of all stacks, oldest first. `depths` has their sizes."""
    if not recording.stacks:
        recording.slide = _slide_that_fits(branches, kernel, recording.slide)
    recording.stacks += len(depths)
    sources, targets = branches.T
    from_thunk, to_thunk = (
        kernel.in_thunk(side - np.uint64(recording.slide or 0)) for side in (sources, targets)
    )
    oldest = np.zeros(len(branches), bool)
    oldest[np.cumsum([0, *depths[:-1]])] = True
    ran = ~oldest[1:] & ~to_thunk[:-1] & (sources[1:] - targets[:-1] < _LONGEST_RUN)
    _count(targets[:-1][ran], sources[1:][ran], recording.ranges)
    # An edge leads from the last branch outside a thunk to the first target outside one.
    origins = np.maximum.accumulate(np.where(~from_thunk | oldest, np.arange(len(branches)), 0))
    whole = ~to_thunk & ~from_thunk[origins]
    _count(sources[origins][whole], targets[whole], recording.edges)


def _count(firsts: Addresses, seconds: Addresses, totals: Counter[tuple[int, int]]) -> None:
    inside = (firsts >= _KERNEL_SPACE) & (seconds >= _KERNEL_SPACE)
    low = np.uint64(0xFFFFFFFF)
    pairs, counts = np.unique(firsts[inside] << np.uint64(32) | seconds[inside] & low, return_counts=True)
    for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True):
        totals[_KERNEL_SPACE | pair >> 32, _KERNEL_SPACE | pair & 0xFFFFFFFF] += count


def _slide_that_fits(branches: Addresses, kernel: _Vmlinux, stated: int | None) -> int:
    """Finds or checks the KASLR slide by matching recorded branches with vmlinux's instructions.

    This also rejects a wrong vmlinux, since `perf script` output has no build id.
    """
    own = branches[branches[:, 0] >= _KERNEL_SPACE]
    if not (probes := own[:: len(own) // 1000 + 1].tolist()):
        raise InputError(
            "its branch stacks are of user space", "record the kernel, with an event that ends in :k"
        )

    def fits(slide: int) -> list[bool]:
        return [kernel.has_branch(a - slide, b - slide) for a, b in probes if kernel.has_code(a - slide)]

    best = max(_KASLR_SLIDES, key=lambda slide: sum(fits(slide))) if stated is None else stated
    if sum(found := fits(best)) <= _LEAST_FIT * len(found):
        raise InputError(f"its branches are not those of {kernel.path}", "give the --kernel that ran")
    return best
