"""A page as blocks of plain text. Each writer lays them out, and escapes them, in its own way."""

import re
from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


class Span(NamedTuple):
    text: str
    style: str = ""  # a severity, a verdict, "code" or "muted"
    url: str | None = None


Inline = str | Span


class Heading(NamedTuple):
    text: str
    level: int = 2


class Paragraph(NamedTuple):
    text: str


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[Inline]]
    # The title of a column that is dropped on a narrow terminal.
    optional: str | None = None
    numbers: Container[int] = ()  # the columns to align on the right


class Fields(NamedTuple):
    """Labels, each with its items. A label without items is left out."""

    entries: Sequence[tuple[str, Sequence[Inline]]]


class Bar(NamedTuple):
    label: str
    low: float
    high: float
    series: str


class Chart(NamedTuple):
    """A bar chart. Only HTML shows it, so the page must also give its data in text."""

    title: str
    axis: str
    bars: Sequence[Bar]
    stacked: bool = False


class Picture(NamedTuple):
    """An SVG image. Only HTML shows it."""

    svg: Callable[[], str]


Block = Heading | Paragraph | Table | Fields | Chart | Picture


def one_line(text: str) -> str:
    """Replaces control characters, so that text from a user's file cannot add lines or escape sequences."""
    return _CONTROL.sub(" ", text)


def as_span(inline: Inline) -> Span:
    return Span(inline) if isinstance(inline, str) else inline
