"""The page of `klab bisect`."""

from collections.abc import Iterator, Sequence

from klab.analysis.bisection import Bisection
from klab.analysis.compare import Verdict, possibly_slower
from klab.analysis.reports.common import (
    figure_title,
    finding,
    interval,
    percent,
    provenance,
    verdict_in_words,
)
from klab.analysis.results import Result
from klab.pages.document import Block, Fields, Heading, Paragraph


def bisection_page(found: Bisection, results: Sequence[Result], within: float) -> Iterator[Block]:
    whole, figure = found.whole, figure_title(results[0].headline)
    verdict = verdict_in_words(whole.verdict, results[0])
    yield Heading(f"{found.test}: {verdict}, {finding(found.comparisons[found.test])}", 1)
    yield provenance(results)
    for number, cause in enumerate(found.causes, start=1):
        yield Heading(
            f"Cause {number}: {percent(cause.difference.change)} {figure} ({interval(cause.difference)})"
        )
        yield Fields([("Change" if cause.exact else "One of", cause.changes)])
    others = {test: comparison for test, comparison in found.comparisons.items() if test != found.test}
    slower = [f"{test}: {finding(c)}" for test, c in others.items() if c.headline.verdict == Verdict.SLOWER]
    doubtful = possibly_slower(found.comparisons)
    yield Fields([("Slower too, and not searched", slower), ("May be slower", doubtful)])
    if whole.verdict != Verdict.SLOWER and doubtful:
        outcome = "The runs vary too much to tell whether B is slower. More --seeds may tell."
    elif whole.verdict != Verdict.SLOWER:
        outcome = "B is not measurably slower, so there is nothing to look for."
    elif found.causes and found.rest <= within:
        outcome = f"Without that, {percent(found.rest)} is left, which is within {within:.0%}."
    else:
        outcome = (
            f"{percent(found.rest)} is left, which no single change shows clearly. More --seeds may tell."
        )
    yield Paragraph(f"{outcome} {found.changes} changes were searched with {found.kernels} kernels.")
