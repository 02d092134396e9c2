"""The page for one rule, and the reference of them all."""

from collections.abc import Iterator, Sequence

from kadvise.advice.estimate import format_range
from kadvise.advice.findings import describe_remedy
from kadvise.evidence.knobs import KNOBS
from kadvise.output import wording
from kadvise.output.wording import joined, present
from kadvise.rules.conditions import ALWAYS, Condition
from kadvise.rules.load import RuleSet
from kadvise.rules.model import Cost, Remedy, Rule
from klab.core.boot_line import parse_argument
from klab.core.grouping import grouped
from klab.pages.document import Block, Fields, Heading, Inline, Paragraph, Span, Table


def explain_page(rule: Rule, rules: RuleSet) -> Iterator[Block]:
    """In words. The reference has the conditions, for those who write rules."""
    yield from _rule_section(rule, rules, level=1, with_conditions=False)
    conditions = rules.with_definitions(rule.state_conditions)
    calls = [call for condition in conditions for call in condition.calls]

    def asked(*functions: str) -> list[str]:
        return sorted({item for name, arguments in calls if name in functions for item in arguments})

    symbols = sorted({symbol for part in rules.with_definitions([rule.built]) for symbol in part.symbols})
    listing = sorted({arguments[0] for name, arguments in calls if name == "cpu"})
    arguments = asked("boot", "booted_with", "boot_lists", "boot_value")
    yield Heading("How kadvise tells")
    yield Fields(
        [
            ("Options", joined(f"CONFIG_{symbol}" for symbol in symbols)),
            ("Boot line", joined(sorted({parse_argument(argument)[0] for argument in arguments}))),
            ("Settings", joined([*asked("sysctl"), *(f"/sys/{KNOBS.get(k, k)}" for k in asked("knob"))])),
            ("CPU", [f"its status for {names}" for names in joined(listing)]),
            ("Calls to", joined(asked("calls", "rate", "call_share"))),
            ("Samples in", joined(dict.fromkeys([*rules.watched(rule), *rule.user_functions]))),
            ("The workload", [rules.traits[trait] for trait in asked("trait")]),
        ]
    )


def index_page(rules: RuleSet) -> Iterator[Block]:
    yield Heading(f"{len(rules.rules)} rules", 1)
    yield Table(
        ["Rule", "Category", "Severity", "Trade-off", "Title"],
        [
            [rule.id, rule.category, Span(rule.severity, rule.severity), rule.tradeoff, rule.title]
            for rule in rules.rules.values()
        ],
    )


def reference_page(rules: RuleSet) -> Iterator[Block]:
    yield Heading("Rule reference", 1)
    yield Paragraph(
        f"The {len(rules.rules)} rules of kadvise. This page is generated from rules.toml by: "
        "kadvise rules --all --format markdown"
    )
    yield Fields([("Fields and conditions", [Span("rule-format.md", url="rule-format.md")])])
    categories = grouped((rule.category, rule) for rule in rules.rules.values())
    yield Table(["Category", "Rules"], [[c, ", ".join(r.id for r in held)] for c, held in categories.items()])
    for category, held in categories.items():
        yield Heading(f"Category: {category}")
        for rule in held:
            yield from _rule_section(rule, rules, level=3)
    yield Heading("Names in conditions")
    yield Table(["Name", "Condition"], [[name, Span(c.text, "code")] for name, c in rules.define.items()])
    yield Heading("CPUs")
    yield Table(
        ["--cpu", "CPU"], [[", ".join([key, *cpu.also]), cpu.title] for key, cpu in rules.cpus.items()]
    )
    yield Heading("Workload traits")
    yield Table(["Trait", "Meaning"], list(rules.traits.items()))


def _rule_section(rule: Rule, rules: RuleSet, level: int, with_conditions: bool = True) -> Iterator[Block]:
    def where(condition: Condition) -> str:
        if condition is ALWAYS or condition.text == ALWAYS.text:
            return ""
        return f", where {condition.text}" if with_conditions else ", on some systems"

    yield Heading(f"{rule.id}: {rule.title}", level)
    yield Paragraph(rule.summary)
    cases = [f"{case.severity or rule.severity}{where(case.when)}: {case.note}" for case in rule.case]
    yield Fields(
        [
            ("Severity", [Span(rule.severity, rule.severity), *cases]),
            ("Slows", joined(wording.slowed_operations(rule, rules))),
            ("Depends on", present(rule.depends_on)),
            ("Published", wording.published_figures(rule)),
            ("Cost", [_cost(cost, where(cost.when), rule, rules) for cost in rule.cost]),
            ("Emulator lacks", present(rule.emulator_lacks)),
            ("Remedies", [_remedy(remedy, where(remedy.when), rule) for remedy in rule.remedy]),
            ("Trade-off", [rule.tradeoff]),
            ("Gives up", present(rule.gives_up)),
            (
                "Subsystem",
                ["`kadvise fix` removes it only where --allow names this rule."] if rule.subsystem else [],
            ),
            ("Kept where", [need.because for need in rule.need]),
            ("Comes with", joined(rule.part_of)),
            *(_conditions(rule, rules) if with_conditions else []),
            ("Sources", wording.source_links(rule, rules)),
        ]
    )


def _conditions(rule: Rule, rules: RuleSet) -> list[tuple[str, Sequence[Inline]]]:
    names = sorted({rules.names(symbol) for condition in rule.conditions for symbol in condition.symbols})
    return [
        ("Applies", _code(rule.applies)),
        ("Built", _code(rule.built)),
        ("Active", _code(rule.active)),
        ("Affects", _code(rule.affects)),
        ("Observed", _code(rule.observed)),
        ("Other names", [f"{new}: {', '.join(former)}" for new, *former in names if former]),
        ("Functions", [Span(text, "code") for text in joined([*rule.functions, *rule.user_functions])]),
    ]


def _cost(cost: Cost, where: str, rule: Rule, rules: RuleSet) -> str:
    each = rules.operations[cost.per].title + (", for each audit rule" if cost.per_audit_rule else "")
    return (
        f"{each}: {format_range(*cost.ns)} ns{where} "
        f"({cost.basis}: {cost.derivation}) [{rule.references.index(cost.source) + 1}]"
    )


def _remedy(remedy: Remedy, where: str, rule: Rule) -> str:
    terms = rule.terms(remedy)
    own_terms = wording.loss(*terms) if terms != (rule.tradeoff, rule.gives_up) else None
    change = describe_remedy(remedy)
    return wording.remedy_text(remedy, (change.rstrip(".") if where else change) + where, own_terms)


def _code(condition: Condition | None) -> list[Inline]:
    return [Span(condition.text, "code")] if condition and condition is not ALWAYS else []
