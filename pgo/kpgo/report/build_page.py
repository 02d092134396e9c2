"""The pages of `kpgo build`: its plan, and its report."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from klab.analysis.compare import Comparison, Difference
from klab.core.steps import in_order
from klab.guest.metrics import INSTRUCTIONS, METRIC_TITLES
from klab.kernel.config import read_config
from klab.pages.document import Block, Fields, Heading, Inline, Paragraph, Picture, Span, Table
from kpgo.pipeline.estimate import describe_cost
from kpgo.pipeline.plan import BuildPlan
from kpgo.report.model import Advice, BuildReport, Reference
from kpgo.report.plots import plot
from kpgo.validate.results import WorkloadResult

_PROBLEMS_IN_BRIEF = 10
_STYLES = {"passed": "faster", "failed": "slower", "noted": "medium", "faster": "faster", "slower": "slower"}


def plan_page(plan: BuildPlan) -> Iterator[Block]:
    steps = in_order([plan.validation])
    listed = filter(None, (step.describe() for step in steps))
    yield Heading(f"Plan, for --method {plan.target.method}", 1)
    yield Fields([(f"{number}.", [text]) for number, text in enumerate(listed, 1)])
    yield Fields([("LTO", [plan.optimizing.lto]), ("Layout", [plan.optimizing.layout])])
    yield Paragraph(describe_cost(read_config(plan.config), steps, plan.machine.cache.root))


def report_page(report: BuildReport, brief: bool) -> Iterator[Block]:
    """A `brief` page, for the terminal, has no single boots, long lists or details of the build."""
    yield Heading(f"Linux {report.kernel_version} optimized for {report.profile.workload}", 1)
    failed = ", ".join(check.name for check in report.checks if check.outcome == "failed")
    verdict = Span("Validated", "faster") if report.passed else Span(f"Rejected. Failed: {failed}", "slower")
    method = f"{report.profile.method}, with {report.compiler}"
    yield _fields({"Verdict": verdict, "Method": method, "LTO": report.lto, "Layout": report.layout})
    yield Paragraph(
        f"Every figure was {report.measurement}, and none is a time: {report.machine}. Counts include the "
        f"kernel's work for the load generator. "
        f"The intervals hold together with {report.confidence:.0%} confidence."
    )
    differences = [d for workload in report.workloads for d in workload.comparison.metrics.values()]
    ends = [0, *(end for d in differences for end in (d.low, d.high))]
    for workload in report.workloads:
        yield from _workload(workload)
        if not brief:
            yield Picture(partial(plot, workload, (min(ends) - 0.03, max(ends) + 0.03)))
            yield from _boots(workload)
    if report.advice:
        yield from _advice(report, report.advice)
    if report.reference:
        yield from _reference(report, report.reference)
    yield from _checks(report, _PROBLEMS_IN_BRIEF if brief else None)
    obstacles = "; ".join(report.obstacles_to_reproducing)
    reproducible = f"no: {obstacles}" if obstacles else "no obstacle is known"
    yield Heading("The kernel")
    yield _fields(
        {"Release": report.release, "Secure Boot": report.secure_boot, "Reproducible": reproducible}
    )
    if not brief:
        yield from _build_details(report)


def _fields(values: Mapping[str, Inline]) -> Fields:
    return Fields([(label, [value]) for label, value in values.items()])


def _styled(word: str) -> Span:
    return Span(word, _STYLES.get(word, "muted"))


def _interval(d: Difference) -> str:
    return f"{d.low:+.1%} to {d.high:+.1%}"


def _with_user_space(comparison: Comparison) -> str:
    return (
        f"The kernel runs {comparison.kernel_share:.0%} of all instructions; "
        f"with user space they change by {comparison.all_instructions_change:+.1%}."
    )


def _workload(workload: WorkloadResult) -> Iterator[Block]:
    yield Heading(f"{workload.name} ({workload.role}), {len(workload.boots)} paired boots")
    rows: list[list[Inline]] = [
        [
            METRIC_TITLES[m],
            f"{d.before:,.0f}",
            f"{d.after:,.0f}",
            f"{d.change:+.1%}",
            _interval(d),
            _styled(d.verdict),
        ]
        for m, d in workload.comparison.metrics.items()
    ]
    header = [f"per {workload.unit}", "baseline", "optimized", "change", "interval", "verdict"]
    yield Table(header, rows, numbers=range(1, 5))
    text = _with_user_space(workload.comparison)
    if workload.server:
        d = workload.server.metrics[INSTRUCTIONS]
        text += f" The server's own kernel instructions go from {d.before:,.0f} to {d.after:,.0f}: "
        text += f"{d.change:+.1%} ({_interval(d)})."
    yield Paragraph(text)


def _boots(workload: WorkloadResult) -> Iterator[Block]:
    metrics, units = workload.comparison.metrics, workload.units
    yield Paragraph(
        f"{workload.load}; {units:,} {workload.unit}s in each boot, on {workload.hardware}. "
        "Each dot above, and each row below, is one pair of boots."
    )
    rows = [
        [
            str(b.seed),
            *(f"{b.baseline.get(m, 0) / units:,.0f} → {b.optimized.get(m, 0) / units:,.0f}" for m in metrics),
        ]
        for b in workload.boots
    ]
    yield Table(["seed", *(METRIC_TITLES[m] for m in metrics)], rows, numbers=range(1, len(metrics) + 1))


def _parts(report: BuildReport, first: str, gains: Mapping[str, Sequence[Comparison]]) -> Iterator[Block]:
    """Each workload's change in kernel instructions: before the profile, by the profile, and in all."""
    own = {workload.name: workload.comparison for workload in report.workloads}
    rows = []
    for name, (before, total) in gains.items():
        changes = (part.metrics[INSTRUCTIONS] for part in (before, own[name], total))
        rows.append([name, *(f"{d.change:+.1%} ({_interval(d)})" for d in changes)])
    yield Table(["kernel instructions", first, "profile", "together"], rows, numbers=range(1, 4))
    for name, (_, total) in gains.items():
        yield Paragraph(f"{name}, together: {_with_user_space(total)}")


