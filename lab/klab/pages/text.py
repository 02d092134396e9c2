"""Pages for a terminal.

Laid out here: rich is too slow to load for one config and to draw 1,000, prettytable narrows every
column alike and so splits rule ids, and tabulate cannot fit a table to a width.
"""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from textwrap import wrap
from typing import Any

import click

from klab.pages.document import Block, Fields, Heading, Paragraph, Span, Table, as_span, one_line

_PIPE_WIDTH = 160
_PROSE_WIDTH = 110
_NARROWEST_COLUMN = 10
_WIDEST_COLUMN = 300
_UNBROKEN_WORD = 22
_GAP = "  "
_STYLES: dict[str, dict[str, Any]] = {
    "high": {"fg": "red", "bold": True},
    "medium": {"fg": "yellow"},
    "negligible": {"dim": True},
    "slower": {"fg": "red", "bold": True},
    "faster": {"fg": "green"},
    "muted": {"dim": True},
    "header": {"bold": True},
}


def write_text(blocks: Iterable[Block]) -> str:
    """The text includes colour codes, which click.echo removes unless it writes to a terminal."""
    width = shutil.get_terminal_size((_PIPE_WIDTH, 0)).columns  # COLUMNS, or else the terminal's
    parts = ("\n".join(_lines(block, width)) for block in blocks)
    return "\n\n".join(filter(None, parts)) + "\n"


def _lines(block: Block, width: int) -> Iterator[str]:
    match block:
        case Heading(text):
            yield from (_styled(line, "header") for line in _wrap(text, width))
        case Paragraph(text):
            yield from _wrap(text, min(width, _PROSE_WIDTH))
        case Table(header, rows, optional, numbers) if rows:
            kept = [i for i, title in enumerate(header) if title != optional or width >= _PROSE_WIDTH]
            titles = [Span(header[i], "header") for i in kept]
            cells = [[as_span(row[i]) for i in kept] for row in rows]
            yield from _grid([titles, *cells], width, True, [n for n, i in enumerate(kept) if i in numbers])
        case Fields(entries):
            yield from _grid(
                [
                    [Span(label if index == 0 else "", "muted"), _with_url(as_span(item))]
                    for label, items in entries
                    for index, item in enumerate(items)
                ],
                min(width, _PROSE_WIDTH),
            )


def _column_widths(rows: Sequence[Sequence[Span]], width: int, break_words: bool) -> list[int]:
    """Narrows the widest column until all fit: first between words, and only then within them."""
    columns = list(zip(*rows, strict=True))
    widths = [min(_WIDEST_COLUMN, max(len(cell.text) for cell in column)) for column in columns]
    longest_words = [
        max((len(w) for cell in column for w in cell.text.split()), default=0) for column in columns
    ]
    for floors in [longest_words, [_UNBROKEN_WORD] * len(columns)][: 1 + break_words]:
        for _ in range(sum(widths) + len(_GAP) * (len(widths) - 1) - width):
            slack = [i for i, floor in enumerate(floors) if widths[i] > max(floor, _NARROWEST_COLUMN)]
            if not slack:
                break
            widths[max(slack, key=widths.__getitem__)] -= 1
    return widths


def _grid(
    rows: Sequence[Sequence[Span]], width: int, break_words: bool = False, right: Sequence[int] = ()
) -> Iterator[str]:
    widths = _column_widths(rows, width, break_words)
    for row in rows:
        wrapped = [_wrap(cell.text, size) for cell, size in zip(row, widths, strict=True)]
        for parts in zip_longest(*wrapped, fillvalue=""):
            padded = (
                _styled(part.rjust(size), cell.style)
                if n in right
                else _styled(part, cell.style) + " " * (size - len(part))
                for n, (part, cell, size) in enumerate(zip(parts, row, widths, strict=True))
            )
            yield _GAP.join(padded).rstrip()


def _wrap(text: str, width: int) -> list[str]:
    text = one_line(text)
    return [text] if len(text) <= width else wrap(text, width, break_on_hyphens=False)


def _styled(text: str, style: str) -> str:
    return click.style(text, **_STYLES[style]) if text and style in _STYLES else text


def _with_url(span: Span) -> Span:
    return span._replace(text=f"{span.text} <{span.url}>") if span.url else span
