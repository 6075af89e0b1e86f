"""Subwords: character n-grams in bags and in word vectors."""

import json
import logging
import random
from collections import Counter
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import (
    CUE_WORDS,
    fit_test_featurizer,
    format_csv,
    list_config_options,
    make_reviews,
    to_dense_matrix,
    train_run,
    write_file,
)
from plain_models import MinimalModel, register_test_model
from sklearn.feature_extraction.text import CountVectorizer

import sentlab
from sentlab.config.composing import compose_config
from sentlab.errors import SentlabError
from sentlab.features.subwords import MAX_WORD_LENGTH
from sentlab.inference.export import export_onnx
from sentlab.inference.packing import pack_model
from sentlab.nn import using_kernels
from sentlab.serialization.migration import migrate_settings

SMALL_MODEL_OVERRIDES = [
    "model.embedding_dim=12",
    "trainer.lr=0.02",
    "trainer.epochs=4",
    "trainer.batch_size=16",
]
MODELS = {
    "svm": [],
    "nbsvm": [],
    "simplified_cnn": [*SMALL_MODEL_OVERRIDES, "model.filters=16"],
    "text_cnn": [*SMALL_MODEL_OVERRIDES, "model.filters=8"],
    "lstm": [
        *SMALL_MODEL_OVERRIDES,
        "model.hidden_size=8",
        "model.layers=1",
        "model.vector_lr_scale=0.3",
    ],
}
EDGE_CASE_TEXTS = ["", "?", "zzz", "好 😡", "superb" * 100, "awfulxy superb awfulxy"]


def generate_inflected_reviews(row_count, seed=0):
    """Reviews whose cue words have random endings, so that hardly any occurs twice."""
    rng = random.Random(seed)

    def inflect_word(word, label):
        return word + "".join(rng.choices("bcdfghjmpqwxyz", k=4)) * (word in CUE_WORDS[label])

    return [
        (" ".join(inflect_word(word, label) for word in text.split()), label)
        for text, label in make_reviews(row_count, seed)
    ]


NEW_TEXTS, NEW_LABELS = map(list, zip(*generate_inflected_reviews(60, 1), strict=True))


def write_dataset(directory, rows):
    return ["data=file", f"data.path={write_file(directory / 'reviews.csv', format_csv(rows))}"]


def compute_accuracy(model):
    return np.mean([row["label"] for row in model.predict(NEW_TEXTS)] == np.array(NEW_LABELS))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    models = {}

    def get_trained_model(name):
        if name not in models:
            directory = tmp_path_factory.mktemp(name)
            train_run(
                directory / "run",
                *write_dataset(directory, generate_inflected_reviews(240)),
                f"model={name}",
                *MODELS[name],
            )
            models[name] = sentlab.load(directory / "run")
        return models[name]

    return get_trained_model


def extract_subwords(word, min_length, max_length):
    padded_word = f" {word[:MAX_WORD_LENGTH]} "
    sizes = range(min_length, max_length + 1)
    return [
        padded_word[index : index + size]
        for size in sizes
        for index in range(len(padded_word) - size + 1)
    ]


@pytest.mark.parametrize("seed", range(3))
def test_bag_counts_match_scikit_learn(seed, tmp_path):
    rng = random.Random(seed)

    def text(letters):
        lengths = rng.choices(range(1, 9), k=rng.randint(1, 9))
        return " ".join("".join(rng.choices(letters, k=length)) for length in lengths)

    rows = [(text("abä"), label) for label in "xy" * 20]
    count_overrides = ["featurizer=tf", "featurizer.norm=null", "featurizer.sublinear=false"]
    bag, _ = fit_test_featurizer(tmp_path, rows, *count_overrides, "featurizer.subwords=true")
    reference_vectorizer = CountVectorizer(analyzer="char_wb", ngram_range=(3, 6)).fit(
        text for text, _ in rows
    )
    names = bag.get_input_names()
    columns = [
        names.index(f"chars:{name}") for name in reference_vectorizer.get_feature_names_out()
    ]
    assert len(columns) == sum(name.startswith("chars:") for name in names)
    new_texts = ["", *(text("abäz") for _ in range(20))]
    actual = to_dense_matrix(bag.transform(new_texts), bag.size)[:, columns]
    np.testing.assert_array_equal(actual, reference_vectorizer.transform(new_texts).toarray())


