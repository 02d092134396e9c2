"""Where the kernel's time goes, and how much of it the findings explain."""

from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct

from kadvise.advice.findings import Finding
from kadvise.evidence.model import Activity, Samples, heaviest_first
from kadvise.evidence.subsystems import OTHER_CODE, entry_of, entry_of_stack, work_of_stack
from kadvise.rules.load import RuleSet
from klab.core.grouping import grouped, summed

# The share of kernel instructions that `kpgo build` saved, on a server that it was not trained on and on the
# one that it was. Both were counted in the emulator: see docs/gains.md.
PROFILE_GUIDED_SAVING = (0.13, 0.21)
# A cost is dominant from this percentage of all CPU time, if it also has this share of the kernel's.
_DOMINANT_PERCENT, _DOMINANT_SHARE = 10, 0.25
_NAMED_FUNCTIONS = 3


class Uncovered(Struct):
    """A dominant cost for which no finding has a remedy."""

    doing: str
    percent: float
    functions: list[str]


class Breakdown(Struct):
    """All figures are percentages of the workload's CPU time, user and kernel together."""

    kernel: float
    settings: float
    workload: float
    profile_guided: tuple[float, float]
    # Settings that are paid for and have no figure. Their cost is within `workload`.
    unmeasured: list[str]
    by_entry: dict[str, float] = {}
    by_subsystem: dict[str, float] = {}
    uncovered: Uncovered | None = None


def break_down(workload: Activity, costly: Sequence[Finding], rules: RuleSet) -> Breakdown | None:
    if (share := workload.kernel_share) is None:
        return None
    samples = workload.samples if workload.samples and not workload.samples.too_few else None
    paid = [finding for finding in costly if not finding.depends_on]
    settings = [finding for finding in paid if finding.rule.category != "workload"]
    kernel = 100 * share
    explained = min(kernel, _explained(settings, samples))
    low, high = (saving * (kernel - explained) for saving in PROFILE_GUIDED_SAVING)
    unmeasured = [f.rule.id for f in settings if not f.estimated and f.severity in ("high", "medium")]
    breakdown = Breakdown(kernel, explained, kernel - explained, (low, high), unmeasured)
    if samples and samples.stacks:
        breakdown.by_subsystem = _percents(samples, _subsystem_of)
        breakdown.by_entry = _by_entry(samples)
        breakdown.uncovered = _uncovered(samples, paid, rules)
    return breakdown


def _explained(settings: Iterable[Finding], samples: Samples | None) -> float:
    """A sample counts once, however many rules claim it. A rule that is part of another adds nothing."""
    functions, modelled = [], 0.0
    for finding in settings:
        if finding.estimate and finding.estimate.sampled_percent:
            functions += finding.rule.functions
        elif finding.estimate and not finding.part_of:
            modelled += finding.estimate.percent
    return modelled + (100 * samples.share(functions) if samples else 0)


def _subsystem_of(stack: str) -> str | None:
    return work.subsystem if (work := work_of_stack(stack)) else None


def _percents(samples: Samples, label: Callable[[str], str | None]) -> dict[str, float]:
    weights = summed((label(stack) or OTHER_CODE, weight) for stack, weight in samples.stacks.items())
    return {name: 100 * weights[name] / samples.total for name in heaviest_first(weights)}


def _by_entry(samples: Samples) -> dict[str, float]:
    if not samples.flat:
        percents = _percents(samples, entry_of_stack)
        return percents if percents.keys() - {OTHER_CODE} else {}
    # A Children column lists each layer of an entry, of which the outermost has the most.
    layers = grouped((entry_of(name), weight) for name, weight in samples.inclusive.items())
    weights = {entry: max(weights) for entry, weights in layers.items() if entry}
    return {name: 100 * weights[name] / samples.total for name in heaviest_first(weights)}


def _uncovered(samples: Samples, paid: Iterable[Finding], rules: RuleSet) -> Uncovered | None:
    watched = [name for finding in paid if finding.confirmed for name in rules.watched(finding.rule)]
    left = samples.stacks.keys() - samples.stacks_through(watched)
    groups = grouped((_doing(stack), stack) for stack in sorted(left))
    weights = {doing: sum(samples.stacks[stack] for stack in stacks) for doing, stacks in groups.items()}
    for doing in heaviest_first(weights)[:1]:
        share = weights[doing] / samples.total
        if 100 * share >= _DOMINANT_PERCENT and share >= _DOMINANT_SHARE * samples.kernel_share:
            own = summed((stack.rpartition(";")[2], samples.stacks[stack]) for stack in groups[doing])
            return Uncovered(doing, 100 * share, heaviest_first(own)[:_NAMED_FUNCTIONS])
    return None


def _doing(stack: str) -> str:
    return work.doing if (work := work_of_stack(stack)) else entry_of_stack(stack) or stack.rpartition(";")[2]
