"""What `make olddefconfig` would make of a fragment merged into a config, and why."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import kconfiglib
from kconfiglib import AND, OR, expr_str, expr_value, split_expr

from kadvise.advice.dependencies import Outcome
from klab.core.versions import tree_version
from klab.kernel.config import parse_config
from klab.kernel.kconfig_loader import TRANSITIONAL, load_kconfig
from klab.kernel.unmet import unmet_terms

_EXAMPLES = 5


@dataclass(frozen=True)
class Line:
    symbol: str
    wanted: str
    value: str
    reason: str  # why the symbol did not get the wanted value; empty if it did
    written: bool = True  # False where the resulting config leaves the symbol out

    @property
    def holds(self) -> bool:
        return not self.reason


@dataclass(frozen=True)
class SideEffect:
    symbol: str
    before: str
    after: str


@dataclass(frozen=True)
class Resolution:
    lines: list[Line]
    collateral: list[SideEffect]


class KconfigTree:
    """A source tree with a config loaded. Symbols have no CONFIG_, and values are as in a config."""

    def __init__(self, source: Path, config: str, arch: str) -> None:
        self._config = parse_config(config, "the config")
        self._kconfig = load_kconfig(source, self._config, arch)
        self._baseline = self.values({})
        self.notes = self._differences(tree_version(source))
        self._outcomes: dict[tuple[tuple[str, str], ...], Outcome] = {}

    def values(self, fragment: Mapping[str, str]) -> dict[str, str]:
        """The whole resulting config. As with merge_config.sh, the fragment's lines come last."""
        given = {name: value for name, value in self._config.values.items() if name not in fragment}
        self._kconfig.given = given = given | dict(fragment)
        self._kconfig.unset_values()
        for name, value in given.items():
            if symbol := self._defined(name):
                _assign(symbol, value)
        return {
            symbol.name: line.partition("=")[2].rstrip("\n") if line[0] != "#" else "n"
            for symbol in self._kconfig.unique_defined_syms
            if (line := symbol.config_string) and not _is_transitional(symbol)
        }

    def resolve(self, fragment: Mapping[str, str]) -> Resolution:
        after = self.values(fragment)
        changes = (
            SideEffect(name, self._baseline.get(name, "n"), after.get(name, "n"))
            for name in sorted((self._baseline.keys() | after.keys()) - fragment.keys())
        )
        return Resolution(
            lines=[self._line(name, wanted, after) for name, wanted in fragment.items()],
            collateral=[change for change in changes if change.before != change.after],
        )

    def outcome(self, fragment: Mapping[str, str]) -> Outcome:
        if (key := tuple(fragment.items())) not in self._outcomes:
            resolution = self.resolve(fragment)
            # An option that neither the tree nor the config has is as good as off.
            lines = [x for x in resolution.lines if x.wanted != x.value or x.symbol in self._config.values]
            self._outcomes[key] = Outcome(
                {line.symbol: line.value for line in resolution.lines}
                | {change.symbol: change.after for change in resolution.collateral},
                {x.symbol: f"{x.symbol} stays {x.value}: {x.reason}" for x in lines if not x.holds},
            )
        return self._outcomes[key]

    def _defined(self, name: str) -> Any:
        symbol = self._kconfig.syms.get(name)
        return symbol if symbol is not None and symbol.nodes else None

    def _line(self, name: str, wanted: str, after: Mapping[str, str]) -> Line:
        symbol, value = self._defined(name), after.get(name, "n")
        if not symbol:
            return Line(name, wanted, value, "this tree has no such option", written=False)
        reason = "" if value == wanted else _obstacle(symbol, wanted)
        return Line(name, wanted, value, reason, written=name in after)

    def _differences(self, version: tuple[int, ...]) -> list[str]:
        notes = []
        series = ".".join(map(str, version[:2]))
        if self._config.version and not f"{self._config.version}.".startswith(f"{series}."):
            notes.append(f"The config is for Linux {self._config.version}, and the tree is {series}.")
        lost = [
            n for n in self._config.values if self._config.enabled(n) and self._baseline.get(n, "n") == "n"
        ]
        if lost:
            compiler = self._baseline.get("CC_VERSION_TEXT", "the installed compiler")
            notes.append(
                f"With this tree and {compiler}, olddefconfig alone drops {len(lost)} options "
                f"({', '.join(lost[:_EXAMPLES])}{', ...' * (len(lost) > _EXAMPLES)})."
            )
        return notes


def _assign(symbol: Any, value: str) -> None:
    if symbol.orig_type != kconfiglib.STRING:
        symbol.set_value(value)
    elif value.startswith('"'):
        symbol.set_value(kconfiglib.unescape(value[1:-1]))


def _is_transitional(symbol: Any) -> bool:
    return any(node.prompt and node.prompt[0] == TRANSITIONAL for node in symbol.nodes)


def _obstacle(symbol: Any, wanted: str) -> str:
    level = kconfiglib.STR_TO_TRI.get(wanted, 2)
    prompts = [node.prompt[1] for node in symbol.nodes if node.prompt]
    if _is_transitional(symbol):
        return "it is an old name, kept only to migrate configs"
    if symbol.user_value is None:
        return f"{wanted} is no value for an option of type {kconfiglib.TYPE_TO_STR[symbol.orig_type]}"
    if selectors := _selectors(symbol, level):
        return f"selected by {', '.join(map(_with_origin, selectors))}"
    if not prompts:
        return "it has no prompt, and follows other options"
    if symbol.visibility < max(level, 1) or (symbol.choice and not symbol.choice.visibility):
        needs = " and ".join(dict.fromkeys(map(expr_str, unmet_terms(symbol, max(level, 1)))))
        return f"it can be set only with {needs}"
    if symbol.choice and (chosen := symbol.choice.selection):
        return f"it is one of a choice, which falls on {chosen.name}"
    return f"{wanted} is outside its range"


def _selectors(symbol: Any, above: int) -> list[Any]:
    selects = (select for select in split_expr(symbol.rev_dep, OR) if expr_value(select) > above)
    return list(dict.fromkeys(split_expr(select, AND)[0] for select in selects))


def _with_origin(selector: Any) -> str:
    origins = ", ".join(origin.name for origin in _selectors(selector, 0)[:_EXAMPLES])
    return f"{selector.name} (itself selected by {origins})" if origins else str(selector.name)
