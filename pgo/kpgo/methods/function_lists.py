"""functions.json: the name and checksum of each function that was instrumented or built with a profile."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from klab.core import process
from klab.core.stored import StoredFormat
from klab.kernel.built import Kernel
from kpgo.profile.formats import gcov
from kpgo.profile.formats.counters import Note
from kpgo.profile.model import Function

NOTES = "functions.json"

_FORMAT = StoredFormat("kpgo_functions", 1)
_LISTED = re.compile(r"^Funcname=(\S+), Hash=(\d+) in building (\S+)$", re.MULTILINE)


class Notes(msgspec.Struct, frozen=True):
    """Stored with an instrumented kernel, so fields may only be added."""

    kpgo_functions: int
    notes: list[Note]


def notes_of(kernel: Kernel) -> list[Note]:
    path = kernel.folder / NOTES
    return _FORMAT.decode(path.read_text(), Notes, path).notes


def _listed_by_clang(objects: Path, tree: Path) -> Iterator[tuple[str, bytes]]:
    """Clang's list does not say which functions are static, so each is noted as NAME and as FILE;NAME."""
    notes = []
    for path in sorted(objects.rglob("*.o.functions")):
        for name, checksum, file in _LISTED.findall(process.log_text(path)):
            unit = file.removeprefix(f"{tree}/")
            for full_name, source in (name, ""), (f"{file};{name}", unit):
                md5 = hashlib.md5(full_name.encode(), usedforsecurity=False).digest()
                function = Function(name, source, int(checksum), compiled_in=unit)
                notes.append(Note(int.from_bytes(md5[:8], "little"), unit, function))
    yield NOTES, msgspec.json.encode(Notes(_FORMAT.version, notes))


def _listed_by_gcc(objects: Path, tree: Path) -> Iterator[tuple[str, bytes]]:
    notes: list[Note] = []
    for path in sorted(objects.rglob("*.gcno")):
        unit = str(path.relative_to(objects).with_suffix(""))
        notes += notes_of_unit(gcov.read_notes(path).declarations, unit, str(tree))
    yield NOTES, msgspec.json.encode(Notes(_FORMAT.version, notes))


def notes_of_unit(declarations: Sequence[gcov.Declaration], unit: str, tree: str) -> Iterator[Note]:
    # GCC's id for a static function hashes the object's path as Kbuild spelled it, including any "..".
    files = {declaration.file.removeprefix(f"{tree}/") for declaration in declarations}
    unit = next((file[:-2] for file in files if ".." in file and os.path.normpath(file) == f"{unit}.c"), unit)
    for number, lines, checksum, name, file in declarations:
        static = number != gcov.function_id(name)
        place = file.removeprefix(f"{tree}/") if static else ""
        yield Note(gcov.record_id(number, lines), unit, Function(name, unit, checksum, declared_in=place))


FUNCTION_LISTS = {"clang": _listed_by_clang, "gcc": _listed_by_gcc}
