"""The host's side of the QEMU plugin in data/native/tracer.c."""

import hashlib
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import msgspec

from klab.core import process
from klab.core.cache import Cache
from klab.core.resources import NATIVE
from klab.core.tools import QEMU, find_program, qemu_version
from klab.errors import InputError
from klab.guest.native import compiled
from klab.kernel.symbols import Symbol

MAP = "map"

# The first QEMU release of each version of the plugin interface.
_PLUGIN_API_SINCE = {(0, 0): 1, (9, 0): 2, (9, 1): 3, (9, 2): 4, (10, 1): 5, (11, 0): 6, (11, 1): 7}

# The letters are those of `enum role`. Of the names that one address has, the first to match here counts.
_ROLES = re.compile(
    r"(?P<i>__x86_indirect_\w*thunk_\w+)|(?P<r>\w+_return_thunk|srso_(?:alias_)?safe_ret)"
    r"|(?P<v>(?:irq|spurious)_entries_start)|(?P<h>asm_(?:exc|sysvec)_\w+)"
    r"|(?P<s>__switch_to_asm)|(?P<n>ret_from_fork(?:_asm)?)"
)


class Windows(msgspec.Struct, frozen=True):
    windows: list[tuple[dict[str, int], dict[str, int]]]  # the workload's counts, and the load generator's
    kaslr_slide: int


class Trace(msgspec.Struct, frozen=True):
    """KASLR's slide is taken off every address, a module's too. Edges lead through thunks to their target."""

    blocks: list[tuple[int, int, int]]  # first instruction, last instruction, count
    edges: list[tuple[int, int, int]]  # branch, target, count


class Paths(msgspec.Struct, frozen=True):
    paths: list[tuple[int, int, dict[str, int]]]  # the caller's place from 1, function, own counts
    kaslr_slide: int


Part = TypeVar("Part", Windows, Trace, Paths)


def is_thunk(symbol: str) -> bool:
    role = _ROLES.fullmatch(symbol)
    return role is not None and role.lastgroup in ("i", "r")


def read(run: Path, part: type[Part]) -> Part:
    """Traces and paths leave out the load generator's work, unless the emulator was told otherwise."""
    return msgspec.json.decode((run / "trace.json").read_bytes(), type=part)


def plugin(cache: Cache) -> Path:
    qemu = find_program(QEMU) or Path(QEMU)
    header = qemu.resolve().parents[1] / "include/qemu-plugin.h"
    return plugin_for(
        tuple(map(int, qemu_version().split(".")[:2])), header if header.exists() else None, cache
    )


def plugin_for(release: tuple[int, ...], header: Path | None, cache: Cache) -> Path:
    glib = process.output_of(["sh", "-c", "pkg-config --cflags glib-2.0 || true"]) if header else ""
    if header and (glib.strip() or "<glib.h>" not in header.read_text()):
        interface = [
            "-idirafter",
            str(header.parent),
            *shlex.split(glib),
            f"-DFOR_QEMU={release[0]}_{release[1]}",
        ]
    else:
        interface = [
            f"-DPLUGIN_API={max(api for since, api in _PLUGIN_API_SINCE.items() if since <= release)}"
        ]
    return compiled(cache, NATIVE / "tracer.c", ["-shared", "-fPIC", *interface])


def region_map(symbols: Sequence[Symbol], cache: Cache) -> Path:
    """Tells the plugin where each function is, and which are thunks, interrupt entries and so on."""
    address = {symbol.name: symbol.start for symbol in symbols}
    if missing := {"_stext", "_etext", "entry_SYSCALL_64", "__switch_to_asm"} - address.keys():
        raise InputError(f"the kernel's symbols lack {', '.join(sorted(missing))}", "it must be x86-64 Linux")
    roles: dict[tuple[int, int], str] = {}
    for symbol in symbols:
        if (
            address["_stext"] <= symbol.start < address["_etext"]
            and roles.get((symbol.start, symbol.end), "o") == "o"
        ):
            match = _ROLES.fullmatch(symbol.name)
            # Since Linux 6.6, ret_from_fork is the C function that ret_from_fork_asm calls.
            ordinary = not match or (symbol.name == "ret_from_fork" and "ret_from_fork_asm" in address)
            roles[symbol.start, symbol.end] = "o" if ordinary else str(match and match.lastgroup)
    lines = [f"{role} {start:x} {end:x}\n" for (start, end), role in roles.items()]
    text = f"{address['entry_SYSCALL_64']:x} {len(lines)}\n{''.join(lines)}"

    def write(folder: Path) -> None:
        (folder / MAP).write_text(text)

    return cache.entry("maps", {"map": hashlib.sha256(text.encode()).hexdigest()}, write) / MAP
