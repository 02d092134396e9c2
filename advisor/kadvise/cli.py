"""The kadvise command."""

import os
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from kadvise.advice import gate
from kadvise.advice.advisor import Advisor, read_profiles
from kadvise.advice.inputs import sort_inputs
from kadvise.evidence.merge import merge_workloads
from kadvise.evidence.stored import encode_recording, workload_names
from kadvise.output.check_page import check_page
from kadvise.output.profile_page import profile_page
from kadvise.rules.load import load_rules
from klab.cli import options as lab
from klab.cli.command import CommandGroup
from klab.core.textfile import write_texts
from klab.errors import InputError
from klab.kernel.config import ARCHES
from klab.pages.write import print_json, print_page
lazy from kadvise.advice.verify import verify_rules
lazy from kadvise.evidence.record import record_command, record_process
lazy from kadvise.evidence.summary import summarize
lazy from kadvise.output import json
lazy from kadvise.output.compare_page import diff_page, matrix_page
lazy from kadvise.output.fix_files import FIX_FILES, fix_files, fragment
lazy from kadvise.output.rule_page import explain_page, index_page, reference_page
lazy from kadvise.output.sarif import failure_document, sarif_document
lazy from kadvise.output.verify_page import verify_document, verify_page
lazy from klab.core.outputs import claim_file, claim_folder, numbered, paths_among

_FILE_OR_FOLDER = click.Path(path_type=Path, allow_dash=True)
_FILE = click.Path(path_type=Path, allow_dash=True, dir_okay=False)
_FOLDER = click.Path(path_type=Path, file_okay=False)


