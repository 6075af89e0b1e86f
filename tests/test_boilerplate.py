"""Boilerplate does not affect near-duplicate detection."""

import json
import random

import numpy as np
import pyarrow as pa
import pytest
from helpers import format_csv, read_corpus, split_corpus, train_run, write_file

import sentlab
from sentlab.cli import evaluate
from sentlab.data.deduplication import TrainingFingerprints, find_clusters, find_unique_indices
from sentlab.data.deduplication_sketching import read_boilerplate, sketch_texts
from sentlab.inference.packing import pack_model
from sentlab.serialization.packing import compact_fingerprints

VOCABULARY = [f"w{index}" for index in range(3000)]


def sample_text(rng, min_words, max_words=None):
    return " ".join(rng.choices(VOCABULARY, k=rng.randint(min_words, max_words or min_words)))


def edit_text(rng, text, edit_count=1):
    words = text.split()
    for index in rng.sample(range(len(words)), edit_count):
        words[index] = sample_text(rng, 1)
    return " ".join(words)


def write_texts(path, texts):
    return write_file(
        path, format_csv([(text, "ab"[index % 2]) for index, text in enumerate(texts)])
    )


def cluster_texts(directory, texts):
    corpus = read_corpus(write_texts(directory / "texts.csv", texts))
    return find_clusters(corpus.store, np.arange(len(texts)))


FOOTER = sample_text(random.Random("footer"), 60)
PASSAGES = [sample_text(random.Random(f"passage {index}"), 12, 70) for index in range(12)]
HAN_CHARACTERS = [chr(code) for code in range(0x4E00, 0x5600)]
TEMPLATES = {
    "footer": lambda rng, body: f"{body}\n--\n{FOOTER}",
    "header": lambda rng, body: f"{FOOTER}: {body}",
    "several_footers": lambda rng, body: f"{body} {rng.choice(PASSAGES)}",
    "headers_and_footers": lambda rng, body: (
        f"{rng.choice(PASSAGES[:4])} {body} {rng.choice(PASSAGES[4:8])}"
    ),
    "rare_footer": lambda rng, body: f"{body} {FOOTER}" if rng.random() < 0.05 else body,
    "form": lambda rng, body: f"{PASSAGES[0]} order 17 {PASSAGES[1]} {body} {PASSAGES[2]}",
    "han_footer": lambda rng, body: f"{body}。{''.join(HAN_CHARACTERS[:90])}",
}


@pytest.mark.parametrize("body_words", [(4, 9), (12, 30), (60, 100)])
@pytest.mark.parametrize("template", TEMPLATES)
def test_different_texts_with_boilerplate_are_not_clustered(template, body_words, tmp_path):
    rng = random.Random(0)
    texts = [TEMPLATES[template](rng, sample_text(rng, *body_words)) for _ in range(600)]
    assert len(set(cluster_texts(tmp_path, texts))) == 600


@pytest.mark.parametrize("template", TEMPLATES)
def test_near_duplicates_are_clustered_regardless_of_boilerplate(template, tmp_path):
    rng = random.Random(0)
    bodies = [sample_text(rng, 15, 30) for _ in range(400)]
    bodies += [edit_text(rng, body) for body in bodies]
    clusters = cluster_texts(tmp_path, [TEMPLATES[template](rng, body) for body in bodies])
    assert np.mean(clusters[:400] == clusters[400:]) >= 0.98
    assert len(set(clusters[:400])) == 400


@pytest.mark.parametrize("footer", ["", FOOTER], ids=["plain", "footer"])
@pytest.mark.parametrize(("word_count", "edit_count"), [(14, 1), (30, 2), (200, 8)])
def test_frequently_duplicated_texts_remain_clustered(word_count, edit_count, footer, tmp_path):
    rng = random.Random(0)
    texts = []
    for original in (sample_text(rng, word_count) for _ in range(3)):
        texts += [original, *(edit_text(rng, original, edit_count) for _ in range(99))]
        texts += [f"{sample_text(rng, 1, 2)} {original}" for _ in range(100)]
    texts += [sample_text(rng, 12, 30) for _ in range(400)]
    clusters = cluster_texts(tmp_path, [f"{text} {footer}" for text in texts])
    for group_clusters in clusters[:600].reshape(3, 200):
        assert np.mean(group_clusters == group_clusters[0]) >= 0.95
    assert len({*clusters[:600:200], *clusters[600:]}) == 403


