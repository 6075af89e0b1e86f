"""An encoder's definition, excluding its weights. A saved model stores it as JSON."""

import json
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypedDict

import numpy as np

from ..text.encoding import to_arrow
from .settings import EncoderSettings

if TYPE_CHECKING:
    from tokenizers import Tokenizer
    from torch import Tensor


class DenseLayer(TypedDict):
    in_features: int
    out_features: int
    bias: bool
    activation: str  # a key of `sentence_config.ACTIVATIONS`


@dataclass
class EncoderDescription:
    """The defaults are the behaviour of the releases that did not store a field."""

    config: dict[str, Any]  # of the transformers network
    tokenizer: str  # the JSON of a `tokenizers.Tokenizer`
    pooling: str
    size: int  # of the output vectors
    prompt: str = ""
    revision: str | None = None  # the commit that was downloaded
    masks_padding: bool = True  # False if padding changes the other tokens' states
    final_norm: str | None = None  # in a pre-norm network, the module after the last layer
    skipped_tokens: int = 0  # at the start of a text: a prompt that pooling excludes
    dense_layers: list[DenseLayer] = field(default_factory=list)  # after the pooling
    normalize: bool = False  # whether the output vectors have unit length

    @classmethod
    def from_json(cls, text: str, settings: EncoderSettings) -> Self:
        fields = json.loads(text)
        defaults = {"pooling": settings.pooling, "size": fields["config"].get("hidden_size")}
        return cls(**defaults | fields)

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @cached_property
    def _parsed_tokenizer(self) -> Tokenizer:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_str(self.tokenizer)
        tokenizer.no_padding()
        return tokenizer

    @property
    def max_length(self) -> int:
        """The number of tokens at which the tokenizer truncates, or 0 if it does not."""
        return (self._parsed_tokenizer.truncation or {}).get("max_length", 0)

    def tokenize_texts(self, texts: list[str]) -> list[list[int]]:
        return tokenize_with_prompt(self._parsed_tokenizer, self.prompt, texts)

    def get_pooling_spans(self, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the start and stop index of the tokens to average, for texts of `lengths`."""
        starts = lengths - 1
        if self.pooling != "last":
            starts = np.minimum(starts, self.skipped_tokens)
        return starts, lengths if self.pooling == "mean" else starts + 1

    def normalize_vectors[Array: (np.ndarray, Tensor)](self, vectors: Array) -> Array:
        """Scale each row of `vectors` to unit length, if `normalize` is set."""
        if not self.normalize:
            return vectors
        return vectors / (vectors * vectors).sum(1).clip(1e-24)[:, None] ** 0.5


def tokenize_with_prompt(tokenizer: Tokenizer, prompt: str, texts: list[str]) -> list[list[int]]:
    """Return the token ids of `prompt + text`. An empty text gets one token."""
    inputs = to_arrow([prompt + text for text in texts]).to_pylist()
    return [encoding.ids or [0] for encoding in tokenizer.encode_batch_fast(inputs)]
