"""Finds the programs that a command needs, and names the package of each one that is missing."""

import glob
import os
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from klab.errors import InputError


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
    """Returns the path of each tool. Raises one error that names all the missing ones."""
    places = [(need, need.locate()) for need in needs]
    if missing := [need for need, place in places if not place]:
        lines = "".join(f"\n  {need.name}: {_install_command([need])}" for need in missing)
        hint = f"all at once: {_install_command(missing)}" if len(missing) > 1 else None
        raise InputError(f"tools are missing:{lines}", hint)
    return [place for _, place in places if place]


PERF = Need("perf", "linux-perf")
# Plain output whatever the user's settings, and no symbol downloads.
PERF_ENVIRONMENT = {"LC_ALL": "C", "DEBUGINFOD_URLS": "", "PERF_CONFIG": os.devnull}

MODPROBE = Need("modprobe", "kmod")
MKE2FS = Need("mke2fs", "e2fsprogs")
BUSYBOX = Need("busybox", "busybox-static")
