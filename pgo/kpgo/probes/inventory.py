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
from klab.core.digests import file_digest
from klab.kernel.built import Kernel, module_name, unpack_module
from kpgo.probes import btf

VMLINUX = "vmlinux"

_STT_FUNC, _STT_FILE, _STB_LOCAL = 2, 4, 0
_ENDBR_BYTES = 4
# ALLOW_ERROR_INJECTION and BTF_ID each leave a symbol that holds the function's name.
_MARK = re.compile(r"_eil_addr_(\w+)|__BTF_ID__func__(\w+)__\d+")

Place = tuple[int, int]  # the section's number in a module and 0 in vmlinux, and the address


class Function(msgspec.Struct, frozen=True):
    symbol: str
    place: Place
    size: int
    file: str | None  # None for a global function; empty for a static one whose file is not known
    has_ftrace_entry: bool


class Inventory(msgspec.Struct, frozen=True):
    functions: list[Function]
    marked: set[str]  # for error injection, or in a set of BTF ids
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
    """By the binary's name."""

    def take(folder: Path) -> None:
        with kernel.vmlinux.open("rb") as file:
            base_strings = btf.strings_of(_section(ELFFile(file), ".BTF"))
        found = {}
        for name, path in binaries_of(kernel).items():
            with unpacked(path) as plain, plain.open("rb") as file:
                found[name] = _inventory(ELFFile(file), b"" if name == VMLINUX else base_strings)
        (folder / "functions.json").write_bytes(msgspec.json.encode(found))

    recipe = {"kernel": file_digest(kernel.vmlinux), "build": kernel.folder.name}
    folder = cache.entry("audits", recipe | {"code": file_digest(Path(__file__))}, take)
    return msgspec.json.decode((folder / "functions.json").read_bytes(), type=dict[str, Inventory])


def _section(elf: ELFFile, name: str) -> bytes:
    section = elf.get_section_by_name(name)
    return section.data() if section else b""


def _inventory(elf: ELFFile, base_strings: bytes) -> Inventory:
    # pyelftools would take half a minute over a distribution's symbols.
    names, is_module = _section(elf, ".strtab"), elf["e_type"] == "ET_REL"
    symbols = [
        (names[name : names.index(0, name)].decode(), info, (section if is_module else 0, address), size)
        for name, info, section, address, size in struct.iter_unpack("<IBxHQQ", _section(elf, ".symtab"))
    ]
    if is_module:
        relocations = struct.iter_unpack("<12xIq", _section(elf, ".rela__mcount_loc"))
        traced = {(symbols[index][2][0], symbols[index][2][1] + addend) for index, addend in relocations}
    else:
        traced = _ftrace_table(elf, {name: address for name, _, (_, address), _ in symbols})
    functions, file = [], ""
    for name, info, (section, address), size in symbols:
        if info & 15 == _STT_FILE:
            file = name if name.endswith(".c") else ""
        elif info & 15 == _STT_FUNC and size and not name.startswith(("__pfx_", "__cfi_")):
            has_entry = not traced.isdisjoint([(section, address), (section, address + _ENDBR_BYTES)])
            own_file = file if info >> 4 == _STB_LOCAL else None
            functions.append(Function(name, (section, address), size, own_file, has_entry))
    marks = (_MARK.match(name) for name, *_ in symbols)
    marked = {mark[1] or mark[2] for mark in marks if mark}
    return Inventory(functions, marked, btf.function_names(_section(elf, ".BTF"), base_strings))


def _ftrace_table(vmlinux: ELFFile, addresses: dict[str, int]) -> set[Place]:
    start, stop = (addresses.get(f"__{end}_mcount_loc", 0) for end in ("start", "stop"))
    if start == stop:
        return set()
    vmlinux.stream.seek(next(vmlinux.address_offsets(start)))
    return {(0, address) for (address,) in struct.iter_unpack("<Q", vmlinux.stream.read(stop - start))}
