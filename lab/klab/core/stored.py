"""JSON files that users keep. A field named after the format holds the format's version."""

import re
from dataclasses import dataclass

import msgspec

from klab.core.textfile import MIB
from klab.errors import InputError, as_input_error

# Decoded JSON can take a hundred times the text's size. These are the bytes of memory to allow for each such
# character.
_DECODED_SIZE = {"{": 500, "[": 80, ",": 40}
_DECODED_LIMIT = 1024 * MIB


@dataclass(frozen=True)
class StoredFormat:
    field: str  # starts with the name of the tool
    version: int

    def version_in(self, text: str) -> int | None:
        mark = text.lstrip().startswith("{") and re.search(rf'"{self.field}"\s*:\s*(\d{{1,9}})', text)
        return int(mark[1]) if mark else None

    def decode[Content](self, text: str, content: type[Content], name: object) -> Content:
        if (version := self.version_in(text) or 0) > self.version:
            tool = self.field.partition("_")[0]
            raise InputError(f"{name} has format version {version}", f"upgrade {tool} to read it")
        if sum(text.count(mark) * size for mark, size in _DECODED_SIZE.items()) > _DECODED_LIMIT:
            raise InputError(f"{name} has more entries than fit the limit of {_DECODED_LIMIT // MIB} MiB")
        with as_input_error(f"{name} is damaged: ", msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(text, type=content)
