"""Metrics that a plugin registers: in training, reports and `sentlab check`."""

import json
import math
import shutil
from importlib import import_module

import numpy as np
import pytest
from helpers import ROOT, read_predictions, run_cli, train_run, write_file
from sklearn.metrics import balanced_accuracy_score
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sentlab import SentlabError
from sentlab.evaluation.influence import decompose_by_jackknife
from sentlab.evaluation.metrics import METRICS, LabelSpace, compute_scores
from sentlab.model_checks.checking import run_checks
from sentlab.pipelines.threshold_targets import ThresholdTarget
from sentlab.report.writing import write_report
from sentlab.workflows.thresholds import ThresholdedRun

LABELS = np.array([0, 1, 1, 0])
PROBABILITIES = np.array([[0.9, 0.1], [0.6, 0.4], [0.2, 0.8], [0.7, 0.3]])
LABEL_SPACE = LabelSpace(["a", "b"])


@pytest.fixture(autouse=True)
def _restore_metrics():
    built_in = dict(METRICS)
    yield
    METRICS.clear()
    METRICS.update(built_in)


def compute_balanced_error(labels, predictions):
    return 1 - np.mean(
        [np.mean(predictions[labels == label] == label) for label in np.unique(labels)]
    )


def register_balanced_error():
    METRICS.register("balanced_error", higher_is_better=False)(compute_balanced_error)


def test_registered_metric_selects_model_and_is_recorded(tmp_path):
    register_balanced_error()
    metrics = train_run(tmp_path, "model=svm", "trainer.monitor=balanced_error")
    columns = [
        [line[key] for line in read_predictions(tmp_path)] for key in ("true_label", "label")
    ]
    expected = 1 - balanced_accuracy_score(*columns)
    assert metrics["test"]["balanced_error"] == pytest.approx(expected)
    errors = [entry["validation"]["balanced_error"] for entry in metrics["history"]]
    assert metrics["validation"]["balanced_error"] == min(errors) < max(errors)
    events = EventAccumulator(str(tmp_path)).Reload()
    assert events.Scalars("test/balanced_error")[0].value == pytest.approx(expected)
    assert [event.value for event in events.Scalars("validation/balanced_error")] == (
        pytest.approx(errors)
    )


def test_report_needs_metric_plugin_only_for_significance_tests(tmp_path, capsys):
    register_balanced_error()
    errors = {}
    for model in ("svm", "naive_bayes"):
        metrics = train_run(tmp_path / model, f"model={model}", "trainer.monitor=balanced_error")
        errors[model] = metrics["test"]["balanced_error"]
    text = write_report([tmp_path], tmp_path / "report", metric="balanced_error", baseline="svm")
    assert "balanced_error gap" in text
    assert f"{errors['naive_bayes'] - errors['svm']:+.4f}" in text

    del METRICS["balanced_error"]
    text = write_report([tmp_path], tmp_path / "report", metric="balanced_error")
    assert "Add --plugin" in text and "balanced_error gap" not in text
    assert f"**{min(errors.values()):.4f}**" in (tmp_path / "report/report.md").read_text("utf-8")
    assert str(errors["svm"]) in (tmp_path / "report/results.csv").read_text("utf-8")
    import_module("sentlab.cli.runs").main([str(tmp_path), "--metric", "balanced_error"])
    assert f"{errors['svm']:.4f}" in capsys.readouterr().out


def test_report_combines_runs_with_and_without_mcc(tmp_path):
    for name in ("format1", "format2"):
        shutil.copytree(ROOT / "tests/saved" / name / "svm", tmp_path / name)
    with pytest.raises(SentlabError, match="These runs have no mcc"):
        write_report([tmp_path], tmp_path / "report", metric="mcc")
    mcc = train_run(tmp_path / "new", "model=naive_bayes")["test"]["mcc"]
    assert f"{100 * mcc:.2f}" in write_report([tmp_path], tmp_path / "report", metric="mcc")


