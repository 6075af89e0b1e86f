"""The CNN of Kim (2014): convolutions of several widths, 1-max pooling, dropout, a dense layer."""

from typing import Annotated

from pydantic import Field
from torch import Tensor, nn

from ..features.batches import Sequences
from ..nn import EmbeddingSettings, PooledConvolution, WordEmbedding
from ..settings import OneOrMore, UnitFraction
from .base import MODELS, Model


@MODELS.register("text_cnn")
class TextCNN(Model):
    class Settings(Model.Settings, EmbeddingSettings):
        filters: Annotated[int, Field(gt=0, le=4096)]
        kernel_sizes: OneOrMore[Annotated[int, Field(gt=0, le=100)]]
        dropout: UnitFraction

    takes = frozenset({"sequences"})
    pads = False
    static_shapes = True

    def __init__(self, settings: Settings, inputs: int, classes: int) -> None:
        super().__init__(settings, inputs, classes)
        dim = settings.embedding_dim
        self.embedding = WordEmbedding(inputs, settings)
        self.convolution = PooledConvolution(dim, settings.filters, settings.kernel_sizes)
        self.dropout = nn.Dropout(settings.dropout)
        self.output = nn.Linear(self.convolution.output_size, classes)

    def forward(self, batch: Sequences) -> Tensor:
        pooled = self.convolution(self.embedding(batch))  # (texts, widths * filters)
        return self.output(self.dropout(pooled.relu()))
