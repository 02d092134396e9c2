"""`--advise`: the config with the advisor's fixes, which the profile then starts from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kadvise import Advisor, Fix
from kadvise.advice.fix import allowed_by
from kadvise.rules.load import load_rules
from klab.core import progress
from klab.core.resources import PROFILES
from klab.core.tools import option_needs, require
from klab.guest.workload import workload_names
from klab.kernel.built import Kernel
from klab.kernel.config import read_config
from klab.kernel.configure import GUEST_CONFIG, differences, with_changes
from klab.kernel.kbuild import Kbuild
from kpgo.methods.trials import Trial
from kpgo.pipeline.optimize import Build
from kpgo.report.model import Advice, AdviceGain, AppliedFix
from kpgo.validate.measure import Validation


@dataclass(frozen=True)
class Advised:
    fix: Fix
    allowed: list[str]
    original: Path
    config: Path


def require_allowable(allow: Sequence[str]) -> None:
    allowed_by(allow, load_rules([]))


def advise(kbuild: Kbuild, original: Path, trials: Sequence[Trial], allow: Sequence[str]) -> Advised:
    """Keeps what any of the trials needs: by its recorded mix, and by the options that it names."""
    names = dict.fromkeys(trial.job.name for trial in trials)
    mixes = [PROFILES / name / "mix.json" for name in names if name in workload_names()]
    given = read_config(original)
    symbols = [*read_config(GUEST_CONFIG).values, *(symbol for trial in trials for symbol in trial.options)]
    needed = {symbol: given.values[symbol] for symbol in symbols if given.enabled(symbol)}
    advisor = Advisor(profiles=mixes)
    kept: dict[str, str] = {}
    while True:
        # The steps of a fix are checked as a whole, so it is planned again without one that cannot be made.
        fix = advisor.fix(given, allow, kbuild.source.tree, kept)
        config, refused = _applied(kbuild, original, fix, needed)
        if not refused:
            break
        kept |= refused
    for step in fix.steps_of("config"):
        progress.note(f"Advice, {step.finding.rule.id}: {step.offer.change}")
    if config == original:
        progress.note("Advice: no option changes within what --allow permits")
    require(option_needs(read_config(config)))
    return Advised(fix, list(allow), original, config)


def _applied(
    kbuild: Kbuild, config: Path, fix: Fix, needed: Mapping[str, str]
) -> tuple[Path, dict[str, str]]:
    """The changed config, and by rule why the kernel's own Kconfig or this build refuses a step."""
    refused = {}
    for step in fix.steps_of("config"):
        changed = with_changes(kbuild, read_config(config), step.settings)
        if symbols := differences({**step.settings, **needed}, read_config(changed).values):
            refused[step.finding.rule.id] = f"this build needs {', '.join(symbols)} as it is"
        else:
            config = changed
    return config, refused


def gains_of_advice(advised: Advised, original: Kernel | None, build: Build, measured: Validation) -> Advice:
    """`original` is the plain kernel of the config as given, where a fix changed that config."""
    if not original:
        return Advice(advised.allowed, [], [], [])
    applied = [
        AppliedFix(finding.rule.id, offer.change, offer.tradeoff, offer.gives_up or "")
        for finding, offer, _ in advised.fix.steps_of("config")
    ]
    along = [f"{rule.id} ({rule.tradeoff}): {rule.gives_up}" for rule in advised.fix.removed_by_config]
    fixes, total = (measured.gain(original, kernel) for kernel in (build.baseline, build.optimized))
    return Advice(
        advised.allowed, applied, along, [AdviceGain(name, fixes[name], total[name]) for name in fixes]
    )
