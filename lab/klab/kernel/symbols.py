"""The code symbols of a kernel."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from klab.kernel.built import Kernel
from klab.kernel.elf import elf_symbols

# What LTO, cloning and function splitting add to a function's name.
_COMPILER_SUFFIX = re.compile(r"\.(?:llvm\.\d+|cold|part|isra|constprop|specialized|\d+)\b")


def source_name(symbol: str) -> str:
    return _COMPILER_SUFFIX.sub("", symbol)


@dataclass(frozen=True)
class Symbol:
    name: str
    start: int
    end: int  # where the next symbol starts: assembly often states no size


def code_symbols(kernel: Kernel) -> list[Symbol]:
    return parse_symbols(kernel.system_map.read_text())


def function_sizes(kernel: Kernel) -> Counter[tuple[str, int]]:
    """Counts the functions of vmlinux by (source name, size)."""
    return Counter((source_name(s.name), s.size) for s in elf_symbols(kernel.vmlinux) if s.is_function)


def function_bytes(kernel: Kernel) -> int:
    return sum(size for _, size in function_sizes(kernel).elements())


def parse_symbols(listing: str) -> list[Symbol]:
    """The text symbols of a System.map or of /proc/kallsyms, in address order."""
    rows = re.findall(r"^([0-9a-f]{16}) [tTwW] (\S+)", listing, re.MULTILINE)
    return with_ends((int(address, 16), name) for address, name in rows)


def with_ends(addresses: Iterable[tuple[int, str]]) -> list[Symbol]:
    named = sorted(addresses)
    starts = sorted({start for start, _ in named})
    ends = dict(zip(starts, [*starts[1:], *starts[-1:]], strict=True))
    return [Symbol(name, start, ends[start]) for start, name in named]
