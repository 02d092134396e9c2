"""The kpgo command line. Plots, statistics and ELF take a second to load, so they are imported lazily."""

from pathlib import Path
from typing import Any

import click

from klab.cli.cache import cache
from klab.cli.command import CommandGroup
from klab.cli.options import FILE, PATH, allow_option, device_options, format_option, workload_option
from klab.core.cache import Cache
from klab.core.outputs import claim_folder, paths_among
from klab.machines.hardware import Hardware
from kpgo.cli.options import (
    kernel_options,
    profile_output_options,
    tool_options,
    training_options,
    validate_option,
    validation_options,
    virtio_option,
)
from kpgo.pipeline.request import BuildRequest, KernelRequest, TrainRequest, split_weight, validation_jobs
lazy from klab.machines.emulator import Emulator
lazy from klab.pages.write import print_page
lazy from kpgo.cli import building, training
lazy from kpgo.methods import binary, importing, merge
lazy from kpgo.pipeline.target import Target
lazy from kpgo.profile import stored
lazy from kpgo.report import profile_page
lazy from kpgo.ship.export import export
lazy from kpgo.ship.output import Built
lazy from kpgo.ship.package import make_packages

_KERNEL_HELP = "The kernel that runs: a folder from `kpgo instrument`, or a vmlinux."
_OUTPUT_FOLDER = click.Path(file_okay=False, path_type=Path)
_BUILT = click.Path(exists=True, file_okay=False, path_type=Path)
_PERCENT = click.FloatRange(0, 100)
name_option = click.option(
    "--name", default="production", show_default=True, help="What to call the workload."
)


@click.group(cls=CommandGroup)
@click.version_option(package_name="kpgo")
def main() -> None:
    """Profile a kernel, rebuild it with that profile, and validate the result."""


main.add_command(cache)


@main.command()
@training_options
@click.option("--profile", type=PATH, help="Build with this profile, and skip training.")
@validation_options
@click.option("--advise", is_flag=True, help="Also apply kadvise's fixes to the config, within --allow.")
@allow_option
@click.option(
    "--stock", type=PATH, help="Also measure this kernel: a distribution's package, an image or a folder."
)
@click.option(
    "--compiler-gain/--no-compiler-gain",
    default=True,
    help="Also build a config that was made for GCC with GCC.  [default: unless --stock is given]",
)
@click.option(
    "--dry-run", is_flag=True, help="Print the plan, with the time and disk that it needs, and stop."
)
@click.option(
    "--output",
    type=_OUTPUT_FOLDER,
    default="kpgo-out",
    show_default=True,
    help="Receives both kernels, the profile and the reports.",
)
def build(output: Path, dry_run: bool, **options: Any) -> None:
    """Build a kernel that is optimized for a workload, and compare it with the baseline."""
    request = BuildRequest(**options)
    if not (request.workloads or request.profile):
        raise click.UsageError("give --workload, or --profile")
    if request.allow and not request.advise:
        raise click.UsageError("--allow needs --advise")
    building.build(request, None if dry_run else output)


@main.command()
@click.argument("profile", type=PATH)
@training_options
@validation_options
@click.option(
    "--min-match",
    type=_PERCENT,
    default=90,
    show_default=True,
    help="The percent of the profile that must fit.",
)
@click.option(
    "--min-gain",
    type=_PERCENT,
    default=5,
    show_default=True,
    help="The percent of kernel instructions that it must save.",
)
@click.option("--output", type=_OUTPUT_FOLDER, help="Keep the kernels and the reports, as `kpgo build` does.")
def check(min_match: float, min_gain: float, output: Path | None, **options: Any) -> None:
    """Say whether a profile still fits a source, and still gains. Exits with 1 where it does not.

    Without --config, the config is the one that the profile was trained with.
    """
    building.check(BuildRequest(**options), output, min_match, min_gain)


@main.command()
@click.argument("folder", metavar="DIR", type=_BUILT)
@click.option(
    "--format",
    "formats",
    required=True,
    multiple=True,
    type=click.Choice(["deb", "rpm", "pacman"], case_sensitive=False),
    help="May be given more than once.",
)
@click.option("--source", type=PATH, help="Where the source is now.  [default: where it was]")
def package(folder: Path, formats: tuple[str, ...], source: Path | None) -> None:
    """Make image, headers and debug packages of a build's kernel, in its folder. Nothing is installed."""
    built = Built.open(folder)
    packaged = make_packages(built, list(dict.fromkeys(formats)), source, Emulator(Cache.default()))
    click.echo("".join(f"{path}\n" for path in packaged.files), nl=False)
    same = "bit for bit" if packaged.identical else "in its source and in the size of every function"
    click.echo(f"Release: {built.report.release}, the same as the validated kernel {same}")
    click.echo(f"Secure Boot: {built.report.secure_boot}")


@main.command(name="export")
@click.argument("folder", metavar="DIR", type=_BUILT)
@click.option(
    "--output", "-o", type=_OUTPUT_FOLDER, default="kpgo-export", show_default=True, help="A new folder."
)
def export_(folder: Path, output: Path) -> None:
    """Write a build's profile with what plain make needs, and recipes for Debian, Fedora and Arch."""
    click.echo(f"Export: {export(Built.open(folder), output)}")


