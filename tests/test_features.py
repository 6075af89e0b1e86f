import gzip
import json
import math
import re

import numpy as np
import pytest
from helpers import (
    fit_test_featurizer,
    format_csv,
    make_reviews,
    require_real_data,
    to_dense_matrix,
    train_run,
    write_file,
)
from scipy.stats import chi2_contingency
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import mutual_info_score

import sentlab
from sentlab import SentlabError
from sentlab.features import ngrams
from sentlab.features.selection import compute_feature_scores
from sentlab.features.vectors.files import read_vectors

NEW_TEXTS = [text for text, _ in make_reviews(20, seed=3)] + [
    "",
    "zzz great zzz great great",
    "zzz",
]


def get_feature_names(featurizer):
    return [featurizer.get_feature_name(column) for column in range(featurizer.size)]


@pytest.mark.parametrize("max_length", [1, 2, 3])
@pytest.mark.parametrize(
    ("overrides", "reference"),
    [
        (["featurizer=tfidf"], {"sublinear_tf": True}),
        (["featurizer=tfidf", "featurizer.sublinear=false"], {}),
        (["featurizer=tf", "featurizer.sublinear=false"], {"use_idf": False, "norm": "l1"}),
        (["featurizer=binary"], {"binary": True, "use_idf": False, "norm": None}),
    ],
)
def test_bag_of_words_features_match_scikit_learn(
    overrides, reference, max_length, tmp_path, monkeypatch
):
    monkeypatch.setattr(ngrams, "BLOCK_TOKENS", 20)
    rows, extra_overrides = (
        make_reviews(200),
        [f"featurizer.ngrams={max_length}", "featurizer.min_df=2"],
    )
    actual, _ = fit_test_featurizer(tmp_path, rows, *overrides, *extra_overrides)
    reference_model = TfidfVectorizer(ngram_range=(1, max_length), min_df=2, **reference).fit(
        text for text, _ in rows
    )
    assert sorted(get_feature_names(actual)) == reference_model.get_feature_names_out().tolist()
    expected = reference_model.transform(NEW_TEXTS).toarray()[
        :, [reference_model.vocabulary_[name] for name in get_feature_names(actual)]
    ]
    np.testing.assert_allclose(
        to_dense_matrix(actual.transform(NEW_TEXTS), actual.size), expected, atol=1e-6
    )


def test_bpnn_tfidf_matches_reference_values(tmp_path):
    rows = [("a a b", "x"), ("a c", "y"), ("d", "x"), ("d e", "y")]
    settings = ("ngrams=1", "min_count=1", "sublinear=false", "idf=plain", "norm=length")
    settings += ("subwords=false",)
    actual, _ = fit_test_featurizer(
        tmp_path, rows, *(f"featurizer.{setting}" for setting in settings)
    )
    row = dict(
        zip(
            get_feature_names(actual),
            to_dense_matrix(actual.transform(["a a b zzz"]), 5)[0],
            strict=True,
        )
    )
    assert (row["a"], row["b"]) == pytest.approx((2 / 3 * math.log(4 / 3), 1 / 3 * math.log(4 / 2)))


def test_selection_scores_match_reference_values():
    """Manning, Raghavan & Schütze's "export" and "poultry" (Introduction to IR, section 13.5)."""
    doc_freq, class_sizes = np.array([[49.0, 27_652]]), np.array([190.0, 801_758])
    assert compute_feature_scores("df", doc_freq, class_sizes) == [27_701]
    assert compute_feature_scores("ig", doc_freq, class_sizes) == pytest.approx(
        [0.0001105], rel=0.05
    )
    assert compute_feature_scores("chi", doc_freq, class_sizes) == pytest.approx([284], abs=0.5)
    assert compute_feature_scores("mi", doc_freq, class_sizes) == pytest.approx(
        [math.log2(49 * 801_948 / (27_701 * 190))]
    )


