"""experiment=auto: its plan, and runs with a tiny untrained encoder."""

import json
import logging
from copy import deepcopy
from functools import cache

import numpy as np
import pytest
from helpers import (
    format_csv,
    make_reviews,
    read_predictions,
    save_tiny_encoder,
    train_run,
    write_file,
)

import sentlab
from sentlab.cli.train import _format_summary
from sentlab.config.composing import compose_config
from sentlab.config.overrides import diff_overrides
from sentlab.config.size_overrides import merge_size_pairs
from sentlab.data.corpus import load_corpus
from sentlab.data.training_data import TrainingData
from sentlab.encoders import loading
from sentlab.encoders import settings as encoder_settings
from sentlab.encoders.frozen import FrozenEncoder
from sentlab.model_checks.check_context import CheckContext
from sentlab.pipelines.building import make_pipeline
from sentlab.runs.planning import WORK_PER_EFFORT, Workload, make_plan
from sentlab.runs.settings import RunSettings
from sentlab.text.language import detect_language
from sentlab.workflows.audit import audit_labels
from sentlab.workflows.refit import refit_run

SENTENCES = {
    "en": ["The room was clean, but it took them an hour to find our booking."],
    "zh": ["房间很干净，但是 WiFi 太慢了。"],
    "other": [
        "部屋は清潔でしたが、予約を見つけるのに一時間かかりました。",
        "De kamer was schoon, maar het duurde een uur voordat ze onze boeking vonden.",
        "La habitación estaba limpia, pero a las diez no había nadie en la recepción.",
        "ئۆي پاكىز ئىكەن",
        "12345 !",
    ],
}


def test_language_is_detected_from_texts():
    for language, texts in SENTENCES.items():
        assert [detect_language([text]) for text in texts] == [language] * len(texts)


@cache
def compose_experiment(experiment):
    return compose_config([f"experiment={experiment}"])


@pytest.fixture
def planned(monkeypatch):
    """Build plans with stubbed sizes of the real encoders, counting one token per word."""

    def get_encoder_outline(name, text_count):
        sizes = {"large": (24, 1024), "base": (12, 768)}
        layers, size = next((sizes[key] for key in sizes if key in name), (12, 384))
        return layers, size, [len(text.split()) for text in text_count]

    def build_plan(text_count, word_count, effort=1, language="en", unlabeled=0, fit_count=1):
        config = deepcopy(compose_experiment("auto"))
        config["auto"]["effort"] = effort
        config["tokenizer"]["language"] = language
        settings = RunSettings.parse(config)
        workload = Workload(
            ["the " * word_count], int(0.7 * text_count), text_count, unlabeled, fit_count
        )
        return make_plan(settings, workload)

    monkeypatch.setattr(loading, "inspect_encoder", get_encoder_outline)
    return build_plan


def list_planned_encoders(plan):
    parts = (member[part] for member in plan["resolved"] for part in ("featurizer", "model"))
    return [
        (part["name"], part["encoder"].split("/")[1], part["max_length"])
        for part in parts
        if "encoder" in part
    ]


@pytest.mark.parametrize(
    ("text_count", "word_count", "effort", "expected"),
    [
        (100, 25, 1, [("sentence", "e5-base-v2", 512)]),
        (10_000, 25, 1, [("sentence", "e5-base-v2", 512)]),
        (10_000, 25, 4, [("sentence", "e5-large-v2", 512)]),
        (10_000, 25, 8, [("sentence", "e5-large-v2", 512), ("transformer", "e5-base-v2", 512)]),
        (1000, 25, 100, [("sentence", "e5-large-v2", 512)]),  # too few to fine-tune on
        (50_000, 25, 1, [("sentence", "e5-small-v2", 512)]),
        (4000, 200, 1, [("sentence", "e5-small-v2", 512)]),  # preferred to truncating texts
        (15_000, 400, 1, [("sentence", "e5-small-v2", 128)]),
        (500_000, 25, 1, []),
    ],
)
def test_plan_depends_on_text_count_length_and_effort(
    planned, text_count, word_count, effort, expected
):
    plan = planned(text_count, word_count, effort)
    assert list_planned_encoders(plan) == expected
    best = compose_experiment("best")["model"]["resolved"]
    assert plan["resolved"][: len(best)] == best


