"""The options that several of kpgo's commands share."""

from pathlib import Path

import click

from klab.cli.options import FILE, PATH, group, timeout_option, workload_option
from klab.kernel.toolchain import NEWEST_LLVM, OLDEST_LLVM
from kpgo.pipeline.request import DEFAULT_METHOD

tool_options = group(
    click.option(
        "--method",
        type=click.Choice(["autofdo", "clang", "gcc"], case_sensitive=False),
        help=f"How to profile.  [default: the profile's, or {DEFAULT_METHOD}]",
    ),
    click.option(
        "--source",
        type=PATH,
        help="A kernel tree or tarball. It is only read.  [default: the newest /usr/src/linux-source-*]",
    ),
    click.option(
        "--config",
        type=FILE,
        help="An x86-64 kernel config. It is only read.  [default: a small server config]",
    ),
    click.option(
        "--llvm",
        type=click.IntRange(OLDEST_LLVM, NEWEST_LLVM),
        metavar="RELEASE",
        help="The LLVM release to build with.  [default: the profile's, or the oldest installed]",
    ),
)
kernel_options = group(
    tool_options,
    click.option(
        "--base",
        type=click.Choice(["tinyconfig", "defconfig"]),
        help="Take --config as a fragment, and lay it over this config.",
    ),
    click.option(
        "--allow-lost", multiple=True, metavar="SYMBOL", help="Build even if this option cannot be kept."
    ),
    click.option(
        "--signing-key",
        type=FILE,
        help="A PEM key and certificate, to sign modules.  [default: the config's, or a new one]",
    ),
    click.option(
        "--keep-probes",
        multiple=True,
        type=FILE,
        help="More functions that probes must still see: names, patterns, or a host's list of its probes.",
    ),
)
training_options = group(
    workload_option(
        "--workload",
        "workloads",
        metavar="NAME[:WEIGHT]",
        help="What to train on: a workload or a TOML file.",
    ),
    click.option(
        "--test", "tests", multiple=True, metavar="NAME", help="Only these tests of lebench; * is allowed."
    ),
    timeout_option,
)
validate_option = workload_option(
    "--validate",
    "untrained",
    default=["redis", "nginx"],
    show_default=True,
    help="What must not get slower.",
)
virtio_option = click.option(
    "--virtio/--no-virtio",
    default=None,
    help="Train over virtio-net and ext4 too.  [default: built-in ones, if the config can]",
)
validation_options = group(
    validate_option,
    virtio_option,
    kernel_options,
    click.option(
        "--lto",
        type=click.Choice(["full", "thin", "none"]),
        help="What to add to a config without LTO.  [default: full for clang, thin for autofdo]",
    ),
    click.option(
        "--size-limit/--no-size-limit",
        default=True,
        show_default=True,
        help="Inline less where the code would grow by more than a tenth, as with several workloads.",
    ),
    click.option("--quick", is_flag=True, help="Skip the second round, which lays out the code by a trace."),
    click.option(
        "--seeds",
        type=click.IntRange(3, 100),
        default=5,
        show_default=True,
        help="Paired boots for each workload.",
    ),
)
profile_output_options = group(
    click.option(
        "--output",
        "-o",
        required=True,
        type=click.Path(dir_okay=False, path_type=Path),
        help="The profile to write.",
    ),
    click.option("--force", is_flag=True, help="Replace that file, if it is a profile and not an input."),
)
