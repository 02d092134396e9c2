"""One call graph cut out of `perf report`, without the table around it."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice

from kadvise.evidence.formats.fields import DECIMAL, decimal
from kadvise.evidence.model import Activity
from kadvise.evidence.stacks import KERNEL_ENTRY, StackCollector, function_name
from kadvise.evidence.subsystems import work_of
from klab.errors import InputError

# "|--18.87%--name" from --stdio, "- 18.87% name" from perf's screen, or "|- 18.87% - name" as retyped.
BRANCH = rf"([ \t|>`]*+)[+-]{{1,3}} ?({DECIMAL}) ?%(?:--| - | ) ?([A-Za-z_][\w.:]*|0x\w+)[ \t]*$"
_BRANCH = re.compile(BRANCH)
# perf prints no percentage for a function that has all of its caller's.
_ONLY_CALLEE = re.compile(r"([ \t|>]++)(?:---)?([A-Za-z_][\w.:]*|0x\w+)(?: \(inlined\))?[ \t]*$")
_MOST_LINES, _MOST_DEPTH = 100_000, 256
_ROUNDING = 0.1


@dataclass
class _Node:
    name: str
    column: int
    percent: float
    callees: list[_Node] = field(default_factory=list)

    @property
    def unexplained(self) -> float:
        return self.percent - sum(callee.percent for callee in self.callees)


def read_call_tree(lines: Iterable[str], arch: str) -> Activity:
    root = _parse(iter(lines))
    # With `-g fractal`, each percentage is of the caller's.
    relative = any(node.unexplained < -_ROUNDING * len(node.callees) for node in _below(root))
    stacks = StackCollector()
    for frames, percent in _paths(root, [], 100, relative):
        if percent > 0:
            _add(stacks, frames, percent)
    if root.unexplained < -_ROUNDING * len(root.callees):
        raise InputError("the call graphs add up to more than 100%", hint="give one, or all of `perf report`")
    samples, notes = stacks.finish()
    samples.total, samples.partial = 100, True
    notes.append(f"The call graph covers {100 - root.unexplained:.0f}% of the samples; the rest is unknown.")
    return Activity("perf-call-tree", samples=samples, notes=notes)


def _parse(lines: Iterator[str]) -> _Node:
    path = [_Node("", -1, 100)]
    for line in islice(lines, _MOST_LINES):
        if branch := _BRANCH.match(line):
            while path[-1].column >= len(branch[1]):
                path.pop()
            node = _Node(branch[3], len(branch[1]), decimal(branch[2]))
        elif len(path) > 1 and (callee := _ONLY_CALLEE.match(line)):
            node = _Node(callee[2], path[-1].column, -1)
        else:
            continue
        path[-1].callees.append(node)
        path.append(node)
        if len(path) > _MOST_DEPTH:
            raise InputError(f"the call graph is deeper than the limit of {_MOST_DEPTH} calls")
    if next(lines, None) is not None:
        raise InputError(f"the call graph is longer than the limit of {_MOST_LINES:,} lines")
    return _joined(path[0])


def _joined(node: _Node) -> _Node:
    """Makes one node of a function and the chain of its only callees, which share its percentage."""
    while node.callees and node.callees[0].percent < 0:
        only = node.callees[0]
        node.name, node.callees = f"{node.name};{only.name}", only.callees + node.callees[1:]
    node.callees = [_joined(callee) for callee in node.callees]
    return node


def _below(node: _Node) -> Iterator[_Node]:
    for callee in node.callees:
        yield callee
        yield from _below(callee)


def _paths(node: _Node, above: list[str], whole: float, relative: bool) -> Iterator[tuple[list[str], float]]:
    """Each chain of calls, with the percentage of all samples that end in it."""
    for callee in node.callees:
        frames = [*above, *callee.name.split(";")]
        percent = whole * callee.percent / 100 if relative else callee.percent
        left = 1 - sum(below.percent for below in callee.callees) / 100
        yield frames, percent * left if relative else callee.unexplained
        yield from _paths(callee, frames, percent, relative)


def _add(stacks: StackCollector, frames: list[str], percent: float) -> None:
    """A call graph does not say which frames are the kernel's, so that goes by their names."""
    entries = [n for n, frame in enumerate(frames) if KERNEL_ENTRY.match(f";{frame}")]
    known = [n for n, frame in enumerate(frames) if work_of(function_name(frame))]
    # With --no-children, perf puts callers below callees, so the kernel's functions precede its entry.
    if entries and known and known[0] < entries[0] and known[-1] <= entries[-1]:
        stacks.add(";".join(frames[entries[-1] :: -1]), percent)
    elif entries or known:
        stacks.add(";".join(frames[min(entries or known) :]), percent)
    else:
        stacks.add_user(frames[-1], percent)
