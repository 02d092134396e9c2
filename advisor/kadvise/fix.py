"""Chooses the changes that the user allows, and makes sure that together they give up nothing more."""

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from kadvise.facts import Facts
from kadvise.findings import Finding, Offer
from kadvise.report import Report
from kadvise.rules.conditions import Condition
from kadvise.rules.load import RuleSet, require_known
from kadvise.rules.model import Kind, Rule, Tradeoff
from klab.config import KernelConfig, format_config
from klab.errors import InputError

if TYPE_CHECKING:
    from kadvise.kconfig_tree import KconfigTree

CLASSES: dict[str, Tradeoff] = {"features": "feature", "hardening": "hardening", "mitigations": "mitigation"}
# One option or boot argument can switch several things off. Each kind is a route of its own.
_GUARDED: tuple[Kind, ...] = ("config", "boot")


class Step(NamedTuple):
    finding: Finding
    offer: Offer
    # The offer's settings that take effect.
    settings: dict[str, str]


@dataclass
class Fix:
    report: Report
    steps: list[Step] = field(default_factory=list)
    # Rule ids by the class of trade-off that would have to be allowed.
    not_allowed: dict[Tradeoff, list[str]] = field(default_factory=dict)
    # (rule id, reason) for all else that was left as it is.
    left: list[tuple[str, str]] = field(default_factory=list)
    # Symbols that Kconfig changes along with the fragment: (before, after). None without a source tree.
    collateral: dict[str, tuple[str, str]] | None = None
    # Rules whose defence or feature goes too, although no step is theirs.
    also_removed: list[Rule] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def steps_of(self, kind: Kind) -> list[Step]:
        return [step for step in self.steps if step.offer.kind == kind]

    def settings(self, kind: Kind) -> dict[str, str]:
        return _merged(self.steps, kind)

    @property
    def exposure(self) -> list[tuple[str, Tradeoff, str]]:
        """The defences and features that are given up: (rule id, class, description)."""
        terms = [(step.finding.rule.id, step.offer.tradeoff, step.offer.gives_up) for step in self.steps]
        terms += [(rule.id, rule.tradeoff, rule.gives_up) for rule in self.also_removed]
        return [(rule, kind, loss) for rule, kind, loss in dict.fromkeys(terms) if loss and kind != "none"]


def allowed_by(allow: Iterable[str], rules: RuleSet) -> set[str]:
    """Trade-offs and rule ids."""
    allowed = set(allow)
    require_known("class or rule", allowed, [*CLASSES, *CLASSES.values(), *rules.rules])
    return allowed | {"none", *(CLASSES[name] for name in allowed & CLASSES.keys())}


def plan_fix(report: Report, facts: Facts, allow: Iterable[str], source: Path | None) -> Fix:
    allowed = allowed_by(allow, report.rules)
    fix = Fix(report)
    for finding in report.costly:
        _choose(fix, finding, allowed)

    tree = _load_tree(source, facts) if source else None
    casualties = partial(_casualties, report, facts, tree)
    for kind in _GUARDED:
        _keep_protected(fix, fix.steps_of(kind), allowed, casualties)
    if tree:
        _keep_surviving(fix, tree, facts.config)
    fix.also_removed = [lost.rule for kind in _GUARDED for lost in casualties(fix.steps_of(kind))]
    return fix


def _choose(fix: Fix, finding: Finding, allowed: set[str]) -> None:
    rule = finding.rule.id
    if finding.waived:
        fix.left.append((rule, f"waived: {finding.waived}"))
        return
    if finding.needed:
        fix.left.append((rule, f"the workload needs this: {finding.needed}"))
    offers = [offer for offer in finding.remedies if {offer.tradeoff, rule} & allowed]
    if finding.remedies and not offers:
        # The class to name is one that would really bring a change.
        first = max(finding.remedies, key=lambda offer: offer.certain)
        fix.not_allowed.setdefault(first.tradeoff, []).append(rule)
    usable = [offer for offer in offers if offer.certain or offer.kind == "advice"]
    if offers and not usable:
        fix.left.append((rule, "the input does not say whether this kernel has the remedy"))
    for stage in dict.fromkeys(offer.stage for offer in usable):
        offer = next(offer for offer in usable if offer.stage == stage)
        if clash := _clash(fix, offer):
            fix.left.append((rule, f"a worse finding sets {clash} otherwise"))
        else:
            fix.steps.append(Step(finding, offer, dict(offer.settings)))


