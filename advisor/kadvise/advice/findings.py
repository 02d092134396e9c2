"""Judges one rule against one kernel."""

import shlex
from typing import Literal, get_args

from msgspec import Struct

from kadvise.advice.estimate import Estimate, at_least, estimate_cost, severity_of, weigh
from kadvise.advice.facts import Facts
from kadvise.rules.boot import ignores_boot_loader
from kadvise.rules.model import SEVERITIES, Kind, Remedy, Rule, Severity, Stage, Tradeoff

State = Literal["costly", "unknown", "ok", "not-applicable"]
STATES: tuple[State, ...] = get_args(State)


class Offer(Struct):
    """A remedy, worked out for one kernel."""

    kind: Kind
    stage: Stage
    change: str
    # Values by symbol, sysctl or path; boot arguments are keys with an empty value.
    settings: dict[str, str]
    tradeoff: Tradeoff
    gives_up: str | None
    note: str | None
    partial: bool
    # False where the input does not say whether this kernel has the remedy.
    certain: bool
    # What the remedy saves: the finding's estimate, or that of the part which a partial one removes.
    estimate: Estimate | None = None
    # The rule whose whole cost a partial remedy saves.
    worth: str | None = None
    # `brings`: rules whose cost may replace this one's. `takes`: unused features that this remedy removes
    # too.
    brings: list[str] = []
    takes: list[str] = []


class Finding(Struct):
    rule: Rule
    state: State
    severity: Severity
    # What the state rests on, and what else it would take to be sure.
    evidence: list[str]
    missing: list[str]
    depends_on: str | None = None
    note: str | None = None
    # Why the severity is below the generic one, where no estimate shows that.
    lowered: str | None = None
    needed: str | None = None
    estimate: Estimate | None = None
    remedies: list[Offer] = []
    part_of: str | None = None
    waived: str | None = None

    @property
    def estimated(self) -> bool:
        """Whether a figure for this workload, and not the rule's generic severity, gives it its rank."""
        percent = self.estimate.percent if self.estimate else 0
        # A lower bound may set the severity too. A matching `case` of the rule may raise it above the
        # estimate.
        return severity_of(percent) == self.severity if percent else self.has_only_a_time

    @property
    def has_only_a_time(self) -> bool:
        """True if the estimate is in seconds only. It ranks the finding, but the severity stays generic."""
        return bool(self.estimate and self.estimate.covers_rule and not self.estimate.percent)

    @property
    def surely_high(self) -> bool:
        return self.severity == "high" and not self.depends_on and not self.has_only_a_time

    @property
    def rank(self) -> tuple[int, bool, float, float, int, bool]:
        """Sorts the worst first: what is surely high, then estimates by size, then the rest by severity."""
        percent = seconds = 0.0
        if self.estimated and self.estimate and (self.severity != "negligible" or self.has_only_a_time):
            percent, seconds = self.estimate.percent, sum(self.estimate.modelled_seconds or ())
        return (
            STATES.index(self.state),
            not self.surely_high,
            -percent,
            -seconds,
            SEVERITIES.index(self.severity),
            self.depends_on is not None,
        )


def judge(rule: Rule, facts: Facts) -> Finding:
    facts.seen, facts.missing = [], []
    state, observed = _state(rule, facts)
    finding = Finding(rule, state, rule.severity, evidence=[*dict.fromkeys(facts.seen)], missing=[])
    if state in ("costly", "unknown") and not observed:
        finding.missing = [*dict.fromkeys(facts.missing)]
        finding.depends_on = rule.depends_on
    if state == "costly":
        _weigh(finding, facts)
        finding.needed = next((need.because for need in rule.need if need.when.evaluate(facts)), None)
        remedies = [remedy for remedy in rule.remedy if remedy.partial or not finding.needed]
        finding.remedies = [offer for remedy in remedies if (offer := _offer(finding, remedy, facts))]
    return finding


def _state(rule: Rule, facts: Facts) -> tuple[State, bool]:
    """The state, and whether the running system settled it."""
    if (applies := rule.applies.evaluate(facts)) is False:
        return "not-applicable", False
    facts.seen.clear()
    if (built := rule.built.evaluate(facts)) is False:
        return "ok", False
    if rule.observed and (observed := rule.observed.evaluate(facts)) is not None:
        return "costly" if observed else "ok", True
    if (active := rule.active.evaluate(facts)) is False:
        return "ok", False
    return "costly" if applies and built and active else "unknown", False


def _weigh(finding: Finding, facts: Facts) -> None:
    rule = finding.rule
    case = next((case for case in rule.case if case.when.evaluate(facts)), None)
    if case:
        finding.note = case.note
        finding.severity = case.severity or rule.severity
    if not facts.workload:
        return
    finding.estimate = estimate_cost(rule, facts, facts.workload)
    severity, reason = weigh(rule, finding.severity, finding.estimate, facts, facts.workload)
    if not (case and case.severity and at_least(case.severity, severity)):
        finding.severity, finding.lowered = severity, reason


def _offer(finding: Finding, remedy: Remedy, facts: Facts) -> Offer | None:
    available = [remedy.when.evaluate(facts), *map(facts.boot_line.accepts, (remedy.boot or "").split())]
    if False in available or (remedy.boot and ignores_boot_loader(facts.config)):
        return None
    config = _config_lines(remedy.config, facts)
    if remedy.config and not config:
        return None
    tradeoff, gives_up = finding.rule.terms(remedy)
    return Offer(
        kind=remedy.kind,
        stage=remedy.stage,
        change=describe_remedy(remedy, config),
        settings=config or remedy.sysctl or remedy.write or dict.fromkeys((remedy.boot or "").split(), ""),
        tradeoff=tradeoff,
        gives_up=gives_up,
        note=remedy.note,
        partial=remedy.partial,
        certain=all(available),
        estimate=_saving(finding, remedy, facts),
        worth=remedy.worth,
        brings=remedy.brings,
        takes=remedy.takes,
    )


def _saving(finding: Finding, remedy: Remedy, facts: Facts) -> Estimate | None:
    if remedy.worth and facts.workload:
        return estimate_cost(facts.rules.rules[remedy.worth], facts, facts.workload)
    return None if remedy.partial else finding.estimate


def describe_remedy(remedy: Remedy, config: dict[str, str] | None = None) -> str:
    """The change as a user would type it."""
    commands = [
        *(f"sysctl {shlex.quote(f'{name}={value}')}" for name, value in remedy.sysctl.items()),
        *(
            f"echo {shlex.quote(v)} {'| tee' if '*' in path else '>'} {path}"
            for path, v in remedy.write.items()
        ),
    ]
    options = " ".join(f"CONFIG_{symbol}={value}" for symbol, value in (config or remedy.config).items())
    return remedy.advice or remedy.boot or options or "; ".join(commands)


def _config_lines(wanted: dict[str, str], facts: Facts) -> dict[str, str]:
    """The settings that would change this config, under the names that it uses."""
    values = facts.config.values
    # An option that a partial config omits may be on by default, so "is not set" lines are written too.
    spell_out = not facts.config.complete and any(map(facts.spellings, wanted))
    lines: dict[str, str] = {}
    for symbol, value in wanted.items():
        # An absent symbol may appear once another line turns its parent on.
        names = facts.spellings(symbol) or ([symbol] if value != "n" or spell_out else [])
        lines |= {name: value for name in names if values.get(name) != value}
    return {} if facts.config.complete and values.keys().isdisjoint(lines) else lines
