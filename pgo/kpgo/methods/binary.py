"""Reads a vmlinux's build id, release and compiler, for profiles taken outside the emulator."""

import mmap
import re
import struct
from dataclasses import dataclass
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from msgspec.structs import replace

from klab.core.digests import file_digest
from klab.errors import InputError
from klab.kernel.built import Kernel
from kpgo.methods.function_lists import NOTES
from kpgo.probes.inventory import unpacked
from kpgo.probes.listing import read_probes
from kpgo.profile.compilers import family_and_release
from kpgo.profile.model import MethodName, Origin, Profile

OWN_PROBES = "keep-probes"  # the file in which `kpgo instrument` lists the user's --keep-probes

_BANNER = re.compile(rb"Linux version (\d\S*) \([^)]*\) \((.*?), (?:GNU|\S* ?LLD)")
_BUILD_ID_NOTE = re.compile(rb"\x04\0\0\0(....)\x03\0\0\0GNU\0", re.DOTALL)


def build_id_in(notes: bytes) -> str:
    """The GNU build id in raw ELF notes, such as /sys/kernel/notes, or "" if there is none."""
    head = _BUILD_ID_NOTE.search(notes)
    return notes[head.end() :][: struct.unpack("<I", head[1])[0]].hex() if head else ""


def build_id(binary: Path) -> str:
    with binary.open("rb") as file:
        try:
            return build_id_in(
                b"".join(section.data() for section in ELFFile(file).iter_sections("SHT_NOTE"))
            )
        except ELFError as error:
            raise InputError(f"{binary} is not an ELF file", "give vmlinux, and not the image") from error


def module_build_id(module: Path) -> str:
    with unpacked(module) as plain:
        return build_id(plain)


@dataclass(frozen=True)
class ProfiledKernel:
    """A kernel's folder as kpgo writes it, or any vmlinux, with the modules below its folder."""

    vmlinux: Path

    @staticmethod
    def open(path: Path) -> ProfiledKernel:
        vmlinux = path / "vmlinux" if path.is_dir() else path
        if not vmlinux.is_file():
            raise InputError(f"{path} has no vmlinux", "`kpgo instrument` writes a kernel to profile")
        build_id(vmlinux)
        return ProfiledKernel(vmlinux)

    @property
    def kernel(self) -> Kernel:
        return Kernel(self.vmlinux.parent)

    def modules(self) -> list[Path]:
        """The installed modules, or else those that a build folder's modules.order lists."""
        listing = self.vmlinux.with_name("modules.order")
        built = listing.read_text().split() if listing.exists() else []
        return self.kernel.modules() or [
            self.vmlinux.parent / Path(name).with_suffix(".ko") for name in built
        ]

    def origin(self) -> Origin:
        with self.vmlinux.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            if not (banner := _BANNER.search(data)):
                raise InputError(f"{self.vmlinux} is not a Linux kernel, or has only its debug information")
            release, compiler = (part.decode(errors="replace") for part in banner.groups())
            del banner  # the match refers to the mmap, which could not be closed otherwise
        origin, config = Origin(kernel_version=release, compiler=compiler), self.vmlinux.with_name("config")
        if not config.exists():
            return origin
        return replace(origin, config_sha256=file_digest(config), config=config.read_text())

    def with_own_probes(self, profile: Profile) -> Profile:
        listing = self.vmlinux.with_name(OWN_PROBES)
        return replace(profile, kept_probes=read_probes(listing)) if listing.exists() else profile

    def require_build_id(self, found: str, whose: str) -> None:
        if found != (own := build_id(self.vmlinux)):
            raise InputError(
                f"{whose} has the build id {found or 'none'}, and {self.vmlinux} has {own or 'none'}",
                "give the --kernel that ran",
            )

    def method(self) -> MethodName:
        """The method that this kernel can train for."""
        family, _ = family_and_release(self.origin().compiler) or ("", 0)
        if self.vmlinux.with_name(NOTES).exists() and b"\0kpgo_records_start\0" in self.vmlinux.read_bytes():
            return "clang" if family == "clang" else "gcc"
        if family != "clang":
            raise InputError(
                f"{self.vmlinux} has no counters, and samples need a kernel that Clang built",
                "`kpgo instrument --method gcc` builds one with counters",
            )
        return "autofdo"
