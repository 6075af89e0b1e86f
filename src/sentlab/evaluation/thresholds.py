"""Predict classes from probabilities, and select a threshold for a target precision or recall."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

PROBABILITY_DECIMALS = 8  # thresholds compare the rounded values that are written as output

TargetMetric = Literal["precision", "recall"]


class Threshold(NamedTuple):
    """Class `label` is predicted if and only if its probability is at least `probability`."""

    label: int
    probability: float


def predict_classes(
    probabilities: np.ndarray,
    threshold: Threshold | None = None,
    decision_offsets: np.ndarray | float = 0.0,
) -> np.ndarray:
    """Return each text's class: the argmax of its log `probabilities` plus `decision_offsets`.

    The class of a `threshold` is predicted exactly where its probability reaches it.
    """
    scores = probabilities * np.exp(decision_offsets)
    if threshold is not None:
        meets_threshold = (
            probabilities[:, threshold.label].round(PROBABILITY_DECIMALS) >= threshold.probability
        )
        scores[:, threshold.label] = np.where(meets_threshold, np.inf, -np.inf)
    return scores.argmax(1)


def compute_wilson_interval(
    successes: np.ndarray, trials: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the bounds of the 95% Wilson interval of a proportion."""
    z = 1.959964
    center = successes + z**2 / 2
    margin = z * np.sqrt(successes * (trials - successes) / trials + z**2 / 4)
    return (center - margin) / (trials + z**2), (center + margin) / (trials + z**2)


def compute_lower_bound(successes: ArrayLike, trials: ArrayLike, error_rate: float) -> np.ndarray:
    """Return the one-sided Clopper-Pearson lower bound at significance level `error_rate`."""
    from scipy.special import betaincinv

    failures = np.subtract(trials, successes)
    bound = betaincinv(np.maximum(successes, 1), failures + 1, error_rate)
    return np.where(np.equal(successes, 0), 0.0, bound)


def get_error_rate(confidence: float) -> float:
    """Return the error rate of each candidate threshold's bound, for an overall `confidence`.

    The factor covers the choice among candidates, and the sampling error of a finite set of new
    texts. It comes from the simulation in tests/test_threshold_confidence.py.
    """
    return (1 - confidence) / 3


def choose_threshold(
    probabilities: np.ndarray,
    is_positive: np.ndarray,
    metric: TargetMetric,
    target: float,
    confidence: float | None,
) -> float:
    """Choose the threshold on one class's `probabilities` that meets `target` at the least cost.

    For precision that is the one with the most recall, and for recall the highest one. With a
    `confidence`, a lower bound of `metric` must meet `target`. Failing that, maximize the bound.
    """
    values, indices = np.unique(-probabilities.round(PROBABILITY_DECIMALS), return_inverse=True)
    positive_counts = np.bincount(indices, is_positive)
    candidates = np.flatnonzero(positive_counts)
    successes = positive_counts.cumsum()[candidates]
    trials = successes[-1] if metric == "recall" else np.bincount(indices).cumsum()[candidates]
    if confidence is None:
        estimates, bounds = successes / trials, compute_wilson_interval(successes, trials)[0]
    else:
        estimates = bounds = compute_lower_bound(successes, trials, get_error_rate(confidence))
    if len(feasible_candidates := candidates[estimates >= target]):
        threshold_index = feasible_candidates[0 if metric == "recall" else -1]
    else:
        threshold_index = candidates[bounds.argmax()]
    return float(
        -values[threshold_index : threshold_index + 2].mean()
    )  # the midpoint to the next lower probability