@main.command()
@kernel_options
@click.option("--output", required=True, type=_OUTPUT_FOLDER, help="A new folder.")
def instrument(output: Path, **options: Any) -> None:
    """Build a kernel to train on your own machine. It is not installed."""
    kernel = training.instrument(KernelRequest(**options), claim_folder(output))
    click.echo(
        f"Kernel: {kernel.image}\nOnce it runs: kpgo train --kernel {kernel.folder} --seconds 60 -o FILE"
    )


@main.command()
@training_options
@device_options
@kernel_options
@click.option("--kernel", type=PATH, help=f"Train on a real machine. {_KERNEL_HELP}")
@click.option("--host", metavar="USER@HOST", help="That machine, over ssh.  [default: this one]")
@click.option("--ssh-config", type=FILE, help="In place of ~/.ssh/config.")
@click.option("--seconds", type=click.IntRange(min=1), help="For how long to watch it.")
@click.option("--command", metavar="SHELL", help="Or for as long as this runs there.")
@name_option
@profile_output_options
@click.pass_context
def train(context: click.Context, /, output: Path, force: bool, **options: Any) -> None:
    """Take a profile: of workloads in the emulator, or of all that a real machine does."""
    for_host = {name: options.pop(name) for name in training.HostRequest._fields}
    host = training.HostRequest(**for_host)
    for option in context.command.params:
        given = context.get_parameter_source(option.name or "") != click.core.ParameterSource.DEFAULT
        if given and option.name in (options if host.kernel else for_host):
            relation = "does not go with" if host.kernel else "needs"
            raise click.UsageError(f"{option.opts[0]} {relation} --kernel")
    hardware = Hardware(**{name: options.pop(name) for name in ("vcpus", "disk", "net")})
    request = TrainRequest(**options)
    claimed = stored.claim(output, [*request.files(), *paths_among(host)], force)
    if host.kernel:
        profile = training.on_host(host, host.kernel, request.timeout, output.parent)
    else:
        profile = training.in_emulator(request, hardware)
    click.echo(f"Profile: {claimed.write(stored.packed(profile))}")


@main.command(name="import")
@click.argument("recording", type=PATH)
@click.option("--kernel", type=PATH, help=f"{_KERNEL_HELP} perf's files and /proc/kpgo need it.")
@click.option(
    "--objects",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The build folder of a gcov kernel, where the tree's .gcno links lead nowhere.",
)
@click.option(
    "--same-kernel", is_flag=True, help="The recording is of --kernel, though it has nothing to show that."
)
@name_option
@profile_output_options
def import_(
    recording: Path,
    kernel: Path | None,
    objects: Path | None,
    same_kernel: bool,
    name: str,
    output: Path,
    force: bool,
) -> None:
    """Make a profile of perf.data, perf script's text, a gcov tree, .afdo, .profdata or /proc/kpgo."""
    claimed = stored.claim(output, paths_among([recording, kernel, objects]), force)
    profiled = binary.ProfiledKernel.open(kernel) if kernel else None
    profile = importing.import_profile(recording, profiled, objects, name, same_kernel)
    profile = profiled.with_own_probes(profile) if profiled else profile
    output = claimed.write(stored.packed(profile))
    click.echo(f"Profile: {output} ({len(profile.functions):,} functions, for --method {profile.method})")


@main.command(name="merge")
@click.argument("profiles", nargs=-1, required=True, metavar="PROFILE[:WEIGHT]...")
@profile_output_options
def merge_(profiles: tuple[str, ...], output: Path, force: bool) -> None:
    """Join profiles. Each gets its weight, 1 by default, however long it was trained."""
    given = [split_weight(text) for text in profiles]
    claimed = stored.claim(output, [stored.profile_at(Path(name)) for name, _ in given], force)
    merged = merge.merge([(name, stored.read_profile(Path(name)), weight) for name, weight in given])
    click.echo(f"Profile: {claimed.write(stored.packed(merged))}")


@main.command(name="show")
@click.argument("profile", type=PATH)
@click.option("--top", type=click.IntRange(min=0), default=20, show_default=True, help="Functions to list.")
@format_option()
def show_(profile: Path, top: int, output_format: str) -> None:
    """Say where a profile came from, what it covers, and which functions are hot."""
    overview = profile_page.overview(stored.read_profile(profile), top)
    print_page(profile_page.page(overview), output_format, overview)


@main.command()
@workload_option("--workload", help="Check for its programs too.")
@validate_option
@virtio_option
@tool_options
def doctor(
    workload: tuple[str, ...], untrained: tuple[str, ...], virtio: bool | None, **options: Any
) -> None:
    """Name each tool that a build would lack, with its install command."""
    target = Target.of(KernelRequest(**options))
    jobs = validation_jobs([*(split_weight(text)[0] for text in workload), *untrained])
    disk = target.virtio(virtio) is not False
    for need in target.needs(jobs, disk):
        click.echo(f"{need.title:<35} {need.locate() or 'MISSING'}")
    target.require_tools(jobs, disk)
