"""Class imbalance correction, and calibration with few or no validation texts."""

import random

import numpy as np
import pytest
from helpers import DEFAULTS, FILLER_WORDS, format_csv, read_predictions, train_run, write_file
from sklearn.linear_model import LogisticRegression

import sentlab
from sentlab.cli.train import _format_summary
from sentlab.evaluation.calibration import (
    fit_bias_and_temperature,
    fit_decision_offsets,
    fit_ensemble_weights,
    fit_temperature,
    softmax,
)
from sentlab.training.class_imbalance import compute_class_weights
from sentlab.training.settings import TrainerSettings


def generate_noisy_rows(class_sizes, seed, cue_count=4, cue_probability=0.55):
    """Each cue has its text's class with `cue_probability`, and otherwise a random class."""
    rng, rows = random.Random(seed), []
    for label, size in class_sizes.items():
        for _ in range(size):
            cue_classes = [
                label if rng.random() < cue_probability else rng.choice(list(class_sizes))
                for _ in range(cue_count)
            ]
            tokens = [cue_class + rng.choice("abcdefgh") for cue_class in cue_classes]
            tokens += rng.choices(FILLER_WORDS, k=6)
            rows.append((" ".join(rng.sample(tokens, len(tokens))), label))
    return rows


def write_data_files(directory, class_sizes, **noise):
    paths = [
        write_file(
            directory / f"{seed}.csv", format_csv(generate_noisy_rows(class_sizes, seed, **noise))
        )
        for seed in (0, 1)
    ]
    return "data=file", f"data.path={paths[0]}", f"data.test_path={paths[1]}"


TWO_CLASS_SIZES, THREE_CLASS_SIZES = (
    {"usual": 1900, "rare": 100},
    {"usual": 1700, "odd": 200, "rare": 100},
)


@pytest.mark.parametrize(
    ("model_spec", "class_sizes"),
    [
        ("simplified_cnn", TWO_CLASS_SIZES),
        ("svm", TWO_CLASS_SIZES),
        ("svm protocol.validation=0", TWO_CLASS_SIZES),
        ("nbsvm", THREE_CLASS_SIZES),
        ("bpnn", THREE_CLASS_SIZES),
        ("ensemble model.members=[svm,naive_bayes]", THREE_CLASS_SIZES),
        ("ensemble model.members=[svm,naive_bayes] protocol.validation=0", TWO_CLASS_SIZES),
    ],
)
def test_minority_classes_are_predicted_and_calibrated(model_spec, class_sizes, tmp_path):
    metrics = train_run(
        tmp_path / "run", *f"model={model_spec}".split(), *write_data_files(tmp_path, class_sizes)
    )
    assert "'rare' has 5.0% of the training texts" in (tmp_path / "run/train.log").read_text()
    rare_scores = metrics["test"]["per_class"]["rare"]
    assert rare_scores["recall"] > 0.15 and rare_scores["precision"] > 0.25
    assert metrics["test"]["calibration_error"] < 0.05
    rare_probability = np.mean(
        [row["probabilities"]["rare"] for row in read_predictions(tmp_path / "run")]
    )
    assert rare_probability == pytest.approx(0.05, abs=0.015)
    reloaded_predictions = sentlab.load(tmp_path / "run").predict(
        text for text, _ in generate_noisy_rows(class_sizes, 1)
    )
    assert [row["label"] for row in reloaded_predictions].count("rare") * rare_scores[
        "precision"
    ] == pytest.approx(rare_scores["recall"] * rare_scores["support"])


def test_decision_offsets_are_disabled_when_they_lower_score(tmp_path):
    data = write_data_files(tmp_path, {"usual": 3560, "rare": 440}, cue_probability=0.05)
    metrics = train_run(tmp_path / "run", "model=svm", *data, "protocol.validation=0.3")
    assert metrics["choices"]["rounds"][0]["decision_offsets"] == [0]
    assert metrics["test"]["accuracy"] == pytest.approx(0.89, abs=0.005)
    assert "the majority class 'usual' has accuracy 89.00%" in _format_summary(metrics, tmp_path)


def test_decision_offsets_are_enabled_when_useful_and_change_only_labels(tmp_path):
    data = write_data_files(tmp_path, {"usual": 5700, "rare": 300}, cue_probability=0.3)
    metrics = train_run(
        tmp_path / "run", "model=svm", *data, "protocol.validation=0.4", "trainer.monitor=macro_f1"
    )
    offsets = np.array(metrics["choices"]["rounds"][0]["decision_offsets"])
    confusion = np.array(metrics["validation"]["confusion_matrix"])
    assert confusion.sum(0) == pytest.approx(confusion.sum(1), abs=1)
    texts = [text for text, _ in generate_noisy_rows(TWO_CLASS_SIZES, 2, cue_probability=0.3)]
    decisions = sentlab.load(tmp_path / "run").decide(texts)
    assert (decisions.predicted == (np.log(decisions.probabilities) + offsets).argmax(1)).all()
    assert (decisions.predicted != decisions.probabilities.argmax(1)).any()


