"""The klab command line. Statistics and plots load only in the commands that use them."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from klab.analysis.bench import Side, results_reader
from klab.analysis.results import Results, encode, missing_tests, require_comparable
from klab.cli import options as shared
from klab.cli.cache import cache
from klab.cli.command import GIT_SKIP, BisectableCommand, CommandGroup
from klab.cli.options import FILE, PATH, bench_from, bench_options, setup_from, setup_options
from klab.core.outputs import OutputFolder, claim_file, claim_folder
from klab.core.redact import masked_boot_line
from klab.errors import InputError, VerdictError
from klab.guest.metrics import CYCLES
from klab.guest.workload import load_job
from klab.kernel.config import read_config
from klab.kernel.configure import SERVER_CONFIG
from klab.kernel.source import NOT_SOURCE_MARK
from klab.machines.emulator import Emulator
from klab.machines.hardware import Hardware
from klab.pages.document import Block
from klab.pages.write import print_page
lazy from klab.analysis.bisection import bisect, commits_of, differences_of
lazy from klab.analysis.compare import compare, overall
lazy from klab.analysis.explain import cues, functions, stacks_of
lazy from klab.analysis.history import trace_history
lazy from klab.analysis.reports.bisection import bisection_page
lazy from klab.analysis.reports.common import absences
lazy from klab.analysis.reports.explanation import cues_page, explanation_page
lazy from klab.analysis.reports.history import history_page
lazy from klab.analysis.reports.measured import compare_headline, compare_page, run_page
lazy from klab.analysis.series import Series


def _output_option(name: str, claim: Callable[[Path], object], help_text: str) -> shared.Decorator:
    """An option whose output path is checked during parsing, before any work is done."""

    def claimed(context: click.Context, parameter: click.Parameter, path: Path | None) -> object:
        try:
            return path and claim(path)
        except InputError as error:
            raise click.BadParameter(str(error)) from error

    return click.option(name, type=click.Path(path_type=Path), callback=claimed, help=help_text)


_common = shared.group(
    bench_options,
    click.option(
        "--config", type=FILE, help="How to build a kernel that is given as a source tree or a commit."
    ),
    setup_options(),
    shared.format_option(),
    _output_option("--save", claim_file, "Also write the JSON to a new file."),
)


def _side_options(side: str) -> shared.Decorator:
    help_text = f"Change {side.upper()}'s config, and build both."
    return shared.group(click.option(f"--fragment-{side}", type=FILE, help=help_text), setup_options(side))


_sides = shared.group(_side_options("a"), _side_options("b"))
_PERCENT = click.FloatRange(0, 10_000)


@click.group(cls=CommandGroup)
@click.version_option(package_name="kpgo")
def main() -> None:
    """Build, boot, measure and compare kernels.

    A KERNEL is a folder with a bzImage, an image, a distribution's package, a config or a source tree.
    """


main.add_command(cache)


def _requests(paths: Sequence[Path], options: dict[str, Any]) -> list[Side]:
    requests = []
    for side, path in zip("ab", [paths[0], paths[-1]], strict=True):
        fragment = options[f"fragment_{side}"]
        own = [
            *map(masked_boot_line, options[f"boot_{side}"]),
            *(str(o) for o in (fragment, options[f"audit_rules_{side}"]) if o),
        ]
        label = f"with {' '.join(own)}" if own else ""
        requests.append(
            Side(path, label, read_config(fragment).values if fragment else {}, setup_from(options, side))
        )
    return requests


def _deliver(page: Iterable[Block], measured: Results, options: dict[str, Any], **findings: object) -> None:
    document = encode(measured, method=measured.results[0].method, **findings)
    try:
        if options["save"]:
            options["save"].write(document)
    finally:  # timed results cannot be recovered later, so print them even if saving fails
        if options["output_format"] == "json":
            click.echo(document, nl=False)
        else:
            print_page(page, options["output_format"])


@main.command()
@click.argument("config", type=FILE, required=False)
@click.option("--fragment", type=FILE, help="Changes to the config.")
@shared.workload_option("--workload", "workloads", help="Add the options that it needs.")
@shared.device_options
@shared.build_options
@_output_option("--output", claim_folder, "A new folder for the kernel.")
def build(config: Path | None, fragment: Path | None, output: OutputFolder | None, **options: Any) -> None:
    """Build a kernel that can boot in a guest, and print its folder."""
    needed = [*Hardware(options["vcpus"], disk=options["disk"], net=options["net"]).options()]
    needed += [symbol for name in options["workloads"] for symbol in load_job(name).options]
    builder = shared.builder_from({**options, "base": options["base"] if config else "tinyconfig"}, needed)
    changes = read_config(fragment).values if fragment else {}
    whole = builder.changed(builder.configured(read_config(config or SERVER_CONFIG)), changes)
    kernel = builder.build(whole, str(config or "the built-in config"))

    def copy_into(folder: Path) -> None:
        kernel.copy_to(folder)
        (folder / NOT_SOURCE_MARK).touch()

    try:
        click.echo(output.write(copy_into) if output else kernel.folder)
    except InputError as error:
        raise InputError(str(error), f"the kernel is in {kernel.folder}") from error


@main.command()
@click.argument("kernel", type=PATH, required=False)
@_common
def run(kernel: Path | None, **options: Any) -> None:
    """Measure one kernel. With --machine local or --host, leave KERNEL out for the one that runs there."""
    measured = bench_from(options).results([Side(kernel, setup=setup_from(options))])
    _deliver((block for result in measured.results for block in run_page(result)), measured, options)


@main.command(name="compare", cls=BisectableCommand)
@click.argument("kernels", metavar="A [B]", type=PATH, nargs=-1, required=True)
@_common
@_sides
@click.option(
    "--bisect", is_flag=True, help="Exit as `git bisect run` expects: 125 where B cannot be judged."
)
def compare_(kernels: tuple[Path, ...], bisect: bool, **options: Any) -> None:
    """Say whether B is faster or slower than A. Exits with 1 where it is slower.

    Each is a kernel or a saved result. Without B, it is A again.
    """
    verdicts, absent = _compare(kernels, options)
    if "slower" in verdicts:
        raise VerdictError("B is slower than A")
    if absent:
        raise InputError(
            "; ".join(absent), "measure them, or name what to compare with --workload and --test"
        )
    if bisect and "inconclusive" in verdicts:
        raise click.exceptions.Exit(GIT_SKIP)


def _compare(kernels: Sequence[Path], options: dict[str, Any]) -> tuple[set[str], list[str]]:
    """Prints the report. Returns the verdicts, and which tests A or B lacks."""
    bench, requests = bench_from(options), _requests(kernels, options)
    bench.require_pairs()
    if len(kernels) > 2:
        raise InputError("compare takes two kernels", "`klab history` takes more")
    holds_both_sides = len(kernels) == 1 and results_reader(kernels[0])
    measured = bench.results(requests[:1] if holds_both_sides else requests)
    results, paired = measured.results, measured.paired
    if len(results) != 2:
        raise InputError(
            f"compare takes two results, and these are {len(results)}", "`klab history` takes more"
        )
    before, after = (result.boots() for result in results)
    wanted = [name for job in bench.jobs for name in job.measurement_names]
    missing = missing_tests(results, wanted)
    sides = {name: (before[name], after[name]) for name in require_comparable(results, wanted)}
    if any(len(boots) < 2 for both in sides.values() for boots in both):
        raise InputError(
            "a verdict needs at least two runs of each kernel", "`klab history` shows single runs"
        )
    comparisons = compare(sides, paired=paired)
    servers = {name: both for name, both in sides.items() if both[0][0].load_generator}
    whole = compare(servers, paired=paired, with_load_generator=True)
    page = compare_page(results[0], results[1], comparisons, whole, missing, paired)
    findings = {
        "verdict": overall(comparisons, missing),
        "headline": compare_headline(results[0], comparisons, missing),
        "missing": missing,
        "comparisons": comparisons,
        "with_load_generator": whole,
    }
    _deliver(page, measured, options, **findings)
    return {comparison.headline.verdict for comparison in comparisons.values()}, absences(missing, "AB")


@main.command()
@click.argument("kernels", metavar="KERNEL...", type=PATH, nargs=-1, required=True)
@_common
@click.option(
    "--baseline", type=click.IntRange(min=1), default=1, help="The place of the kernel to compare with."
)
@click.option("--threshold", type=_PERCENT, default=10, show_default=True, help="The least percent to mark.")
def history(kernels: tuple[Path, ...], baseline: int, threshold: float, **options: Any) -> None:
    """Show every test against a series of kernels, saved results or LEBench's CSV files.

    The workload is lebench unless another is given. --format html draws the heatmap.
    """
    if not options["workloads"] and options["command"] is None:
        options["workloads"] = ["lebench"]
    measured = bench_from(options).results([Side(path, setup=setup_from(options)) for path in kernels])
    results = measured.results
    if not max(baseline, 2) <= len(results):
        raise InputError(f"a history of {len(results)} has no kernel {max(baseline, 2)}")
    found = trace_history(results, baseline - 1, threshold / 100, measured.paired)
    _deliver(history_page(found, results, threshold / 100), measured, options, history=found)


@main.command()
@click.argument("a", type=PATH)
@click.argument("b", type=PATH, required=False)
@_common
@_sides
def explain(a: Path, b: Path | None, **options: Any) -> None:
    """Name the functions, options and boot arguments behind a difference.

    --format html draws the differential flame graph.
    """
    bench = bench_from(options)
    if not isinstance(bench.machine, Emulator):
        raise InputError("explain follows calls in the emulator, and in no other machine")
    if sum(len(job.measurement_names) for job in bench.jobs) != 1:
        raise InputError("explain takes one workload, or one --test of lebench")
    bench.require_pairs()
    emulator = replace(bench.machine, detail="stacks")
    bench = replace(bench, machine=emulator, seeds=options["seeds"] or 3)
    subjects = bench.subjects(_requests([a, b or a], options))
    runs = bench.runs(subjects)
    results = list(map(bench.result, subjects, runs, strict=False))
    stacks = [
        stacks_of(own, emulator.symbols(s.kernel)) for s, own in zip(subjects, runs, strict=True) if s.kernel
    ]
    [(name, before)], [(_, after)] = (result.boots().items() for result in results)
    comparison = compare({name: (before, after)}, only=[CYCLES])[name]
    differing, whole_lists = cues(subjects, [own[0] for own in runs]), options["output_format"] != "text"
    page = [
        *explanation_page(results, comparison, stacks, whole_lists),
        *cues_page(subjects, differing, whole_lists),
    ]
    findings = {
        "difference": comparison.headline,
        "comparisons": {name: comparison},
        "functions": functions(*stacks),
        "cues": differing,
    }
    _deliver(page, Results(results, paired=True), options, **findings)


@main.command(name="bisect")
@click.argument("a")
@click.argument("b", required=False)
@click.option(
    "--repository", type=PATH, help="Take A and B as a good and a bad commit of this git repository."
)
@click.option(
    "--within", type=_PERCENT, default=10, show_default=True, help="The percent that may stay unexplained."
)
@_common
@_sides
def find_causes(a: str, b: str | None, repository: Path | None, within: float, **options: Any) -> None:
    """Find the options, boot arguments or commits that make B slower than A."""
    bench = bench_from(options)
    bench.require_jobs()
    bench.require_pairs()
    before, after = _requests([Path(a), Path(b or a)], options)
    with ExitStack() as stack:
        stack.enter_context(bench.machine.in_use())
        if repository and (before.setup != after.setup or before.fragment or after.fragment):
            raise InputError("commits are compared with one config and one boot line")
        series: Series = (
            stack.enter_context(commits_of(bench, repository, a, b or "HEAD", before.setup))
            if repository
            else differences_of(bench, before, after)
        )
        found, results = bisect(bench, series, within / 100)
    _deliver(
        bisection_page(found, results, within / 100), Results(results, paired=True), options, bisection=found
    )
