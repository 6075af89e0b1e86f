"""Subwords (character n-grams of words), and the out-of-vocabulary rate that enables them."""

from typing import Annotated, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, model_validator

from ..data.training_data import TrainingData
from ..kernels import subwords
from ..settings import Count
from ..text.encoding import Texts, TokenizedTexts
from .base import State, WordFeaturizer
from .batches import SparseRows
from .ngrams import Ngrams

Mask = np.ndarray | bool  # per token, or one value for all tokens

BOUNDARY_MARKER = " "  # surrounds each word, so that prefixes and suffixes are distinct n-grams
MAX_WORD_LENGTH = 200  # longer words are truncated before subword extraction
# From this code point on, a character is at least a syllable: Chinese, kana, Hangul, emoji.
FIRST_WIDE_CODE_POINT = 0x2E80
MAX_DEDUPLICATION_TOKENS = 1_000_000  # a larger corpus is not deduplicated


def estimate_oov_rate(texts: TokenizedTexts) -> float:
    """Estimate the fraction of a new text's tokens that do not occur in `texts`.

    The estimate is the fraction of tokens whose word occurs once (Good 1953). Duplicate texts would
    bias it downwards, so a small corpus is deduplicated first.
    """
    if texts.sizes().sum() <= MAX_DEDUPLICATION_TOKENS:
        ids, offsets = texts.to_flat_ids()
        binary_texts = pa.LargeBinaryArray.from_buffers(
            pa.large_binary(), len(texts), [None, pa.py_buffer(offsets * 4), pa.py_buffer(ids)]
        )
        texts = texts[pc.index_in(binary_texts.unique(), binary_texts).to_numpy()]
    counts = texts.count_words()
    return np.count_nonzero(counts == 1) / max(int(counts.sum()), 1)


