"""Finished steps, each in a folder named after its recipe.

Every key follows one rule: it is the digest of all that decides the entry's bytes, by content. A recipe holds
the inputs. A path among them counts by its contents, and a module or function by its source file. The file of
the function that fills the entry always counts.
"""

import fcntl
import functools
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import platformdirs
from filelock import FileLock, Timeout

from klab.core import progress
from klab.core.digests import by_content, value_digest
from klab.core.interruption import raise_if_interrupted
from klab.core.textfile import write_texts
from klab.errors import InputError

Recipe = Mapping[str, object]


@dataclass(frozen=True)
class Cache:
    root: Path

    @staticmethod
    def default() -> Cache:
        return Cache(Path(os.environ.get("KLAB_CACHE") or platformdirs.user_cache_path("klab")).resolve())

    def folder(self, kind: str, recipe: Recipe) -> Path:
        _held(self.root)
        return self.root / kind / value_digest(recipe)[:16]

    @contextmanager
    def workspace(self, kind: str, recipe: Recipe) -> Iterator[Path]:
        """A folder that is modified in place and reused. It is locked while the block runs."""
        folder = self.folder(kind, recipe)
        with _locked(folder.with_suffix(".lock")):
            folder.mkdir(exist_ok=True)
            _note_use(folder)
            yield folder

    def entry(self, kind: str, recipe: Recipe, fill: Callable[[Path], None]) -> Path:
        """The folder that `fill` made for this recipe, now or earlier.

        It is filled aside and renamed into place. After a failure it stays aside, with its logs, until
        the next attempt.
        """
        recipe = {"filled by": fill, **recipe}
        finished = self.folder(kind, recipe)
        if finished.is_dir():
            _note_use(finished)
            return finished
        with _locked(finished.with_suffix(".lock")):
            if not finished.is_dir():
                unfinished = finished.with_suffix(".partial")
                if unfinished.exists():
                    shutil.rmtree(unfinished)
                unfinished.mkdir()
                (unfinished / "recipe.json").write_bytes(msgspec.json.format(by_content(recipe)))
                fill(unfinished)
                unfinished.rename(finished)
        return finished

    def value[T](self, kind: str, recipe: Recipe, compute: Callable[[Path], T], shape: type[T]) -> T:
        """What `compute` returned for this recipe, now or earlier. Its folder is for scratch files."""

        def fill(folder: Path) -> None:
            (folder / "value.json").write_bytes(msgspec.json.encode(compute(folder)))

        folder = self.entry(kind, {**recipe, "filled by": compute}, fill)
        return msgspec.json.decode((folder / "value.json").read_bytes(), type=shape)

    def texts(self, kind: str, texts: Mapping[str, str]) -> Path:
        """A folder that has these texts, by their path in it."""
        return self.entry(kind, {"texts": value_digest(texts)}, lambda folder: write_texts(folder, texts))

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Locks the whole cache for pruning. Fails if a run is in progress, since it may need any entry."""
        try:
            fcntl.flock(_held(self.root), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise InputError(f"another run is using {self.root}", "try again when it has ended") from error
        try:
            yield
        finally:
            fcntl.flock(_held(self.root), fcntl.LOCK_SH)


@functools.cache
def _held(root: Path) -> int:
    """Takes a shared flock on the cache until this process exits, and returns its descriptor."""
    root.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(root, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_SH)
    return descriptor


def _note_use(folder: Path) -> None:
    with suppress(PermissionError):  # another user made it
        os.utime(folder)


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    lock = FileLock(path)
    try:
        lock.acquire(timeout=2)
    except Timeout:
        progress.note(f"Waiting for another run that is making {path.with_suffix('')}")
    while not lock.is_locked:
        raise_if_interrupted()
        with suppress(Timeout):
            lock.acquire(timeout=1)
    try:
        yield
    finally:
        lock.release()
