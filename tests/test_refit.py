"""A refit trains on all labelled texts, with the parameters that its run selected."""

import json

import numpy as np
import pytest
from helpers import format_csv, make_reviews, train_run, write_file
from test_decisions import make_noisy_reviews

import sentlab
from sentlab import SentlabError
from sentlab.cli import evaluate
from sentlab.cli import refit as command
from sentlab.workflows.refit import refit_run, select_median_fold

TEXTS = [text for text, _ in make_noisy_reviews(20, seed=9)]
SMALL_NETWORK_OVERRIDES = ["vectors.source=random", "model.embedding_dim=8", "trainer.epochs=4"]


@pytest.fixture
def data(tmp_path):
    return [
        "data=file",
        f"data.path={write_file(tmp_path / 'a.csv', format_csv(make_noisy_reviews(300)))}",
    ]


@pytest.mark.parametrize("model", ["svm", "naive_bayes", "simplified_cnn"])
def test_refit_matches_training_on_all_rows_with_selected_settings(model, data, tmp_path):
    overrides = [f"model={model}", *SMALL_NETWORK_OVERRIDES * (model == "simplified_cnn")]
    metrics = train_run(tmp_path / "run", *overrides, *data)
    refit_run(tmp_path / "run", tmp_path / "final")
    run, refitted = sentlab.load(tmp_path / "run"), sentlab.load(tmp_path / "final")

    # Reference: the best candidate in the history, on the whole file, with other texts to test on.
    if model == "simplified_cnn":
        selected_override = f"trainer.epochs={metrics['best_epoch']}"
    else:
        option = "c" if model == "svm" else "alpha"
        selection_scores = [
            (record["validation"]["accuracy"], -record["validation"]["loss"])
            for record in metrics["history"]
        ]
        values = sorted(getattr(run.pipeline.model_settings, option))
        selected_override = (
            f"model.{option}={values[selection_scores.index(max(selection_scores))]}"
        )
    test_path = write_file(
        tmp_path / "b.csv", format_csv([(f"other {label}", label) for label in run.classes])
    )
    no_validation = [
        "protocol.validation=0",
        "trainer.calibrate=false",
        f"data.test_path={test_path}",
    ]
    train_run(tmp_path / "by_hand", *overrides, *data, selected_override, *no_validation)
    expected = (
        sentlab.load(tmp_path / "by_hand").pipeline.compute_logits(TEXTS) / run.pipeline.temperature
    )
    np.testing.assert_allclose(refitted.pipeline.compute_logits(TEXTS), expected, atol=1e-5)


def test_refit_records_source_run_and_training_fingerprints(data, tmp_path, capsys):
    target = ["threshold.label=bad", "threshold.recall=0.9"]
    metrics = train_run(tmp_path / "run", "model=svm", *data, *target)
    command.main([str(tmp_path / "run")])
    assert "the run's, not this model's" in capsys.readouterr().out
    refitted = sentlab.load(tmp_path / "run_refit")
    assert refitted.metrics["refit_of"] == str(tmp_path / "run")
    assert (refitted.metrics["test"], refitted.metrics["trained_on"]) == (metrics["test"], 300)
    assert refitted.threshold == sentlab.load(tmp_path / "run").threshold
    assert "before it was refitted" in repr(refitted)
    with pytest.raises(SentlabError, match="trained on all 300"):
        evaluate.main([str(refitted.folder), str(tmp_path / "a.csv")])
    with pytest.raises(SentlabError, match="refitted already"):
        refit_run(refitted.folder, tmp_path / "again")
    for existing_name in ("run", "run_refit"):
        with pytest.raises(SentlabError, match="--out DIRECTORY"):
            refit_run(tmp_path / "run", tmp_path / existing_name)


def test_refit_preserves_ensemble_weights_offsets_and_rounds(tmp_path):
    rows = [
        row
        for index, row in enumerate(make_noisy_reviews(900))
        if row[1] != "bad" or index % 5 == 0
    ]
    unlabeled = write_file(
        tmp_path / "u.txt", "\n".join(text for text, _ in make_reviews(200, seed=3))
    )
    overrides = ["model=ensemble", "model.members=[svm,naive_bayes]", "self_training.rounds=2"]
    overrides += ["data=file", f"data.path={write_file(tmp_path / 'a.csv', format_csv(rows))}"]
    metrics = train_run(tmp_path / "run", *overrides, f"data.unlabeled_path={unlabeled}")
    refit_run(tmp_path / "run", tmp_path / "final")
    run, refitted = (sentlab.load(tmp_path / name).pipeline for name in ("run", "final"))
    np.testing.assert_array_equal(refitted.weights, run.weights)
    for actual, expected in zip([refitted, *refitted.members], [run, *run.members], strict=True):
        assert expected.offsets.any()
        assert actual.decision_offsets.tolist() == expected.decision_offsets.tolist()
        assert (actual.temperature, actual.offsets.tolist()) == (
            expected.temperature,
            expected.offsets.tolist(),
        )
    selected_round = len(metrics["choices"]["rounds"]) - 1
    assert f"Keeping round {selected_round}" in (tmp_path / "run" / "train.log").read_text()
    assert (
        (tmp_path / "final" / "train.log").read_text().count("Self-training round")
        == selected_round
        > 0
    )


def test_refit_preserves_epoch_counts_of_both_stages(data, tmp_path):
    overrides = [
        "model=lstm_lm",
        *SMALL_NETWORK_OVERRIDES,
        "model.hidden_size=8",
        "model.pretrain.epochs=3",
    ]
    metrics = train_run(tmp_path / "run", *overrides, *data, "model.pretrain.lr=0.1")
    (selected_parameters,) = refit_run(tmp_path / "run", tmp_path / "final")["choices"]["rounds"]
    records = [record for record in metrics["history"] if record["stage"] == "language_model"]
    best_epoch = min(records, key=lambda record: record["validation"]["perplexity"])["epoch"]
    assert sentlab.load(tmp_path / "final").pipeline.model_settings.pretrain.epochs == best_epoch
    assert selected_parameters["trainer"]["epochs"] == metrics["best_epoch"]


def test_kfold_refit_uses_parameters_of_median_fold(data, tmp_path):
    fold_parameters = [
        (100, 3.0, 0.9),
        (1, 0.6, 0.5),
        (10, 1.1, 0.6),
        (10, 1.0, 0.8),
        (10, 0.9, 0.7),
    ]
    folds = [
        {"rounds": [{"model": {"c": [c]}, "temperature": temperature}], "threshold": threshold}
        for c, temperature, threshold in fold_parameters
    ]
    assert select_median_fold(folds) == (3, folds[3] | {"threshold": 0.7})
    metrics = train_run(tmp_path / "run", "model=svm", *data, "protocol=kfold", "protocol.folds=3")
    result = refit_run(tmp_path / "run", tmp_path / "final")
    assert result["choices"] in [fold["choices"] for fold in metrics["folds"]]


def test_refit_rejects_changed_data_or_plugin(data, tmp_path):
    metrics = train_run(tmp_path / "run", "model=svm", *data)
    file = tmp_path / "run" / "metrics.json"
    file.write_text(json.dumps(metrics | {"identity": metrics["identity"] | {"plugins": "other"}}))
    with pytest.raises(SentlabError, match="plugin has changed"):
        refit_run(tmp_path / "run", tmp_path / "final")
    file.write_text(json.dumps(metrics))
    write_file(tmp_path / "a.csv", format_csv(make_noisy_reviews(301)))
    with pytest.raises(SentlabError, match="data has changed"):
        refit_run(tmp_path / "run", tmp_path / "final")
    assert not (tmp_path / "final").exists()
