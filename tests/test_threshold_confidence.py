"""A precision or recall target holds on new texts with 90% confidence."""

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binomtest

from sentlab.evaluation.metrics import compute_confusion_matrix
from sentlab.evaluation.thresholds import compute_lower_bound, predict_classes
from sentlab.pipelines.threshold_targets import ThresholdTarget

CLASSES = ["other", "member"]
TRIAL_COUNT = 300


def draw_predictions(rng, text_count, separation, prevalence, noise):
    """Return labels, of which a fraction `noise` is flipped, and binormal probabilities."""
    is_member = rng.random(text_count) < prevalence
    probabilities = expit(rng.normal(size=text_count) + separation * (is_member - 0.5))
    labels = (is_member ^ (rng.random(text_count) < noise)).astype(int)
    return labels, np.column_stack([1 - probabilities, probabilities])


def get_scores(labels, probabilities, threshold):
    matrix = compute_confusion_matrix(labels, predict_classes(probabilities, threshold), 2)
    return {"per_class": CLASSES, "confusion_matrix": matrix}


def simulate_trials(target, validation_count, *population):
    """Return for each trial whether the target is reported as met, and holds on new texts."""
    rng = np.random.default_rng(0)
    outcomes = []
    for _ in range(TRIAL_COUNT):
        validation = draw_predictions(rng, validation_count, *population)
        test = draw_predictions(rng, validation_count * 5 // 2, *population)  # as in holdout
        threshold = target.select_threshold(CLASSES, *validation)
        report = target.build_report(
            threshold.probability,
            validation=get_scores(*validation, threshold),
            test=get_scores(*test, threshold),
        )
        outcomes.append((report["met"], report["test"][target.metric] >= target.target_value))
    return np.array(outcomes).T


@pytest.mark.parametrize("measure", ["precision", "recall"])
@pytest.mark.parametrize(
    "scenario", [(850, 2, 0.5, 0), (300, 3, 0.5, 0), (2500, 3, 0.5, 0.01), (2000, 4, 0.1, 0)]
)
def test_target_holds_on_test_data_in_90_percent_of_trials(measure, scenario):
    is_met, is_met_on_test = simulate_trials(
        ThresholdTarget(label="member", **{measure: 0.95}), *scenario
    )
    assert is_met.mean() > 0.7
    assert is_met_on_test[is_met].mean() >= 0.9
    assert is_met_on_test.mean() >= 0.9


def test_target_without_confidence_fails_in_about_half_of_trials():
    _, is_met_on_test = simulate_trials(
        ThresholdTarget(label="member", precision=0.95, confidence=None), 850, 2, 0.5, 0
    )
    assert 0.3 < is_met_on_test.mean() < 0.6


def test_unattainable_precision_is_rarely_reported_as_met():
    is_met, _ = simulate_trials(
        ThresholdTarget(label="member", precision=0.95), 2000, 6, 0.5, 0.055
    )
    assert is_met.mean() < 0.1


def test_lower_bound_matches_scipy():
    for successes in (0, 19, 20):
        expected = binomtest(successes, 20, alternative="greater").proportion_ci(0.9).low
        assert compute_lower_bound(successes, 20, 0.1) == pytest.approx(expected)


def test_target_unmet_in_every_fold_is_unmet_when_pooled():
    def make_fold_metrics(text_count):
        scores = {"per_class": CLASSES, "confusion_matrix": [[text_count, 0], [0, text_count]]}
        return {"validation": scores, "test": scores, "choices": {"threshold": 0.5}}

    target = ThresholdTarget(label="member", precision=0.95)
    assert target.build_run_report(make_fold_metrics(67))["met"]
    assert not target.build_run_report(
        make_fold_metrics(660) | {"folds": [make_fold_metrics(66)] * 10}
    )["met"]
