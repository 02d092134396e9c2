"""Turns the ways in which people show files of /sys and /proc/sys into grep's: `PATH:CONTENT`."""

import re
from collections.abc import Iterator

_PROMPT = r"(?:[^\s#$%]{0,80}(?: [^\s#$%]{1,120})? ?[$#%>] )"
_CAT = re.compile(rf"\s*+{_PROMPT}?\s*+(?:sudo )?cat((?: +/(?:sys|proc/sys)/[\w./@:-]+)+)\s*$", re.IGNORECASE)
_BANNER = re.compile(r"==> (/(?:sys|proc/sys)/\S+) <==")
_ENDS_OUTPUT = re.compile(rf"{_PROMPT}|\S{{1,80}}[$#]$|[$#]$|```|~~~|==> ")


def as_grep_output(text: str) -> str:
    """Rewrites `cat PATH` and `head PATH...` with their output. Other lines stay as they are."""
    return "\n".join(_rewritten(text.splitlines()))


def _rewritten(lines: list[str]) -> Iterator[str]:
    paths: list[str] = []
    for line in lines:
        content = line.strip()
        if command := _CAT.match(line) or _BANNER.match(content):
            paths = command[1].split()
        elif not paths or _ENDS_OUTPUT.match(content):
            paths = []
            yield line
        elif content.startswith("cat: "):
            paths.pop(0)
        elif content:  # each of these files holds one line
            yield f"{paths.pop(0)}:{content}"
