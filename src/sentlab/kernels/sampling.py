"""Subsampling, negative sampling and deterministic threading for word and paragraph vectors.

A fixed number of replicas of the word vectors train in parallel and are merged at fixed points, so
neither timing nor the number of threads changes the result.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from .arrays import allocate_empty
from .matmul import round_up
from .random import advance_rng, draw_below
from .runtime import (
    REDUCTION_PART_COUNT,
    get_part_bounds,
    inlined,
    kernel,
    parallel_for,
    run_parallel,
)
from .simd import LANES, load_vector, make_aligned_array, store_vector

ROUND_TOKENS = 500_000  # per replica, between two merges
MAX_REPLICA_BYTES = 400 * 2**20  # large vectors get fewer replicas
MIN_REPLICA_TOKENS = 3_000_000  # so does a small corpus, since merging slows convergence
CONVERGENCE_RATE = 4  # a vector converges in about 1 / (this * rate) occurrences
PROBABILITY_SCALE = 1 << 24


@dataclass(frozen=True)
class EmbeddingConfig:
    dim: int
    window: int
    negatives: int
    sample: float
    epochs: float
    rate: float
    seed: int
    threads: int

    @property
    def width(self) -> int:
        return round_up(self.dim, LANES)


class SamplingTables(NamedTuple):
    keep_thresholds: np.ndarray  # each word's keep probability times `PROBABILITY_SCALE`
    noise: np.ndarray  # negatives are drawn uniformly from these ids


def build_sampling_tables(counts: np.ndarray, sample: float) -> SamplingTables:
    """Build word2vec's subsampling and noise tables, without the words of count 0."""
    frequency_ratio = (sample or 1) * counts.sum() / np.maximum(counts, 1)
    keep_probability = np.minimum(np.sqrt(frequency_ratio) + frequency_ratio, 1) * (counts > 0)
    weights = counts**0.75
    slots = np.ceil(weights / weights.sum() * 8 * len(counts)).astype(np.int64)
    noise = np.arange(len(counts), dtype=np.int32).repeat(slots)
    return SamplingTables((keep_probability * PROBABILITY_SCALE).astype(np.int32), noise)


@kernel
def subsample_words(
    words: np.ndarray, keep_thresholds: np.ndarray, width: int, state: np.uint64
) -> tuple[np.ndarray, np.uint64]:
    """Subsample `words`; return the row offsets of those retained, and the new `state`."""
    word_offsets = allocate_empty(len(words), np.int64)
    length = 0
    for word in words:
        state = advance_rng(state)
        word_offsets[length] = word * width
        length += draw_below(state, PROBABILITY_SCALE) < keep_thresholds[word]
    return word_offsets[:length], state


@inlined
def draw_negatives(
    target_offsets: np.ndarray,
    next_offsets: np.ndarray,
    noise: np.ndarray,
    width: int,
    state: np.uint64,
) -> np.uint64:
    """Fill `target_offsets[1:]`. Negatives are drawn one step ahead, for prefetching."""
    for t in range(1, len(target_offsets)):
        state = advance_rng(state)
        target_offsets[t], next_offsets[t] = (
            next_offsets[t],
            noise[draw_below(state, len(noise))] * width,
        )
    return state


def initialize_vectors(
    row_count: int, config: EmbeddingConfig, rng: np.random.Generator
) -> np.ndarray:
    return (rng.random((row_count, config.dim), np.float32) * 2 - 1) / config.dim


def generate_epoch_orders(
    doc_count: int, epochs: float, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Shuffle the documents for each epoch. The last epoch may be partial."""
    for epoch in range(int(np.ceil(epochs))):
        yield rng.permutation(doc_count)[: int(np.ceil(doc_count * min(1, epochs - epoch)))]


@kernel
def merge_replicas(
    part: int, part_count: int, merged: np.ndarray, replicas: np.ndarray, gain: np.ndarray
) -> None:
    """Add each replica's delta times `gain[word]` to `merged`, and broadcast the result."""
    matrix_count, word_count, width = merged.shape
    for matrix_index in range(matrix_count):
        for word in range(*get_part_bounds(part, part_count, word_count)):
            start = (matrix_index * word_count + word) * width
            for offset in range(start, start + width, LANES):
                old = new = load_vector(merged, offset, LANES)
                for replica in range(len(replicas)):
                    new += (
                        load_vector(replicas, replica * merged.size + offset, LANES) - old
                    ) * gain[word]
                store_vector(merged, offset, new)
                for replica in range(len(replicas)):
                    store_vector(replicas, replica * merged.size + offset, new)


def _compute_merge_gain(occurrences: np.ndarray, replica_count: int) -> np.ndarray:
    """Weight the deltas: summed for rare words, averaged for frequent ones (they coincide)."""
    progress = np.maximum(occurrences * CONVERGENCE_RATE, 1e-9)
    return (np.expm1(-replica_count * progress) / np.expm1(-progress) / replica_count).astype(
        np.float32
    )


def train_in_rounds(
    train_documents: Callable[..., None],
    ids: np.ndarray,
    offsets: np.ndarray,
    counts: np.ndarray,
    config: EmbeddingConfig,
    report_progress: Callable[[int], object],
) -> np.ndarray:
    """Return the words' input and output vectors, (2, vocabulary, dim)."""
    rng = np.random.default_rng(config.seed)
    sampling_tables = build_sampling_tables(counts, config.sample)
    merged = make_aligned_array((2, len(counts), config.width), 0)
    merged[0, counts > 0, : config.dim] = initialize_vectors(int((counts > 0).sum()), config, rng)
    max_replicas = np.clip(MAX_REPLICA_BYTES // merged.nbytes, 2, REDUCTION_PART_COUNT)
    replica_count = 1 << int(
        np.log2(np.clip(config.epochs * len(ids) / MIN_REPLICA_TOKENS, 1, max_replicas))
    )
    replicas = make_aligned_array((replica_count, *merged.shape), merged)

    round_tokens = min(ROUND_TOKENS, min(config.epochs / 20, 1) * len(ids) / replica_count)
    occurrences = (
        counts * (sampling_tables.keep_thresholds / PROBABILITY_SCALE) * round_tokens / len(ids)
    )
    gain = _compute_merge_gain(occurrences * config.rate, replica_count)
    train_shard = partial(train_documents, ids, offsets, *sampling_tables, config.window)
    lengths = np.diff(offsets)
    for epoch, order in enumerate(generate_epoch_orders(len(lengths), config.epochs, rng)):
        cumulative_tokens = np.cumsum(lengths[order])
        rates = config.rate * np.maximum(
            1 - (epoch + cumulative_tokens / len(ids)) / config.epochs, 1e-3
        )
        ends = np.flatnonzero(np.diff(cumulative_tokens // (round_tokens * replica_count + 1))) + 1
        for round_indices in np.split(np.arange(len(order)), ends):
            states = rng.integers(1 << 63, size=replica_count, dtype=np.uint64)
            shards = [round_indices[i::replica_count] for i in range(replica_count)]
            tasks = [
                partial(train_shard, replica, order[rows], rates[rows], state)
                for replica, rows, state in zip(replicas, shards, states, strict=True)
            ]
            run_parallel(tasks, config.threads)
            parallel_for(merge_replicas, config.threads, merged, replicas, gain)
            report_progress(int(lengths[order[round_indices]].sum()))
    return merged[:, :, : config.dim]
