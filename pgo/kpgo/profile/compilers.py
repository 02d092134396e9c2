"""Which compiler made a profile, and whether another may use it."""

import re

from klab.core.tools import require
from klab.errors import InputError
from klab.kernel.toolchain import OLDEST_LLVM, Toolchain
from kpgo.profile.model import Origin

_RELEASE = re.compile(
    r"(clang) version (\d+)|(gcc).*?(?:\)|\s)\s*(\d+)\.\d+(?:\.\d+)?(?:\s|$)", re.IGNORECASE
)


def family_and_release(version_line: str) -> tuple[str, int] | None:
    if not (match := _RELEASE.search(version_line)):
        return None
    return (match[1] or match[3]).lower(), int(match[2] or match[4])


def clang_release(version_line: str) -> int:
    """Clang's major version, or 0 for any other compiler."""
    family, release = family_and_release(version_line) or ("", 0)
    return release if family == "clang" else 0


def llvm_release(origin: Origin) -> int | None:
    """The release of Clang that built the profiled kernel, if kpgo can use it."""
    release = clang_release(origin.compiler)
    return release if release >= OLDEST_LLVM else None


def llvm_of(origin: Origin) -> Toolchain:
    """The tools of the release that built the profiled kernel, where that is known."""
    llvm = Toolchain.llvm(llvm_release(origin))
    require(need for need in llvm.needs() if "prof" in need.name or "lld" in need.name)
    return llvm


def require_same_compiler(named: str, made_by: str, other: str) -> None:
    """A profile fits only the same compiler release, whose early passes shape the profiled code."""
    ours, theirs = family_and_release(made_by), family_and_release(other)
    if ours and theirs and ours != theirs:
        hint = f"give --llvm {ours[1]}, or train again" if ours[0] == theirs[0] == "clang" else "train again"
        raise InputError(f"{named} is from another compiler: {made_by}, and not {other}", hint)
