"""Feed-forward networks on any vector featurizer: `bpnn` and `mlp`."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from ..features.batches import Rows
from ..nn import rows_times
from ..nn.scaling import FeatureScaler
from ..settings import OneOrMore, PositiveFloat, UnitFraction
from .base import MODELS, Model, Stage, Task

LayerSizes = OneOrMore[Annotated[int, Field(gt=0, le=8192)]]


@MODELS.register("bpnn", "mlp")
class FeedForward(Model):
    class Settings(Model.Settings):
        hidden_size: LayerSizes
        activation: Literal["sigmoid", "relu", "tanh"]
        dropout: UnitFraction
        scale_inputs: bool
        init_range: PositiveFloat | None

    takes = frozenset({"sparse", "dense"})
    static_shapes = True

    def __init__(self, settings: Settings, inputs: int, classes: int) -> None:
        super().__init__(settings, inputs, classes)
        self.scaling = FeatureScaler(inputs)
        self.activation = getattr(torch, settings.activation)
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for fan_in, fan_out in pairwise([inputs, *settings.hidden_size, classes]):
            bound = settings.init_range or (6 / (fan_in + fan_out)) ** 0.5
            self.weights.append(torch.empty(fan_in, fan_out).uniform_(-bound, bound))
            self.biases.append(torch.zeros(fan_out))

    def _apply_activation(self, values: Tensor) -> Tensor:
        return nn.functional.dropout(self.activation(values), self.settings.dropout, self.training)

    def compute_hidden_states(self, batch: Rows) -> Tensor:
        (first_weight, bias), *hidden_layers, _ = zip(self.weights, self.biases, strict=True)
        values = self._apply_activation(rows_times(self.scaling(batch), first_weight) + bias)
        for weight, bias in hidden_layers:
            values = self._apply_activation(torch.addmm(bias, values, weight))
        return values

    def forward(self, batch: Rows) -> Tensor:
        return torch.addmm(self.biases[-1], self.compute_hidden_states(batch), self.weights[-1])

    def runs_on_kernels(self) -> bool:
        return True

    def floats_needed(self, sizes: np.ndarray) -> np.ndarray:
        return sizes + 2 * sum(map(len, list(self.weights)[1:]))

    def stages(self, task: Task) -> Iterator[Stage]:
        if self.settings.scale_inputs:
            self.scaling.fit(task.train.inputs)
        yield self.supervised(task)
