"""Reads the tables that the linker gathers from many files, and that the kernel walks in order."""

import struct

from elftools.elf.elffile import ELFFile

from klab.core.grouping import grouped
from klab.kernel.built import Kernel
from klab.kernel.elf import elf_symbols
from klab.kernel.symbols import source_name

# Each table's name, and the symbols at its two ends.
_TABLES = {
    "initcalls": ("__initcall_start", "__initcall_end"),
    "console initcalls": ("__con_initcall_start", "__con_initcall_end"),
    "boot options": ("__setup_start", "__setup_end"),
    "module parameters": ("__start___param", "__stop___param"),
    "security modules": ("__start_lsm_info", "__end_lsm_info"),
    "early security modules": ("__start_early_lsm_info", "__end_early_lsm_info"),
    "PCI fixups": ("__start_pci_fixups_early", "__end_pci_fixups_suspend_late"),
    "APIC drivers": ("__apicdrivers", "__apicdrivers_end"),
    "CPU vendors": ("__x86_cpu_dev_start", "__x86_cpu_dev_end"),
    "early consoles": ("__earlycon_table", "__earlycon_table_end"),
}


def ordered_tables(kernel: Kernel) -> dict[str, list[str]]:
    """For each table, the functions and variables that its entries point to, in order."""
    symbols = elf_symbols(kernel.vmlinux)
    ends = {symbol.name: symbol.address for symbol in symbols}
    # Which of a string's copies the linker keeps, and so whether a named one, is chance.
    named = (symbol for symbol in symbols if symbol.size and not symbol.name.startswith((".L", "__func__")))
    names = grouped((symbol.address, source_name(symbol.name)) for symbol in named)
    tables = {}
    with kernel.vmlinux.open("rb") as file:
        elf = ELFFile(file)
        for table, (first, last) in _TABLES.items():
            if (start := ends.get(first, 0)) < ends.get(last, 0):
                file.seek(next(elf.address_offsets(start)))
                targets = _possible_targets(file.read(ends[last] - start), start)
                tables[table] = [min(names[target]) for target in targets if target in names]
    return tables


def _possible_targets(table: bytes, start: int) -> list[int]:
    """An entry holds addresses, or 32-bit distances from itself. Its other fields point at no symbol."""
    targets = []
    for offset in range(0, len(table) - 3, 4):
        if distance := struct.unpack_from("<i", table, offset)[0]:
            targets.append(start + offset + distance)
        if (start + offset) % 8 == 0 and offset + 8 <= len(table):
            targets.append(struct.unpack_from("<Q", table, offset)[0])
    return [target for target in targets if not start <= target < start + len(table)]
