"""The phrases that several pages share."""

from collections.abc import Iterable

from kadvise.advice.estimate import Estimate, format_range
from kadvise.advice.findings import Finding, Offer
from kadvise.advice.report import Report
from kadvise.rules.load import RuleSet
from kadvise.rules.model import Remedy, Rule, Stage, Tradeoff
from klab.pages.document import Span

_SMALLEST_SHOWN = 0.05
_LISTED_OPTIONS = 2
STAGES: dict[Stage, str] = {"runtime": "run time", "boot": "boot", "rebuild": "rebuild", "advice": "by hand"}


def kernel_name(report: Report) -> str:
    version = f"Linux {report.version}" if report.version else "version unknown"
    return f"{version}, {report.arch or 'architecture unknown'}"


def state_label(finding: Finding) -> Span:
    if finding.state != "costly":
        return Span(finding.state, "muted")
    return Span(finding.severity + ("?" if finding.depends_on else ""), finding.severity)


def one_figure(estimate: Estimate | None, at_most: bool = False) -> str:
    """The figure that counts, and where it comes from. With `at_most`, only a part of it can be saved."""
    if not estimate or not (estimate.range or estimate.modelled_seconds):
        return ""
    if estimate.none_sampled:
        return "none sampled"
    if estimate.range:
        (low, high), unit = estimate.range, "% of CPU time"
    elif seconds := estimate.modelled_seconds:
        scale, unit = (1e3, " ms in the profile") if seconds[1] >= 1e-3 else (1e6, " µs in the profile")
        low, high = (scale * end for end in seconds)
    is_floor = estimate.lower_bound and estimate.kind == "modelled"
    if high < _SMALLEST_SHOWN:
        amount = "" if is_floor else f"under {_SMALLEST_SHOWN}"
    elif at_most:
        amount = f"up to {format_range(high, high)}"
    else:
        amount = f"at least {format_range(low, low)}" if is_floor else format_range(low, high)
    return amount and f"{amount}{unit}, {estimate.kind}"


def short_change(offer: Offer) -> str:
    change = offer.change
    if offer.kind == "config" and len(offer.settings) > _LISTED_OPTIONS:
        # In a Kconfig choice, the option that is turned on is the most informative one to show.
        symbol, value = max(offer.settings.items(), key=lambda setting: setting[1] != "n")
        change = f"CONFIG_{symbol}={value} and {len(offer.settings) - 1} more"
    return (
        change if offer.kind == "advice" else f"{STAGES[offer.stage]}: {change}" + ("." if offer.note else "")
    )


def part_saved(offer: Offer) -> str:
    """How much of a finding's figure a partial remedy saves."""
    return f"saves {one_figure(offer.estimate) or 'only a part'}"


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
