import random
import string
import zlib
from itertools import combinations

import numpy as np
import pyarrow as pa
import pytest
from helpers import format_csv, make_reviews, read_corpus, split_corpus, write_file

from sentlab.data.deduplication import TrainingFingerprints, find_clusters, has_near_duplicate
from sentlab.data.deduplication_sketching import SKETCH_VERSION, sketch_texts
from sentlab.data.summary import summarize_data
from sentlab.data.training_data import TrainingData

PROTOCOLS = ["holdout", "reshuffle", "kfold", "semi_supervised"]


def make_words(rng, count):
    return ["".join(rng.choices(string.ascii_lowercase, k=5)) for _ in range(count)]


def make_corpus(directory, texts, **settings):
    rows = [(text, "ab"[index % 2]) for index, text in enumerate(texts)]
    return read_corpus(write_file(directory / "a.csv", format_csv(rows)), **settings)


def compute_clusters(directory, texts):
    return find_clusters(make_corpus(directory, texts).store, np.arange(len(texts)))


def make_duplicate_groups(count, seed=0):
    """Return rows of (text, label, group id). A group's four texts share a random label."""
    rng, rows = random.Random(seed), []
    for group_id in range(count):
        text, label = make_words(rng, 12), rng.choice("ab")
        edited = [*text[:5], "changed", *text[6:]]
        variants = [
            text,
            ["RT", f"@u{group_id}:", *text],
            [*text, f"http://t.co/{group_id}"],
            edited,
        ]
        rows += [(" ".join(variant), label, group_id) for variant in variants]
    return rows


def test_texts_equal_after_normalization_form_one_cluster(tmp_path):
    equivalent_texts = [
        "Not so good, really",
        "not so<br />good really",
        "not&nbsp;so good &amp;mdash; really",
        "not so go\u200bod — really",
        "RT @some_one: NOT SO GOOD - REALLY https://t.co/x1",
        "//@某人:ｎｏｔ so good really www.example.com/a",
        '<a href="http://a.b/c">not so good</a> really via @me',
    ]
    assert len(set(compute_clusters(tmp_path, equivalent_texts))) == 1


def test_distinct_short_texts_form_separate_clusters(tmp_path):
    texts = ["good", "not good", "good :)", "good :(", "good 👍", "good 👎", "好", "不好", "!", "?"]
    texts += ["@ann", "@bob", "a <b and c> d", "a d", "1/10", "10/10"]
    texts += [f"one of the {word} films of the year" for word in ("best", "worst")]
    assert len(set(compute_clusters(tmp_path, texts))) == len(texts)


@pytest.mark.parametrize(
    ("script", "length", "width", "edits", "min_recall"),
    [
        ("latin", 10, 1, 1, 0.98),
        ("latin", 15, 1, 1, 0.98),
        ("latin", 20, 1, 2, 0.9),
        ("latin", 200, 1, 8, 0.95),
        ("han", 18, 2, 1, 0.95),
        ("thai", 90, 4, 1, 0.95),
    ],
)
def test_edited_texts_match_and_unrelated_texts_do_not(
    script, length, width, edits, min_recall, tmp_path
):
    rng = random.Random(0)
    alphabet = {
        "latin": [f"{word} " for word in make_words(rng, 2000)],
        "han": [chr(code) for code in range(0x4E00, 0x5600)],
        "thai": [chr(code) for code in range(0xE01, 0xE2F)],
    }[script]
    texts = []
    for _ in range(300):
        text = rng.choices(alphabet, k=length)
        texts.append("".join(text))
        for _ in range(edits):  # a word is changed or added
            index = rng.randrange(length - width + 1)
            text[index : index + rng.choice([0, width])] = rng.choices(alphabet, k=width)
        texts.append("".join(text))
    originals, duplicates = compute_clusters(tmp_path, texts).reshape(-1, 2).T
    print(f"found: {np.mean(originals == duplicates):.3f}")
    assert np.mean(originals == duplicates) >= min_recall
    assert len(set(originals)) == 300
    rows = np.arange(600)
    matched = has_near_duplicate(make_corpus(tmp_path, texts), rows[1::2], rows[:300:2])
    assert np.array_equal(matched, (originals == duplicates) & (rows[:300] < 150))


