"""Finds the programs that a command needs, and names the package of each one that is missing."""

import glob
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from klab.core.distribution import host_distribution
from klab.errors import InputError


def find_program(name: str) -> Path | None:
    # Debian keeps servers in sbin, which is not on an ordinary user's PATH.
    found = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"]))
    return Path(found) if found else None


@dataclass(frozen=True)
class Need:
    """A program, or a file given by its absolute path, and the Debian package that has it.

    A * in the path stands for the newest release that is installed. Where systems differ, the name lists
    alternatives with | between them, and the first that is installed counts.
    """

    name: str
    package: str
    otherwise: str = ""  # what the user can do in place of installing it

    @property
    def title(self) -> str:
        return self.name.partition("|")[0]

    def locate(self) -> Path | None:
        return next(filter(None, map(_locate, alternatives(self.name))), None)


def alternatives(name: str, folder: Path = Path()) -> list[str]:
    return [name] if (folder / name).exists() else name.split("|")


def _locate(name: str) -> Path | None:
    if not name.startswith("/"):
        return find_program(name)
    found = [name] if Path(name).exists() else glob.glob(name)  # noqa: PTH207
    newest = max(found, key=lambda path: list(map(int, re.findall(r"\d+", path))), default=None)
    return Path(newest) if newest else None


def _install_command(needs: Iterable[Need]) -> str:
    host = host_distribution()
    packages = dict.fromkeys(package for need in needs for package in host.packages_for(need.package))
    return " ".join([host.install, *packages]) if packages else ""


def how_to_get(needs: Sequence[Need]) -> str:
    """This system's install command, or Debian's names where we do not know this system's."""
    if not (command := _install_command(needs)):
        on_debian = " ".join(need.package for need in needs if need.package)
        command = f"not found; on Debian it is in {on_debian}" if on_debian else "not found"
    return "; or ".join([command, *(need.otherwise for need in needs if need.otherwise)])


def require(needs: Iterable[Need]) -> list[Path]:
    """Returns the path of each tool. Raises one error that names all the missing ones."""
    places = [(need, need.locate()) for need in needs]
    if missing := [need for need, place in places if not place]:
        lines = "".join(f"\n  {need.title}: {how_to_get([need])}" for need in missing)
        command = _install_command(missing) if len(missing) > 1 else ""
        raise InputError(f"tools are missing:{lines}", f"all at once: {command}" if command else None)
    return [place for _, place in places if place]


PERF = Need("perf", "linux-perf")
# Plain output whatever the user's settings, and no symbol downloads.
PERF_ENVIRONMENT = {"LC_ALL": "C", "DEBUGINFOD_URLS": "", "PERF_CONFIG": os.devnull}

MODPROBE = Need("modprobe", "kmod")
MKE2FS = Need("mke2fs", "e2fsprogs")
BUSYBOX = Need("busybox", "busybox-static")
STATIC_LIBC = Need("/usr/lib/x86_64-linux-gnu/libc.a|/usr/lib64/libc.a|/usr/lib/libc.a", "libc6-dev")
