"""Adam, AdamW, SGD and RMSprop, for dense and sparse gradients."""

import math
from collections.abc import Iterator
from types import EllipsisType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..kernels import adam
from ..kernels.runtime import parallel_for
from ..models.components import OPTIMIZERS
from ..nn.dispatch import as_array, can_use_kernels
from ..nn.row_usage import UsedRows
from ..settings import Schedule
from ..utils.threads import get_thread_count
from .gradients import coalesce_gradient
from .schedulers import compute_lr_factor, has_custom_scheduler
from .torch_optimizers import TorchOptimizers

_MIN_PARALLEL_ELEMENTS = 100_000  # smaller gradients are updated on one thread


class _DummyOptimizer(torch.optim.Optimizer):
    def __init__(self, lr: float) -> None:
        super().__init__([torch.zeros(())], {"lr": lr})

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        pass


@OPTIMIZERS.register("adam", "adamw", "rmsprop", "sgd")
class Optimizer:
    """Update weights. A `torch.optim.Optimizer` would take a second to import the compiler."""

    def __init__(
        self, parameters: dict[nn.Parameter, float], schedule: Schedule, total_steps: int = 0
    ) -> None:
        """`parameters` maps to multipliers of `schedule.lr`, which decays over `total_steps`."""
        self.peak_lrs = {weight: schedule.lr * scale for weight, scale in parameters.items()}
        self.moments: dict[int, Tensor] = {}  # by parameter index, allocated lazily
        self.schedule = schedule
        self.total_steps = total_steps
        self.steps = 0
        self.lr_factor = 1.0  # of the latest step
        self._scheduler_adapter = None
        if has_custom_scheduler(schedule):  # it steps a dummy optimizer that holds only `lr`
            self._scheduler_adapter = TorchOptimizers(
                [_DummyOptimizer(schedule.lr)], [], schedule, total_steps
            )

    @property
    def lr(self) -> float:
        return self.schedule.lr * self.lr_factor

    def step(self) -> None:
        """Apply the gradients, and clear them."""
        self.advance_schedule()
        self.apply_gradients({})
        self.zero_grad()

    def zero_grad(self) -> None:
        for weight in self.peak_lrs:
            weight.grad = None

    def advance_schedule(self) -> None:
        """Advance the learning rate schedule to the next step."""
        self.steps += 1
        self.lr_factor = compute_lr_factor(self.schedule, self.steps, self.total_steps)
        if self._scheduler_adapter:
            self._scheduler_adapter.advance_schedule()
            self.lr_factor = self._scheduler_adapter.lr / self.schedule.lr
            self._scheduler_adapter.apply_gradients({})

    @torch.no_grad()
    def apply_gradients(self, used_rows: UsedRows) -> None:
        """Apply the gradients. A sparse one has row indices, so `used_rows` is ignored."""
        for weight, peak_lr, moments in self.iterate_parameters():
            self.update_parameter(weight, moments, peak_lr * self.lr_factor)

    def iterate_parameters(self) -> Iterator[tuple[nn.Parameter, float, Tensor]]:
        """Yield each parameter that has a gradient, its peak learning rate and its moments."""
        for index, (weight, peak_lr) in enumerate(self.peak_lrs.items()):
            if weight.grad is not None:
                if index not in self.moments:
                    values = torch.view_as_real(weight) if weight.is_complex() else weight
                    self.moments[index] = values.new_zeros(2, *values.shape)
                yield weight, peak_lr, self.moments[index]

    def update_parameter(self, parameter: Tensor, moments: Tensor, lr: float | Tensor) -> None:
        assert parameter.grad is not None
        weight, gradient = parameter.detach(), parameter.grad
        if weight.is_complex():
            weight, gradient = map(torch.view_as_real, (weight, gradient.resolve_conj()))
        optimizer_name, weight_decay = self.schedule.optimizer, self.schedule.weight_decay
        if weight_decay and optimizer_name == "adamw":
            weight.mul_(1 - lr * weight_decay)
        elif weight_decay:
            gradient = (weight * weight_decay).add_(gradient)
        if optimizer_name in ("adam", "adamw"):
            use_kernel = can_use_kernels(weight) and weight.is_contiguous() and weight.ndim
            update = step_adam_kernel if use_kernel else step_adam_pytorch
            betas = self.schedule.adam_beta1, self.schedule.adam_beta2
            epsilon = self.schedule.adam_epsilon
            if not self.schedule.sparse_adam:  # Adam adds epsilon after the bias correction
                gradient = gradient.to_dense()
                epsilon *= math.sqrt(1 - betas[1] ** self.steps)
            update(weight, moments, gradient, float(lr), self.steps, *betas, epsilon)
            return
        if optimizer_name == "rmsprop":
            gradient = gradient.to_dense()
            exp_avg_sq = moments[1].lerp_(gradient.square(), 1 - self.schedule.rmsprop_alpha)
            gradient = gradient / (exp_avg_sq.sqrt() + self.schedule.rmsprop_epsilon)
        if self.schedule.momentum:
            gradient = moments[0].mul_(self.schedule.momentum).add_(gradient)
        if isinstance(lr, Tensor):  # `alpha` would synchronize with the device
            weight.sub_(gradient * lr)
        else:
            weight.sub_(gradient, alpha=lr)

    def end_epoch(self, loss: float, score: float) -> None:
        """Pass an epoch's validation `loss` and `score` to a custom scheduler."""
        if self._scheduler_adapter:
            self._scheduler_adapter.end_epoch(loss, score)

    def state_dict(self) -> dict[str, Any]:
        scheduler = self._scheduler_adapter and self._scheduler_adapter.state_dict()
        return {"steps": self.steps, "moments": self.moments, "scheduler": scheduler}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        weights = list(self.peak_lrs)
        self.steps = state["steps"]
        self.moments = {
            index: saved_moments.to(weights[index].device)
            for index, saved_moments in state["moments"].items()
        }
        if self._scheduler_adapter:
            self._scheduler_adapter.load_state_dict(state["scheduler"])


