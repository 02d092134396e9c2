"""`--advise`: the config with the advisor's fixes, which the profile then starts from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kadvise import Advisor, Fix
from kadvise.advice.fix import allowed_by
from kadvise.rules.load import load_rules
from klab.core import progress
from klab.core.resources import PROFILES
from klab.core.tools import require
from klab.guest.workload import workload_names
from klab.kernel.config import read_config
from klab.kernel.configure import GUEST_CONFIG, differences, with_changes
from klab.kernel.kbuild import Kbuild
from klab.kernel.toolchain import option_needs
from kpgo.methods.trials import Trial


@dataclass(frozen=True)
class Advised:
    fix: Fix
    allowed: list[str]
    config: Path


def require_allowable(allow: Sequence[str]) -> None:
    allowed_by(allow, load_rules([]))


def advise(kbuild: Kbuild, original: Path, trials: Sequence[Trial], allow: Sequence[str]) -> Advised:
    """Applies kadvise's fixes, but keeps what a trial's syscall mix or required options need."""
    names = dict.fromkeys(trial.job.name for trial in trials)
    mixes = [PROFILES / name / "mix.json" for name in names if name in workload_names()]
    given = read_config(original)
    symbols = [*read_config(GUEST_CONFIG).values, *(symbol for trial in trials for symbol in trial.options)]
    needed = {symbol: given.values[symbol] for symbol in symbols if given.enabled(symbol)}
    advisor = Advisor(profiles=mixes)
    kept: dict[str, str] = {}
    while True:
        # A fix is checked as a whole, so if a step is refused, the fix is planned again without that step.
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
    return Advised(fix, list(allow), config)


def _applied(
    kbuild: Kbuild, config: Path, fix: Fix, needed: Mapping[str, str]
) -> tuple[Path, dict[str, str]]:
    """Returns the changed config, and for each step that could not be applied, the reason by rule id."""
    refused = {}
    for step in fix.steps_of("config"):
        changed = with_changes(kbuild, read_config(config), step.settings)
        if symbols := differences({**step.settings, **needed}, read_config(changed).values):
            refused[step.finding.rule.id] = f"this build needs {', '.join(symbols)} as it is"
        else:
            config = changed
    return config, refused
