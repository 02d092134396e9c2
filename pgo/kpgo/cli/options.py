"""The options that kpgo's commands share, and what they stand for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click

from klab.cli.options import FILE, PATH, group, timeout_option, workload_option
from klab.core import progress
from klab.core.cache import Cache
from klab.core.outputs import paths_among
from klab.core.tools import BOOT_NEEDS, BUILD_NEEDS, MKE2FS, OLDEST_LLVM, Llvm, Need, option_needs, require
from klab.errors import InputError
from klab.guest.workload import Job, load_job, with_tests
from klab.kernel.config import KernelConfig, read_config
from klab.kernel.configure import SERVER_CONFIG, Configured, configure, require_x86_64, symbol_names
from klab.kernel.kbuild import Kbuild
from klab.kernel.named_files import signing_with
from klab.kernel.source import DISTRIBUTION_SOURCE, is_safe_in_makefile, open_source
from kpgo.methods.trials import VIRTIO, can_run
from kpgo.probes.listing import read_probes
from kpgo.profile.compilers import require_recent_gcc

DEFAULT_METHOD = "clang"

tool_options = group(
    click.option(
        "--method",
        type=click.Choice(["autofdo", "clang", "gcc"], case_sensitive=False),
        help=f"How to profile.  [default: the profile's, or {DEFAULT_METHOD}]",
    ),
    click.option(
        "--source",
        type=PATH,
        help=f"A kernel tree or tarball. It is only read.  [default: {DISTRIBUTION_SOURCE}]",
    ),
    click.option(
        "--config",
        type=FILE,
        help="An x86-64 kernel config. It is only read.  [default: a small server config]",
    ),
    click.option(
        "--llvm",
        type=click.IntRange(min=OLDEST_LLVM),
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


def split_weight(text: str) -> tuple[str, float]:
    """NAME or NAME:WEIGHT. A file may have a colon in its name."""
    name, colon, weight = text.rpartition(":")
    if not colon or Path(text).exists():
        return text, 1
    if not re.fullmatch(r"\d*\.?\d+", weight) or not 1e-6 <= float(weight) <= 1e6:
        raise InputError(f"{text!r} is neither a file nor a name with a weight", "write redis:3 or redis:0.5")
    return name, float(weight)


def given_files(options: dict[str, Any]) -> list[Path]:
    """What the command reads. Workloads are given as text, since they may be names."""
    workloads = [split_weight(text)[0] for text in options.get("workloads", ())]
    named = map(Path, [*workloads, *options.get("untrained", ())])
    given = paths_among(value for name, value in options.items() if name not in ("output", "profile"))
    return [*given, *filter(Path.is_file, named)]


def training_jobs(options: dict[str, Any]) -> list[tuple[Job, float]]:
    weighted = [
        (load_job(name, "training"), weight) for name, weight in map(split_weight, options["workloads"])
    ]
    weights = {job.name: weight for job, weight in weighted}
    if len(weights) < len(weighted):
        raise InputError("two workloads have the same name")
    return [(job, weights[job.name]) for job in with_tests([job for job, _ in weighted], options["tests"])]


def validation_jobs(names: Sequence[str]) -> list[Job]:
    jobs: dict[str, Job] = {}
    for job in map(load_job, names):
        jobs.setdefault(job.name, job)
    return list(jobs.values())


@dataclass(frozen=True)
class Target:
    """The kernel that was asked for, and its tools."""

    method: str
    source: Path | None
    config: KernelConfig
    base: str | None
    may_lose: frozenset[str]
    llvm: Llvm | None
    virtio: bool | None  # None is for built-in workloads only
    probes: tuple[str, ...]

    @staticmethod
    def of(options: dict[str, Any]) -> "Target":
        method = options["method"] or DEFAULT_METHOD
        config = options.get("stored_config") or read_config(options["config"] or SERVER_CONFIG)
        require_x86_64(config)
        if key := options.get("signing_key"):
            config = _signed_with(key.resolve(), config)
        virtio = options.get("virtio")
        if method == "gcc" and options["llvm"]:
            raise InputError("--method gcc does not take --llvm")
        return Target(
            method,
            options["source"],
            config,
            options.get("base")
            or (None if options["config"] or options.get("stored_config") else "tinyconfig"),
            symbol_names(options.get("allow_lost", [])),
            None if method == "gcc" else Llvm.find(options["llvm"]),
            virtio if virtio or can_run(config, VIRTIO) else False,
            tuple(sorted({probe for path in options.get("keep_probes", ()) for probe in read_probes(path)})),
        )

    @property
    def source_path(self) -> Path:
        return self.source or DISTRIBUTION_SOURCE

    def needs(self, jobs: Sequence[Job]) -> list[Need]:
        """Every tool that will be called, so that all are checked before anything is compiled."""
        needs = [
            *BUILD_NEEDS,
            Need("objdump", "binutils"),
            Need("readelf", "binutils"),
            *(self.llvm.needs() if self.llvm else []),
            *option_needs(self.config),
            *(BOOT_NEEDS if jobs else []),
            *([MKE2FS] if jobs and self.virtio is not False else []),
            *(need for job in jobs for need in job.needs()),
            *([] if self.source else [Need(str(DISTRIBUTION_SOURCE), "linux-source-6.12")]),
        ]
        return list(dict.fromkeys(needs))

    def require_tools(self, jobs: Sequence[Job]) -> None:
        require(self.needs(jobs))
        if not self.llvm:
            require_recent_gcc()

    def configure(self, needed: Sequence[str]) -> tuple[Kbuild, Configured]:
        cache = Cache.default()
        kbuild = Kbuild(open_source(self.source_path, cache), self.llvm, cache)
        configured = configure(kbuild, self.config, self.base, self.may_lose, needed)
        for change in configured.changes:
            progress.note(str(change))
        # Defaults may have turned on options that need tools of their own.
        require(option_needs(read_config(configured.path)))
        return kbuild, configured

    def configure_for_gcc(self, kbuild: Kbuild, needed: Sequence[str]) -> tuple[Kbuild, Path] | None:
        """Where the config was made for GCC and the method takes Clang."""
        if not (self.llvm and self.config.enabled("CC_IS_GCC")):
            return None
        with_gcc = replace(kbuild, llvm=None)
        # That kernel is only measured, so nothing that it loses is lost to the user.
        return with_gcc, configure(
            with_gcc, self.config, self.base, frozenset(self.config.values), needed
        ).path


def _signed_with(key: Path, config: KernelConfig) -> KernelConfig:
    if not config.enabled("MODULE_SIG"):
        raise InputError(f"{config.name} has no CONFIG_MODULE_SIG, and so no use for --signing-key")
    if not is_safe_in_makefile(key):
        raise InputError(f"Kbuild cannot take {key}: the path has a space or a special character")
    text = key.read_bytes()
    if lacking := [part for part in ("PRIVATE KEY", "CERTIFICATE") if f"{part}-----".encode() not in text]:
        raise InputError(f"{key} holds no {lacking[0].lower()} in PEM form", "put both into one file")
    return replace(config, values=config.values | signing_with(str(key), config))
