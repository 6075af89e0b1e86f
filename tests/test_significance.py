import numpy as np
import pytest
from scipy import stats

from sentlab.evaluation.significance import (
    ExperimentDesign,
    apply_holm_correction,
    estimate_accuracy,
    estimate_difference,
)


def simulate_results(rng, seed_counts, example_count, seed_noise, model_effects, shift=0.0):
    """Simulate two models' correctness on shared examples, with model and seed random effects."""
    example_effects = rng.normal(1.5, 1.5, example_count)
    return [
        example_effects
        + model_shift
        + rng.normal(0, model_effects, example_count)
        + rng.normal(0, seed_noise, (seed_count, 1))
        + rng.logistic(0, 0.5, (seed_count, example_count))
        > 0
        for model_shift, seed_count in zip((shift, 0), seed_counts, strict=True)
    ]


@pytest.mark.parametrize("seed_counts", [(2, 2), (3, 3), (2, 5), (10, 10)])
@pytest.mark.parametrize(
    ("seed_noise", "model_effects"), [(0, 0), (0, 1), (0.1, 0.5), (0.3, 0.5), (1, 0)]
)
def test_false_positive_rate_is_at_most_alpha(seed_counts, seed_noise, model_effects):
    rng, design, trial_count = (
        np.random.default_rng(0),
        ExperimentDesign(np.zeros(500, int), False),
        1500,
    )
    rejections = sum(
        estimate_difference(
            *simulate_results(rng, seed_counts, 500, seed_noise, model_effects), design
        ).p
        < 0.05
        for _ in range(trial_count)
    )
    print(f"false claims: {rejections / trial_count:.3f}")
    assert rejections <= stats.binom.ppf(0.99, trial_count, 0.05)


def test_true_difference_is_detected():
    rng, design = np.random.default_rng(0), ExperimentDesign(np.zeros(2000, int), False)
    actual = [
        estimate_difference(*simulate_results(rng, (3, 3), 2000, 0.03, 0.5, shift=0.3), design)
        for _ in range(100)
    ]
    assert sum(difference.p < 0.05 and difference.low > 0 for difference in actual) > 90


def test_p_value_without_seed_variance_is_max_of_t_test_and_mcnemar():
    first_correct, second_correct = np.random.default_rng(0).random((2, 1, 300)) < [
        [[0.8]],
        [[0.7]],
    ]
    reference = stats.ttest_rel(first_correct[0] * 1.0, second_correct[0] * 1.0)
    difference = estimate_difference(
        first_correct.repeat(3, 0),
        second_correct.repeat(2, 0),
        ExperimentDesign(np.zeros(300, int), False),
    )
    exact = stats.binomtest(
        (first_correct > second_correct).sum(), (first_correct != second_correct).sum()
    )
    assert difference.p == pytest.approx(max(reference.pvalue, exact.pvalue))
    assert (difference.low, difference.high) == pytest.approx(
        reference.confidence_interval(), abs=0.005
    )


def test_fold_variance_widens_interval():
    folds = np.arange(1000) // 200
    is_correct = (np.arange(1000) % 200 < 100 + 20 * folds)[None]
    actual = estimate_accuracy(is_correct, ExperimentDesign(folds, True))
    margin = stats.t.ppf(0.975, 4) * np.sqrt(
        np.var([0.5, 0.6, 0.7, 0.8, 0.9], ddof=1) * (1 / 5 + 1 / 4)
    )
    assert (actual.mean, actual.high) == pytest.approx((0.7, 0.7 + margin))


def test_holm_correction_matches_reference_values():
    assert apply_holm_correction([0.04, 0.01, 0.03, 0.5]) == pytest.approx([0.09, 0.04, 0.09, 0.5])


def create_single_fold_design(example_count):
    return ExperimentDesign(np.zeros(example_count, int), False)


@pytest.mark.parametrize(("wins", "losses", "ties"), [(50, 0, 0), (2, 0, 0), (4, 0, 96), (7, 1, 4)])
def test_few_discordant_pairs_use_exact_mcnemar_test(wins, losses, ties):
    first_correct = np.repeat([[True, False, True]] * 2, [wins, losses, ties], axis=1)
    second_correct = np.repeat([[False, True, True]] * 2, [wins, losses, ties], axis=1)
    difference = estimate_difference(
        first_correct, second_correct, create_single_fold_design(first_correct.shape[1])
    )
    assert difference.p == pytest.approx(
        stats.binomtest(wins, wins + losses).pvalue, rel=1e-6, abs=0
    )
    assert -1 <= difference.low < difference.high <= 1
    assert (difference.low > 0) == (difference.p < 0.05)


def test_identical_predictions_on_small_sample_give_nonzero_interval():
    is_correct = np.ones((2, 5), bool)
    difference = estimate_difference(is_correct, is_correct, create_single_fold_design(5))
    assert difference.p == 1
    assert difference.low < -0.5 < 0.5 < difference.high


@pytest.mark.parametrize(
    ("correct_count", "example_count"), [(2, 2), (0, 2), (1, 1), (100, 100), (0, 30)]
)
def test_extreme_accuracy_uses_exact_binomial_interval(correct_count, example_count):
    actual = estimate_accuracy(
        np.tile(np.arange(example_count) < correct_count, (3, 1)),
        create_single_fold_design(example_count),
    )
    assert (actual.low, actual.high) == pytest.approx(
        stats.binomtest(correct_count, example_count).proportion_ci()
    )


@pytest.mark.parametrize("example_count", [2, 5, 12, 40, 200])
def test_interval_coverage_is_at_least_95_percent(example_count):
    actual = [
        estimate_accuracy(
            (np.arange(example_count) < correct_count)[None],
            create_single_fold_design(example_count),
        )
        for correct_count in range(example_count + 1)
    ]
    for true_accuracy in np.linspace(0.002, 0.998, 100):
        is_covered = [interval.low <= true_accuracy <= interval.high for interval in actual]
        assert (
            stats.binom.pmf(range(example_count + 1), example_count, true_accuracy) @ is_covered
            >= 0.95
        )


@pytest.mark.parametrize("example_count", [2, 3, 6, 15, 40])
@pytest.mark.parametrize(("seed_noise", "model_effects"), [(0, 1), (0, 10), (1, 0)])
def test_small_samples_have_bounded_false_positive_rate(example_count, seed_noise, model_effects):
    rng = np.random.default_rng(0)
    pairs = (
        simulate_results(rng, (3, 3), example_count, seed_noise, model_effects) for _ in range(600)
    )
    assert (
        np.mean(
            [
                estimate_difference(*pair, create_single_fold_design(example_count)).p < 0.05
                for pair in pairs
            ]
        )
        <= 0.05
    )
