"""The page for one rule, and the reference of them all."""

from collections.abc import Iterator

from kadvise.advice.estimate import format_range
from kadvise.advice.findings import describe_remedy
from kadvise.output import wording
from kadvise.output.wording import joined, present
from kadvise.rules.conditions import ALWAYS, Condition
from kadvise.rules.load import RuleSet
from kadvise.rules.model import Cost, Remedy, Rule
from klab.core.grouping import grouped
from klab.pages.document import Block, Fields, Heading, Inline, Paragraph, Span, Table


def explain_page(rule: Rule, rules: RuleSet) -> Iterator[Block]:
    yield from _rule_section(rule, rules, level=1)
    used = {name for condition in rule.conditions for name in condition.definitions}
    yield Fields([("Where", [Span(f"{name} = {rules.define[name].text}", "code") for name in sorted(used)])])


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
    yield Heading("Workload traits")
    yield Table(["Trait", "Meaning"], list(rules.traits.items()))


def _rule_section(rule: Rule, rules: RuleSet, level: int) -> Iterator[Block]:
    yield Heading(f"{rule.id}: {rule.title}", level)
    yield Paragraph(rule.summary)
    names = sorted({rules.names(symbol) for condition in rule.conditions for symbol in condition.symbols})
    cases = [f"{f'{c.severity}, ' * bool(c.severity)}where {c.when.text}: {c.note}" for c in rule.case]
    yield Fields(
        [
            ("Severity", [Span(rule.severity, rule.severity), *cases]),
            ("Slows", joined(wording.slowed_operations(rule, rules))),
            ("Depends on", present(rule.depends_on)),
            ("Published", wording.published_figures(rule)),
            ("Cost", [_cost(cost, rule, rules) for cost in rule.cost]),
            ("Emulator lacks", present(rule.emulator_lacks)),
            ("Remedies", [_remedy(remedy, rule) for remedy in rule.remedy]),
            ("Trade-off", [rule.tradeoff]),
            ("Gives up", present(rule.gives_up)),
            (
                "Subsystem",
                ["`kadvise fix` removes it only where --allow names this rule."] if rule.subsystem else [],
            ),
            ("Kept where", [need.because for need in rule.need]),
            ("Comes with", joined(rule.part_of)),
            ("Applies", _code(rule.applies)),
            ("Built", _code(rule.built)),
            ("Active", _code(rule.active)),
            ("Observed", _code(rule.observed)),
            ("Other names", [f"{new}: {', '.join(former)}" for new, *former in names if former]),
            ("Functions", [Span(text, "code") for text in joined(rule.functions)]),
            ("Sources", wording.source_links(rule, rules)),
        ]
    )


def _cost(cost: Cost, rule: Rule, rules: RuleSet) -> str:
    each = rules.operations[cost.per].title + (", for each audit rule" if cost.per_audit_rule else "")
    return (
        f"{each}: {format_range(*cost.ns)} ns{_where(cost.when)} "
        f"({cost.basis}: {cost.derivation}) [{rule.references.index(cost.source) + 1}]"
    )


def _remedy(remedy: Remedy, rule: Rule) -> str:
    terms = rule.terms(remedy)
    own_terms = wording.loss(*terms) if terms != (rule.tradeoff, rule.gives_up) else None
    return wording.remedy_text(remedy, describe_remedy(remedy) + _where(remedy.when), own_terms)


def _where(condition: Condition) -> str:
    return "" if condition is ALWAYS else f", where {condition.text}"


def _code(condition: Condition | None) -> list[Inline]:
    return [Span(condition.text, "code")] if condition and condition is not ALWAYS else []
