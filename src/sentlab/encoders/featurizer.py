"""Each text as the vector of a frozen, pretrained sentence encoder."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..data.store import StoredTexts
from ..data.training_data import TrainingData
from ..features.base import FEATURIZERS, Featurizer, State
from ..features.batches import DenseRows
from ..text.encoding import Texts, to_strings
from ..utils.atomic import compute_checksum
from ..utils.cache import get_run_cache
from ..utils.progress import make_progress_bar
from ..utils.threads import get_thread_count
from .description import EncoderDescription
from .embedding_cache import EmbeddingCache
from .frozen import FrozenEncoder
from .settings import EncoderSettings

_TEXTS_PER_THREAD = 256  # in one batch
_MAX_TEXTS_IN_MEMORY = 50_000  # as token ids, and about as many as vectors


@FEATURIZERS.register("sentence")
class SentenceVector(Featurizer):
    class Settings(Featurizer.Settings, EncoderSettings):
        standardize: bool

    gives = "dense"

    @property
    def size(self) -> int:
        return self.encoder.description.size

    def fit(self, data: TrainingData) -> None:
        self.encoder = FrozenEncoder.from_pretrained(self.settings)
        if self.settings.standardize:
            vectors = self.encode(data.whole_texts)
            self.mean = vectors.mean(0, np.float64).astype(np.float32)
            deviation = vectors.std(0, np.float64)
            self.deviation = np.where(deviation > 1e-6, deviation, 1).astype(np.float32)

    def encode(self, texts: Texts) -> np.ndarray:
        """Return the unstandardized vectors. Only those of `StoredTexts` are cached on disk."""
        is_stored = isinstance(texts, StoredTexts)
        text_list = to_strings(texts)
        vectors = np.empty((len(text_list), self.size), np.float32)
        with make_progress_bar("Encoding", len(text_list)) as progress:
            for start in range(0, len(text_list), _MAX_TEXTS_IN_MEMORY):
                ids = self.encoder.description.tokenize_texts(
                    text_list[start : start + _MAX_TEXTS_IN_MEMORY]
                )
                block_vectors = self._get_vectors(ids, is_stored, progress.update)
                vectors[start : start + len(ids)] = block_vectors
        return vectors

    def _get_vectors(
        self, ids: list[list[int]], is_stored: bool, report_progress: Callable[[int], object]
    ) -> list[np.ndarray]:
        """Get each vector from the run's in-memory cache or the disk cache, or else compute it."""
        run_vectors = (
            get_run_cache().setdefault("sentence_vectors", {}).setdefault(self.encoder, {})
        )
        keys = [compute_checksum([np.array(text, np.int32)]) for text in ids]
        missing = {key: text for key, text in zip(keys, ids, strict=True) if key not in run_vectors}
        report_progress(len(keys) - len(missing))

        def encode_batch(batch: Sequence[str]) -> np.ndarray:
            return self.encoder.encode_ids([missing[key] for key in batch], self.device)

        batch_size = _TEXTS_PER_THREAD * get_thread_count()
        new_keys = list(missing)
        new_vectors: dict[str, np.ndarray] = {}
        if is_stored and missing:
            disk_cache = EmbeddingCache(self.encoder.compute_fingerprint(self.device), new_keys)
            for count in disk_cache.load_or_encode(encode_batch, batch_size):
                report_progress(count)
            new_vectors = disk_cache.vectors
        else:
            for start in range(0, len(new_keys), batch_size):
                batch = new_keys[start : start + batch_size]
                new_vectors.update(zip(batch, encode_batch(batch), strict=True))
                report_progress(len(batch))
        if len(run_vectors) < _MAX_TEXTS_IN_MEMORY:
            run_vectors.update(new_vectors)
        return [new_vectors[key] if key in new_vectors else run_vectors[key] for key in keys]

    def transform(self, texts: Texts) -> DenseRows:
        vectors = self.encode(texts)
        if self.settings.standardize:
            vectors -= self.mean
            vectors /= self.deviation
        return DenseRows(vectors)

    def state(self) -> State:
        state: State = {"description": self.encoder.description.to_json(), **self.encoder.weights}
        if self.settings.standardize:
            state |= {"mean": self.mean, "deviation": self.deviation}
        return state

    def restore(self, state: State) -> None:
        if self.settings.standardize:
            self.mean = state.pop("mean")
            self.deviation = state.pop("deviation")
        description = EncoderDescription.from_json(state.pop("description"), self.settings)
        self.encoder = FrozenEncoder(description, state, self.settings)

    def get_reports(self) -> dict[str, Any]:
        details = {
            name: getattr(self.encoder.description, name)
            for name in ("revision", "prompt", "pooling")
        }
        return {"encoder": {"encoder": self.settings.encoder, **details}}
