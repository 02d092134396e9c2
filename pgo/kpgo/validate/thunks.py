"""Finds, in the machine code, the returns and indirect branches that no mitigation would cover.

objtool checks this too, but it can pass over code that it does not understand.
"""

import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from elftools.elf.elffile import ELFFile

from klab.core import process, progress
from klab.core.cache import Cache
from klab.kernel.built import Kernel, unpack_module
from klab.kernel.elf import elf_symbols
from klab.kernel.symbols import source_name

_LABEL = re.compile(r"[0-9a-f]+ <(.+)>:")
_SECTION = re.compile(r"Disassembly of section (.+):")
_BRANCH = re.compile(r"\s*([0-9a-f]+):\s+(?:(?:notrack|repz?|bnd|cs)\s+)*(ret|call|j)\w*\s*(.*)")
_THUNK_TARGET = re.compile(r"<__x86_(return_thunk|indirect_thunk_\w+)>")
_THUNK_RELOCATION = re.compile(r"R_X86_64_(?:PLT|PC)32\s+__x86_(return_thunk|indirect_thunk)")
# objdump before 2.41 does not know LKGS, and misreads the instructions that follow it.
_LKGS, _NOP = b"\xf2\x0f\x00\xf7", b"\x0f\x1f\x40\x00"
_SITE_LISTS = {"return": ".return_sites", "indirect branch": ".retpoline_sites"}


class Bypass(NamedTuple):
    kind: str  # "return" or "indirect branch"
    place: str


def bypasses_in(
    disassembly: Sequence[str], patched_sites: frozenset[int], in_vmlinux: bool
) -> Iterator[Bypass]:
    """Bare branches, and branches to a thunk that the kernel's site lists omit and so cannot redirect."""
    function = section = ""
    for line, following in pairwise([*disassembly, ""]):
        if branch := _BRANCH.match(line):
            address, mnemonic, operand = branch.groups()
            if mnemonic == "ret":
                yield Bypass("return", function)
            elif operand.startswith("*"):
                # In a module, the relocation on the next line names the pointer.
                pointer = following if operand.startswith("*0x0(%rip)") else operand
                # Paravirt calls are patched into direct ones at boot, and .init.text has no retpolines.
                if "pv_ops" not in pointer and not (section == ".init.text" and in_vmlinux):
                    yield Bypass("indirect branch", function)
            elif (thunk := _THUNK_TARGET.search(operand)) and int(address, 16) not in patched_sites:
                yield Bypass(_kind_of(thunk[1]), function)
        elif label := _LABEL.match(line):
            function = source_name(label[1])
        elif heading := _SECTION.match(line):
            section = heading[1]


def disassemble_branches(binary: Path) -> list[str]:
    """Replaces the file's LKGS instructions with NOPs in place, so pass a copy."""
    binary.write_bytes(binary.read_bytes().replace(_LKGS, _NOP))
    # grep keeps the few lines that matter out of several million.
    script = r""" objdump -dr --no-show-raw-insn "$0" | grep -E ':$|file format|\sret|\*|_thunk|pv_ops' """
    return process.output_of(["bash", "-o", "pipefail", "-c", script, binary]).splitlines()


def _site_addresses(elf: ELFFile, kind: str) -> list[int]:
    section = elf.get_section_by_name(_SITE_LISTS[kind])
    if not section:
        return []
    offsets = np.frombuffer(section.data(), "<i4").tolist()
    return [section["sh_addr"] + 4 * i + offset for i, offset in enumerate(offsets)]


def _code_behind_marks(vmlinux: Path) -> dict[str, str]:
    """The function at each marker symbol, such as _stext.

    objdump labels code with the marker's name, and which function lies there differs from link to link.
    """
    code = [symbol for symbol in elf_symbols(vmlinux) if symbol.code_section]
    sized = {symbol.address: source_name(symbol.name) for symbol in code if symbol.size}
    return {s.name: sized[s.address] for s in code if not (s.size or s.is_local) and s.address in sized}


def _audit_binary(binary: Path) -> list[Bypass]:
    disassembly = disassemble_branches(binary)
    with binary.open("rb") as file:
        elf = ELFFile(file)
        in_vmlinux = elf["e_type"] != "ET_REL"
        sites = {kind: _site_addresses(elf, kind) for kind in _SITE_LISTS}
    # The disassembler may show a prefix byte as an instruction of its own.
    listed = frozenset(
        site + prefix for addresses in sites.values() for site in addresses for prefix in (0, 1)
    )
    names = _code_behind_marks(binary) if in_vmlinux else {}
    found = [
        Bypass(kind, names.get(label, label)) for kind, label in bypasses_in(disassembly, listed, in_vmlinux)
    ]
    # A module has no addresses yet, so compare its number of thunk relocations with its site lists' lengths.
    relocations = Counter(_kind_of(thunk[1]) for thunk in map(_THUNK_RELOCATION.search, disassembly) if thunk)
    for kind, count in relocations.items():
        found += [Bypass(kind, "an unlisted site")] * (count - len(sites[kind]))
    return found


def _kind_of(thunk: str) -> str:
    return "return" if thunk == "return_thunk" else "indirect branch"


def find_bypasses(kernel: Kernel, cache: Cache) -> Counter[Bypass]:
    """Counts the bypasses in vmlinux and in every module."""

    def audit(folder: Path) -> list[Bypass]:
        def bypasses_of(path: Path) -> list[Bypass]:
            show(path.name)
            with tempfile.NamedTemporaryFile(dir=folder) as copy:
                unpack_module(path, Path(copy.name))
                in_binary = _audit_binary(Path(copy.name))
            return [Bypass(kind, f"{function} in {path.name}") for kind, function in in_binary]

        with (
            progress.step("Checking returns and indirect branches") as show,
            ThreadPoolExecutor(os.process_cpu_count()) as pool,
        ):
            return list(chain.from_iterable(pool.map(bypasses_of, [kernel.vmlinux, *kernel.modules()])))

    return Counter(cache.value("audits", {"kernel": kernel.digest}, audit, list[Bypass]))
