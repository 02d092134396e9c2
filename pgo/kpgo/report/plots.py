"""A workload's changes as a bar chart."""

from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from klab.guest.metrics import METRIC_TITLES
from klab.pages.plots import svg_figure
from kpgo.validate.results import WorkloadResult

_BAR_COLOURS = {"faster": "#7cc4a0", "slower": "#e58b82"}


def plot(workload: WorkloadResult, axis_limits: tuple[float, float]) -> str:
    with svg_figure(8.6, 2.5) as (figure, svg):
        _draw(figure.subplots(), workload, axis_limits)
        return svg()


def _draw(axes: Axes, workload: WorkloadResult, axis_limits: tuple[float, float]) -> None:
    """Each metric's change as a bar, with its interval, and each pair of boots as a dot."""
    metrics = workload.comparison.metrics
    for row, (metric, d) in enumerate(metrics.items()):
        axes.barh(row, d.change, height=0.7, color=_BAR_COLOURS.get(d.verdict, "#c4c9d0"))
        axes.errorbar(
            d.change, row, xerr=[[d.change - d.low], [d.high - d.change]], color="#1c2430", capsize=6
        )
        changes = [b.optimized.get(metric, 0) / (b.baseline.get(metric) or 1) - 1 for b in workload.boots]
        spread = [row + (i / (len(changes) - 1) - 0.5) * 0.5 for i in range(len(changes))]
        axes.plot(changes, spread, ".", color="#1f5fbf", markersize=4)
    axes.set_yticks(range(len(metrics)), [METRIC_TITLES[m] for m in metrics])
    axes.invert_yaxis()
    axes.axvline(0, color="#1c2430", linewidth=0.8)
    axes.set_xlim(axis_limits)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set_xlabel(f"change in the work of the kernel per {workload.unit}, counted in the emulator")
    axes.spines[["top", "right"]].set_visible(False)
