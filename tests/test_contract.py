"""Conformance tests for all models. Each file in configs/model is included automatically."""

import io
import json
import multiprocessing
import os
import shutil
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    CUE_WORDS,
    FILLER_WORDS,
    format_csv,
    list_config_options,
    make_encoder_overrides,
    make_reviews,
    read_predictions,
    requires_gpu,
    train_run,
    write_file,
)

import sentlab
from sentlab import cli
from sentlab.model_checks import predicting
from sentlab.model_checks.check_context import CheckContext
from sentlab.model_checks.checking import run_check

TEXTS = [text for text, _ in make_reviews(20, seed=5)]
EDGE_CASE_TEXTS = ["", "   ", "zzz qqq xxx", "great", "?", "好", "great " * 3000]
UNLABELED_TEXTS = [text for text, _ in make_reviews(60, seed=7)]
EXTRA_MODEL_SPECS = ["logreg featurizer=sentence", "svm self_training.rounds=1"]
THREAD_DEPENDENT_OVERRIDES = (
    "model=char_cnn",
    "model=transformer",
    "featurizer=sentence",
)  # reduction order


@dataclass
class TrainedRun:
    overrides: list[str]
    directory: Path
    metrics: dict

    @cached_property
    def model(self):
        return sentlab.load(self.directory)


def read_model_files(directory):
    return {
        file.relative_to(directory): file.read_bytes()
        for file in (directory / "model").rglob("*.*")
    }


@pytest.fixture(scope="module", params=[*list_config_options("model"), *EXTRA_MODEL_SPECS])
def trained(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("contract")
    overrides = [
        *f"model={request.param}".split(),
        *make_encoder_overrides(request.param, directory),
        *["model.length=204", "model.filters=32"] * (request.param == "char_cnn"),  # for speed
        f"data.unlabeled_path={write_file(directory / 'u.txt', chr(10).join(UNLABELED_TEXTS))}",
        "data=file",
        f"data.path={write_file(directory / 'train.csv', format_csv(make_reviews(450)))}",
        "data.test_path="
        + str(write_file(directory / "test.csv", format_csv(make_reviews(90, seed=1)))),
        "seed=0",
        "threads=2",
    ]
    return TrainedRun(overrides, directory / "run", train_run(directory / "run", *overrides))


def test_model_learns_synthetic_task(trained):
    assert trained.metrics["test"]["accuracy"] > 0.9


def test_model_overfits_batch_and_all_parameters_get_gradients(trained, tmp_path):
    context = CheckContext(trained.overrides, tmp_path)
    for check_name in ("it can overfit one batch", "every parameter learns"):
        outcome = run_check(check_name, context)
        assert outcome.status != "FAILED", outcome.message


def test_predictions_are_batch_invariant(trained):
    predicting.check_batch_invariance(trained.model.pipeline, TEXTS + EDGE_CASE_TEXTS)


def test_edge_case_texts_get_normalized_probabilities(trained):
    model = trained.model
    predicting.check_edge_case_texts(model.pipeline, TEXTS)
    probabilities = model.probabilities(EDGE_CASE_TEXTS)
    assert probabilities.shape == (len(EDGE_CASE_TEXTS), 3)
    np.testing.assert_allclose(probabilities.sum(1), 1)
    assert model.predict([]) == []


@pytest.fixture(scope="module")
def other_process():
    """Yield a subprocess that never trains. It is shared, because importing PyTorch is slow."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool


def run_predict_command(cache, *arguments):
    os.environ["SENTLAB_CACHE"] = str(cache)
    with redirect_stdout(io.StringIO()) as output:
        cli.main(["predict", *map(str, arguments)])
    return output.getvalue()


def test_relocated_model_reproduces_probabilities_in_subprocess(trained, tmp_path, other_process):
    model_directory = shutil.copytree(trained.directory / "model", tmp_path / "elsewhere")
    assert {file.suffix for file in model_directory.rglob("*.*")} == {".json", ".safetensors"}
    texts = write_file(
        tmp_path / "new.txt", "".join(f"{text}\n" for text, _ in make_reviews(90, seed=1))
    )
    output = other_process.submit(run_predict_command, tmp_path / "cache", model_directory, texts)
    predictions = [json.loads(line) for line in output.result().splitlines()]
    assert len(predictions) == 90
    for actual, expected in zip(predictions, read_predictions(trained.directory), strict=True):
        assert actual["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-5)


def test_training_is_bit_identical_across_cache_states_and_thread_counts(
    trained, tmp_path, empty_cache
):
    threads = 2 if set(THREAD_DEPENDENT_OVERRIDES) & set(trained.overrides) else 3
    train_run(tmp_path / "again", *trained.overrides, f"threads={threads}")
    assert read_model_files(tmp_path / "again") == read_model_files(trained.directory)
    assert read_predictions(tmp_path / "again") == read_predictions(trained.directory)


def test_saved_model_is_independent_of_test_split(trained, tmp_path):
    other_rows = [
        (f"novel{n % 7} superb {text}", "bad") for n, (text, _) in enumerate(make_reviews(200, 2))
    ]
    other_test = write_file(tmp_path / "test.csv", format_csv(other_rows))
    train_run(tmp_path / "run", *trained.overrides, f"data.test_path={other_test}")
    assert read_model_files(tmp_path / "run") == read_model_files(trained.directory)


def test_explanation_assigns_weight_to_each_word(trained):
    model = trained.model
    explanation = model.explain("karen superb losit lovely mital")
    assert [word["text"] for word in explanation["words"]] == [
        "karen",
        "superb",
        "losit",
        "lovely",
        "mital",
    ]
    odds = explanation["probabilities"]["good"] / max(
        explanation["probabilities"][explanation["against"]], 1e-8
    )
    assert min(explanation["log_odds"], 9) == pytest.approx(min(np.log(odds), 9), abs=0.01)
    # One cue word per text, since ablating one of several barely changes the prediction.
    single_cue_texts = [
        " ".join([*FILLER_WORDS[:2], cue, *FILLER_WORDS[2:4]]) for cue in chain(*CUE_WORDS.values())
    ]
    words = [word for text in single_cue_texts for word in model.explain(text)["words"]]
    cue_weights = [word["weight"] for word in words if word["text"] not in FILLER_WORDS]
    assert np.mean(cue_weights) > np.mean([word["weight"] for word in words])
    if explanation["method"] != "exact":
        ablated_probabilities = dict(
            zip(model.classes, model.probabilities(["karen losit lovely mital"])[0], strict=True)
        )
        log_odds_delta = explanation["log_odds"] - np.log(
            ablated_probabilities["good"] / ablated_probabilities[explanation["against"]]
        )
        assert explanation["words"][1]["weight"] == pytest.approx(log_odds_delta, abs=1e-3)
    assert model.explain("")["words"] == []


@requires_gpu
def test_gpu_predictions_match_cpu(trained, tmp_path):
    texts = TEXTS + EDGE_CASE_TEXTS
    cpu_probabilities = sentlab.load(trained.directory).probabilities(texts)
    gpu_probabilities = sentlab.load(trained.directory, "cuda").probabilities(texts)
    np.testing.assert_allclose(gpu_probabilities, cpu_probabilities, atol=2e-3)
    assert train_run(tmp_path, *trained.overrides, "device=cuda")["test"]["accuracy"] > 0.9
    reloaded = sentlab.load(tmp_path).predict([text for text, _ in make_reviews(90, seed=1)])
    for actual, expected in zip(reloaded, read_predictions(tmp_path), strict=True):
        assert actual["probabilities"] == pytest.approx(expected["probabilities"], abs=2e-3)
