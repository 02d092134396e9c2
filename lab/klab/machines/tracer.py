"""The host's side of the QEMU plugin in data/native/tracer.c."""

import shlex
from collections.abc import Sequence
from pathlib import Path

import msgspec

from klab.core import process
from klab.core.cache import Cache
from klab.core.resources import NATIVE
from klab.core.tools import require
from klab.core.versions import Version, parse_version
from klab.errors import InputError
from klab.guest.native import compiled
from klab.kernel.arch import Arch
from klab.kernel.quirks import PLUGIN_APIS, TRACED_QEMU
from klab.kernel.symbols import Symbol
from klab.machines.qemu import qemu_version

MAP = "map"


class Windows(msgspec.Struct, frozen=True):
    windows: list[tuple[dict[str, int], dict[str, int]]]  # the workload's counts, and the load generator's
    kaslr_slide: int


class Trace(msgspec.Struct, frozen=True):
    """Executed blocks and taken branches, with the KASLR slide subtracted, in modules too.

    An edge that goes through a thunk ends at the real target.
    """

    blocks: list[tuple[int, int, int]]  # first instruction, last instruction, count
    edges: list[tuple[int, int, int]]  # branch, target, count


class Paths(msgspec.Struct, frozen=True):
    paths: list[tuple[int, int, dict[str, int]]]  # the caller's 1-based index, function address, self counts
    kaslr_slide: int


def is_thunk(symbol: str, arch: Arch) -> bool:
    role = arch.symbol_roles.fullmatch(symbol)
    return role is not None and role.lastgroup in ("i", "r")


def read[Part: (Windows, Trace, Paths)](run: Path, part: type[Part]) -> Part:
    """Traces and paths leave out the load generator's work, unless the emulator was told otherwise."""
    return msgspec.json.decode((run / "trace.json").read_bytes(), type=part)


def require_traceable_qemu(arch: Arch) -> Path:
    [qemu] = require([arch.qemu])
    if parse_version(release := qemu_version(arch)) not in TRACED_QEMU:
        raise InputError(
            f"counting needs QEMU {TRACED_QEMU}, and {qemu} is {release}", "put another first on PATH"
        )
    return qemu


def plugin(arch: Arch, cache: Cache) -> Path:
    qemu = require_traceable_qemu(arch)
    header = qemu.resolve().parents[1] / "include/qemu-plugin.h"
    return plugin_for(parse_version(qemu_version(arch)), header if header.exists() else None, cache)


def plugin_for(release: Version, header: Path | None, cache: Cache) -> Path:
    glib = process.output_of(["sh", "-c", "pkg-config --cflags glib-2.0 || true"]) if header else ""
    if header and (glib.strip() or "<glib.h>" not in header.read_text()):
        interface = [
            "-idirafter",
            str(header.parent),
            *shlex.split(glib),
            f"-DFOR_QEMU={release[0]}_{release[1]}",
        ]
    else:
        interface = [f"-DPLUGIN_API={api}" for api, releases in PLUGIN_APIS.items() if release in releases]
    return compiled(cache, NATIVE / "tracer.c", ["-shared", "-fPIC", *interface])


def region_map(symbols: Sequence[Symbol], arch: Arch, cache: Cache) -> Path:
    """Tells the plugin where each function is, and which are thunks, interrupt entries and so on."""
    address = {symbol.name: symbol.start for symbol in symbols}
    if missing := {"_stext", "_etext", arch.syscall_entry, arch.task_switch} - address.keys():
        raise InputError(
            f"the kernel's symbols lack {', '.join(sorted(missing))}", f"it must be {arch.title} Linux"
        )
    roles: dict[tuple[int, int], str] = {}
    for symbol in symbols:
        # Where one address has several names, the first that has a role decides.
        if (
            address["_stext"] <= symbol.start < address["_etext"]
            and roles.get((symbol.start, symbol.end), "o") == "o"
        ):
            match = arch.symbol_roles.fullmatch(symbol.name)
            # Since Linux 6.6, ret_from_fork is the C function that ret_from_fork_asm calls.
            ordinary = not match or (symbol.name == "ret_from_fork" and "ret_from_fork_asm" in address)
            roles[symbol.start, symbol.end] = "o" if ordinary else str(match and match.lastgroup)
    lines = [f"{role} {start:x} {end:x}\n" for (start, end), role in roles.items()]
    text = f"{address[arch.syscall_entry]:x} {len(lines)}\n{''.join(lines)}"
    return cache.texts("maps", {MAP: text}) / MAP
