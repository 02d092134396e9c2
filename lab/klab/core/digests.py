"""SHA-256 digests of files, folders, code and values."""

import ast
import hashlib
import inspect
from functools import cache
from pathlib import Path
from typing import Any

import msgspec


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def folder_digests(folder: Path) -> dict[str, str]:
    return {str(path.relative_to(folder)): file_digest(path) for path in folder.rglob("*") if path.is_file()}


def content_digest(path: Path) -> str:
    """The digest of a file, or of all the files in a folder."""
    return value_digest(folder_digests(path)) if path.is_dir() else file_digest(path)


def value_digest(value: object) -> str:
    return hashlib.sha256(by_content(value)).hexdigest()


def by_content(value: object) -> bytes:
    """JSON with each path replaced by its content digest, and each module or function by its source's."""
    return msgspec.json.encode(value, order="sorted", enc_hook=_digest_of)


def _digest_of(value: Any) -> str:
    return content_digest(value) if isinstance(value, Path) else _code_digest(inspect.getfile(value))


@cache
def _code_digest(file: str) -> str:
    """Leaves out comments and docstrings, so that editing one does not invalidate cached builds."""
    tree = ast.parse(Path(file).read_bytes())
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            del node.body[0]
    return hashlib.sha256(ast.dump(tree).encode()).hexdigest()
