"""Chooses the changes that the user allows, and keeps only those that do just what they say."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from kadvise.advice.dependencies import known_outcome
from kadvise.advice.facts import Facts
from kadvise.advice.findings import Finding, Offer
from kadvise.advice.rehearsal import FixStep, Rehearsal, merged
from kadvise.advice.report import Report
from kadvise.rules.load import RuleSet, require_known
from kadvise.rules.model import Kind, Rule, Stage, Tradeoff
from klab.core.boot_line import parse_argument
from klab.errors import InputError
from klab.kernel.config import KernelConfig, format_config
lazy from kadvise.advice.kconfig_tree import KconfigTree

CLASSES: dict[str, Tradeoff] = {"features": "feature", "hardening": "hardening", "mitigations": "mitigation"}
# A user may apply the run-time, boot-line or rebuild changes alone, or all of them together.
_ROUTES: tuple[Stage, ...] = ("runtime", "boot", "rebuild")


@dataclass
class Fix:
    report: Report
    steps: list[FixStep] = field(default_factory=list)
    # Rule ids by the class of trade-off that would have to be allowed.
    not_allowed: dict[Tradeoff, list[str]] = field(default_factory=dict)
    # Subsystems that stay because their rule was not named.
    only_by_name: list[str] = field(default_factory=list)
    # (rule id, reason) for all else that was left as it is.
    left: list[tuple[str, str]] = field(default_factory=list)
    # Symbols that Kconfig changes along with the fragment: (before, after). None without a source tree.
    collateral: dict[str, tuple[str, str]] | None = None
    # Rules whose defence or feature is lost as a side effect of other rules' steps.
    also_removed: list[Rule] = field(default_factory=list)
    # The same, for the config fragment alone.
    removed_by_config: list[Rule] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    boot_line: str | None = None  # the one that the fix adds to, if it is known
    can_rebuild: bool = True

    def steps_of(self, kind: Kind) -> list[FixStep]:
        return [step for step in self.steps if step.offer.kind == kind]

    def settings(self, kind: Kind) -> dict[str, str]:
        return merged(self.steps, kind)

    @property
    def exposure(self) -> list[tuple[str, Tradeoff, str]]:
        """The defences and features that are given up: (rule id, class, description)."""
        terms = [(step.finding.rule.id, step.offer.tradeoff, step.offer.gives_up) for step in self.steps]
        terms += [(rule.id, rule.tradeoff, rule.gives_up) for rule in self.also_removed]
        return [(rule, kind, loss) for rule, kind, loss in dict.fromkeys(terms) if loss and kind != "none"]


def allowed_by(allow: Iterable[str], rules: RuleSet) -> set[str]:
    """The trade-off classes and rule ids that --allow permits."""
    allowed = set(allow)
    require_known("class or rule", allowed, [*CLASSES, *CLASSES.values(), *rules.rules])
    return allowed | {"none", *(CLASSES[name] for name in allowed & CLASSES.keys())}


def plan_fix(report: Report, facts: Facts, allow: Iterable[str], source: Path | None) -> Fix:
    allowed = allowed_by(allow, report.rules)
    fix = Fix(report, boot_line=facts.system.cmdline, can_rebuild=facts.can_rebuild)
    offers = [(finding, _usable_offers(fix, finding, allowed)) for finding in report.costly]
    tree = _load_tree(source, facts) if source else None
    rehearsal = Rehearsal(report, facts, tree.outcome if tree else partial(known_outcome, facts))
    chooser = _Chooser(fix, rehearsal, allowed)
    for route in (*_ROUTES, "advice"):
        choices = [
            [FixStep(finding, offer, dict(offer.settings)) for offer in usable if offer.stage == route]
            for finding, usable in offers
        ]
        if route == "advice":
            fix.steps += [steps[0] for steps in choices if steps]
        else:
            chooser.choose([steps for steps in choices if steps])
    order = [finding.rule.id for finding in report.costly]
    fix.steps.sort(key=lambda step: order.index(step.finding.rule.id))

    effects = [rehearsal.effect(steps) for steps in _ways_to_apply(fix.steps)]
    fix.also_removed = list({lost.rule.id: lost.rule for effect in effects for lost in effect.lost}.values())
    fix.removed_by_config = [lost.rule for lost in rehearsal.effect(fix.steps_of("config")).lost]
    if unchecked := sorted({rule for effect in effects for rule in effect.unchecked}):
        fix.notes.append(
            f"Not checked, as the rule does not read what its remedy sets: {', '.join(unchecked)}."
        )
    if tree:
        _add_collateral(fix, tree, facts.config)
    return fix


def _permits(allowed: set[str], rule: Rule, tradeoff: Tradeoff) -> bool:
    """A class of trade-off is not enough to remove a whole subsystem."""
    return rule.id in allowed or tradeoff == "none" or (tradeoff in allowed and not rule.subsystem)


def _usable_offers(fix: Fix, finding: Finding, allowed: set[str]) -> list[Offer]:
    """The allowed remedies for a finding, best first. If there is none, records the reason in `fix`."""
    rule = finding.rule
    if finding.waived:
        fix.left.append((rule.id, f"waived: {finding.waived}"))
        return []
    if finding.needed:
        fix.left.append((rule.id, f"the workload needs this: {finding.needed}"))
    elif not finding.remedies and not fix.can_rebuild:
        fix.left.append((rule.id, "no remedy without a rebuild"))
    offers = [offer for offer in finding.remedies if _permits(allowed, rule, offer.tradeoff)]
    if rule.subsystem and len(offers) < len(finding.remedies):
        fix.only_by_name.append(rule.id)
    elif finding.remedies and not offers:
        # Suggest the --allow class of a remedy that this kernel certainly has, if there is one.
        first = max(finding.remedies, key=lambda offer: offer.certain)
        fix.not_allowed.setdefault(first.tradeoff, []).append(rule.id)
    usable = [offer for offer in offers if offer.certain or offer.kind == "advice"]
    if offers and not usable:
        fix.left.append((rule.id, "the input does not say whether this kernel has the remedy"))

    def is_needless_substitute(offer: Offer) -> bool:
        brought = [fix.report.rules.rules[other] for other in offer.brings if offer.partial]
        return bool(brought) and all(_permits(allowed, other, other.tradeoff) for other in brought)

    return sorted(usable, key=is_needless_substitute)


def _ways_to_apply(steps: Sequence[FixStep]) -> list[list[FixStep]]:
    """Each route alone, and all together."""
    routes = [[step for step in steps if step.offer.stage == route] for route in _ROUTES]
    routes = [route for route in routes if route]
    return [*routes, [step for route in routes for step in route]] if len(routes) > 1 else routes


@dataclass
class _Chooser:
    """Adds steps to a fix if their `Rehearsal`, together with the steps chosen so far, shows no problem."""

    fix: Fix
    rehearsal: Rehearsal
    allowed: set[str]

    def choose(self, choices: Sequence[list[FixStep]]) -> None:
        """Takes at most one step of each list, for one route. The worst finding comes first."""
        while choices:
            refused = list(self._add(choices))
            if len(refused) == len(choices):
                self.fix.left += [(steps[0].finding.rule.id, reason) for steps, reason in refused]
                return
            # A step may work only after a later one, as where another option selects its symbol.
            choices = [steps for steps, _ in refused]

    def _add(self, choices: Sequence[list[FixStep]]) -> Iterator[tuple[list[FixStep], str]]:
        """Adds one step of each list, and yields the lists where none passes, with the reason.

        All are tried at once, and halved on failure, because each run of Kconfig is slow.
        """
        reason = self._try([steps[0] for steps in choices])
        if reason and len(choices) > 1:
            yield from self._add(choices[: len(choices) // 2])
            yield from self._add(choices[len(choices) // 2 :])
        elif reason and all(self._try([step]) for step in choices[0][1:]):
            yield choices[0], reason

    def _try(self, new: list[FixStep]) -> str | None:
        """Adds the steps, or says why not."""
        steps = [*self.fix.steps, *new]
        for position, step in enumerate(new, start=len(self.fix.steps)):
            if clash := _clash(merged(steps[:position], step.offer.kind), step.offer, self.fix.report.rules):
                return f"a worse finding sets {clash} otherwise"
        for way in _ways_to_apply(steps):
            if way[-1] is new[-1] and (objection := self._objection(way)):
                return objection
        self.fix.steps += new
        return None

    def _objection(self, steps: list[FixStep]) -> str | None:
        effect, last = self.rehearsal.effect(steps), steps[-1]
        change = f"the {last.offer.kind} change"
        if failure := effect.failed.get(last.finding.rule.id):
            return failure
        if effect.failed:
            return f"{change} would undo that for {', '.join(effect.failed)}"
        if victims := [lost.rule.id for lost in effect.lost if not self._may_go(lost, steps)]:
            return f"{change} would also remove {', '.join(victims)}"
        if effect.costlier:
            return f"{change} would bring the cost of {', '.join(effect.costlier)}"
        return None

    def _may_go(self, lost: Finding, steps: list[FixStep]) -> bool:
        if lost.needed or lost.waived:
            return False
        return _permits(self.allowed, lost.rule, lost.rule.tradeoff) or any(
            step.finding.rule.id in lost.rule.part_of
            or (lost.rule.id in step.offer.takes and lost.state != "costly")
            for step in steps
        )


def _clash(taken: Mapping[str, str], offer: Offer, rules: RuleSet) -> str | None:
    """The name of a setting to which an earlier step gives another value."""
    earlier, wanted = (
        dict(parse_argument(word) for word in settings if not rules.adds_up(word))
        if offer.kind == "boot"
        else settings
        for settings in (taken, offer.settings)
    )
    return min((name for name, value in wanted.items() if earlier.get(name, value) != value), default=None)


def _add_collateral(fix: Fix, tree: KconfigTree, config: KernelConfig) -> None:
    resolution = tree.resolve(fix.settings("config"))
    fix.notes += tree.notes
    fix.collateral = {change.symbol: (change.before, change.after) for change in resolution.collateral}
    # If an option's parent is turned off, the option's own line is redundant, and Kconfig would drop it.
    for line in resolution.lines:
        if not line.written:
            if config.values.get(line.symbol, "n") != "n":
                fix.collateral[line.symbol] = (config.values[line.symbol], "n")
            for step in fix.steps_of("config"):
                step.settings.pop(line.symbol, None)


def _load_tree(source: Path, facts: Facts) -> KconfigTree:
    if not facts.config.arch:
        raise InputError(f"{facts.config.name} does not say its architecture", hint="give it with --arch")
    return KconfigTree(source, format_config(facts.config.values), facts.config.arch)
