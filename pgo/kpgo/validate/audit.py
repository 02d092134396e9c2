"""Checks each kept function in the optimized binaries, since no workload reaches most of them."""

from collections import Counter
from collections.abc import Iterator, Set
from pathlib import Path

from klab.core import progress
from klab.core.cache import Cache
from klab.kernel.built import Kernel
from klab.kernel.symbols import source_name
from kpgo.probes.inlined import Copies, inlined_copies, rebuilt_binaries
from kpgo.probes.inventory import VMLINUX, Inventory, binaries_of, inventories, unpacked
from kpgo.probes.kept import Kept
from kpgo.validate.call_sites import Calls, broken_calls, calls_in
from kpgo.validate.disassembly import functions_in


def damage_to(kept: Kept, baseline: Kernel, optimized: Kernel, cache: Cache) -> list[str]:
    before, after = inventories(baseline, cache), inventories(optimized, cache)
    copies = inlined_copies(optimized, cache)

    def audit(folder: Path) -> list[str]:
        found = [] if copies[VMLINUX] else ["vmlinux has no debug information to show what was inlined"]
        with progress.step("Checking the functions that probes attach to"):
            for binary, names in kept.functions.items():
                lines = [*lost_entries(names, before[binary], after[binary])]
                if binary in rebuilt_binaries(optimized):
                    lines += inlined(names, before[binary], copies[binary])
                    old, new = (
                        calls_of(binaries_of(kernel)[binary], names | kept.functions[VMLINUX], listed[binary])
                        for kernel, listed in ((baseline, before), (optimized, after))
                    )
                    lines += broken_calls(old, new)
                found += [line if binary == VMLINUX else f"{line} (in {binary})" for line in lines]
        return found

    code = [calls_in, functions_in, inventories, inlined_copies]
    recipe = {"kernels": [baseline.digest, optimized.digest], "kept": kept.list_file, "code": code}
    return cache.value("audits", recipe, audit, list[str])


def lost_entries(names: Set[str], before: Inventory, after: Inventory) -> Iterator[str]:
    """Reports kept functions that lost what a probe needs: a unique symbol, an ftrace entry or BTF."""
    old, new = (Counter(f.symbol for f in side.functions) for side in (before, after))
    old_traced, new_traced = (
        {source_name(f.symbol) for f in side.functions if f.has_ftrace_entry} for side in (before, after)
    )
    renamed = {source_name(symbol): symbol for symbol in new if not symbol.endswith(".cold")}
    for name in sorted(names):
        if not new[name] and (old[name] or name not in renamed):
            yield f"{name}: is now named {renamed[name]}" if name in renamed else f"{name}: has no symbol"
        elif old[name] == 1 < new[name]:
            yield f"{name}: shares its name with another function"
        elif name in old_traced and name not in new_traced:
            yield f"{name}: has no ftrace entry"
        elif name in before.in_btf and name not in after.in_btf:
            yield f"{name}: is not in BTF"


def inlined(names: Set[str], before: Inventory, copies: Copies) -> Iterator[str]:
    """A header's static inline function counts only in the files where the baseline has it out of line."""
    for name in sorted(names & copies.keys()):
        files = {f.file for f in before.functions if source_name(f.symbol) == name}
        # None stands for a global function, which is not its static namesake, and "" for an unknown file.
        holders = {
            copy.holder
            for copy in copies[name]
            if copy.file in files or "" in files or (None in files and not copy.is_static)
        }
        if holders:
            yield f"{name}: was inlined into {', '.join(sorted(holders))}"


def calls_of(binary: Path, names: Set[str], inventory: Inventory) -> Calls:
    # ftrace can call any handler at a function's entry, so such a function must follow the standard ABI.
    traced = {f.symbol for f in inventory.functions if f.has_ftrace_entry}
    placed = sorted((source_name(f.symbol), f.place) for f in inventory.functions)
    kept_at = {place: name for name, place in placed if name in names}
    aliases = {name: kept_at[place] for name, place in placed if place in kept_at}
    with unpacked(binary) as plain:
        return calls_in(functions_in(plain, aliases), names, traced | set(names))
