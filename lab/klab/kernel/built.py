"""A built kernel: a folder that never changes."""

import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from xopen import xopen

from klab.core.digests import value_digest
from klab.kernel.arch import DEFAULT_ARCH, Arch
from klab.kernel.config import KernelConfig, read_config


@dataclass(frozen=True)
class Kernel:
    folder: Path
    arch: Arch = DEFAULT_ARCH

    @property
    def image(self) -> Path:
        return self.folder / self.arch.image

    @property
    def vmlinux(self) -> Path:
        return self.folder / "vmlinux"

    @property
    def log(self) -> Path:
        return self.folder / "build.log"

    @property
    def system_map(self) -> Path:
        return self.folder / "System.map"

    @property
    def release(self) -> str:
        return self.arch.image_release(self.image) or "unknown"

    @cached_property
    def digest(self) -> str:
        """The digest of the image, vmlinux and modules. It ignores the folder, so a copy has the same one."""
        binaries = filter(Path.exists, [self.image, self.vmlinux, *self.modules()])
        return value_digest(list(binaries))

    def copy_to(self, folder: Path) -> None:
        shutil.copytree(self.folder, folder, ignore=shutil.ignore_patterns("recipe.json"), dirs_exist_ok=True)

    def config(self) -> KernelConfig:
        return read_config(self.folder / "config")

    def known_config(self) -> KernelConfig | None:
        """None for a bare image, which comes without its config."""
        return self.config() if (self.folder / "config").exists() else None

    def modules(self) -> list[Path]:
        return sorted(self.folder.glob("lib/modules/*/kernel/**/*.ko*"))


def module_name(module: Path) -> str:
    """The module's name as /proc/modules lists it."""
    return module.name.partition(".")[0].replace("-", "_")


def unpack_module(module: Path, plain: Path) -> None:
    with xopen(module, "rb", threads=0) as packed, plain.open("wb") as output:
        shutil.copyfileobj(packed, output)
