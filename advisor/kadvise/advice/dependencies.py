"""What Kconfig would make of a fragment, as far as the `[kconfig]` table knows. It needs no source tree."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from kadvise.advice.facts import Facts
from kadvise.evidence.model import System


class Outcome(NamedTuple):
    # Every symbol that changes: the fragment's own, and those that follow them.
    changes: dict[str, str]
    # For each symbol of the fragment that Kconfig would revert, the reason.
    refused: dict[str, str]


def known_outcome(facts: Facts, fragment: Mapping[str, str]) -> Outcome:
    """Applies only dependencies whose value the fragment changes, so the table need not fit every release."""
    changes = dict(fragment)
    before = _with_changes(facts, {})
    while True:
        after = _with_changes(facts, changes)
        following = {
            name: value
            for name, value in _following(before, after).items()
            if name not in changes and after.config.values.get(name) != value
        }
        if not following:
            return Outcome(changes, _refused(after, fragment))
        changes |= following


def _with_changes(facts: Facts, changes: Mapping[str, str]) -> Facts:
    return Facts(facts.rules, replace(facts.config, values={**facts.config.values, **changes}), System())


def _following(before: Facts, after: Facts) -> dict[str, str]:
    following: dict[str, str] = {}
    for symbol, entry in before.rules.kconfig.items():
        names = before.spellings(symbol)
        if entry.needs.evaluate(after) is False and entry.needs.evaluate(before) is not False:
            following |= dict.fromkeys(names or ([] if before.config.complete else [symbol]), "n")
        elif (
            entry.selected_by and entry.selected_by.evaluate(after) and not entry.selected_by.evaluate(before)
        ):
            following |= dict.fromkeys(names or [symbol], "y")
    return following


def _refused(after: Facts, fragment: Mapping[str, str]) -> dict[str, str]:
    refused = {}
    for name, wanted in fragment.items():
        entry = after.rules.kconfig.get(after.rules.names(name)[0])
        if entry and wanted == "n" and entry.selected_by and entry.selected_by.evaluate(after):
            selectors = sorted(symbol for symbol in entry.selected_by.symbols if after.enabled(symbol))
            refused[name] = f"{name} stays y: selected by {', '.join(selectors)}"
        elif entry and wanted != "n" and entry.needs.evaluate(after) is False:
            refused[name] = f"{name} stays n: it can be set only with {entry.needs.text}"
    return refused
