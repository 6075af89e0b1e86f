"""The hybrid DBN of Zhou, Chen & Wang (2014): RBMs, then a convolutional RBM over their units."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from ..features.batches import Features, Rows
from ..settings import Count
from ..solvers.rbm import ConvolutionalRBM, convolve_units
from .base import MODELS, Stage
from .dbn import DeepBeliefNetwork


@MODELS.register("hdbn")
class HybridDBN(DeepBeliefNetwork):
    class Settings(DeepBeliefNetwork.Settings):
        groups: Annotated[int, Field(gt=0, le=256)]
        kernel_size: Count

        @model_validator(mode="after")
        def _check_kernel_size(self) -> Self:
            if self.kernel_size > self.hidden_size[-1]:
                raise ValueError(
                    f"model.kernel_size={self.kernel_size} must not exceed the last value of "
                    f"model.hidden_size, {self.hidden_size[-1]}"
                )
            return self

    static_shapes = True

    def __init__(self, settings: Settings, inputs: int, classes: int) -> None:
        super().__init__(settings, inputs, classes)
        self.filters = nn.Parameter(torch.zeros(settings.kernel_size, settings.groups))
        self.filter_bias = nn.Parameter(torch.zeros(settings.groups))
        position_count = settings.hidden_size[-1] - settings.kernel_size + 1
        self.weights[len(self.weights) - 1] = torch.zeros(position_count * settings.groups, classes)

    def compute_hidden_states(self, batch: Rows) -> Tensor:
        return convolve_units(
            super().compute_hidden_states(batch), self.filters, self.filter_bias
        ).flatten(1)

    def floats_needed(self, sizes: np.ndarray) -> np.ndarray:
        window_float_count = self.settings.hidden_size[-1] * self.settings.kernel_size
        return super().floats_needed(sizes) + window_float_count

    def pretrain_top_layers(self, rows: Features) -> Iterator[Stage]:
        rbm = ConvolutionalRBM(*self.filters.shape)
        step = partial(
            rbm.step, learning_rate=self.settings.rbm.lr, gibbs_steps=self.settings.rbm.gibbs_steps
        )

        def train_batches(batches: list[np.ndarray]) -> float:
            return sum(
                step(rows.take(indices).values.view(len(indices), -1)) for indices in batches
            )

        parameters = [rbm.filters, rbm.hidden_bias, rbm.visible_bias]
        yield self._build_pretraining_stage("convolutional_rbm", rows, parameters, train_batches)
        self.filters.data.copy_(rbm.filters)
        self.filter_bias.data.copy_(rbm.hidden_bias)
