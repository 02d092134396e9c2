"""All findings for one kernel, worst first."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from kadvise.advice.actions import Action, choose_actions
from kadvise.advice.estimate import at_least
from kadvise.advice.facts import Facts
from kadvise.advice.findings import Finding, judge
from kadvise.advice.waivers import Waiver
from kadvise.evidence.model import Activity
from kadvise.rules.boot import ignores_boot_loader
from kadvise.rules.load import RuleSet, require_known
from kadvise.rules.model import Severity
lazy from kadvise.advice.breakdown import Breakdown, break_down

# Below this share of CPU time in the kernel, the report says that there is little to win.
SMALL_KERNEL_SHARE = 0.05
_LONGEST_QUOTE = 300
_UNKNOWN_CPU = (
    "The CPU is not known, so the mitigations for all CPUs are listed; no CPU pays for them all. "
    "Give --cpu, --vulnerabilities or --live to see which yours does."
)


@dataclass(frozen=True)
class Report:
    name: str
    version: str | None
    arch: str | None
    findings: list[Finding]
    notes: list[str]
    workload: Activity | None
    rules: RuleSet

    @property
    def costly(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.state == "costly"]

    @cached_property
    def actions(self) -> list[Action]:
        return choose_actions(self.failures(), self.workload)

    @cached_property
    def breakdown(self) -> Breakdown | None:
        return break_down(self.workload, self.costly, self.rules) if self.workload else None

    def finding(self, rule_id: str) -> Finding:
        by_rule = {finding.rule.id: finding for finding in self.findings}
        require_known("rule", [rule_id], by_rule)
        return by_rule[rule_id]

    def failures(self, level: Severity = "negligible") -> list[Finding]:
        """The costly findings of this severity or worse that have no waiver."""
        return [found for found in self.costly if at_least(found.severity, level) and not found.waived]


def assess(facts: Facts, waivers: Iterable[Waiver] = ()) -> Report:
    config = facts.config
    findings = sorted((judge(rule, facts) for rule in facts.rules.rules.values()), key=lambda f: f.rank)
    costly = {finding.rule.id: finding for finding in findings if finding.state == "costly"}
    for finding in costly.values():
        finding.part_of = next((whole for whole in finding.rule.part_of if whole in costly), None)

    notes = [*_workload_notes(facts.workload), *_config_notes(facts), *facts.system.notes]
    if facts.cpus and not facts.system.vulnerabilities:
        titles = " or ".join(cpu.title for cpu in facts.cpus.values())
        notes.append(f"The CPU is taken to be {titles}, {facts.cpus_reason}.")
    elif not facts.system.vulnerabilities and any(
        finding.depends_on and finding.rule.tradeoff == "mitigation" for finding in costly.values()
    ):
        notes.append(_UNKNOWN_CPU)
    for waiver in waivers:
        if waiver.rule in costly and waiver.covers(config.name):
            if waiver.expired:
                notes.append(f"The waiver for {waiver.rule} expired on {waiver.expires}.")
            else:
                costly[waiver.rule].waived = waiver.reason
    return Report(config.name, config.version, config.arch, findings, notes, facts.workload, facts.rules)


def _workload_notes(workload: Activity | None) -> list[str]:
    if not workload:
        return ["The ranking is generic. Give --workload or --profile to rank by what a workload pays."]
    notes = []
    share = workload.kernel_share
    if (
        share is not None
        and share < SMALL_KERNEL_SHARE
        and not (workload.samples and workload.samples.partial)
    ):
        amount = f"only {share:.1%}" if share >= 0.001 else "under 0.1%"
        notes.append(f"There is little to win: the kernel has {amount} of this workload's CPU time.")
    if not workload.syscalls:
        notes.append(
            "The profile has no syscall counts, so what each syscall pays is not estimated. "
            "Add `strace -c` or `perf trace -s` of the same work."
        )
    elif not workload.cpu_seconds:
        notes.append(
            "The profile counts syscalls but not CPU time, so estimates are times and not shares, "
            "and severities are generic. Add `perf stat` of the same run."
        )
    return notes + workload.notes


def _config_notes(facts: Facts) -> list[str]:
    notes = []
    if not facts.config.values:
        notes.append(
            "The config is unknown, so only what the evidence shows is judged. Name one to see more."
        )
    elif not facts.config.complete:
        notes.append(
            "This is not a whole config, so an option that it leaves out is unknown, not off. "
            "`make olddefconfig` fills it in."
        )
    if ignored := facts.boot_line.ignored():
        notes.append(
            f"This kernel does not act on these boot arguments: {' '.join(ignored)[:_LONGEST_QUOTE]}"
        )
    if ignores_boot_loader(facts.config):
        notes.append("This kernel ignores the boot loader's arguments, so no boot-line remedy is offered.")
    return notes
