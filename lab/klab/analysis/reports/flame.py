"""A differential flame graph, as SVG."""

from collections.abc import Sequence

from klab.analysis.explain import Stacks
from klab.analysis.reports.common import amount
from klab.pages.flame import flame_svg


def flame_graph(before: Stacks, after: Stacks) -> str:
    pairs = {path: (before.get(path, 0), after.get(path, 0)) for path in {*before, *after}}
    # A stack is as wide as the larger of its two costs, so code that only one kernel runs is visible.
    return flame_svg(((path, (max(pair), *pair)) for path, pair in pairs.items()), _paint)


def _paint(name: str, values: Sequence[float]) -> tuple[str, str]:
    width, before, after = values
    share = (after - before) / width
    colour = (
        f"hsl({5 if share > 0 else 212} {min(80, 800 * abs(share)):.0f}% {92 - 32 * abs(share) ** 0.5:.0f}%)"
    )
    return colour, f"{name}: {amount(before)} in A, {amount(after)} in B"
