"""Reads rule files, and checks the references within and between them."""

import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import msgspec

from kadvise.rules.boot import word_for
from kadvise.rules.conditions import DEPTH_LIMIT, Condition
from kadvise.rules.model import (
    Citation,
    CpuPreset,
    Dependency,
    Operation,
    Parameter,
    Rule,
    RuleFile,
    tree_source,
)
from klab.core.boot_line import parse_argument
from klab.core.resources import RULES
from klab.core.textfile import read_text
from klab.errors import InputError, as_input_error
from klab.kernel.quirks import OPTION_NAMES

_BOOT_TESTS = ("boot", "booted_with", "boot_lists")


@dataclass
class RuleSet:
    rules: dict[str, Rule] = field(default_factory=dict)
    define: dict[str, Condition] = field(default_factory=dict)
    cpus: dict[str, CpuPreset] = field(default_factory=dict)
    traits: dict[str, str] = field(default_factory=dict)
    operations: dict[str, Operation] = field(default_factory=dict)
    sources: dict[str, Citation] = field(default_factory=dict)
    aliases: dict[str, tuple[str, ...]] = field(default_factory=dict)
    parameters: dict[str, list[Parameter]] = field(default_factory=dict)
    kconfig: dict[str, Dependency] = field(default_factory=dict)

    def names(self, symbol: str) -> tuple[str, ...]:
        """All names of a symbol, the current one first."""
        return self.aliases.get(symbol) or (symbol,)

    def with_definitions(self, conditions: Iterable[Condition]) -> list[Condition]:
        """The conditions, and every definition that they use, however indirectly."""
        found = list(conditions)
        for condition in found:
            found += [self.define[name] for name in condition.definitions if self.define[name] not in found]
        return found

    def inputs(self, rule: Rule) -> set[str]:
        """The names of the symbols, boot parameters and settings on which a rule's state depends."""
        conditions = self.with_definitions(rule.state_conditions)
        symbols = {name for part in conditions for symbol in part.symbols for name in self.names(symbol)}
        asked = (item for part in conditions for _, arguments in part.calls for item in arguments)
        return symbols | {parse_argument(item)[0] for item in asked}

    def watched(self, rule: Rule) -> list[str]:
        """The kernel functions whose samples bear on a rule."""
        return [*rule.functions, *self._sampled_by(rule)]

    def proof(self, rule: Rule) -> list[str]:
        """The functions that run only while a rule's cost is paid. None, if it judges samples itself."""
        if rule.proof is not None:
            return rule.proof
        return [] if self._sampled_by(rule) else rule.functions

    def _sampled_by(self, rule: Rule) -> list[str]:
        calls = (call for part in self.with_definitions(rule.state_conditions) for call in part.calls)
        return [name for function, arguments in calls if function == "sampled" for name in arguments]

    def adds_up(self, argument: str) -> bool:
        """Whether a boot argument stays in force beside other values of its parameter."""
        name, value = parse_argument(argument)
        return name in self._listed_parameters or any(value in p.adds for p in self.parameters.get(name, []))

    @cached_property
    def _listed_parameters(self) -> set[str]:
        conditions = [
            *self.define.values(),
            *(part for rule in self.rules.values() for part in rule.conditions),
        ]
        calls = (arguments for part in conditions for name, arguments in part.calls if name == "boot_lists")
        return {parse_argument(argument)[0] for arguments in calls for argument in arguments}

    def source(self, reference: str) -> Citation:
        return tree_source(reference) or self.sources[reference]

    def rule(self, rule_id: str) -> Rule:
        require_known("rule", [rule_id], self.rules)
        return self.rules[rule_id]


def load_rules(extra: Iterable[Path] = ()) -> RuleSet:
    """The built-in rules, then the user's files. A later entry replaces an earlier one of the same name."""
    rules = RuleSet(aliases=dict(OPTION_NAMES))
    for path in (RULES, *extra):
        file = read_toml(path, RuleFile)
        with as_input_error(f"{path}: ", InputError):
            _add(rules, file)
    return rules


def read_toml[Model](path: Path, model: type[Model]) -> Model:
    with as_input_error(f"{path} is not valid TOML: ", tomllib.TOMLDecodeError, RecursionError):
        document = tomllib.loads(read_text(path))
    with as_input_error(f"{path}: ", msgspec.ValidationError):
        return msgspec.convert(document, model, dec_hook=_condition)


