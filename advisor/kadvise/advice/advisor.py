"""Joins the rules with the user's files."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

from kadvise.advice.cpus import named_cpu
from kadvise.advice.facts import Facts
from kadvise.advice.report import Report, assess
from kadvise.advice.waivers import Waiver, read_waivers
from kadvise.evidence.merge import beside_own, merge_systems, merge_workloads
from kadvise.evidence.model import Activity, System
from kadvise.evidence.stored import is_recording, named_workload, read_recording
from kadvise.rules.load import load_rules, require_known
from klab.core.versions import dotted, parse_version
from klab.errors import InputError
from klab.kernel.config import ARCH_OF_NAME, KernelConfig, parse_config, read_config
lazy from kadvise.advice.fix import Fix, plan_fix
lazy from kadvise.evidence import system
lazy from kadvise.evidence.live import read_live_system
lazy from kadvise.evidence.profiles import read_profile

File = str | PathLike[str]


class Advisor:
    """Reads the rules and the evidence once, for any number of configs. Raises InputError for bad input."""

    def __init__(
        self,
        *,
        workload: str | None = None,
        profiles: Iterable[File] = (),
        traits: Iterable[str] = (),
        systems: Iterable[File] = (),
        cpu: str | None = None,
        cmdline: File | None = None,
        vulnerabilities: File | None = None,
        sysctls: Iterable[File] = (),
        audit_rules: File | None = None,
        live: bool = False,
        kernel_version: str | None = None,
        arch: str | None = None,
        rule_files: Iterable[File] = (),
        waivers: File | None = None,
        no_rebuild: bool = False,
    ) -> None:
        if kernel_version is not None and not parse_version(kernel_version):
            raise InputError(f"{kernel_version!r} is not a kernel version", hint="write it as 6.12 or 6.12.3")
        require_known("architecture", filter(None, [arch]), ARCH_OF_NAME)
        self.rules = load_rules(map(Path, rule_files))
        self._traits = list(traits)
        require_known("trait", self._traits, self.rules.traits)
        self._version = _release_number(kernel_version)
        self._arch = ARCH_OF_NAME.get(arch or "")
        self._waivers = read_waivers(Path(waivers), self.rules) if waivers else []
        self._named = named_workload(workload) if workload else None
        self._profiles = list(profiles)
        self._workloads: list[Activity] | None = None
        self._cpu = named_cpu(self.rules, cpu) if cpu else None
        self._arch_of_cpu = self.rules.cpus[self._cpu].arch if self._cpu else None
        self._rebuild = not no_rebuild
        systems, sysctls = list(systems), list(sysctls)
        files = [*systems, *self._profiles, cmdline, vulnerabilities, *sysctls, audit_rules]
        self._name = "running kernel" if live else str(next(filter(None, files), ""))
        self._given = _read_system(systems, cmdline, vulnerabilities, sysctls, audit_rules)
        self._running = read_live_system() if live else System()
        self._live = live

    def check(self, config: File | KernelConfig | None = None, booted: System | None = None) -> Report:
        """Takes a config or a recording; with None, the evidence has the config, or it is unknown."""
        return assess(self._facts(config, booted), self._waivers)

    def fix(
        self,
        config: File | KernelConfig | None = None,
        allow: Iterable[str] = (),
        source: File | None = None,
        keep: Mapping[str, str] | None = None,
    ) -> Fix:
        """`allow` holds classes of trade-off and rule ids; `source` is the kernel tree to resolve against.

        `keep` gives a reason by rule id, and protects those rules as a waiver does.
        """
        require_known("rule", keep or (), self.rules.rules)
        waivers = [*self._waivers, *(Waiver(rule, reason) for rule, reason in (keep or {}).items())]
        facts = self._facts(config)
        return plan_fix(assess(facts, waivers), facts, allow, Path(source) if source else None)

    def _facts(self, given: File | KernelConfig | None, booted: System | None = None) -> Facts:
        system, recorded, config = booted or self._running, [], None
        if isinstance(given, KernelConfig):
            config = given
        elif given is None:
            if not (self._live or self._given or self._profiles):
                raise InputError(
                    "no config was given",
                    "name one, or a profile or a sosreport, or use --live for this system",
                )
        elif is_recording(Path(given)):
            recording = read_recording(Path(given))
            system, recorded = recording.system, [recording.workload]
        else:
            config = read_config(Path(given))
        system = merge_systems([system, *self._given])
        profiled_here = config is None
        config = config or _config_of(system, self._name if given is None else str(given))
        config = replace(
            config,
            version=self._version or config.version or _release_number(system.kernel_release),
            arch=self._arch or config.arch or ARCH_OF_NAME.get(system.machine or "") or self._arch_of_cpu,
        )
        if self._cpu and config.arch != self._arch_of_cpu:
            raise InputError(
                f"{config.name} is for {config.arch}, and --cpu {self._cpu} is {self._arch_of_cpu}"
            )
        if self._workloads is None:
            # Profiles are read only now, because naming syscall numbers needs the config's architecture.
            self._workloads = read_profiles(self._profiles, config.arch)
        workloads = [*recorded, *self._workloads]
        if self._named:
            workloads.insert(0, beside_own(self._named, workloads))
        workload = merge_workloads(workloads) if workloads else None
        return Facts(
            self.rules, config, system, workload, self._traits, self._cpu, self._rebuild, profiled_here
        )


def read_profiles(paths: Sequence[File], arch: str | None) -> list[Activity]:
    return [read_profile(Path(path), arch) for path in paths]


def _read_system(
    systems: list[File],
    cmdline: File | None,
    vulnerabilities: File | None,
    sysctls: list[File],
    audit_rules: File | None,
) -> list[System]:
    if not (systems or cmdline or vulnerabilities or sysctls or audit_rules):
        return []
    readers = [
        *((system.read_system, path) for path in systems),
        (system.read_cmdline, cmdline),
        (system.read_vulnerabilities, vulnerabilities),
        (system.read_audit_rules, audit_rules),
        *((system.read_sysctls, path) for path in sysctls),
    ]
    return [read(Path(path)) for read, path in readers if path]


def _config_of(system: System, name: str) -> KernelConfig:
    return parse_config(system.config, name) if system.config else KernelConfig({}, name=name)


def _release_number(release: str | None) -> str | None:
    return dotted(parse_version(release or "")) or None
