"""Finds the inlined copies of functions in an optimized kernel's debug information."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from klab.core import process, progress
from klab.core.cache import Cache
from klab.kernel.built import Kernel, module_name
from kpgo.probes.inventory import VMLINUX

_UNSTRIPPED = "unstripped"
# Matches the DW_AT_producer of a file that the wrappers compiled. Any other file is as in the baseline.
_REBUILT = r" kpgo\b| -fprofile-use\b"
# A kernel's debug information is gigabytes of text, so awk keeps the little that concerns functions.
_FUNCTION_RECORDS = r"""readelf --debug-dump=info "$0" | awk '
    /^ <[0-9]+></ { wanted = /DW_TAG_(compile_unit|subprogram|inlined_subroutine)/; if (wanted) print; next }
    wanted && /DW_AT_(name|producer|abstract_origin|specification|prototyped|external)/' """
_ENTRY = re.compile(r" <\d+><([0-9a-f]+)>:.*\(DW_TAG_(\w+)\)")


class Copy(NamedTuple):
    file: str  # the C file in which the inlined function was compiled
    holder: str  # the function that it was inlined into
    is_static: bool  # False also where that is not known, as with line tables alone


Copies = dict[str, set[Copy]]  # by the name of the inlined function


def unstripped_modules(objects: Path, tree: Path) -> Iterator[tuple[str, bytes]]:
    """Installing a module strips its debug information, so each one with rebuilt code is also kept whole."""
    for module in objects.rglob("*.ko"):
        if re.search(_REBUILT.encode(), data := module.read_bytes()):
            yield f"{_UNSTRIPPED}/{module.name}", data


def rebuilt_binaries(optimized: Kernel) -> dict[str, Path]:
    modules = sorted((optimized.folder / _UNSTRIPPED).glob("*.ko"))
    return {VMLINUX: optimized.vmlinux} | {module_name(path): path for path in modules}


def inlined_copies(optimized: Kernel, cache: Cache) -> dict[str, Copies]:
    """The inlined copies in each rebuilt binary, keyed by "vmlinux" or the module's name."""

    def find(folder: Path) -> dict[str, Copies]:
        with progress.step("Listing what was inlined"):
            return {name: copies_in(path) for name, path in rebuilt_binaries(optimized).items()}

    return cache.value("audits", {"kernel": optimized.digest}, find, dict[str, Copies])


def copies_in(binary: Path) -> Copies:
    records = process.output_of(["bash", "-o", "pipefail", "-c", _FUNCTION_RECORDS, binary])
    names: dict[int, str] = {}
    origins: dict[int, int] = {}  # DIE offset -> its DW_AT_abstract_origin or DW_AT_specification
    found: list[tuple[int, int]] = []
    units: dict[int, int] = {}
    described, external = set[int](), set[int]()
    entry = host = unit = 0
    rebuilt = False
    for line in records.splitlines():
        if start := _ENTRY.match(line):
            entry = int(start[1], 16)
            if start[2] == "compile_unit":
                unit = entry
            elif start[2] == "subprogram":
                host, units[entry] = entry, unit
            elif start[2] == "inlined_subroutine" and rebuilt:
                found.append((entry, host))
        elif "DW_AT_producer" in line:
            rebuilt = bool(re.search(_REBUILT, line))
        elif "DW_AT_name" in line:
            names[entry] = line.split()[-1]
        elif "DW_AT_prototyped" in line:  # only full debug information has it
            described.add(entry)
        elif "DW_AT_external" in line:
            external.add(entry)
        else:
            origins[entry] = int(line.rpartition("<")[2].rstrip(">"), 16)

    def declaration(entry: int) -> int:
        return entry if entry in names else declaration(origins[entry])

    copies: Copies = {}
    for copy, holder in found:
        function = declaration(copy)
        file = Path(names[units[function]]).name
        is_static = function in described and function not in external
        copies.setdefault(names[function], set()).add(Copy(file, names[declaration(holder)], is_static))
    return copies
