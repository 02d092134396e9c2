"""Folded stacks, as flame graphs take them: `program;outer;inner COUNT`."""

import re
from collections.abc import Iterable

from kadvise.evidence.formats.fields import DECIMAL, Programs, decimal
from kadvise.evidence.model import Activity
from kadvise.evidence.stacks import KERNEL_ENTRY, StackCollector
from klab.errors import InputError

_WEIGHT = re.compile(DECIMAL)
_GROUPED = re.compile(r"[1-9]\d{0,2},\d{3}")


def looks_folded(lines: list[str]) -> bool:
    rows = [line.split() for line in lines if line.strip() and not line.startswith(("#", "```"))]
    stacks = [row for row in rows if len(row) > 1 and _WEIGHT.fullmatch(row[-1]) and ";" in "".join(row)]
    if stacks and all(len(row) > 2 and row[-2].isdigit() for row in stacks):
        raise InputError("these are differential folded stacks, with two counts", hint="give one profile")
    counted = sum(len(row) > 1 and row[-1][0].isdigit() for row in rows)
    return bool(stacks) and 2 * counted >= len(rows)


def read_folded(lines: Iterable[str], arch: str) -> Activity:
    stacks, programs = StackCollector(), Programs()
    skipped = 0
    for line in lines:
        fields = line.rsplit(None, 1)
        if len(fields) < 2 or line.startswith(("#", "$ ")) or (weight := _weight(fields[1])) is None:
            skipped += ";" in line and not line.startswith(("#", "$ "))
            continue
        stack = fields[0]
        if kernel_frames := _kernel_frames(stack):
            stacks.add(kernel_frames, weight)
        else:
            stacks.add_user(stack.rpartition(";")[2], weight)
        programs.add(stack.partition(";")[0].lstrip(), weight)
    samples, notes = stacks.finish()
    if not samples.stacks:
        raise InputError(
            "the folded stacks have no kernel frames",
            hint="sample as root, and fold with `stackcollapse-perf.pl --kernel` to mark them",
        )
    if skipped:
        notes.append(f"Stacks without a count were passed over: {skipped}.")
    return Activity("folded", programs=programs.main(), samples=samples, notes=notes)


def _weight(text: str) -> float | None:
    if text.isdecimal() and len(text) <= 20:
        return int(text)
    if _GROUPED.fullmatch(text):
        raise InputError(
            f"the count {text!r} may be a fraction or thousands", hint="write it without a comma"
        )
    return decimal(text) if _WEIGHT.fullmatch(text) else None


def _kernel_frames(stack: str) -> str:
    if (mark := stack.find("_[k]")) >= 0:
        return stack[stack.rfind(";", 0, mark) + 1 :]
    entry = KERNEL_ENTRY.search(f";{stack}")
    return stack[entry.start() :].removeprefix("-;") if entry else ""
