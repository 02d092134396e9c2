"""The options that say what to run, where, and how to build. klab and `kadvise verify` share them."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

from klab.core.boot_line import boot_words
from klab.core.textfile import read_text
from klab.errors import InputError
from klab.machines.hardware import DEFAULT_TIMEOUT_SECONDS, MOST_VCPUS, Hardware
lazy from klab.analysis.bench import Bench
lazy from klab.core.cache import Cache
lazy from klab.guest.subject import Subject, sysctl_path
lazy from klab.guest.workload import command_job, load_job, with_tests, workload_names
lazy from klab.kernel.builder import Builder
lazy from klab.kernel.configure import symbol_names
lazy from klab.machines.base import Machine
lazy from klab.machines.emulator import Emulator
lazy from klab.machines.host import Host
lazy from klab.machines.kexec import KexecHost
lazy from klab.machines.kvm import Kvm, require_kvm

Command = Callable[..., None]
Decorator = Callable[[Command], Command]

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
PATH = click.Path(exists=True, path_type=Path)


def group(*options: Decorator) -> Decorator:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def complete_workload(context: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    names = [CompletionItem(name) for name in workload_names() if name.startswith(typed)]
    return names or [CompletionItem(typed, type="file")]


def workload_option(*names: str, metavar: str = "NAME", **settings: Any) -> Decorator:
    return click.option(*names, multiple=True, metavar=metavar, shell_complete=complete_workload, **settings)


def format_option(*extra: str) -> Decorator:
    choices = click.Choice(["text", "json", "markdown", "html", *extra], case_sensitive=False)
    return click.option("--format", "output_format", type=choices, default="text", show_default=True)


workload_options = group(
    workload_option("--workload", "workloads", help="A built-in workload, or a TOML file."),
    click.option(
        "--test", "tests", multiple=True, metavar="NAME", help="Only these tests of lebench; * is allowed."
    ),
    click.option("--command", metavar="SHELL", help="Your own command, as the workload."),
    click.option("--carry", multiple=True, metavar="PATH", help="A file or folder that --command needs."),
)
device_options = group(
    click.option("--vcpus", type=click.IntRange(1, MOST_VCPUS), default=1, show_default=True),
    click.option("--disk", is_flag=True, help="Work on ext4, on a virtio disk."),
    click.option("--net", is_flag=True, help="Send the load from the host, over virtio-net."),
)
build_options = group(
    click.option(
        "--source",
        type=PATH,
        help="The tree or tarball to build.  [default: the newest /usr/src/linux-source-*]",
    ),
    click.option(
        "--base", type=click.Choice(["tinyconfig", "defconfig"]), help="What a fragment is laid over."
    ),
    click.option("--compiler", type=click.Choice(["gcc", "clang"]), help="[default: the config's, or gcc]"),
    click.option("--llvm", type=click.IntRange(min=11), metavar="RELEASE", help="Build with this Clang."),
    click.option(
        "--allow-lost", multiple=True, metavar="SYMBOL", help="Build even if this option cannot be kept."
    ),
)
timeout_option = click.option(
    "--timeout",
    type=click.FloatRange(min=1),
    default=DEFAULT_TIMEOUT_SECONDS,
    show_default=True,
    help="Seconds after which a run counts as hung.",
)

bench_options = group(
    workload_options,
    click.option(
        "--seeds", type=click.IntRange(1, 1000), help="Boots of each kernel.  [default: 5; 10 if noisy]"
    ),
    click.option(
        "--machine",
        type=click.Choice(["emulator", "kvm", "local", "ssh"]),
        help="[default: emulator; ssh with --host]",
    ),
    device_options,
    click.option("--memory", type=click.IntRange(min=128), default=Hardware.memory_mib, metavar="MIB"),
    click.option("--data-cache", is_flag=True, help="Simulate a data cache and a TLB too, which is slower."),
    click.option("--host", metavar="USER@HOST", help="Measure there, over ssh."),
    click.option("--ssh-config", type=FILE, help="In place of ~/.ssh/config."),
    click.option("--kexec", is_flag=True, help="Allow klab to reboot the host into each kernel."),
    timeout_option,
    build_options,
)


def setup_options(side: str = "") -> Decorator:
    """--boot, --sysctl and --audit-rules. With `side` "a" or "b", they apply to that kernel only."""
    suffix, whose = (f"-{side}", f"{side.upper()}'s") if side else ("", "every kernel's")
    cgroup_option = click.option("--cgroup", is_flag=True, help="Run in a memory cgroup, as a service does.")
    return group(
        click.option(
            f"--boot{suffix}", multiple=True, metavar="ARGUMENTS", help=f"Add to {whose} boot line."
        ),
        click.option(
            f"--sysctl{suffix}",
            multiple=True,
            metavar="NAME=VALUE",
            help=f"Set {whose} sysctl, or a file in /sys.",
        ),
        click.option(f"--audit-rules{suffix}", type=FILE, help=f"Load {whose} audit rules from this file."),
        *([] if side else [cgroup_option]),
    )


def setup_from(options: dict[str, Any], side: str = "") -> Subject:
    keys = ["", f"_{side}"] if side else [""]
    lines = [line for key in keys for line in options[f"boot{key}"]]
    rules = [read_text(path) for key in keys if (path := options[f"audit_rules{key}"])]
    settings = dict(_setting(text) for key in keys for text in options[f"sysctl{key}"])
    return Subject(
        "",
        None,
        tuple(boot_words(" ".join(lines))),
        settings,
        "\n".join(rules),
        options["cgroup"],
    )


def _setting(text: str) -> tuple[str, str]:
    name, equals, value = map(str.strip, text.partition("="))
    path = name if name.startswith("/") else sysctl_path(name)
    if not (name and equals) or ".." in path or not path.startswith(("/proc/sys/", "/sys/")):
        raise InputError(f"{text!r} is not a setting", "write vm.swappiness=10, or /sys/PATH=VALUE")
    return path, value


def builder_from(options: dict[str, Any], needed: Sequence[str]) -> Builder:
    how = options["source"], options["base"], options["compiler"], options["llvm"]
    return Builder(Cache.default(), *how, symbol_names(options["allow_lost"]), tuple(dict.fromkeys(needed)))


def bench_from(options: dict[str, Any]) -> Bench:
    jobs = [load_job(name) for name in options["workloads"]]
    if options["command"] is not None:
        jobs.append(command_job(options["command"], options["carry"]))
    elif options["carry"]:
        raise InputError("--carry is for --command", "a TOML file has `carry` of its own")
    if len({job.name for job in jobs}) < len(jobs):
        raise InputError("two workloads have the same name")
    names = Counter(name for job in jobs for name in job.measurement_names)
    if repeated := [name for name, count in names.items() if count > 1]:
        raise InputError(f"two workloads or tests are named {repeated[0]}, so their figures would be mixed")
    hardware = Hardware(options["vcpus"], options["memory"], options["disk"], options["net"])
    needed = [*hardware.options(), *(symbol for job in jobs for symbol in job.options)]
    needed += ["CGROUPS"] if options["cgroup"] else []
    needed += ["AUDIT" for name, path in options.items() if name.startswith("audit_rules") and path]
    builder = builder_from(options, needed)
    machine = _machine(options, hardware, builder.cache)
    seeds = options["seeds"] or (5 if machine.repeatable else 10)
    return Bench(machine, with_tests(jobs, options["tests"]), seeds, builder, options.get("config"))


def _machine(options: dict[str, Any], hardware: Hardware, cache: Cache) -> Machine:
    name, timeout = options["machine"] or ("ssh" if options["host"] else "emulator"), options["timeout"]
    misfits = {
        "--host": (options["host"] is None) == (name == "ssh"),
        "--kexec": options["kexec"] and name != "ssh",
        "--data-cache": options["data_cache"] and name != "emulator",
        "--vcpus, --memory, --disk or --net": hardware != Hardware() and name in ("local", "ssh"),
    }
    if wrong := next((option for option, misfit in misfits.items() if misfit), None):
        needs = "needs" if wrong == "--host" and name == "ssh" else "does not take"
        raise InputError(f"--machine {name} {needs} {wrong}")
    if name == "emulator":
        return Emulator(cache, hardware, timeout, options["data_cache"])
    if name == "kvm":
        require_kvm()
        return Kvm(cache, hardware, timeout)
    return (KexecHost if options["kexec"] else Host)(cache, timeout, options["host"], options["ssh_config"])


allow_option = click.option(
    "--allow",
    metavar="LIST",
    multiple=True,
    callback=lambda context, option, lists: ",".join(lists).lower().replace(",", " ").split(),
    help="What may be given up: features, hardening, mitigations, or rule ids, separated by commas.",
)
