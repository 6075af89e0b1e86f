"""The built-in losses, and the criterion that applies any loss with smoothing and class weights."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from .components import LOSSES, Component, check_signature, resolve_component
from .stages import Task

# PyTorch's other losses compare two tensors of the same shape.
_TORCH_CLASS_INDEX_LOSSES = (nn.CrossEntropyLoss, nn.NLLLoss, nn.MultiMarginLoss)
_TORCH_LOG_PROBABILITY_LOSSES = (nn.NLLLoss, nn.KLDivLoss)


class SoftTargetLoss(nn.Module):
    """Maps logits and target probabilities, both (texts, classes), to terms of that shape."""


@LOSSES.register("cross_entropy")
class CrossEntropyLoss(SoftTargetLoss):
    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        return logits.log_softmax(1) * -targets


@LOSSES.register("focal")
class FocalLoss(SoftTargetLoss):
    """Cross entropy that down-weights well-classified texts (Lin et al. 2017)."""

    def __init__(self, gamma: float) -> None:
        super().__init__()
        self.gamma = gamma

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        log_probabilities = logits.log_softmax(1)
        errors = (-log_probabilities.expm1()).clamp(min=1e-12)  # gamma < 1 has no gradient at 0
        return errors**self.gamma * log_probabilities * -targets


@LOSSES.register("squared_error")
class SquaredErrorLoss(SoftTargetLoss):
    """The squared error of sigmoid outputs, as in the BPNN's source."""

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        return (logits.sigmoid() - targets).square() / (2 * logits.shape[1])


@LOSSES.register("exponential")
class ExponentialLoss(SoftTargetLoss):
    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        terms = targets * _compute_bounded_exp(-logits) + (1 - targets) * _compute_bounded_exp(
            logits
        )
        return terms / logits.shape[1]


def _compute_bounded_exp(x: Tensor) -> Tensor:
    """Continue `exp` linearly above 2, to bound the gradient of a confident misclassification."""
    return x.clamp(max=2).exp() * (1 + (x - 2).relu())


def build_smoothed_targets(class_count: int, smoothing: float) -> Tensor:
    """Return the label-smoothed target distribution of each class, (classes, classes)."""
    return torch.eye(class_count) * (1 - smoothing) + smoothing / class_count


def build_neighbor_targets(
    class_values: Sequence[float] | None, class_count: int, fraction: float
) -> Tensor:
    """Move `fraction` of each class's target to each adjacent class, if the classes are ordinal.

    A four-star review is then nearer to five stars than to one. Binary targets are unchanged.
    """
    if class_values is None or class_count < 3:
        return torch.eye(class_count)
    ranks = torch.tensor(class_values).argsort().argsort()
    neighbor_mass = ((ranks[:, None] - ranks).abs() == 1) * fraction
    return neighbor_mass + torch.diag(1 - neighbor_mass.sum(1))


def _build_loss(component: Component) -> Callable[[Tensor, Tensor], Tensor]:
    if not inspect.isclass(component.factory):
        loss = partial(component.factory, **component.arguments)
        check_signature(component.factory, "logits", "labels", **component.arguments)
        return loss
    tensors = {
        name: torch.tensor(value, dtype=torch.float32)
        for name, value in component.arguments.items()
        if name in ("weight", "pos_weight") and isinstance(value, list)
    }
    loss = replace(component, arguments={**component.arguments, **tensors}).instantiate(
        reduction="none"
    )
    if not callable(loss):
        raise component.make_error("it needs a method forward(self, logits, labels)")
    check_signature(loss.forward if isinstance(loss, nn.Module) else loss, "logits", "labels")
    return loss


class Criterion(nn.Module):
    """The mean of `trainer.loss` over a batch, with label smoothing and class weights."""

    targets: Tensor
    class_weights: Tensor | None
    one_hot: Tensor

    def __init__(self, task: Task, check_logits: Callable[[Tensor, int], None]) -> None:
        super().__init__()
        schedule = task.schedule
        class_count = len(task.weights_by_class())
        self.check_logits = check_logits
        self.component = resolve_component(schedule, "loss")
        self.loss = _build_loss(self.component)
        self.is_mixed_precision = schedule.precision == "bfloat16"
        neighbor_targets = build_neighbor_targets(
            task.class_values, class_count, schedule.neighbor_smoothing
        )
        self.targets = nn.Buffer(
            neighbor_targets @ build_smoothed_targets(class_count, schedule.label_smoothing)
        )
        self.one_hot = nn.Buffer(torch.eye(class_count))
        self.is_smoothed = not self.targets.equal(self.one_hot)
        weights = task.class_weights
        self.class_weights = None if weights is None else nn.Buffer(torch.tensor(weights).float())
        self.has_uniform_weights = weights is None and neighbor_targets.equal(self.one_hot)

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return the mean loss of `logits` (texts, classes) for hard or soft `labels`."""
        self.check_logits(logits, len(labels))
        with (
            torch.autocast(logits.device.type, enabled=False)
            if self.is_mixed_precision
            else nullcontext()
        ):
            logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
            probabilities = labels if labels.ndim == 2 else self.one_hot.index_select(0, labels)
            terms = self._compute_loss_terms(logits, labels, probabilities @ self.targets)
            if self.class_weights is not None:
                terms = terms * (probabilities @ self.class_weights[:, None])
        return terms.sum() / len(labels)

    def _compute_loss_terms(self, logits: Tensor, labels: Tensor, targets: Tensor) -> Tensor:
        loss = self.loss
        if isinstance(loss, _TORCH_LOG_PROBABILITY_LOSSES):
            logits = logits.log_softmax(1)
        is_from_torch = type(loss).__module__.startswith("torch.")
        if isinstance(loss, SoftTargetLoss) or (
            is_from_torch and not isinstance(loss, _TORCH_CLASS_INDEX_LOSSES)
        ):
            return loss(logits, targets).view(len(logits), -1)
        # A loss of class indices gets its expectation under `targets`, by rotating the indices.
        has_soft_labels = labels.ndim == 2
        class_count = logits.shape[1]
        indices = labels.argmax(1) if has_soft_labels else labels.long()
        terms = []
        for shift in range(class_count if has_soft_labels or self.is_smoothed else 1):
            shifted_indices = (indices + shift) % class_count
            values = self._check_loss_values(
                loss(logits, shifted_indices), len(labels), has_soft_labels
            )
            terms.append(values * targets.gather(1, shifted_indices[:, None])[:, 0])
        return torch.stack(terms, 1)

    def _check_loss_values(self, values: object, text_count: int, has_soft_labels: bool) -> Tensor:
        if not (isinstance(values, Tensor) and values.shape in ((), (text_count,))):
            actual = f"shape {tuple(values.shape)}" if isinstance(values, Tensor) else repr(values)
            raise self.component.make_error(
                f"it must return a tensor of shape (texts,) or a scalar tensor, not {actual}"
            )
        if not values.ndim and (has_soft_labels or not self.has_uniform_weights):
            raise self.component.make_error(
                "it returns one value for the batch, but trainer.class_weights, "
                "trainer.neighbor_smoothing and a teacher weight each text. Return one for each "
                'text, as reduction="none" does'
            )
        return values
