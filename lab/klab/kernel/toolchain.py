"""A compiler with its linker and binary tools, and the other programs that a kernel build calls."""

import os
import shutil
from collections.abc import Iterable, Set
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from klab.core import process
from klab.core.distribution import host_distribution
from klab.core.tools import Need
from klab.kernel.config import KernelConfig
from klab.kernel.quirks import PROFILING_COMPILERS

Family = Literal["clang", "gcc"]

OLDEST_LLVM = PROFILING_COMPILERS["clang"].since[0]
NEWEST_LLVM = PROFILING_COMPILERS["clang"].newest[0]
_NEWEST_RELEASE = 40  # where the search for a compiler ends
_LLVM_TOOLS = ("ar", "nm", "objcopy", "objdump", "readelf", "profdata", "profgen")

_BUILD_NEEDS = [
    *(Need(name, name) for name in ("make", "gcc", "flex", "bison", "bc", "perl", "tar", "gzip")),
    Need("xz", "xz-utils"),
    Need("setpriv", "util-linux"),
    Need("/usr/include/stdio.h", "libc6-dev"),
    Need("/usr/include/gelf.h", "libelf-dev"),
]


@dataclass(frozen=True)
class Toolchain:
    family: Family
    suffix: str = ""  # "-19" for clang-19
    prefix: str = ""  # "aarch64-linux-gnu-" for a GCC that cross-compiles, or LLVM's folder and a slash

    @staticmethod
    def llvm(release: int | None = None) -> Toolchain:
        """The given LLVM release, or else the oldest installed one that can profile.

        The result may not be installed: callers check that with `needs`.
        """
        wanted = [release] if release else range(OLDEST_LLVM, _NEWEST_RELEASE)
        if installed := Toolchain("clang")._first_installed(wanted):
            return installed
        plain = not release and host_distribution().plain_llvm_is_current and not shutil.which("clang")
        return Toolchain("clang", "" if plain else f"-{wanted[0]}")

    @staticmethod
    def nearest(family: Family, release: int, prefix: str = "") -> Toolchain | None:
        """The installed release that is closest to this one. For 0, the newest."""
        wanted = sorted(range(_NEWEST_RELEASE), key=lambda other: abs(other - (release or _NEWEST_RELEASE)))
        return Toolchain(family, prefix=prefix)._first_installed(wanted)

    def _first_installed(self, releases: Iterable[int]) -> Toolchain | None:
        unnumbered = self.release if shutil.which(self.compiler) else None
        for release in releases:
            if found := shutil.which((numbered := replace(self, suffix=f"-{release}")).compiler):
                return (
                    numbered._with_linker(Path(found), release == unnumbered) if self.is_clang else numbered
                )
            if release == unnumbered:
                return self
        return None

    def _with_linker(self, clang: Path, is_plain_clang: bool) -> Toolchain:
        """The names under which this numbered Clang has its linker.

        Debian numbers all of LLVM's programs. Upstream numbers only Clang, and keeps the rest in its folder.
        """
        plain = [Toolchain("clang")] if is_plain_clang else []
        names = [*plain, self] if host_distribution().plain_llvm_is_current else [self, *plain]
        folder = clang.resolve().parent
        in_folder = (
            [Toolchain("clang", prefix=f"{folder}/")]
            if (folder / "clang").resolve() == clang.resolve()
            else []
        )
        return next((other for other in (*names, *in_folder) if shutil.which(other.linker)), names[0])

    @property
    def is_clang(self) -> bool:
        return self.family == "clang"

    @property
    def compiler(self) -> str:
        return f"{self.prefix}{self.family}{self.suffix}"

    @property
    def linker(self) -> str:
        return f"{self.prefix}ld.lld{self.suffix}" if self.is_clang else self.tool("ld")

    def tool(self, name: str) -> str:
        """LLVM's or GNU's program for a job such as "nm"."""
        return f"{self.prefix}llvm-{name}{self.suffix}" if self.is_clang else f"{self.prefix}{name}"

    @property
    def make_variables(self) -> dict[str, str]:
        return {"LLVM": (self.prefix or self.suffix or "1") if self.is_clang else ""}

    @cached_property
    def version(self) -> str:
        """The first line of --version, which Kbuild stores as CONFIG_CC_VERSION_TEXT."""
        return process.output_of([self.compiler, "--version"]).splitlines()[0]

    @cached_property
    def release(self) -> int:
        return int(process.output_of([self.compiler, "-dumpversion"]).split(".")[0])

    def needs(self) -> list[Need]:
        """Every program that a kernel build with this toolchain calls, whatever its config."""
        packages = {self.compiler: "clang", self.linker: "lld"} | {self.tool(t): "llvm" for t in _LLVM_TOOLS}
        own = [Need(program, package + self.suffix) for program, package in packages.items()]
        return [*_BUILD_NEEDS, *(own if self.is_clang else [])]


# Tools that Kbuild needs only when the option is enabled.
_OPTION_NEEDS = {
    "MODULES": Need("depmod", "kmod"),
    "DEBUG_INFO_BTF": Need("pahole", "pahole"),
    "GENDWARFKSYMS": Need("/usr/include/elfutils/libdw.h", "libdw-dev"),
    "BUILTIN_MODULE_RANGES": Need("gawk", "gawk"),
    "KERNEL_ZSTD": Need("zstd", "zstd"),
    "KERNEL_LZ4": Need("lz4", "lz4"),
    "KERNEL_LZO": Need("lzop", "lzop"),
    "KERNEL_BZIP2": Need("bzip2", "bzip2"),
    "MODULE_COMPRESS_ZSTD": Need("zstd", "zstd"),
    "MODULE_SIG": Need("openssl", "openssl"),
    "SYSTEM_TRUSTED_KEYRING": Need("/usr/include/openssl/bio.h", "libssl-dev"),
}


def option_needs(config: KernelConfig, may_lose: Set[str] = frozenset()) -> list[Need]:
    def is_wanted(symbol: str) -> bool:
        return config.enabled(symbol) and symbol not in may_lose

    needs = [need for symbol, need in _OPTION_NEEDS.items() if is_wanted(symbol)]
    return [*needs, *(rust_needs() if is_wanted("RUST") else [])]


def rust_needs() -> list[Need]:
    """Kconfig turns Rust off without a word if any of these is missing."""
    sysroot = process.output_of(["rustc", "--print", "sysroot"]).strip() if shutil.which("rustc") else "/usr"
    library = Path(os.environ.get("RUST_LIB_SRC") or f"{sysroot}/lib/rustlib/src/rust/library").absolute()
    return [
        Need("rustc", "rustc"),
        Need("bindgen", "bindgen"),
        Need(f"{library}/core/src/lib.rs", "rust-src", otherwise="run `rustup component add rust-src`"),
    ]
