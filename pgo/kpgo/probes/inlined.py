"""Finds the inlined copies of functions in an optimized kernel's debug information."""

import re
import shutil
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import msgspec

from klab.core import process, progress
from klab.core.cache import Cache
from klab.core.digests import file_digest
from klab.kernel.built import Kernel, module_name
from kpgo.probes.inventory import VMLINUX

_UNSTRIPPED = "unstripped"
# In the name of a file's compiler. Any other file was compiled as in the baseline.
_REBUILT = r" kpgo\b| -fprofile-use\b"
# A kernel's debug information is gigabytes of text, so awk keeps the little that concerns functions.
_FUNCTION_RECORDS = r"""readelf --debug-dump=info "$0" | awk '
    /^ <[0-9]+></ { wanted = /DW_TAG_(compile_unit|subprogram|inlined_subroutine)/; if (wanted) print; next }
    wanted && /DW_AT_(name|producer|abstract_origin|specification)/' """
_ENTRY = re.compile(r" <\d+><([0-9a-f]+)>:.*\(DW_TAG_(\w+)\)")

Copies = dict[str, set[str]]  # for each function, those that hold a copy of it


def keep_unstripped_modules(objects: Path, folder: Path) -> None:
    """Those with rebuilt code, since installing a module strips it."""
    for module in objects.rglob("*.ko"):
        if re.search(_REBUILT.encode(), module.read_bytes()):
            (folder / _UNSTRIPPED).mkdir(exist_ok=True)
            shutil.copy(module, folder / _UNSTRIPPED)


def rebuilt_binaries(optimized: Kernel) -> dict[str, Path]:
    modules = sorted((optimized.folder / _UNSTRIPPED).glob("*.ko"))
    return {VMLINUX: optimized.vmlinux} | {module_name(path): path for path in modules}


def inlined_copies(optimized: Kernel, cache: Cache) -> dict[str, Copies]:
    """By the binary's name."""

    def find(folder: Path) -> None:
        with progress.step("Listing what was inlined"):
            found = {name: copies_in(path) for name, path in rebuilt_binaries(optimized).items()}
        (folder / "copies.json").write_bytes(msgspec.json.encode(found))

    recipe = {"kernel": file_digest(optimized.vmlinux), "build": optimized.folder.name}
    folder = cache.entry("audits", recipe | {"code": file_digest(Path(__file__))}, find)
    return msgspec.json.decode((folder / "copies.json").read_bytes(), type=dict[str, Copies])


def copies_in(binary: Path) -> Copies:
    records = process.output_of(["bash", "-o", "pipefail", "-c", _FUNCTION_RECORDS, binary])
    return _copies(records.splitlines())


def _copies(records: Iterable[str]) -> Copies:
    names: dict[int, str] = {}
    origins: dict[int, int] = {}  # an entry without a name points to one that has it
    found: list[tuple[int, int]] = []
    entry = host = 0
    rebuilt = False
    for line in records:
        if start := _ENTRY.match(line):
            entry = int(start[1], 16)
            if start[2] == "subprogram":
                host = entry
            elif start[2] == "inlined_subroutine" and rebuilt:
                found.append((entry, host))
        elif "DW_AT_producer" in line:
            rebuilt = bool(re.search(_REBUILT, line))
        elif "DW_AT_name" in line:
            names[entry] = line.split()[-1]
        else:
            origins[entry] = int(line.rpartition("<")[2].rstrip(">"), 16)

    def name_of(entry: int) -> str:
        return names.get(entry) or name_of(origins[entry])

    copies: Copies = defaultdict(set)
    for copy, holder in found:
        copies[name_of(copy)].add(name_of(holder))
    return dict(copies)