def _advice(report: BuildReport, advice: Advice) -> Iterator[Block]:
    yield Heading("Advice")
    if not advice.applied:
        yield Paragraph("No option changes within what --allow permits.")
        return
    yield Paragraph("The baseline above has these fixes too, so the figures above are the profile's alone.")
    yield Table(
        ["rule", "change", "gives up"], [[fix.rule, fix.change, fix.gives_up] for fix in advice.applied]
    )
    yield from (Paragraph(f"Also gives up {loss}") for loss in advice.also_gives_up)
    yield from _parts(report, "fixes", {gain.workload: (gain.fixes, gain.total) for gain in advice.gains})


def _reference(report: BuildReport, reference: Reference) -> Iterator[Block]:
    kernel = f"the stock kernel, {reference.release}" if reference.stock else "the same config and source"
    yield Heading(
        f"Against {kernel}, from {reference.compiler}" if reference.compiler else f"Against {kernel}"
    )
    # A stock kernel may differ in more than its compiler.
    first = "plain rebuild" if reference.stock else "compiler"
    yield from _parts(report, first, {gain.workload: (gain.compiler, gain.total) for gain in reference.gains})


def _checks(report: BuildReport, most_problems: int | None) -> Iterator[Block]:
    rows: list[list[Inline]] = []
    for check in report.checks:
        shown = check.problems[:most_problems]
        rows.append([check.name, _styled(check.outcome), check.summary])
        rows += [["", "", Span(problem, "code")] for problem in shown]
        if more := len(check.problems) - len(shown):
            rows.append(["", "", f"and {more} more in the report"])
    yield Heading("Checks")
    yield Table(["check", "outcome", ""], rows)


def _build_details(report: BuildReport) -> Iterator[Block]:
    profile = report.profile
    trained_on = f", from Linux {profile.kernel_version}" if profile.kernel_version else ""
    details = {
        "SHA-256 of vmlinux": report.vmlinux_sha256,
        "Config": report.config,
        "KCFLAGS": report.kcflags or "none",
        "Training": f"{profile.workload}: {profile.load}",
        "Profile": f"{profile.functions:,} functions{trained_on}, SHA-256 {profile.sha256}",
    }
    yield _fields(details)
    yield Heading("Options that differ from the config as given")
    rows = [[f"CONFIG_{c.symbol}", c.asked or "unset", c.got, c.reason] for c in report.config_changes]
    yield Table(["option", "given", "built", "why"], rows) if rows else Paragraph("None.")