def test_view_subwords_are_limited_to_view_clauses(tmp_path):
    rows = [("i love love cats. it has a lid, the lid fits", "x"), ("we love dogs! it fits", "y")]
    views, _ = fit_test_featurizer(tmp_path, rows, "model=piv", "featurizer.min_count=1")
    result = views.transform(["i loved. it fitted"])
    names = {views.get_feature_name(column) for column in result.ids.tolist()}
    assert {"personal: chars:love", "impersonal: chars:fit", "chars:love", "chars:fit"} <= names
    assert not {"personal: chars:fit", "impersonal: chars:love"} & names


def test_subwords_include_single_syllables_but_not_single_letters(tmp_path):
    rows = [("학교에서 cat", "a"), ("학교는 cat", "b")]
    bag, _ = fit_test_featurizer(tmp_path, rows, "featurizer.subwords=true")
    assert {"chars:학", "chars:학교", "chars: ca"} <= set(bag.get_input_names())
    assert not {"chars:c", "chars:ca", "chars: "} & set(bag.get_input_names())


@pytest.mark.parametrize("model", ["svm", "lstm"])
@pytest.mark.parametrize(
    ("rows", "setting", "expected"),
    [
        (make_reviews(90), "auto", False),
        (generate_inflected_reviews(90), "auto", True),
        (generate_inflected_reviews(90) * 2, "auto", True),  # duplicates are not counted
        (make_reviews(90), "true", True),
        (generate_inflected_reviews(90), "false", False),
    ],
)
def test_auto_uses_rare_word_rate_and_reports_it(model, rows, setting, expected, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "sentlab"):
        overrides = f"model={model}", f"featurizer.subwords={setting}"
        featurizer, _ = fit_test_featurizer(tmp_path, rows, *overrides)
    assert bool(featurizer.subwords) == expected
    assert (f"featurizer.subwords={str(expected).lower()}: " in caplog.text) == (setting == "auto")


def test_paper_and_legacy_configs_disable_subwords():
    for name in list_config_options("experiment"):
        if name.endswith("_paper"):
            assert not compose_config([f"experiment={name}"])["featurizer"].get("subwords")
    for model in ("svm", "lstm", "piv"):
        stored_config = compose_config([f"model={model}"])
        del stored_config["featurizer"]["subwords"]
        assert migrate_settings(stored_config)["featurizer"]["subwords"] is False


@pytest.mark.parametrize("name", MODELS)
def test_subwords_classify_unseen_inflections(name, trained):
    model = trained(name)
    assert not set(" ".join(NEW_TEXTS).split()) <= set(model.pipeline.get_known_words())
    assert compute_accuracy(model) > 0.9
    texts = [*EDGE_CASE_TEXTS, *NEW_TEXTS[:5]]
    unbatched = np.concatenate([model.probabilities([text]) for text in texts])
    np.testing.assert_allclose(model.probabilities(texts), unbatched, atol=1e-5)
    flags = [row.get("no_known_words", False) for row in model.predict(["superbly", "ßßßß", ""])]
    assert flags == [False, True, True]


def test_whole_words_misclassify_unseen_inflections(tmp_path):
    train_run(
        tmp_path / "run",
        *write_dataset(tmp_path, generate_inflected_reviews(240)),
        "model=svm",
        "featurizer.subwords=false",
    )
    assert compute_accuracy(sentlab.load(tmp_path / "run")) < 0.6


@pytest.mark.parametrize("kernels", [True, False])
def test_vectors_and_gradients_match_reference_formula(kernels, trained):
    pipeline = trained("simplified_cnn").pipeline
    featurizer, embedding = pipeline.featurizer, pipeline.model.embedding.eval()
    word_ids = {word: index for index, word in enumerate(featurizer.get_known_words(), 1)}
    subword_ids = {
        featurizer.subwords.get_feature_name(index): index
        for index in range(len(featurizer.subwords))
    }

    def compute_reference_vector(word):
        word_subword_ids = sorted(
            {
                subword_ids[subword]
                for subword in extract_subwords(word, 3, 5)
                if subword in subword_ids
            }
        )
        subword_scales = (torch.tensor(word_subword_ids).add(2).log() / 9) ** 2
        total = subword_scales @ embedding.subword_weight[word_subword_ids]
        return (
            embedding.weight[word_ids.get(word, 0)] + total / max(len(word_subword_ids), 1) ** 0.5
        )

    texts = [*NEW_TEXTS[:6], "", "zzz", "awfulawful"]
    rows = np.array([8, 2, 6, 2, 7, 0])
    expected = torch.stack(
        [compute_reference_vector(word) for row in rows for word in texts[row].split()]
    )
    with using_kernels(kernels):
        actual = embedding(featurizer.transform(texts).take(rows)).vectors()
        gradients = torch.autograd.grad(actual.sin().sum(), list(embedding.parameters()))
    torch.testing.assert_close(actual, expected)
    reference = torch.autograd.grad(expected.sin().sum(), list(embedding.parameters()))
    torch.testing.assert_close([gradient.to_dense() for gradient in gradients], list(reference))
    known_word_vectors = torch.stack(list(map(compute_reference_vector, word_ids))).detach()
    np.testing.assert_allclose(pipeline.get_word_vectors(), known_word_vectors, atol=1e-6)


