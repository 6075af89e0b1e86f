"""Gradient steps on a stage's losses."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from ..errors import SentlabError
from ..models.base import Model
from ..models.components import resolve_component
from ..models.stages import Losses, Stage
from ..nn.devices import autocast_bfloat16
from ..nn.row_usage import UsedRows
from .gradients import clip_gradients, compute_gradient_norm
from .optimizers import Optimizer
from .torch_optimizers import TorchOptimizers
from .training_step import TrainingStep
from .weights import clone_state, copy_state, get_buffers


class MicroBatch(NamedTuple):
    batch: object
    labels: Tensor | None
    fraction: float  # its fraction of the optimizer step's texts


class StepOutputs(NamedTuple):
    losses: Losses  # detached, the main one first
    logged_values: Losses  # those without a gradient, which are excluded from the loss
    gradient_norm: Tensor | None


def split_losses(result: Tensor | Losses) -> tuple[Losses, Losses]:
    """Separate the losses in `result` from the values that have no gradient."""
    losses: Losses = {}
    logged_values: Losses = {}
    for name, value in (result if isinstance(result, dict) else {"main": result}).items():
        if isinstance(value, Real):
            value = torch.tensor(value)
        if not isinstance(value, Tensor) or value.ndim:
            actual = (
                f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else repr(value)[:40]
            )
            raise SentlabError(f"The loss {name!r} must be a scalar tensor, not {actual}.")
        (losses if value.requires_grad else logged_values)[name] = value
    if not losses:
        raise SentlabError(
            "The loss depends on no parameter that requires a gradient. Check for detach(), "
            "item(), numpy(), no_grad() or requires_grad=False."
        )
    return losses, logged_values


def sum_losses(result: Tensor | Losses) -> Tensor:
    main_loss, *auxiliary_losses = split_losses(result)[0].values()
    return sum(auxiliary_losses, main_loss)


class StepRunner:
    """Runs `trainer.method` on a step's micro-batches, and then the optimizer."""

    optimizer_type: type[Optimizer] = Optimizer

    def __init__(
        self, model: Model, stage: Stage, total_steps: int, sample_batches: list[np.ndarray]
    ) -> None:
        """Run `sample_batches` to measure the initial loss and to initialize lazy modules."""
        assert stage.loss, "a stage needs `loss` or `learn`"
        self.model = model
        self.stage = stage
        self.device = model.device
        self._loss_function: Callable[..., Any] = stage.loss
        initial_buffers = clone_state(get_buffers(model))
        model.train()
        self.initial_loss = self.compute_mean_loss(sample_batches)
        copy_state(get_buffers(model), initial_buffers)
        if not math.isfinite(self.initial_loss):
            raise SentlabError(
                f"The loss is {self.initial_loss} before any training. Check for a division by "
                "a length of 0, a fully masked softmax, or non-finite features."
            )
        scales = stage.parameters or dict.fromkeys(model.parameters(), 1.0)
        scales = {weight: scale for weight, scale in scales.items() if not is_lazy(weight)}
        self.weights = list(scales)
        self.optimizer = self._build_optimizer(scales, total_steps)
        self._get_unlabeled_features = cache(stage.unlabeled)
        self._method_component = resolve_component(stage.schedule, "method")
        self.method: TrainingStep = self._method_component.instantiate()
        self.method.model = model
        self.method.parameters = [weight for weight in self.weights if weight.requires_grad]
        self.method.compute_losses = self._loss_function
        self.method.backward = self._backward
        self.method.next_unlabeled_batch = self._draw_unlabeled_batch

    def _build_optimizer(
        self, lr_scales: dict[nn.Parameter, float], total_steps: int
    ) -> Optimizer | TorchOptimizers:
        schedule = self.stage.schedule
        if (
            self.stage.optimizers
            and (model_optimizers := self.stage.optimizers(schedule, total_steps)) is not None
        ):
            return TorchOptimizers.from_model(model_optimizers, schedule, total_steps)
        component = resolve_component(schedule, "optimizer")
        if component.factory is not Optimizer:
            return TorchOptimizers.from_component(component, lr_scales, schedule, total_steps)
        if component.arguments:
            raise component.make_error(
                f"it takes no arguments, but got {', '.join(component.arguments)}. "
                "Set the trainer's own options, such as trainer.weight_decay"
            )
        schedule = schedule.model_copy(update={"optimizer": component.name})
        return self.optimizer_type(lr_scales, schedule, total_steps)

    def select_rows(self, rows: np.ndarray) -> tuple[object, Tensor | None]:
        """Return the batch and the labels of `rows`, on the host."""
        examples = self.stage.train
        labels = None if examples.labels is None else torch.from_numpy(examples.labels[rows])
        return examples.inputs.take(rows), labels

    def move_examples(self, batch: object, labels: Tensor | None) -> tuple[object, Tensor | None]:
        return self.model.move_batch(batch), None if labels is None else labels.to(self.device)

    def load_micro_batches(self, rows: np.ndarray) -> list[MicroBatch]:
        """Split a step's `rows` into batches of at most `batch_size`, on the model's device."""
        schedule = self.stage.schedule
        micro_batch_count = min(
            schedule.accumulate_grad_batches, math.ceil(len(rows) / schedule.batch_size)
        )
        return [
            MicroBatch(
                *self.move_examples(*self.select_rows(micro_batch_rows)),
                len(micro_batch_rows) / len(rows),
            )
            for micro_batch_rows in (
                np.array_split(rows, micro_batch_count) if micro_batch_count > 1 else [rows]
            )
        ]

    def _draw_unlabeled_batch(self) -> object | None:
        """Sample from NumPy's global RNG, which is seeded per epoch, for reproducible resumes."""
        if (inputs := self._get_unlabeled_features()) is None:
            return None
        rows = np.random.randint(len(inputs), size=self.stage.schedule.batch_size)
        return self.model.move_batch(inputs.take(rows))

    def compute_mean_loss(self, steps: list[np.ndarray]) -> float:
        """Return the mean main loss without a step. A loss may itself need gradients."""
        total_loss = 0.0
        for rows in steps:
            for batch, labels, fraction in self.load_micro_batches(rows):
                with self._make_autocast_context():
                    losses, _ = split_losses(self._loss_function(batch, labels))
                total_loss += fraction * next(iter(losses.values())).item()
        self.model.zero_grad()
        return total_loss / len(steps)

    def prepare_step(self, rows: np.ndarray) -> list[MicroBatch]:
        """Do the part of a step that depends on Python state: the schedule and the batches."""
        self.optimizer.advance_schedule()
        return self.load_micro_batches(rows)

    def step(self, micro_batches: list[MicroBatch], compute_norm: bool = True) -> StepOutputs:
        """Update the weights from the result of `prepare_step`, and keep their gradients."""
        outputs: tuple[Losses, Losses] = {}, {}
        gradients: dict[nn.Parameter, Tensor] = {}
        with self._make_autocast_context(), self._track_used_rows() as used_rows:
            for batch, labels, fraction in micro_batches:
                self.zero_grad()  # a method such as SAM must see only its own batch's gradients
                result = self.method.training_step(batch, labels)
                for totals, values in zip(outputs, self._check_step_result(result), strict=True):
                    for name, value in values.items():
                        _accumulate_weighted(totals, name, value.detach().float(), fraction)
                for weight in self.weights if fraction < 1 else ():
                    if weight.grad is not None:
                        _accumulate_weighted(gradients, weight, weight.grad, fraction)
        for weight, gradient in gradients.items():
            weight.grad = gradient
        norm: Tensor | None
        if max_norm := self.stage.schedule.clip:
            norm = clip_gradients(self.weights, max_norm)
        else:
            norm = compute_gradient_norm(self.weights) if compute_norm else None
        self.optimizer.apply_gradients(used_rows)
        return StepOutputs(*outputs, norm)

    def zero_grad(self) -> None:
        self.optimizer.zero_grad()
        for weight in self.weights:  # including those outside every optimizer
            weight.grad = None

    def _check_step_result(self, result: Tensor | Losses | None) -> tuple[Losses, Losses]:
        if result is None:
            raise self._method_component.make_error("training_step must return the losses")
        losses = split_losses(result)
        if type(self.method) is not TrainingStep and all(
            weight.grad is None for weight in self.weights
        ):
            raise self._method_component.make_error(
                "training_step left no gradient. Call self.backward(losses)"
            )
        return losses

    def _backward(self, losses: Tensor | Losses) -> None:
        total_loss = sum_losses(losses)
        is_mixed_precision = self.stage.schedule.precision == "bfloat16"
        with (
            torch.autocast(self.device.type, enabled=False) if is_mixed_precision else nullcontext()
        ):
            total_loss.backward()

    def _make_autocast_context(self) -> AbstractContextManager[object]:
        return autocast_bfloat16(self.device, self.stage.schedule.precision == "bfloat16")

    def _track_used_rows(self) -> AbstractContextManager[UsedRows]:
        return nullcontext({})


def _accumulate_weighted[Key](
    totals: dict[Key, Tensor], key: Key, value: Tensor, fraction: float
) -> None:
    value = value if fraction == 1 else value * fraction
    if key in totals:  # PyTorch adds a sparse tensor to a dense one, but not the reverse
        value = totals[key] + value if value.is_sparse else value + totals[key]
    totals[key] = value
