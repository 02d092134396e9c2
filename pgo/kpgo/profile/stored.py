"""The profile's file: JSON, compressed with gzip, whose checksum shows any damage."""

import gzip
import hashlib
from collections.abc import Iterable
from pathlib import Path

from klab.core.outputs import OutputFile, claim_file
from klab.core.stored import StoredFormat
from klab.core.textfile import MIB, read_text, text_start
from klab.errors import InputError
from kpgo.profile.compilers import llvm_of
from kpgo.profile.formats.samples import SAMPLES_NAME, sample_profile
from kpgo.profile.migration import from_version_1
from kpgo.profile.model import VERSION, Origin, Profile, ProfileRecord, Training

FILE_NAME = "kernel.kpgo"
RECORD_NAME = "profile.json"
SIZE_LIMIT = 256 * MIB

_FILE = StoredFormat("kpgo_profile", VERSION)
_RECORD = StoredFormat("schema", 1)


def profile_at(path: Path) -> Path:
    """Finds the profile file in a build's output or profile folder. A format 1 profile may be a folder."""
    folder = path / "profile" if (path / "profile").is_dir() else path
    return folder / FILE_NAME if (folder / FILE_NAME).exists() else folder


def read_profile(path: Path) -> Profile:
    """`path` is a profile file, the output folder of `kpgo build`, or the profile folder within that."""
    if (path := profile_at(path)).is_dir():
        return from_version_1(_from_record(path))
    text = read_text(path, SIZE_LIMIT)
    if _FILE.version_in(text) is None:
        raise InputError(
            f"{path} is not a kpgo profile", "`kpgo import` makes one of perf's or a compiler's files"
        )
    profile = _FILE.decode(text, Profile, path)
    if not profile.weight or (profile.method == "autofdo") != bool(profile.samples):
        raise InputError(f"{path} is damaged: it has no counts for --method {profile.method}")
    return from_version_1(profile) if _FILE.version_in(text) == 1 else profile


def _from_record(folder: Path) -> Profile:
    """The first stored format: LLVM's file, with profile.json beside it."""
    if not (folder / RECORD_NAME).exists():
        raise InputError(f"{folder} holds no profile", "`kpgo import` reads a gcov tree")
    record = _RECORD.decode(read_text(folder / RECORD_NAME), ProfileRecord, folder / RECORD_NAME)
    if record.method != "autofdo":
        raise InputError(f"{folder} has lost its {FILE_NAME}")
    data = (folder / SAMPLES_NAME).read_bytes()
    if hashlib.sha256(data).hexdigest() != record.sha256:
        raise InputError(f"{folder / SAMPLES_NAME} is damaged: its SHA-256 is not the one in {RECORD_NAME}")
    origin = Origin(
        kernel_version=record.kernel_version, compiler=record.compiler, config_sha256=record.config_sha256
    )
    return sample_profile(
        data, origin, Training(record.workload, record.load, "the emulator"), llvm_of(origin)
    )


def claim(path: Path, inputs: Iterable[Path], force: bool) -> OutputFile:
    """A profile from production may be hard to take again, so only --force replaces one."""

    def may_replace(existing: Path) -> bool:
        is_profile = _FILE.version_in(text_start(existing)) is not None
        if is_profile and not force:
            raise InputError(f"{path} exists already", "choose another --output, or give --force")
        return is_profile

    return claim_file(path, inputs, may_replace)


def packed(profile: Profile) -> bytes:
    return gzip.compress(profile.encoded(), 6, mtime=0)


def write_profile(profile: Profile, path: Path) -> None:
    """Overwrites without checks, so use it only in kpgo's own folders. A user's path goes through `claim`."""
    path.write_bytes(packed(profile))
