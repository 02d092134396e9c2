"""A user's file as text: plain or compressed, in UTF-8 or marked UTF-16, with any line ending."""

import io
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

import webencodings
from xopen import xopen

from klab.errors import InputError

MIB = 1 << 20
TEXT_LIMIT = 16 * MIB
STREAM_LIMIT = 4096 * MIB
LINE_LIMIT = 16 * MIB
STDIN = Path("-")
_CHUNK = MIB // 4
# Parsing time grows with the number of lines, and a few compressed kilobytes can hold a hundred million.
_MANY_LINES, _LEAST_MEAN_LENGTH = 500_000, 8


def read_text(path: Path, limit: int = TEXT_LIMIT) -> str:
    """The whole file with LF line ends. `limit` counts bytes after decompression; "-" is standard input."""
    return "".join(_text_chunks(path, limit))


def iter_lines(path: Path, limit: int = STREAM_LIMIT) -> Iterator[str]:
    """The file's lines without their ends, in constant memory."""
    unfinished = ""
    for chunk in _text_chunks(path, limit):
        *lines, unfinished = (unfinished + chunk).split("\n")
        if len(unfinished) > LINE_LIMIT:
            raise InputError(f"{path} has a line longer than the limit of {LINE_LIMIT // MIB} MiB")
        yield from lines
    if unfinished:
        yield unfinished


def text_start(path: Path) -> str:
    """Enough of a file to tell its kind."""
    return next(filter(None, _text_chunks(path, TEXT_LIMIT)), "")


def write_texts(folder: Path, texts: Mapping[str, str]) -> None:
    """Writes each text to its path in the folder. It checks nothing, so the folder must be our own."""
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def _text_chunks(path: Path, limit: int) -> Iterator[str]:
    chunks, _ = webencodings.iter_decode(_byte_chunks(path, limit), "utf-8")
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    lines = length = 0
    for text in map(newlines.decode, chunks):
        lines, length = lines + text.count("\n"), length + len(text)
        if lines > _MANY_LINES and length < lines * _LEAST_MEAN_LENGTH:
            raise InputError(f"{path} has more than {_MANY_LINES:,} lines that are blank or nearly so")
        yield text
    yield newlines.decode("", final=True)


def _byte_chunks(path: Path, limit: int) -> Iterator[bytes]:
    size = 0
    try:
        # A bare descriptor has no name, so xopen goes by the content and not by the suffix.
        descriptor = os.dup(sys.stdin.fileno()) if path == STDIN else os.open(path, os.O_RDONLY)
        with os.fdopen(descriptor, "rb") as raw, xopen(raw, "rb", threads=0) as stream:
            while size <= limit and (chunk := stream.read(_CHUNK)):
                size += len(chunk)
                yield chunk
    except Exception as error:  # each of xopen's back ends has its own exception types
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
    if size > limit:
        raise InputError(f"{path} holds more than the limit of {limit / MIB:g} MiB")
