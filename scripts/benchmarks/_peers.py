"""What one would write without sentlab, doing the same work at the same sizes.

Each takes the data, and returns a function from texts to classes. Each imports only what it
needs, since start-up counts.
"""

import os
import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

PredictFunction = Callable[[list[str]], np.ndarray]
THREADS = int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count() or 1)
NETWORK_LEARNING_RATE = 2e-3  # of the word vectors too
_WORD = re.compile(r"\w+|\S")
_HAN = re.compile("[\u4e00-\u9fff]")


class PeerData(NamedTuple):
    texts: list[str]
    labels: np.ndarray  # 0 or 1
    validation_texts: list[str]
    validation_labels: np.ndarray
    epochs: int


class Peer(NamedTuple):
    name: str
    train: Callable[[PeerData], PredictFunction]


def split_words(text: str) -> list[str]:
    if text.isascii() or not _HAN.search(text):
        return _WORD.findall(text.lower())
    import rjieba

    return rjieba.cut(text)


def _build_vectorizer(max_ngram: int, binary: bool = False, **options: Any) -> Any:
    from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

    default_options = {
        "tokenizer": split_words,
        "token_pattern": None,
        "lowercase": False,
        "dtype": np.float32,
    }
    options = {"ngram_range": (1, max_ngram), "min_df": 2, **default_options, **options}
    if binary:
        return CountVectorizer(binary=True, **options)
    return TfidfVectorizer(sublinear_tf=True, **options)


def _fit_best_candidate(
    data: PeerData, featurize: Any, rows: Any, *candidates: Any
) -> PredictFunction:
    """Fit each candidate to the rows, and keep the best on the validation texts."""
    validation_inputs = featurize(data.validation_texts)
    fitted = [candidate.fit(rows, data.labels) for candidate in candidates]
    model = max(fitted, key=lambda model: model.score(validation_inputs, data.validation_labels))
    return lambda texts: model.predict(featurize(texts))


def _fit_with_vectorizer(data: PeerData, vectorizer: Any, *candidates: Any) -> PredictFunction:
    return _fit_best_candidate(
        data, vectorizer.transform, vectorizer.fit_transform(data.texts), *candidates
    )


def train_naive_bayes(data: PeerData) -> PredictFunction:
    from sklearn.naive_bayes import MultinomialNB

    return _fit_with_vectorizer(
        data, _build_vectorizer(2, True), *(MultinomialNB(alpha=a) for a in (0.01, 0.1, 0.3, 1, 3))
    )


def train_svm(data: PeerData, subwords: bool = False) -> PredictFunction:
    from sklearn.pipeline import make_union
    from sklearn.svm import LinearSVC

    vectorizer = _build_vectorizer(2)
    if subwords:
        vectorizer = make_union(
            vectorizer, _build_vectorizer(4, analyzer="char_wb", tokenizer=None, lowercase=True)
        )
    return _fit_with_vectorizer(
        data, vectorizer, *(LinearSVC(C=c, dual=True, tol=0.1) for c in (0.1, 0.3, 1))
    )


def _build_logistic_models(*cs: float) -> list[Any]:
    from sklearn.linear_model import LogisticRegression

    return [LogisticRegression(alpha=1 / c, solver="liblinear", dual=True, tol=0.1) for c in cs]


def train_logreg(data: PeerData) -> PredictFunction:
    return _fit_with_vectorizer(data, _build_vectorizer(2), *_build_logistic_models(1, 10, 100))


def train_nbsvm(data: PeerData) -> PredictFunction:
    vectorizer = _build_vectorizer(3, True)
    rows = vectorizer.fit_transform(data.texts)
    ratios = np.log((1 + rows.T @ data.labels) / (1 + rows.T @ (1 - data.labels)))

    def compute_scaled_features(texts: list[str]) -> Any:
        return vectorizer.transform(texts).multiply(ratios).tocsr()

    return _fit_best_candidate(
        data,
        compute_scaled_features,
        rows.multiply(ratios).tocsr(),
        *_build_logistic_models(0.01, 0.03, 0.1, 1, 10),
    )


def _build_mlp(
    sizes: list[int], epochs: int, batch_size: int = 128, learning_rate: float = 1e-2
) -> Any:
    from sklearn.neural_network import MLPClassifier

    return MLPClassifier(
        sizes,
        batch_size=batch_size,
        learning_rate_init=learning_rate,
        max_iter=epochs,
        n_iter_no_change=epochs,
    )


def train_bpnn(data: PeerData, idf: bool = True) -> PredictFunction:
    return _fit_with_vectorizer(
        data, _build_vectorizer(2, use_idf=idf), _build_mlp([16], data.epochs)
    )


