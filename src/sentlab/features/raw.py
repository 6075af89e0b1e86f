"""The `raw` featurizer: unmodified strings, for a model that has its own tokenizer."""

from ..text.encoding import Texts, to_strings
from .base import FEATURIZERS, Featurizer
from .batches import Strings


@FEATURIZERS.register("raw")
class RawText(Featurizer):
    gives = "strings"

    @property
    def size(self) -> int:
        return 0

    def transform(self, texts: Texts) -> Strings:
        return Strings(to_strings(texts))
