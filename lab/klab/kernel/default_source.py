"""The source to build when --source is not given."""

from pathlib import Path

from klab.core.versions import parse_version
from klab.errors import InputError

INSTALLED_SOURCES = Path("/usr/src")


def newest_source() -> Path:
    """The newest tarball that a linux-source package of Debian or Ubuntu has installed."""
    if not (tarballs := list(INSTALLED_SOURCES.glob("linux-source-[0-9]*.tar.*"))):
        raise InputError(
            f"{INSTALLED_SOURCES} has no kernel source",
            "name a tree or a tarball with --source, or install Debian's linux-source package",
        )
    return max(tarballs, key=lambda path: parse_version(path.name.removeprefix("linux-source-")))
