"""The programs that building and booting need, and where to get them."""

import glob
import os
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from klab.core import process
from klab.errors import InputError
from klab.kernel.config import KernelConfig

OLDEST_LLVM = 19  # the first whose llvm-profgen reads a kernel
_LLVM_RELEASES = range(OLDEST_LLVM, 30)


def find_program(name: str) -> Path | None:
    # Debian keeps servers in sbin, which is not on an ordinary user's PATH.
    found = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"]))
    return Path(found) if found else None


@dataclass(frozen=True)
class Need:
    """A program, or a file given by its absolute path, and the Debian package that has it.

    A * in the path stands for the newest release that is installed.
    """

    name: str
    package: str

    def locate(self) -> Path | None:
        if self.name.startswith("/"):
            found = [self.name] if Path(self.name).exists() else glob.glob(self.name)  # noqa: PTH207
            newest = max(found, key=lambda path: list(map(int, re.findall(r"\d+", path))), default=None)
            return Path(newest) if newest else None
        return find_program(self.name)


def _install_command(needs: Iterable[Need]) -> str:
    packages = " ".join(dict.fromkeys(need.package for need in needs if need.package))
    return f"sudo apt-get install {packages}" if packages else "not found"


def require(needs: Iterable[Need]) -> list[Path]:
    """Where each one is. Raises for all that are missing at once."""
    places = [(need, need.locate()) for need in needs]
    if missing := [need for need, place in places if not place]:
        lines = "".join(f"\n  {need.name}: {_install_command([need])}" for need in missing)
        hint = f"all at once: {_install_command(missing)}" if len(missing) > 1 else None
        raise InputError(f"tools are missing:{lines}", hint)
    return [place for _, place in places if place]


def version_numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def _release_of(clang: str) -> int:
    return int(process.output_of([clang, "-dumpversion"]).split(".")[0])


@dataclass(frozen=True)
class Llvm:
    suffix: str  # "-19" for clang-19, and empty for plain clang

    @staticmethod
    def find(release: int | None = None) -> "Llvm":
        """The release asked for, or else the oldest one installed that serves."""
        wanted = [release] if release else _LLVM_RELEASES
        plain = _release_of("clang") if shutil.which("clang") else None
        for candidate in wanted:
            if shutil.which(f"clang-{candidate}"):
                return Llvm(f"-{candidate}")
            if candidate == plain:
                return Llvm("")
        return Llvm(f"-{wanted[0]}")

    def tool(self, name: str) -> str:
        return name + self.suffix

    @cached_property
    def version(self) -> str:
        return process.output_of([self.tool("clang"), "--version"]).splitlines()[0]

    def needs(self) -> list[Need]:
        packages = {"clang": "clang", "ld.lld": "lld"} | {
            f"llvm-{name}": "llvm"
            for name in ("ar", "nm", "objcopy", "objdump", "readelf", "profdata", "profgen")
        }
        return [Need(self.tool(name), self.tool(package)) for name, package in packages.items()]


def compiler_line(llvm: Llvm | None) -> str:
    """The first line of --version: Clang's, or else GCC's."""
    return llvm.version if llvm else process.output_of(["gcc", "--version"]).splitlines()[0]


QEMU = "qemu-system-x86_64"


@cache
def qemu_version() -> str:
    return process.output_of([QEMU, "--version"]).partition("version ")[2].split()[0]


BUILD_NEEDS = [
    *(Need(name, name) for name in ("make", "gcc", "flex", "bison", "bc", "perl", "tar", "gzip")),
    Need("xz", "xz-utils"),
    Need("setpriv", "util-linux"),
    Need("/usr/include/stdio.h", "libc6-dev"),
    Need("/usr/include/gelf.h", "libelf-dev"),
]

PERF = Need("perf", "linux-perf")
# Plain output whatever the user's settings, and no symbol downloads.
PERF_ENVIRONMENT = {"LC_ALL": "C", "DEBUGINFOD_URLS": "", "PERF_CONFIG": os.devnull}

MODPROBE = Need("modprobe", "kmod")
MKE2FS = Need("mke2fs", "e2fsprogs")
BUSYBOX = Need("busybox", "busybox-static")
BOOT_NEEDS = [Need(QEMU, "qemu-system-x86"), BUSYBOX, Need("cpio", "cpio"), Need("gcc", "gcc")]

# What Kbuild calls only under an option.
_OPTION_NEEDS = {
    "MODULES": Need("depmod", "kmod"),
    "DEBUG_INFO_BTF": Need("pahole", "pahole"),
    "KERNEL_ZSTD": Need("zstd", "zstd"),
    "KERNEL_LZ4": Need("lz4", "lz4"),
    "KERNEL_LZO": Need("lzop", "lzop"),
    "KERNEL_BZIP2": Need("bzip2", "bzip2"),
    "MODULE_COMPRESS_ZSTD": Need("zstd", "zstd"),
    "MODULE_SIG": Need("openssl", "openssl"),
    "SYSTEM_TRUSTED_KEYRING": Need("/usr/include/openssl/bio.h", "libssl-dev"),
}


def option_needs(config: KernelConfig) -> list[Need]:
    return [need for symbol, need in _OPTION_NEEDS.items() if config.enabled(symbol)]
