"""Packs a guest's files, and the kernel modules that it needs, for the kernel to unpack."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from klab.core import process
from klab.core.cache import Cache
from klab.core.tools import MODPROBE, require
from klab.errors import InputError
from klab.guest.scripts import Overlay
from klab.guest.subject import Subject
from klab.kernel.built import Kernel, unpack_module

_GUEST_MODULES = {"UNIX": "unix"}


def pack(root: Path, archive: Path) -> None:
    listing = "".join(f"{path.relative_to(root)}\0" for path in sorted(root.rglob("*")))
    command = [
        "cpio",
        "--create",
        "--null",
        "--format=newc",
        "--owner=0:0",
        "--reproducible",
        "-O",
        str(archive),
    ]
    process.output_of(command, stdin=listing, cwd=root)


def root_archive(root: Path, cache: Cache) -> Path:
    def fill(folder: Path) -> None:
        folder.chmod(0o700)  # as private as the root
        pack(root, folder / "cpio")

    return cache.entry("archives", {"root": root.parent.name}, fill) / "cpio"


def append_archive(overlay: Overlay, initramfs: Path) -> None:
    """Appends the overlay as another cpio archive. The kernel unpacks concatenated archives in order."""
    with tempfile.TemporaryDirectory() as scratch, initramfs.open("ab") as output:
        overlay.write(Path(scratch, "root"))
        pack(Path(scratch, "root"), Path(scratch, "cpio"))
        output.write(Path(scratch, "cpio").read_bytes())


def needed_modules(kernel: Kernel, options: Mapping[str, str], name: str) -> list[Path]:
    """The modules for the options that are set to m, with their dependencies, in load order."""
    if not (config := kernel.known_config()):
        return []
    if missing := [symbol for symbol in options if not config.enabled(symbol)]:
        raise InputError(
            f"{name} lacks what this run needs: {', '.join(f'CONFIG_{s}' for s in missing)}",
            "give its config in place of the kernel, and klab adds them",
        )
    modules = [m for s, m in (_GUEST_MODULES | dict(options)).items() if m and config.values.get(s) == "m"]
    if not modules:
        return []
    if not kernel.modules():
        raise InputError(f"{name} comes without its modules, and needs {', '.join(modules)}")
    modprobe: process.Command = [
        *require([MODPROBE]),
        "--config=/dev/null",
        f"--dirname={kernel.folder}",
        "--show-depends",
        "--all",
    ]
    listing = process.output_of([*modprobe, f"--set-version={kernel.release}", *modules])
    loaded = (Path(line[7:].strip()) for line in listing.splitlines() if line.startswith("insmod "))
    return list(dict.fromkeys(loaded))


def module_overlay(subject: Subject, options: Mapping[str, str], cache: Cache) -> Overlay:
    if not (subject.kernel and (paths := needed_modules(subject.kernel, options, subject.name))):
        return Overlay({})

    def unpack(folder: Path) -> None:
        for number, path in enumerate(paths):
            unpack_module(path, folder / f"{number:03}.ko")

    folder = cache.entry("modules", {"modules": paths}, unpack)
    return Overlay({}, {f"/boot/modules/{path.name}": path for path in folder.glob("*.ko")})
