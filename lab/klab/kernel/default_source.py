"""The source to build when --source is not given."""

from pathlib import Path

from klab.core.tools import Need, require

INSTALLED_SOURCE = Need(
    "/usr/src/linux-source-*.tar.*", "linux-source", otherwise="name a tree or a tarball with --source"
)


def newest_source() -> Path:
    """The newest tarball that a linux-source package of Debian or Ubuntu has installed."""
    return require([INSTALLED_SOURCE])[0]
