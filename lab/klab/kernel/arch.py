"""What differs between the architectures that klab builds and boots: one record for each."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from klab.core.tools import Need
from klab.errors import InputError
from klab.kernel.config import KernelConfig


@dataclass(frozen=True)
class Arch:
    name: str  # as Kbuild's ARCH variable and KernelConfig.arch spell it
    title: str
    folder: str  # under arch/ in the source
    image: str  # make's target for the bootable file, and that file's name
    image_release: Callable[[Path], str | None]  # what uname -r will print; None for any other file
    qemu: Need
    cpu: str  # the model that the emulator runs by default
    console: str
    # The tracer finds the KASLR slide from `syscall_entry`, and tells tasks apart in `task_switch`.
    syscall_entry: str
    task_switch: str
    # Symbols that the tracer treats specially. Each group's name is a letter of `enum role` in blocks.h.
    symbol_roles: re.Pattern[str]

    @property
    def built_image(self) -> str:
        """The image's path in the object folder."""
        return f"arch/{self.folder}/boot/{self.image}"


def _bzimage_release(image: Path) -> str | None:
    """Reads the kernel release from the setup header of the x86 boot protocol."""
    with image.open("rb") as file:
        setup = file.read(0x10400)
    if setup[0x202:0x206] != b"HdrS":
        return None
    version = setup[0x200 + int.from_bytes(setup[0x20E:0x210], "little") :]
    release = re.match(rb"\d[\w.+~-]*", version)
    return release[0].decode() if release else None


X86_64 = Arch(
    name="x86_64",
    title="x86-64",
    folder="x86",
    image="bzImage",
    image_release=_bzimage_release,
    qemu=Need("qemu-system-x86_64", "qemu-system-x86"),
    cpu="Skylake-Server",
    console="ttyS0",
    syscall_entry="entry_SYSCALL_64",
    task_switch="__switch_to_asm",
    symbol_roles=re.compile(
        r"(?P<i>__x86_indirect_\w*thunk_\w+)|(?P<r>\w+_return_thunk|srso_(?:alias_)?safe_ret)"
        r"|(?P<v>(?:irq|spurious)_entries_start)|(?P<h>asm_(?:exc|sysvec)_\w+)"
        r"|(?P<s>__switch_to_asm)|(?P<n>ret_from_fork(?:_asm)?)"
    ),
)
DEFAULT_ARCH = X86_64
BUILDABLE = {arch.name: arch for arch in [X86_64]}


def arch_of(config: KernelConfig) -> Arch:
    name = config.arch or ("i386" if config.values.get("64BIT") == "n" else DEFAULT_ARCH.name)
    if name not in BUILDABLE:
        titles = " and ".join(arch.title for arch in BUILDABLE.values())
        raise InputError(f"{config.name} is a config for {name}; only {titles} kernels can be built")
    return BUILDABLE[name]
