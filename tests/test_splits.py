import pickle
import random
from itertools import combinations

import numpy as np
import pytest
from helpers import format_csv, make_reviews, read_corpus, split_corpus, write_file

from sentlab import SentlabError
from sentlab.data.summary import summarize_data
from sentlab.data.training_data import TrainingData


def get_texts(corpus, rows):
    return corpus.get_texts(rows).read_strings()


def generate_noisy_rows(seed):
    """Return imbalanced rows with user ids, and duplicate texts with conflicting labels."""
    rng = random.Random(seed)
    labels = rng.choices("abc", [6, 3, 1], k=900)
    return [(f"text {rng.randrange(6000)}", label, f"u{rng.randrange(700)}") for label in labels]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("group", [None, "user"])
@pytest.mark.parametrize("protocol", ["holdout", "kfold"])
def test_random_splits_are_stratified_and_keep_duplicates_and_groups_together(
    protocol, group, seed, tmp_path
):
    rows = generate_noisy_rows(seed)
    corpus = read_corpus(
        write_file(tmp_path / "a.csv", format_csv(rows, ("text", "label", "user"))), group=group
    )
    folds = split_corpus(corpus, protocol, seed=seed)
    fraction = 0.2 if protocol == "holdout" else 0.1
    for fold in folds:
        parts = fold.train, fold.validation, fold.test
        assert sorted(np.concatenate(parts)) == list(range(len(rows)))
        for first, second in combinations(parts, 2):
            for column in (0, 2) if group else (0,):
                assert not {rows[r][column] for r in first} & {rows[r][column] for r in second}
        fractions = np.bincount(corpus.labels[fold.test]) / np.bincount(corpus.labels)
        np.testing.assert_allclose(fractions, fraction, atol=0.07 if group else 0.025)
    if protocol == "kfold":
        assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(len(rows)))


def test_splits_depend_on_seed_and_not_on_row_order(tmp_path):
    def compute_split(rows, seed):
        corpus = read_corpus(write_file(tmp_path / "a.csv", format_csv(rows)))
        (fold,) = split_corpus(corpus, seed=seed)
        return get_texts(corpus, fold.train), summarize_data(corpus, [fold])["fingerprint"]

    rows = make_reviews(90)
    assert (
        compute_split(rows, 0)
        == compute_split(sorted(rows, key=lambda row: row[::-1]), 0)
        != compute_split(rows, 1)
    )


@pytest.mark.parametrize("protocol", ["holdout", "kfold"])
def test_duplicates_of_provided_test_split_are_excluded_from_training(protocol, tmp_path):
    test = [("It's café time", "good"), ("Same twice", "bad"), ("Same twice", "good")]
    corpus = read_corpus(
        write_file(
            tmp_path / "a.csv", format_csv([*make_reviews(60), ("IT’S  cafe\u0301\xa0time", "bad")])
        ),
        test_path=write_file(tmp_path / "b.csv", format_csv(test)),
        unlabeled_path=write_file(tmp_path / "c.txt", "same twice\nanother\n"),
    )
    for fold in split_corpus(corpus, protocol):
        assert get_texts(corpus, fold.unlabeled) == ["another"]
        assert 60 not in np.concatenate([fold.train, fold.validation])
    if protocol == "holdout":
        summary = summarize_data(corpus, [fold])
        assert summary["test"] == 3
        assert summary["copies_removed"] == {"train": 1, "validation": 0, "unlabeled": 1}
        assert (summary["duplicates"], summary["conflicting_labels"]) == (2, 2)


def test_splitting_requires_three_unique_texts_per_class(tmp_path):
    rare = [(f"odd {n}", "rare") for n in range(3)]
    corpus = read_corpus(write_file(tmp_path / "a.csv", format_csv(make_reviews(60) + rare)))
    (fold,) = split_corpus(corpus)
    assert all(
        (corpus.labels[rows] == 3).sum() == 1 for rows in (fold.train, fold.validation, fold.test)
    )
    with pytest.raises(
        SentlabError, match=r"a.csv: class 'rare' is too small to split \(see a.csv, row 6"
    ):
        split_corpus(
            read_corpus(write_file(tmp_path / "a.csv", format_csv(make_reviews(60) + rare[:2] * 5)))
        )


def test_semi_supervised_folds_are_balanced_and_disjoint(tmp_path):
    rows = [(f"text {n}", "pos" if n % 5 else "neg") for n in range(8000)]
    corpus = read_corpus(write_file(tmp_path / "a.csv", format_csv(rows)))
    folds = split_corpus(corpus, "semi_supervised")
    assert len(folds) == 10
    for fold in folds:
        counts = [
            np.bincount(corpus.labels[r]).tolist() for r in (fold.train, fold.test, fold.unlabeled)
        ]
        assert counts == [[75, 75], [75, 75], [1350, 1350]]
        assert not len(fold.validation)
        assert len(np.unique(np.concatenate([fold.train, fold.test, fold.unlabeled]))) == 3000
    assert (
        len(np.unique(np.concatenate([rows for f in folds for rows in (f.train, f.test)]))) == 3000
    )


def test_training_data_is_independent_of_unlabeled_and_test_labels(tmp_path):
    corpus = read_corpus(write_file(tmp_path / "a.csv", format_csv(make_reviews(300))))
    fold = split_corpus(corpus, "semi_supervised")[0]
    before = TrainingData.from_fold(corpus, fold)
    corpus.labels[np.append(fold.unlabeled, fold.test)] = 0
    assert pickle.dumps(TrainingData.from_fold(corpus, fold)) == pickle.dumps(before)
    # The rows are sorted by digest, so their order leaks no labels.
    assert (np.diff(corpus.digests[fold.unlabeled].astype(float)) > 0).all()


def test_reshuffle_preserves_split_sizes(tmp_path):
    test = write_file(tmp_path / "b.csv", format_csv(make_reviews(90, seed=1)))
    corpus = read_corpus(
        write_file(tmp_path / "a.csv", format_csv(make_reviews(210))), test_path=test
    )
    (fold,) = split_corpus(corpus, "reshuffle")
    assert (len(fold.test), len(fold.validation), len(fold.train)) == (90, 21, 189)
    assert 0 < np.isin(fold.test, corpus.splits["test"]).sum() < 60


def test_label_subsets_are_nested_and_preserve_test_split(tmp_path):
    corpus = read_corpus(write_file(tmp_path / "a.csv", format_csv(make_reviews(300))))
    small, large, full = (split_corpus(corpus, labels=labels)[0] for labels in (30, 90, None))
    assert (len(small.train), len(large.train)) == (30, 90)
    assert set(small.train) < set(large.train) < set(full.train)
    assert np.array_equal(small.test, full.test)
    assert np.array_equal(split_corpus(corpus, transductive=True)[0].unlabeled, full.test)
