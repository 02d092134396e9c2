"""Checks what Kconfig protects by ruling LTO out, or what CONFIG_LTO would have kept in order."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import zip_longest

from elftools.elf.elffile import ELFFile

from klab.core.grouping import grouped
from klab.kernel.built import Kernel
from klab.kernel.elf import elf_symbols, section_data
from klab.kernel.symbols import source_name
from kpgo.probes import btf
from kpgo.validate.checks import Check, passed_unless
from kpgo.validate.tables import ordered_tables

_RANGE = re.compile(r"^(\S+) (\w+)-(\w+) (= )?(.*)$", re.MULTILINE)


def interface_checks(baseline: Kernel, optimized: Kernel) -> list[Check]:
    checks = same_table_order, same_symbol_versions, whole_btf, right_module_ranges
    return [check(baseline, optimized) for check in checks]


def same_table_order(baseline: Kernel, optimized: Kernel) -> Check:
    if optimized.config().enabled("LTO") != baseline.config().enabled("LTO"):
        return Check("link order", "not-applicable", "CONFIG_LTO was added, and Kbuild keeps the order")
    before, after = ordered_tables(baseline), ordered_tables(optimized)

    def first_differences() -> Iterator[str]:
        for table in before | after:
            pairs = zip_longest(before.get(table, []), after.get(table, []), fillvalue="nothing")
            if differing := next(((old, new) for old, new in pairs if old != new), None):
                yield "{}: {} stands where the baseline has {}".format(table, *reversed(differing))

    entries = sum(map(len, before.values()))
    summary = (
        f"the {entries:,} pointers of the initcalls and other ordered tables are in the baseline's order"
    )
    return passed_unless("link order", first_differences(), summary, "a table has another order")


def same_symbol_versions(baseline: Kernel, optimized: Kernel) -> Check:
    if not baseline.config().enabled("MODULES"):
        return Check("exports", "not-applicable", "the config has no CONFIG_MODULES")
    before, after = (
        set((k.folder / "Module.symvers").read_text().splitlines()) for k in (baseline, optimized)
    )
    return passed_unless(
        "exports",
        sorted({line.split()[1] for line in before ^ after}),
        f"Module.symvers has the baseline's {len(before):,} symbols and versions",
        "Module.symvers differs from the baseline's",
    )


def whole_btf(baseline: Kernel, optimized: Kernel) -> Check:
    if not baseline.config().enabled("DEBUG_INFO_BTF"):
        return Check("BTF", "not-applicable", "the config has no CONFIG_DEBUG_INFO_BTF")
    before, after = (btf.named_types(_btf_of(kernel)) for kernel in (baseline, optimized))
    return passed_unless(
        "BTF",
        sorted({name for name, _ in before - after}),
        f"vmlinux has the baseline's {len(before):,} named types, with the same members",
        "BTF lacks types of the baseline, or has other members in them",
    )


def _btf_of(kernel: Kernel) -> bytes:
    with kernel.vmlinux.open("rb") as file:
        return section_data(ELFFile(file), ".BTF")


def right_module_ranges(baseline: Kernel, optimized: Kernel) -> Check:
    if not baseline.config().enabled("BUILTIN_MODULE_RANGES"):
        return Check("module ranges", "not-applicable", "the config has no CONFIG_BUILTIN_MODULE_RANGES")
    before, after = _built_in_modules(baseline), _built_in_modules(optimized)
    # A name with several copies may be in any of their modules.
    unique = [name for name, modules in before.items() if len(modules) == 1 and name in after]
    return passed_unless(
        "module ranges",
        (
            f"{name}: is in {after[name][0] or 'no module'}, not in {before[name][0] or 'no module'}"
            for name in unique
            if before[name][0] not in after[name]
        ),
        f"modules.builtin.ranges puts {len(unique):,} functions where the baseline's does",
        "modules.builtin.ranges gives functions to the wrong module",
    )


def _built_in_modules(kernel: Kernel) -> dict[str, list[str]]:
    """The built-in module of each copy of each function, or "" for one in none."""
    symbols = elf_symbols(kernel.vmlinux)
    addresses = {symbol.name: symbol.address for symbol in symbols}
    [listing] = kernel.folder.glob("lib/modules/*/modules.builtin.ranges")
    bases, ranges = {}, [(0, 0, "")]
    for section, start, end, is_anchor, name in _RANGE.findall(listing.read_text()):
        # A section's first line names a symbol and its offset. The section's other lines have offsets too.
        if is_anchor:
            bases[section] = addresses[name] - int(start, 16)
        elif section in bases:
            ranges.append((bases[section] + int(start, 16), bases[section] + int(end, 16), name))
    ranges.sort()

    def module_at(address: int) -> str:
        _, end, module = ranges[bisect_right(ranges, address, key=lambda found: found[0]) - 1]
        return module if address < end else ""

    return grouped((source_name(s.name), module_at(s.address)) for s in symbols if s.is_function)
