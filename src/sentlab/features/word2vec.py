"""The `word2vec` featurizer: the mean of a text's word vectors."""

import numpy as np

from ..data.training_data import TrainingData
from ..text.encoding import Texts, TokenizedTexts
from .base import FEATURIZERS, State, WordFeaturizer
from .batches import DenseRows, SparseRows
from .vectors.sources import Dimensions, VectorSettings, load_word_vectors


@FEATURIZERS.register("word2vec")
class MeanVector(WordFeaturizer):
    class Settings(WordFeaturizer.Settings):
        dim: Dimensions
        vectors: VectorSettings

    gives = "dense"

    @property
    def size(self) -> int:
        return self.vectors.shape[1]

    def fit(self, data: TrainingData) -> None:
        super().fit(data)
        vectors = load_word_vectors(
            self, data.pretraining_texts, self.settings.dim, self.settings.vectors
        )
        # Words without a vector become unknown words, which are skipped and counted.
        has_vector = np.asarray(vectors.any(1))
        words = [
            word
            for word, is_covered in zip(self.vocabulary.words, has_vector[1:], strict=True)
            if is_covered
        ]
        self.restore(
            {"vocabulary": words, "vectors": np.pad(vectors[has_vector], ((1, 0), (0, 0)))}
        )

    def transform(self, texts: Texts) -> DenseRows:
        ids, offsets = self.vocabulary.encode(self.tokenize(texts), keep_unknown=False)
        sums = SparseRows(ids, offsets, np.ones(len(ids), np.float32)).multiply_dense(self.vectors)
        sums /= np.maximum(np.diff(offsets), 1)[:, None]
        return DenseRows(sums)

    def attribute_to_words(self, text: TokenizedTexts, weights: np.ndarray) -> np.ndarray | None:
        if type(self).transform is not MeanVector.transform:  # an override invalidates the terms
            return None
        ids, _ = self.vocabulary.encode(text)
        return self.vectors[ids] @ weights / max(np.count_nonzero(ids), 1)

    def get_word_vectors(self) -> np.ndarray:
        return self.vectors

    def state(self) -> State:
        return super().state() | {"vectors": self.vectors}

    def restore(self, state: State) -> None:
        super().restore(state)
        self.vectors = state["vectors"]
