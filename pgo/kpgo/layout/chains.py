"""Orders code so that the most frequent branches fall through, and equally hot code lies together."""

from collections.abc import Mapping


def chain_order[Node: (int, str)](
    counts: Mapping[Node, float], transfers: Mapping[tuple[Node, Node], float], first: Node | None = None
) -> list[Node]:
    """Pettis-Hansen ordering: edges, heaviest first, join the end of one chain to the start of another."""
    successor: dict[Node, Node] = {}
    starts, other_end = set(counts), {node: node for node in counts}
    for source, target in sorted(transfers, key=lambda pair: -transfers[pair]):
        joinable = source in counts and source not in successor and target in starts and target != first
        if joinable and other_end[source] != target:
            successor[source] = target
            starts.remove(target)
            head, tail = other_end[source], other_end[target]
            other_end[head], other_end[tail] = tail, head
    chains = [[node] for node in counts if node in starts]
    for chain in chains:
        while chain[-1] in successor:
            chain.append(successor[chain[-1]])
    chains.sort(key=lambda chain: (chain[0] != first, -sum(counts[node] for node in chain) / len(chain)))
    return [node for chain in chains for node in chain]
