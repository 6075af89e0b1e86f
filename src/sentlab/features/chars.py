"""The `chars` featurizer: sequences of character ids, including spaces."""

import unicodedata
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..data.store import StoredTexts, read_store
from ..data.training_data import TrainingData
from ..kernels.ragged import index_unique_ids
from ..text.encoding import Texts, TokenizedTexts, make_read_only, to_arrow, to_strings
from .base import FEATURIZERS
from .batches import build_features
from .tokens import Tokens

_CODE_POINT_COUNT = 0x110000
SAMPLE_CHARACTERS = 20_000_000  # sufficient to fit the alphabet


@FEATURIZERS.register("chars")
class Chars(Tokens):
    class Settings(Tokens.Settings):
        subwords: Literal[False] = False  # a character has no n-grams

    def tokenize_words(self, text: str) -> None:
        return None

    def detokenize(self, ids: list[int]) -> str:
        return "".join(self.vocabulary.words[token_id - 1] for token_id in ids)

    def _count_characters(self, texts: StoredTexts) -> np.ndarray:
        """Return each text's character count before normalization, capped at `max_length`."""
        lengths = read_store(texts.store)[0]["length"].to_numpy()[texts.rows].astype(np.int64)
        return lengths.clip(max=self.settings.max_length)

    def _sample_texts(self, texts: Texts) -> Texts:
        if not isinstance(texts, StoredTexts):
            return texts
        return texts[:: 1 + self._count_characters(texts).sum() // SAMPLE_CHARACTERS]

    def get_fitting_texts(self, data: TrainingData) -> Texts:
        return self._sample_texts(data.pretraining_texts)

    def compute_statistics(self, texts: Texts) -> dict[str, float]:
        return super().compute_statistics(self._sample_texts(texts))

    def extract_features(self, texts: Texts) -> Any:
        """Encode a large corpus per batch, since int32 ids would take four times its size."""
        if not isinstance(texts, StoredTexts):
            return super().extract_features(texts)
        return build_features(
            self._count_characters(texts), lambda rows: self.transform(texts[rows])
        )

    def tokenize(self, texts: Texts) -> TokenizedTexts:
        if isinstance(texts, TokenizedTexts):
            return texts
        tokenizer = self.settings.tokenizer
        plain_texts = tokenizer.remove_markup(to_arrow(to_strings(texts))).to_pylist()
        # Not Arrow's NFKC, which in some versions leaves Hangul and accents decomposed.
        normalized = to_arrow(
            [tokenizer.map_letters(unicodedata.normalize("NFKC", text)) for text in plain_texts]
        )
        normalized = pc.binary_join(
            pc.utf8_split_whitespace(pc.utf8_trim_whitespace(normalized)),
            pa.scalar(" ", normalized.type),
        )
        normalized = pc.utf8_lower(normalized) if tokenizer.lowercase else normalized
        normalized = pc.utf8_slice_codeunits(normalized, 0, self.settings.max_length)
        code_points = np.frombuffer("".join(normalized.to_pylist()).encode("utf-32-le"), np.int32)
        unique_code_points, index_by_code_point = index_unique_ids(code_points, _CODE_POINT_COUNT)
        return TokenizedTexts(
            pa.array(map(chr, unique_code_points), pa.large_string()),
            make_read_only(index_by_code_point[code_points].view(np.int32) - 1),
            np.append(0, pc.utf8_length(normalized).to_numpy().cumsum()),
            np.arange(len(normalized)),
        )
