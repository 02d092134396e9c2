"""Counters as GCC lays them out, in a .gcda file and in the dump of kbuild-wrappers/training/dump.h."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Literal, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from klab.core.grouping import summed
from klab.errors import StepError
from kpgo.profile.model import Function

ARCS, VALUES, CALLS, ALIGNMENTS, FIRST_RUN = 0, 3, 4, 6, 7
HISTOGRAMS: dict[int, Literal["interval", "power of two", "average"]] = {
    1: "interval",
    2: "power of two",
    5: "average",
}

MAGIC = b"kpgdump1"
_END = 2**64 - 1
_CROWDED = 48  # a site with this many values may have dropped later ones, so it is not used
_VALUES_PER_SITE = 32  # GCC's limit

Counters = dict[int, list[int]]  # GCC's counter kind -> its 64-bit words


class Note(msgspec.Struct, frozen=True, array_like=True):
    """A function without its counts, and the id that identifies it in the kernel's dump."""

    id: int
    unit: str  # the file that was compiled
    function: Function


class Record(NamedTuple):
    id: int
    checksum: int
    as_target: int  # identifies the function as an indirect-call target: Clang's address or GCC's id
    counters: Counters


def read_dump(dump: bytes) -> list[Record]:
    if not dump.startswith(MAGIC) or len(dump) % 8:
        raise StepError("the kernel gave no counters")
    words, records = iter(np.frombuffer(dump, "<u8", offset=len(MAGIC)).tolist()), []
    try:
        while (identity := next(words)) != _END:
            record = Record(identity, next(words), next(words), {})
            while (kind := next(words)) != _END:
                record.counters[kind] = list(islice(words, next(words)))
            records.append(record)
    except StopIteration:
        raise StepError("the kernel's counters were cut short") from None
    return records


def functions_of(records: Sequence[Record], notes: Sequence[Note]) -> list[Function]:
    """Joins records with their notes. Drops records without a note, and calls to uninstrumented code."""
    noted = {(note.id, note.function.checksum): note.function for note in notes}
    named = [(record, function) for record in records if (function := noted.get(record[:2]))]
    targets = {record.as_target: function.key for record, function in named}
    return [
        replace(
            function,
            counts=counters.get(ARCS, []),
            calls=[
                {targets[target]: n for target, n in site.items() if target in targets}
                for site in _sites(counters.get(CALLS, []))
            ],
            values=[
                {value - (value >> 63 << 64): n for value, n in site.items()} if len(site) < _CROWDED else {}
                for site in _sites(counters.get(VALUES, []))
            ],
            histograms={name: counters[kind] for kind, name in HISTOGRAMS.items() if counters.get(kind)},
            alignments=counters.get(ALIGNMENTS, []),
            first_run=sum(counters.get(FIRST_RUN, [])),
        )
        for (_, _, _, counters), function in named
    ]


def counters_of(function: Function, target_ids: Mapping[str, int]) -> Counters:
    calls = [{target_ids[key]: n for key, n in site.items() if key in target_ids} for site in function.calls]
    counters = {
        ARCS: function.counts,
        VALUES: _site_words(function.values),
        CALLS: _site_words(calls),
        ALIGNMENTS: function.alignments,
        FIRST_RUN: [function.first_run] if function.first_run else [],
        **{kind: function.histograms.get(name, []) for kind, name in HISTOGRAMS.items()},
    }
    return {kind: words for kind, words in sorted(counters.items()) if words}


def _sites(words: Sequence[int]) -> Iterator[dict[int, int]]:
    """Decodes value sites. Each is stored as: total, number of values, then (value, count) pairs."""
    at = 0
    while at + 1 < len(words):
        pairs = words[at + 2 : at + 2 + 2 * words[at + 1]]
        yield summed(zip(pairs[::2], pairs[1::2], strict=False))
        at += 2 + len(pairs)


def _site_words(sites: Sequence[Mapping[int, int]]) -> list[int]:
    words = []
    for site in sites:
        common = Counter(site).most_common(_VALUES_PER_SITE)
        words += [sum(site.values()), len(common), *(word for pair in common for word in pair)]
    return words