def test_embedding_accepts_replaced_ids(trained):
    pipeline = trained("simplified_cnn").pipeline
    embedding = pipeline.model.embedding.eval()
    batch = pipeline.featurizer.transform(NEW_TEXTS[:3])
    arrays = np.array([2, 1], np.int32), np.array([0, 2])
    for replaced_batch in (
        batch.from_arrays(*arrays),
        replace(batch, ids=arrays[0], offsets=arrays[1]),
    ):
        torch.testing.assert_close(
            embedding(replaced_batch).vectors(), embedding.known_vectors()[[2, 1]]
        )
    with pytest.raises(SentlabError, match="has the id -1"):
        embedding(batch.from_arrays(np.array([-1], np.int32), np.array([0, 1])))


@pytest.mark.parametrize("name", ["svm", "nbsvm", "simplified_cnn"])
def test_explanations_are_exact_and_attribute_unseen_words(name, trained):
    model = trained(name)
    for text in (*EDGE_CASE_TEXTS, *NEW_TEXTS[:5]):
        assert model.explain(text)["method"] == "exact"
    explanation = model.explain("karen lovelyzzz losit")
    assert explanation["label"] == "good"
    assert max(explanation["words"], key=lambda word: word["weight"])["text"] == "lovelyzzz"


def test_exported_files_suffice_to_build_inputs(trained, tmp_path):
    model = trained("simplified_cnn")
    export_onnx(model, tmp_path / "onnx")
    words, subwords = (
        json.loads((tmp_path / "onnx" / file).read_bytes())
        for file in ("vocabulary.json", "subwords.json")
    )
    session = onnxruntime.InferenceSession(tmp_path / "onnx" / "model.onnx")
    in_vocabulary_texts = [" ".join(words[1:4]), " ".join(words[4:7])]  # these need no subwords
    feed = {"ids": np.arange(1, 7).reshape(2, 3), "lengths": np.array([3, 3])}
    np.testing.assert_allclose(
        session.run(None, feed)[0], model.probabilities(in_vocabulary_texts), atol=1e-4
    )
    for text in (*NEW_TEXTS[:3], "zzz"):
        tokens = text.split()
        subword_ids = np.zeros((1, len(tokens), 70), np.int64)
        for index, token in enumerate(tokens):
            token_subword_ids = [
                id for id, subword in enumerate(subwords) if subword and subword in f" {token} "
            ]
            subword_ids[0, index, : len(token_subword_ids)] = token_subword_ids
        ids = np.array([[words.index(token) if token in words else 0 for token in tokens]])
        feed = {"ids": ids, "lengths": np.array([len(tokens)]), "subwords": subword_ids}
        np.testing.assert_allclose(
            session.run(None, feed)[0], model.probabilities([text]), atol=1e-4
        )


def test_exported_bag_vocabulary_includes_subwords(trained, tmp_path):
    model = trained("nbsvm")
    export_onnx(model, tmp_path / "onnx")
    names = json.loads((tmp_path / "onnx" / "vocabulary.json").read_bytes())
    subword_counts = Counter(f"chars:{subword}" for subword in extract_subwords("lovelyzzz", 3, 6))
    features = np.array([[name in subword_counts for name in names]], np.float32)
    session = onnxruntime.InferenceSession(tmp_path / "onnx" / "model.onnx")
    (onnx_probabilities,) = session.run(None, {"features": features})
    np.testing.assert_allclose(onnx_probabilities, model.probabilities(["lovelyzzz"]), atol=1e-4)


@pytest.mark.parametrize("name", ["svm", "nbsvm", "simplified_cnn"])
def test_packed_model_preserves_subwords(name, trained, tmp_path):
    model = trained(name)
    pack_model(model, tmp_path / "model.sentlab")
    packed = sentlab.load(tmp_path / "model.sentlab")
    assert np.abs(packed.probabilities(NEW_TEXTS) - model.probabilities(NEW_TEXTS)).max() < 0.05


