"""Reads a .BTF section. fentry, fmod_ret and BPF LSM programs attach only to the functions that it has."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

_HEADER = struct.Struct("<4xIIIII")
_TYPE = struct.Struct("<IHxBI")
_FUNC = 12
# The bytes that follow a struct btf_type, by BTF kind: a fixed number, or so many for each member.
_FIXED_BYTES = {1: 4, 3: 12, 14: 4, 17: 4}
_MEMBER_BYTES = {4: 12, 5: 12, 6: 8, 13: 8, 15: 12, 19: 12}
# Each kind's word in C, and where a member has its name and its offset or value.
_NAMED_KINDS = {
    4: ("struct", "<I4xI"),
    5: ("union", "<I4xI"),
    6: ("enum", "<II"),
    19: ("enum", "<IQ"),
    8: ("typedef", ""),
    14: ("variable", ""),
}


class _Type(NamedTuple):
    kind: int
    name: int  # an offset into the strings
    size: int
    members: bytes


def strings_of(section: bytes) -> bytes:
    if not section:
        return b""
    header_bytes, _, _, start, size = _HEADER.unpack_from(section)
    return section[header_bytes + start :][:size]


def _types(section: bytes) -> Iterator[_Type]:
    if not section:
        return
    header_bytes, start, size, _, _ = _HEADER.unpack_from(section)
    at = header_bytes + start
    while at < header_bytes + start + size:
        name, members, flag_and_kind, type_size = _TYPE.unpack_from(section, at)
        kind, at = flag_and_kind & 0x1F, at + _TYPE.size
        length = _FIXED_BYTES.get(kind, 0) + _MEMBER_BYTES.get(kind, 0) * members
        yield _Type(kind, name, type_size, section[at : at + length])
        at += length


def _string(strings: bytes, offset: int) -> str:
    return strings[offset : strings.index(0, offset)].decode()


def function_names(section: bytes, base_strings: bytes) -> set[str]:
    """A module has split BTF: its string offsets continue after vmlinux's strings, `base_strings`."""
    strings = base_strings + strings_of(section)
    return {_string(strings, found.name) for found in _types(section) if found.kind == _FUNC}


def named_types(section: bytes) -> set[tuple[str, object]]:
    """vmlinux's types as a BPF program sees them: a name, with the size and the members' names and places."""
    strings, named = strings_of(section), set[tuple[str, object]]()
    for kind, name, size, members in _types(section):
        if not name or kind not in _NAMED_KINDS:
            continue
        word, layout = _NAMED_KINDS[kind]
        rows = struct.iter_unpack(layout, members) if layout else ()
        shape = tuple((_string(strings, member), place) for member, place in rows)
        named.add((f"{word} {_string(strings, name)}", (size, shape) if layout else None))
    return named
