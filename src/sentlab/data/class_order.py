"""Test whether numeric labels are ordinal, from the word distributions of their classes."""

import numpy as np
import pyarrow as pa

from .deduplication_boilerplate import HashedTokens
from .deduplication_cleaning import clean_texts

_SAMPLE_SIZE = 10_000  # texts, divided equally among the classes
_MIN_WORD_COUNT = 5  # minimum document frequency
_MIN_CORRELATION = 0.8  # between the distances of classes and the differences of their ranks
_MIN_GROWTH = 1.5  # of the squared distance, from adjacent classes to those two ranks apart
_MIN_Z_SCORE = 3  # of that increase in squared distance


def select_order_sample(labels: np.ndarray) -> np.ndarray:
    """Return the indices of evenly spaced texts of each class, for `detect_class_order`."""
    rows_by_class = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    return np.concatenate(
        [rows[:: 1 + len(rows) * len(rows_by_class) // _SAMPLE_SIZE] for rows in rows_by_class]
    )


def _compute_centroids(texts: list[str], groups: np.ndarray, group_count: int) -> np.ndarray:
    """Return each group's word frequencies, scaled to about equal variance, (groups, words)."""
    tokens = HashedTokens(*clean_texts(pa.array(texts, pa.large_string())))
    vocabulary, word_ids = np.unique(tokens.hashes, return_inverse=True)
    pairs = np.unique(tokens.text_indices * len(vocabulary) + word_ids)
    text_indices, word_ids = np.divmod(pairs, max(len(vocabulary), 1))
    counts = np.zeros((group_count, len(vocabulary)))
    np.add.at(counts, (groups[text_indices], word_ids), 1)
    counts = counts[:, counts.sum(0) >= _MIN_WORD_COUNT]
    return counts / counts.sum(1, keepdims=True).clip(1) / np.sqrt(counts.sum(0))


def detect_class_order(texts: list[str], ranks: np.ndarray) -> bool:
    """Return whether the classes' vocabularies diverge with the difference of their `ranks`.

    True for ratings, false for topic codes. `ranks` is zero-based, with 3 or more distinct values.
    """
    class_count = ranks.max() + 1
    half_ids = np.arange(len(ranks)) % 2
    centroids = _compute_centroids(texts, half_ids * class_count + ranks, 2 * class_count)
    first_centroids, second_centroids = np.split(centroids, 2)
    # Products across independent halves estimate squared distances without the sampling noise.
    products = first_centroids @ second_centroids.T
    squared_distances = products.diagonal()[:, None] + products.diagonal() - products - products.T
    if squared_distances.diagonal(1).mean() <= 0:
        return False
    adjacent_distances, two_step_distances = (
        (
            (first_centroids[rank_distance:] - first_centroids[:-rank_distance])
            * (second_centroids[rank_distance:] - second_centroids[:-rank_distance])
        ).mean(0)
        for rank_distance in (1, 2)
    )
    growth = two_step_distances - adjacent_distances
    standard_error = np.sqrt(len(growth)) * growth.std()
    lower_ranks, upper_ranks = np.triu_indices(class_count, 1)
    return bool(
        growth.sum() > _MIN_Z_SCORE * standard_error
        and two_step_distances.sum() > _MIN_GROWTH * adjacent_distances.sum()
        and np.corrcoef(
            np.sqrt(squared_distances[lower_ranks, upper_ranks].clip(0)), upper_ranks - lower_ranks
        )[0, 1]
        > _MIN_CORRELATION
    )
