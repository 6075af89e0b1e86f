"""Defaults that depend on the dataset size, and the training options for large datasets."""

import json

import numpy as np
import pytest
import torch
from helpers import format_csv, list_config_options, make_reviews, train_run, write_file
from sklearn.linear_model import LogisticRegression

import sentlab
from sentlab.config.composing import compose_config, convert_to_overrides
from sentlab.config.size_overrides import get_effective_config
from sentlab.evaluation.calibration import softmax
from sentlab.models.linear import stacking
from sentlab.models.losses import build_neighbor_targets
from sentlab.pipelines.building import make_pipeline
from sentlab.runs.settings import RunSettings
from sentlab.runs.store.reading import read_run
from sentlab.workflows.refit import refit_run

SIZE_PAIR_OVERRIDES = "trainer.epochs=[1,{if_large:2}]", "model.filters=[8,{if_large:16}]"
LARGE_OVERRIDES = "heuristics.large_from=150"


@pytest.fixture
def data(tmp_path):
    return "data=file", f"data.path={write_file(tmp_path / 'a.csv', format_csv(make_reviews(300)))}"


def get_filter_count(directory):
    return json.loads((directory / "model" / "model.json").read_text())["model"]["filters"]


def test_training_count_selects_size_and_refit_preserves_it(data, tmp_path):
    large = train_run(tmp_path / "large", *data, *SIZE_PAIR_OVERRIDES, LARGE_OVERRIDES)
    small = train_run(
        tmp_path / "small", *data, *SIZE_PAIR_OVERRIDES, LARGE_OVERRIDES, "protocol.labels=100"
    )
    assert (large["large"], len(large["history"]), get_filter_count(tmp_path / "large")) == (
        True,
        2,
        16,
    )
    assert (small["large"], len(small["history"]), get_filter_count(tmp_path / "small")) == (
        False,
        1,
        8,
    )
    assert read_run(tmp_path / "large").config["model"]["filters"] == 16
    refit_run(tmp_path / "small", tmp_path / "final")
    assert get_filter_count(tmp_path / "final") == 8


def test_warm_start_preserves_model_size_on_small_data(data, tmp_path):
    train_run(tmp_path / "large", *data, *SIZE_PAIR_OVERRIDES, LARGE_OVERRIDES)
    metrics = train_run(
        tmp_path / "next", *data, *SIZE_PAIR_OVERRIDES, f"init={tmp_path / 'large'}"
    )
    assert (len(metrics["history"]), get_filter_count(tmp_path / "next")) == (1, 16)


def test_explicit_override_applies_at_every_size():
    default = compose_config([])
    size = default["trainer"]["batch_size"]
    assert get_effective_config(default, True)["trainer"]["batch_size"] > size
    config = compose_config([f"trainer.batch_size={size}"])
    assert get_effective_config(config, True)["trainer"]["batch_size"] == size


@pytest.mark.parametrize(
    "overrides",
    [[], ["trainer.batch_size=64"], list(SIZE_PAIR_OVERRIDES), ["experiment=best", "seed=3"]],
)
def test_config_round_trips_through_overrides(overrides):
    config = compose_config(overrides)
    assert compose_config(convert_to_overrides(config)) == config


@pytest.mark.parametrize(
    "experiment", [name for name in list_config_options("experiment") if "paper" in name]
)
def test_paper_presets_ignore_dataset_size(experiment):
    large_sections = compose_config([f"experiment={experiment}"])["if_large"]
    assert not large_sections or large_sections["model"]["name"] == "logreg"  # only solver options


def test_if_large_settings_are_valid_for_every_model():
    for name in list_config_options("model"):
        settings = RunSettings.parse(compose_config([f"model={name}"])).apply_size_overrides(
            is_large=True
        )
        assert make_pipeline(settings.featurizer, settings.model).name == name


def test_neighbor_targets_use_class_values_and_require_order():
    targets = build_neighbor_targets([10, 1, 2], 3, 0.1)
    expected = [[0.9, 0, 0.1], [0, 0.9, 0.1], [0.1, 0.1, 0.8]]
    torch.testing.assert_close(targets, torch.tensor(expected))
    assert build_neighbor_targets(None, 3, 0.1).equal(torch.eye(3))
    assert build_neighbor_targets([0, 1], 2, 0.1).equal(torch.eye(2))


def test_mid_epoch_validation_is_logged_and_does_not_affect_training(data, tmp_path, caplog):
    overrides = *data, "trainer.epochs=2", "trainer.batch_size=4", "model.word_dropout=0.2"
    baseline = train_run(tmp_path / "plain", *overrides)
    with caplog.at_level("INFO", "sentlab"):
        frequent_validation = train_run(tmp_path / "often", *overrides, "trainer.validations=3")
    assert sum(" step " in message for message in caplog.messages) == 4
    losses = [
        [record["loss"] for record in run["history"]] for run in (baseline, frequent_validation)
    ]
    assert losses[0] == losses[1]


@pytest.mark.parametrize(
    ("option", "needs_seeds"),
    [("stacking=false", False), ("stacking=true", True), ("max_passes=4", True)],
)
def test_stacked_or_unconverged_solution_requires_multiple_seeds(
    option, needs_seeds, data, tmp_path
):
    train_run(tmp_path / "run", *data, "model=svm", f"model.{option}")
    assert read_run(tmp_path / "run").is_deterministic is not needs_seeds


def test_stacking_matches_softmax_regression():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=2000)
    scores = np.eye(3)[labels] @ rng.normal(size=(3, 3)) + rng.normal(size=(2000, 3))
    stacking_weights, bias = stacking.fit_stacking(scores, labels, np.array([1.0, 2.0, 1.0]))
    reference_model = LogisticRegression(class_weight={1: 2}).fit(scores, labels)
    np.testing.assert_allclose(
        softmax(scores @ stacking_weights + bias), reference_model.predict_proba(scores), atol=5e-3
    )


def test_stacking_predicts_intermediate_class():
    """The middle class is not linearly separable, so one-vs-rest rarely predicts it."""
    rng = np.random.default_rng(0)
    labels = np.arange(1200) % 3
    positive_counts = rng.binomial(40, np.array([0.25, 0.5, 0.75])[labels])
    texts = [" ".join(rng.permutation(["good"] * n + ["bad"] * (40 - n))) for n in positive_counts]
    baseline = {"featurizer": "tf", "featurizer__ngrams": 1}
    scores = [
        sentlab.Classifier(
            model="svm",
            model__c=0.01,
            model__stacking=use_stacking,
            model__stacking_fraction=0.3,
            **baseline,
        )
        .fit(texts[:900], labels[:900])
        .score(texts[900:], labels[900:])
        for use_stacking in (False, True)
    ]
    assert scores[0] < 0.8 < scores[1]
