"""The versioned JSON that holds a recording or a named workload."""

from itertools import islice
from pathlib import Path

import msgspec

from kadvise.evidence.model import Activity, Recording, System
from klab.core.resources import PROFILES
from klab.core.stored import StoredFormat
from klab.core.textfile import MIB, iter_lines, read_text
from klab.errors import InputError, as_input_error

_LIMIT = 128 * MIB
_FORMAT = StoredFormat("kadvise_recording", 1)


class _File(msgspec.Struct, omit_defaults=True):
    kadvise_recording: int
    workload: Activity
    system: System = msgspec.field(default_factory=System)


def looks_stored(start: str) -> bool:
    return _FORMAT.version_in(start) is not None


def is_recording(path: Path) -> bool:
    """Only a regular file is looked into, since a pipe can be read just once."""
    return path.is_file() and looks_stored("\n".join(islice(iter_lines(path), 20)))


def parse_stored(text: str) -> Recording:
    if not looks_stored(text):
        raise InputError("this is not a recording", hint="`kadvise record` writes one")
    file = _FORMAT.decode(text, _File, "the recording")
    return Recording(file.workload, file.system)


def read_recording(path: Path) -> Recording:
    text = read_text(path, _LIMIT)
    with as_input_error(f"{path}: ", InputError):
        return parse_stored(text)


def encode_recording(recording: Recording) -> bytes:
    file = _File(_FORMAT.version, recording.workload, recording.system)
    return msgspec.json.format(msgspec.json.encode(file, order="deterministic"), indent=1) + b"\n"


def write_recording(recording: Recording, path: Path) -> None:
    """Overwrites without checks, so use it only for the project's files. A user's path needs `claim_file`."""
    path.write_bytes(encode_recording(recording))


def workload_names() -> list[str]:
    return sorted(path.parent.name for path in PROFILES.glob("*/mix.json"))


def named_workload(name: str) -> Activity:
    if name.lower() not in workload_names():
        raise InputError(
            f"there is no workload named {name!r}",
            hint=f"choose from {', '.join(workload_names())}, or give your own with --profile",
        )
    return read_recording(PROFILES / name.lower() / "mix.json").workload
