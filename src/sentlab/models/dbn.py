"""Deep belief networks: `dbn`, and `fsdbn`, which adds feature selection."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np
import torch
from torch import nn

from ..errors import SentlabError
from ..features.batches import Features, SparseRows, build_features
from ..settings import Count, PositiveFloat, Schedule, Section
from ..solvers.rbm import RBM
from .base import MODELS, Examples, Stage, Task
from .feed_forward import FeedForward


class PretrainingSettings(Section):
    epochs: Count
    batch_size: Count
    lr: PositiveFloat
    gibbs_steps: Count
    texts: Literal["all", "unlabeled"]
    init_std: PositiveFloat = 0.01


@MODELS.register("dbn", "fsdbn")
class DeepBeliefNetwork(FeedForward):
    class Settings(FeedForward.Settings):
        activation: Literal["sigmoid"] = "sigmoid"
        scale_inputs: Literal[False] = False
        init_range: None = None
        rbm: PretrainingSettings
        pretrained_lr_scale: PositiveFloat

    takes = frozenset({"sparse"})
    reads_unlabeled = True
    static_shapes = True

    def _build_pretraining_stage(
        self,
        name: str,
        rows: Features,
        parameters: list[nn.Parameter],
        train_batches: Callable[[list[np.ndarray]], float],
    ) -> Stage:
        schedule = Schedule(**self.settings.rbm.model_dump(include={"epochs", "batch_size", "lr"}))
        lr_scales = dict.fromkeys(parameters, 1.0)
        loss_name = "reconstruction_error"
        return Stage(
            name,
            Examples(rows),
            schedule,
            None,
            lr_scales,
            train_batches,
            loss_name=loss_name,
            resumable=True,
        )

    def pretrain_top_layers(self, rows: Features) -> Iterator[Stage]:
        """Yield the stages of any layers above the RBMs."""
        return iter(())

    def stages(self, task: Task) -> Iterator[Stage]:
        settings = self.settings.rbm
        features = task.pretraining_inputs(labeled=settings.texts == "all")
        if not len(features):
            raise SentlabError(
                "model.rbm.texts=unlabeled, but there is no unlabelled text. Use "
                "model.rbm.texts=all, protocol=semi_supervised or data.unlabeled_path."
            )

        def take_probabilities(indices: np.ndarray) -> SparseRows:
            batch = features.take(indices)
            return replace(batch, values=batch.values.clamp(0, 1))

        rows = build_features(features.sizes(), take_probabilities)
        layers = list(zip(self.weights, self.biases, strict=True))[:-1]
        for layer_number, (weight, bias) in enumerate(layers, 1):
            rbm = RBM(rows, len(weight), len(bias), settings.init_std)
            train_batches = partial(
                rbm.train_batches, learning_rate=settings.lr, gibbs_steps=settings.gibbs_steps
            )
            yield self._build_pretraining_stage(
                f"rbm{layer_number}", rows, rbm.parameters(), train_batches
            )
            weight.data.copy_(torch.from_numpy(rbm.weight))
            bias.data.copy_(torch.from_numpy(rbm.hidden_bias))
            rows = rbm.compute_hidden_probabilities()
        yield from self.pretrain_top_layers(rows)
        pretrained_parameters = [parameter for layer in layers for parameter in layer]
        yield self.supervised(
            task, dict.fromkeys(pretrained_parameters, self.settings.pretrained_lr_scale)
        )