@pytest.mark.parametrize("model", ["logreg", "ensemble model.members=[logreg,svm]"])
@pytest.mark.parametrize("option", ["protocol.validation=0.2", "protocol.validation=0"])
def test_explicit_class_weights_change_labels_not_probabilities(model, option, tmp_path):
    overrides = *f"model={model}".split(), option, "trainer.class_weights=balanced"
    train_run(
        tmp_path / "run",
        *overrides,
        *write_data_files(tmp_path, TWO_CLASS_SIZES, cue_probability=0.35),
    )
    rows = read_predictions(tmp_path / "run")
    assert np.mean([row["probabilities"]["rare"] for row in rows]) == pytest.approx(0.05, abs=0.015)
    most_probable_count = sum(row["probabilities"]["rare"] > 0.5 for row in rows)
    assert sum(row["label"] == "rare" for row in rows) > 2 * most_probable_count


def test_bias_and_temperature_match_logistic_regression():
    rng = np.random.default_rng(0)
    labels = (rng.random(20_000) < 0.1).astype(int)
    scores = labels + rng.normal(size=len(labels))
    logits = np.stack([0 * scores, 3 * scores], 1)
    offsets, temperature = fit_bias_and_temperature(logits, labels)
    expected = LogisticRegression().fit(scores[:, None], labels).predict_proba(scores[:, None])
    np.testing.assert_allclose(softmax((logits + offsets) / temperature), expected, atol=3e-3)


def test_mild_imbalance_is_not_corrected(tmp_path):
    common_overrides = (
        "model=bpnn",
        "trainer.epochs=3",
        *write_data_files(tmp_path, {"usual": 345, "other": 155}),
    )
    train_run(tmp_path / "auto", *common_overrides)
    train_run(tmp_path / "off", *common_overrides, "trainer.class_weights=null")
    assert read_predictions(tmp_path / "auto") == read_predictions(tmp_path / "off")


@pytest.mark.parametrize(
    ("class_sizes", "setting", "weights"),
    [
        ([95, 5], "corrected", [100 / 190, 10]),
        ([1000, 1], "corrected", [1001 / 1050, 50 * 1001 / 1050]),
        ([75, 25], "balanced", [2 / 3, 2]),
        ([95, 5], None, None),
        ([95, 5], {"b": 3}, [1, 3]),
    ],
)
def test_class_weights_match_expected_values(class_sizes, setting, weights):
    labels = np.repeat([0, 1], class_sizes)
    settings = TrainerSettings.parse(DEFAULTS["trainer"] | {"class_weights": setting})
    assert compute_class_weights(settings, labels, ["a", "b"]) == pytest.approx(weights)


@pytest.mark.parametrize("class_sizes", [[490, 10], [400, 70, 30], [300, 100, 50, 30, 15, 5]])
def test_offsets_reproduce_class_counts(class_sizes):
    labels = np.repeat(np.arange(len(class_sizes)), class_sizes)
    logits = (
        np.random.default_rng(0).normal(size=(500, len(class_sizes)))
        + np.eye(len(class_sizes))[labels]
    )
    actual = np.bincount((logits + fit_decision_offsets(logits, labels)).argmax(1))
    assert actual.tolist() == class_sizes


def test_uninformative_model_predicts_majority_class():
    logits, labels = np.tile([0.3, 0.0], (100, 1)), np.repeat([0, 1], [5, 95])
    assert (logits + fit_decision_offsets(logits, labels)).argmax(1).tolist() == [1] * 100


@pytest.mark.parametrize("scale", [1, 10])
@pytest.mark.parametrize(("texts", "confidence"), [(4, 0.731), (16, 0.622), (10_000, 0.505)])
def test_temperature_flattens_probabilities_only_after_many_errors(texts, confidence, scale):
    """Accuracy is 50%. The log odds are then one standard error: 2 / sqrt(texts)."""
    logits, labels = np.tile([scale, 0.0], (texts, 1)), np.arange(texts) % 2
    single_logits = logits / fit_temperature(logits, labels)
    assert softmax(single_logits).max() == pytest.approx(confidence, abs=1e-3)
    ensemble_logits = logits * fit_ensemble_weights(np.stack([logits, logits]), labels, 20).sum()
    assert softmax(ensemble_logits).max() == pytest.approx(confidence, abs=1e-3)


def test_label_smoothing_is_undone_without_validation_data(tmp_path):
    common_overrides = (
        *write_data_files(tmp_path, {"good": 400, "bad": 400}, cue_count=6, cue_probability=0.8),
    )
    common_overrides += "protocol.validation=0", "trainer.epochs=8"
    raw = train_run(tmp_path / "raw", *common_overrides, "trainer.calibrate=false")["test"]
    calibrated = train_run(tmp_path / "calibrated", *common_overrides)["test"]
    assert raw["calibration_error"] > 0.1 > 0.03 > calibrated["calibration_error"]
    assert calibrated["confusion_matrix"] == raw["confusion_matrix"]
