"""Training uses a class order only if it is declared or detected from the texts."""

import numpy as np
import pytest
from helpers import format_csv, read_corpus, require_real_data, write_file

from sentlab.config.composing import compose_config
from sentlab.data.class_order import detect_class_order, select_order_sample
from sentlab.data.corpus import load_corpus
from sentlab.data.training_data import TrainingData
from sentlab.evaluation.metrics import LabelSpace
from sentlab.runs.resolution import resolve_settings
from sentlab.runs.settings import RunSettings
from sentlab.runs.transfer import SourceModels

CUE_GROUPS = {
    "ratings": lambda rng, label, class_count: int(rng.random() < label / (class_count - 1)),
    "topics": lambda rng, label, class_count: label,
    "nested_topics": lambda rng, label, class_count: rng.choice(
        [label, class_count + 2 * label // class_count]
    ),
    "noise": lambda rng, label, class_count: 0,
}


def generate_rows(label_type, class_count, seed=0):
    rng = np.random.default_rng(seed)
    rows = []
    for label in np.repeat(np.arange(class_count), 150):
        groups = [CUE_GROUPS[label_type](rng, label, class_count) for _ in range(6)]
        words = [f"cue{group}x{rng.integers(30)}" for group in groups]
        rows.append((" ".join(words + [f"w{index}" for index in rng.integers(300, size=8)]), label))
    return rows


@pytest.mark.parametrize("class_count", [3, 5, 10])
@pytest.mark.parametrize("label_type", CUE_GROUPS)
def test_class_order_is_detected_only_for_ratings(label_type, class_count):
    for seed in range(3):
        texts, labels = zip(*generate_rows(label_type, class_count, seed), strict=True)
        assert detect_class_order(list(texts), np.array(labels)) == (label_type == "ratings")


def test_no_class_order_is_detected_without_words():
    assert not detect_class_order(["?", "!", "..."], np.arange(3))


def test_real_ratings_yield_only_true_class_order():
    corpus = read_corpus(require_real_data("yelp_review_full_csv.tgz"), "yelp5")
    rows = corpus.splits["train"]
    rows = rows[select_order_sample(corpus.labels[rows])]
    texts, ranks = corpus.get_texts(rows).read_strings(), corpus.labels[rows]
    assert detect_class_order(texts, ranks)
    assert not detect_class_order(texts, np.array([0, 3, 1, 4, 2])[ranks])


@pytest.mark.parametrize(
    ("label_type", "overrides", "expected"),
    [
        ("ratings", [], 0.1),
        ("topics", [], 0),
        ("topics", ["data.order=[0,1,2,3]"], 0.1),
        ("topics", ["+data.source.ordered=true"], 0.1),
        ("topics", ["data.bins=[0.5,1.5]"], 0.1),
    ],
)
def test_neighbor_smoothing_on_large_data_requires_class_order(
    label_type, overrides, expected, tmp_path
):
    path = write_file(tmp_path / "a.csv", format_csv(generate_rows(label_type, 4)))
    overrides = ["data=file", f"data.path={path}", "heuristics.large_from=100", *overrides]
    settings = RunSettings.from_config(compose_config(overrides))
    corpus = load_corpus(settings.data)
    rows = corpus.splits["train"]
    data = TrainingData.from_mask(
        corpus.get_texts(rows),
        corpus.labels[rows],
        rows % 10 == 0,
        LabelSpace(corpus.classes, corpus.class_values),
    )
    resolution = resolve_settings(settings, [data], SourceModels(settings), len(rows))
    assert resolution.is_large
    assert resolution.folds[0].trainer.neighbor_smoothing == expected
