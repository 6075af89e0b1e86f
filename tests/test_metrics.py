import json
from importlib import import_module

import numpy as np
import pytest
from helpers import train_run
from sklearn import metrics as oracle

from sentlab import SentlabError
from sentlab.evaluation.calibration import compute_calibration_error, fit_temperature, softmax
from sentlab.evaluation.metrics import (
    METRICS,
    LabelSpace,
    Metric,
    MetricInputs,
    compute_scores,
    list_comparable_metrics,
)
from sentlab.evaluation.predictions import Decisions, build_predictions, format_json_members
from sentlab.runs.store.reading import read_run
from sentlab.settings import Schedule


@pytest.mark.parametrize("seed", range(6))
def test_scores_match_scikit_learn(seed):
    rng, classes = np.random.default_rng(seed), list("abcde")[: 2 + seed % 4]
    class_indices = range(len(classes))
    labels = rng.integers(len(classes), size=6 + 10 * seed)
    probabilities = softmax(rng.normal(size=(len(labels), len(classes))))
    predicted, scores = (
        probabilities.argmax(1),
        compute_scores(labels, probabilities, LabelSpace(classes)),
    )
    assert scores["accuracy"] == pytest.approx(oracle.accuracy_score(labels, predicted))
    assert scores["macro_f1"] == pytest.approx(oracle.f1_score(labels, predicted, average="macro"))
    assert scores["mcc"] == pytest.approx(oracle.matthews_corrcoef(labels, predicted))
    assert scores["loss"] == pytest.approx(
        oracle.log_loss(labels, probabilities, labels=class_indices)
    )
    assert (
        scores["confusion_matrix"]
        == oracle.confusion_matrix(labels, predicted, labels=class_indices).tolist()
    )
    columns = oracle.precision_recall_fscore_support(
        labels, predicted, labels=class_indices, average=None, zero_division=0
    )
    np.testing.assert_allclose(
        [list(row.values()) for row in scores["per_class"].values()], np.transpose(columns)
    )


def test_fit_temperature_recovers_logit_scale():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(20_000, 3)) * 2
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    assert fit_temperature(logits * 4, labels) == pytest.approx(4, rel=0.03)


def test_temperature_bounds_confidence_on_small_separable_sample():
    logits, labels = np.array([[1.0, -1.0], [-1.0, 1.0]] * 4), np.array([0, 1] * 4)
    assert softmax(logits / fit_temperature(logits, labels)).max() == pytest.approx(0.9)


def test_calibration_error_matches_reference_value():
    probabilities = np.array([[0.9, 0.1], [0.9, 0.1], [0.3, 0.7], [0.3, 0.7]])
    assert compute_calibration_error(np.array([0, 1, 1, 1]), probabilities) == pytest.approx(
        (0.4 + 0.3) / 2
    )


@pytest.mark.parametrize("seed", range(4))
def test_ranking_and_ordinal_scores_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(4, size=200)
    probabilities = softmax(rng.integers(3, size=(200, 4)) + np.eye(4)[labels])  # with many ties
    scores, predicted = (
        compute_scores(labels, probabilities, LabelSpace(list("1234"), [1, 2, 3, 4])),
        probabilities.argmax(1),
    )
    assert scores["roc_auc"] == pytest.approx(
        oracle.roc_auc_score(labels, probabilities, multi_class="ovr")
    )
    assert scores["mae"] == pytest.approx(oracle.mean_absolute_error(labels, predicted))
    assert scores["kappa"] == pytest.approx(
        oracle.cohen_kappa_score(labels, predicted, weights="quadratic")
    )


def test_fast_json_encoding_matches_predictions():
    names = ['"100%s"', "好\n\\", "{}"]
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet([0.05] * 3, 200)
    decisions = Decisions(probabilities, rng.integers(3, size=200), rng.random(200) < 0.3)
    decoded = [json.loads(f"{{{members}}}") for members in format_json_members(decisions, names)]
    assert decoded == build_predictions(decisions, names)


def test_registered_metric_is_used_in_training_and_reports(monkeypatch, tmp_path):
    error_rate = Metric(
        "error rate",
        lambda inputs: np.mean(inputs.labels != inputs.predictions),
        lambda inputs: 1.0 * (inputs.labels != inputs.predictions),
        lower_is_better=True,
    )
    monkeypatch.setitem(METRICS, "error_rate", error_rate)
    for model in ("svm", "naive_bayes"):
        train_run(tmp_path / model, f"model={model}", "trainer.monitor=error_rate")
    run = read_run(tmp_path / "svm")
    assert run.metrics["test"]["error_rate"] == pytest.approx(1 - run.metrics["test"]["accuracy"])
    errors = [entry["validation"]["error_rate"] for entry in run.metrics["history"]]
    assert run.metrics["validation"]["error_rate"] == min(errors)

    import_module("sentlab.cli.report").main([str(tmp_path), "--metric", "error_rate"])
    assert "error rate gap" in next(tmp_path.rglob("report.md")).read_text("utf-8")


@pytest.mark.parametrize("name", list_comparable_metrics())
def test_metric_equals_mean_of_decomposition(name):
    rng = np.random.default_rng(0)
    labels, probabilities = rng.integers(3, size=200), rng.dirichlet(np.ones(3), 200)
    classes = LabelSpace(["1", "2", "5"], [1, 2, 5])
    inputs = MetricInputs(labels, probabilities.argmax(1), probabilities, classes)
    expected = compute_scores(labels, probabilities, classes)[name]
    assert METRICS[name].decompose(inputs).mean() == pytest.approx(expected)


@pytest.mark.parametrize("predictions", [[0, 1, 2, 2, 1, 0, 1], [1, 1, 1, 1, 1, 1, 0], [1] * 7])
def test_mcc_decomposition_matches_scikit_learn_jackknife(predictions):
    labels, predictions = np.array([0, 1, 1, 2, 1, 2, 0]), np.array(predictions)
    leave_one_out = np.array(
        [
            oracle.matthews_corrcoef(np.delete(labels, index), np.delete(predictions, index))
            for index in range(7)
        ]
    )
    expected = oracle.matthews_corrcoef(labels, predictions) + 6 * (
        leave_one_out.mean() - leave_one_out
    )
    inputs = MetricInputs(labels, predictions, np.eye(3)[predictions], LabelSpace(list("abc")))
    np.testing.assert_allclose(METRICS["mcc"].decompose(inputs), expected, atol=1e-12)


def test_unknown_monitor_error_lists_valid_metrics():
    with pytest.raises(SentlabError, match=r"trainer.monitor=f1 is not valid.*macro_f1, mcc"):
        Schedule.parse({"epochs": 1, "batch_size": 1, "lr": 1, "monitor": "f1"}, "trainer")
