"""Workloads: data in profiles/NAME/workload.toml, the user's own file, or a command."""

import fnmatch
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec.structs import replace

from klab.core.resources import PROFILES
from klab.core.textfile import MIB, read_text
from klab.core.tools import find_program
from klab.errors import InputError, as_input_error
from klab.guest.roots import HostRoot, Root

LoadName = Literal["training", "validation"]
Name = Annotated[str, msgspec.Meta(pattern=r"\A\w[\w.+-]*\Z")]
GuestPath = Annotated[str, msgspec.Meta(pattern=r"\A(/(?!\.\.?(/|\Z))[^/\n\x00]+)+\Z")]

# Some systems have these as programs too, and running those would add a fork and an exec.
_SHELL_BUILTIN = re.compile(
    r"\[|alias|cd|command|echo|false|getopts|hash|jobs|kill|printf|pwd|read|test|true|type|ulimit|umask|wait"
)


class Load(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Shell text for the guest. Only `run` is measured."""

    run: str
    description: str = ""
    warm_up: str = ""
    units: Annotated[int, msgspec.Meta(gt=0)] = 1
    expect: list[str] = []
    take_turns: bool = False

    def __post_init__(self) -> None:
        _require_patterns(self.expect)

    def unmet_expectations(self, output: str) -> list[str]:
        return [pattern for pattern in self.expect if not re.search(pattern, output, re.MULTILINE)]


class Workload(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """docs/workloads.md says what each field means."""

    schema: Literal[1]
    name: Name
    loads: Annotated[dict[LoadName, Load], msgspec.Meta(min_length=1)]
    unit: str = "run"
    programs: dict[str, str] = {}  # program -> Debian package
    sources: list[str] = []
    carry: list[str] = []
    files: dict[GuestPath, str] = {}
    options: list[Name] = []
    modules: dict[Name, Name] = {}  # option -> the module to load if it is set to m
    prepare: str = ""
    setup: str = ""
    start: str = ""
    on_disk: str = ""
    port: Annotated[int, msgspec.Meta(gt=0, lt=65536)] | None = None
    statistics: str = ""
    tail_latency: str = ""
    tests: list[Name] = []

    def __post_init__(self) -> None:
        _require_patterns([self.tail_latency])
        if self.tail_latency and re.compile(self.tail_latency).groups != 1:
            raise ValueError("`tail_latency` needs one group, around the milliseconds")


@dataclass(frozen=True)
class Job:
    """A workload under one of its loads."""

    workload: Workload
    load: Load
    folder: Path  # what the workload's relative paths start from

    @property
    def name(self) -> str:
        return self.workload.name

    @property
    def built_in(self) -> bool:
        return self.folder.parent == PROFILES.resolve()

    @property
    def measurement_names(self) -> list[str]:
        return self.workload.tests or [self.name]

    @property
    def options(self) -> dict[str, str]:
        """Each option that the workload needs, with its module where it names one."""
        return dict.fromkeys(self.workload.options, "") | self.workload.modules

    def describe_load(self, disk: bool) -> str:
        kept = ", kept on the disk" if disk and self.workload.on_disk else ""
        return (self.load.description or self.load.run) + kept

    @property
    def root(self) -> Root:
        return HostRoot(self.name, self.folder, self.workload.programs, self.workload.carry)

    @property
    def kind(self) -> Literal["microbenchmark", "server", "alone"]:
        return "microbenchmark" if self.workload.tests else "server" if self.workload.start else "alone"


def _require_patterns(patterns: list[str]) -> None:
    for pattern in patterns:
        try:
            re.compile(pattern)
        except re.error as error:
            raise ValueError(f"{pattern!r} is not a regular expression: {error}") from error


def workload_names() -> list[str]:
    return sorted(path.parent.name for path in PROFILES.glob("*/workload.toml"))


def load_job(name: str, load: LoadName = "validation") -> Job:
    """Loads a built-in workload or a TOML file. A workload with only one load ignores `load`."""
    if name.lower() in workload_names():
        path = PROFILES / name.lower() / "workload.toml"
    elif not (path := Path(name)).is_file():
        raise InputError(
            f"there is no workload named {name!r}",
            f"choose from {', '.join(workload_names())}, or name a TOML file",
        )
    with as_input_error(f"{path} is not a workload: ", msgspec.DecodeError, RecursionError):
        workload = msgspec.toml.decode(read_text(path, MIB), type=Workload)
    return Job(
        workload, workload.loads.get(load) or next(iter(workload.loads.values())), path.parent.resolve()
    )


def command_job(command: str, carry: Sequence[str]) -> Job:
    """A job for --command. Each program that the shell command names is copied into the guest."""
    with as_input_error("--command cannot be read: ", ValueError):
        words = list(_shell_words(command))
    programs = {word: "" for word in words if not _SHELL_BUILTIN.fullmatch(word) and find_program(word)}
    if not words:
        raise InputError("--command is empty")
    load = Load(run=f"set -o pipefail\n{command}", description=command)
    workload = Workload(1, "command", {"validation": load}, programs=programs, carry=list(carry))
    return Job(workload, load, Path.cwd())


def _shell_words(command: str) -> shlex.shlex:
    words = shlex.shlex(command.strip().replace("\n", " ; "), posix=True, punctuation_chars=True)
    words.whitespace_split = True
    return words


def with_tests(jobs: Sequence[Job], patterns: Sequence[str]) -> list[Job]:
    """Narrows each microbenchmark to the tests that match, and leaves out one that has none."""
    known = [test for job in jobs for test in job.workload.tests]
    wanted = set(known) if not patterns else set()
    for pattern in patterns:
        if not (matching := fnmatch.filter(known, pattern.lower())):
            hint = f"choose from {', '.join(known)}" if known else "--test is for --workload lebench"
            raise InputError(f"there is no test named {pattern!r}", hint)
        wanted.update(matching)
    return [
        Job(replace(job.workload, tests=tests), job.load, job.folder)
        for job in jobs
        if (tests := [test for test in job.workload.tests if test in wanted]) or not job.workload.tests
    ]
