"""What `kadvise verify` prints."""

from collections.abc import Iterator

from kadvise.advice.verify import Experiment, Verification
from kadvise.output.wording import one_figure
from klab.analysis.compare import CONFIDENCE
from klab.analysis.reports.common import interval, percent, provenance, verdict
from klab.guest.metrics import CYCLES, METRIC_TITLES
from klab.pages.document import Block, Heading, Inline, Paragraph, Table


def _rules(trial: Experiment) -> list[str]:
    return [finding.rule.id for finding in trial.findings]


def _saved_percent(trial: Experiment, found: Verification) -> float | None:
    """The measured saving in percent of the workload's CPU time, the unit of the advisor's predictions."""
    share = found.kernel_share if found.baseline.headline == CYCLES else 1
    return -100 * trial.measured.change * share if trial.measured and share else None


def verify_page(found: Verification) -> Iterator[Block]:
    baseline = found.baseline
    yield Heading(f"Recommendations for {', '.join(baseline.boots())}, in the advisor's order", 1)
    yield provenance([baseline], ["Kernel"])
    rows: list[list[Inline]] = []
    counted = baseline.headline == CYCLES
    for trial in found.trials:
        if (d := trial.measured) and trial.offer:
            first, saved = trial.findings[0], _saved_percent(trial, found)
            predicted = one_figure(first.estimate) or f"{first.severity} in general"
            shares = [predicted, "" if saved is None else f"{saved:.2f}%"]
            headline, *others = (percent(metric.change) for metric in trial.metrics.values())
            remedy = [", ".join(_rules(trial)), trial.offer.change, trial.offer.tradeoff]
            rows.append([*remedy, *shares, headline, interval(d), *others, verdict(d)])
    header = ["rule", "change", "gives up", "predicted", "measured", METRIC_TITLES[baseline.headline]]
    header += ["interval", *(["instructions"] if counted else []), "verdict"]
    yield Table(header, rows, optional="interval", numbers=range(4, len(header) - 1))
    sentences = ["Predicted and measured are the share of CPU time that a change saves."]
    if counted and found.kernel_share:
        sentences.append(
            f"Measured is the change in modelled cycles times the kernel's {found.kernel_share:.0%} share."
        )
    sentences.append(f"The intervals hold together with {CONFIDENCE:.0%} confidence.")
    if (agreement := found.rank_agreement) is not None:
        sentences.append(f"The two orders agree with a Spearman correlation of {agreement:.2f}.")
    yield Paragraph(" ".join(sentences) if rows else "No recommendation could be measured.")
    if skipped := [[", ".join(_rules(trial)), trial.skipped] for trial in found.trials if trial.skipped]:
        yield Heading("Not measured")
        yield Table(["rule", "why"], skipped)


def verify_document(found: Verification) -> dict[str, object]:
    trials = [
        {
            "rules": _rules(trial),
            "change": trial.offer and trial.offer.change,
            "tradeoff": trial.offer and trial.offer.tradeoff,
            "predicted_percent": trial.predicted_percent,
            "measured_percent": _saved_percent(trial, found),
            "metrics": trial.metrics,
            "skipped": trial.skipped,
        }
        for trial in found.trials
    ]
    baseline = found.baseline
    how = {"machine": baseline.machine, "method": baseline.method, "metric": baseline.headline}
    return {"schema": 1, **how, "spearman": found.rank_agreement, "trials": trials}