def test_boilerplate_is_independent_of_the_row_order(tmp_path):
    rng = random.Random(0)
    texts = [TEMPLATES["several_footers"](rng, sample_text(rng, 5, 15)) for _ in range(600)]
    forward, backward = (
        read_boilerplate(read_corpus(write_texts(tmp_path / "texts.csv", ordered)).store)
        for ordered in (texts, texts[::-1])
    )
    assert len(forward) == sum(len(passage.split()) - 3 for passage in PASSAGES)
    np.testing.assert_array_equal(forward, backward)


def test_texts_with_one_footer_are_split_in_the_requested_fractions(tmp_path):
    rng = random.Random(0)
    texts = [f"{sample_text(rng, 5, 15)} {FOOTER}" for _ in range(1000)]
    (fold,) = split_corpus(read_corpus(write_texts(tmp_path / "texts.csv", texts)))
    assert (len(fold.train), len(fold.validation), len(fold.test)) == (720, 80, 200)
    assert not len(fold.near_duplicate_rows)


def test_in_memory_deduplication_ignores_boilerplate():
    rng = random.Random(0)
    bodies = [sample_text(rng, 12) for _ in range(50)]
    texts = [f"{body} {FOOTER}" for body in [*bodies, f"well {bodies[0]}"]]
    assert find_unique_indices(pa.array(texts, pa.large_string())).tolist() == list(range(50))


@pytest.mark.parametrize("new_count", [2, 300])
def test_saved_models_exclude_only_true_near_duplicates(new_count, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(compact_fingerprints, "MAX_UNTRUNCATED_BYTES", 0)
    rng = random.Random(0)
    bodies = [sample_text(rng, 12, 20) for _ in range(300)]
    texts = [f"{body} {FOOTER}" for body in bodies]
    new_texts = [f"{sample_text(rng, 5, 20)} {FOOTER}" for _ in range(new_count)]
    test_path = write_texts(tmp_path / "test.csv", new_texts)
    data_path = write_texts(tmp_path / "training.csv", texts)
    options = ["model=svm", "data=file", f"data.test_path={test_path}"]
    train_run(tmp_path / "run", *options, f"data.path={data_path}")
    pack_model(sentlab.load(tmp_path / "run"), tmp_path / "packed.sentlab")
    classifier = sentlab.Classifier("svm").fit(texts, ["a", "b"] * 150)
    classifier.save(tmp_path / "classifier")

    near_duplicates = [f"well {texts[0]}", f"well {bodies[1]}", bodies[2], texts[3]]
    mixed_path = write_texts(tmp_path / "mixed.csv", new_texts + near_duplicates)
    for name in ("run", "packed.sentlab", "classifier"):
        capsys.readouterr()
        evaluate.main([str(tmp_path / name), str(mixed_path), "--json"])
        result = json.loads(capsys.readouterr().out)
        assert (result["scored"], result["left_out_as_trained_on"]) == (new_count, 4)

    other_texts = [f"{sample_text(rng, 5, 20)} {FOOTER}" for _ in range(100)] + texts
    options.append(f"data.path={write_texts(tmp_path / 'other.csv', other_texts)}")
    for option in (f"init={tmp_path / 'run'}", f"teacher={tmp_path / 'packed.sentlab'}"):
        metrics = train_run(tmp_path / option[:4], *options, option)
        assert metrics["data"]["test"] == new_count


def test_format2_fingerprints_that_include_boilerplate_still_match(tmp_path):
    rng = random.Random(0)
    texts = [f"{sample_text(rng, 8, 20)} {FOOTER}" for _ in range(1000)]
    sketches = sketch_texts(pa.array(texts[:500], pa.large_string()))
    arrays = {"digests": np.empty(0, np.uint64), "sketches_v1": sketches.view(np.uint8)}
    new_texts = [*texts[:100], *(f"well {text}" for text in texts[100:500]), *texts[500:]]
    corpus = read_corpus(write_texts(tmp_path / "new.csv", new_texts))
    actual = TrainingFingerprints.from_arrays(arrays).contains(corpus, np.arange(1000))
    assert actual[:500].all()
    assert actual[500:].mean() < 0.01
