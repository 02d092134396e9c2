"""Version numbers, of Linux and of the tools around it."""

import re
from dataclasses import dataclass
from pathlib import Path

Version = tuple[int, ...]


@dataclass(frozen=True)
class Versions:
    """Every version from `since` on, up to but without `before`."""

    since: Version = ()
    before: Version | None = None

    def __contains__(self, version: Version) -> bool:
        return self.since <= version and (self.before is None or version < self.before)

    @property
    def oldest(self) -> str:
        return dotted(self.since)

    @property
    def newest(self) -> Version:
        """The last series in the range. Empty if the range has no end."""
        return (*self.before[:-1], self.before[-1] - 1) if self.before else ()

    def __str__(self) -> str:
        return f"{self.oldest} to {dotted(self.newest)}" if self.before else f"{self.oldest} or later"


def parse_version(text: str) -> Version:
    """The numbers that start a release such as "6.1.0-18-amd64". Empty if it starts otherwise."""
    match = re.match(r"v?(\d{1,4}(?:\.\d{1,6}){1,3})", text.strip())
    return tuple(map(int, match[1].split("."))) if match else ()


def dotted(version: Version) -> str:
    return ".".join(map(str, version))


def tree_version(tree: Path) -> Version:
    """The version in a Linux source tree's Makefile. Empty for any other folder."""
    if not ((tree / "Makefile").is_file() and (tree / "Kconfig").is_file()):
        return ()
    makefile = (tree / "Makefile").read_text(errors="replace")
    numbers = re.findall(r"^(?:VERSION|PATCHLEVEL|SUBLEVEL) = (\d+)", makefile, re.MULTILINE)
    return tuple(map(int, numbers)) if len(numbers) == 3 else ()
