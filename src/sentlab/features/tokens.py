"""The `tokens` featurizer: sequences of word ids, optionally with subwords."""

import re

import numpy as np
import pyarrow as pa

from ..settings import Count
from ..text.encoding import Texts, TokenizedTexts
from ..text.vocabulary import UNKNOWN_ID
from .base import FEATURIZERS
from .batches import Features, Sequences, SparseRows
from .subword_batch import SubwordBatch
from .subwords import SubwordFeaturizer, find_unique_words

_REDUNDANT_SPACE = re.compile(
    r" (?=[.,!?;:)]|n't\b|'(s|re|ve|ll|d|m)\b)|(?<=\() |(?<=[\u4e00-\u9fff]) | (?=[\u4e00-\u9fff])"
)


@FEATURIZERS.register("tokens")
class Tokens(SubwordFeaturizer):
    class Settings(SubwordFeaturizer.Settings):
        max_length: Count | None

    gives = "sequences"
    supports_lazy_transform = True

    @property
    def size(self) -> int:
        return len(self.vocabulary)

    def transform(self, texts: Texts) -> Sequences:
        tokens = self.tokenize(texts)
        ids, offsets = self.vocabulary.encode(tokens, max_length=self.settings.max_length)
        if not self.subwords:
            return Sequences(ids, offsets)
        is_unknown = ids == UNKNOWN_ID
        token_ids, _ = tokens.to_flat_ids(self.settings.max_length)
        oov_indices = np.full(len(ids), -1, np.int32)
        words, oov_indices[is_unknown] = find_unique_words(tokens.words, token_ids[is_unknown])
        return SubwordBatch(
            ids,
            offsets,
            oov_indices=oov_indices,
            subword_counts=self.subwords.count_word_subwords(words),
        )

    def _has_features(self, tokens: TokenizedTexts, features: Features) -> np.ndarray:
        has_features = super()._has_features(tokens, features)
        if self.subwords and not has_features.all():
            empty_rows = np.flatnonzero(~has_features)
            columns = np.arange(len(self.subwords), dtype=np.int32)
            has_features[empty_rows] = (
                self.subwords.count_features(tokens[empty_rows], columns).sizes() > 0
            )
        return has_features

    def count_vocabulary_subwords(self) -> SparseRows:
        """Count the subwords of each word id. The unknown word has none."""
        assert self.subwords
        return self.subwords.count_word_subwords(
            pa.array(["", *self.vocabulary.words], pa.large_string())
        )

    def detokenize(self, ids: list[int]) -> str:
        return _REDUNDANT_SPACE.sub(
            "", "".join(f" {self.vocabulary.words[token_id - 1]}" for token_id in ids)
        )