def test_edit_chain_is_split_and_template_forms_one_cluster(tmp_path):
    rng = random.Random(0)
    stream, template = make_words(rng, 340), " ".join(make_words(rng, 30))
    chain = [" ".join(stream[index : index + 30]) for index in range(300)]
    clusters = compute_clusters(
        tmp_path, chain + [f"{template} {word}" for word in make_words(rng, 200)]
    )
    assert np.unique(clusters[:300], return_counts=True)[1].max() < 50
    assert len(set(clusters[300:])) == 1


def test_large_cluster_is_excluded_from_test_split(tmp_path):
    spam = [(f"RT @u{n}: buy now", "good") for n in range(200)]
    corpus = read_corpus(write_file(tmp_path / "a.csv", format_csv(make_reviews(300) + spam)))
    assert all(split_corpus(corpus, seed=seed)[0].test.max() < 300 for seed in range(10))


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_random_splits_assign_duplicates_to_one_split(protocol, tmp_path):
    rows = make_duplicate_groups(150)
    corpus = read_corpus(write_file(tmp_path / "a.csv", format_csv([row[:2] for row in rows])))
    folds = split_corpus(corpus, protocol)
    for fold in folds:
        for first_split, second_split in combinations((fold.train, fold.validation, fold.test), 2):
            assert not set(first_split // 4) & set(second_split // 4)
    summary = summarize_data(corpus, folds)
    counts = [summary[key] for key in ("duplicates", "near_duplicates", "test_near_copies")]
    assert counts == [300, 150, 0]


def test_single_cluster_dataset_is_split_with_warning(tmp_path, caplog):
    template = " ".join(make_words(random.Random(0), 20))
    corpus = make_corpus(tmp_path, [f"{template} w{n}" for n in range(40)])
    (fold,) = split_corpus(corpus)
    assert len(fold.test) == len(fold.near_duplicate_rows) == 8
    assert "assigned to different splits" in caplog.text


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_split_assignment_is_stable_under_single_row_change(protocol, tmp_path):
    def get_split_assignments(rows):
        corpus = read_corpus(write_file(tmp_path / "a.csv", format_csv(rows)))
        fold = split_corpus(corpus, protocol, labels=400)[0]
        splits = {split: getattr(fold, split) for split in ("train", "validation", "test")}
        return {
            (text, name)
            for name, split_rows in splits.items()
            for text in corpus.get_texts(split_rows).read_strings()
        }

    rows = make_reviews(1500)
    before = get_split_assignments(rows)
    for changed_rows in (rows[1:], [("new", "good"), *rows], [("new", rows[0][1]), *rows[1:]]):
        assert len(before ^ get_split_assignments(changed_rows)) <= 16


def test_inner_folds_do_not_split_near_duplicates_or_groups(tmp_path):
    rows = [(text, label, group_id // 2) for text, label, group_id in make_duplicate_groups(60)]
    path = write_file(tmp_path / "a.csv", format_csv(rows, ("text", "label", "user")))
    for group, size in ((None, 4), ("user", 8)):
        corpus = read_corpus(path, group=group)
        (fold,) = split_corpus(corpus, validation=0)
        inner_folds = list(TrainingData.from_fold(corpus, fold).generate_inner_folds(5))
        assert sorted(
            np.concatenate([validation.rows for _, validation, _ in inner_folds])
        ) == sorted(fold.train)
        for training, validation, labels in inner_folds:
            assert not set(training.texts.rows // size) & set(validation.rows // size)
            assert set(labels) == {0, 1}


def test_sketches_match_those_in_saved_models():
    """If this fails, saved models no longer detect near-duplicates: see `SKETCH_VERSION`."""
    text = "RT @a: The battery died<br>after two days &amp; nobody would help :( 电池坏了 แบต"
    sketch = sketch_texts(pa.array([text], pa.large_string()))
    assert (SKETCH_VERSION, zlib.crc32(sketch.tobytes())) == (1, 2865575817)


def test_training_fingerprints_are_compact_and_contain_no_words(tmp_path):
    texts = [text for text, _, _ in make_duplicate_groups(20)]
    corpus = make_corpus(tmp_path, texts)
    first, second = (
        TrainingFingerprints.from_corpus(corpus, np.arange(index, index + 20, 4))
        for index in (0, 20)
    )
    arrays = (first | second).to_arrays()
    stored_bytes = b"".join(array.tobytes() for array in arrays.values())
    assert len(stored_bytes) == 10 * 65
    assert not any(word.encode() in stored_bytes for word in texts[0].split())
    rows = np.arange(80)
    assert np.array_equal(
        TrainingFingerprints.from_arrays(arrays).contains(corpus, rows), rows < 40
    )
