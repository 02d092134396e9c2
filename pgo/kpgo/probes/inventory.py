"""The functions of vmlinux and its modules, with what a probe needs: a name, an ftrace entry and BTF."""

import re
import struct
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
from elftools.elf.elffile import ELFFile

from klab.core.cache import Cache
from klab.kernel.built import Kernel, module_name, unpack_module
from klab.kernel.elf import STT_FILE, ElfSymbol, elf_symbols, section_data
from kpgo.probes import btf

VMLINUX = "vmlinux"

_ENDBR_BYTES = 4
# ALLOW_ERROR_INJECTION and BTF_ID each leave a symbol that holds the function's name.
_MARK = re.compile(r"_eil_addr_(\w+)|__BTF_ID__func__(\w+)__\d+")

Place = tuple[int, int]  # (section index, address); the index is 0 in vmlinux


class BinaryFunction(msgspec.Struct, frozen=True):
    symbol: str
    place: Place
    size: int
    file: str | None  # None for a global function; empty for a static one whose file is not known
    has_ftrace_entry: bool


class Inventory(msgspec.Struct, frozen=True):
    functions: list[BinaryFunction]
    marked: set[str]  # functions named by ALLOW_ERROR_INJECTION or BTF_ID
    in_btf: set[str]


def binaries_of(kernel: Kernel) -> dict[str, Path]:
    return {VMLINUX: kernel.vmlinux} | {module_name(path): path for path in kernel.modules()}


@contextmanager
def unpacked(binary: Path) -> Iterator[Path]:
    if binary.suffix in ("", ".ko"):
        yield binary
        return
    with tempfile.NamedTemporaryFile() as plain:
        unpack_module(binary, Path(plain.name))
        yield Path(plain.name)


def inventories(kernel: Kernel, cache: Cache) -> dict[str, Inventory]:
    """The inventory of each binary, keyed by "vmlinux" or the module's name."""

    def take(folder: Path) -> dict[str, Inventory]:
        with kernel.vmlinux.open("rb") as file:
            base_strings = btf.strings_of(section_data(ELFFile(file), ".BTF"))
        found = {}
        for name, path in binaries_of(kernel).items():
            with unpacked(path) as plain, plain.open("rb") as file:
                found[name] = _inventory(
                    ELFFile(file), elf_symbols(plain), b"" if name == VMLINUX else base_strings
                )
        return found

    recipe = {"kernel": kernel.digest, "code": [btf, elf_symbols]}
    return cache.value("audits", recipe, take, dict[str, Inventory])


def _inventory(elf: ELFFile, symbols: list[ElfSymbol], base_strings: bytes) -> Inventory:
    if is_module := elf["e_type"] == "ET_REL":
        relocations = struct.iter_unpack("<12xIq", section_data(elf, ".rela__mcount_loc"))
        traced = {(symbols[index].section, symbols[index].address + addend) for index, addend in relocations}
    else:
        traced = _ftrace_table(elf, {symbol.name: symbol.address for symbol in symbols})
    functions, file = [], ""
    for symbol in symbols:
        if symbol.type == STT_FILE:  # a file's local symbols follow its STT_FILE symbol
            file = symbol.name if symbol.name.endswith(".c") else ""
        elif symbol.is_function:
            place = section, address = symbol.section if is_module else 0, symbol.address
            has_entry = not traced.isdisjoint([place, (section, address + _ENDBR_BYTES)])
            own_file = file if symbol.is_local else None
            functions.append(BinaryFunction(symbol.name, place, symbol.size, own_file, has_entry))
    marks = (_MARK.match(symbol.name) for symbol in symbols)
    marked = {mark[1] or mark[2] for mark in marks if mark}
    return Inventory(functions, marked, btf.function_names(section_data(elf, ".BTF"), base_strings))


def _ftrace_table(vmlinux: ELFFile, addresses: dict[str, int]) -> set[Place]:
    start, stop = (addresses.get(f"__{end}_mcount_loc", 0) for end in ("start", "stop"))
    if start == stop:
        return set()
    vmlinux.stream.seek(next(vmlinux.address_offsets(start)))
    return {(0, address) for (address,) in struct.iter_unpack("<Q", vmlinux.stream.read(stop - start))}
