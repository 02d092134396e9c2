"""A kernel source tree that can be built out of tree. The user's own is only ever read."""

import hashlib
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from klab.core import process, progress
from klab.core.cache import Cache
from klab.core.digests import file_digest
from klab.core.versions import Version, dotted, tree_version
from klab.errors import InputError, StepError, as_input_error
from klab.kernel.arch import DEFAULT_ARCH

# This file marks a folder as our output, so that a source tree's fingerprint skips the folder.
NOT_SOURCE_MARK = ".klab-output"

# Kbuild refuses to build out of a tree that holds one of these.
_SIGNS_OF_A_BUILD = (".config", "include/config", f"arch/{DEFAULT_ARCH.folder}/include/generated")


@dataclass(frozen=True)
class Source:
    tree: Path
    identity: str
    version: Version

    @property
    def release(self) -> str:
        return dotted(self.version)


def open_source(path: Path, cache: Cache) -> Source:
    path = path.resolve()
    if path.is_dir():
        version_of(path, path)
        identity = _tree_fingerprint(path, cache)
        tree = path if _builds_in_place(path) else _clean_copy(path, identity, cache)
    else:
        identity = file_digest(path)
        tree = _unpacked(path, identity, cache)
    return Source(tree, identity, version_of(tree, path))


def version_of(tree: Path, named: Path) -> Version:
    if not (version := tree_version(tree)) or not (tree / "init/main.c").is_file():
        raise InputError(
            f"{named} is not a Linux source tree", "--source takes a whole tree or its tarball, not headers"
        )
    return version


def _tree_fingerprint(tree: Path, cache: Cache) -> str:
    """Hashes each file's path, size and ctime, which detects changes without reading a gigabyte."""
    digest = hashlib.sha256()
    if (tree / ".git").exists():  # the commit is part of the release's name
        digest.update(
            process.output_of(["sh", "-c", "git describe --always --long || true"], cwd=tree).encode()
        )
    for folder, subfolders, files in os.walk(tree):
        if folder != str(tree) and (NOT_SOURCE_MARK in files or folder == str(cache.root)):
            subfolders.clear()
            continue
        subfolders[:] = sorted(set(subfolders) - {".git"})
        for name in sorted(files):
            status = os.lstat(f"{folder}/{name}")
            digest.update(os.fsencode(f"{folder}/{name}\0{status.st_size}\0{status.st_ctime_ns}\0"))
    return digest.hexdigest()


def is_safe_in_makefile(path: Path) -> bool:
    """Kbuild pastes paths into shell commands unquoted."""
    return re.fullmatch(r"[\w./+@~-]+", str(path)) is not None


def _builds_in_place(tree: Path) -> bool:
    return is_safe_in_makefile(tree) and not any((tree / sign).exists() for sign in _SIGNS_OF_A_BUILD)


def _clean_copy(tree: Path, identity: str, cache: Cache) -> Path:
    def copy(folder: Path) -> None:
        with progress.step(f"Copying {tree}, which Kbuild cannot build from as it is"):
            log = folder / "copy.log"
            process.run(["cp", "--archive", "--reflink=auto", tree, folder / "linux"], log)
            process.run(["chmod", "-R", "u+w", folder / "linux"], log)
            process.run(
                ["make", "-C", folder / "linux", f"ARCH={DEFAULT_ARCH.name}", "KBUILD_OUTPUT=", "mrproper"],
                log,
            )
            if (tree / "debian").is_dir():  # mrproper removes it, and configs name keys in it
                shutil.copytree(tree / "debian", folder / "linux/debian", symlinks=True, dirs_exist_ok=True)

    return cache.entry("sources", {"tree": identity}, copy) / "linux"


def _unpacked(tarball: Path, identity: str, cache: Cache) -> Path:
    def unpack(folder: Path) -> None:
        with progress.step(f"Unpacking {tarball.name}"):
            contents = folder / "contents"
            contents.mkdir()
            with as_input_error(f"{tarball} is not a tarball that can be unpacked. ", StepError):
                process.output_of(["tar", "--no-same-owner", "-xf", tarball, "-C", contents])
            next(contents.glob("*/MAINTAINERS"), contents / "MAINTAINERS").parent.rename(folder / "linux")
            version_of(folder / "linux", tarball)

    return cache.entry("sources", {"tarball": identity}, unpack) / "linux"