def step_adam_kernel(
    weight: Tensor,
    moments: Tensor,
    gradient: Tensor,
    lr: float,
    step: int,
    beta1: float,
    beta2: float,
    epsilon: float,
) -> None:
    """Apply `torch.optim.SparseAdam`'s rule, to sparse and dense gradients alike."""
    dim = weight.shape[-1]
    gradient = coalesce_gradient(gradient)
    if gradient.is_sparse:
        rows, values = gradient._indices().numpy()[0], as_array(gradient._values())
    else:
        values = as_array(gradient).reshape(-1, dim)
        rows = np.arange(len(values))
    exp_avg, exp_avg_sq = moments.numpy().reshape(2, -1, dim)
    thread_count = get_thread_count() if values.size > _MIN_PARALLEL_ELEMENTS else 1
    matrix = weight.numpy().reshape(-1, dim)
    arrays = matrix, exp_avg, exp_avg_sq, rows, values
    parallel_for(adam.update_rows, thread_count, *arrays, lr, step, beta1, beta2, epsilon)


def step_adam_pytorch(
    weight: Tensor,
    moments: Tensor,
    gradient: Tensor,
    lr: float,
    step: int,
    beta1: float,
    beta2: float,
    epsilon: float,
) -> None:
    rows: Tensor | EllipsisType = ...
    gradient = coalesce_gradient(gradient)
    if gradient.is_sparse:
        rows, gradient = gradient._indices()[0], gradient._values()
    moments[0, rows] = exp_avg = moments[0, rows].lerp(gradient, 1 - beta1)
    moments[1, rows] = exp_avg_sq = moments[1, rows].lerp(gradient.square(), 1 - beta2)
    step_size = lr * (1 - beta2**step) ** 0.5 / (1 - beta1**step)
    weight[rows] -= step_size * exp_avg / (exp_avg_sq.sqrt() + epsilon)
