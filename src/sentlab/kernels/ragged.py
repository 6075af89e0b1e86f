"""Rows of different lengths, stored as flat values plus offsets."""

import numpy as np

from .arrays import allocate_empty, allocate_zeros
from .runtime import count_trailing_zeros, kernel

NO_MAX_LENGTH = 2**62  # a length limit that never truncates


@kernel
def take_rows(
    values: np.ndarray, offsets: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the values and offsets of `rows`, in that order."""
    selected_offsets = allocate_zeros(len(rows) + 1, np.int64)
    for i, row in enumerate(rows):
        selected_offsets[i + 1] = selected_offsets[i] + offsets[row + 1] - offsets[row]
    selected = allocate_empty(selected_offsets[-1], values.dtype)
    for i, row in enumerate(rows):
        source, target = values[offsets[row] : offsets[row + 1]], selected[selected_offsets[i] :]
        for j in range(len(source)):
            target[j] = source[j]
    return selected, selected_offsets


@kernel
def index_unique_ids(ids: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted unique `ids`, and a table from each id to 1 + its index in them."""
    bitmap = allocate_zeros(size // 64 + 1, np.uint64)
    one = np.uint64(1)
    for value in ids:
        bitmap[np.uint32(value >> 6)] |= one << np.uint64(value & 63)
    unique_ids = allocate_empty(min(size, len(ids)), np.int64)
    id_to_slot = allocate_empty(size, np.uint32)
    count = 0
    for index, bits in enumerate(bitmap):
        while bits:
            unique_ids[count] = 64 * index + np.int64(count_trailing_zeros(bits))
            id_to_slot[unique_ids[count]] = count + 1
            count += 1
            bits &= bits - one
    return unique_ids[:count], id_to_slot


@kernel
def count_ids(ids: np.ndarray, offsets: np.ndarray, rows: np.ndarray, size: int) -> np.ndarray:
    """Count the occurrences of each id in `rows`."""
    counts = allocate_zeros(size, np.int64)
    for row in rows:
        for value in ids[offsets[row] : offsets[row + 1]]:
            counts[np.uint32(value)] += 1
    return counts


@kernel
def remap_ids(
    ids: np.ndarray, offsets: np.ndarray, rows: np.ndarray, new_ids: np.ndarray, max_length: int
) -> tuple[np.ndarray, np.ndarray]:
    """Map the ids of `rows` by `new_ids`, drop negative ones, and truncate to `max_length`."""
    size = 0
    for row in rows:
        size += offsets[row + 1] - offsets[row]
    mapped_ids = allocate_empty(size, np.int32)
    mapped_offsets = allocate_zeros(len(rows) + 1, np.int64)
    count = 0
    for i, row in enumerate(rows):
        for old_id in ids[offsets[row] : offsets[row + 1]]:
            new_id = new_ids[np.uint32(old_id)]
            mapped_ids[np.uint64(count)] = new_id
            count += new_id >= 0
        mapped_offsets[i + 1] = count = mapped_offsets[i] + min(
            count - mapped_offsets[i], max_length
        )
    return mapped_ids[:count], mapped_offsets
