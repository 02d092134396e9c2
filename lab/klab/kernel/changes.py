"""Shows what became of a config on the terminal, with one group for each cause."""

import textwrap
from collections.abc import Iterable, Iterator

from klab.core import progress
from klab.core.grouping import grouped
from klab.kernel.configure import Cause, Change

_WIDTH = 100


def show_changes(changes: Iterable[Change]) -> None:
    for line in _lines(changes):
        progress.note(line)


def _lines(changes: Iterable[Change]) -> Iterator[str]:
    for heading, group in grouped(("lost" if c.lost else c.cause.value, c) for c in changes).items():
        yield f"Options, {heading} ({len(group)}):"
        if heading == "lost":
            yield from (f"  {change}" for change in group)
        elif heading in (Cause.ABSENT_KEY, Cause.REPLACED, Cause.RENAMED):
            yield from (f"  {change.values}" for change in group)
        else:
            # Strings, such as the compiler's banner, are too long for a list.
            words = (c.symbol if c.got.startswith('"') else f"{c.symbol}={c.got}" for c in group)
            yield from textwrap.wrap(" ".join(words), _WIDTH, initial_indent="  ", subsequent_indent="  ")
