"""The report, for a terminal."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from klab.analysis.compare import Comparison, Difference
from klab.guest.metrics import INSTRUCTIONS, METRIC_TITLES
from kpgo.report.model import Advice, AdviceGain, ReferenceGain, Report, WorkloadResult

SHOWN_PROBLEMS = 10

_STYLES = {
    "faster": "green",
    "passed": "green",
    "slower": "bold red",
    "failed": "bold red",
    "noted": "yellow",
}


def _styled(word: str) -> Text:
    return Text(word, style=_STYLES.get(word, "dim"))


def _counts_table(workload: WorkloadResult) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=0)
    table.add_column(f"per {workload.unit}", no_wrap=True)
    for heading in "baseline", "optimized", "change", "interval":
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("")
    for metric, d in workload.comparison.metrics.items():
        interval = f"{d.low:+.1%} to {d.high:+.1%}"
        table.add_row(
            METRIC_TITLES[metric],
            f"{d.before:,.0f}",
            f"{d.after:,.0f}",
            f"{d.change:+.1%}",
            interval,
            _styled(d.verdict),
        )
    return table


def _print_parts(
    console: Console,
    headings: list[str],
    rows: dict[str, list[Difference]],
    gains: Sequence[AdviceGain | ReferenceGain],
) -> None:
    table = Table("kernel instructions", *headings, box=box.SIMPLE_HEAD, show_edge=False)
    for name, parts in rows.items():
        table.add_row(name, *(f"{d.change:+.1%}\n{d.low:+.1%} to {d.high:+.1%}" for d in parts))
    console.print(table)
    for gain in gains:
        console.print(f"{gain.workload}, together: {_with_user_space(gain.total)}")


def _with_user_space(comparison: Comparison) -> str:
    return (
        f"The kernel runs {comparison.kernel_share:.0%} of all instructions; "
        f"with user space they change by {comparison.all_instructions_change:+.1%}."
    )


def _print_advice(console: Console, report: Report, advice: Advice) -> None:
    if not advice.applied:
        console.print("\nAdvice: no option changes within what --allow permits.")
        return
    console.print("\nAdvice. The baseline above has these fixes too:", style="bold")
    for fix in advice.applied:
        console.print(f"  {fix.rule}: {fix.change}" + f". Gives up: {fix.gives_up}" * bool(fix.gives_up))
    for loss in advice.also_gives_up:
        console.print(f"  Also gives up {loss}")
    _print_parts(console, ["fixes", "profile", "together"], report.advice_parts(), advice.gains)


def print_summary(report: Report) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(
        f"Linux {report.kernel_version}, {report.compiler}, --method {report.profile.method}", style="bold"
    )
    console.print(f"LTO: {report.lto}. Layout: {report.layout}.")
    console.print(f"Counted in the emulator, not timed: {report.machine}.")
    console.print(f"Intervals hold together with {report.confidence:.0%} confidence.")
    for workload in report.workloads:
        boots = f"{len(workload.boots)} paired boots"
        console.print(f"\n{workload.name} ({workload.role}): counts of the kernel, {boots}", style="bold")
        console.print(_counts_table(workload))
        console.print(_with_user_space(workload.comparison))
        if own := workload.server:
            d = own.metrics[INSTRUCTIONS]
            console.print(
                f"The server's own kernel instructions go from {d.before:,.0f} to {d.after:,.0f}: "
                f"{d.change:+.1%} ({d.low:+.1%} to {d.high:+.1%})."
            )
    if report.advice:
        _print_advice(console, report, report.advice)
    if report.reference:
        console.print(f"\n{report.reference.title}", style="bold")
        _print_parts(console, report.reference.headings, report.reference_parts(), report.reference.gains)
    outcomes = Table.grid(padding=(0, 2))
    for check in report.checks:
        lines = [check.summary, *check.problems[:SHOWN_PROBLEMS]]
        if len(check.problems) > SHOWN_PROBLEMS:
            lines.append(f"and {len(check.problems) - SHOWN_PROBLEMS} more in the report")
        outcomes.add_row(check.name, _styled(check.outcome), Text("\n".join(lines)))
    console.print()
    console.print(outcomes)
    console.print(
        f"\nRelease: {report.release}\nSecure Boot: {report.secure_boot}\nReproducible: {report.reproducible}"
    )
