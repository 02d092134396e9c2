"""The page of `klab explain`."""

import shlex
from collections.abc import Iterator, Sequence
from functools import partial

from klab.analysis.compare import Comparison
from klab.analysis.explain import Cues, Setting, Stacks, functions, heaviest_path
from klab.analysis.reports.common import amount, finding, provenance
from klab.analysis.reports.flame import flame_graph
from klab.analysis.results import Result
from klab.guest.subject import Subject
from klab.pages.document import Block, Fields, Heading, Paragraph, Picture, Span, Table

_LISTED_FUNCTIONS = 20
_LISTED_OPTIONS = 40


def _signed(cycles: float) -> str:
    return "+" * (cycles > 0) + amount(cycles)


def explanation_page(
    results: Sequence[Result], comparison: Comparison, stacks: Sequence[Stacks], whole_lists: bool
) -> Iterator[Block]:
    [(name, boots)] = results[0].boots().items()
    yield Heading(f"{name}: {comparison.headline.verdict}, {finding(comparison)}", 1)
    yield provenance(results, "AB")
    before, after = (sum(side.values()) for side in stacks)
    yield Heading(
        f"Kernel functions, in mean modelled cycles per {boots[0].unit}: "
        f"{amount(before)} in A, {amount(after)} in B"
    )
    rows = [
        [f.name, amount(f.before), amount(f.after), _signed(f.change), _signed(f.change_with_callees)]
        for f in functions(*stacks)[: _LISTED_FUNCTIONS * (3 if whole_lists else 1)]
        if f.change
    ]
    yield Table(["function", "A", "B", "change", "with callees"], rows, numbers=range(1, 5))
    path = [f"{function} ({_signed(change)})" for function, change in heaviest_path(*stacks)]
    yield Fields([("Mostly under", [" > ".join(path)] if path else [])])
    if whole_lists:
        yield Paragraph(
            "Red frames cost more in B, and blue ones less. A frame is as wide as on its costlier side."
        )
    yield Picture(partial(flame_graph, *stacks))


def cues_page(subjects: Sequence[Subject], cues: Cues, whole_lists: bool) -> Iterator[Block]:
    options = [Setting(f"CONFIG_{s.name}", s.before, s.after) for s in cues.config or []]
    listed = options if whole_lists else options[:_LISTED_OPTIONS]
    parts = {
        "boot argument": cues.boot_line,
        "setting": cues.settings,
        "CPU": cues.vulnerabilities,
        "option": listed,
    }
    yield Heading("What else differs")
    for title, settings in parts.items():
        yield Table([title, "A", "B"], [[s.name, _value(s.before), _value(s.after)] for s in settings])
    if len(listed) < len(options):
        yield Paragraph(f"{len(options) - len(listed)} more options differ; the other formats list them all.")
    if cues.config is None:
        yield Paragraph("A kernel comes without its config, so options were not compared.")
    elif options:
        paths = shlex.join(str(subject.kernel.folder / "config") for subject in subjects if subject.kernel)
        yield Fields([("What they cost", [Span(f"kadvise check {paths}", "code")])])
    elif not any(parts.values()):
        yield Paragraph("Nothing in the configs, boot lines or settings.")


def _value(value: str | None) -> Span:
    return Span("absent", "muted") if value is None else Span(value or "given")
