"""The objects of a config's last build, kept so that it can be linked again or packaged."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from klab.core.digests import file_digest
from klab.kernel.built import Kernel
from klab.kernel.kbuild import Kbuild
from klab.kernel.named_files import GENERATED_KEY

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----\n[^-]+-----END CERTIFICATE-----\n")


@dataclass(frozen=True)
class KeptObjects:
    workspace: Path  # Kbuild leaves packages here, above the objects

    @property
    def folder(self) -> Path:
        return self.workspace / "objects"

    @property
    def generated_key(self) -> Path:
        return self.folder / GENERATED_KEY

    @property
    def _label(self) -> Path:
        return self.workspace / "vmlinux.sha256"

    def emptied(self) -> Path:
        shutil.rmtree(self.workspace)
        self.folder.mkdir(parents=True)
        return self.folder

    def used_by(self, kbuild: Kbuild) -> Kbuild:
        """Its first build starts from nothing, so that the log has every warning, and the next goes on."""
        emptied_once = cache(self.emptied)

        def objects() -> Path:
            self._label.unlink(missing_ok=True)
            return emptied_once()

        return replace(kbuild, objects=objects)

    def label(self, objects: Path, folder: Path) -> None:
        self._label.write_text(file_digest(Kernel(folder).vmlinux))

    def are_of(self, kernel: Kernel) -> bool:
        return self._label.exists() and self._label.read_text() == file_digest(kernel.vmlinux)


@contextmanager
def kept_objects(kbuild: Kbuild, config: Path) -> Iterator[KeptObjects]:
    with kbuild.cache.workspace("objects", {**kbuild.recipe(), "config": file_digest(config)}) as workspace:
        kept = KeptObjects(workspace)
        try:
            yield kept
        finally:
            _keep_only_certificate(kept.generated_key)


def _keep_only_certificate(key: Path) -> None:
    """With the file's date, so that make sees no reason for another key and another link."""
    if key.exists():
        before = key.stat()
        key.write_text("".join(_CERTIFICATE.findall(key.read_text())))
        os.utime(key, ns=(before.st_atime_ns, before.st_mtime_ns))
