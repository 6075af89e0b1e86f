"""Decision thresholds, and the `no_known_words` flag."""

import csv
import io
import json
import random

import numpy as np
import pytest
from helpers import CUE_WORDS, format_csv, make_reviews, train_run, write_file
from scipy.stats import binomtest
from sklearn.metrics import precision_recall_curve, precision_score

import sentlab
from sentlab import SentlabError
from sentlab.cli import evaluate, predict, threshold
from sentlab.cli.train import _format_summary
from sentlab.evaluation.thresholds import (
    Threshold,
    choose_threshold,
    compute_wilson_interval,
    predict_classes,
)
from sentlab.runs.store.records import read_prediction_lines

TARGET_OVERRIDES = ["threshold.label=fine", "threshold.precision=0.7"]


def make_noisy_reviews(count, seed=0):
    """Return texts with 1 to 3 cue words, each from another class with probability about 0.25."""
    rng = random.Random(seed)
    rows = []
    for text, label in make_reviews(count, seed):
        words = [word for word in text.split() if word not in CUE_WORDS[label]]
        for _ in range(rng.randint(1, 3)):
            cue_label = label if rng.random() < 0.65 else rng.choice(list(CUE_WORDS))
            words.append(rng.choice(CUE_WORDS[cue_label]))
        rows.append((" ".join(words), label))
    return rows


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    file = write_file(
        tmp_path_factory.mktemp("data") / "a.csv", format_csv(make_noisy_reviews(900))
    )
    return ["model=logreg", "data=file", f"data.path={file}", "protocol.validation=0.3"]


