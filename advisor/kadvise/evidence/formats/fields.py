"""Text, numbers and process names as tracers print them, in any locale."""

import re
from collections import defaultdict

from kadvise.evidence.model import heaviest_first
from klab.core.grouping import summed

# Bounded, so that a search along a line of digits takes linear time.
COUNT = r"(?:\d{1,3}(?:[,.'\u2019\u202f]\d{2,3}){0,6}[,.'\u2019\u202f]\d{3}|\d{1,20})"
DECIMAL = r"\d{1,20}(?:[.,]\d{1,20})?"

_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
_PROCESS_ID = re.compile(r"-(?:\d+|\?)/\d+$")
_MOST_PROGRAMS = 1000
_LEAST_SHARE = 0.02


def plain(text: str) -> str:
    """Without a terminal's colour codes, or the no-break spaces of a web page."""
    return (_COLOUR.sub("", text) if "\x1b" in text else text).replace("\u00a0", " ")


def count(text: str) -> int:
    return int(re.sub(r"\D", "", text))


def decimal(text: str) -> float:
    """Parses a number whose last point or comma is the decimal mark. Use `count` for grouped integers."""
    *whole, fraction = re.split(r"[.,]", text)
    return float(f"{count(''.join(whole))}.{fraction}") if whole else count(text)


class Programs:
    """The process names that carry a workload; bystanders in a system-wide profile are left out."""

    def __init__(self) -> None:
        self._weights: dict[str, float] = defaultdict(float)
        self._total = 0.0

    def add(self, name: str, weight: float) -> None:
        self._total += weight
        if name in self._weights or (len(self._weights) < _MOST_PROGRAMS and 0 < len(name) < 64):
            self._weights[name] += weight

    def main(self) -> list[str]:
        weights = summed((_PROCESS_ID.sub("", name), weight) for name, weight in self._weights.items())
        return [name for name in heaviest_first(weights) if weights[name] >= _LEAST_SHARE * self._total]