def test_plan_depends_on_language(planned):
    assert list_planned_encoders(planned(1000, 25, language="zh"))[0][1] == "bert-base-chinese"
    assert all(
        "e5" not in name for _, name, _ in list_planned_encoders(planned(1000, 25, language="fi"))
    )


def test_fold_count_scales_only_fine_tuning_cost(planned):
    assert list_planned_encoders(planned(10_000, 25, effort=8, fit_count=10)) == [
        ("sentence", "e5-large-v2", 512)
    ]


def test_plan_respects_effort_and_logs_minimum_effort(planned, caplog):
    caplog.set_level(logging.INFO)
    assert not list_planned_encoders(planned(500_000, 25))
    effort = float(caplog.text.split("e5-small-v2, which needs auto.effort=")[1].split()[0])
    weights = 12 * (4 * 384 * 384 + 2 * 384 * 1536)
    assert effort * WORK_PER_EFFORT == pytest.approx(500_000 * 25 * weights, rel=0.05)
    assert list_planned_encoders(planned(500_000, 25, effort))
    assert not list_planned_encoders(planned(500_000, 25, effort - 0.1))


def test_large_unlabeled_set_disables_self_training_but_not_encoder(planned):
    small_plan, large_plan = (planned(1000, 25, unlabeled=count) for count in (5000, 500_000))
    assert (small_plan["rounds"], large_plan["rounds"]) == (1, 0)
    assert list_planned_encoders(small_plan) == list_planned_encoders(large_plan)


@pytest.fixture(scope="module")
def words(tmp_path_factory):
    directory = tmp_path_factory.mktemp("auto")
    encoder = save_tiny_encoder(directory / "bert")
    path = write_file(directory / "a.csv", format_csv(make_reviews(300)))
    encoder_overrides = f"auto.frozen.other=[{encoder}]", f"auto.fine_tuned.other=[{encoder}]"
    return (
        "experiment=auto",
        "model.members=[svm]",
        "data=file",
        f"data.path={path}",
        *encoder_overrides,
    )


@pytest.fixture
def encoded(monkeypatch):
    """The token ids of every text that is passed to a frozen encoder."""
    texts = []
    original_encode_ids = FrozenEncoder.encode_ids

    def record_encode_ids(self, ids, device):
        texts.extend(tuple(text) for text in ids if len(text) > 7 and 1 not in text)  # no probes
        return original_encode_ids(self, ids, device)

    monkeypatch.setattr(FrozenEncoder, "encode_ids", record_encode_ids)
    return texts


def test_folds_seeds_and_refit_reuse_cached_encodings(words, tmp_path, empty_cache, encoded):
    folds = "protocol=kfold", "protocol.folds=2"
    for seed in "01":
        metrics = train_run(tmp_path / seed, *words, *folds, f"seed={seed}")
    refit_run(tmp_path / "1", tmp_path / "final")
    assert len(encoded) == len(set(encoded)) > 250
    assert metrics["pretrained"]
    summary = _format_summary(metrics, tmp_path)
    assert "% frozen " in summary
    assert "experiment=auto" not in summary

    texts, labels = zip(*make_reviews(300), strict=True)
    first_fold = [row for row in read_predictions(tmp_path / "1") if row["fold"] == 1]
    reloaded_probabilities = sentlab.load(tmp_path / "1").probabilities(list(texts))
    for row in first_fold:
        assert (
            np.abs(reloaded_probabilities - list(row["probabilities"].values())).max(1).min() < 1e-4
        )
    final = sentlab.load(tmp_path / "final")
    assert len(final.pipeline.members) == 2
    assert np.mean(np.array([row["label"] for row in final.predict(texts)]) == labels) > 0.9


