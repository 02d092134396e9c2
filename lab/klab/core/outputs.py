"""The one rule for the files and folders that a command leaves for the user.

A command claims its output before the work starts, and writes it afterwards:

    output = claim_file(path)                 output = claim_folder(path)
    ...                                       ...
    written = output.write(content)           written = output.write(kernel.copy_to)

A claim is refused where writing would replace an input, or anything but the command's own earlier output.
Output is made aside and then renamed, so it is whole or absent. Where another run or the user has taken the
path since the claim, the output goes to a numbered name beside it, which `write` returns.
"""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import msgspec

from klab.core.digests import file_digest
from klab.errors import InputError
lazy from klab.core import progress

_ASIDE = ".unfinished-"
_ANOTHER = "choose another path, or move that away"


@dataclass(frozen=True)
class OutputFile:
    path: Path
    replaces: os.stat_result | None = None  # the earlier output that the claim found

    def write(self, content: bytes) -> Path:
        """Returns where the file is. Raises InputError, and leaves nothing, where it cannot be written."""
        with _explained(self.path), _aside(self.path.parent) as aside:
            with (finished := aside / "file").open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if self._replace_with(finished):
                return self.path
            place = next(path for path in numbered(self.path) if _create(path))
            finished.replace(place)
        return _announced(place, self.path)

    def _replace_with(self, finished: Path) -> bool:
        if self.replaces is None:
            return False
        with suppress(FileNotFoundError, BlockingIOError), _locked(self.path, os.O_RDWR):
            now = self.path.lstat()
            if os.path.samestat(now, self.replaces) and now.st_mtime_ns == self.replaces.st_mtime_ns:
                finished.replace(self.path)
                return True
        return False


def claim_file(
    path: Path, inputs: Iterable[Path] = (), may_replace: Callable[[Path], bool] | None = None
) -> OutputFile:
    """The file must be new, unless `may_replace` says that it is this command's own earlier output."""
    _refuse_inputs([path], inputs)
    exists = os.path.lexists(path)
    if exists and not may_replace:
        raise InputError(f"{path} exists already", _ANOTHER)
    if exists and may_replace and (path.is_symlink() or not path.is_file() or not may_replace(path)):
        raise InputError(f"{path} exists already, and is not this command's output", _ANOTHER)
    _require_writable(path.parent, path)
    return OutputFile(path, path.lstat() if exists else None)


@dataclass(frozen=True)
class Contents:
    """What a command writes into a folder that it may share with the user's files, and with its last run."""

    command: str
    names: Sequence[str]  # files and folders, in the order in which they are moved into place

    @property
    def listing(self) -> str:
        """The name of a hidden file of digests, which tells the command's own files from the user's."""
        return f".{self.command.replace(' ', '-')}.json"

    def digests(self, folder: Path) -> dict[str, str]:
        paths = (path for name in self.names for path in _files_at(folder / name))
        return {str(path.relative_to(folder)): _digest(path) for path in paths}

    def listed(self, folder: Path) -> dict[str, str]:
        try:
            return msgspec.json.decode((folder / self.listing).read_bytes(), type=dict[str, str])
        except FileNotFoundError, msgspec.DecodeError:
            return {}

    def including(self, names: Iterable[str]) -> Contents:
        return Contents(self.command, [*(name for name in names if name not in self.names), *self.names])

    def with_earlier(self, folder: Path) -> Contents:
        """Adds the names that the last run wrote, so that none of its files is left behind."""
        listed = {name.partition("/")[0] for name in self.listed(folder)}
        return self.including(path.name for path in folder.glob("*") if path.name in listed)

    def remove_from(self, folder: Path) -> None:
        """Removes the files that the last run wrote, except those that were modified since."""
        for name, _ in self.with_earlier(folder).digests(folder).items() & self.listed(folder).items():
            (folder / name).unlink()
        (folder / self.listing).unlink(missing_ok=True)


@dataclass(frozen=True)
class OutputFolder:
    path: Path
    contents: Contents | None
    replaces: dict[str, str]  # the digests of the earlier output that the claim found

    def write(self, fill: Callable[[Path], object]) -> Path:
        """`fill` is given an empty folder. Returns where its files are now."""
        with _explained(self.path), _aside(self.path) as aside:
            (finished := aside / "folder").mkdir()
            fill(finished)
            contents = self.contents and self.contents.including(path.name for path in finished.iterdir())
            if contents:
                listing = msgspec.json.encode(contents.digests(finished), order="sorted")
                (finished / contents.listing).write_bytes(listing)
            with suppress(BlockingIOError), _locked(self.path, os.O_RDONLY):
                if self._is_as_claimed(contents):
                    names = [contents.listing, *contents.names] if contents else []
                    _move_all((self.path / name for name in reversed(names)), aside)
                    _move_all([finished / name for name in names] or list(finished.iterdir()), self.path)
                    return self.path
            place = next(path for path in numbered(self.path.resolve(), folder=True) if _create(path, True))
            _move_all(list(finished.iterdir()), place)
        return _announced(place, self.path)

    def _is_as_claimed(self, contents: Contents | None) -> bool:
        return (
            contents.digests(self.path).items() <= self.replaces.items() if contents else _is_empty(self.path)
        )


