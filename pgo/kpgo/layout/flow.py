"""Lays out the code of an optimized kernel by a trace of that kernel, as Propeller does.

The compiler's profile predates inlining, so only the trace can tell the copies of a function apart.
"""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from klab.core.grouping import grouped
from klab.kernel.symbols import Symbol
from klab.machines.tracer import Trace
from kpgo.layout.block_map import Block, MappedFunction
from kpgo.layout.chains import chain_order

CLUSTERS, ORDER = "clusters", "order"

# The hottest blocks, up to this share of all block executions, are hot. The rest go to the .cold part.
_HOT_SHARE = 0.995
# A function is rearranged only if it has a block within this share. The out-of-line copies of the others
# mostly serve untrained callers, about which the trace says nothing.
_REARRANGED_SHARE = 0.98


class PlacedBlock(NamedTuple):
    start: int
    function: str
    block: Block
    is_entry: bool


@dataclass
class Flow:
    """Execution counts. A block is identified by its index in the list from `placed_blocks`."""

    counts: Counter[int] = field(default_factory=Counter)
    transfers: Counter[tuple[int, int]] = field(default_factory=Counter)
    calls: Counter[tuple[str, str]] = field(default_factory=Counter)


def placed_blocks(functions: Sequence[MappedFunction], symbols: Sequence[Symbol]) -> list[PlacedBlock]:
    """All blocks in address order. A function is skipped if its symbol is not unique."""
    uses = Counter(symbol.name for symbol in symbols)
    address = {symbol.name: symbol.start for symbol in symbols if uses[symbol.name] == 1}
    placed = []
    for function in functions:
        names = [function.name, f"{function.name}.cold"][: len(function.parts)]
        if all(name in address for name in names):
            placed += [
                PlacedBlock(address[name] + block.offset, function.name, block, block.id == function.entry)
                for name, part in zip(names, function.parts, strict=True)
                for block in part.blocks
            ]
    return sorted(placed, key=lambda block: block.start)


def flow_of(trace: Trace, blocks: Sequence[PlacedBlock]) -> Flow:
    starts, steps, flow = [block.start for block in blocks], [0] * (len(blocks) + 1), Flow()
    for first, last, count in trace.blocks:
        steps[bisect_left(starts, first)] += count
        steps[bisect_right(starts, last)] -= count
    flow.counts.update({place: count for place, count in enumerate(accumulate(steps)) if count})
    jumped_from, jumped_to = Counter[int](), Counter[int]()
    for branch, target, count in trace.edges:
        source, reached = bisect_right(starts, branch) - 1, bisect_left(starts, target)
        if source < 0 or branch >= starts[source] + blocks[source].block.size:
            continue
        if starts[reached : reached + 1] != [target]:
            continue
        if blocks[reached].is_entry:
            flow.calls[blocks[source].function, blocks[reached].function] += count
        elif blocks[source].function == blocks[reached].function:
            flow.transfers[source, reached] += count
            jumped_from[source] += count
            jumped_to[reached] += count
    for place, count in flow.counts.items():
        fallen = min(count - jumped_from[place], flow.counts[place + 1] - jumped_to[place + 1])
        if fallen > 0 and blocks[place].block.falls_through and not blocks[place + 1].is_entry:
            flow.transfers[place, place + 1] += fallen
    return flow


def mixed(weighted: Sequence[tuple[Flow, float]]) -> Flow:
    """Adds the flows up, each scaled to its weight, however long it ran."""
    mix, total = Flow(), sum(flow.counts.total() for flow, _ in weighted)
    weights = sum(weight for _, weight in weighted)
    for flow, weight in weighted:
        factor = weight / weights * total / (flow.counts.total() or 1)
        mix.counts.update({place: round(n * factor) for place, n in flow.counts.items()})
        mix.transfers.update({pair: round(n * factor) for pair, n in flow.transfers.items()})
        mix.calls.update({pair: round(n * factor) for pair, n in flow.calls.items()})
    return mix


def write_layout(blocks: Sequence[PlacedBlock], flow: Flow, folder: Path, may_split: bool = True) -> None:
    """Writes LLVM's basic-block sections file, with one cluster per function, and lld's symbol order.

    LLVM moves the blocks that a cluster omits to the function's cold part.
    """
    places = grouped((block.function, place) for place, block in enumerate(blocks))
    hot: dict[str, dict[int, int]] = defaultdict(dict)
    for place in _hottest(flow.counts, _HOT_SHARE):
        hot[blocks[place].function][place] = flow.counts[place]
    transfers: dict[str, dict[tuple[int, int], int]] = defaultdict(dict)
    for pair, count in flow.transfers.items():
        transfers[blocks[pair[0]].function][pair] = count
    entries = {block.function: place for place, block in enumerate(blocks) if block.is_entry}
    rearranged = {blocks[place].function for place in _hottest(flow.counts, _REARRANGED_SHARE)}
    lines, heat = ["v1"], {}
    for function, counts in sorted(hot.items()):
        entry = entries[function]
        order = chain_order({entry: flow.counts[entry], **counts}, transfers[function], entry)
        if function in rearranged:
            cluster = order if may_split else dict.fromkeys([*order, *places[function]])
            lines += [f"f {function}", f"c {' '.join(str(blocks[place].block.id) for place in cluster)}"]
        sizes = {place: blocks[place].block.size for place in order}
        heat[function] = sum(flow.counts[p] * size for p, size in sizes.items()) / (sum(sizes.values()) or 1)
    (folder / CLUSTERS).write_text("".join(f"{line}\n" for line in lines))
    (folder / ORDER).write_text("".join(f"{function}\n" for function in chain_order(heat, flow.calls)))


def _hottest(counts: Counter[int], share: float) -> list[int]:
    descending = sorted(counts.values(), reverse=True)
    least = descending[bisect_left(list(accumulate(descending)), counts.total() * share)]
    return sorted(place for place, count in counts.items() if count >= least)
