"""Paragraph vectors (Le & Mikolov 2014) with negative sampling: PV-DBOW and PV-DM.

The updates are gensim's, with `dm_mean=1`. Training and inference are one loop.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple, Self

import numpy as np

from .arrays import allocate_zeros
from .random import advance_rng, draw_below
from .runtime import kernel, parallel_for
from .sampling import (
    EmbeddingConfig,
    SamplingTables,
    build_sampling_tables,
    draw_negatives,
    initialize_vectors,
    subsample_words,
    train_in_rounds,
)
from .simd import (
    LANES,
    broadcast_scalar,
    load_vector,
    make_aligned_array,
    prefetch,
    sigmoid,
    store_vector,
    sum_lanes,
)

SHORT_TEXT_WORDS = 100  # words


@cache
def _make_training_kernel(width: int, target_count: int) -> Callable[..., None]:
    """Compile for rows of `width` floats, which then fit in registers."""

    @kernel
    def train_documents(
        paragraphs: np.ndarray,
        is_inference: bool,
        ids: np.ndarray,
        offsets: np.ndarray,
        keep_thresholds: np.ndarray,
        noise: np.ndarray,
        window: int,  # 0 is PV-DBOW: the paragraph alone predicts its words
        vectors: np.ndarray,  # (2, vocabulary, width): as context, as target
        docs: np.ndarray,
        rates: np.ndarray,
        state: np.uint64,
    ) -> None:
        inputs, outputs = vectors[0], vectors[1]
        errors = allocate_zeros(target_count + LANES, np.float32)
        target_offsets, next_offsets = (
            allocate_zeros(target_count, np.int64),
            allocate_zeros(target_count, np.int64),
        )
        for index, doc in enumerate(docs):
            words = ids[offsets[doc] : offsets[doc + 1]]
            rate = np.float32(rates[index])
            if is_inference:  # seed from the text, so that the result is batch-independent
                state = np.uint64(rates[index] * 2.0**40)
                for word in words:
                    state = advance_rng(state) ^ np.uint64(word)
            state = draw_negatives(target_offsets, next_offsets, noise, width, state)
            word_offsets, state = subsample_words(words, keep_thresholds, width, state)
            paragraph = load_vector(paragraphs, doc * width, width)
            for centre in range(len(word_offsets)):
                target_offsets[0], next_offsets[0] = (
                    word_offsets[centre],
                    word_offsets[min(centre + 1, len(word_offsets) - 1)],
                )
                state = advance_rng(
                    draw_negatives(target_offsets, next_offsets, noise, width, state)
                )
                radius = 1 + draw_below(state, window) if window else 0
                first, stop = max(0, centre - radius), min(len(word_offsets), centre + radius + 1)
                context = paragraph
                for i in range(first, stop):
                    if i != centre:
                        context += load_vector(inputs, word_offsets[i], width)
                context *= 1 / (stop - first)

                for t in range(target_count):
                    errors[t] = sum_lanes(context * load_vector(outputs, target_offsets[t], width))
                    for line in range(0, width, 16):
                        prefetch(outputs, next_offsets[t] + line)
                for offset in range(0, target_count, LANES):
                    store_vector(
                        errors, offset, sigmoid(load_vector(errors, offset, LANES)) * -rate
                    )
                errors[0] += rate
                delta = broadcast_scalar(0, width)
                for t in range(target_count):
                    if t == 0 or target_offsets[t] != target_offsets[0]:
                        target = load_vector(outputs, target_offsets[t], width)
                        delta += target * errors[t]
                        if not is_inference:
                            store_vector(outputs, target_offsets[t], target + context * errors[t])
                paragraph += delta
                for i in range(first, first if is_inference else stop):
                    if i != centre:
                        store_vector(
                            inputs,
                            word_offsets[i],
                            load_vector(inputs, word_offsets[i], width) + delta,
                        )
            store_vector(paragraphs, doc * width, paragraph)

    return train_documents


def _pad_rows(values: np.ndarray, config: EmbeddingConfig) -> np.ndarray:
    padded_values = make_aligned_array((*values.shape[:-1], config.width), 0)
    padded_values[..., : config.dim] = values
    return padded_values


def train_vectors(
    ids: np.ndarray,
    offsets: np.ndarray,
    counts: np.ndarray,
    config: EmbeddingConfig,
    report_progress: Callable[[int], object],
) -> np.ndarray:
    """Return the words' input and output vectors, (2, vocabulary, dim)."""
    initial_vectors = initialize_vectors(
        len(offsets) - 1, config, np.random.default_rng([config.seed, 1])
    )
    train_documents = partial(
        _make_training_kernel(config.width, 1 + config.negatives),
        _pad_rows(initial_vectors, config),
        False,
    )
    return train_in_rounds(train_documents, ids, offsets, counts, config, report_progress)


class FrozenWordVectors(NamedTuple):
    """Word data for inference. Building it takes longer than inferring one text's vector."""

    tables: SamplingTables
    vectors: np.ndarray

    @classmethod
    def from_counts(cls, counts: np.ndarray, vectors: np.ndarray, config: EmbeddingConfig) -> Self:
        return cls(build_sampling_tables(counts, config.sample), _pad_rows(vectors, config))


def infer_vectors(
    ids: np.ndarray,
    offsets: np.ndarray,
    words: FrozenWordVectors,
    config: EmbeddingConfig,
    report_progress: Callable[[int], object],
) -> np.ndarray:
    """Infer each text's vector, initialised to zero, with the word vectors frozen."""
    doc_count = len(offsets) - 1
    paragraphs = _pad_rows(np.zeros((doc_count, config.dim), np.float32), config)
    texts = ids, offsets, *words.tables
    bound_args = paragraphs, True, *texts, config.window, words.vectors
    train_documents = partial(
        _make_training_kernel(config.width, 1 + config.negatives), *bound_args
    )
    # A short text needs as many steps as a long one to converge, so it gets more epochs.
    passes = int(config.epochs) * np.clip(
        SHORT_TEXT_WORDS // np.maximum(np.diff(offsets), 1), 1, 10
    )

    def infer_part(part: int, part_count: int, doc_indices: np.ndarray) -> None:
        rows = doc_indices[part::part_count]
        repeats = passes[rows]
        remaining_passes = repeats.cumsum().repeat(repeats) - np.arange(repeats.sum())
        rates = config.rate * remaining_passes / repeats.repeat(repeats)
        train_documents(rows.repeat(repeats), rates, np.uint64(0))

    for doc_indices in np.array_split(np.arange(doc_count), 1 + doc_count // 1000):
        parallel_for(infer_part, min(config.threads, max(len(doc_indices), 1)), doc_indices)
        report_progress(len(doc_indices))
    return paragraphs[:, : config.dim]
