"""Settings that depend on the data are resolved once, saved, and reused by a refit."""

import json
import logging
import shutil
import traceback
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, format_csv, make_reviews, train_run, write_file
from test_subwords import generate_inflected_reviews

import sentlab
from sentlab import cli
from sentlab.config.composing import compose_config
from sentlab.data.training_data import TrainingData
from sentlab.evaluation.metrics import LabelSpace
from sentlab.models.linear.naive_bayes import NaiveBayes
from sentlab.models.simplified_cnn import SimplifiedCNN
from sentlab.runs.resolution import resolve_settings
from sentlab.runs.settings import RunSettings
from sentlab.runs.transfer import SourceModels
from sentlab.workflows.refit import refit_run

SMALL_CNN_OVERRIDES = ["model.embedding_dim=4", "model.filters=4", "trainer.epochs=1"]


def write_data(directory, rows):
    return ["data=file", f"data.path={write_file(directory / 'a.csv', format_csv(rows))}"]


def resolve_overrides(texts, labels, *overrides, non_phrase_count=None):
    settings = RunSettings.from_config(compose_config(list(overrides)))
    texts, (names, labels) = np.array(texts, object), np.unique(labels, return_inverse=True)
    empty = texts[:0]
    data = TrainingData(
        texts,
        labels,
        texts[:non_phrase_count],
        empty,
        empty,
        labels[:0],
        LabelSpace(names.tolist()),
    )
    return resolve_settings(settings, [data], SourceModels(settings), len(texts)).folds[0]


def test_member_settings_are_resolved_and_decisions_are_logged(caplog):
    members = "model.members=[simplified_cnn,'simplified_cnn model.freeze_vectors=true',svm]"
    with caplog.at_level(logging.INFO, "sentlab"):
        settings = resolve_overrides(
            *zip(*generate_inflected_reviews(450), strict=True), "model=ensemble", members
        )
    resolved = settings.model["resolved"]
    assert [member["featurizer"]["subwords"] for member in resolved] == [True, False, True]
    assert [member["trainer"]["sequence_lr_scale"] for member in resolved] == [0.03, 1, 1]
    assert resolved[0]["model"]["vectors"]["source"] == "zeros"
    assert '"auto"' not in json.dumps([settings.model, settings.trainer.model_dump()])
    assert "Member 1: trainer.sequence_lr_scale=0.03: " in caplog.text


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("heuristics.small_set_lr_scale=0.5", 0.5),
        ("heuristics.small_set_below=450", 1),
        ("heuristics.subwords_from=0.9", 1),
        ("trainer.sequence_lr_scale=0.2", 0.2),
    ],
)
def test_heuristic_thresholds_are_configurable(override, expected):
    settings = resolve_overrides(*zip(*generate_inflected_reviews(450), strict=True), override)
    assert settings.trainer.sequence_lr_scale == expected


@pytest.mark.parametrize(
    ("counts", "non_phrase_count", "expected"),
    [([95, 5], None, "corrected"), ([69, 31], None, None), ([510, 10], 20, None)],
)
def test_class_imbalance_detection_ignores_phrases(counts, non_phrase_count, expected):
    labels = np.append([0, 1] * counts[1], [0] * (counts[0] - counts[1]))
    settings = resolve_overrides(
        ["a"] * len(labels), labels, "model=svm", non_phrase_count=non_phrase_count
    )
    assert settings.trainer.class_weights == expected


@pytest.mark.parametrize(("text_count", "expected"), [(300, False), (4500, True)])
def test_stacking_requires_minimum_text_count(text_count, expected):
    settings = resolve_overrides(
        *zip(*make_reviews(text_count), strict=True), "model=svm", "model.stacking=true"
    )
    assert settings.model["stacking"] is expected


def test_refit_reuses_resolved_settings_despite_more_rows(tmp_path):
    words = np.random.default_rng(0).integers(1000, size=(4500, 2))
    rows = [
        (f"{text} w{a} w{b}", label)
        for (text, label), (a, b) in zip(make_reviews(4500), words, strict=True)
    ]
    options = (
        "model=svm",
        "model.stacking=true",
        "heuristics.large_from=1000",
        "protocol.labels=90",
    )
    metrics = train_run(tmp_path / "run", *write_data(tmp_path, rows), *options)
    full_data_settings = resolve_overrides(*zip(*rows, strict=True), *options)
    assert (full_data_settings.model["stacking"], full_data_settings.featurizer["subwords"]) == (
        True,
        False,
    )
    refit_run(tmp_path / "run", tmp_path / "final")
    run, final = (sentlab.load(tmp_path / name).pipeline for name in ("run", "final"))
    assert final.featurizer.subwords and not final.model_settings.stacking
    assert final.featurizer.settings == run.featurizer.settings
    assert final.model_settings.max_passes == metrics["settings"]["model"]["max_passes"]


def test_tuned_value_is_saved_under_its_option_name(tmp_path, monkeypatch):
    class Settings(NaiveBayes.Settings):
        scales: list[float] = [1.0, 2.0]  # noqa: RUF012

    monkeypatch.setattr(NaiveBayes, "Settings", Settings)
    data = write_data(tmp_path, make_reviews(150))
    metrics = train_run(tmp_path / "run", *data, "model=naive_bayes", "model.alpha=[1e6,1]")
    assert metrics["choices"]["rounds"][0]["model"] == {"alpha": [1]}


@pytest.mark.parametrize("name", ["format1", "format2"])
def test_refit_supports_legacy_formats(name, tmp_path):
    run = shutil.copytree(ROOT / "tests" / "saved" / name / "svm", tmp_path / "run")
    result = refit_run(run, tmp_path / "final")
    saved, final = (sentlab.load(path).pipeline for path in (run, tmp_path / "final"))
    assert result["trained_on"] == 600
    assert final.featurizer.settings == saved.featurizer.settings
    assert final.temperature == result["choices"]["rounds"][0]["temperature"]
    assert name == "format1" or final.temperature == saved.temperature


def test_call_depth_from_cli_to_forward_is_bounded(tmp_path, monkeypatch):
    stacks = []
    forward = SimplifiedCNN.forward

    def record_stack(self, batch):
        package = Path(sentlab.__file__).parent
        frames = traceback.extract_stack()
        stacks.append([f.name for f in frames if Path(f.filename).is_relative_to(package)])
        return forward(self, batch)

    monkeypatch.setattr(SimplifiedCNN, "forward", record_stack)
    for name in ("handlers", "propagate", "level"):  # the command sets these
        monkeypatch.setattr(
            logging.getLogger("sentlab"), name, getattr(logging.getLogger("sentlab"), name)
        )
    cli.main(["train", *SMALL_CNN_OVERRIDES, "vectors.source=random", f"hydra.run.dir={tmp_path}"])
    stack = max((stack for stack in stacks if "train_stages" in stack), key=len)
    assert 1 + len(stack) <= 14, stack  # with run_as_program
