"""An n-gram vocabulary, which maps n-grams to columns and counts them."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from ..kernels import bags
from ..kernels.runtime import map_ordered
from ..utils.threads import get_thread_count

BLOCK_TOKENS = 600_000
MAX_NGRAMS = 1_000_000  # per n-gram order; the most frequent are selected

Block = tuple[np.ndarray, np.ndarray]  # ids and offsets


def _split_into_blocks(ids: np.ndarray, offsets: np.ndarray, block_tokens: int) -> Iterator[Block]:
    boundaries = np.flatnonzero(np.diff(offsets[:-1] // block_tokens)) + 1
    for start, stop in pairwise([0, *boundaries, len(offsets) - 1]):
        yield ids[offsets[start] : offsets[stop]], offsets[start : stop + 1] - offsets[start]


def _find_unique_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the unique values of the sorted array `keys`, and the first index of each."""
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    return keys[starts], starts


class Ngrams:
    """The first columns are the word ids. The rest correspond to `keys`, shorter n-grams first."""

    def __init__(self, vocabulary_size: int, max_order: int, keys: np.ndarray) -> None:
        self.vocabulary_size, self.max_order, self.keys = vocabulary_size, max_order, keys

    def __len__(self) -> int:
        return self.vocabulary_size + len(self.keys)

    @classmethod
    def fit(
        cls,
        ids: np.ndarray,
        offsets: np.ndarray,
        vocabulary_size: int,
        max_order: int,
        min_count: int,
        max_ngrams: int = MAX_NGRAMS,
    ) -> Self:
        """Select frequent n-grams order by order, since none is more frequent than its prefix."""
        ngrams = cls(vocabulary_size, 1, np.empty(0, np.int64))
        for ngram_order in range(2, max_order + 1):
            keys, counts = np.empty(0, np.int64), np.empty(0, np.int64)
            for block in _split_into_blocks(ids, offsets, 30 * BLOCK_TOKENS):
                block_keys = bags.extend_ngram_keys(
                    ngrams.find_columns_by_position(block)[-1], *block, vocabulary_size
                )
                block_keys.sort()
                unique_keys, starts = _find_unique_keys(block_keys)
                new_counts = np.diff(starts, append=len(block_keys))
                if len(keys):
                    merged_keys = np.concatenate([keys, unique_keys])
                    order = merged_keys.argsort(kind="stable")
                    unique_keys, starts = _find_unique_keys(merged_keys[order])
                    new_counts = np.add.reduceat(
                        np.concatenate([counts, new_counts])[order], starts
                    )
                keys, counts = unique_keys, new_counts
            cutoff = -max_ngrams - 1
            count_threshold = np.partition(counts, cutoff)[cutoff] if len(keys) > max_ngrams else 0
            frequent_keys = keys[counts >= max(min_count, count_threshold + 1)]
            ngrams = cls(vocabulary_size, ngram_order, np.concatenate([ngrams.keys, frequent_keys]))
        return ngrams

    @cached_property
    def _hash_table(self) -> np.ndarray:
        return bags.build_hash_table(self.keys, self.vocabulary_size)

    def find_columns_by_position(self, block: Block) -> list[np.ndarray]:
        """Return, for each length, the column of the n-gram that ends at each position."""
        columns_by_order = [block[0]]
        while len(columns_by_order) < self.max_order:
            columns_by_order.append(
                bags.look_up_columns(
                    bags.extend_ngram_keys(columns_by_order[-1], *block, self.vocabulary_size),
                    self._hash_table,
                )
            )
        return columns_by_order

    def count_features(
        self,
        ids: np.ndarray,
        offsets: np.ndarray,
        column_map: np.ndarray,
        ending: int = 0,
        apply_weights: Callable[..., None] | None = None,
    ) -> tuple[np.ndarray, ...]:
        """Return CSR columns, counts and offsets. `column_map` remaps columns; -1 drops one."""

        def count_block(block: Block) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            rows = bags.count_rows(
                np.stack(self.find_columns_by_position(block)), block[1], column_map, ending
            )
            if apply_weights:
                apply_weights(*rows)
            return rows

        if len(ids) <= BLOCK_TOKENS:
            return count_block((ids, offsets))
        # Allocate for the upper bound; pages that are never written use no physical memory.
        columns = np.empty(len(ids) * self.max_order, np.int32)
        counts = np.empty(len(columns), np.float32)
        offset_blocks = [np.zeros(1, np.int64)]
        _ = self._hash_table  # build the cached property before the worker threads read it
        for block_columns, block_counts, row_offsets in map_ordered(
            count_block, _split_into_blocks(ids, offsets, BLOCK_TOKENS), get_thread_count()
        ):
            start = offset_blocks[-1][-1]
            (
                columns[start : start + len(block_columns)],
                counts[start : start + len(block_columns)],
            ) = (
                block_columns,
                block_counts,
            )
            offset_blocks.append(start + row_offsets[1:])
        row_offsets = np.concatenate(offset_blocks)
        return columns[: row_offsets[-1]], counts[: row_offsets[-1]], row_offsets

    def decode_column(self, column: int) -> list[int]:
        if column < self.vocabulary_size:
            return [column]
        prefix, last_id = divmod(
            int(self.keys[column - self.vocabulary_size]), self.vocabulary_size
        )
        return [*self.decode_column(prefix), last_id]
