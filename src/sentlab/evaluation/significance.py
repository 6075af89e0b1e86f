"""Significance tests for scores, whose variance comes from the test examples and the seeds.

The two components are estimated separately and combined by the Welch-Satterthwaite equation. The t
interval fails with few examples or nearly constant scores, so it is widened to cover an exact one.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

_VARIANCE_EPSILON = 1e-24  # a smaller variance is rounding error


class Variance(NamedTuple):
    value: float
    dof: float  # degrees of freedom


@dataclass(frozen=True)
class Interval:
    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class Estimate(Interval):
    p: float  # two-sided p-value for the null hypothesis of a zero difference


@dataclass(frozen=True)
class ExperimentDesign:
    folds: np.ndarray  # each example's zero-based fold index
    shared_training: bool  # whether the folds' training sets overlap

    def estimate_variance(self, values: np.ndarray) -> Variance:
        """Estimate the variance of the mean of one value for each example."""
        example_variance = _estimate_mean_variance(values)
        fold_sizes = np.bincount(self.folds)
        if len(fold_sizes) == 1:
            return example_variance
        # Folds also vary with their training sets. Nadeau & Bengio (2003) correct for the overlap.
        value, dof = _estimate_mean_variance(np.bincount(self.folds, values) / fold_sizes)
        overlap_factor = 1 + len(fold_sizes) / dof if self.shared_training else 1
        return max(example_variance, Variance(value * overlap_factor, dof))


def _estimate_mean_variance(values: np.ndarray) -> Variance:
    sample_size = len(values)
    return (
        Variance(values.var(ddof=1) / sample_size, sample_size - 1)
        if sample_size > 1
        else Variance(0, 1)
    )


def _pool_variances(variances: list[Variance]) -> Variance:
    total = sum(component.value for component in variances)
    if total < _VARIANCE_EPSILON:
        return Variance(0, 1)
    return Variance(
        total, total**2 / sum(component.value**2 / component.dof for component in variances)
    )


def _compute_margin(variance: Variance, alpha: float) -> float:
    return special.stdtrit(variance.dof, 1 - alpha / 2) * variance.value**0.5


def _compute_clopper_pearson_interval(
    successes: float, trials: float, alpha: float
) -> tuple[float, float]:
    """Return the exact interval of a proportion. The counts may be fractional."""
    failures = trials - successes
    low = special.betaincinv(successes, failures + 1, alpha / 2) if successes > 0 else 0.0
    high = special.betaincinv(successes + 1, failures, 1 - alpha / 2) if failures > 0 else 1.0
    return low, high


def estimate_accuracy(
    is_correct: np.ndarray, design: ExperimentDesign, alpha: float = 0.05
) -> Interval:
    """Return the accuracy and its interval. `is_correct[seed, example]` is true if correct."""
    mean = is_correct.mean()
    sample_size = is_correct.shape[1]
    margin = _compute_margin(
        _pool_variances(
            [
                design.estimate_variance(is_correct.mean(0)),
                _estimate_mean_variance(is_correct.mean(1)),
            ]
        ),
        alpha,
    )
    low, high = _compute_clopper_pearson_interval(mean * sample_size, sample_size, alpha)
    return Interval(mean, max(min(low, mean - margin), 0), min(max(high, mean + margin), 1))


def _run_sign_test(differences: np.ndarray, alpha: float) -> Estimate:
    """Run McNemar's exact test on the non-zero `differences`, weighted by their magnitudes."""
    magnitudes = np.abs(differences)
    if not magnitudes.any():
        # The upper bound on the fraction of discordant examples, given that none was observed.
        _, upper_bound = _compute_clopper_pearson_interval(0, len(differences), alpha)
        return Estimate(0.0, -upper_bound, upper_bound, 1.0)
    # Differences averaged over seeds are smaller and vary less than ±1 outcomes. `scale` matches
    # the binomial's variance to theirs, and is 1 if every non-zero difference is ±1.
    scale = magnitudes.sum() / np.square(magnitudes).sum()
    wins = scale * differences[differences > 0].sum()
    losses = scale * -differences[differences < 0].sum()
    p_value = min(1.0, 2 * special.betainc(max(wins, losses), min(wins, losses) + 1, 0.5))
    low, high = _compute_clopper_pearson_interval(wins, wins + losses, alpha)
    return Estimate(
        differences.mean(),
        (2 * low - 1) * magnitudes.mean(),
        (2 * high - 1) * magnitudes.mean(),
        p_value,
    )


def estimate_difference(
    first_values: np.ndarray,
    second_values: np.ndarray,
    design: ExperimentDesign,
    alpha: float = 0.05,
) -> Estimate:
    """Estimate the difference between two scores, paired by example. Their seeds may differ.

    Each array is (seeds, examples), and holds the values of `Metric.decompose`.
    """
    differences = first_values.mean(0) - second_values.mean(0)
    seed_variances = (
        _estimate_mean_variance(first_values.mean(1)),
        _estimate_mean_variance(second_values.mean(1)),
    )
    # Welch-Satterthwaite overestimates the degrees of freedom of few seeds, so use the minimum.
    seed_variance = Variance(
        sum(component.value for component in seed_variances),
        min(component.dof for component in seed_variances),
    )
    variance = _pool_variances([design.estimate_variance(differences), seed_variance])
    exact_estimate = _run_sign_test(differences, alpha)
    if not variance.value:
        return exact_estimate
    mean = exact_estimate.mean
    margin = _compute_margin(variance, alpha)
    p_value = 2 * special.stdtr(variance.dof, -abs(mean) / variance.value**0.5)
    max_difference = 1 if first_values.dtype == bool else np.inf  # accuracies differ by 1 at most
    low = max(min(exact_estimate.low, mean - margin), -max_difference)
    high = min(max(exact_estimate.high, mean + margin), max_difference)
    return Estimate(mean, low, high, max(p_value, exact_estimate.p))


def apply_holm_correction(p_values: list[float]) -> list[float]:
    """Adjust p-values with the Holm method, which bounds the family-wise error rate."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)[np.argsort(order)].tolist()
