"""Word vectors for a vocabulary: trained on the task's text, or read from a file."""

import logging
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from ...kernels import ragged, skipgram
from ...kernels.sampling import EmbeddingConfig
from ...settings import Count, PositiveFloat, Section, Seed, UnitFraction
from ...text.encoding import SAMPLE_TOKENS, Texts, make_read_only
from ...utils.cache import compute_fingerprint, get_or_build_entry
from ...utils.locations import hash_source_files
from ...utils.progress import make_progress_bar, time_stage
from ...utils.threads import get_thread_count
from ..base import WordFeaturizer
from . import gensim_backend
from .files import read_vectors

log = logging.getLogger(__name__)

Dimensions = Annotated[int, Field(gt=0, le=2048)]


class NegativeSampling(Section):
    window: Annotated[int, Field(gt=0, le=1000)]
    negatives: Annotated[int, Field(gt=0, le=100)]
    sample: UnitFraction
    lr: Annotated[PositiveFloat, Field(le=0.5)]
    epochs: Count
    token_budget: Count
    seed: Seed

    def build_embedding_config(self, dim: int, token_count: int) -> EmbeddingConfig:
        epochs = min(self.epochs, self.token_budget / max(token_count, 1))
        return EmbeddingConfig(
            dim,
            self.window,
            self.negatives,
            self.sample,
            epochs,
            self.lr,
            self.seed,
            get_thread_count(),
        )


class VectorSettings(NegativeSampling):
    source: Literal["skipgram", "gensim", "random", "zeros"]
    path: str | None
    # `WordEmbedding` reads these. The defaults apply if a model's YAML defines its own `vectors`.
    init_std: PositiveFloat = 0.1
    subword_init_std: Annotated[float, Field(ge=0)] = 0.002
    subword_lr_scale: PositiveFloat = 6.0
    subword_dropout: UnitFraction = 0.3


def encode_known_words(
    featurizer: WordFeaturizer, texts: Texts
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the ids and offsets of the texts' known words, and each word's count."""
    ids, offsets = featurizer.vocabulary.encode(featurizer.tokenize(texts), keep_unknown=False)
    rows = np.arange(len(texts))
    counts = ragged.count_ids(make_read_only(ids.view()), offsets, rows, len(featurizer.vocabulary))
    return ids, offsets, counts


def load_or_train_vectors(
    train_vectors: Callable[..., np.ndarray],
    corpus: tuple[np.ndarray, ...],
    config: EmbeddingConfig,
) -> np.ndarray:
    """Load the vectors for `corpus` and `config` from the cache, or call `train_vectors`."""

    def write_vectors(directory: Path) -> None:
        with make_progress_bar("Word vectors", config.epochs * len(corpus[0]), "words") as progress:
            np.save(directory / "vectors.npy", train_vectors(*corpus, config, progress.update))

    code_version = hash_source_files("features/vectors/*gensim*.py", "kernels/*.py")
    key = compute_fingerprint(
        *corpus,
        asdict(config) | {"threads": None},
        train_vectors.__module__,
        train_vectors.__name__,
        code_version,
    )
    return np.load(get_or_build_entry("pretrain", key, write_vectors) / "vectors.npy")


def load_word_vectors(
    featurizer: WordFeaturizer, texts: Texts, dim: int, settings: VectorSettings
) -> np.ndarray:
    """Return (words, dim), with zeros for missing words. A file's dimension overrides `dim`."""
    tokens = featurizer.tokenize(texts).sample(max(settings.token_budget, SAMPLE_TOKENS))
    corpus = ids, _, counts = encode_known_words(featurizer, tokens)
    if settings.path:
        with time_stage("pretrain"):
            vectors = read_vectors(Path(settings.path).expanduser(), featurizer.vocabulary.words)
        vectors = np.pad(vectors, ((1, 0), (0, 0)))
        has_vector = np.asarray(vectors.any(1))
        word_coverage = float(has_vector[1:].mean())
        token_coverage = float(counts[has_vector].sum() / len(ids))
        featurizer.fit_statistics.update(
            words_with_vectors=word_coverage, tokens_with_vectors=token_coverage
        )
        log.info(
            f"{settings.path} has {word_coverage:.1%} of our words, "
            f"{token_coverage:.1%} of our tokens"
        )
        return vectors
    if settings.source == "zeros":
        return np.zeros((len(counts), dim), np.float32)
    if settings.source == "random":
        vectors = np.random.default_rng(settings.seed).standard_normal(
            (len(counts), dim), np.float32
        )
        return vectors * (counts > 0)[:, None]
    train_vectors = (
        gensim_backend.train_skipgram if settings.source == "gensim" else skipgram.train_vectors
    )
    return load_or_train_vectors(
        train_vectors, corpus, settings.build_embedding_config(dim, len(ids))
    )
