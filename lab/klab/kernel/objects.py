"""Where a build puts its object files: in a folder that is thrown away, or in one that later builds reuse."""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from klab.core import process
from klab.kernel.built import Kernel
from klab.kernel.kbuild import Kbuild
from klab.kernel.named_files import GENERATED_KEY

# Takes the config, and the kernel that the build is about to make. Yields the folder for make's O=.
ObjectFolder = Callable[[Kbuild, Path, Kernel], AbstractContextManager[Path]]

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----\n[^-]+-----END CERTIFICATE-----\n")


@contextmanager
def throwaway_objects(kbuild: Kbuild, config: Path, kernel: Kernel) -> Iterator[Path]:
    (objects := kernel.folder / "objects").mkdir()
    yield objects
    shutil.rmtree(objects)


@contextmanager
def incremental_objects(kbuild: Kbuild, config: Path, kernel: Kernel) -> Iterator[Path]:
    """One folder for all configs and commits of a tree, so that make compiles only what changed."""
    with kbuild.cache.workspace("objects", {**kbuild.recipe(), "source": str(kbuild.source.tree)}) as objects:
        stamp = objects / ".last-build"
        # make goes by modification times, and would miss a source file that was replaced by an older one.
        backdated: process.Command = ["-type", "f", "-cnewer", stamp, "!", "-newer", stamp, "-print", "-quit"]
        find: process.Command = ["find", kbuild.source.tree, "-name", ".git", "-prune", "-o", *backdated]
        if stamp.exists() and process.output_of(find):
            shutil.rmtree(objects)
            objects.mkdir()
        stamp.touch()
        yield objects


@dataclass(frozen=True)
class KeptObjects:
    """The objects of a config's last build. The next one starts from them, and so does packaging."""

    workspace: Path  # Kbuild leaves packages here, above the objects

    @property
    def folder(self) -> Path:
        return self.workspace / "objects"

    @property
    def generated_key(self) -> Path:
        return self.folder / GENERATED_KEY

    @property
    def label(self) -> Path:
        """Holds the digest of the kernel that these objects made. An unfinished build leaves none."""
        return self.workspace / "kernel.sha256"

    def empty(self) -> None:
        shutil.rmtree(self.workspace)
        self.folder.mkdir(parents=True)

    def are_of(self, kernel: Kernel) -> bool:
        return self.label.exists() and self.label.read_text() == kernel.digest


@contextmanager
def kept_objects(kbuild: Kbuild, config: Path) -> Iterator[KeptObjects]:
    with kbuild.cache.workspace("objects", {**kbuild.recipe(), "config": config}) as workspace:
        kept = KeptObjects(workspace)
        try:
            yield kept
        finally:
            _drop_private_key(kept.generated_key)


def _drop_private_key(key: Path) -> None:
    """Cuts the PEM file down to its certificate. The mtime stays, or make would make a new key and relink."""
    if key.exists():
        before = key.stat()
        key.write_text("".join(_CERTIFICATE.findall(key.read_text())))
        os.utime(key, ns=(before.st_atime_ns, before.st_mtime_ns))
