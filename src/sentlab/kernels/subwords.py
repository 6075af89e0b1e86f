"""Count the subwords of texts into sparse rows, from those of their distinct words."""

import numpy as np

from .arrays import allocate_empty, allocate_minus_ones, allocate_zeros
from .runtime import kernel


@kernel
def count_rows(
    words: np.ndarray,
    offsets: np.ndarray,
    subwords: np.ndarray,
    subword_counts: np.ndarray,
    word_offsets: np.ndarray,
    new_columns: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """Sum the CSR rows of each text's words. Negative words and new columns are dropped."""
    max_entries = 0
    for word in words:
        max_entries += word_offsets[word + 1] - word_offsets[word] if word >= 0 else 0
    columns = allocate_empty(max_entries, np.int32)  # pages that are never written use no memory
    counts = allocate_empty(max_entries, np.float32)
    row_offsets = allocate_zeros(len(offsets), np.int64)
    subword_to_entry = allocate_minus_ones(
        len(new_columns), np.int64
    )  # stale entries count as empty
    entry_count = 0
    for doc in range(len(offsets) - 1):
        for word in words[offsets[doc] : offsets[doc + 1]]:
            if word < 0:
                continue
            for index in range(word_offsets[word], word_offsets[word + 1]):
                subword = np.uint32(subwords[index])
                if subword_to_entry[subword] >= row_offsets[doc]:
                    counts[subword_to_entry[subword]] += subword_counts[index]
                elif new_columns[subword] >= 0:
                    subword_to_entry[subword] = entry_count
                    columns[entry_count] = new_columns[subword]
                    counts[entry_count] = subword_counts[index]
                    entry_count += 1
        row_offsets[doc + 1] = entry_count
    return columns[:entry_count], counts[:entry_count], row_offsets
