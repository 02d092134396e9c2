import bz2
import gzip
import lzma
import os

import pytest
from xopen import xopen

from klab.core import textfile
from klab.core.textfile import iter_lines, read_text
from klab.errors import InputError

TEXT = "première\n\nlast\n"


@pytest.mark.parametrize("name", ["plain", "misnamed.gz", "misnamed.xz"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress, bz2.compress, lzma.compress])
def test_compression_goes_by_content(tmp_path, name, pack):
    (tmp_path / name).write_bytes(pack(TEXT.encode()))
    assert read_text(tmp_path / name) == TEXT


def test_zstandard(tmp_path):
    with xopen(tmp_path / "a.zst", "wt", threads=0) as file:
        file.write(TEXT)
    assert read_text(tmp_path / "a.zst") == TEXT


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_marks_and_line_ends(tmp_path, monkeypatch, encoding, newline):
    monkeypatch.setattr(textfile, "_CHUNK", 1)
    path = tmp_path / "file"
    path.write_bytes(("\ufeff" + TEXT.replace("\n", newline)).encode(encoding))
    assert read_text(path) == TEXT
    assert list(iter_lines(path)) == ["première", "", "last"]


def test_pipe(tmp_path):
    reader, writer = os.pipe()
    os.write(writer, gzip.compress(b"no line end"))
    os.close(writer)
    assert list(iter_lines(tmp_path / f"/dev/fd/{reader}")) == ["no line end"]
    os.close(reader)


def test_limit_counts_unpacked_bytes(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(gzip.compress(b"x" * 5000))
    assert len(read_text(path, 5000)) == 5000
    with pytest.raises(InputError, match="more than the limit"):
        read_text(path, 4999)


def test_endless_line_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(textfile, "LINE_LIMIT", 100)
    (tmp_path / "file").write_text("x" * 101)
    with pytest.raises(InputError, match="a line longer"):
        list(iter_lines(tmp_path / "file"))


def test_unreadable_files_are_named(tmp_path):
    (tmp_path / "cut").write_bytes(gzip.compress(os.urandom(1000))[:500])
    for path in (tmp_path / "cut", tmp_path / "absent", tmp_path):
        with pytest.raises(InputError, match=f"cannot read {path}"):
            read_text(path)


@pytest.mark.parametrize("line", [b"\n", b" \r\n", b"#\n"])
@pytest.mark.parametrize("read", [read_text, lambda path: list(iter_lines(path))])
def test_millions_of_blank_lines_are_refused_without_reading_them_all(tmp_path, line, read):
    # A reader that reached the end would report that the file is cut short.
    (path := tmp_path / "blank.gz").write_bytes(gzip.compress(line * 4_000_000, 1)[:-20])
    with pytest.raises(InputError, match="blank or nearly so"):
        read(path)
