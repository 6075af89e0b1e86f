"""Ensembles and self-training."""

import json

import numpy as np
import pytest
import yaml
from helpers import format_csv, make_reviews, train_run, write_file
from sklearn.linear_model import LogisticRegression

import sentlab
import sentlab.cli.train
from sentlab.config.composing import compose_config, convert_to_overrides
from sentlab.evaluation.calibration import fit_ensemble_weights, softmax
from sentlab.evaluation.ranking import select_most_confident
from sentlab.report.naming import make_rows
from sentlab.runs.store.reading import find_runs

ENSEMBLE_OVERRIDES = "model=ensemble", "model.members=[svm,'naive_bayes featurizer.ngrams=1']"


def test_weights_match_logistic_regression_and_evenness_equalizes_them():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=20_000)
    log_odds = (2 * labels - 1) * np.array([[0.8], [0.3]]) + rng.normal(size=(2, 20_000))
    logits = np.stack([0 * log_odds, log_odds], -1)
    reference = LogisticRegression(alpha=1e-9, fit_intercept=False).fit(log_odds.T, labels)
    np.testing.assert_allclose(
        fit_ensemble_weights(logits, labels, 0), reference.coef_[0], atol=0.01
    )
    assert np.ptp(fit_ensemble_weights(logits, labels, 1e8)) < 1e-3


def test_most_confident_rows_fill_class_quotas_without_repeats():
    logits = np.array([[0, 5.0], [0, 4], [0, 3], [0, 1], [2, 0]])
    rows, labels = select_most_confident(logits, np.array([2, 1]))
    assert dict(zip(rows.tolist(), labels.tolist(), strict=True)) == {0: 1, 3: 0, 4: 0}


def test_ensemble_logits_are_weighted_sum_of_standalone_members(tmp_path):
    train_run(tmp_path / "both", *ENSEMBLE_OVERRIDES)
    train_run(tmp_path / "0", "model=svm")
    train_run(tmp_path / "1", "model=naive_bayes", "featurizer.ngrams=1")
    combined, texts = sentlab.load(tmp_path / "both"), ["a fine film", "never again", ""]
    member_logits = [np.log(sentlab.load(tmp_path / name).probabilities(texts)) for name in "01"]
    expected = softmax(
        combined.pipeline.weights[0] * member_logits[0]
        + combined.pipeline.weights[1] * member_logits[1]
    )
    np.testing.assert_allclose(combined.probabilities(texts), expected, atol=1e-6)


@pytest.mark.parametrize("validation", [0.3, 0])
def test_overfitted_member_does_not_affect_predictions(validation, tmp_path):
    rows = [
        (f"{text} id{index} id{index}", label)
        for index, (text, label) in enumerate(make_reviews(600))
    ]
    train_run(
        tmp_path / "run",
        "data=file",
        f"data.path={write_file(tmp_path / 'a.csv', format_csv(rows))}",
        "model=ensemble",
        "model.members=[svm,'svm featurizer.max_count=2 featurizer.ngrams=1']",
        "model.evenness=0",
        f"protocol.validation={validation}",
    )
    ensemble = sentlab.load(tmp_path / "run").pipeline
    texts = [
        f"{keyword} id{index} id{index}"
        for index, keyword in enumerate(["superb", "awful", "okay"] * 20)
    ]
    combined, informative, overfitted = (
        pipeline.compute_logits(texts).argmax(1).tolist()
        for pipeline in (ensemble, *ensemble.members)
    )
    assert combined == informative != overfitted


def test_member_overrides_take_precedence_over_run_overrides_and_defaults():
    members = "model.members=[lstm,bpnn,'bpnn trainer.epochs=7 tokenizer.kind=characters']"
    config = compose_config(
        [
            "model=ensemble",
            members,
            "data=hotel",
            "seed=4",
            "trainer.epochs=30",
            "vectors.path=v.vec",
        ]
    )
    lstm, default_member, custom_member = config["model"]["resolved"]
    assert [member["trainer"]["epochs"] for member in (lstm, default_member, custom_member)] == [
        30,
        30,
        7,
    ]
    assert (lstm["trainer"]["lr"], lstm["model"]["vectors"]) == (1e-2, config["vectors"])
    assert default_member["featurizer"]["tokenizer"] == config["tokenizer"]
    assert custom_member["featurizer"]["tokenizer"] == config["tokenizer"] | {"kind": "characters"}
    assert (
        compose_config(convert_to_overrides(config))["model"]["members"]
        == config["model"]["members"]
    )


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ("[ensemble]", "cannot hold"),
        ("['svm data=mr']", "cannot hold"),
        ("[cnn]", "no model=cnn"),
        ("['svm model.c=-1']", "model.c"),
        ("['lstm featurizer=tf']", "cannot read"),
        ("[]", "model.members"),
        ("svm", "model.members"),
    ],
)
def test_invalid_members_are_rejected_before_training(members, message, tmp_path):
    with pytest.raises(sentlab.SentlabError, match=message):
        train_run(tmp_path / "run", "model=ensemble", f"model.members={members}")
    assert not (tmp_path / "run").exists()


def test_seeds_aggregate_to_one_row_and_swapped_member_is_detected(tmp_path):
    for seed in "01":
        train_run(
            tmp_path / seed,
            "model=ensemble",
            "model.members=[bpnn,simplified_cnn]",
            f"seed={seed}",
            "trainer.epochs=2",
        )
    (row,) = make_rows(find_runs([tmp_path])[0])
    assert len(row.runs) == 2
    assert sum(
        member["weight"] for member in json.loads((tmp_path / "0/ensemble.json").read_text())
    ) == pytest.approx(1)
    for file in (tmp_path / "1/model/member1").iterdir():
        file.replace(tmp_path / "0/model/member1" / file.name)
    with pytest.raises(sentlab.SentlabError, match="damaged"):
        sentlab.load(tmp_path / "0")


def test_self_training_selects_first_round_when_pseudo_labels_lower_score(tmp_path):
    rows = make_reviews(300)
    # Quotas force two thirds of these into the wrong classes.
    unlabeled = [text for text, label in make_reviews(9000, seed=3) if label == "good"]
    overrides = [
        "model=naive_bayes",
        "data=file",
        f"data.path={write_file(tmp_path / 'a.csv', format_csv(rows))}",
        f"data.unlabeled_path={write_file(tmp_path / 'u.txt', chr(10).join(unlabeled))}",
    ]
    metrics = train_run(tmp_path / "with", *overrides, "self_training.rounds=1")
    assert {epoch["stage"] for epoch in metrics["history"]} == {"train", "round1/train"}
    assert metrics["test"] == train_run(tmp_path / "without", *overrides)["test"]


def test_run_without_newer_config_keys_resumes(tmp_path):
    config = compose_config(["model=svm"])
    del config["self_training"], config["trainer"]["decay"], config["featurizer"]["ending"]
    write_file(tmp_path / "config.yaml", yaml.safe_dump(config))
    sentlab.cli.train.main([f"resume={tmp_path}"])
    assert (tmp_path / "metrics.json").exists()
