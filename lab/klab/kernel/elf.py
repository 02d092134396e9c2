"""Reads the symbol table of vmlinux, a module or an object file."""

import struct
from pathlib import Path
from typing import NamedTuple

from elftools.elf.constants import SH_FLAGS, SHN_INDICES
from elftools.elf.elffile import ELFFile

STT_FUNC, STT_FILE = 2, 4
_STB_LOCAL = 0


class ElfSymbol(NamedTuple):
    name: str
    type: int
    is_local: bool
    section: int
    code_section: str | None  # the section's name, if it holds instructions
    address: int
    size: int

    @property
    def is_function(self) -> bool:
        """__pfx_ and __cfi_ symbols cover the padding and the type hash before a function."""
        return self.type == STT_FUNC and self.size > 0 and not self.name.startswith(("__pfx_", "__cfi_"))


def section_data(elf: ELFFile, name: str) -> bytes:
    section = elf.get_section_by_name(name)
    return section.data() if section else b""


def elf_symbols(binary: Path) -> list[ElfSymbol]:
    """All symbols in .symtab order, so that a relocation's symbol index is an index into the list."""
    with binary.open("rb") as file:
        sections = list(ELFFile(file).iter_sections())
        tables = {s.name: s.data() for s in sections if s.name in (".symtab", ".strtab", ".symtab_shndx")}
    code = {number: s.name for number, s in enumerate(sections) if s["sh_flags"] & SH_FLAGS.SHF_EXECINSTR}
    names, symbols = tables.get(".strtab", b""), []
    # pyelftools would take half a minute to parse a distribution's symbols one by one.
    rows = struct.iter_unpack("<IBxHQQ", tables.get(".symtab", b""))
    for number, (name_at, info, section, address, size) in enumerate(rows):
        if section == SHN_INDICES.SHN_XINDEX:  # the section's number needs more than 16 bits
            [section] = struct.unpack_from("<I", tables[".symtab_shndx"], 4 * number)
        name, is_local = names[name_at : names.index(0, name_at)].decode(), info >> 4 == _STB_LOCAL
        symbols.append(ElfSymbol(name, info & 15, is_local, section, code.get(section), address, size))
    return symbols
