"""The trainer, and the output files of a run."""

import json

import numpy as np
import pytest
import yaml
from helpers import (
    format_csv,
    list_config_options,
    make_reviews,
    read_predictions,
    train_run,
    write_file,
)
from safetensors.numpy import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import sentlab
from sentlab import SentlabError
from sentlab.config.composing import compose_config
from sentlab.pipelines.building import make_pipeline
from sentlab.runs.settings import RunSettings


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("demo")
    return run_directory, train_run(
        run_directory, "trainer.patience=2", "trainer.patience_steps=1", "trainer.lr=0.01"
    )


def load_weights(run_directory):
    return load_file(run_directory / "model" / "weights.safetensors")


@pytest.mark.parametrize(
    "override",
    [
        f"{group}={option}"
        for group in ("data", "model", "protocol", "experiment", "search")
        for option in list_config_options(group)
    ],
)
def test_every_config_option_composes_and_validates(override):
    settings = RunSettings.parse(compose_config([override]))
    assert make_pipeline(settings.featurizer, settings.model).name in list_config_options("model")


def test_run_directory_has_expected_files(demo):
    run_directory, metrics = demo
    assert json.loads((run_directory / "metrics.json").read_text()) == metrics
    assert [metrics["data"][split] for split in ("train", "validation", "test")] == [432, 48, 120]
    stage_seconds = sum(metrics["seconds"].values()) - metrics["seconds"]["total"]
    assert 0 < stage_seconds <= metrics["seconds"]["total"]
    assert (
        yaml.safe_load((run_directory / "config.yaml").read_text())["model"]["vectors"]["seed"] == 0
    )
    assert "Duplicate texts: 0" in (run_directory / "train.log").read_text()
    is_correct = [line["label"] == line["true_label"] for line in read_predictions(run_directory)]
    assert np.mean(is_correct) == pytest.approx(metrics["test"]["accuracy"])


def test_tensorboard_has_curves_and_hyperparameters(demo):
    run_directory, metrics = demo
    events = EventAccumulator(str(run_directory)).Reload()
    curve = [event.value for event in events.Scalars("validation/accuracy")]
    assert curve == pytest.approx([epoch["validation"]["accuracy"] for epoch in metrics["history"]])
    assert {"train/loss", "train/batch_loss", "train/docs_per_second"} < set(
        events.Tags()["scalars"]
    )
    assert len(events.Scalars("test/accuracy")) == 1
    assert b"model.filters" in events.PluginTagToContent("hparams")["_hparams_/session_start_info"]


def test_early_stopping_restores_best_weights(demo, tmp_path):
    run_directory, metrics = demo
    curve = [epoch["validation"]["accuracy"] for epoch in metrics["history"]]
    assert len(curve) == metrics["best_epoch"] + 2
    assert metrics["validation"]["accuracy"] == max(curve)
    train_run(tmp_path, "trainer.lr=0.01", f"trainer.epochs={metrics['best_epoch']}")
    np.testing.assert_equal(load_weights(tmp_path), load_weights(run_directory))


def test_finished_run_is_not_overwritten(demo):
    original_config = (demo[0] / "config.yaml").read_bytes()
    with pytest.raises(SentlabError, match="holds a finished run"):
        train_run(demo[0], "seed=1")
    assert (demo[0] / "config.yaml").read_bytes() == original_config


@pytest.mark.parametrize("source", ["skipgram", "gensim", "random"])
def test_frozen_vectors_are_not_updated(source, tmp_path):
    common_overrides = (
        f"vectors.source={source}",
        "trainer.epochs=2",
        "model.activation=tanh",
        "model.kernel_size=1",
    )
    for name, lr_override in {"a": "trainer.lr=0.01", "b": "trainer.lr=0.001"}.items():
        train_run(tmp_path / name, *common_overrides, lr_override, "model.freeze_vectors=true")
    train_run(tmp_path / "c", *common_overrides)
    frozen_high_lr, frozen_low_lr, trainable = (
        load_weights(tmp_path / name)["embedding.weight"] for name in "abc"
    )
    assert np.array_equal(frozen_high_lr, frozen_low_lr)
    assert not np.array_equal(frozen_high_lr, trainable)


def test_vector_cache_key_depends_on_settings(tmp_path, empty_cache):
    overrides = [
        "trainer.lr=0.001",
        "trainer.lr=0.002",
        "vectors.window=2",
        "seed=1",
        "tokenizer.stem=true",
    ]
    common_overrides = "trainer.epochs=1", "featurizer.subwords=false"
    runs = [
        train_run(tmp_path / str(index), *common_overrides, override)
        for index, override in enumerate(overrides)
    ]
    cache_hits = ["pretrain" in metrics["seconds_spared_by_cache"] for metrics in runs]
    assert cache_hits == [False, True, False, False, False]


