"""Flame graphs, as SVG."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from klab.pages.document import one_line

WIDTH, ROW, LETTER = 1150, 16, 6.6
_NARROWEST = 0.7
_DEEPEST = 200

# From a function's name and its summed values, the frame's colour and its tooltip.
Painter = Callable[[str, Sequence[float]], tuple[str, str]]


@dataclass
class _Node:
    values: list[float] = field(default_factory=list)
    callees: dict[str, _Node] = field(default_factory=dict)


class Frame(NamedTuple):
    x: float
    depth: int
    width: float
    colour: str
    label: str
    tip: str


def flame_svg(stacks: Iterable[tuple[Sequence[str], Sequence[float]]], paint: Painter) -> str:
    """Each stack, outermost function first, has values that add up in its frames. The first is the width."""
    root = _Node()
    for path, values in stacks:
        nodes = [root]
        for name in path[:_DEEPEST]:
            nodes.append(nodes[-1].callees.setdefault(name, _Node()))
        for node in nodes:
            node.values = [old + new for old, new in zip_longest(node.values, values, fillvalue=0.0)]
    frames = list(_frames("all", root, 0, 0, WIDTH / root.values[0], paint))
    templates = Environment(
        loader=PackageLoader("klab.pages", "."), autoescape=True, undefined=StrictUndefined
    )
    rows = max(frame.depth for frame in frames) + 1
    return templates.get_template("flame.svg.j2").render(frames=frames, width=WIDTH, row=ROW, rows=rows)


def _frames(name: str, node: _Node, x: float, depth: int, scale: float, paint: Painter) -> Iterator[Frame]:
    width = node.values[0] * scale
    if width < _NARROWEST:
        return
    colour, tip = paint(name, node.values)
    letters = int((width - 4) / LETTER)
    yield Frame(x, depth, width, colour, one_line(name[:letters]) if letters > 2 else "", one_line(tip))
    for callee, below in sorted(node.callees.items()):
        yield from _frames(callee, below, x, depth + 1, scale, paint)
        x += below.values[0] * scale