@pytest.mark.parametrize("frozen", ["false", "true"])
def test_warm_start_preserves_initial_predictions(frozen, trained, tmp_path):
    initial_model = trained("simplified_cnn")
    zero_lr_overrides = ["trainer.lr=1e-12", "trainer.epochs=1", f"model.freeze_vectors={frozen}"]
    overrides = [
        *write_dataset(tmp_path, make_reviews(90, 3)),
        *MODELS["simplified_cnn"],
        *zero_lr_overrides,
    ]
    train_run(tmp_path / "run", *overrides, f"init={initial_model.folder}")
    pipeline = sentlab.load(tmp_path / "run").pipeline
    assert "superb" in set(pipeline.get_known_words()) - set(
        initial_model.pipeline.get_known_words()
    )
    texts = [*NEW_TEXTS, "superb"]
    np.testing.assert_allclose(
        pipeline.compute_raw_logits(texts),
        initial_model.pipeline.compute_raw_logits(texts),
        atol=1e-4,
    )


def test_auto_disables_subwords_when_init_model_has_none(tmp_path):
    train_run(
        tmp_path / "a",
        *write_dataset(tmp_path, make_reviews(90)),
        "model=svm",
        "featurizer.subwords=false",
    )
    train_run(
        tmp_path / "b",
        *write_dataset(tmp_path, generate_inflected_reviews(90, 4)),
        "model=svm",
        f"init={tmp_path / 'a'}",
    )
    assert sentlab.load(tmp_path / "b").pipeline.featurizer.subwords is None


def test_subwords_require_trainable_word_embedding(tmp_path, monkeypatch):
    base_overrides = [*write_dataset(tmp_path, generate_inflected_reviews(90)), "trainer.epochs=1"]
    for name, model in {
        "plain": register_test_model(MinimalModel, monkeypatch),
        "frozen": ["model.freeze_vectors=true", "vectors.source=random"],
    }.items():
        assert train_run(tmp_path / name, *base_overrides, *model)["coverage"]["subwords"] == 0
        with pytest.raises(SentlabError, match="needs a model with a WordEmbedding"):
            train_run(tmp_path / f"{name}2", *base_overrides, *model, "featurizer.subwords=true")


def test_vector_file_is_loaded_for_small_datasets(tmp_path):
    file = write_file(tmp_path / "a.vec", "2 2\nkaren 1 0\nlosit 0 1\n")
    zero_lr_overrides = ["trainer.lr=1e-12", "trainer.epochs=1", "model.embedding_dim=2"]
    train_run(
        tmp_path / "run",
        *write_dataset(tmp_path, generate_inflected_reviews(90)),
        *zero_lr_overrides,
        f"vectors.path={file}",
    )
    pipeline = sentlab.load(tmp_path / "run").pipeline
    word_vector = pipeline.model.embedding.weight[1 + pipeline.get_known_words().index("karen")]
    assert pipeline.featurizer.subwords
    assert word_vector.tolist() == pytest.approx([0.1, -0.1], abs=1e-4)


@pytest.mark.parametrize(
    ("row_count", "subwords", "scale"), [(600, "true", 0.03), (600, "false", 1), (90, "true", 1)]
)
def test_small_dataset_lowers_learning_rate_above_subwords(row_count, subwords, scale, tmp_path):
    """Adam's first step changes a weight by its learning rate."""
    single_step_overrides = [
        "trainer.max_steps=1",
        "trainer.averaging=false",
        "vectors.source=random",
    ]
    base_overrides = [
        *write_dataset(tmp_path, make_reviews(row_count)),
        *single_step_overrides,
        f"featurizer.subwords={subwords}",
    ]
    weights = []
    for learning_rate in ("1e-12", "1e-2"):
        train_run(
            tmp_path / learning_rate,
            *base_overrides,
            "model.filters=4",
            f"trainer.lr={learning_rate}",
        )
        weights.append(sentlab.load(tmp_path / learning_rate).pipeline.model.convolution.weight)
    assert (weights[1] - weights[0]).abs().max().item() == pytest.approx(1e-2 * scale, rel=0.01)


def test_subword_models_pass_model_checks():
    """The checks cover reloading, determinism and resuming; lstm_lm has two embeddings."""
    size_overrides = ["model.embedding_dim=12", "model.hidden_size=16", "model.layers=1"]
    sentlab.check(
        "model=lstm_lm", "model.pretrain.epochs=1", *size_overrides, "featurizer.subwords=true"
    )
