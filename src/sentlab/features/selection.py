"""Feature selection scores of Yang & Pedersen (1997), computed from document frequencies."""

from typing import Literal

import numpy as np

Selector = Literal["df", "ig", "chi", "mi"]


def _compute_x_log_x(counts: np.ndarray) -> np.ndarray:
    return counts * np.log2(np.maximum(counts, 1))


def _compute_total_entropy(counts: np.ndarray) -> np.ndarray:
    """Return the entropy of the classes, times the number of documents."""
    return _compute_x_log_x(counts.sum(-1)) - _compute_x_log_x(counts).sum(-1)


def compute_feature_scores(
    selector: Selector, class_document_counts: np.ndarray, class_sizes: np.ndarray
) -> np.ndarray:
    """Score features from counts, (features, classes). CHI and MI maximize over classes."""
    document_count = class_sizes.sum()
    document_counts = class_document_counts.sum(1, keepdims=True)
    expected = document_counts * class_sizes
    if selector == "df":
        return document_counts[:, 0]
    if selector == "ig":
        gain = _compute_total_entropy(class_sizes) - _compute_total_entropy(class_document_counts)
        return (gain - _compute_total_entropy(class_sizes - class_document_counts)) / document_count
    if selector == "chi":
        denominator = (
            document_counts
            * (document_count - document_counts)
            * class_sizes
            * (document_count - class_sizes)
        )
        return (
            document_count
            * (class_document_counts * document_count - expected) ** 2
            / np.maximum(denominator, 1)
        ).max(1)
    return np.log2(
        np.maximum((class_document_counts * document_count / np.maximum(expected, 1)).max(1), 1)
    )


def compute_log_probabilities(counts: np.ndarray) -> np.ndarray:
    return np.log(counts / counts.sum(0))


def compute_log_count_ratios(sums: np.ndarray, smoothing: float) -> np.ndarray:
    """Return the one-vs-rest naive Bayes log-count ratios of `sums`, (features, classes)."""
    other_class_sums = sums.sum(1, keepdims=True) - sums
    return compute_log_probabilities(sums + smoothing) - compute_log_probabilities(
        other_class_sums + smoothing
    )


def rank_features(scores: np.ndarray, document_counts: np.ndarray) -> np.ndarray:
    """Argsort by descending `scores`. `document_counts` breaks ties, which few labels cause."""
    return np.lexsort((-document_counts, -scores.round(10)))
