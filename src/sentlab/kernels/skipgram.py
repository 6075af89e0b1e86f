"""Skip-gram with negative sampling.

All the context words of a window share one set of negatives, which turns the window into a small
matrix product.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from .arrays import allocate_empty, allocate_zeros
from .random import advance_rng, draw_below
from .runtime import kernel
from .sampling import EmbeddingConfig, draw_negatives, subsample_words, train_in_rounds
from .simd import LANES, allocate_aligned, load_vector, prefetch, sigmoid, store_vector, sum_lanes


@cache
def _make_training_kernel(width: int, target_count: int) -> Callable[..., None]:
    """Compile for rows of `width` floats, which then fit in registers."""

    @kernel
    def train_documents(
        ids: np.ndarray,
        offsets: np.ndarray,
        keep_thresholds: np.ndarray,
        noise: np.ndarray,
        window: int,
        vectors: np.ndarray,  # (2, vocabulary, width): as context, as target
        docs: np.ndarray,
        rates: np.ndarray,
        state: np.uint64,
    ) -> None:
        inputs, outputs = vectors[0], vectors[1]
        errors = allocate_aligned(2 * window * target_count + LANES)
        errors[:] = 0
        original_targets = allocate_aligned(target_count * width)
        context = allocate_empty(2 * window, np.int64)
        target_offsets, next_offsets = (
            allocate_zeros(target_count, np.int64),
            allocate_zeros(target_count, np.int64),
        )
        state = draw_negatives(target_offsets, next_offsets, noise, width, state)
        for index, doc in enumerate(docs):
            word_offsets, state = subsample_words(
                ids[offsets[doc] : offsets[doc + 1]], keep_thresholds, width, state
            )
            rate = np.float32(rates[index])
            length = len(word_offsets)
            for centre in range(length if length > 1 else 0):
                target_offsets[0] = word_offsets[centre]
                state = advance_rng(
                    draw_negatives(target_offsets, next_offsets, noise, width, state)
                )
                radius = 1 + draw_below(state, window)
                context_size = 0
                for i in range(max(0, centre - radius), min(length, centre + radius + 1)):
                    if i != centre:
                        context[context_size] = word_offsets[i]
                        context_size += 1
                for line in range(0, width, 16):
                    prefetch(inputs, word_offsets[min(centre + window + 1, length - 1)] + line)
                    prefetch(outputs, word_offsets[min(centre + 1, length - 1)] + line)

                for t in range(target_count):
                    target = load_vector(outputs, target_offsets[t], width)
                    store_vector(original_targets, t * width, target)
                    for line in range(0, width, 16):
                        prefetch(outputs, next_offsets[t] + line)
                    for c in range(context_size):
                        source = load_vector(inputs, context[c], width)
                        errors[np.uint64(t * context_size + c)] = sum_lanes(target * source)
                for offset in range(0, context_size * target_count, LANES):
                    store_vector(
                        errors, offset, sigmoid(load_vector(errors, offset, LANES)) * -rate
                    )
                for c in range(context_size):
                    errors[c] += rate
                for t in range(target_count):
                    if (
                        t and target_offsets[t] == target_offsets[0]
                    ):  # the centre word is not its own negative
                        for c in range(context_size):
                            errors[t * context_size + c] = 0
                    target = load_vector(outputs, target_offsets[t], width)
                    for c in range(context_size):
                        target += (
                            load_vector(inputs, context[c], width)
                            * errors[np.uint64(t * context_size + c)]
                        )
                    store_vector(outputs, target_offsets[t], target)
                for c in range(context_size):
                    source = load_vector(inputs, context[c], width)
                    for t in range(target_count):
                        source += (
                            load_vector(original_targets, t * width, width)
                            * errors[np.uint64(t * context_size + c)]
                        )
                    store_vector(inputs, context[c], source)

    return train_documents


def train_vectors(
    ids: np.ndarray,
    offsets: np.ndarray,
    counts: np.ndarray,
    config: EmbeddingConfig,
    report_progress: Callable[[int], object],
) -> np.ndarray:
    """Return the vectors, (vocabulary, dim). Words with a count of 0 stay zero."""
    trainer = _make_training_kernel(config.width, 1 + config.negatives)
    return train_in_rounds(trainer, ids, offsets, counts, config, report_progress)[0]
