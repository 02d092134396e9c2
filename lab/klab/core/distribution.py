"""The distribution that we run on, and its names for Debian's packages."""

import platform
import re
from contextlib import suppress

import msgspec

from klab.core.resources import HOSTS


class Distribution(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """data/hosts.toml says what each field means."""

    install: str
    llvm: str
    plain_llvm_is_current: bool = False
    same: list[str] | None = None
    renamed: dict[str, str] = {}

    def packages_for(self, debian_name: str) -> list[str]:
        """Empty where the table does not know the package."""
        if numbered := re.fullmatch(r"(?P<name>clang|lld|llvm)-(?P<release>\d+)", debian_name):
            return [self.llvm.format(**numbered.groupdict())]
        is_same = self.same is None or debian_name in self.same
        return self.renamed.get(debian_name, debian_name if is_same else "").split()


_UNKNOWN = Distribution(install="", llvm="", plain_llvm_is_current=True, same=[])


def host_distribution() -> Distribution:
    """This system's entry in the table, or that of the nearest system that it says it is like."""
    known = msgspec.toml.decode(HOSTS.read_bytes(), type=dict[str, Distribution])
    with suppress(OSError):  # os-release is optional
        release = platform.freedesktop_os_release()
        for name in release["ID"], *release.get("ID_LIKE", "").split():
            if name in known:
                return known[name]
    return _UNKNOWN
