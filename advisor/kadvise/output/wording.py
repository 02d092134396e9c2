"""The phrases that several pages share."""

from collections.abc import Iterable

from kadvise.advice.estimate import Estimate, format_range
from kadvise.advice.findings import Finding, Offer
from kadvise.advice.report import Report
from kadvise.rules.load import RuleSet
from kadvise.rules.model import Remedy, Rule, Stage, Tradeoff
from klab.pages.document import Span

_SMALLEST_SHOWN = 0.05
STAGES: dict[Stage, str] = {"runtime": "run time", "boot": "boot", "rebuild": "rebuild", "advice": "by hand"}


def kernel_name(report: Report) -> str:
    version = f"Linux {report.version}" if report.version else "version unknown"
    return f"{version}, {report.arch or 'architecture unknown'}"


def state_label(finding: Finding) -> Span:
    if finding.state != "costly":
        return Span(finding.state, "muted")
    return Span(finding.severity + ("?" if finding.depends_on else ""), finding.severity)


def estimate_label(estimate: Estimate | None) -> str:
    if not estimate:
        return ""
    parts = []
    if estimate.modelled_seconds:
        scale, unit = (1e3, " ms") if estimate.modelled_seconds[1] >= 1e-3 else (1e6, " µs")
        low, high = estimate.modelled_percent or (scale * seconds for seconds in estimate.modelled_seconds)
        unit = "%" if estimate.modelled_percent else unit
        if high >= _SMALLEST_SHOWN:
            amount = f"at least {format_range(low, low)}" if estimate.lower_bound else format_range(low, high)
            parts.append(f"{amount}{unit} modelled")
        elif not estimate.lower_bound:
            parts.append(f"under {_SMALLEST_SHOWN}{unit} modelled")
    if (emulated := estimate.emulated_percent or 0) >= _SMALLEST_SHOWN:
        parts.append(f"{format_range(emulated, emulated)}% emulated")
    elif emulated and not parts:
        parts.append(f"under {_SMALLEST_SHOWN}% emulated")
    if sampled := estimate.sampled_percent:
        parts.append(f"{format_range(sampled, sampled)}% sampled")
    return ", ".join(parts) or ("none sampled" if sampled == 0 else "")


def part_saved(offer: Offer) -> str:
    """How much of a finding's figure a partial remedy saves."""
    return f"saves {estimate_label(offer.estimate) or 'only a part'}"


def slowed_operations(rule: Rule, rules: RuleSet) -> list[str]:
    return [rules.operations[name].title for name in rule.slows]


def remedy_sentence(offer: Offer) -> str:
    doubt = None if offer.certain else "The input does not say whether this kernel has it."
    saving = f"It {part_saved(offer)}." if offer.partial and offer.estimate else None
    return remedy_text(offer, offer.change, saving, doubt, loss(offer.tradeoff, offer.gives_up))


def remedy_text(remedy: Offer | Remedy, change: str, *terms: str | None) -> str:
    details = present(remedy.note, "Lowers the cost only." if remedy.partial else None, *terms)
    return " \N{EM DASH} ".join([f"{STAGES[remedy.stage]}: {change}", *joined(details, " ")])


def loss(tradeoff: Tradeoff, gives_up: str | None) -> str:
    label = "Gives up" if tradeoff == "none" else f"Gives up ({tradeoff})"
    return f"{label}: {gives_up}" if gives_up else "Gives up nothing."


def dependence(finding: Finding) -> str | None:
    return finding.depends_on and f"Depends on {finding.depends_on.rstrip('.')}."


def published_figures(rule: Rule) -> list[str]:
    """The rule's published figures, each with the number of its source in `source_links`."""
    if not rule.figure and not rule.cost:
        return ["No source gives a figure."]
    return [f"{figure.text} [{rule.references.index(figure.source) + 1}]" for figure in rule.figure]


def source_links(rule: Rule, rules: RuleSet) -> list[Span]:
    sources = enumerate(map(rules.source, rule.references), start=1)
    return [Span(f"[{number}] {source.title}", url=source.url) for number, source in sources]


def present(*items: str | None) -> list[str]:
    return [item for item in items if item]


def joined(items: Iterable[str], separator: str = ", ") -> list[str]:
    """The joined text as a one-item list for `Fields`, or an empty list if there is no text."""
    return present(separator.join(items))
