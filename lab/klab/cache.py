"""Finished steps, each in a folder named after its recipe."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec
import platformdirs
from filelock import FileLock, Timeout

from klab import progress

Recipe = Mapping[str, object]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def folder_digests(folder: Path) -> dict[str, str]:
    return {str(path.relative_to(folder)): file_digest(path) for path in folder.rglob("*") if path.is_file()}


def content_digest(path: Path) -> str:
    """Of a file, or of all the files in a folder."""
    return (
        hashlib.sha256(_described(folder_digests(path))).hexdigest() if path.is_dir() else file_digest(path)
    )


@dataclass(frozen=True)
class Cache:
    root: Path

    @staticmethod
    def default() -> "Cache":
        return Cache(Path(os.environ.get("KLAB_CACHE") or platformdirs.user_cache_path("klab")).resolve())

    def folder(self, kind: str, recipe: Recipe) -> Path:
        return self.root / kind / hashlib.sha256(_described(recipe)).hexdigest()[:16]

    @contextmanager
    def workspace(self, kind: str, recipe: Recipe) -> Iterator[Path]:
        """A folder that keeps changing, for one user at a time."""
        folder = self.folder(kind, recipe)
        with _locked(folder.with_suffix(".lock")):
            folder.mkdir(exist_ok=True)
            yield folder

    def entry(self, kind: str, recipe: Recipe, fill: Callable[[Path], None]) -> Path:
        """The folder that `fill` made for this recipe, now or earlier.

        It is filled aside and renamed into place. After a failure it stays aside, with its logs, until
        the next attempt.
        """
        finished = self.folder(kind, recipe)
        if finished.is_dir():
            return finished
        with _locked(finished.with_suffix(".lock")):
            if not finished.is_dir():
                unfinished = finished.with_suffix(".partial")
                if unfinished.exists():
                    shutil.rmtree(unfinished)
                unfinished.mkdir()
                (unfinished / "recipe.json").write_bytes(msgspec.json.format(_described(recipe)))
                fill(unfinished)
                unfinished.rename(finished)
        return finished


def _described(recipe: Recipe) -> bytes:
    return msgspec.json.encode(recipe, order="sorted")


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    lock = FileLock(path)
    try:
        lock.acquire(timeout=2)
    except Timeout:
        progress.note(f"Waiting for another run that is making {path.with_suffix('')}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
