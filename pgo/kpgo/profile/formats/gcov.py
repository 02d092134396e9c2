"""GCC's .gcno and .gcda files, from GCC 12 on, where lengths are in bytes and strings have no padding."""

import struct
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from klab.errors import InputError
from klab.kernel.quirks import PROFILING_COMPILERS
from kpgo.profile.formats.counters import Counters, Record

[OLDEST_GCC] = PROFILING_COMPILERS["gcc"].since
_NOTES, _DATA = b"oncg", b"adcg"
_FUNCTION, _FIRST_COUNTER, _COUNTER_STEP, _SUMMARY = 0x01000000, 0x01A10000, 1 << 17, 0xA1000000
_HEADER_BYTES = 16
_STAMP = slice(8, 12)
_KINDS = 8
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class Declaration(NamedTuple):
    id: int
    line_checksum: int
    checksum: int
    name: str
    file: str


class NotesFile(NamedTuple):
    folder: str  # where the compiler ran
    stamp: bytes  # the matching .gcda file has the same stamp
    declarations: list[Declaration]


def function_id(*parts: str) -> int:
    """GCC's profile id: a CRC of a public function's name, or of a static one's file, name and object."""
    # GCC's CRC-32 takes the high bit first and zlib's the low bit, so input and result are bit-reversed.
    mirrored = zlib.crc32("".join(f"{part}\0" for part in parts).encode().translate(_MIRRORED), 0xFFFFFFFF)
    return int(f"{mirrored ^ 0xFFFFFFFF:032b}"[::-1], 2) & 0x7FFFFFFF or 1


def version_mark(file: bytes) -> bytes:
    return file[4:8]


def release_of(file: bytes) -> str:
    _, minor, ones, tens = version_mark(file)
    return f"{(tens - ord('A')) * 10 + ones - ord('0')}.{minor - ord('0')}"


def _opened(path: Path, magic: bytes) -> bytes:
    data = path.read_bytes()
    if not data.startswith(magic) or len(data) < _HEADER_BYTES:
        raise InputError(
            f"{path} is not a {path.suffix} file", "copy debugfs files with cat: tar sees them as empty"
        )
    if int(release_of(data).partition(".")[0]) < OLDEST_GCC:
        raise InputError(f"{path} is from Clang, or from a GCC before {OLDEST_GCC}")
    return data


def _string(data: bytes, at: int) -> tuple[str, int]:
    end = at + 4 + struct.unpack_from("<I", data, at)[0]
    return data[at + 4 : end].rstrip(b"\0").decode(errors="replace"), end


def _records(data: bytes, at: int) -> Iterator[tuple[int, int, int]]:
    """Tag, start and length. Counters that are all zero have a negative length, and take no room."""
    while at + 4 < len(data):
        tag, length = struct.unpack_from("<Ii", data, at)
        yield tag, at + 8, length
        at += 8 + max(length, 0)
    if at > len(data):
        raise struct.error


def read_notes(path: Path) -> NotesFile:
    data, declarations = _opened(path, _NOTES), []
    try:
        folder, at = _string(data, _HEADER_BYTES)
        for tag, start, _ in _records(data, at + 4):
            if tag == _FUNCTION:
                number, lines, checksum = struct.unpack_from("<3I", data, start)
                name, end = _string(data, start + 12)
                declarations.append(Declaration(number, lines, checksum, name, _string(data, end + 4)[0]))
    except struct.error:
        raise InputError(f"{path} is cut short") from None
    return NotesFile(folder, data[_STAMP], declarations)


def record_id(number: int, line_checksum: int) -> int:
    """The id that training/gcc.h writes. The line checksum tells a weak function from its replacement."""
    return line_checksum << 32 | number


def stamp_of(path: Path) -> bytes:
    return _opened(path, _DATA)[_STAMP]


def read_data(path: Path) -> list[Record]:
    data = _opened(path, _DATA)
    records: list[Record] = []
    try:
        for tag, start, length in _records(data, _HEADER_BYTES):
            kind, other = divmod(tag - _FIRST_COUNTER, _COUNTER_STEP)
            if tag == _FUNCTION and length:
                number, lines, checksum = struct.unpack_from("<3I", data, start)
                records.append(Record(record_id(number, lines), checksum, number, {}))
            elif records and 0 <= kind < _KINDS and not other and length > 0:
                records[-1].counters[kind] = list(struct.unpack_from(f"<{length // 8}Q", data, start))
    except struct.error:
        raise InputError(f"{path} is cut short") from None
    return records


def data_file(version: bytes, highest_count: int, functions: Sequence[tuple[int, int, Counters]]) -> bytes:
    """A .gcda file for (id, checksum, counters) tuples. GCC ignores a file that has no summary record."""
    parts = [_DATA, version, bytes(8), struct.pack("<4I", _SUMMARY, 8, 1, min(highest_count, 2**32 - 1))]
    for number, checksum, counters in functions:
        # The line checksum is written as 0. GCC only warns of a mismatch, so moved code keeps its counts.
        parts.append(struct.pack("<5I", _FUNCTION, 12, number, 0, checksum))
        for kind, words in counters.items():
            tag = _FIRST_COUNTER + kind * _COUNTER_STEP
            parts.append(struct.pack(f"<2I{len(words)}q", tag, 8 * len(words), *words))
    return b"".join([*parts, bytes(4)])
