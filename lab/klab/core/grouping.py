"""Groups values by a key. Unlike itertools.groupby, this needs no sorted input."""

from collections.abc import Iterable


def grouped[Key, Value](pairs: Iterable[tuple[Key, Value]]) -> dict[Key, list[Value]]:
    """Each key's values. Both keys and values stay in the order in which they came."""
    groups: dict[Key, list[Value]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups
