"""Where a workload's programs and files come from."""

import glob
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from klab.core import process
from klab.core.tools import Need, require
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
        return [
            Need(str(self.folder / n) if "/" in n else n, package) for n, package in self.packages.items()
        ]

    def programs(self) -> dict[str, Path]:
        """An installed program keeps its path, because many find their other files relative to it."""
        places = {}
        for name, path in zip(self.packages, require(self.needs()), strict=True):
            is_relative = "/" in name and not name.startswith("/")
            places[_place_in_data(name) if is_relative else str(path.parent.resolve() / path.name)] = path
        return places

    def files(self) -> dict[str, Path]:
        return with_libraries(self.programs() | self._carried())

    def _carried(self) -> dict[str, Path]:
        files: dict[str, Path] = {}
        for pattern in self.carry:
            exact = (self.folder / pattern).exists()
            if not (names := [pattern] if exact else glob.glob(pattern, root_dir=self.folder)):  # noqa: PTH207
                raise InputError(f"{self.name} carries {pattern}, which does not exist")
            for name in names:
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
    libraries = {os.path.normpath(path): Path(path) for path in re.findall(r"(/.+) \(0x", listing)}
    # The guest has no ld.so.cache, so a library from outside /lib is also copied to /usr/lib.
    offered = {f"/usr/lib/{path.name}": path for place, path in libraries.items() if place[:4] != "/lib"}
    return {**offered, **libraries, **interpreters, **files}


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