def test_selection_scores_support_multiple_classes():
    class_sizes = np.array([30.0, 20, 50])
    doc_freq = np.random.default_rng(0).integers(1, 20, (10, 3)).astype(float)
    tables = [np.array([row, class_sizes - row]) for row in doc_freq]
    information_gains = [
        mutual_info_score(None, None, contingency=table.astype(int)) / math.log(2)
        for table in tables
    ]
    np.testing.assert_allclose(
        compute_feature_scores("ig", doc_freq, class_sizes), information_gains
    )
    chi_squared_scores = [
        max(
            chi2_contingency(
                np.c_[table[:, class_index], table.sum(1) - table[:, class_index]], correction=False
            )[0]
            for class_index in range(3)
        )
        for table in tables
    ]
    np.testing.assert_allclose(
        compute_feature_scores("chi", doc_freq, class_sizes), chi_squared_scores
    )


def test_selection_breaks_ties_by_frequency_and_supports_both_fraction_modes(tmp_path):
    rows = [("yes both", "x"), ("yes both odd", "x"), ("no both", "y"), ("no both", "y")]
    unlabeled = ["often rare", "often one", "often two", "often no", "often three"]
    common_overrides = [
        "featurizer.ngrams=1",
        "featurizer.min_count=1",
        "featurizer.use_unlabeled=true",
        "featurizer.select=chi",
        "featurizer.subwords=false",
    ]

    def select_words(*extra_overrides):
        return get_feature_names(
            fit_test_featurizer(
                tmp_path, rows, *common_overrides, *extra_overrides, unlabeled=unlabeled
            )[0]
        )

    assert select_words("featurizer.keep=0.5") == ["no", "yes", "odd", "often", "both"]
    assert select_words("featurizer.keep=0.5", "featurizer.keep_of=labeled") == ["no", "yes"]
    assert select_words("featurizer.keep=0.5", "featurizer.drop_top=0.12") == [
        "no",
        "yes",
        "odd",
        "both",
    ]


def test_selected_words_are_written_to_run_directory(tmp_path):
    path = write_file(tmp_path / "a.csv", format_csv(make_reviews(150)))
    settings = "featurizer.ngrams=1", "featurizer.select=ig", "featurizer.keep=0.25"
    train_run(tmp_path / "run", "model=svm", "data=file", f"data.path={path}", *settings)
    selected_features = json.loads((tmp_path / "run" / "selected_features.json").read_text())
    assert len(selected_features) == 8
    assert not any(word[2:] in ("ren", "sit", "tal", "vek") for word in selected_features)


@pytest.mark.parametrize("file_name", ["a.vec", "glove.txt", "a.bin", "crlf.vec", "a.vec.gz"])
def test_word2vec_and_glove_files_load(file_name, tmp_path):
    matrix = np.random.default_rng(0).normal(size=(4, 5)).astype("<f4")
    vectors = dict(zip(["Great", "great", "Paris", "好"], matrix, strict=True))
    data = b"" if file_name == "glove.txt" else b"4 5\n"
    for word, vector in vectors.items():
        values = (
            vector.tobytes() if file_name == "a.bin" else f"{' '.join(map(str, vector))}\n".encode()
        )
        data += f"{word} ".encode() + values
    data = {
        "crlf.vec": b"\xef\xbb\xbf" + data.replace(b"\n", b" \r\n"),
        "a.vec.gz": gzip.compress(data),
    }.get(file_name, data)
    result = read_vectors(
        write_file(tmp_path / file_name, data), ["好", "absent", "paris", "great"]
    )
    np.testing.assert_allclose(
        result, [vectors["好"], np.zeros(5), vectors["Paris"], vectors["great"]], rtol=1e-6
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [("2 2\ngreat 1 2\n", "truncated"), ("a 1 2\ngreat 1 x\n", "entry 2"), ("a 1 2\n", "none of")],
)
def test_invalid_vector_files_are_rejected(content, message, tmp_path):
    with pytest.raises(SentlabError, match=message):
        read_vectors(write_file(tmp_path / "a.vec", content), ["great"])


