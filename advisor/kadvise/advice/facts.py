"""What conditions can ask about one kernel, its system and its workload. None means "unknown"."""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from kadvise.advice.cpus import possible_cpus
from kadvise.evidence.knobs import KNOBS
from kadvise.evidence.model import Activity, Cpu, System
from kadvise.rules.boot import BootLine, command_line, ignores_boot_loader, with_arguments
from kadvise.rules.conditions import Condition
from kadvise.rules.load import RuleSet
from klab.core.versions import parse_version
from klab.kernel.config import KernelConfig
from klab.kernel.quirks import SYSCTLS_ON_BOOT_LINE

_QUOTED_LENGTH = 200
_FEWEST_CALLS = 500  # fewer may be just a program's start


@dataclass
class Facts:
    """Has a method for each function and variable that a condition may name.

    `seen` and `missing` record each question, so that a finding can show its evidence.
    """

    rules: RuleSet
    config: KernelConfig
    system: System
    workload: Activity | None = None
    traits: Collection[str] = ()
    named_cpu: str | None = None  # a key of the rules' [cpus]
    can_rebuild: bool = True
    # False where the profile may come from another kernel, which may lack a rule's functions.
    profiled_here: bool = False

    def __post_init__(self) -> None:
        config, system = self.config, self.system
        self.seen: list[str] = []
        self.missing: list[str] = []
        self.cpus, self.cpus_reason = possible_cpus(self.rules, self.named_cpu, system.cpu, self.workload)
        self._version = parse_version(config.version or "") or None
        self.boot_line = self._read_boot_line(command_line(config, system.cmdline))
        self.knows_boot_line = system.cmdline is not None or ignores_boot_loader(config)

    def set_module_parameters(self, arguments: Iterable[str]) -> None:
        """Applies writes to /sys/module/*/parameters, which override the boot line wherever it came from."""
        self.boot_line = self._read_boot_line(with_arguments(self.boot_line.text, arguments))

    def spellings(self, symbol: str) -> list[str]:
        """The names under which this config has the symbol."""
        return [name for name in self.rules.names(symbol) if name in self.config.values]

    def value(self, symbol: str) -> str | None:
        values = self.config.values
        if not (names := self.spellings(symbol)):
            if self.config.complete:
                self.seen.append(f"no CONFIG_{symbol}")
                return "n"
            self.missing.append(f"CONFIG_{symbol}")
            return None
        name = next((name for name in names if values[name] != "n"), names[0])
        self.seen.append(f"CONFIG_{name}={values[name][:_QUOTED_LENGTH]}")
        return self.config.string(name) if values[name].startswith('"') else values[name]

    def enabled(self, symbol: str) -> bool | None:
        return None if (value := self.value(symbol)) is None else value in ("y", "m")

    def disabled(self, symbol: str) -> bool | None:
        if self.config.complete and not self.spellings(symbol):
            return False
        return None if (value := self.value(symbol)) is None else value == "n"

    def defined(self, name: str) -> bool | None:
        return self.rules.define[name].evaluate(self)

    def version(self) -> tuple[int, ...] | None:
        self._report(self.config.version, "Linux ", "the kernel version (--kernel-version)")
        return self._version

    def arch(self) -> str | None:
        arch = self.config.arch or _agreed(cpu.arch for cpu in self.cpus.values())
        return self._report(arch, "architecture ", "the architecture (--arch)")

    def boot(self, *arguments: str) -> bool | None:
        return self._on_boot_line(self.boot_line.sets, arguments)

    def boot_lists(self, *arguments: str) -> bool | None:
        return self._on_boot_line(self.boot_line.lists, arguments)

    def booted_with(self, *arguments: str) -> bool | None:
        if (found := self.boot(*arguments)) is not False:
            return found
        if not self.knows_boot_line:
            self.missing.append("the boot line (--cmdline)")
            return None
        self.seen.append(f"boot line does not set {' or '.join(arguments)}")
        return False

    def boot_value(self, name: str) -> str | None:
        if (value := self.boot_line.value(name)) is not None:
            self.seen.append(f"boot line sets {name}={value[:_QUOTED_LENGTH]}")
        return value

    def sysctl(self, name: str) -> str | None:
        value = self.system.sysctls.get(name)
        if value is None and (not self._version or self._version in SYSCTLS_ON_BOOT_LINE):
            value = self.boot_value(f"sysctl.{name}") or self.boot_value(f"sysctl.{name.replace('.', '/')}")
        return self._report(value, f"{name} = ", f"{name} (--sysctl)")

    def knob(self, name: str) -> str | None:
        place = f", in /sys/{KNOBS[name]}" if name in KNOBS else ""
        options = "--sysctl" if self.system.kernel_release else "--live, --sysctl"
        return self._report(
            self.system.knobs.get(name), f"{name} is ", f"the setting {name}{place} ({options})"
        )

    def cpu(self, vulnerability: str, pattern: str) -> bool | None:
        line = self.system.vulnerabilities.get(vulnerability)
        self._report(line, f"{vulnerability}: ", f"the CPU's {vulnerability} status (--vulnerabilities)")
        return None if line is None else bool(re.search(pattern, line, re.IGNORECASE))

    def cpu_flag(self, *flags: str) -> bool | None:
        known = self.system.cpu.flags if self.system.cpu else None
        return self._answer(not known.isdisjoint(flags) if known else None, f"CPU has {flags[0]}", _LSCPU)

    def cpu_is(self, *names: str) -> bool | None:
        if (answer := _agreed(key in names for key in self.cpus)) is None:
            self.missing.append("the CPU (--cpu, --vulnerabilities)")
        else:
            self.seen.append(f"the CPU is {' or '.join(self.cpus)}")
        return answer

    def cpu_vendor(self) -> str | None:
        vendor = _agreed(cpu.vendor for cpu in self.cpus.values())
        return self._report(vendor or (self.system.cpu or Cpu()).vendor, "CPU vendor ", _LSCPU)

    def cpu_family(self) -> int | None:
        return self._report(self.system.cpu.family if self.system.cpu else None, "CPU family ", _LSCPU)

    def cpu_model(self) -> int | None:
        return self._report(self.system.cpu.model if self.system.cpu else None, "CPU model ", _LSCPU)

    def audit_rules(self) -> int | None:
        count = self.system.audit.rules_passed if self.system.audit else None
        return self._report(count, "audit rules that each syscall passes: ", "audit rules (--audit-rules)")

    def audit_enabled(self) -> int | None:
        enabled = int(self.system.audit.active) if self.system.audit else None
        return self._report(enabled, "syscall auditing enabled: ", "audit rules (--audit-rules)")

    def trait(self, *names: str) -> bool:
        declared = {*self.traits, *self.system.facts, *(self.workload.facts if self.workload else ())}
        found = [name for name in names if name in declared]
        self.seen.extend(f"workload has the trait {name}" for name in found)
        return bool(found)

    def program(self, *patterns: str) -> bool:
        programs = self.workload.programs if self.workload else []
        found = [name for name in programs if any(fnmatchcase(name, pattern) for pattern in patterns)]
        self.seen.extend(f"workload runs {name}" for name in found[:1])
        return bool(found)

    def calls(self, *syscalls: str) -> bool | None:
        made = self.workload.calls(syscalls) > 0 if self.workload and self.workload.syscalls else None
        return self._answer(made, f"workload calls {' or '.join(syscalls)}", _WORKLOAD)

    def rate(self, *syscalls: str) -> float | None:
        workload = self.workload
        rate = workload.per_cpu_second(workload.calls(syscalls)) if workload and workload.syscalls else None
        return self._report(rate, f"{'/'.join(syscalls)} calls per CPU second: ", _WORKLOAD)

    def call_share(self, *syscalls: str) -> float | None:
        workload = self.workload
        total = workload.total_calls if workload else 0
        percent = 100 * workload.calls(syscalls) / total if workload and total >= _FEWEST_CALLS else None
        return self._share(percent, f"all system calls are {' or '.join(syscalls)}", _WORKLOAD)

    def sampled_user(self, *functions: str) -> float | None:
        samples = self.workload.samples if self.workload else None
        percent = 100 * samples.user_share(functions) if samples and samples.user else None
        return self._share(
            percent, f"samples are in {', '.join(functions)}", "samples of user code (--profile)"
        )

    def sampled(self, *functions: str) -> float | None:
        samples = self.workload.samples if self.workload else None
        percent = 100 * samples.share(functions) if samples else None
        if samples and samples.too_few and percent:
            self.seen.append(f"one of a few samples is in {', '.join(functions)}")
            return percent
        return self._share(percent, f"samples are in {', '.join(functions)}", "sampled stacks (--profile)")

    def bytes_per_read(self) -> float | None:
        size = self.workload.bytes_per_read if self.workload else None
        return self._report(size, "bytes per read: ", _WORKLOAD)

    def _read_boot_line(self, text: str) -> BootLine:
        return BootLine(text, self.rules.parameters, self._holds_unrecorded, self._version)

    def _holds_unrecorded(self, condition: Condition) -> bool | None:
        """Evaluates a condition without adding to `seen` or `missing`.

        Which boot-parameter parser a kernel has is no evidence for the finding that is being judged.
        """
        trail = self.seen, self.missing
        self.seen, self.missing = [], []
        answer = condition.evaluate(self)
        self.seen, self.missing = trail
        return answer

    def _on_boot_line(self, test: Callable[[str], bool | None], arguments: tuple[str, ...]) -> bool | None:
        answer: bool | None = False
        for argument in arguments if self.boot_line.text else ():
            if found := test(argument):
                self.seen.append(f"boot line sets {argument}")
                return True
            if found is None:
                self.missing.append(f"whether this kernel takes {argument} (--kernel-version, --arch)")
                answer = None
        return answer

    def _share(self, percent: float | None, of_what: str, wanted: str) -> float | None:
        if percent is None:
            self.missing.append(wanted)
        else:
            self.seen.append(f"{percent:.{0 if percent >= 10 else 1}f}% of {of_what}")
        return percent

    def _answer(self, answer: bool | None, claim: str, wanted: str) -> bool | None:
        self._report({True: "yes", False: "no", None: None}[answer], f"{claim}: ", wanted)
        return answer

    def _report[Value](self, value: Value, label: str, wanted: str) -> Value:
        if value is None:
            self.missing.append(wanted)
        else:
            self.seen.append(f"{label}{round(value, 1) if isinstance(value, float) else value}")
        return value


def _agreed[Value](values: Iterable[Value]) -> Value | None:
    """The one value, where all are the same."""
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None


_LSCPU = "the CPU's model (lscpu, given to --vulnerabilities)"
_WORKLOAD = "a workload (--profile, --workload)"
