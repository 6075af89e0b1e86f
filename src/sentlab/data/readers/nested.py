"""Address the values inside nested cells, such as JSON objects and Parquet structs."""

from collections.abc import Iterator, Sequence

MAX_NESTED_COLUMNS = 200
MAX_DEPTH = 8

KeyPath = tuple[int, *tuple[str, ...]]  # a column's index, then a key for each level


def is_container(cells: Sequence[object]) -> bool:
    """Return whether a column holds objects, other than a one-hot label `{"good": 1, "bad": 0}`."""
    objects = [cell for cell in cells if isinstance(cell, dict)]
    if objects:
        is_binary = all(value in (0, 1) for cell in objects for value in cell.values())
        return not is_binary or len(set().union(*objects)) < 2
    return any(isinstance(cell, list) and cell and isinstance(cell[0], dict) for cell in cells)


def find_key_paths(cells: Sequence[object], path: KeyPath) -> Iterator[KeyPath]:
    """Yield the path of each leaf value in `cells`, which are the values at `path`."""
    objects = [cell for cell in cells if isinstance(cell, dict)]
    for key in dict.fromkeys(key for cell in objects for key in cell):
        children = [cell[key] for cell in objects if key in cell]
        if not is_container(children):
            yield (*path, key)
        elif len(path) < MAX_DEPTH:
            yield from find_key_paths(children, (*path, key))


def get_nested_value(row: Sequence[object], path: KeyPath) -> object:
    """Return the value at `path`, or None if a key is absent."""
    value = row[path[0]] if path[0] < len(row) else None
    for key in path[1:]:
        value = value.get(key) if isinstance(value, dict) else None
    return value