@pytest.mark.parametrize(
    "name", ["pang_lee_polarity_fasttext.vec", "test_glove.txt", "euclidean_vectors.bin"]
)
def test_published_vector_files_load(name):
    path = require_real_data(f"vectors/{name}")
    header, _, body = path.read_bytes().partition(b"\n")
    if name.endswith(".bin"):
        pattern = rb"\n?([^ ]+) (.{%d})" % (4 * int(header.split()[1]))
        entries = [
            (word, np.frombuffer(data, "<f4"))
            for word, data in re.findall(pattern, body, re.DOTALL)
        ]
    else:
        lines = (path.read_bytes() if "glove" in name else body).splitlines()
        entries = [
            (word, np.array(values, np.float32)) for word, *values in map(bytes.split, lines)
        ]
    expected = {word.decode(): vector for word, vector in entries if word.isalpha()}
    assert len(expected) > 20
    np.testing.assert_allclose(read_vectors(path, list(expected)), list(expected.values()))


def test_pretrained_vectors_are_averaged_and_initialize_cnn(tmp_path):
    path = write_file(tmp_path / "a.vec", "great 1 0\nawful 0 3\nplain 1 1\n")
    actual, _ = fit_test_featurizer(
        tmp_path, make_reviews(60), "featurizer=word2vec", f"vectors.path={path}"
    )
    means = actual.transform(["great lovely awful great", "lovely"]).values
    np.testing.assert_allclose(means, [[2 / 3, 1], [0, 0]])
    assert actual.fit_statistics["words_with_vectors"] == 3 / 32

    with pytest.raises(SentlabError, match=r"model\.embedding_dim=2"):
        train_run(tmp_path / "a", f"vectors.path={path}")
    train_run(
        tmp_path / "b",
        f"vectors.path={path}",
        "model.embedding_dim=2",
        "model.freeze_vectors=true",
        "trainer.epochs=1",
    )
    cnn = sentlab.load(tmp_path / "b").pipeline
    x, y = cnn.model.embedding.weight[1 + cnn.featurizer.vocabulary.words.index("awful")].tolist()
    assert x < 0 < y


@pytest.mark.parametrize("source", ["kernel", "gensim"])
@pytest.mark.parametrize("method", ["dbow", "dm"])
def test_paragraph_vectors_encode_topic(method, source, tmp_path):
    settings = (f"method={method}", f"source={source}", "dim=20", "sample=0")
    actual, data = fit_test_featurizer(
        tmp_path,
        make_reviews(600),
        "featurizer=doc2vec",
        *(f"featurizer.{setting}" for setting in settings),
    )
    classifier = LogisticRegression(alpha=0.01).fit(
        actual.transform(data.texts).values, data.labels
    )
    new_vectors = actual.transform([text for text, _ in make_reviews(90, seed=1)]).values
    assert classifier.score(new_vectors, np.arange(90) % 3) > 0.9
    prefix = "karen losit " * 6000
    empty, good, bad = actual.transform(["", prefix + "great " * 50, prefix + "awful " * 50]).values
    assert not empty.any()
    assert not np.allclose(good, bad)  # tokens after the first 10,000 affect the vector


def test_incompatible_pair_error_lists_compatible_options(tmp_path):
    with pytest.raises(SentlabError, match=r"It works with: binary, tf, tfidf\."):
        train_run(
            tmp_path, "model=naive_bayes", "featurizer=word2vec", "data=file", "data.path=absent"
        )


def test_ratio_and_ending_weights_match_reference_values(tmp_path):
    rows = [("good good film", "x"), ("good plot", "x"), ("bad film", "y")]
    options = "featurizer=binary", "featurizer.ngrams=1", "featurizer.min_count=1"
    bag, _ = fit_test_featurizer(
        tmp_path,
        rows,
        *options,
        "featurizer.idf=ratio",
        "featurizer.ending=2",
        "featurizer.subwords=false",
    )
    row = to_dense_matrix(bag.transform(["good bad film good"]), bag.size)[0]
    result = {bag.get_feature_name(column): value for column, value in enumerate(row) if value}
    # With add-one smoothing, the total count is 8 for class x and 6 for class y.
    expected = {"good": 1.7 * np.log(9 / 4), "bad": np.log(8 / 3), "film": 1.7 * np.log(4 / 3)}
    assert result == pytest.approx(expected, rel=1e-5)