def test_transformer_member_is_added_above_min_to_fine_tune(words, tmp_path):
    train_run(tmp_path, *words, "auto.min_to_fine_tune=100")
    report = json.loads((tmp_path / "ensemble.json").read_text())
    assert [entry["member"].split()[0] for entry in report] == ["svm", "logreg", "transformer"]
    assert sum(entry["weight"] for entry in report) == pytest.approx(1)


def test_insufficient_effort_falls_back_to_best_ensemble(words, tmp_path):
    metrics = train_run(tmp_path / "auto", *words, "auto.effort=1e-9")
    baseline = train_run(tmp_path / "best", "experiment=best", *words[1:4])
    assert metrics["test"] == baseline["test"]
    assert not metrics["pretrained"]
    assert "experiment=auto" in _format_summary(baseline, tmp_path)
    baseline["data"]["train"] = 100_000
    assert "experiment=auto" not in _format_summary(baseline, tmp_path)


def test_audit_supports_auto_and_check_rejects_it(words, tmp_path):
    settings = RunSettings.parse(compose_config(words))
    result = audit_labels(settings, load_corpus(settings.data), 2, mark_negations=False)
    assert np.mean(result.suspicion < 0) > 0.9
    with pytest.raises(sentlab.SentlabError, match="model=NAME"):
        CheckContext(words, tmp_path)


def test_classifier_encodes_each_text_once(tmp_path, encoded):
    texts, labels = zip(*make_reviews(300), strict=True)
    classifier = sentlab.Classifier(
        experiment="auto",
        model__members=["svm"],
        auto__frozen__other=[save_tiny_encoder(tmp_path)],
    ).fit(texts, labels)
    assert len(encoded) == len(set(encoded)) > 250
    assert classifier.score(*zip(*make_reviews(60, seed=1), strict=True)) > 0.9


def test_ensemble_with_weak_members_is_as_accurate_as_encoder():
    members = "model.members=[svm,svm,svm,svm,'logreg featurizer=sentence']"
    config = compose_config(["model=ensemble", members])
    ensemble = make_pipeline(config["featurizer"], config["model"])
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=5000)
    weak, strong = (2 * labels - 1) * np.array([[0.5], [1.2]]) + rng.normal(size=(2, 5000))
    log_odds = np.array([weak] * 4 + [strong])
    ensemble._fit_weights(np.stack([0 * log_odds, log_odds], -1)[:, :80], labels[:80])
    ensemble_log_odds = ensemble.weights @ log_odds
    assert np.mean((ensemble_log_odds > 0) == labels) >= np.mean((strong > 0) == labels)


def test_without_phrases_preserves_label_alignment():
    texts = np.array(["whole 0", "whole 1", "phrase 2", "guessed 3"])
    data = TrainingData(
        texts, np.arange(4), texts[[0, 1, 3]], texts[:0], texts[:0], texts[:0], None, 1
    )
    data_without_phrases = data.drop_phrases()
    assert (
        [int(text[-1]) for text in data_without_phrases.texts]
        == data_without_phrases.labels.tolist()
        == [0, 1, 3]
    )


def test_auto_config_round_trips_through_overrides():
    overrides = diff_overrides(
        merge_size_pairs(compose_experiment("auto")), merge_size_pairs(compose_experiment("best"))
    )
    assert compose_config(["experiment=best", *overrides]) == compose_experiment("auto")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model=svm", "chooses the models itself"),
        ("auto.effort=0", "auto.effort"),
        ("auto.effort=high", "auto.effort"),
        ("auto.frozen.en=3", "auto.frozen.en"),
    ],
)
def test_invalid_auto_options_are_rejected(override, message, tmp_path):
    with pytest.raises(sentlab.SentlabError, match=message):
        train_run(tmp_path, "experiment=auto", override)


def test_missing_transformers_error_names_install_command(monkeypatch, tmp_path):
    monkeypatch.setattr(encoder_settings, "find_spec", lambda name: None)
    with pytest.raises(sentlab.SentlabError, match=r"pip install .*\[transformers\]"):
        train_run(tmp_path, "experiment=auto")
