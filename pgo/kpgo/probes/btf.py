"""The functions in a .BTF section. fentry, fmod_ret and BPF LSM programs attach to these only."""

import struct

_HEADER = struct.Struct("<4xIIIII")
_TYPE = struct.Struct("<IHxB4x")
_FUNC = 12
# The bytes that follow a struct btf_type, by BTF kind: a fixed number, or so many for each member.
_FIXED_BYTES = {1: 4, 3: 12, 14: 4, 17: 4}
_MEMBER_BYTES = {4: 12, 5: 12, 6: 8, 13: 8, 15: 12, 19: 12}


def strings_of(section: bytes) -> bytes:
    if not section:
        return b""
    header_bytes, _, _, start, size = _HEADER.unpack_from(section)
    return section[header_bytes + start :][:size]


def function_names(section: bytes, base_strings: bytes) -> set[str]:
    """A module has split BTF: its string offsets continue after vmlinux's strings, `base_strings`."""
    if not section:
        return set()
    header_bytes, start, size, _, _ = _HEADER.unpack_from(section)
    strings, names = base_strings + strings_of(section), set()
    at = header_bytes + start
    while at < header_bytes + start + size:
        name, members, flag_and_kind = _TYPE.unpack_from(section, at)
        kind = flag_and_kind & 0x1F
        if kind == _FUNC:
            names.add(strings[name : strings.index(0, name)].decode())
        at += _TYPE.size + _FIXED_BYTES.get(kind, 0) + _MEMBER_BYTES.get(kind, 0) * members
    return names
