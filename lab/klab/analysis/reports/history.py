"""The page of `klab history`."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

lazy import numpy as np
lazy from matplotlib.patches import Rectangle

from klab.analysis.history import History, Transition
from klab.analysis.reports.common import absences, figure_title, percent, provenance, share
from klab.analysis.results import Result
from klab.pages.document import Block, Fields, Heading, Inline, Paragraph, Picture, Span, Table, one_line
lazy from klab.pages.plots import svg_figure

_LISTED_STEPS = 15
_FULL_COLOUR = 1.0  # log2 of the ratio at which the colour saturates: half or twice the cost


def short_names(results: Sequence[Result]) -> list[str]:
    """Labels for the kernels: their releases if those are all different, and otherwise their names."""
    releases = [" ".join(result.samples[0].version.split()[2:3]) for result in results]
    if not all(releases) or len(set(releases)) < len(releases):
        names = [result.name for result in results]
        return [f"{name} ({n})" if names.count(name) > 1 else name for n, name in enumerate(names, start=1)]
    parts = [release.split("-") for release in releases]
    while all(len(own) > 1 and own[-1] == parts[0][-1] for own in parts):  # drop a common flavour suffix
        parts = [own[:-1] for own in parts]
    return ["-".join(own) for own in parts]


def history_page(history: History, results: Sequence[Result], threshold: float) -> Iterator[Block]:
    names = short_names(results)
    title = f"Change in {figure_title(history.metric)} against {names[history.baseline]}"
    yield Heading(title, 1)
    yield provenance(results)
    yield Fields([("Missing", absences(history.missing, names))])
    yield Picture(partial(_heatmap, history, names))
    marks = {(step.test, step.kernel): step.change for step in history.steps}
    header = ["test", *names, *(["kernel's share"] if history.kernel_shares else [])]
    rows = [_row(history, test, marks) for test in history.costs]
    yield Table(header, rows, numbers=range(1, len(header)))
    yield Paragraph(
        f"* marks a change of {threshold:.0%} or more from the kernel before, beyond any measured noise."
    )
    if history.steps:
        listed = history.steps[:_LISTED_STEPS]
        of_all = f": {len(listed)} of {len(history.steps)}" if len(listed) < len(history.steps) else ""
        yield Heading(f"Largest changes{of_all}")
        changes = ["change of the kernel", "all instructions"] if history.kernel_shares else ["change"]
        steps = [_step_row(step, names) for step in listed]
        yield Table(["test", "from", "to", *changes], steps, numbers=[3, 4])
        yield Paragraph(
            "`klab explain` on those two kernels, with that --test or --workload, names the functions."
        )


def _row(history: History, test: str, marks: Mapping[tuple[str, int], float]) -> list[Inline]:
    row: list[Inline] = [test]
    for place, change in enumerate(history.relative(test)):
        is_missing = history.costs[test][place] is None
        row.append(Span("missing", "muted") if is_missing else _cell(change, marks.get((test, place))))
    return [*row, share(history.kernel_shares[test])] if history.kernel_shares else row


def _step_row(step: Transition, names: Sequence[str]) -> list[str]:
    changes = [change for change in (step.change, step.all_instructions_change) if change is not None]
    return [step.test, names[step.since], names[step.kernel], *map(percent, changes)]


def _cell(change: float | None, step: float | None) -> Span:
    text = "no baseline" if change is None else f"{change:+.0%}".replace("+0%", "0%").replace("-0%", "0%")
    return Span(f"*{text}", "slower" if step > 0 else "faster") if step else Span(text)


def _heatmap(history: History, names: Sequence[str]) -> str:
    tests = list(history.costs)
    changes = np.array([history.relative(test) for test in tests], dtype=float)
    with svg_figure(2.2 + 0.95 * len(names), 1.3 + 0.24 * len(tests)) as (figure, svg):
        axes = figure.subplots()
        ratios = np.log2(1 + changes)
        mesh = axes.pcolormesh(
            ratios, cmap="RdBu_r", vmin=-_FULL_COLOUR, vmax=_FULL_COLOUR, edgecolors="white"
        )
        for (row, column), change in np.ndenumerate(changes):
            if not np.isnan(change):
                ink = "white" if abs(ratios[row, column]) > 0.6 * _FULL_COLOUR else "black"
                axes.text(
                    column + 0.5, row + 0.5, _cell(change, None).text, ha="center", va="center", color=ink
                )
        for step in history.steps:
            axes.add_patch(Rectangle((step.kernel, tests.index(step.test)), 1, 1, fill=False, linewidth=1.3))
        axes.set_xticks(
            np.arange(len(names)) + 0.5, [one_line(name)[-32:] for name in names], rotation=25, ha="right"
        )
        axes.set_yticks(np.arange(len(tests)) + 0.5, [one_line(test)[-32:] for test in tests])
        axes.invert_yaxis()
        scale = figure.colorbar(mesh, shrink=0.5, extend="both", label="a frame marks a change")
        scale.set_ticks([-_FULL_COLOUR, 0, _FULL_COLOUR], labels=["half", "same", "twice"])
        return svg()
