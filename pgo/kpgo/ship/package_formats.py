"""Runs Kbuild's packaging target for each format, and adds what its packages lack."""

import os
import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from klab.core import process, progress
from klab.core.resources import KBUILD_WRAPPERS
from klab.core.tools import Need
from klab.core.versions import Version, Versions
from klab.errors import InputError
from klab.kernel import quirks
from klab.kernel.build import build_progress
from klab.kernel.built import Kernel
from klab.kernel.kbuild import Kbuild, Variant
from klab.kernel.objects import KeptObjects
from kpgo.profile.compilers import clang_release
from kpgo.ship.plain_make import outside_modules_makefile

_PARTS = KBUILD_WRAPPERS / "package"
_RSYNC, _BSDTAR = Need("rsync", "rsync"), Need("bsdtar", "libarchive-tools")


@dataclass(frozen=True)
class Packaging:
    kbuild: Kbuild
    variant: Variant
    kept: KeptObjects
    validated: Kernel
    profile: Path  # a folder that goes into the image's package
    # The validated modules, already signed. With None, Kbuild installs and signs its own.
    modules: Path | None

    @property
    def log(self) -> Path:
        return self.kept.workspace / "package.log"

    @property
    def revision(self) -> str:
        return self.kbuild.exported()["KBUILD_BUILD_VERSION"]

    def make(self, title: str, *arguments: str, **env: str) -> None:
        # The packaging targets add 1 to .version and compile that number in. It must stay the validated one.
        (self.kept.folder / ".version").write_text(
            f"{int(self.revision) - 1 if self.revision.isdecimal() else 0}\n"
        )
        hook = shutil.copyfile(_PARTS / "ship-profile.mk", self.kept.workspace / "ship-profile.mk")
        env |= {"MAKEFILES": str(hook), "KPGO_SHIPPED": str(self.profile)}
        env["KPGO_MODULES"] = str(self.modules or "")
        variant = self.variant.setting(**env)
        with progress.step(title) as show:
            self.kbuild.make(
                self.kept.folder, arguments, self.log, variant, lambda: show(build_progress(self.log))
            )


def _remove(folder: Path, pattern: str) -> None:
    for path in folder.glob(pattern):
        path.unlink()


def _make_debs(packaging: Packaging) -> list[Path]:
    folder = packaging.kept.workspace
    _remove(folder, "*.deb")
    packaging.make(
        "Making the debs",
        "bindeb-pkg",
        DPKG_FLAGS="--no-check-builddeps",
        KDEB_PKGVERSION=f"{packaging.kbuild.source.release}-{packaging.revision}",
    )
    _remove(folder, "linux-libc-dev_*")  # it would replace the distribution's own
    for headers in folder.glob("linux-headers-*.deb"):
        _equip_for_dkms(headers, packaging)
    return sorted(folder.glob("*.deb"))


def _equip_for_dkms(headers: Path, packaging: Packaging) -> None:
    """Repacks the headers deb with .config, which DKMS reads, and with the Clang release to use.

    On Debian, plain `clang` is seldom the release that built the kernel.
    """
    with tempfile.TemporaryDirectory(dir=headers.parent) as scratch:
        root = Path(scratch, "root")
        process.output_of(["dpkg-deb", "--raw-extract", headers, root])
        [tree] = root.glob("usr/src/linux-headers-*")
        shutil.copyfile(packaging.kept.folder / ".config", tree / ".config")
        packages = ["make", "gcc"]
        if packaging.kbuild.toolchain.is_clang:
            compiler, makefile = packaging.kbuild.toolchain.version, tree / "Makefile"
            makefile.write_text(outside_modules_makefile(compiler) + makefile.read_text())
            packages = ["make", *(f"{name}-{clang_release(compiler)}" for name in ("clang", "lld", "llvm"))]
        with (root / "DEBIAN/control").open("a") as control:
            control.write(f"Depends: {', '.join([*packages, 'libelf1'])}\n")
        process.output_of(
            ["sh", "-c", "find usr -type f -exec md5sum {} + | sort -k2 >DEBIAN/md5sums"], cwd=root
        )
        process.output_of(["dpkg-deb", "--root-owner-group", "--build", root, headers])


def _make_rpms(packaging: Packaging) -> list[Path]:
    top = packaging.kept.folder / "rpmbuild"
    _remove(top, "RPMS/*/*.rpm")
    # Kbuild takes a wrapped compiler for a cross compiler, and would leave out the headers.
    packaging.make(
        "Making the rpms",
        "binrpm-pkg",
        "rpm-no-devel=",
        "INSTALL_MOD_STRIP=1",
        KPGO_HEADERS="usr/src/kernels",
    )
    _remove(top, "RPMS/*/kernel-headers-*")  # for user space; it would replace the distribution's own
    if not any(top.glob("RPMS/*/kernel-debuginfo-*")):  # Linux 6.12's spec has none
        macros = {
            "_topdir": top,
            "kernel_release": packaging.validated.release,
            "revision": packaging.revision,
        }
        defines = [f"--define={name} {value}" for name, value in macros.items()]
        command: process.Command = [
            "rpmbuild",
            "-bb",
            "--build-in-place",
            *defines,
            _PARTS / "debuginfo.spec",
        ]
        with progress.step("Making the debug rpm"):
            process.run(command, packaging.log, cwd=packaging.kept.folder)
    return sorted(top.glob("RPMS/*/*.rpm"))


def _make_pacman_packages(packaging: Packaging) -> list[Path]:
    folder = packaging.kept.workspace
    _remove(folder, "*.pkg.tar*")
    packaging.make(
        "Making the pacman packages",
        "pacman-pkg",
        MAKEPKGOPTS="--nodeps --force",
        PACMAN_PKGBASE=os.environ.get("PACMAN_PKGBASE", "linux-kpgo"),
        PACMAN_EXTRAPACKAGES="headers debug",
        PKGDEST=str(folder),
    )
    return sorted(path for path in folder.glob("*.pkg.tar*") if path.suffix != ".sig")


@dataclass(frozen=True)
class Format:
    make: Callable[[Packaging], list[Path]]
    needs: Sequence[Need]
    debug_pattern: str
    linux: Versions = Versions()  # noqa: RUF009
    refuses_root: bool = False

    def is_debug(self, package: Path) -> bool:
        return package.match(self.debug_pattern)

    def require_possible(self, version: Version) -> None:
        if version not in self.linux:
            raise InputError(f"this format needs Linux {self.linux.oldest} or later")
        if self.refuses_root and os.geteuid() == 0:
            raise InputError("makepkg does not run as root", "run kpgo as an ordinary user")


FORMATS = {
    "deb": Format(
        _make_debs,
        [Need("dpkg-buildpackage", "dpkg-dev"), Need("dh_builddeb", "debhelper"), _RSYNC],
        "*-dbg_*",
    ),
    "rpm": Format(
        _make_rpms, [Need("rpmbuild", "rpm"), _RSYNC, _BSDTAR], "kernel-debuginfo-*", linux=quirks.RPM_TARGET
    ),
    "pacman": Format(
        _make_pacman_packages,
        [
            Need("makepkg", "makepkg"),
            Need("pacman", "pacman-package-manager"),
            Need("fakeroot", "fakeroot"),
            _BSDTAR,
        ],
        "*-debug-[0-9]*",
        linux=quirks.PACMAN_TARGET,
        refuses_root=True,
    ),
}
