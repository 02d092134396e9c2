"""Measures what each recommendation saves."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from scipy.stats import spearmanr

from kadvise.advice.advisor import Advisor
from kadvise.advice.findings import Finding, Offer
from kadvise.evidence.model import System
from kadvise.rules.load import require_known
from klab.analysis.bench import Bench, Side
from klab.analysis.compare import Boots, Difference, compare
from klab.analysis.results import Result
from klab.core import progress
from klab.errors import Error, InputError
from klab.guest.metrics import INSTRUCTIONS
from klab.guest.subject import Subject, sysctl_path
from klab.kernel.built import Kernel
from klab.kernel.config import KernelConfig
from klab.machines.emulator import Emulator
from klab.machines.host import Host

NOT_MEASURABLE = "not measurable here"
_FEWEST_RANKS = 3
_DEFENCES = ("hardening", "mitigation")


@dataclass
class Experiment:
    """One change. Where it is the remedy of several rules, they are measured as one."""

    findings: list[Finding]
    offer: Offer | None = None
    skipped: str | None = None  # why it was not measured
    subjects: tuple[Subject, ...] = ()  # before and after
    metrics: dict[str, Difference] = field(default_factory=dict)  # the first metric decides the verdict

    @property
    def measured(self) -> Difference | None:
        return next(iter(self.metrics.values()), None)

    @property
    def predicted_percent(self) -> float | None:
        estimates = [finding.estimate for finding in self.findings]
        if self.offer and self.offer.partial:
            estimates = [self.offer.estimate]
        return max((estimate.percent for estimate in estimates if estimate), default=0) or None


@dataclass(frozen=True)
class Verification:
    baseline: Result
    kernel_share: float | None  # of the workload's CPU time, by its profile
    trials: list[Experiment]  # in the advisor's order

    @property
    def rank_agreement(self) -> float | None:
        """Spearman's correlation of the advisor's order with the measured one."""
        changes = [trial.measured.change for trial in self.trials if trial.measured]
        if len(set(changes)) < _FEWEST_RANKS:
            return None
        return float(spearmanr(range(len(changes)), changes).statistic)


def verify_rules(
    advisor: Advisor, bench: Bench, path: Path, setup: Subject, only: Collection[str], rebuild: bool
) -> Verification:
    require_known("rule", only, advisor.rules.rules)
    bench.require_pairs()
    request, found = Side(path, setup=setup), bench.open(path)
    if isinstance(found, Kernel):
        kernel, config, rebuild = found, found.known_config(), False
        if not config:
            raise InputError(f"{path} comes without its config")
    else:
        builder, config = bench.whole_config(request, found)
        kernel, bench = builder.build(config, request.name), replace(bench, builder=builder)
    # A service runs in a cgroup, and memory accounting costs little outside one.
    in_cgroup = config.enabled("CGROUPS") and not isinstance(bench.machine, Host)
    baseline = replace(setup, name=request.name, kernel=kernel, cgroup=in_cgroup)
    [result] = bench.measure([baseline])
    sample = result.samples[0]
    sysctls = {p.removeprefix("/proc/sys/").replace("/", "."): v for p, v in setup.settings.items()}
    anywhere = System(cmdline=sample.boot_line, sysctls=sysctls)
    here = System(cmdline=sample.boot_line, sysctls=sysctls, vulnerabilities=sample.vulnerability_states())
    report = advisor.check(config, here)
    elsewhere = {finding.rule.id for finding in advisor.check(config, anywhere).costly}
    findings = [
        f for f in report.findings if f.state == "costly" or f.rule.id in elsewhere or f.rule.id in only
    ]
    trials = _plan([f for f in findings if not only or f.rule.id in only], bench, rebuild, named=bool(only))
    _measure([trial for trial in trials if not trial.skipped], bench, baseline, config)
    return Verification(result, report.workload.kernel_share if report.workload else None, trials)


def _plan(findings: Sequence[Finding], bench: Bench, rebuild: bool, named: bool) -> list[Experiment]:
    trials: list[Experiment] = []
    for finding in findings:
        # Remedies come cheapest first, so a boot argument spares a rebuild. Partial ones come last.
        offers = [offer for offer in finding.remedies if offer.certain and offer.kind != "advice"]
        offer = min(offers, key=lambda offer: offer.partial, default=None)
        if finding.rule.emulator_lacks and isinstance(bench.machine, Emulator):
            skipped = f"{NOT_MEASURABLE}: the emulator lacks {finding.rule.emulator_lacks}"
        elif finding.state != "costly":
            skipped = f"{NOT_MEASURABLE}: the kernel does not turn it on"
        elif not offer:
            skipped = f"kept: {finding.needed}" if finding.needed else "no remedy can be applied"
        elif offer.tradeoff in _DEFENCES and not named and isinstance(bench.machine, Host):
            skipped = "gives up a defence of a real host; name it with --rule"
        elif offer.kind == "config" and not rebuild:
            skipped = "needs a rebuild"
        elif twin := next(
            (t for t in trials if not t.skipped and t.offer and t.offer.change == offer.change), None
        ):
            twin.findings.append(finding)
            continue
        else:
            skipped = None
        trials.append(Experiment([finding], offer, skipped))
    return trials


def _applied(offer: Offer, bench: Bench, baseline: Subject, config: KernelConfig) -> Subject:
    subject = replace(baseline, name=offer.change)
    if offer.kind == "boot":
        return replace(subject, boot=(*subject.boot, *offer.settings))
    if offer.kind == "config":
        return replace(
            subject, kernel=bench.builder.build(bench.builder.changed(config, offer.settings), offer.change)
        )
    paths = {
        sysctl_path(name) if offer.kind == "sysctl" else name: value for name, value in offer.settings.items()
    }
    return replace(subject, settings={**subject.settings, **paths})


def _measure(trials: Sequence[Experiment], bench: Bench, baseline: Subject, config: KernelConfig) -> None:
    sides: dict[str, tuple[Boots, Boots]] = {}
    for number, trial in enumerate(trials):
        assert trial.offer
        progress.note(f"Trying {trial.offer.change} ({number + 1} of {len(trials)})")
        try:
            trial.subjects = baseline, _applied(trial.offer, bench, baseline, config)
            results = bench.measure(trial.subjects)
        except Error as error:
            progress.note(str(error))
            trial.skipped = f"failed: {str(error).splitlines()[0].partition('. The end of')[0]}"
            continue
        [before], [after] = (result.boots().values() for result in results)
        sides[str(number)] = before, after
    headlines = [before[0].headline for before, _ in sides.values()]
    for number_text, comparison in compare(sides, only=[*headlines, INSTRUCTIONS]).items():
        trials[int(number_text)].metrics = comparison.metrics