def train_dbn(percentile: int, sizes: list[int], data: PeerData) -> PredictFunction:
    from sklearn.feature_selection import SelectPercentile, chi2
    from sklearn.neural_network import BernoulliRBM
    from sklearn.pipeline import make_pipeline

    selector = SelectPercentile(chi2, percentile=percentile)
    vectorizer = make_pipeline(_build_vectorizer(1, True, min_df=1, max_features=50_000), selector)
    rows = vectorizer.fit_transform(data.texts, data.labels)
    rbms = [BernoulliRBM(size, batch_size=32, n_iter=data.epochs) for size in sizes]
    make_pipeline(*rbms).fit(rows)
    network = _build_mlp(sizes, data.epochs, 16, 3e-3)
    network.partial_fit(rows[:2], data.labels[:2], classes=[0, 1])  # makes its weights
    for weight, rbm in zip(network.coefs_, rbms, strict=False):
        weight[:] = rbm.components_.T
    return _fit_best_candidate(
        data, vectorizer.transform, rows, network.set_params(warm_start=True)
    )


def train_spectral(data: PeerData) -> PredictFunction:
    from sklearn.manifold import SpectralEmbedding
    from sklearn.neighbors import KNeighborsRegressor
    from sklearn.preprocessing import scale

    vectorizer = _build_vectorizer(1)
    rows = vectorizer.fit_transform(data.texts)
    embeddings = scale(SpectralEmbedding(12, n_neighbors=20).fit_transform(rows))
    neighbours = KNeighborsRegressor(20, metric="cosine").fit(rows, embeddings)
    return _fit_best_candidate(
        data,
        lambda new_texts: neighbours.predict(vectorizer.transform(new_texts)),
        embeddings,
        *_build_logistic_models(1),
    )


def _train_skipgram(texts: list[list[str]], epochs: int, **options: Any) -> Any:
    from gensim.models import Word2Vec

    return Word2Vec(texts, sg=1, min_count=2, epochs=epochs, workers=THREADS, **options).wv


def train_word2vec(data: PeerData) -> PredictFunction:
    tokens = list(map(split_words, data.texts))
    vectors = _train_skipgram(tokens, data.epochs, vector_size=192, window=10, sample=1e-4)

    def compute_mean_vectors(new_texts: list[str]) -> np.ndarray:
        token_ids = (
            [vectors.key_to_index.get(word, 0) for word in split_words(text)] for text in new_texts
        )
        return np.array([vectors.vectors[ids or [0]].mean(0) for ids in token_ids])

    return _fit_best_candidate(
        data, compute_mean_vectors, compute_mean_vectors(data.texts), _build_mlp([16], data.epochs)
    )


def train_doc2vec(data: PeerData) -> PredictFunction:
    from gensim.models.doc2vec import Doc2Vec, TaggedDocument

    tagged = [TaggedDocument(split_words(text), [index]) for index, text in enumerate(data.texts)]
    model = Doc2Vec(tagged, dm=0, vector_size=96, min_count=2, epochs=data.epochs, workers=THREADS)

    def infer_vectors(new_texts: list[str]) -> np.ndarray:
        return np.array([model.infer_vector(split_words(text), epochs=10) for text in new_texts])

    return _fit_best_candidate(
        data,
        infer_vectors,
        model.dv.vectors,
        _build_mlp([64, 128, 16], data.epochs, learning_rate=2e-3),
    )


