"""Ratings in words are ordered by value, and `data.bins` turns scores into ordered classes."""

import re
import shlex

import numpy as np
import pytest
from helpers import format_csv, get_corpus_rows, make_reviews, read_corpus, write_file

from sentlab import SentlabError
from sentlab.config.composing import compose_config

TEXTS = [text for text, _ in make_reviews(90)]
SCORES = [-0.5, 0.25, *np.random.default_rng(0).uniform(-1, 1, 88).round(3).tolist()]


def write_labels(directory, labels, **dialect):
    rows = [(text, labels[index % len(labels)]) for index, text in enumerate(TEXTS)]
    return write_file(directory / "a.csv", format_csv(rows, ("text", "result"), **dialect))


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["2/10", "9/10", "10/10"], [2, 9, 10]),
        (["1.0 out of 5 stars", "3.5 out of 5 stars", "5.0 out of 5 stars"], [1, 3.5, 5]),
        (["1,0 von 5 Sternen", "4,0 von 5 Sternen"], [1, 4]),
        (["1 star", "2 Stars", "10 stars"], [1, 2, 10]),
        (["One Star", "Two Stars", "Five Stars"], [1, 2, 5]),
        (["Rated 2 out of 5", "Rated 4 out of 5"], [2, 4]),
        (["★☆☆", "★★☆", "★★★"], [1, 2, 3]),
        (["1 - Poor", "2", "10 (Superb)"], [1, 2, 10]),
        (["1星", "5星"], [1, 5]),
        (["4/5", "7/10"], None),
        (["1 star", "5 stars", "unrated"], None),
    ],
)
def test_ratings_are_ordered_by_value(labels, expected, tmp_path):
    corpus = read_corpus(write_labels(tmp_path, labels[::-1]))
    assert (corpus.classes, corpus.class_values) == (labels, expected)


def test_labels_are_case_folded_for_turkish(tmp_path):
    path = write_labels(tmp_path, ["negatif", "NEGATİF", "kızgın", "KIZGIN"])
    assert len(read_corpus(path, label="result").classes) == 2


@pytest.mark.parametrize("decimals", [1, 3])
def test_continuous_scores_are_rejected_with_valid_bins_suggestion(decimals, tmp_path):
    path = write_labels(tmp_path, [round(2 * score, decimals) for score in SCORES])
    with pytest.raises(SentlabError, match="continuous scores") as error:
        read_corpus(path)
    option = re.search(r"'data\.bins=\S+'", str(error.value))[0]
    bins = compose_config(shlex.split(option))["data"]["bins"]
    assert read_corpus(path, bins=bins).class_values == [0, 1, 2]


def test_half_star_ratings_are_read_as_classes(tmp_path):
    assert len(read_corpus(write_labels(tmp_path, [step / 2 for step in range(21)])).classes) == 21


@pytest.mark.parametrize("decimal_mark", ".,")
def test_bins_match_numpy_digitize(decimal_mark, tmp_path):
    labels = [str(score).replace(".", decimal_mark) for score in SCORES]
    corpus = read_corpus(write_labels(tmp_path, labels, delimiter=";"), bins=[-0.5, 0.25])
    assert corpus.classes == ["below_-0.5", "from_-0.5_to_0.25", "from_0.25"]
    assert corpus.labels.tolist() == np.digitize(SCORES, [-0.5, 0.25]).tolist()


def test_bins_can_be_renamed_and_dropped(tmp_path):
    override = "data.labels={below_-0.5:worse,from_-0.5_to_0.25:null,from_0.25:better}"
    labels = compose_config([override])["data"]["labels"]
    corpus = read_corpus(write_labels(tmp_path, SCORES), bins=[-0.5, 0.25], labels=labels)
    assert corpus.classes == ["worse", "better"]
    assert dict(get_corpus_rows(corpus)) == {
        text: "worse" if score < 0 else "better"
        for text, score in zip(TEXTS, SCORES, strict=True)
        if not -0.5 <= score < 0.25
    }


def test_bins_reject_non_numeric_labels_and_unsorted_edges(tmp_path):
    path = write_labels(tmp_path, ["unsure", *SCORES])
    with pytest.raises(SentlabError, match=r"row 2: data\.bins=.* the label is 'unsure'"):
        read_corpus(path, label="result", bins=0)
    assert (
        len(get_corpus_rows(read_corpus(path, label="result", bins=0, labels={"unsure": None})))
        == 89
    )
    with pytest.raises(SentlabError, match=r"bins=\[1, 0\] is not valid.*increasing"):
        read_corpus(path, bins=[1, 0])
