"""Group items by a key function, preserving their order."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable


def group_by_key[T](items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())