def _bucket_by_length(ids: list[list[int]], batch_size: int) -> list[np.ndarray]:
    return np.array_split(np.argsort(list(map(len, ids))), -(-len(ids) // batch_size))


def _compute_outputs(
    model: Any, ids: list[list[int]], batch_size: int, pad_batch: Any
) -> np.ndarray:
    import torch

    groups = _bucket_by_length(ids, batch_size)
    with torch.inference_mode():
        outputs = torch.cat(
            [model.eval()(pad_batch([ids[index] for index in rows])) for rows in groups]
        )
    return outputs.numpy()[np.concatenate(groups).argsort()]


def _fit_network(
    model: Any,
    encode_texts: Any,
    pad_batch: Any,
    data: PeerData,
    batch_size: int,
    learning_rate: float,
) -> PredictFunction:
    """Train on batches of like lengths, and score the validation texts after each epoch."""
    import torch

    from ._plain import train_on_batches

    torch.set_flush_denormal(True)
    ids = encode_texts(data.texts)
    validation_inputs = encode_texts(data.validation_texts)
    optimizer = torch.optim.Adam(model.parameters(), learning_rate, fused=True)
    batches = [
        (pad_batch([ids[index] for index in rows]), torch.tensor(data.labels[rows]))
        for rows in _bucket_by_length(ids, batch_size)
    ]
    in_bf16 = torch.cpu.get_capabilities().get("avx512_bf16", False)
    for _ in range(data.epochs):
        shuffled = [batches[index] for index in np.random.permutation(len(batches))]
        train_on_batches(model.train(), [optimizer], shuffled, in_bf16)
        _compute_outputs(model, validation_inputs, batch_size, pad_batch)
    return lambda new_texts: _compute_outputs(
        model, encode_texts(new_texts), batch_size, pad_batch
    ).argmax(1)


def _truncate_characters(text: str) -> str:
    return text[:1014].lower()


def train_network(name: str, data: PeerData, **sizes: Any) -> PredictFunction:
    import torch

    from . import _plain

    split = _truncate_characters if name == "PlainCharCNN" else split_words
    tokens = list(map(split, data.texts))
    frequent_tokens = Counter(chain(*tokens)).most_common(30_000)
    token_to_id = {
        word: index for index, (word, count) in enumerate(frequent_tokens, 1) if count > 1
    }
    model = getattr(_plain, name)(1 + len(token_to_id), **sizes)
    if split is split_words:
        vectors = _train_skipgram(tokens, data.epochs, vector_size=100)
        model.embedding.weight.data[0] = 0
        model.embedding.weight.data[1:] = torch.from_numpy(vectors[list(token_to_id)])

    def encode_texts(new_texts: list[str]) -> list[list[int]]:
        return [[token_to_id.get(word, 0) for word in split(text)] for text in new_texts]

    return _fit_network(model, encode_texts, _plain.pad_sequences, data, 64, NETWORK_LEARNING_RATE)


def train_pretrained(name: str, fine_tune: bool, data: PeerData) -> PredictFunction:
    import torch
    from transformers import AutoModel, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)

    class MeanPooledEncoder(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.encoder = AutoModel.from_pretrained(name)
            width = self.encoder.config.hidden_size
            self.output = torch.nn.Linear(width, 2) if fine_tune else torch.nn.Identity()

        def forward(self, batch: Any) -> torch.Tensor:
            mask = batch["attention_mask"][..., None]
            return self.output((self.encoder(**batch)[0] * mask).sum(1) / mask.sum(1))

    def encode_texts(new_texts: list[str]) -> list[list[int]]:
        return tokenizer(new_texts, truncation=True, max_length=256 if fine_tune else 128)[
            "input_ids"
        ]

    def pad_batch(ids: list[list[int]]) -> Any:
        return tokenizer.pad({"input_ids": ids}, return_tensors="pt")

    model = MeanPooledEncoder()
    if fine_tune:
        return _fit_network(model, encode_texts, pad_batch, data, 32, 5e-5)

    def embed_texts(new_texts: list[str]) -> np.ndarray:
        return _compute_outputs(model, encode_texts(new_texts), 32, pad_batch)

    return _fit_best_candidate(
        data, embed_texts, embed_texts(data.texts), *_build_logistic_models(0.01, 0.1, 1)
    )


_DISTILBERT = "distilbert/distilbert-base-uncased"
_MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_TEXT_CNN_OPTIONS = {"dim": 100, "filters": 100, "kernel_sizes": [3, 4, 5], "dropout": 0.5}
# By our overrides. No library has a peer for lstm_lm, tsvm, piv or ensemble.
PEERS = {
    "model=naive_bayes": Peer("scikit-learn", train_naive_bayes),
    "model=svm": Peer("scikit-learn", train_svm),
    "model=svm featurizer.subwords=true": Peer("scikit-learn", partial(train_svm, subwords=True)),
    "model=logreg": Peer("scikit-learn", train_logreg),
    "model=nbsvm": Peer("scikit-learn", train_nbsvm),
    "model=bpnn": Peer("scikit-learn", train_bpnn),
    "model=bpnn featurizer=tf": Peer("scikit-learn", partial(train_bpnn, idf=False)),
    "model=bpnn featurizer=word2vec": Peer("gensim", train_word2vec),
    "model=mlp": Peer("gensim", train_doc2vec),
    "model=simplified_cnn": Peer("gensim, PyTorch", partial(train_network, "PlainCNN")),
    "model=text_cnn": Peer(
        "gensim, PyTorch", partial(train_network, "PlainTextCNN", **_TEXT_CNN_OPTIONS)
    ),
    "model=lstm": Peer("gensim, PyTorch", partial(train_network, "PlainLSTM")),
    "model=char_cnn": Peer("PyTorch", partial(train_network, "PlainCharCNN")),
    "model=dbn": Peer("scikit-learn", partial(train_dbn, 100, [100, 100, 200])),
    "model=fsdbn": Peer("scikit-learn", partial(train_dbn, 20, [100, 100, 200])),
    "model=hdbn": Peer("scikit-learn", partial(train_dbn, 100, [100, 100])),
    "model=spectral": Peer("scikit-learn", train_spectral),
    "model=transformer": Peer("transformers", partial(train_pretrained, _DISTILBERT, True)),
    "model=logreg featurizer=sentence": Peer(
        "transformers", partial(train_pretrained, _MINILM, False)
    ),
}