def claim_folder(path: Path, inputs: Iterable[Path] = (), contents: Contents | None = None) -> OutputFolder:
    """The folder must be new or empty, unless `contents` says which names in it the command takes."""
    if os.path.lexists(path) and not path.is_dir():
        raise InputError(f"{path} exists already, and is not a folder", _ANOTHER)
    found = {}
    if contents:
        contents = contents.with_earlier(path)
        _refuse_inputs([path / name for name in contents.names], inputs)
        found, listed = contents.digests(path), contents.listed(path)
        if foreign := sorted(name for name, digest in found.items() if listed.get(name) != digest):
            how = "has changed since `{}` wrote it" if foreign[0] in listed else "was not written by `{}`"
            raise InputError(f"{path / foreign[0]} {how.format(contents.command)}", _ANOTHER)
    elif not _is_empty(path):
        raise InputError(f"{path} exists already, and is not empty", _ANOTHER)
    _require_writable(path, path)
    return OutputFolder(path, contents, found)


def paths_among(values: Iterable[object]) -> list[Path]:
    """The paths among a command's options, including those of options that may be repeated."""
    items = (item for value in values for item in (value if isinstance(value, list | tuple) else [value]))
    return [item for item in items if isinstance(item, Path)]


def numbered(path: Path, folder: bool = False) -> Iterator[Path]:
    """out.json, out-2.json, out-3.json and so on."""
    yield path
    stem, suffix = (path.name, "") if folder else (path.stem, path.suffix)
    yield from (path.with_name(f"{stem}-{number}{suffix}") for number in count(2))


def _refuse_inputs(outputs: Sequence[Path], inputs: Iterable[Path]) -> None:
    for given in inputs:
        holders = [path for path in (given.resolve(), *given.resolve().parents) if path.exists()]
        for output in filter(Path.exists, outputs):
            if any(map(output.samefile, holders)):
                raise InputError(
                    f"the output would replace {given}, which is an input", "choose another path"
                )


def _require_writable(folder: Path, output: Path) -> None:
    """Tests the nearest folder that exists. Missing ones are created only when the output is written."""
    existing = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    with _explained(output):
        tempfile.TemporaryFile(dir=existing).close()


def _is_empty(folder: Path) -> bool:
    return not folder.exists() or all(path.name.startswith(_ASIDE) for path in folder.iterdir())


def _files_at(path: Path) -> Iterator[Path]:
    if path.is_dir() and not path.is_symlink():
        for child in path.iterdir():
            yield from _files_at(child)
    elif os.path.lexists(path):
        yield path


def _digest(path: Path) -> str:
    if path.is_symlink():
        return f"a link to {path.readlink()}"
    return file_digest(path) if path.is_file() else "a special file"


def _create(path: Path, folder: bool = False) -> bool:
    """Creates the path exclusively. Returns False if it exists, so only one of several runs gets it."""
    try:
        (path.mkdir if folder else path.touch)(exist_ok=False)
    except FileExistsError:
        return False
    return True


def _move_all(paths: Iterable[Path], folder: Path) -> None:
    for path in filter(os.path.lexists, paths):
        shutil.move(path, folder / path.name)


def _announced(place: Path, claimed: Path) -> Path:
    if place != claimed:
        progress.note(f"Something else has taken {claimed}, so this output is in {place}")
    return place


@contextmanager
def _aside(folder: Path) -> Iterator[Path]:
    """A temporary folder on the same file system, so that renaming out of it takes no space."""
    with ExitStack() as stack:
        if not folder.exists():
            stack.callback(_remove_if_empty, folder)
        folder.mkdir(parents=True, exist_ok=True)
        yield Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=_ASIDE, dir=folder)))


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


@contextmanager
def _locked(path: Path, mode: int) -> Iterator[None]:
    """Raises BlockingIOError while another run is replacing the same output."""
    descriptor = os.open(path, mode)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def _explained(output: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {output}: {error.strerror or error}") from error
