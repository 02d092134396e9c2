"""Groups or adds up values by a key. Unlike itertools.groupby, these need no sorted input."""

from collections.abc import Iterable


def grouped[Key, Value](pairs: Iterable[tuple[Key, Value]]) -> dict[Key, list[Value]]:
    """Each key's values. Both keys and values stay in the order in which they came."""
    groups: dict[Key, list[Value]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups


def summed[Key, Number: (int, float)](pairs: Iterable[tuple[Key, Number]]) -> dict[Key, Number]:
    totals: dict[Key, Number] = {}
    for key, value in pairs:
        totals[key] = totals.get(key, 0) + value
    return totals
