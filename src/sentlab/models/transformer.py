"""A pretrained Hugging Face encoder with a dense output layer, fine-tuned end to end."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import batched
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..encoders.description import EncoderDescription
from ..encoders.module import Encoder, PaddedTokens
from ..encoders.settings import EncoderSettings
from ..features.batches import Strings
from ..nn import devices
from ..settings import PositiveFloat, UnitFraction
from ..utils.progress import time_stage
from .base import MODELS, Model, Stage, Task
from .learner import Weights

# The multiplier of the prediction batch size on an accelerator, which buckets by token count.
_ACCELERATOR_BATCH_SCALE = 20


@dataclass(frozen=True)
class TokenizedStrings(Strings):
    tokens: PaddedTokens


@MODELS.register("transformer")
class Transformer(Model):
    class Settings(Model.Settings, EncoderSettings):
        dropout: UnitFraction
        output_lr_scale: PositiveFloat

    takes = frozenset({"strings"})
    batch_values = 100_000
    by_length = True

    def __init__(self, settings: Settings, inputs: int, classes: int) -> None:
        super().__init__(settings, inputs, classes)
        self.dropout = nn.Dropout(settings.dropout)
        self.bias = nn.Parameter(torch.zeros(classes))

    def _attach_encoder(self, encoder: Encoder, description: str) -> None:
        """Attach `encoder`, and create the output weight for its hidden size."""
        with devices.explain_out_of_memory(self.device, "Use a smaller encoder, or device=cpu."):
            self.encoder = encoder.to(self.device)
        self.weight = nn.Parameter(self.bias.new_zeros(encoder.description.size, len(self.bias)))
        description_bytes = torch.frombuffer(bytearray(description.encode()), dtype=torch.uint8)
        self.register_buffer("description", description_bytes)

    @property
    def static_shapes(self) -> bool:  # type: ignore[override]
        return self.encoder.supports_static_shapes

    def collate(self, batch: object, static_shapes: bool = False) -> TokenizedStrings | None:
        """Tokenize a training batch. In prediction, the encoder makes its own length buckets."""
        description = self.encoder.description
        if not (self.training and description.masks_padding and type(batch) is Strings):
            return None
        ids = description.tokenize_texts(batch.texts)
        return TokenizedStrings(batch.texts, self.encoder.pad_ids(ids, static_shapes))

    def compute_batch_costs(self, sizes: np.ndarray) -> np.ndarray:
        scale = _ACCELERATOR_BATCH_SCALE if devices.is_accelerator(self.device) else 1
        return super().compute_batch_costs(sizes) / scale

    def forward(self, batch: Strings) -> Tensor:
        use_bfloat16 = not self.training and self.encoder.predicts_in_bfloat16(self.device)
        with devices.autocast_bfloat16(self.device, use_bfloat16):
            pooled = self.encoder(
                batch.tokens if isinstance(batch, TokenizedStrings) else batch.texts
            )
        if self.encoder.description.normalize:
            # At unit length the values are too small for the output layer's learning rate.
            pooled = pooled * pooled.shape[1] ** 0.5
        return self.dropout(pooled) @ self.weight + self.bias

    def compute_sort_lengths(self, inputs: Any) -> np.ndarray:
        blocks = map(list, batched(inputs.texts, 10_000, strict=False))  # bounds the memory for ids
        tokenize = self.encoder.description.tokenize_texts
        return np.array([len(ids) for block in blocks for ids in tokenize(block)], np.int64)

    def stages(self, task: Task) -> Iterator[Stage]:
        with time_stage("download"):
            encoder = Encoder.from_pretrained(self.settings)
        self._attach_encoder(encoder, encoder.description.to_json())
        scale = self.settings.output_lr_scale
        yield self.supervised(task, {self.weight: scale, self.bias: scale})

    def load_weights(self, weights: Weights) -> None:
        # The stored JSON stays as it is, since the buffer must keep its shape.
        description_json = weights["description"].tobytes().decode()
        description = EncoderDescription.from_json(description_json, self.settings)
        self._attach_encoder(Encoder.from_description(description, self.settings), description_json)
        super().load_weights(weights)
