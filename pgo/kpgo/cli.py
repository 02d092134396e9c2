"""The kpgo command line. Plots, statistics and ELF take a second to load, so commands import them."""

from pathlib import Path
from typing import Any

import click
import msgspec

from klab.cache import Cache
from klab.command import CommandGroup
from klab.errors import InputError
from klab.machines.hardware import Hardware
from klab.options import FILE, PATH, allow_option, device_options, format_option
from klab.source import NOT_SOURCE_MARK
from kpgo.options import (
    Target,
    kernel_options,
    profile_output_options,
    split_weight,
    tool_options,
    training_jobs,
    training_options,
    validate_option,
    validation_jobs,
)
from kpgo.profile import Profile

_KERNEL_HELP = "The kernel that runs: a folder from `kpgo instrument`, or a vmlinux."
name_option = click.option(
    "--name", default="production", show_default=True, help="What to call the workload."
)


@click.group(cls=CommandGroup)
@click.version_option(package_name="kpgo")
def main() -> None:
    """Profile a kernel, rebuild it with that profile, and validate the result."""


@main.command()
@training_options
@click.option("--profile", type=PATH, help="Build with this profile, and skip training.")
@validate_option
@kernel_options
@click.option(
    "--lto",
    type=click.Choice(["full", "thin", "none"]),
    help="What to add to a config without LTO.  [default: full for clang, thin for autofdo]",
)
@click.option("--quick", is_flag=True, help="Skip the second round, which lays out the code by a trace.")
@click.option("--advise", is_flag=True, help="Also apply kadvise's fixes to the config, within --allow.")
@allow_option
@click.option(
    "--seeds",
    type=click.IntRange(3, 100),
    default=5,
    show_default=True,
    help="Paired boots for each workload.",
)
@click.option(
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    default="kpgo-out",
    show_default=True,
    help="Receives both kernels, the profile and the reports.",
)
def build(**options: Any) -> None:
    """Build a kernel that is optimized for a workload, and compare it with the baseline."""
    if not (options["workloads"] or options["profile"]):
        raise click.UsageError("give --workload, or --profile")
    if options["allow"] and not options["advise"]:
        raise click.UsageError("--allow needs --advise")
    from kpgo.build import build_and_validate

    build_and_validate(options)


@main.command()
@kernel_options
@click.option(
    "--output", required=True, type=click.Path(file_okay=False, path_type=Path), help="A new folder."
)
def instrument(output: Path, **options: Any) -> None:
    """Build a kernel to train on your own machine. It is not installed."""
    if any(path.name != NOT_SOURCE_MARK for path in output.glob("*")):
        raise InputError(f"{output} is not empty", "choose another --output")
    target = Target.of(options)
    target.require_tools([])
    from kpgo import methods, training
    from kpgo.output import claim

    claim(output)
    kbuild, configured = target.configure([])
    training.training_kernel(methods.METHODS[target.method], kbuild, configured.path).copy_to(output)
    click.echo(
        f"Kernel: {output / 'bzImage'}\nOnce it runs: kpgo train --kernel {output} --seconds 60 -o FILE"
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
    for_hardware = {"kernel", "host", "ssh_config", "seconds", "command", "name"}
    for option in context.command.params:
        given = context.get_parameter_source(option.name or "") != click.core.ParameterSource.DEFAULT
        if given and option.name in options and (option.name in for_hardware) != bool(options["kernel"]):
            relation = "does not go with" if options["kernel"] else "needs"
            raise click.UsageError(f"{option.opts[0]} {relation} --kernel")
    from kpgo import stored

    stored.claim(output, force)
    stored.write_profile(
        _train_on_hardware(options, output) if options["kernel"] else _train_in_emulator(options), output
    )
    click.echo(f"Profile: {output}")


def _train_in_emulator(options: dict[str, Any]) -> Profile:
    from klab.machines.emulator import Emulator
    from kpgo import methods, training

    if not (weighted := training_jobs(options)):
        raise click.UsageError("give --workload, or --kernel")
    target, jobs = Target.of(options), [job for job, _ in weighted]
    target.require_tools(jobs)
    hardware = Hardware(options["vcpus"], disk=options["disk"], net=options["net"])
    kbuild, configured = target.configure([*hardware.options(), *(s for job in jobs for s in job.options)])
    emulator = Emulator(kbuild.cache, hardware, options["timeout"])
    return training.train(methods.METHODS[target.method], kbuild, configured.path, weighted, emulator)[0]


def _train_on_hardware(options: dict[str, Any], output: Path) -> Profile:
    from klab.machines.host import Host
    from kpgo.binary import ProfiledKernel
    from kpgo.hardware import train_on

    if bool(options["seconds"]) == bool(options["command"]):
        raise click.UsageError("give --seconds, or --command")
    host = Host(Cache.default(), options["timeout"], options["host"], options["ssh_config"])
    command = options["command"] or f"sleep {options['seconds']}"
    return train_on(host, ProfiledKernel.open(options["kernel"]), command, options["name"], output.parent)


@main.command(name="import")
@click.argument("recording", type=PATH)
@click.option("--kernel", type=PATH, help=f"{_KERNEL_HELP} perf's files and /proc/kpgo need it.")
@click.option(
    "--objects",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The build folder of a gcov kernel, where the tree's .gcno links lead nowhere.",
)
@name_option
@profile_output_options
def import_(
    recording: Path, kernel: Path | None, objects: Path | None, name: str, output: Path, force: bool
) -> None:
    """Make a profile of perf.data, perf script's text, a gcov tree, .afdo, .profdata or /proc/kpgo."""
    from kpgo import binary, importing, stored

    stored.claim(output, force)
    profile = importing.import_profile(
        recording, binary.ProfiledKernel.open(kernel) if kernel else None, objects, name
    )
    stored.write_profile(profile, output)
    click.echo(f"Profile: {output} ({len(profile.functions):,} functions, for --method {profile.method})")


@main.command(name="merge")
@click.argument("profiles", nargs=-1, required=True, metavar="PROFILE[:WEIGHT]...")
@profile_output_options
def merge_(profiles: tuple[str, ...], output: Path, force: bool) -> None:
    """Join profiles. Each gets its weight, 1 by default, however long it was trained."""
    from kpgo import merge, stored

    stored.claim(output, force)
    weighted = [
        (name, stored.read_profile(Path(name)), weight) for name, weight in map(split_weight, profiles)
    ]
    stored.write_profile(merge.merge(weighted), output)
    click.echo(f"Profile: {output}")


@main.command(name="show")
@click.argument("profile", type=PATH)
@click.option("--top", type=click.IntRange(min=0), default=20, show_default=True, help="Functions to list.")
@format_option()
def show_(profile: Path, top: int, output_format: str) -> None:
    """Say where a profile came from, what it covers, and which functions are hot."""
    from klab.pages.write import print_page
    from kpgo import show, stored

    overview = show.overview(stored.read_profile(profile), top)
    if output_format == "json":
        click.echo(msgspec.json.format(msgspec.json.encode(overview)))
    else:
        print_page(show.page(overview), output_format)


@main.command()
@click.option("--workload", multiple=True, metavar="NAME", help="Check for its programs too.")
@validate_option
@tool_options
def doctor(workload: tuple[str, ...], untrained: tuple[str, ...], **options: Any) -> None:
    """Name each tool that a build would lack, with its install command."""
    target, jobs = Target.of(options), validation_jobs([*(split_weight(w)[0] for w in workload), *untrained])
    for need in target.needs(jobs):
        click.echo(f"{need.name:<36}{need.locate() or 'MISSING'}")
    target.require_tools(jobs)
