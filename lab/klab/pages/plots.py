"""Figures as SVG, and horizontal bar charts."""

import base64
import io
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from klab.pages.document import Chart, one_line

_COLOURS = {
    "high": "#b42318",
    "medium": "#f2b33d",
    "low": "#8fb8de",
    "negligible": "#d0d7de",
    "emulated": "#7a68a6",
    "sampled": "#d9772b",
}
_DEFAULT_COLOUR = "#3b6ea5"
_LABEL_LENGTH = 48


@contextmanager
def svg_figure(width: float, height: float) -> Iterator[tuple[Figure, Callable[[], str]]]:
    """A figure of that many inches, and a function that returns it as an <svg> element."""
    # A fixed hashsalt makes the SVG reproducible. parse_math is off so that a "$" in a name stays literal.
    with matplotlib.rc_context({"svg.hashsalt": "klab", "text.parse_math": False, "font.size": 9}):
        figure = Figure(figsize=(width, height), layout="constrained")

        def svg() -> str:
            text = io.StringIO()
            figure.savefig(text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
            return text.getvalue()[text.getvalue().index("<svg") :]

        yield figure, svg


def chart_as_data_url(chart: Chart) -> str:
    with svg_figure(9, 1.1 + 0.27 * len({bar.label for bar in chart.bars})) as (figure, svg):
        _draw(chart, figure)
        return "data:image/svg+xml;base64," + base64.b64encode(svg().encode()).decode()


def _draw(chart: Chart, figure: Figure) -> None:
    labels = list(dict.fromkeys(bar.label for bar in chart.bars))
    series = list(dict.fromkeys(bar.series for bar in chart.bars))
    axes = figure.subplots()
    ends: dict[str, float] = defaultdict(float)
    for index, name in enumerate(series):
        bars = [bar for bar in chart.bars if bar.series == name]
        height = 0.75 if chart.stacked else 0.75 / len(series)
        shift = 0 if chart.stacked else (index - (len(series) - 1) / 2) * height
        rows = [labels.index(bar.label) + shift for bar in bars]
        colour = _COLOURS.get(name, _DEFAULT_COLOUR)
        starts = [ends[bar.label] for bar in bars]
        axes.barh(rows, [bar.low for bar in bars], height, starts, color=colour, label=name)
        if chart.stacked:
            ends |= {bar.label: ends[bar.label] + bar.low for bar in bars}
        else:
            spreads, lows = [bar.high - bar.low for bar in bars], [bar.low for bar in bars]
            axes.barh(rows, spreads, height, lows, color=colour, alpha=0.35)
    axes.set_yticks(range(len(labels)), [one_line(label)[-_LABEL_LENGTH:] for label in labels])
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.set_xlim(left=0)
    axes.set_xlabel(chart.axis)
    axes.set_title(chart.title, loc="left", fontweight="bold")
    axes.spines[["top", "right"]].set_visible(False)
    if chart.stacked:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if series != [""]:
        figure.legend(loc="outside right upper", frameon=False)
