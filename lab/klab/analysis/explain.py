"""Which functions, options and boot arguments account for the difference between two kernels."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial

import msgspec

from klab.core.boot_line import boot_words, name_and_value
from klab.core.grouping import summed
from klab.core.redact import masked_option, masked_setting, masked_word
from klab.guest.metrics import modelled_cycles
from klab.guest.subject import Subject
from klab.kernel.symbols import Symbol, parse_symbols
from klab.machines import tracer
from klab.machines.base import Run
from klab.machines.emulator import MODULE_SYMBOLS

Stacks = Mapping[tuple[str, ...], float]  # for each call stack, its self cycles per unit of work

UNNAMED = "(generated code)"
_LARGEST_FUNCTION = 1 << 16


class FunctionCost(msgspec.Struct, frozen=True):
    """Modelled cycles per unit of work."""

    name: str
    before: float
    after: float
    change_with_callees: float

    @property
    def change(self) -> float:
        return self.after - self.before


class Setting(msgspec.Struct, frozen=True):
    name: str
    before: str | None  # None if that kernel lacks the setting
    after: str | None


class Cues(msgspec.Struct, frozen=True):
    config: list[Setting] | None  # None where a kernel comes without its config
    boot_line: list[Setting]
    settings: list[Setting]
    vulnerabilities: list[Setting]


def _name_at(symbols: Sequence[Symbol], address: int) -> str | None:
    place = bisect_right(symbols, address, key=lambda symbol: symbol.start)
    if not place or address - (start := symbols[place - 1].start) > _LARGEST_FUNCTION:
        return None
    first = bisect_right(symbols, start - 1, key=lambda symbol: symbol.start)
    # One address may have several names: a section's start, or a system call's two entry points.
    name = min((symbol.name for symbol in symbols[first:place]), key=_name_rank)
    return name.partition(".")[0]  # without .isra.0, .cold and the like


def _name_rank(name: str) -> tuple[bool, bool, str]:
    return (
        name.endswith(("text_start", "text_end", "_begin", "_array", "_text", "_stext")),
        "ia32" in name,
        name,
    )


def stacks_of(runs: Sequence[Run], symbols: Sequence[Symbol]) -> Stacks:
    """The mean cycles of each call stack over these runs, which must all be of one workload or test."""
    stacks: dict[tuple[str, ...], float] = defaultdict(float)
    name_in_image = cache(partial(_name_at, symbols))
    for run in runs:
        traced = tracer.read(run.folder, tracer.Paths)
        modules = parse_symbols((run.folder / MODULE_SYMBOLS).read_text())
        [measured] = run.sample().measurements.values()
        units = len(runs) * measured.units * len(next(iter(measured.windows.values())))
        paths: list[tuple[str, ...]] = [()]
        for caller, address, counts in traced.paths:
            name = name_in_image(address) or _name_at(modules, (address + traced.kaslr_slide) % 2**64)
            paths.append((*paths[caller], name or UNNAMED))
            if cycles := modelled_cycles(counts):
                stacks[paths[-1]] += cycles / units
    return stacks


def functions(before: Stacks, after: Stacks) -> list[FunctionCost]:
    """Each function's cost on both kernels, sorted by the change in self cycles, largest first."""
    own: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
    with_callees: dict[str, float] = defaultdict(float)
    for side, stacks in enumerate([before, after]):
        for path, cycles in stacks.items():
            own[path[-1]][side] += cycles
            for name in set(path):
                with_callees[name] += cycles if side else -cycles
    found = [FunctionCost(name, own[name][0], own[name][1], change) for name, change in with_callees.items()]
    return sorted(found, key=lambda function: (-abs(function.change), function.name))


def heaviest_path(before: Stacks, after: Stacks) -> list[tuple[str, float]]:
    """Descends into the callee with the largest change, while it explains a third of the total change."""
    changes = {path: after.get(path, 0) - before.get(path, 0) for path in {*before, *after}}
    total, found = sum(changes.values()), list[tuple[str, float]]()
    while total:
        callees = summed((path[0], change) for path, change in changes.items())
        name = max(sorted(callees), key=lambda callee: callees[callee] / total, default=None)
        if name is None or callees[name] / total < 1 / 3:
            break
        found.append((name, callees[name]))
        changes = {path[1:]: change for path, change in changes.items() if path[0] == name and path[1:]}
    return found


def cues(subjects: Sequence[Subject], runs: Sequence[Run]) -> Cues:
    configs = [subject.kernel and subject.kernel.known_config() for subject in subjects]
    samples = [run.sample() for run in runs]
    options = None
    if configs[0] and configs[1]:
        # An option that is off in one config and absent from the other makes no difference.
        differing = _differing(configs[0].values, configs[1].values, masked_option)
        options = [s for s in differing if {s.before, s.after} != {None, "n"}]
        options.sort(key=lambda setting: None in (setting.before, setting.after))
    # Secrets are masked in a sample's boot line, so add the subject's unmasked arguments to compare them.
    first, second = (
        [*boot_words(sample.boot_line), *subject.boot]
        for sample, subject in zip(samples, subjects, strict=True)
    )
    a, b = subjects
    settings = _differing(a.settings, b.settings, masked_setting)
    if a.audit_rules != b.audit_rules:
        settings.append(Setting("audit rules", *(f"{len(s.audit_rules.splitlines())} lines" for s in (a, b))))
    vulnerabilities = _differing(samples[0].vulnerability_states(), samples[1].vulnerability_states())
    return Cues(options, _differing_arguments(first, second), settings, vulnerabilities)


def _differing_arguments(before: Sequence[str], after: Sequence[str]) -> list[Setting]:
    sides = [{name_and_value(word)[0]: word for word in words} for words in (before, after)]
    found = []
    for setting in _differing(sides[0], sides[1], lambda name, word: masked_word(word)):
        name = name_and_value(setting.before or setting.after or "")[0]
        values = (word and name_and_value(word)[1] for word in (setting.before, setting.after))
        found.append(Setting(name, *values))
    return list(dict.fromkeys(found))


def _differing(
    before: Mapping[str, str],
    after: Mapping[str, str],
    shown: Callable[[str, str], str] = lambda name, value: value,
) -> list[Setting]:
    return [
        Setting(name, *(shown(name, side[name]) if name in side else None for side in (before, after)))
        for name in dict.fromkeys([*after, *before])
        if before.get(name) != after.get(name)
    ]
