"""Stacked LSTM layers with dropout over whole texts, then a dense layer."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from torch import Tensor, nn

from ..features.batches import Sequences
from ..nn import LSTM, EmbeddingSettings, WordEmbedding, last_pool, max_pool, mean_pool
from ..settings import UnitFraction
from .base import MODELS, Model


@MODELS.register("lstm")
class LSTMClassifier(Model):
    class Settings(Model.Settings, EmbeddingSettings):
        hidden_size: Annotated[int, Field(gt=0, le=2048)]
        layers: Annotated[int, Field(gt=0, le=8)]
        bidirectional: bool
        pooling: Literal["last", "max", "mean"]
        dropout: UnitFraction

    takes = frozenset({"sequences"})
    pads = False
    static_shapes = True
    batch_values = 50_000

    def __init__(self, settings: Settings, inputs: int, classes: int) -> None:
        super().__init__(settings, inputs, classes)
        shape = settings.hidden_size, settings.layers, settings.bidirectional
        self.embedding = WordEmbedding(inputs, settings)
        self.lstm = LSTM(settings.embedding_dim, *shape, settings.dropout)
        self.dropout = nn.Dropout(settings.dropout)
        self.output = nn.Linear(self.lstm.output_size, classes)

    def forward(self, batch: Sequences) -> Tensor:
        states = self.lstm(self.embedding(batch))  # (tokens, output_size)
        match self.settings.pooling:
            case "max":
                pooled = max_pool(states, batch)
            case "mean":
                pooled = mean_pool(states, batch)
            case "last":
                pooled = last_pool(states, batch, self.settings.bidirectional)
        return self.output(self.dropout(pooled))

    def floats_needed(self, sizes: np.ndarray) -> np.ndarray:
        floats_per_token = 6 * self.lstm.output_size
        return (sizes + 1) * (2 * self.settings.embedding_dim + floats_per_token)