def require_known(
    kind: str, names: Iterable[str], known: Iterable[str], otherwise: str | None = None
) -> None:
    """`otherwise` is the hint where no known name is close."""
    for name in names:
        if name not in known:
            close = get_close_matches(name, list(known))
            raise InputError(
                f"unknown {kind} {name!r}", f"did you mean {' or '.join(close)}?" if close else otherwise
            )


def _condition(_: type, text: object) -> Condition:
    if not isinstance(text, str):
        raise TypeError("a condition is a string")
    return Condition(text)


def _add(rules: RuleSet, file: RuleFile) -> None:
    rules.define |= file.define
    rules.kconfig |= file.kconfig
    for name, parsers in file.parameters.items():
        rules.parameters[parse_argument(name)[0]] = parsers if isinstance(parsers, list) else [parsers]
    rules.cpus |= file.cpus
    rules.traits |= file.traits
    rules.operations |= file.operations
    rules.sources |= file.sources
    for current, former in file.aliases.items():
        names = (current, *former)
        rules.aliases |= dict.fromkeys(names, names)
    added: dict[str, Rule] = {}
    for rule in file.rule:
        if added.setdefault(rule.id, rule) is not rule:
            raise InputError(f"rule {rule.id} is there twice")
    rules.rules |= added
    if file.emulated:
        require_known("rule", file.emulated.cycles, added)
        for rule in file.rule:
            rule.cost += file.emulated.costs(rule.id)

    for condition in file.define.values():
        _check_condition(rules, condition)
    _check_definition_depth(rules.define)
    _check_kernel_tables(rules)
    for rule in file.rule:
        with as_input_error(f"rule {rule.id}: ", InputError):
            _check_rule(rules, rule)


def _check_rule(rules: RuleSet, rule: Rule) -> None:
    require_known("source", (name for name in rule.references if not tree_source(name)), rules.sources)
    require_known("operation", [*rule.slows, *(cost.per for cost in rule.cost)], rules.operations)
    require_known("rule", rule.part_of, rules.rules)
    for remedy in rule.remedy:
        require_known("rule", filter(None, [remedy.worth, *remedy.brings, *remedy.takes]), rules.rules)
    for cost in rule.cost:
        if not (rules.operations[cost.per].syscalls or rules.operations[cost.per].counter):
            raise InputError(f"a cost is per {cost.per}, which no profile counts")
    for condition in rule.conditions:
        _check_condition(rules, condition)


def _check_condition(rules: RuleSet, condition: Condition) -> None:
    require_known("name", condition.definitions, rules.define)
    for function, arguments in condition.calls:
        if function == "trait":
            require_known("trait", arguments, rules.traits)
        if function == "cpu_is":
            require_known("CPU", arguments, rules.cpus)
        for name, value in map(parse_argument, arguments if function in _BOOT_TESTS else ()):
            parsers = rules.parameters.get(name)
            if parsers and value and all(word_for(parser, value) is None for parser in parsers):
                raise InputError(f"[parameters] gives {name} no value {value!r}")


def _check_kernel_tables(rules: RuleSet) -> None:
    """[parameters] and [kconfig] describe the built kernel, so they may not call boot() or the like."""
    conditions = [parser.when for parsers in rules.parameters.values() for parser in parsers]
    conditions += [
        part for entry in rules.kconfig.values() for part in (entry.needs, entry.selected_by) if part
    ]
    for condition in conditions:
        require_known("name", condition.definitions, rules.define)
    for condition in rules.with_definitions(conditions):
        if condition.calls:
            raise InputError(f"[parameters] and [kconfig] cannot use `{condition.calls[0][0]}`")


def _check_definition_depth(define: dict[str, Condition]) -> None:
    depth: dict[str, int] = {}
    try:
        for name in TopologicalSorter(
            {name: used.definitions for name, used in define.items()}
        ).static_order():
            depth[name] = 1 + max((depth[used] for used in define[name].definitions), default=0)
    except CycleError as error:
        raise InputError(f"definitions refer to each other: {' -> '.join(error.args[1])}") from error
    if max(depth.values(), default=0) > DEPTH_LIMIT:
        raise InputError(f"definitions nest deeper than the limit of {DEPTH_LIMIT}")
