"""Judges one rule against one kernel."""

import shlex
from typing import Literal, get_args

from msgspec import Struct

from kadvise.advice.estimate import THRESHOLDS, Estimate, at_least, estimate_cost, severity_of, weigh
from kadvise.advice.facts import Facts
from kadvise.evidence.model import Activity
from kadvise.rules.boot import ignores_boot_loader
from kadvise.rules.model import SEVERITIES, Kind, Remedy, Rule, Severity, Stage, Tradeoff

State = Literal["costly", "unknown", "ok", "not-applicable"]
STATES: tuple[State, ...] = get_args(State)
_NOMINAL_PERCENT: dict[Severity, float] = {"high": 10, "medium": 1, "low": 0.1, "negligible": 0}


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
    # True where the running system, its log or its profile shows that the cost is paid.
    confirmed: bool = False
    # Where the finding stands among the others: see `_place`.
    leads: bool = False
    weight: float = 0

    @property
    def best_remedy(self) -> Offer | None:
        """The cheapest, unless it gives something up for a small or unknown part of the figure."""
        whole = self.estimate.percent if self.estimate else 0

        def falls_short(offer: Offer) -> bool:
            saved = offer.estimate.percent if offer.estimate else 0
            return offer.tradeoff != "none" and saved < whole / 2

        return min(self.remedies, key=falls_short, default=None)

    @property
    def saves_unknown_part(self) -> bool:
        return bool(self.best_remedy and self.best_remedy.partial and not self.best_remedy.estimate)

    @property
    def saving(self) -> Estimate | None:
        """What the best remedy saves, or else the whole cost, which is the most that it can save."""
        return (self.best_remedy and self.best_remedy.estimate) or self.estimate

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
    def rank(self) -> tuple[float, ...]:
        """Sorts findings in the order in which a user should act."""
        timed = self.estimate.modelled_seconds if self.estimate and self.has_only_a_time else None
        return (
            STATES.index(self.state),
            self.state == "costly" and not self.remedies,
            not self.leads,
            -self.weight,
            -sum(timed or ()),
            -self.estimate.percent if self.estimate and self.weight else 0,
            SEVERITIES.index(self.severity),
            self.depends_on is not None,
            self.rule.tradeoff == "mitigation" and not self.depends_on,
            not self.confirmed,
        )


def judge(rule: Rule, facts: Facts) -> Finding:
    facts.seen, facts.missing = [], []
    state, settled_by = _state(rule, facts)
    finding = Finding(rule, state, rule.severity, evidence=[*dict.fromkeys(facts.seen)], missing=[])
    if state in ("costly", "unknown") and not settled_by:
        finding.missing = [*dict.fromkeys(facts.missing)]
        finding.depends_on = rule.depends_on
    if state == "costly":
        finding.confirmed = settled_by == "system"
        _weigh(finding, facts)
        finding.needed = next((need.because for need in rule.need if need.when.evaluate(facts)), None)
        remedies = [remedy for remedy in rule.remedy if remedy.partial or not finding.needed]
        finding.remedies = [offer for remedy in remedies if (offer := _offer(finding, remedy, facts))]
        _place(finding, facts.workload)
    return finding


def _state(rule: Rule, facts: Facts) -> tuple[State, Literal["system", "cpu"] | None]:
    """The state, and what settled the question in the rule's `depends_on`."""
    if (applies := rule.applies.evaluate(facts)) is False:
        return "not-applicable", None
    facts.seen.clear()
    if (built := rule.built.evaluate(facts)) is False:
        return "ok", None
    if rule.observed and (observed := rule.observed.evaluate(facts)) is not None:
        return "costly" if observed else "ok", "system"
    active = rule.active.evaluate(facts)
    # Samples overrule the config's defaults. They do not overrule a boot line, which may be a later one.
    if (active is not False or not facts.knows_boot_line) and _is_sampled(rule, facts):
        return "costly", "system"
    affected = rule.affects.evaluate(facts) if rule.affects and active is not False and facts.cpus else None
    if active is False or affected is False:
        return "ok", None
    if applies and built and active:
        return "costly", "cpu" if affected else None
    return "unknown", None


def _is_sampled(rule: Rule, facts: Facts) -> bool:
    samples = facts.workload.samples if facts.workload else None
    if not samples or 100 * samples.share(proof := facts.rules.proof(rule)) < THRESHOLDS["low"]:
        return False
    return bool(facts.sampled(*proof))


def _place(finding: Finding, workload: Activity | None) -> None:
    """Findings that lead come before all others, and within each group the weight decides.

    The weight is the percentage of CPU time that the remedy saves, or a nominal one for a cost that is
    surely paid and has no figure.
    """
    is_sure, is_defence = not finding.depends_on, finding.rule.tradeoff == "mitigation"
    has_shares = bool(workload and (workload.cpu_seconds or workload.samples))
    if finding.estimated:
        finding.weight = finding.saving.percent if finding.saving and finding.severity != "negligible" else 0
        finding.weight /= 2 if finding.saves_unknown_part else 1  # the middle of the range from 0
    elif is_sure and has_shares:
        finding.weight = _NOMINAL_PERCENT[finding.severity]
    if is_defence and finding.weight < THRESHOLDS["medium"]:
        finding.weight = 0  # nobody should give up a mitigation for so little
    is_own = has_shares and workload is not None and workload.format != "named"
    is_shown = finding.confirmed and not is_defence
    matters = finding.weight >= THRESHOLDS["medium"] if has_shares else at_least(finding.severity, "medium")
    finding.leads = is_sure and matters and (finding.surely_high or is_own or is_shown)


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
    # A cost that is met in a handful of samples has no share, but is unlikely to be a small one.
    samples = facts.workload.samples
    if samples and samples.too_few and samples.share(rule.functions) and not at_least(severity, "medium"):
        finding.severity, finding.lowered = "medium", None


def _offer(finding: Finding, remedy: Remedy, facts: Facts) -> Offer | None:
    available = [remedy.when.evaluate(facts), *map(facts.boot_line.accepts, (remedy.boot or "").split())]
    if False in available or (remedy.boot and ignores_boot_loader(facts.config)):
        return None
    config = _config_lines(remedy.config, facts, finding.confirmed)
    if remedy.config and not (config and facts.can_rebuild):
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


def _config_lines(wanted: dict[str, str], facts: Facts, is_in_use: bool) -> dict[str, str]:
    """The settings that would change this config, under the names that it uses."""
    values = facts.config.values
    # An option that a partial config omits may be on by default, so "is not set" lines are written too.
    spell_out = not facts.config.complete and (is_in_use or any(map(facts.spellings, wanted)))
    lines: dict[str, str] = {}
    for symbol, value in wanted.items():
        # An absent symbol may appear once another line turns its parent on.
        names = facts.spellings(symbol) or ([symbol] if value != "n" or spell_out else [])
        lines |= {name: value for name in names if values.get(name) != value}
    return {} if facts.config.complete and values.keys().isdisjoint(lines) else lines
