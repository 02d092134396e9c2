"""SHA-256 digests of files and folders."""

import hashlib
from pathlib import Path

import msgspec


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def folder_digests(folder: Path) -> dict[str, str]:
    return {str(path.relative_to(folder)): file_digest(path) for path in folder.rglob("*") if path.is_file()}


def content_digest(path: Path) -> str:
    """Of a file, or of all the files in a folder."""
    if not path.is_dir():
        return file_digest(path)
    return hashlib.sha256(msgspec.json.encode(folder_digests(path), order="sorted")).hexdigest()
