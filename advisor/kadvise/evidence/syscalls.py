"""Syscall names, and counts summed over threads and tables."""

from collections.abc import Collection, Iterable
from functools import cache

lazy import system_calls

from kadvise.evidence.model import Syscall

_TABLE_OF_ARCH = {
    "aarch64": "arm64",
    "armv7l": "arm",
    "i686": "i386",
    "loongarch": "loongarch64",
    "powerpc": "powerpc64",
    "ppc64": "powerpc64",
    "ppc64le": "powerpc64",
    "riscv": "riscv64",
    "s390": "s390x",
}
# Tracepoints are named after the kernel's function, which is not always the syscall's name.
_RENAMED = {
    "mmap_pgoff": "mmap",
    "newfstat": "fstat",
    "newlstat": "lstat",
    "newstat": "stat",
    "newuname": "uname",
    "sendfile64": "sendfile",
    "umount": "umount2",
}


def name_of_number(number: int, arch: str) -> str:
    """`arch` is a config's architecture, or what `uname -m` prints; "" where it is not known."""
    return _names(_TABLE_OF_ARCH.get(arch, arch)).get(number, f"syscall_{number}")


def mostly_numbers(names: Collection[str]) -> bool:
    return 2 * sum(name.startswith("syscall_") for name in names) > len(names)


def name_of_tracepoint(tracepoint: str) -> str:
    name = tracepoint.rpartition("sys_enter_")[2]
    return _RENAMED.get(name, name)


def numbers_note(arch: str) -> str:
    if not arch:
        return "Syscalls that are given by number have no name without --arch."
    return f"Syscall numbers were read as those of {arch}."


def sum_syscalls(rows: Iterable[tuple[str, Syscall]]) -> dict[str, Syscall]:
    table: dict[str, Syscall] = {}
    for name, row in rows:
        if earlier := table.get(name):
            errors, seconds = sum_known(earlier.errors, row.errors), sum_known(earlier.seconds, row.seconds)
            row = Syscall(earlier.calls + row.calls, errors, seconds)
        table[name] = row
    return table


def sum_known[Number: (int, float)](*values: Number | None) -> Number | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


@cache
def _names(table: str) -> dict[int, str]:
    try:
        return {number: name for name, number in system_calls.syscalls().load_arch_table(table).items()}
    except system_calls.NoSuchArchitecture:
        return {}
