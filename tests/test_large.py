"""Test the large-corpus code paths on a small corpus, by lowering their size limits."""

import os
import time

import numpy as np
import pytest
from helpers import (
    DEFAULTS,
    fit_test_featurizer,
    format_csv,
    make_reviews,
    read_predictions,
    train_run,
    write_file,
)

from sentlab.features import batches
from sentlab.kernels.runtime import map_ordered, run_parallel
from sentlab.text.encoding import tokenize
from sentlab.text.tokenizer import Tokenizer


@pytest.mark.parametrize(
    "model",
    [
        "simplified_cnn",
        "lstm_lm",
        "bpnn",
        "naive_bayes",
        "svm",
        "nbsvm",
        "hdbn",
        "fsdbn",
        "piv",
        "spectral",
        "char_cnn",
    ],
)
def test_lazy_features_match_eager_predictions(model, tmp_path, monkeypatch):
    data = "data=file", f"data.path={write_file(tmp_path / 'a.csv', format_csv(make_reviews(200)))}"
    train_run(tmp_path / "kept", f"model={model}", *data, "trainer.epochs=2")
    monkeypatch.setattr(batches, "MAX_MATERIALIZED_VALUES", 10)
    monkeypatch.setattr(batches, "BLOCK_VALUES", 100)
    take_calls, take = [], batches.LazyFeatures.take
    monkeypatch.setattr(
        batches.LazyFeatures,
        "take",
        lambda instance, rows: take_calls.append(1) or take(instance, rows),
    )
    train_run(tmp_path / "lazy", f"model={model}", *data, "trainer.epochs=2")
    assert take_calls
    for eager, lazy in zip(
        *map(read_predictions, (tmp_path / "kept", tmp_path / "lazy")), strict=True
    ):
        assert lazy["probabilities"] == pytest.approx(eager["probabilities"], abs=1e-4)


def test_token_sample_is_strided_and_preserves_small_corpus():
    tokens = tokenize([f"a {n}" for n in range(10)], Tokenizer.parse(DEFAULTS["tokenizer"]))
    assert [instance[1] for instance in tokens.sample(10).lists()] == list("02468")
    assert tokens.sample(20).lists() == tokens.lists()
    assert tokens[:0].sample().lists() == []


def test_max_ngrams_selects_most_frequent(tmp_path):
    rows = [
        (f"{pair} w{n}", "xy"[n % 2])
        for n, pair in enumerate(["a b"] * 5 + ["c d"] * 4 + ["e f"] * 3)
    ]
    bag, _ = fit_test_featurizer(
        tmp_path, rows, "featurizer.subwords=false", "featurizer.max_ngrams=2"
    )
    assert {name for name in map(bag.get_feature_name, np.arange(bag.size)) if " " in name} == {
        "a b",
        "c d",
    }


def test_nested_thread_pool_tasks_do_not_deadlock():
    def run_nested_tasks(number):
        time.sleep(0.05)  # until every thread of the pool is busy
        return sum(map_ordered(abs, [number, -1], 2)) + sum(run_parallel([lambda: 1] * 2, 2))

    thread_count = os.cpu_count()
    assert list(map_ordered(run_nested_tasks, range(thread_count), thread_count)) == [
        n + 3 for n in range(thread_count)
    ]