def _complete_cpu(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    names = (name for key, cpu in load_rules([]).cpus.items() for name in (key, *cpu.also))
    return [name for name in names if name.startswith(typed)]


_rule_files = click.option(
    "--rules", "rule_files", type=_FILE, multiple=True, help="Your own rules, added to the built-in ones."
)
# These are Advisor's arguments.
_evidence_options = lab.group(
    click.option(
        "--workload",
        metavar="NAME",
        shell_complete=lab.complete_workload,
        help="A named workload, such as redis.",
    ),
    click.option(
        "--profile",
        "profiles",
        type=_FILE,
        multiple=True,
        help="Output of strace -c, perf or syscount, perf.data, folded stacks or a recording.",
    ),
    click.option("--trait", "traits", metavar="NAME", multiple=True, help="What no profile shows."),
    click.option(
        "--system",
        "systems",
        type=_FILE_OR_FOLDER,
        multiple=True,
        help="A sosreport, a kernel log, or a terminal session with lscpu, sysctl or cat.",
    ),
    click.option(
        "--cpu", metavar="NAME", shell_complete=_complete_cpu, help="The CPU, such as zen4 or graviton3."
    ),
    click.option("--cmdline", type=_FILE, help="The boot line, or dmesg."),
    click.option("--vulnerabilities", type=_FILE, help="The CPU's vulnerabilities listing, or lscpu."),
    click.option("--sysctl", "sysctls", type=_FILE, multiple=True, help="A sysctl dump, or sysctl.conf."),
    click.option("--audit-rules", type=_FILE, help="Output of auditctl -l, or audit.rules."),
    click.option("--live", is_flag=True, help="Read the running system."),
    click.option("--kernel-version", metavar="VERSION", help="For a config that does not say."),
    click.option("--arch", metavar="ARCH", help="For a config that does not say."),
    _rule_files,
    click.option("--waivers", type=_FILE, help="Accepted findings, with reasons."),
    click.option("--no-rebuild", is_flag=True, help="Offer only what needs no new kernel."),
)


def _complete_rule(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    return [rule for rule in load_rules([]).rules if rule.startswith(typed)]


def _advisor(files: Iterable[Path], evidence: dict[str, Any]) -> tuple[Advisor, list[Path]]:
    """Returns the configs among the files, and an advisor that has the other files as evidence."""
    inputs = sort_inputs(files)
    more: dict[str, Any] = {
        name: [*getattr(inputs, name), *evidence[name]] for name in ("profiles", "systems")
    }
    return Advisor(**evidence | more), inputs.configs


@click.group(cls=CommandGroup)
@click.version_option(package_name="kpgo")
def main() -> None:
    """Say why a workload is in the kernel and what its settings cost, and write the fix."""


@main.command()
@click.argument("files", metavar="[FILE]...", nargs=-1, type=_FILE_OR_FOLDER)
@_evidence_options
@lab.format_option("sarif")
@click.option("--all", "show_all", is_flag=True, help="Show every rule, with evidence, figures and sources.")
@click.option(
    "--fail-on",
    type=click.Choice(list(gate.LEVELS), case_sensitive=False),
    help="Exit with 1 where a finding without a waiver is this severe or worse, "
    "and with 2 where the config says too little to tell.",
)
def check(
    files: tuple[Path, ...], output_format: str, show_all: bool, fail_on: str | None, **evidence: Any
) -> None:
    """Say where the kernel's time goes, and what to change.

    FILE is a recording, a kernel config, a profile, a kernel log or a sosreport. Two configs give a diff, and
    more a matrix.
    """
    try:
        advisor, configs = _advisor(files, evidence)
        reports = [advisor.check(config) for config in configs] or [advisor.check()]
    except InputError as error:
        if output_format == "sarif":
            print_json(failure_document(error))
        raise
    detailed = show_all or output_format != "text"
    match output_format, reports:
        case "sarif", _:
            print_json(sarif_document(reports, fail_on))
        case "json", [report]:
            print_json(json.report_document(report))
        case "json", _:
            print_json(json.matrix_document(reports))
        case _, [report]:
            print_page(check_page(report, detailed), output_format)
        case _, [before, after]:
            print_page(diff_page(before, after), output_format)
        case _:
            print_page(matrix_page(reports, show_all), output_format)
    if fail_on:
        gate.enforce(reports, fail_on)


@main.command()
@click.argument("files", metavar="[FILE]...", nargs=-1, type=_FILE_OR_FOLDER)
@lab.allow_option
@click.option("--source", type=_FOLDER, help="The kernel tree to check the fragment against.")
@click.option(
    "--output",
    type=_FOLDER,
    help="Write the fragment, sysctls, a GRUB drop-in and a tuned profile to this folder.",
)
@_evidence_options
def fix(
    files: tuple[Path, ...], allow: list[str], source: Path | None, output: Path | None, **evidence: Any
) -> None:
    """Write the changes that remove costs, and how to undo them.

    FILE is as for check. By default the changes give up no defence and no feature. None is applied.
    """
    inputs = paths_among([files, *evidence.values()])
    claimed = claim_folder(output, inputs, FIX_FILES) if output else None
    advisor, configs = _advisor(files, evidence)
    if len(configs) > 1:
        raise click.UsageError("give one config or recording")
    planned = advisor.fix(next(iter(configs), None), allow, source)
    if not claimed:
        click.echo(fragment(planned), nl=False)
        if evidence["no_rebuild"] and planned.steps:
            click.echo(
                "--output DIR writes these as files, with the commands to apply and undo them", err=True
            )
        return
    texts = fix_files(planned)
    place = claimed.write(lambda folder: write_texts(folder, texts))
    click.echo("".join(f"{place / name}\n" for name in texts), nl=False)
    for rule, tradeoff, loss in planned.exposure:
        click.echo(f"gives up, {rule} ({tradeoff}): {loss}", err=True)


@main.command()
@click.argument("config", type=lab.PATH)
@click.option(
    "--rule",
    "only",
    multiple=True,
    metavar="RULE",
    shell_complete=_complete_rule,
    help="Try only these.  [default: all that cost]",
)
@click.option("--no-rebuild", is_flag=True, help="Try only what a boot argument or a setting can change.")
@click.option(
    "--profile", "profiles", type=_FILE, multiple=True, help="Predict from this profile of the workload."
)
@click.option("--trait", "traits", metavar="NAME", multiple=True, help="What no profile shows.")
@_rule_files
@lab.bench_options
@lab.setup_options()
@lab.format_option()
def verify(config: Path, only: tuple[str, ...], no_rebuild: bool, output_format: str, **options: Any) -> None:
    """Apply each recommendation in turn, and show what it saves beside the prediction.

    CONFIG is built and booted; a kernel that is already built can stand in for it. Nothing of yours changes.
    """
    bench = lab.bench_from(options)
    if sum(len(job.measurement_names) for job in bench.jobs) != 1:
        raise InputError("verify takes one --workload or --command", "for lebench, give one --test")
    named = [
        name for name in options["workloads"] if name.lower() in workload_names() and not options["tests"]
    ]
    advisor = Advisor(
        workload=next(iter(named), None),
        **{name: options[name] for name in ("profiles", "traits", "rule_files", "audit_rules")},
    )
    with bench.machine.in_use():
        found = verify_rules(advisor, bench, config, lab.setup_from(options), only, rebuild=not no_rebuild)
    print_page(verify_page(found), output_format, verify_document(found))


@main.command()
@click.argument("rule_id", metavar="RULE", shell_complete=_complete_rule)
@_rule_files
@lab.format_option()
def explain(rule_id: str, rule_files: tuple[Path, ...], output_format: str) -> None:
    """Show a rule's figures, remedies and sources."""
    rules = load_rules(rule_files)
    rule = rules.rule(rule_id.lower())
    print_page(explain_page(rule, rules), output_format, json.rules_document([rule], rules))


@main.command("rules")
@_rule_files
@lab.format_option()
@click.option("--all", "show_all", is_flag=True, help="Print the whole reference.")
def list_rules(rule_files: tuple[Path, ...], output_format: str, show_all: bool) -> None:
    """List the rules."""
    rules = load_rules(rule_files)
    page = reference_page(rules) if show_all else index_page(rules)
    print_page(page, output_format, json.rules_document(list(rules.rules.values()), rules))


@main.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=_FILE)
@click.option("--arch", type=click.Choice(ARCHES), help="Gives syscall numbers their names.")
@lab.format_option()
def profile(files: tuple[Path, ...], arch: str | None, output_format: str) -> None:
    """Show what was understood of a profile."""
    workload = merge_workloads(read_profiles(files, arch))
    print_page(profile_page(workload), output_format, summarize(workload))


@main.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", metavar="[-- COMMAND...]", nargs=-1)
@click.option("--pid", type=click.IntRange(min=1), help="Record this running process.")
@click.option(
    "--duration",
    type=click.FloatRange(min=0, min_open=True),
    default=10,
    show_default=True,
    help="Seconds to record, with --pid.",
)
@click.option(
    "--strace", is_flag=True, help="Where perf cannot trace, attach strace, which slows the process."
)
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, dir_okay=False),
    help="A new file.  [default: kadvise-recording.json, numbered if that exists]",
)
def record(
    command: tuple[str, ...], pid: int | None, duration: float, strace: bool, output: Path | None
) -> None:
    """Record a workload and the system's state in one file."""
    if bool(pid) == bool(command):
        raise click.UsageError("give either --pid or a command after --")
    unused = (path for path in numbered(Path("kadvise-recording.json")) if not os.path.lexists(path))
    claimed = claim_file(output or next(unused))
    recording = record_process(pid, duration, strace=strace) if pid else record_command(command)[0]
    output = claimed.write(encode_recording(recording))
    for note in [*recording.workload.notes, *recording.system.notes]:
        click.echo(f"note: {note}", err=True)
    click.echo(f"recorded; next: kadvise check {shlex.quote(str(output))}", err=True)
