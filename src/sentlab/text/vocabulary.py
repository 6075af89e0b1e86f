"""The mapping from words to ids."""

from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import SentlabError
from ..kernels import ragged
from .encoding import TokenizedTexts
from .punctuation import has_content

UNKNOWN_ID = 0


class Vocabulary:
    """Id 0 is the unknown word. Others are sorted by descending count, then alphabetically."""

    def __init__(self, words: list[str]) -> None:
        self.words = words  # those of ids 1 and up
        self._array = pa.array(words, pa.large_string())
        self._cached_lookup: tuple[pa.Array | None, np.ndarray] = None, np.empty(0)

    def __len__(self) -> int:
        return 1 + len(self.words)

    @classmethod
    def fit(
        cls, texts: TokenizedTexts, min_count: int, max_count: int | None, max_words: int | None
    ) -> Self:
        counts = texts.count_words()
        is_in_range = (counts >= min_count) & (counts <= (max_count or np.inf))
        if not is_in_range.any():
            raise SentlabError(
                f"No word occurs {min_count} times or more in the training texts"
                + (f", and {max_count} times or fewer" if max_count else "")
                + ". Check data.text, or lower featurizer.min_count."
            )
        table = pa.table({"word": texts.words, "count": counts}).filter(is_in_range)
        ranked = table.sort_by([("count", "descending"), ("word", "ascending")])
        return cls(ranked["word"][:max_words].to_pylist())

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {word: word_id for word_id, word in enumerate(self.words, 1)}

    @cached_property
    def content_mask(self) -> np.ndarray:
        """For each id, whether it is an in-vocabulary token other than punctuation."""
        is_content = np.array(pc.utf8_is_alnum(self._array))
        other_indices = np.flatnonzero(~is_content)
        is_content[other_indices] = [has_content(self.words[index]) for index in other_indices]
        return np.append(False, is_content)

    def get_ids(self, words: pa.Array) -> np.ndarray:
        """Return the ids of `words`. Small inputs use a dict: Arrow rehashes the vocabulary."""
        if 4 * len(words) < len(self.words):
            return np.array(
                [self._ids.get(word, UNKNOWN_ID) for word in words.to_pylist()], np.int32
            )
        return pc.index_in(words, self._array).fill_null(-1).to_numpy() + np.int32(1)

    def encode(
        self, texts: TokenizedTexts, keep_unknown: bool = True, max_length: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return flat ids and offsets."""
        words, new_ids = self._cached_lookup  # lazy features call this once per batch
        if words is not texts.words:
            new_ids = self.get_ids(texts.words)
            self._cached_lookup = texts.words, new_ids
        if not keep_unknown:
            new_ids = np.where(new_ids == UNKNOWN_ID, np.int32(-1), new_ids)
        return ragged.remap_ids(
            texts.ids, texts.offsets, texts.rows, new_ids, max_length or ragged.NO_MAX_LENGTH
        )
