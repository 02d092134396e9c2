"""`--advise`: the config with the advisor's fixes, which the profile then starts from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from kadvise import Advisor, Fix
from kadvise.fix import allowed_by
from kadvise.rules.load import load_rules
from klab import progress
from klab.config import read_config
from klab.configure import Configured, configure
from klab.kbuild import Kbuild
from klab.kernel import Kernel, build_kernel
from klab.machines.emulator import Emulator
from klab.resources import PROFILES
from klab.tools import option_needs, require
from klab.workload import Job, workload_names
from kpgo.pipeline import Build
from kpgo.report import Advice, AdviceGain, AppliedFix
from kpgo.validate import gains


@dataclass(frozen=True)
class Advised:
    fix: Fix
    allowed: list[str]
    original: Configured
    configured: Configured

    @property
    def applied(self) -> list[AppliedFix]:
        """A fix whose option the guest needs has been undone."""
        config = read_config(self.configured.path).values
        return [
            AppliedFix(
                step.finding.rule.id, step.offer.change, step.offer.tradeoff, step.offer.gives_up or ""
            )
            for step in self.fix.steps_of("config")
            if all(config.get(symbol, "n") == value for symbol, value in step.settings.items())
        ]


def require_allowable(allow: Sequence[str]) -> None:
    allowed_by(allow, load_rules([]))


def advise(kbuild: Kbuild, original: Configured, jobs: Sequence[Job], allow: Sequence[str]) -> Advised:
    """Keeps what any of the jobs needs, as far as its recorded mix tells."""
    mixes = [PROFILES / job.name / "mix.json" for job in jobs if job.name in workload_names()]
    config = read_config(original.path)
    fix = Advisor(profiles=mixes).fix(config, allow, kbuild.source.tree)
    fragment = fix.settings("config")
    # What goes along with a fix would otherwise count as lost. Of a choice, the member set last wins.
    changed = fragment.keys() | (fix.collateral or {}).keys()
    values = {symbol: value for symbol, value in config.values.items() if symbol not in changed} | fragment
    needed = [symbol for job in jobs for symbol in job.options]
    configured = configure(kbuild, replace(config, values=values), also_needed=needed)
    require(option_needs(read_config(configured.path)))
    advised = Advised(fix, list(allow), original, configured)
    for applied in advised.applied:
        progress.note(f"Advice, {applied.rule}: {applied.change}")
    if not advised.applied:
        progress.note("Advice: no option changes within what --allow permits")
        return replace(advised, configured=original)
    return advised


def measure_advice(
    advised: Advised, build: Build, kbuild: Kbuild, emulator: Emulator, jobs: list[Job], seeds: int
) -> tuple[Advice, Kernel | None]:
    """With the plain kernel of the config as given, where a fix changed that config."""
    if not advised.applied:
        return Advice(advised.allowed, [], [], []), None
    original = build_kernel(kbuild, advised.original.path, "the kernel without the fixes")
    fixes, total = (gains(original, k, emulator, jobs, seeds) for k in (build.baseline, build.optimized))
    along = [f"{rule.id} ({rule.tradeoff}): {rule.gives_up}" for rule in advised.fix.also_removed]
    measured = [AdviceGain(name, fixes[name], total[name]) for name in fixes]
    return Advice(advised.allowed, advised.applied, along, measured), original
