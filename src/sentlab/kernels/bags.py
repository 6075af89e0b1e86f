"""Count n-grams into sparse rows.

An n-gram's key is `prefix * words + last word`, where `prefix` is the column of the n-gram one
word shorter. A word's column is its id.
"""

import numpy as np

from .arrays import allocate_empty, allocate_minus_ones, allocate_zeros
from .runtime import inlined, kernel
from .simd import prefetch

_PREFETCH_DISTANCE = 12  # lookups miss the CPU cache, so they are prefetched
_SUBLINEAR_TF = 1 + np.log(np.arange(64, dtype=np.float32).clip(1))


@inlined
def _hash_to_slot(key: int, size: int) -> int:
    hash_value = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)
    return int(np.int64(hash_value >> np.uint64(32))) & (size - 1)


@inlined
def _compute_table_size(min_size: int) -> int:
    size = 16
    while size < min_size:
        size *= 2
    return size


@kernel
def build_hash_table(keys: np.ndarray, first_column: int) -> np.ndarray:
    """Build an open-addressing hash table whose rows are (key, column)."""
    size = _compute_table_size(2 * len(keys))
    table = allocate_minus_ones((size, 2), np.int64)
    for index, key in enumerate(keys):
        prefetch(
            table, 2 * _hash_to_slot(keys[min(index + _PREFETCH_DISTANCE, len(keys) - 1)], size)
        )
        slot = _hash_to_slot(key, size)
        while table[slot, 0] >= 0:
            slot = (slot + 1) & (size - 1)
        table[slot, 0], table[slot, 1] = key, first_column + index
    return table


@kernel
def extend_ngram_keys(
    prefixes: np.ndarray, ids: np.ndarray, offsets: np.ndarray, vocabulary_size: int
) -> np.ndarray:
    """Find the key of the n-gram that ends at each position; -1 where a part is unknown."""
    keys = allocate_minus_ones(len(ids), np.int64)
    for doc in range(len(offsets) - 1):
        for index in range(offsets[doc] + 1, offsets[doc + 1]):
            if prefixes[index - 1] > 0 and ids[index] > 0:
                keys[index] = np.int64(prefixes[index - 1]) * vocabulary_size + ids[index]
    return keys


@kernel
def look_up_columns(keys: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Return each key's column, or 0 (the unknown word) for a key that is not in `table`."""
    columns = allocate_zeros(len(keys), np.int32)
    size = len(table)
    for index, key in enumerate(keys):
        prefetch(
            table, 2 * _hash_to_slot(keys[min(index + _PREFETCH_DISTANCE, len(keys) - 1)], size)
        )
        if key >= 0:
            slot = _hash_to_slot(key, size)
            while table[slot, 0] >= 0 and table[slot, 0] != key:
                slot = (slot + 1) & (size - 1)
            columns[index] = max(table[slot, 1], 0)
    return columns


@kernel
def count_rows(
    ngram_columns: np.ndarray, offsets: np.ndarray, new_columns: np.ndarray, tail_length: int
) -> tuple[np.ndarray, ...]:
    """Count `ngram_columns` (n, positions) into CSR rows, dropping negative columns.

    The count is negated for a feature that occurs in its text's last `tail_length` positions.
    """
    columns, counts = (
        allocate_empty(ngram_columns.size + 1, np.int32),
        allocate_empty(ngram_columns.size + 1, np.float32),
    )
    row_offsets = allocate_zeros(len(offsets), np.int64)
    entry_count = 0
    max_entries = 1
    for doc in range(len(offsets) - 1):
        max_entries = max(max_entries, len(ngram_columns) * (offsets[doc + 1] - offsets[doc]))
    entry_table = allocate_minus_ones(
        _compute_table_size(4 * max_entries), np.int32
    )  # stale entries count as empty
    for doc in range(len(offsets) - 1):
        start, stop = offsets[doc], offsets[doc + 1]
        row_start = entry_count
        slot_count = min(
            len(entry_table), _compute_table_size(8 * len(ngram_columns) * (stop - start))
        )
        for order_columns in ngram_columns:
            for index in range(start, stop):
                prefetch(
                    new_columns,
                    order_columns[
                        np.uint64(min(index + _PREFETCH_DISTANCE, len(order_columns) - 1))
                    ],
                )
                column = new_columns[np.uint32(order_columns[np.uint64(index)])]
                if column < 0:
                    continue
                slot = np.uint64(_hash_to_slot(column, slot_count))
                while (
                    entry_table[slot] >= row_start
                    and columns[np.uint32(entry_table[slot])] != column
                ):
                    slot = (slot + np.uint64(1)) & np.uint64(slot_count - 1)
                # Branchless: a branch would be mispredicted for every other word.
                columns[np.uint64(entry_count)], counts[np.uint64(entry_count)] = column, 0
                entry = np.uint32(
                    entry_table[slot] if entry_table[slot] >= row_start else entry_count
                )
                count = abs(counts[entry]) + np.float32(1)
                entry_table[slot] = entry
                counts[entry] = -count if stop - index <= tail_length else count
                entry_count += entry == entry_count
        row_offsets[doc + 1] = entry_count
    return columns[:entry_count], counts[:entry_count], row_offsets


@kernel
def apply_term_weights(
    columns: np.ndarray,
    values: np.ndarray,
    offsets: np.ndarray,
    binary: bool,
    sublinear: bool,
    tail_weight: float,
    idf: np.ndarray,
    l1_normalize: bool,
    l2_normalize: bool,
) -> None:
    """Compute term frequencies, scale negated counts by `tail_weight`, and multiply by `idf`.

    `l1_normalize` divides a row by its sum before `idf`; `l2_normalize` by its L2 norm after it.
    """
    for doc in range(len(offsets) - 1):
        start, stop = offsets[doc], offsets[doc + 1]
        row, ids = values[start:stop], columns[start:stop]
        row_sum, squared_norm = 0.0, 0.0
        for index in range(len(row)):
            value = np.float32(1) if binary else abs(row[index])
            if sublinear and not binary:
                value = (
                    _SUBLINEAR_TF[np.uint32(value)]
                    if value < len(_SUBLINEAR_TF)
                    else 1 + np.log(value)
                )
            value *= np.float32(tail_weight if row[index] < 0 else 1)
            row_sum += float(value)
            row[index] = value * idf[np.uint32(ids[index])]
            squared_norm += row[index] * row[index]
        divisor = row_sum if l1_normalize else np.sqrt(squared_norm) if l2_normalize else 1.0
        if divisor > 0:
            for index in range(len(row)):
                row[index] *= np.float32(1 / divisor)
