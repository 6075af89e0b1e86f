"""Decompose a test score by example, so that any metric can be tested like accuracy.

Each example gets a value. The values' mean is the score, and their variance over the number of
examples estimates the score's variance.
"""

from collections.abc import Callable, Sequence

import numpy as np

MAX_JACKKNIFE_GROUPS = 256

type Counts = np.ndarray | float


def _compute_pseudo_values(score: float, leave_one_out: np.ndarray) -> np.ndarray:
    """Return the jackknife's pseudo-values from the leave-one-out scores, centred on `score`."""
    return score + (len(leave_one_out) - 1) * (leave_one_out.mean() - leave_one_out)


def decompose_macro_f1(
    labels: np.ndarray, predicted: np.ndarray, confusion: np.ndarray
) -> np.ndarray:
    true_positives = confusion.diagonal()
    f1_denominators = confusion.sum(0) + confusion.sum(1)
    f1 = 2 * true_positives / np.maximum(f1_denominators, 1)
    correct_delta = 2 * (true_positives - 1) / np.maximum(f1_denominators - 2, 1) - f1
    error_delta = 2 * true_positives / np.maximum(f1_denominators - 1, 1) - f1
    is_correct = labels == predicted
    f1_deltas = np.where(
        is_correct, correct_delta[labels], error_delta[labels] + error_delta[predicted]
    )
    class_count = np.count_nonzero(f1_denominators)
    return _compute_pseudo_values(f1.sum() / class_count, (f1.sum() + f1_deltas) / class_count)


def decompose_kappa(true_values: np.ndarray, predicted_values: np.ndarray) -> np.ndarray:
    """Decompose quadratic kappa, given the class values of the labels and of the predictions."""

    def compute_kappa(compute_mean: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        expected_error = (
            compute_mean(true_values**2)
            + compute_mean(predicted_values**2)
            - 2 * compute_mean(true_values) * compute_mean(predicted_values)
        )
        error = compute_mean((true_values - predicted_values) ** 2)
        return np.where(expected_error > 1e-12, 1 - error / np.maximum(expected_error, 1e-12), 0)

    leave_one_out = compute_kappa(lambda values: (values.sum() - values) / max(len(values) - 1, 1))
    return _compute_pseudo_values(float(compute_kappa(np.mean)), leave_one_out)


def compute_mcc(
    correct_count: Counts, total_count: Counts, dot_products: Sequence[Counts]
) -> np.ndarray:
    """Compute Matthews' correlation coefficient (Gorodkin 2004), which is 0 where undefined.

    With t and p the true and predicted counts of the classes, `dot_products` is t·p, t·t and p·p.
    """
    cross_product, true_square_sum, predicted_square_sum = dot_products
    scale = np.sqrt((total_count**2 - true_square_sum) * (total_count**2 - predicted_square_sum))
    return np.where(
        scale > 0, (correct_count * total_count - cross_product) / np.maximum(scale, 1), 0
    )


def decompose_mcc(labels: np.ndarray, predictions: np.ndarray, confusion: np.ndarray) -> np.ndarray:
    true_counts, predicted_counts = confusion.sum(1, dtype=float), confusion.sum(0, dtype=float)
    is_correct = labels == predictions
    score = compute_mcc(
        confusion.trace(),
        true_counts.sum(),
        (
            true_counts @ predicted_counts,
            true_counts @ true_counts,
            predicted_counts @ predicted_counts,
        ),
    )
    leave_one_out_products = (
        true_counts @ predicted_counts
        - predicted_counts[labels]
        - true_counts[predictions]
        + is_correct,
        true_counts @ true_counts - 2 * true_counts[labels] + 1,
        predicted_counts @ predicted_counts - 2 * predicted_counts[predictions] + 1,
    )
    leave_one_out = compute_mcc(
        confusion.trace() - is_correct, true_counts.sum() - 1, leave_one_out_products
    )
    return _compute_pseudo_values(float(score), leave_one_out)


def decompose_by_jackknife(compute: Callable[..., float | None], *arrays: np.ndarray) -> np.ndarray:
    """Decompose any `compute(*arrays)` by the delete-a-group jackknife, which bounds its calls.

    The groups depend only on the examples' indices, so two systems' values stay paired.
    """
    example_count = len(arrays[0])
    score = compute(*arrays)
    group_count = min(example_count, MAX_JACKKNIFE_GROUPS)
    if score is None or group_count < 2:
        return np.full(example_count, score, float)
    groups = np.arange(example_count) % group_count
    partial_scores = (
        compute(*(array[groups != group] for array in arrays)) for group in range(group_count)
    )
    leave_one_out = np.array([score if value is None else value for value in partial_scores])
    # A group's pseudo-value is like a mean over its examples, whose variance is that much larger.
    deviations = _compute_pseudo_values(0, leave_one_out)[groups]
    return score + (deviations - deviations.mean()) * np.sqrt(example_count / group_count)


def _compute_fraction_below(values: np.ndarray, reference_values: np.ndarray) -> np.ndarray:
    """Return the fraction of `reference_values` below each of `values`. A tie counts as 0.5."""
    reference_values = np.sort(reference_values)
    ranks = np.searchsorted(reference_values, values, "left") + np.searchsorted(
        reference_values, values, "right"
    )
    return ranks / (2 * len(reference_values))


def decompose_roc_auc(labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Use the placement values of DeLong, DeLong and Clarke-Pearson (1988), class by class."""
    classes = np.unique(labels)
    total = np.zeros(len(labels))
    for label in classes:
        is_positive = labels == label
        scores = probabilities[:, label]
        positive_placements = _compute_fraction_below(scores[is_positive], scores[~is_positive])
        negative_placements = 1 - _compute_fraction_below(scores[~is_positive], scores[is_positive])
        area = positive_placements.mean()
        for mask, placements in (
            (is_positive, positive_placements),
            (~is_positive, negative_placements),
        ):
            total[mask] += area + (placements - area) * (len(labels) - 1) / max(mask.sum() - 1, 1)
    return total / len(classes)
