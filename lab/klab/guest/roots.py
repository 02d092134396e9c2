"""Where a workload's programs and files come from."""

import glob
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from klab.core import process
from klab.core.tools import Need, alternatives, require
from klab.errors import InputError

FILE_LIMIT = 100_000


class Root(ABC):
    @abstractmethod
    def needs(self) -> list[Need]:
        """The programs that must be installed on this machine before `programs` or `files` is called."""

    @abstractmethod
    def programs(self) -> dict[str, Path]:
        """The programs that the workload names, by their path in the guest."""

    @abstractmethod
    def files(self) -> dict[str, Path]:
        """The workload's programs, libraries and data files, by their path in the guest."""


@dataclass(frozen=True)
class HostRoot(Root):
    """Programs that are installed on this machine, with the libraries that ldd finds for them."""

    name: str
    folder: Path  # what relative paths start from
    packages: Mapping[str, str]  # each program, with the Debian package that has it
    carry: Sequence[str]

    def needs(self) -> list[Need]:
        def anchored(names: str) -> str:
            return "|".join(str(self.folder / n) if "/" in n else n for n in alternatives(names, self.folder))

        return [Need(anchored(names), package) for names, package in self.packages.items()]

    def programs(self) -> dict[str, Path]:
        """An installed program keeps its path, because many find their other files relative to it."""
        places = {}
        for names, path in zip(self.packages, require(self.needs()), strict=True):
            name = alternatives(names, self.folder)[0]
            is_relative = "/" in name and not name.startswith("/")
            # Scripts call a program by its first name, whichever alternative was found.
            called = path.name if path.match(Path(name).name) else Path(name).name
            places[_place_in_data(name) if is_relative else str(path.parent.resolve() / called)] = path
        return places

    def files(self) -> dict[str, Path]:
        return with_libraries(self.programs() | self._carried())

    def _carried(self) -> dict[str, Path]:
        files: dict[str, Path] = {}
        for pattern in self.carry:
            for name in self._matching(pattern):
                top = self.folder / name
                place = Path(os.path.normpath(name) if name.startswith("/") else _place_in_data(name))
                for path in filter(Path.is_file, top.rglob("*") if top.is_dir() else [top]):
                    if not (other := files.setdefault(str(place / path.relative_to(top)), path)).samefile(
                        path
                    ):
                        raise InputError(f"{other} and {path} would have the same name in the guest")
                    if len(files) > FILE_LIMIT:
                        raise InputError(f"{self.name} carries more than the limit of {FILE_LIMIT:,} files")
        return files

    def _matching(self, patterns: str) -> list[str]:
        """The matches of the first alternative that has any. An empty alternative makes it optional."""
        for pattern in alternatives(patterns, self.folder):
            if not pattern:
                return []
            exact = (self.folder / pattern).exists()
            if names := [pattern] if exact else glob.glob(pattern, root_dir=self.folder):  # noqa: PTH207
                return names
        raise InputError(f"{self.name} carries {patterns}, which does not exist")


def with_libraries(files: Mapping[str, Path]) -> dict[str, Path]:
    """Adds what the files need to run: a script's interpreter, and shared libraries."""
    heads = {path: _head(path) for path in files.values()}
    interpreters = {
        os.path.normpath(name): Path(name) for head in heads.values() for name in _interpreters(head)
    }
    binaries = [
        *(path for path, head in heads.items() if head.startswith(b"\x7fELF")),
        *interpreters.values(),
    ]
    # ldd fails on a static program, which needs nothing.
    listing = process.output_of(["xargs", "-0", "sh", "-c", 'ldd "$@" || true', "ldd"], stdin=_nul(binaries))
    return {**libraries_in(listing), **interpreters, **files}


def libraries_in(ldd_listing: str) -> dict[str, Path]:
    """Each library by its path in the guest. Programs ask for the loader by the path before its arrow."""
    found = re.findall(r"^\t(?:(/.+) => |.+ => )?(/.+) \(0x", ldd_listing, re.MULTILINE)
    libraries = {os.path.normpath(asked_for or path): Path(path) for asked_for, path in found}
    # The guest has no ld.so.cache, so a library from elsewhere is also copied to where the loader finds libc.
    searched = next((path.parent for path in libraries.values() if path.name == "libc.so.6"), "/usr/lib")
    elsewhere = (path for place, path in libraries.items() if not place.startswith("/lib"))
    return {f"{searched}/{path.name}": path for path in elsewhere} | libraries


def _nul(paths: Iterable[Path]) -> str:
    return "".join(f"{path.absolute()}\0" for path in paths)


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.readline(256)


def _interpreters(head: bytes) -> list[str]:
    words = os.fsdecode(head[2:]).split() if head.startswith(b"#!") else []
    if words[:1] == ["/usr/bin/env"]:
        words[1:] = [f"/bin/{word}" for word in words[1:2]]
    return [word for word in words if word.startswith("/") and word != "/bin/sh" and Path(word).is_file()]


def _place_in_data(relative: str) -> str:
    return "/workload/data/" + re.sub(r"^(\.\./)+.*?([^/]+)$", r"\2", os.path.normpath(relative))
