"""Skip-gram against gensim on all cores, at the same settings: its speed, and its vectors' worth.

The worth is the validation accuracy of a logistic regression on each review's mean vector.
"""

import json
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

from sentlab.kernels import skipgram
from sentlab.kernels.sampling import EmbeddingConfig

from ._gensim import get_gensim_python
from ._imdb import PreparedData, prepare_data
from ._shared import measure_best_time, print_rate_comparison

DIM = 100


def evaluate_vectors(imdb: PreparedData, vectors: np.ndarray) -> float:
    def compute_mean_vectors(texts: object) -> np.ndarray:
        ids, offsets = imdb.pipeline.featurizer.transform(texts).to_arrays()
        bags = csr_array((np.ones(len(ids)), ids, offsets), (len(offsets) - 1, len(vectors)))
        return normalize(bags, "l1") @ vectors

    data = imdb.data
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    model.fit(compute_mean_vectors(data.texts), data.labels)
    return model.score(compute_mean_vectors(data.validation_texts), data.validation_labels)


def train_with_gensim(
    ids: np.ndarray, offsets: np.ndarray, vocabulary_size: int, embedding_config: EmbeddingConfig
) -> tuple[float, np.ndarray]:
    """Return the best seconds of training, and the vectors."""
    arguments = {
        "vector_size": embedding_config.dim,
        "window": embedding_config.window,
        "negative": embedding_config.negatives,
        "alpha": embedding_config.rate,
        "sample": embedding_config.sample,
        "workers": embedding_config.threads,
    }
    lines = (" ".join(map(str, text.tolist())) for text in np.split(ids, offsets[1:-1]))
    module = get_gensim_python(), "-m", f"{__package__}._gensim_skipgram"
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "corpus.txt").write_text("\n".join(lines), "ascii")
        command = [*module, directory, str(vocabulary_size), json.dumps(arguments)]
        seconds = float(subprocess.check_output(command, cwd=Path(__file__).parents[1]))
        return seconds, np.load(Path(directory, "vectors.npy"))


def main() -> None:
    imdb = prepare_data()
    featurizer = imdb.pipeline.featurizer
    settings = imdb.settings.vectors
    ids, offsets = featurizer.vocabulary.encode(featurizer.tokenize(imdb.data.texts), False)
    counts = np.bincount(ids, minlength=featurizer.size)
    embedding_config = replace(settings.build_embedding_config(DIM, len(ids)), epochs=1)
    vectors_by_library = {}

    def train_with_sentlab() -> None:
        vectors_by_library["sentlab"] = skipgram.train_vectors(
            ids, offsets, counts, embedding_config, int
        )

    seconds = measure_best_time(train_with_sentlab)
    peer_seconds, vectors_by_library["gensim"] = train_with_gensim(
        ids, offsets, len(counts), embedding_config
    )
    print_rate_comparison(
        "training", "words/s", len(ids) / seconds, "gensim", len(ids) / peer_seconds
    )
    for name, vectors in vectors_by_library.items():
        print(f"  accuracy from {name}'s vectors: {evaluate_vectors(imdb, vectors):.1%}")
