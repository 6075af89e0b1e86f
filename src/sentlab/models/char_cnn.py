"""The character CNN of Zhang, Zhao & LeCun (2015): six convolutions and three dense layers.

The input is a fixed-length frame of characters. Past a text's end, all columns of the last feature
map are equal, so that column is computed once, and the texts are concatenated into one sequence.
"""

import math
from collections.abc import Iterator
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from ..features.batches import Sequences
from ..nn.padding import PaddedSequences
from ..settings import PositiveFloat, UnitFraction
from .base import MODELS, Model, Stage, Task

KERNEL_SIZE = 7  # of the first convolution
POOL_SIZE = 3
# The receptive field of n columns of the last feature map is 27 * n + 96 characters.
STRIDE, RECEPTIVE_FIELD_OVERLAP = 27, 96
_PADDING_COLUMNS = math.ceil(RECEPTIVE_FIELD_OVERLAP / STRIDE)


def _build_identity_convolution(filters: int, kernel_size: int, noise_scale: float) -> nn.Conv2d:
    """Build a convolution initialized near the identity: random weights overfit small data sets."""
    layer = nn.Conv2d(filters, filters, (1, kernel_size))
    layer.weight.data.mul_(noise_scale).add_(nn.init.dirac_(torch.empty_like(layer.weight)))
    return layer


@MODELS.register("char_cnn")
class CharCNN(Model):
    class Settings(Model.Settings):
        length: Annotated[int, Field(ge=STRIDE + RECEPTIVE_FIELD_OVERLAP, le=100_000)]
        filters: Annotated[int, Field(gt=0, le=4096)]
        hidden_size: Annotated[int, Field(gt=0, le=8192)]
        dropout: UnitFraction
        upper_lr_scale: PositiveFloat
        init_std: PositiveFloat = 0.05
        upper_init_scale: PositiveFloat = 0.2

    takes = frozenset({"sequences"})
    pads = False
    static_shapes = True
    batch_values = 100_000

    def __init__(self, settings: Settings, inputs: int, classes: int) -> None:
        super().__init__(settings, inputs, classes)
        filters, hidden_size = settings.filters, settings.hidden_size
        self.column_count = (settings.length - RECEPTIVE_FIELD_OVERLAP) // STRIDE
        # A convolution over one-hot characters is a sum of table rows, one for each position.
        self.table = nn.Parameter(torch.randn(inputs * KERNEL_SIZE, filters) * settings.init_std)
        self.bias = nn.Parameter(torch.zeros(filters))
        layers: list[nn.Module] = [nn.MaxPool2d((1, POOL_SIZE)), nn.ReLU()]
        for kernel_size, has_pooling in ((7, True), (3, False), (3, False), (3, False), (3, True)):
            pooling = [nn.MaxPool2d((1, POOL_SIZE))] * has_pooling
            layers += [
                _build_identity_convolution(filters, kernel_size, settings.upper_init_scale),
                *pooling,
                nn.ReLU(),
            ]
        self.convolutions = nn.Sequential(*layers)
        first_layer = nn.Linear(self.column_count * filters, hidden_size)
        column_weight = torch.randn(hidden_size, filters) * (filters * self.column_count) ** -0.5
        first_layer.weight.data = column_weight.repeat(1, self.column_count)
        self.dense = nn.Sequential(
            *(first_layer, nn.ReLU(), nn.Dropout(settings.dropout)),
            *(nn.Linear(hidden_size, hidden_size), nn.ReLU(), nn.Dropout(settings.dropout)),
            nn.Linear(hidden_size, classes),
        )

    def forward(self, batch: Sequences) -> Tensor:
        if isinstance(batch, PaddedSequences):  # below, tensor sizes depend on the lengths
            return self._forward_padded(batch.padded()[0])
        column_counts = (-(-batch.offsets.diff() // STRIDE)).clamp(max=self.column_count)
        # The last offset is that of the shared padding column.
        column_offsets = F.pad((column_counts + _PADDING_COLUMNS).cumsum(0), (1, 0))
        text_ids = batch.segment_ids()
        column_indices = torch.arange(self.column_count, device=column_counts.device)
        positions = torch.arange(len(text_ids), device=text_ids.device) - batch.offsets[text_ids]
        frame_mask = positions < self.column_count * STRIDE + RECEPTIVE_FIELD_OVERLAP
        # Round the length up, since PyTorch builds a convolution plan for each distinct shape.
        packed_length = (
            math.ceil((int(column_offsets[-1]) + 1 + _PADDING_COLUMNS) / 32) * 32 * STRIDE
        )
        ids = text_ids.new_zeros(packed_length)
        ids[(column_offsets[text_ids] * STRIDE + positions)[frame_mask]] = batch.ids[
            frame_mask
        ].long()

        windows = ids.unfold(0, KERNEL_SIZE, 1)
        rows = windows * KERNEL_SIZE + torch.arange(KERNEL_SIZE, device=ids.device)
        known_mask = windows > 0  # padding and unknown characters are all zeros
        bag_offsets = F.pad(known_mask.sum(1).cumsum(0), (1, 0))[:-1]
        first_output = (
            F.embedding_bag(rows[known_mask], self.table, bag_offsets, mode="sum") + self.bias
        )
        feature_maps = self.convolutions(first_output[None, None].permute(0, 3, 1, 2))[0, :, 0].T
        columns = torch.where(
            column_indices < column_counts[:, None],
            column_offsets[:-1, None] + column_indices,
            column_offsets[-1],
        )
        return self.dense(F.embedding(columns, feature_maps).flatten(1))

    def _forward_padded(self, ids: Tensor) -> Tensor:
        """Compute the same logits from zero-padded `ids` (texts, positions), at a static width."""
        width = self.column_count * STRIDE + RECEPTIVE_FIELD_OVERLAP
        frame = F.pad(ids, (0, width)).index_select(1, torch.arange(width, device=ids.device))
        table = F.pad(self.table.unflatten(0, (-1, KERNEL_SIZE))[1:], (0, 0, 0, 0, 1, 0))
        first_output: Tensor = self.bias
        for offset, shifted_ids in enumerate(frame.unfold(1, KERNEL_SIZE, 1).unbind(2)):
            first_output = first_output + F.embedding(shifted_ids, table[:, offset])
        return self.dense(self.convolutions(first_output.mT[:, :, None])[:, :, 0].mT.flatten(1))

    def floats_needed(self, sizes: np.ndarray) -> np.ndarray:
        positions = np.minimum(sizes, self.settings.length) + (1 + _PADDING_COLUMNS) * STRIDE
        return (
            2 * positions + self.column_count
        ) * self.settings.filters + self.settings.hidden_size

    def stages(self, task: Task) -> Iterator[Stage]:
        upper_parameters = [*self.convolutions.parameters(), *self.dense.parameters()]
        yield self.supervised(task, dict.fromkeys(upper_parameters, self.settings.upper_lr_scale))
