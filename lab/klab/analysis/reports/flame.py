"""A differential flame graph, as SVG."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from klab.analysis.explain import Stacks
from klab.analysis.reports.common import amount

WIDTH, ROW, LETTER = 1150, 16, 6.6
_NARROWEST = 0.7


@dataclass
class _Node:
    before: float = 0
    after: float = 0
    width: float = 0  # sums max(before, after) of each stack, so code that only one kernel runs is visible
    callees: dict[str, _Node] = field(default_factory=dict)


class Frame(NamedTuple):
    x: float
    depth: int
    width: float
    colour: str
    label: str
    tip: str


def flame_graph(before: Stacks, after: Stacks) -> str:
    root = _Node()
    for path in {*before, *after}:
        nodes = [root]
        for name in path:
            nodes.append(nodes[-1].callees.setdefault(name, _Node()))
        for node in nodes:
            node.before += before.get(path, 0)
            node.after += after.get(path, 0)
            node.width += max(before.get(path, 0), after.get(path, 0))
    frames = list(_frames("all", root, 0, 0, WIDTH / root.width))
    templates = Environment(
        loader=PackageLoader("klab.analysis.reports", "."), autoescape=True, undefined=StrictUndefined
    )
    rows = max(frame.depth for frame in frames) + 1
    return templates.get_template("flame.svg.j2").render(frames=frames, width=WIDTH, row=ROW, rows=rows)


def _frames(name: str, node: _Node, x: float, depth: int, scale: float) -> Iterator[Frame]:
    width = node.width * scale
    if width < _NARROWEST:
        return
    share = (node.after - node.before) / node.width
    colour = (
        f"hsl({5 if share > 0 else 212} {min(80, 800 * abs(share)):.0f}% {92 - 32 * abs(share) ** 0.5:.0f}%)"
    )
    letters = int((width - 4) / LETTER)
    tip = f"{name}: {amount(node.before)} in A, {amount(node.after)} in B"
    yield Frame(x, depth, width, colour, name[:letters] if letters > 2 else "", tip)
    for callee, below in sorted(node.callees.items()):
        yield from _frames(callee, below, x, depth + 1, scale)
        x += below.width * scale
