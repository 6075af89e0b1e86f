"""The `doc2vec` featurizer: paragraph vectors (Le & Mikolov 2014).

Training texts' vectors are also inferred, so that they have the same distribution as new texts'.
"""

from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from ..data.store import StoredTexts
from ..data.training_data import TrainingData
from ..kernels import paragraphs
from ..kernels.sampling import EmbeddingConfig
from ..settings import Count
from ..text.encoding import Texts
from ..utils.cache import compute_fingerprint, get_or_build_entry, get_run_cache
from ..utils.locations import get_library_versions, hash_source_files
from ..utils.progress import make_progress_bar
from ..utils.threads import get_thread_count
from .base import FEATURIZERS, State, WordFeaturizer
from .batches import DenseRows
from .vectors import gensim_backend
from .vectors.sources import Dimensions, NegativeSampling, encode_known_words, load_or_train_vectors


@FEATURIZERS.register("doc2vec")
class ParagraphVector(WordFeaturizer):
    class Settings(WordFeaturizer.Settings, NegativeSampling):
        method: Literal["dbow", "dm"]
        source: Literal["kernel", "gensim"]
        dim: Dimensions
        inference_epochs: Count

    gives = "dense"

    @property
    def size(self) -> int:
        return self.settings.dim

    def _build_config(self) -> EmbeddingConfig:
        config = self.settings.build_embedding_config(self.size, int(self.counts.sum()))
        return replace(config, window=0) if self.settings.method == "dbow" else config

    def fit(self, data: TrainingData) -> None:
        super().fit(data)
        corpus = _, _, self.counts = encode_known_words(self, data.pretraining_texts)
        train_vectors = (
            gensim_backend.train_doc2vec
            if self.settings.source == "gensim"
            else paragraphs.train_vectors
        )
        self._set_vectors(load_or_train_vectors(train_vectors, corpus, self._build_config()))

    def _set_vectors(self, vectors: np.ndarray) -> None:
        self.vectors = vectors
        self._inference_config = replace(
            self._build_config(), epochs=self.settings.inference_epochs
        )
        self._frozen_vectors = paragraphs.FrozenWordVectors.from_counts(
            self.counts, vectors, self._inference_config
        )

    def transform(self, texts: Texts) -> DenseRows:
        """Infer the vectors of `texts`. Inference is slow, so those of stored texts are cached."""
        if not (isinstance(texts, StoredTexts) and len(texts)):
            return DenseRows(self._infer_vectors(texts))
        cache_inputs = *self.state().values(), self.settings.model_dump(), self.device
        code_version = hash_source_files("features/*.py", "kernels/*.py", "text/*.py")
        code_version += str(get_library_versions("pyarrow", "regex", "rjieba", "PyStemmer"))
        fingerprint = compute_fingerprint(texts.store.name, *cache_inputs, code_version)
        # Cache the latest featurizer's vectors in memory for the run's later folds.
        if get_run_cache().get("vectors_of") != fingerprint:
            get_run_cache().update(vectors_of=fingerprint, vectors={})
        cached_vectors = get_run_cache().get("vectors", {})
        rows = texts.rows.tolist()
        if len(uncached_texts := texts[np.array([row not in cached_vectors for row in rows])]):

            def write_vectors(directory: Path) -> None:
                np.save(directory / "vectors.npy", self._infer_vectors(uncached_texts))

            directory = get_or_build_entry(
                "encode", compute_fingerprint(fingerprint, uncached_texts.rows), write_vectors
            )
            cached_vectors.update(
                zip(uncached_texts.rows.tolist(), np.load(directory / "vectors.npy"), strict=True)
            )
        return DenseRows(np.array([cached_vectors[row] for row in rows]))

    def _infer_vectors(self, texts: Texts) -> np.ndarray:
        ids, offsets = self.vocabulary.encode(self.tokenize(texts), keep_unknown=False)
        config = replace(self._inference_config, threads=get_thread_count())
        with make_progress_bar("Inferring vectors", len(texts)) as progress:
            vectors = paragraphs.infer_vectors(
                ids, offsets, self._frozen_vectors, config, progress.update
            )
        return np.ascontiguousarray(vectors)

    def get_word_vectors(self) -> np.ndarray:
        return self.vectors[1]  # PV-DBOW trains only the output vectors

    def state(self) -> State:
        return super().state() | {"counts": self.counts, "vectors": self.vectors}

    def restore(self, state: State) -> None:
        super().restore(state)
        self.counts = state["counts"]
        self._set_vectors(state["vectors"])