@pytest.fixture(scope="module")
def model(options, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    train_run(directory, *options, *TARGET_OVERRIDES)
    return sentlab.load(directory)


@pytest.mark.parametrize("seed", range(10))
def test_threshold_is_optimal_on_precision_recall_curve(seed):
    rng = np.random.default_rng(seed)
    probabilities = rng.random(200).round(2)  # with ties
    is_positive = rng.random(200) < probabilities
    precisions, recalls, _ = precision_recall_curve(is_positive, probabilities)
    is_selected = probabilities >= choose_threshold(
        probabilities, is_positive, "precision", 0.8, None
    )
    assert is_positive[is_selected].mean() >= 0.8
    assert is_selected[is_positive].mean() == pytest.approx(recalls[precisions >= 0.8].max())
    is_selected = probabilities >= choose_threshold(probabilities, is_positive, "recall", 0.9, None)
    assert is_selected[is_positive].mean() == pytest.approx(recalls[recalls >= 0.9].min())


def test_probability_below_threshold_selects_argmax_of_other_classes():
    probabilities = np.array([[0.6, 0.1, 0.3], [0.7, 0.2, 0.1], [0.25, 0.4, 0.35]])
    assert predict_classes(probabilities, Threshold(0, 0.7)).tolist() == [2, 0, 1]
    assert predict_classes(probabilities, Threshold(0, 0.2)).tolist() == [0, 0, 0]


def test_wilson_interval_matches_scipy():
    expected = binomtest(19, 20).proportion_ci(method="wilson")
    assert compute_wilson_interval(19, 20) == pytest.approx(tuple(expected))


def test_threshold_metrics_match_saved_predictions(model):
    report = model.metrics["threshold"]
    assert report["met"]
    assert report["validation"]["precision"] > report["lower_bound"] >= 0.7
    for split in ("validation", "test"):
        lines = read_prediction_lines(model.folder, split)
        assert len(lines) == model.metrics["data"][split]
        true_labels, predicted_labels = (
            [line[key] for line in lines] for key in ("true_label", "label")
        )
        precision = precision_score(true_labels, predicted_labels, labels=["fine"], average="macro")
        assert report[split]["precision"] == pytest.approx(precision)
        assert model.metrics[split]["accuracy"] == pytest.approx(
            np.equal(true_labels, predicted_labels).mean()
        )


def test_all_prediction_interfaces_apply_threshold(model, tmp_path, capsys):
    rows = make_noisy_reviews(150, seed=5)
    texts = [text for text, _ in rows]
    probabilities = model.probabilities(texts)
    fallback_labels = np.where(probabilities[:, 0] > probabilities[:, 2], "bad", "good")
    expected = np.where(
        probabilities[:, 1] >= model.threshold["probability"], "fine", fallback_labels
    )
    (changed_indices,) = np.nonzero(expected != np.array(model.classes)[probabilities.argmax(1)])
    expected = expected.tolist()

    assert [prediction["label"] for prediction in model.predict(texts)] == expected
    assert model.predict_frame(texts)["predicted_label"].tolist() == expected
    explanation = model.explain(texts[changed_indices[0]])
    assert (explanation["label"], explanation["against"]) == (expected[changed_indices[0]], "fine")
    arguments = [str(model.folder), str(write_file(tmp_path / "new.csv", format_csv(rows)))]
    predict.main(arguments)
    assert [json.loads(line)["label"] for line in capsys.readouterr().out.splitlines()] == expected
    predict.main([*arguments, "--format", "csv"])
    assert [row[0] for row in csv.reader(io.StringIO(capsys.readouterr().out))][1:] == expected
    evaluate.main([*arguments, "--json"])
    result = json.loads(capsys.readouterr().out)
    assert result["scored"] == len(rows)
    assert np.sum(result["test"]["confusion_matrix"], 0)[1] == expected.count("fine")


@pytest.mark.parametrize("protocol", [[], ["protocol=kfold", "protocol.folds=3"]])
def test_threshold_command_matches_training_with_threshold(protocol, options, tmp_path, capsys):
    trained = train_run(tmp_path / "trained", *options, *protocol, *TARGET_OVERRIDES)
    baseline_directory = tmp_path / "plain"
    train_run(baseline_directory, *options, *protocol)
    original_files = {
        file: file.read_bytes() for file in baseline_directory.rglob("*") if file.is_file()
    }
    arguments = [str(baseline_directory), "--label", "FINE", "--precision", "70%"]
    threshold.main(arguments)
    assert "test:" not in capsys.readouterr().out
    threshold.main([*arguments, "--out", str(tmp_path / "new")])
    assert "test:" in capsys.readouterr().out
    with pytest.raises(SentlabError, match=r"finished run.*--out"):
        threshold.main([*arguments, "--out", str(baseline_directory)])
    assert original_files == {file: file.read_bytes() for file in original_files}

    thresholded_model = sentlab.load(tmp_path / "new")
    assert thresholded_model.threshold == sentlab.load(tmp_path / "trained").threshold
    for key in ("threshold", "validation", "test", "test_without_near_copies"):
        assert thresholded_model.metrics[key] == trained[key]
    assert read_prediction_lines(thresholded_model.folder, "test") == read_prediction_lines(
        tmp_path / "trained", "test"
    )
    assert ("sentlab refit" in _format_summary(trained, baseline_directory)) == bool(protocol)


def test_unmet_target_and_small_validation_set_are_reported(options, tmp_path):
    texts = [text for text, _ in make_reviews(200)]
    labels = random.Random(0).choices("ab", k=200)
    overrides = ["model=svm", "featurizer.max_words=1", "featurizer=binary", "threshold.label=a"]
    model = sentlab.train(
        *overrides, "threshold.precision=0.99", texts=texts, labels=labels, folder=tmp_path / "a"
    )
    assert not model.metrics["threshold"]["met"]
    assert "the target was not met" in _format_summary(model.metrics, model.folder)
    with pytest.raises(SentlabError, match="Nothing was saved"):
        threshold.main([str(model.folder), "--label=a", "--precision=1", f"--out={tmp_path / 'c'}"])
    assert not (tmp_path / "c").exists()
    small_validation_metrics = train_run(
        tmp_path / "b", *options, *TARGET_OVERRIDES, "protocol.validation=0.03"
    )
    assert "ensures only" in _format_summary(small_validation_metrics, tmp_path)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["threshold.precision=0.9"], "Name a label"),
        ([*TARGET_OVERRIDES, "threshold.recall=0.9"], "either its precision or its recall"),
        (["threshold.label=fine", "threshold.recall=95"], "threshold.recall=95 is not valid"),
        (["threshold.label=nice", "threshold.recall=0.9"], "none of 'bad', 'fine', 'good'"),
        ([*TARGET_OVERRIDES, "protocol.validation=0"], "chosen on validation texts"),
    ],
)
def test_invalid_threshold_target_is_rejected(overrides, message, options, tmp_path):
    with pytest.raises(SentlabError, match=message):
        train_run(tmp_path, *options, *overrides)


@pytest.mark.parametrize(
    "parameters",
    [
        {"model": "svm"},
        {"model": "simplified_cnn", "vectors__source": "random", "trainer__epochs": 1},
        {"model": "logreg", "featurizer": "word2vec", "vectors__source": "random"},
        {"model": "ensemble", "model__members": ["svm featurizer.max_words=2", "naive_bayes"]},
    ],
    ids=lambda parameters: parameters["model"],
)
def test_out_of_vocabulary_text_is_flagged(parameters):
    classifier = sentlab.Classifier(**parameters).fit(*zip(*make_reviews(60), strict=True))
    no_known_words = classifier.decide(
        ["😡😡😡", "", "😡 superb", " ", "好", "rude"]
    ).no_known_words
    assert no_known_words.tolist() == [True, True, False, True, True, False]


def test_all_output_formats_include_no_known_words(model, tmp_path, capsys):
    texts = ["😡😡😡", "superb"]
    assert [prediction.get("no_known_words") for prediction in model.predict(texts)] == [True, None]
    assert model.explain(texts[0])["no_known_words"]
    arguments = [str(model.folder), str(write_file(tmp_path / "a.txt", "\n".join(texts)))]
    predict.main(arguments)
    assert list(map(json.loads, capsys.readouterr().out.splitlines())) == model.predict(texts)
    predict.main([*arguments, "--format", "csv"])
    flags = [row[-1] for row in csv.reader(io.StringIO(capsys.readouterr().out))]
    assert flags == ["no_known_words", "true", "false"]