def test_new_threshold_recomputes_metric_or_clears_it_without_plugin(tmp_path):
    METRICS.register("positive_rate")(lambda predictions, probabilities: predictions.mean())
    original_scores = train_run(tmp_path, "model=naive_bayes")["test"]
    target = ThresholdTarget(
        label=list(original_scores["per_class"])[1], precision=None, recall=0.95, confidence=None
    )
    updated_scores = ThresholdedRun(tmp_path, target).metrics["test"]
    counts = np.sum(updated_scores["confusion_matrix"], 0)
    expected = counts @ np.arange(len(counts)) / counts.sum()
    assert (
        original_scores["positive_rate"]
        != updated_scores["positive_rate"]
        == pytest.approx(expected)
    )
    del METRICS["positive_rate"]
    assert ThresholdedRun(tmp_path, target).metrics["test"]["positive_rate"] is None


def test_editing_metric_changes_fingerprint(tmp_path):
    source = (
        "from sentlab.evaluation.metrics import METRICS\n"
        "METRICS.register('hits')(lambda labels, predictions: (labels == predictions).{}())\n"
    )
    fingerprints = set()
    for reduction in ("sum", "mean"):
        plugin = write_file(tmp_path / "hits.py", source.format(reduction))
        options = "model=naive_bayes", "trainer.monitor=hits", f"hydra.run.dir={reduction}"
        result = run_cli("train", "--plugin", plugin, *options, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        metrics = json.loads((tmp_path / reduction / "metrics.json").read_bytes())
        fingerprints.add(metrics["identity"]["plugins"])
    assert len(fingerprints) == 2


@pytest.mark.parametrize(("example_count", "tolerance"), [(100, 1e-9), (5000, 0.15)])
def test_jackknife_estimates_standard_error_of_mean(example_count, tolerance):
    values = np.random.default_rng(0).normal(size=example_count)
    actual = decompose_by_jackknife(np.mean, values)
    assert actual.mean() == pytest.approx(values.mean())
    assert actual.std() == pytest.approx(values.std(), rel=tolerance)


@pytest.mark.parametrize(
    ("name", "function", "message"),
    [
        ("mine", lambda labels, prediction: 0, "parameter 'prediction'. Did you mean predictions"),
        ("mine", lambda labels, /: 0, "positional-only parameter 'labels'"),
        ("mine", lambda: 0, "takes no input"),
        ("mcc", lambda labels: 0, "name='mcc', which sentlab already uses"),
        ("per_class", lambda labels: 0, "name='per_class', which sentlab already uses"),
        ("mine", lambda labels: None, "returned None, but must return one number"),
        ("mine", lambda labels: "0.5", "returned '0.5'"),
        ("mine", lambda labels: labels, "returned array"),
    ],
)
def test_invalid_metric_error_includes_file_and_line(name, function, message):
    with pytest.raises(SentlabError, match=message) as error:
        METRICS.register(name)(function)
        compute_scores(LABELS, PROBABILITIES, LABEL_SPACE)
    assert f"{__file__}, line {function.__code__.co_firstlineno}:" in str(error.value)


def test_register_without_name_is_rejected():
    with pytest.raises(SentlabError, match=r'as in @METRICS.register\("my_metric"\)'):
        METRICS.register(compute_balanced_error)


def test_metric_cannot_mutate_labels():
    METRICS.register("mine")(lambda labels: labels.sort() or 0)
    labels = LABELS.copy()
    compute_scores(labels, PROBABILITIES, LABEL_SPACE)
    assert labels.tolist() == LABELS.tolist()


def test_nan_is_stored_as_null_but_cannot_be_monitored(tmp_path):
    METRICS.register("mine")(lambda labels: math.nan)
    assert train_run(tmp_path / "a", "model=naive_bayes")["test"]["mine"] is None
    with pytest.raises(SentlabError, match=r"test_plugin_metrics.py, line .*trainer.monitor=mine"):
        train_run(tmp_path / "b", "model=naive_bayes", "trainer.monitor=mine")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda labels, predictions: np.mean(labels == predictions), None),
        (compute_balanced_error, "it needs higher_is_better=False"),
        (lambda labels: np.random.default_rng().random(), "for the same inputs"),
        (lambda predictions: 1 / int(predictions.sum()), "ZeroDivisionError"),
        (lambda labels: math.inf, "NaN or infinite"),
    ],
)
def test_check_command_validates_metrics(function, message):
    METRICS.register("mine")(function)
    results = run_checks(["model=naive_bayes"])
    outcome = next(results)
    results.close()
    assert outcome.status == ("FAILED" if message else "ok")
    assert (message or "") in outcome.message