def _encode_code_points(words: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the code points of `words`, each between boundary markers, and the word offsets."""
    words = pc.utf8_slice_codeunits(words, 0, MAX_WORD_LENGTH)
    delimited_text = (
        BOUNDARY_MARKER + (2 * BOUNDARY_MARKER).join(words.to_pylist()) + BOUNDARY_MARKER
    )
    offsets = np.append(0, np.cumsum(pc.utf8_length(words).to_numpy() + 2 * len(BOUNDARY_MARKER)))
    return np.frombuffer(delimited_text.encode("utf-32-le"), np.int32)[: offsets[-1]], offsets


class Subwords:
    """A vocabulary of character n-grams, built on `Ngrams` with characters as tokens."""

    def __init__(self, alphabet: np.ndarray, ngrams: Ngrams, selected_columns: np.ndarray) -> None:
        self.alphabet = alphabet  # sorted code points; a character's id is 1 + its index
        self.ngrams = ngrams
        self.selected_columns = selected_columns  # for each subword, its column in `ngrams`
        self._ids = np.full(len(ngrams), -1, np.int32)
        self._ids[selected_columns] = np.arange(len(selected_columns))

    def __len__(self) -> int:
        return len(self.selected_columns)

    @classmethod
    def fit(cls, texts: TokenizedTexts, min_length: int, max_length: int, max_count: int) -> Self:
        """Select the most frequent n-grams. Wide characters are exempt from `min_length`."""
        counts = texts.count_words()
        words = texts.words.filter(counts > 0)
        code_points, offsets = _encode_code_points(words)
        alphabet, characters = np.unique(code_points, return_inverse=True)
        ngrams = Ngrams.fit(
            characters.astype(np.int32) + 1, offsets, len(alphabet) + 1, max_length, 1
        )

        # An n-gram's weighted length is that of its prefix plus that of its last character.
        weighted_lengths = np.zeros(len(ngrams), int)
        weighted_lengths[1 : ngrams.vocabulary_size] = np.where(
            alphabet >= FIRST_WIDE_CODE_POINT, min_length, 1
        )
        prefixes, last_indices = np.divmod(ngrams.keys, ngrams.vocabulary_size)
        for _ in range(max_length - 1):
            weighted_lengths[ngrams.vocabulary_size :] = (
                weighted_lengths[prefixes] + weighted_lengths[last_indices]
            )
        weighted_lengths[1 + np.searchsorted(alphabet, ord(BOUNDARY_MARKER))] = 0
        candidates = cls(alphabet, ngrams, np.flatnonzero(weighted_lengths >= min_length))

        columns, subword_counts, row_offsets = candidates.count_word_subwords(words).to_arrays()
        occurrences = subword_counts * np.repeat(counts[counts > 0], np.diff(row_offsets))
        totals = np.bincount(columns, occurrences, len(candidates))
        most_frequent = np.argsort(-totals, kind="stable")[:max_count]
        return cls(alphabet, ngrams, candidates.selected_columns[most_frequent])

    def count_word_subwords(self, words: pa.Array) -> SparseRows:
        """Count each word's subwords, (words, subwords)."""
        code_points, offsets = _encode_code_points(words)
        indices = np.searchsorted(self.alphabet, code_points).clip(max=len(self.alphabet) - 1)
        characters = np.where(self.alphabet[indices] == code_points, indices + 1, 0).astype(
            np.int32
        )
        columns, counts, row_offsets = self.ngrams.count_features(characters, offsets, self._ids)
        return SparseRows(columns, row_offsets, counts)

    def count_features(
        self, texts: TokenizedTexts, column_map: np.ndarray, token_mask: Mask = True
    ) -> SparseRows:
        """Count the subwords of the tokens in the mask `token_mask`, (texts, columns).

        `column_map` maps each subword to its column, or to -1 to drop it.
        """
        ids, offsets = texts.to_flat_ids()
        words, indices = find_unique_words(texts.words, ids)
        subword_counts = self.count_word_subwords(words).to_arrays()
        columns, counts, row_offsets = subwords.count_rows(
            np.where(token_mask, indices, np.int32(-1)), offsets, *subword_counts, column_map
        )
        return SparseRows(columns, row_offsets, counts)

    def get_feature_name(self, subword: int) -> str:
        characters = self.ngrams.decode_column(self.selected_columns[subword])
        return "".join(chr(self.alphabet[character - 1]) for character in characters)

    def state(self) -> State:
        return {
            "subword_alphabet": self.alphabet,
            "subword_ngrams": self.ngrams.keys,
            "subword_longest": self.ngrams.max_order,
            "subword_kept": self.selected_columns,
        }

    @classmethod
    def from_state(cls, state: State) -> Self | None:
        """Load the result of `state()`, or return None if it has no subwords."""
        if "subword_alphabet" not in state:
            return None
        alphabet = state["subword_alphabet"]
        ngrams = Ngrams(len(alphabet) + 1, state["subword_longest"], state["subword_ngrams"])
        return cls(alphabet, ngrams, state["subword_kept"])


def find_unique_words(words: pa.Array, ids: np.ndarray) -> tuple[pa.Array, np.ndarray]:
    """Return the unique `words[ids]` in order of first occurrence, and the inverse indices."""
    encoded = pa.array(ids).dictionary_encode()
    return words.take(encoded.dictionary), encoded.indices.to_numpy()


class SubwordFeaturizer(WordFeaturizer):
    """A featurizer with an optional subword vocabulary in addition to its word vocabulary."""

    class Settings(WordFeaturizer.Settings):
        subwords: bool | Literal["auto"] = False  # for a subclass whose YAML omits the key
        min_subword_length: Count = 3  # in characters, including the boundary markers
        max_subword_length: Annotated[int, Field(ge=1, le=20)] = 5
        max_subwords: Count = 100_000

        @model_validator(mode="after")
        def _check_subword_lengths(self) -> Self:
            if self.min_subword_length > self.max_subword_length:
                raise ValueError(
                    f"min_subword_length={self.min_subword_length} must not exceed "
                    f"max_subword_length={self.max_subword_length}"
                )
            return self

    subwords: Subwords | None = None

    def fit(self, data: TrainingData) -> None:
        self.subwords = None
        if self.settings.subwords is True:  # `resolve_settings` has replaced "auto"
            tokens = self.tokenize(self.get_fitting_texts(data))
            lengths = self.settings.min_subword_length, self.settings.max_subword_length
            self.subwords = Subwords.fit(tokens, *lengths, self.settings.max_subwords) or None
        super().fit(data)

    def state(self) -> State:
        return super().state() | (self.subwords.state() if self.subwords else {})

    def restore(self, state: State) -> None:
        super().restore(state)
        self.subwords = Subwords.from_state(state)

    def compute_statistics(self, texts: Texts) -> dict[str, float]:
        return super().compute_statistics(texts) | {"subwords": len(self.subwords or ())}