def _clash(fix: Fix, offer: Offer) -> str | None:
    """The name of a setting to which an earlier step gives another value."""
    taken, wanted = fix.settings(offer.kind), offer.settings
    if offer.kind == "boot":
        taken, wanted = (dict(argument.partition("=")[::2] for argument in line) for line in (taken, wanted))
        wanted = {name: wanted[name] for name in wanted.keys() - fix.report.rules.additive_parameters}
    return min((name for name, value in wanted.items() if taken.get(name, value) != value), default=None)


def _keep_protected(
    fix: Fix, steps: list[Step], allowed: set[str], casualties: Callable[[list[Step]], list[Finding]]
) -> None:
    """Drops each step that would take with it a defence or a feature that has to stay."""

    def forbidden(trial: list[Step]) -> list[str]:
        fixed = {step.finding.rule.id for step in trial}
        return [
            lost.rule.id
            for lost in casualties(trial)
            if lost.needed
            or lost.waived
            or not ({lost.rule.tradeoff, lost.rule.id} & allowed or lost.part_of in fixed)
        ]

    if not forbidden(steps):
        return
    kept: list[Step] = []
    for step in steps:
        if victims := forbidden([*kept, step]):
            fix.steps.remove(step)
            reason = f"the {step.offer.kind} change would also remove {', '.join(victims)}"
            fix.left.append((step.finding.rule.id, reason))
        else:
            kept.append(step)


def _casualties(report: Report, facts: Facts, tree: "KconfigTree | None", steps: list[Step]) -> list[Finding]:
    """The other rules whose defence or feature these steps remove."""
    config = replace(facts.config, values=facts.config.values | _outcome(tree, _merged(steps, "config")))
    system = copy(facts.system)
    if arguments := _merged(steps, "boot"):
        system.cmdline = " ".join([system.cmdline or "", *arguments])
    after = Facts(facts.rules, config, system, facts.workload, facts.traits)

    def ends(condition: Condition) -> bool:
        return bool(condition.evaluate(facts)) and condition.evaluate(after) is False

    fixed = {step.finding.rule.id for step in steps}
    return [
        finding
        for finding in report.findings
        if (rule := finding.rule).tradeoff != "none"
        and rule.id not in fixed
        and finding.state != "not-applicable"
        and (ends(rule.built) or (finding.state == "costly" and ends(rule.active)))
    ]


def _keep_surviving(fix: Fix, tree: "KconfigTree", config: KernelConfig) -> None:
    """Drops the lines that `make olddefconfig` would not keep, until every other one survives."""
    while True:
        resolution = tree.resolve(fix.settings("config"))
        failed = {line.symbol: line for line in resolution.lines if not line.holds}
        if not failed:
            break
        for step in fix.steps_of("config"):
            lines = [failed[symbol] for symbol in step.settings if symbol in failed]
            # Half of a switch from one choice to another would leave the outcome to Kconfig.
            if lines and (set(step.settings.values()) != {"n"} or len(lines) == len(step.settings)):
                fix.steps.remove(step)
            for line in lines:
                del step.settings[line.symbol]
                fix.left.append((step.finding.rule.id, f"{line.symbol} stays {line.value}: {line.reason}"))

    fix.notes += resolution.notes
    fix.collateral = {change.symbol: (change.before, change.after) for change in resolution.collateral}
    # A line whose parent goes off holds, but would vanish from the resulting config.
    for line in resolution.lines:
        if not line.written:
            fix.collateral[line.symbol] = (config.values.get(line.symbol, "n"), "n")
            for step in fix.steps_of("config"):
                step.settings.pop(line.symbol, None)


def _merged(steps: Iterable[Step], kind: Kind) -> dict[str, str]:
    return {name: value for step in steps if step.offer.kind == kind for name, value in step.settings.items()}


def _load_tree(source: Path, facts: Facts) -> "KconfigTree":
    from kadvise.kconfig_tree import KconfigTree

    if not facts.config.arch:
        raise InputError(f"{facts.config.name} does not say its architecture", hint="give it with --arch")
    return KconfigTree(source, format_config(facts.config.values), facts.config.arch)


def _outcome(tree: "KconfigTree | None", fragment: Mapping[str, str]) -> dict[str, str]:
    """Every symbol that a fragment changes, as far as can be known."""
    if not tree or not fragment:
        return dict(fragment)
    resolution = tree.resolve(fragment)
    held = {line.symbol: line.wanted for line in resolution.lines if line.holds}
    return held | {change.symbol: change.after for change in resolution.collateral}