def test_kfold_reports_means_and_predicts_every_row_once(tmp_path):
    metrics = train_run(tmp_path, "protocol=kfold", "protocol.folds=3", "trainer.epochs=2")
    accuracies = [fold["test"]["accuracy"] for fold in metrics["folds"]]
    assert metrics["test"]["accuracy"] == pytest.approx(np.mean(accuracies))
    assert sorted(line["row"] for line in read_predictions(tmp_path)) == list(range(2, 602))


def test_all_epochs_run_without_validation_set(tmp_path):
    metrics = train_run(tmp_path, "protocol.validation=0", "trainer.epochs=3")
    assert (metrics["validation"], metrics["best_epoch"]) == (None, 3)


def test_class_weights_shift_predictions(tmp_path):
    rows = [(f"same words w{index}", "rare" if index % 5 == 0 else "usual") for index in range(300)]
    common_overrides = (
        "data=file",
        f"data.path={write_file(tmp_path / 'a.csv', format_csv(rows))}",
        "protocol.validation=0",
    )

    def train_and_predict(name, class_weights):
        train_run(
            tmp_path / name,
            *common_overrides,
            "trainer.label_smoothing=0",
            "featurizer.subwords=false",
            f"trainer.class_weights={class_weights}",
        )
        return sentlab.load(tmp_path / name).predict(["same words w"])[0]

    unweighted, weighted = train_and_predict("a", "null"), train_and_predict("b", "{Rare:16}")
    assert (unweighted["label"], weighted["label"]) == ("usual", "rare")
    for prediction in (unweighted, train_and_predict("c", "balanced"), weighted):
        assert prediction["probabilities"]["rare"] == pytest.approx(0.2, abs=0.05)


def test_predictions_include_ids_and_model_stores_tokenizer(tmp_path):
    words = {"bad": "房间很差", "fine": "位置一般", "good": "服务不错"}
    rows = [
        (f"00{index}", f"{words[label]}第{index}次", label)
        for index, (_, label) in enumerate(make_reviews(150))
    ]
    path = write_file(tmp_path / "评论 (1).csv", format_csv(rows, ("编号", "评论", "情感")), "gbk")
    train_run(tmp_path / "run", "data=file", f"data.path={path}", "data.id=编号")
    assert all(line["id"] == f"00{line['row'] - 2}" for line in read_predictions(tmp_path / "run"))
    assert sentlab.load(tmp_path / "run").predict(["我觉得服务不错"])[0]["label"] == "good"


@pytest.mark.parametrize("learning_rate", [10, 1e30])
def test_divergence_aborts_run(learning_rate, tmp_path):
    with pytest.raises(SentlabError, match=r"diverged.*learning rate"):
        train_run(tmp_path, f"trainer.lr={learning_rate}")
    assert not (tmp_path / "metrics.json").exists()


def test_tensorboard_has_pr_curves_confusion_matrix_and_embeddings(demo):
    run_directory, metrics = demo
    events = EventAccumulator(str(run_directory)).Reload()
    assert set(events.PluginTagToContent("pr_curves")) == {"test_pr/negative", "test_pr/positive"}
    (table,) = events.Tensors("test/confusion_matrix/text_summary")[0].tensor_proto.string_val
    assert (
        "| negative | {} | {} |".format(*metrics["test"]["confusion_matrix"][0]) in table.decode()
    )
    words = (run_directory / "projector" / "words.tsv").read_text().splitlines()
    vectors = np.fromfile(run_directory / "projector" / "vectors.bytes", "<f4").reshape(
        len(words), -1
    )
    model_vectors = sentlab.load(run_directory).pipeline.model.embedding.known_vectors()
    np.testing.assert_array_equal(vectors, model_vectors.detach()[1:])


@pytest.mark.parametrize(
    ("monitor", "select_best"), [("mae", min), ("kappa", max), ("roc_auc", max)]
)
def test_monitored_metric_selects_best_epoch(monitor, select_best, tmp_path):
    path = write_file(
        tmp_path / "a.csv",
        format_csv(
            [
                (text, label if index % 4 else "good")
                for index, (text, label) in enumerate(make_reviews(300))
            ]
        ),
    )
    common_overrides = "model=bpnn", "data=file", f"data.path={path}", f"trainer.monitor={monitor}"
    metrics = train_run(
        tmp_path / "run", *common_overrides, "data.order=[good,Fine,bad]", "trainer.calibrate=false"
    )
    assert list(metrics["test"]["per_class"]) == ["good", "fine", "bad"]
    assert metrics["validation"][monitor] == select_best(
        epoch["validation"][monitor] for epoch in metrics["history"]
    )
    if monitor != "roc_auc":
        with pytest.raises(SentlabError, match="needs ordered classes"):
            train_run(tmp_path / "unordered", *common_overrides)
