"""Applies a fix to the config, the boot line and the settings, and runs the rules again on the result."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import msgspec

from kadvise.advice.dependencies import Outcome
from kadvise.advice.facts import Facts
from kadvise.advice.findings import Finding, Offer
from kadvise.advice.report import Report
from kadvise.evidence.knobs import KNOBS
from kadvise.rules.boot import with_arguments
from kadvise.rules.model import Kind, Rule
from klab.core.boot_line import parse_argument

_MODULE_PARAMETER = re.compile(r"/sys/module/(\w+)/parameters/(\w+)")
_CERTAINTY = {False: 0, None: 1, True: 2}
_KNOB_OF_PATH = {f"/sys/{path}": name for name, path in KNOBS.items()}


class FixStep(NamedTuple):
    finding: Finding
    offer: Offer
    # The offer's settings that take effect.
    settings: dict[str, str]


def merged(steps: Iterable[FixStep], kind: Kind) -> dict[str, str]:
    return {name: value for step in steps if step.offer.kind == kind for name, value in step.settings.items()}


@dataclass
class Effect:
    """What some steps really do."""

    # By rule id, the reason why a step does not have its intended effect.
    failed: dict[str, str] = field(default_factory=dict)
    # Rules whose conditions read nothing that their step changes. This happens only with a user's own rules.
    unchecked: list[str] = field(default_factory=list)
    # Rules that become costly, although no step lists them in `brings`.
    costlier: list[str] = field(default_factory=list)
    # Rules whose defence or feature is lost as a side effect of other rules' steps.
    lost: list[Finding] = field(default_factory=list)


class _Forecast(NamedTuple):
    built: bool | None
    paid: bool | None


_Forecasts = dict[str, _Forecast]


class Rehearsal:
    def __init__(self, report: Report, facts: Facts, resolve: Callable[[Mapping[str, str]], Outcome]) -> None:
        self._findings = [finding for finding in report.findings if finding.state != "not-applicable"]
        self._facts = facts
        self._resolve = resolve
        self._before = {reboots: self._forecasts(self._applied([], {}, reboots)) for reboots in (False, True)}

    def effect(self, steps: Sequence[FixStep]) -> Effect:
        fragment = merged(steps, "config")
        outcome = self._resolve(fragment) if fragment else Outcome({}, {})
        reboots = any(step.offer.stage in ("boot", "rebuild") for step in steps)
        applied = self._applied(steps, outcome.changes, reboots)
        before, after = self._before[reboots], self._forecasts(applied)

        effect = Effect()
        for step in steps:
            rule = step.finding.rule
            if refused := [outcome.refused[name] for name in step.settings if name in outcome.refused]:
                effect.failed[rule.id] = "; ".join(refused)
            elif failure := self._failure(step, before, after, applied):
                if self._facts.rules.inputs(rule).isdisjoint(_names_set_by(step)) and not step.offer.brings:
                    effect.unchecked.append(rule.id)
                else:
                    effect.failed[rule.id] = f"{step.offer.change} {failure}"

        fixed = {step.finding.rule.id for step in steps}
        announced = {rule for step in steps for rule in step.offer.brings}
        for finding in self._findings:
            rule = finding.rule
            old, new = before[rule.id], after[rule.id]
            if new.paid and not old.paid and rule.id not in announced:
                effect.costlier.append(rule.id)
            goes_out_of_use = finding.state != "ok" and _CERTAINTY[new.paid] < _CERTAINTY[old.paid]
            goes = old.built and (new.built is False or goes_out_of_use)
            if goes and rule.tradeoff != "none" and rule.id not in fixed:
                effect.lost.append(finding)
        return effect

    def _failure(self, step: FixStep, before: _Forecasts, after: _Forecasts, applied: Facts) -> str:
        rule, offer = step.finding.rule.id, step.offer
        if offer.partial and not offer.brings:
            is_worth_it = not (offer.worth in after and after[offer.worth].paid)
            return "" if is_worth_it else f"would not remove the cost of {offer.worth}"
        if offer.partial and not any(after[other].paid for other in offer.brings if other in after):
            return f"would not give {' or '.join(offer.brings)} in its place"
        if before[rule].paid is False and self._facts.knows_boot_line and offer.stage != "runtime":
            return "would not remove the cost, which neither the config nor the boot line asks for"
        if after[rule].paid:
            return "would not remove the cost"
        # A partial config leaves options unknown. Treat those as off, and check that the visible causes are
        # gone.
        shown = copy(applied)
        shown.config = replace(applied.config, complete=True)
        if after[rule].paid is None and _forecast(step.finding.rule, shown).paid is not False:
            return "might not remove the cost"
        return ""

    def _forecasts(self, facts: Facts) -> _Forecasts:
        return {finding.rule.id: _forecast(finding.rule, facts) for finding in self._findings}

    def _applied(self, steps: Sequence[FixStep], changes: Mapping[str, str], reboots: bool) -> Facts:
        facts, system = self._facts, self._facts.system
        # What the running system showed of its settings does not outlast a reboot.
        sysctls, knobs = ({}, {}) if reboots else (system.sysctls, system.knobs)
        writes = {_setting_at(path): value for path, value in merged(steps, "write").items()}
        system = msgspec.structs.replace(
            system,
            # An unknown boot line must stay None. If it were empty, arm64 would use CONFIG_CMDLINE.
            cmdline=with_arguments(system.cmdline or "", merged(steps, "boot")) or system.cmdline,
            sysctls=sysctls | merged(steps, "sysctl"),
            knobs=knobs | {name: value for name, value in writes.items() if name in KNOBS},
        )
        config = replace(facts.config, values={**facts.config.values, **changes})
        after = replace(facts, config=config, system=system)
        after.knows_boot_line = True
        after.set_module_parameters(f"{name}={value}" for name, value in writes.items() if name not in KNOBS)
        return after


def _forecast(rule: Rule, facts: Facts) -> _Forecast:
    """Whether the rule's code is built, and its cost paid, with these facts.

    `observed` counts only if it reads settings, because the vulnerabilities listing predates the fix.
    """
    if (built := rule.built.evaluate(facts)) is False:
        return _Forecast(built=False, paid=False)
    if rule.observed and rule.observed.reads_settings and (seen := rule.observed.evaluate(facts)) is not None:
        return _Forecast(built, seen)
    active = rule.active.evaluate(facts)
    return _Forecast(built, active if built or active is False else None)


def _setting_at(path: str) -> str:
    """The knob or the module parameter that a file in /sys sets."""
    if knob := _KNOB_OF_PATH.get(path.replace("cpufreq/policy*", "cpu0/cpufreq")):
        return knob
    parameter = _MODULE_PARAMETER.fullmatch(path)
    return ".".join(parameter.groups()) if parameter else path


def _names_set_by(step: FixStep) -> list[str]:
    if step.offer.kind == "boot":
        return [parse_argument(argument)[0] for argument in step.settings]
    return list(map(_setting_at, step.settings))
