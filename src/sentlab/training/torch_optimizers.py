"""Wrap `torch.optim` optimizers and schedulers, from the config or from a model."""

import logging
from collections import defaultdict
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from ..errors import SentlabError
from ..models.components import Component
from ..nn.row_usage import UsedRows
from ..settings import Schedule
from ..utils.threads import use_threads
from .schedulers import build_scheduler

log = logging.getLogger(__name__)


def _flatten_nested(components: object) -> list[object]:
    if isinstance(components, list | tuple):
        return [component for item in components for component in _flatten_nested(item)]
    return [components]


class TorchOptimizers:
    """Optimizers with their schedulers, with the interface of the built-in `Optimizer`."""

    def __init__(
        self,
        optimizers: list[torch.optim.Optimizer],
        schedulers: list[LRScheduler],
        schedule: Schedule,
        total_steps: int,
    ) -> None:
        """Without `schedulers`, each optimizer gets the one that `schedule` describes."""
        self.optimizers = optimizers
        self.schedulers = schedulers
        self.lr = schedule.lr  # of the latest step, in the first group
        self.needs_sparse_gradients = any(
            isinstance(optimizer, torch.optim.SparseAdam) for optimizer in optimizers
        )
        self._dense_gradients: dict[Tensor, Tensor] = {}
        if schedule.scheduler or schedule.decay or schedule.warmup:
            if schedulers:
                raise SentlabError(
                    f"configure_optimizers returned {type(schedulers[0]).__name__}, which "
                    "conflicts with the trainer's schedule. Set trainer.decay=false "
                    "trainer.warmup=null trainer.scheduler=null."
                )
            self.schedulers = [
                build_scheduler(optimizer, schedule, total_steps) for optimizer in optimizers
            ]

    @classmethod
    def from_model(cls, result: object, schedule: Schedule, total_steps: int) -> Self:
        """Wrap the `result` of a model's `configure_optimizers`."""
        components = _flatten_nested(result)
        type_names = [type(component).__name__ for component in components]
        optimizers = [
            component for component in components if isinstance(component, torch.optim.Optimizer)
        ]
        schedulers = [component for component in components if isinstance(component, LRScheduler)]
        if not optimizers or len(optimizers) + len(schedulers) < len(components):
            raise SentlabError(
                "configure_optimizers must return a torch.optim optimizer, or a tuple of "
                f"optimizers and schedulers, not {type_names}."
            )
        log.info(
            "The model's own %s takes the place of trainer.optimizer.", " and ".join(type_names)
        )
        return cls(optimizers, schedulers, schedule, total_steps)

    @classmethod
    def from_component(
        cls,
        component: Component,
        lr_scales: dict[nn.Parameter, float],
        schedule: Schedule,
        total_steps: int,
    ) -> Self:
        """Build `trainer.optimizer`, with a parameter group for each value of `get_lr_scales`."""
        if "lr" in component.arguments:
            raise component.make_error(
                f"the argument lr={component.arguments['lr']} is not supported. Set trainer.lr"
            )
        for option in ("weight_decay", "momentum"):
            if getattr(schedule, option) and not component.has_parameter(option):
                raise component.make_error(f"it has no parameter {option}. Set trainer.{option}=0")
        weights_by_scale = defaultdict[float, list[Tensor]](list)
        for weight, scale in lr_scales.items():
            if weight.requires_grad:
                weights_by_scale[scale].append(weight)
        scales = sorted(weights_by_scale, key=lambda scale: scale != 1)  # the first group is logged
        optimizer = component.instantiate(
            [{"params": weights_by_scale[scale], "lr": schedule.lr * scale} for scale in scales],
            lr=schedule.lr,
            weight_decay=schedule.weight_decay,
            momentum=schedule.momentum,
            fused=all(weight.is_floating_point() for weight in lr_scales),
        )
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise component.make_error(
                f"it must return a torch.optim.Optimizer, not {type(optimizer).__name__}"
            )
        if isinstance(optimizer, torch.optim.LBFGS):
            raise component.make_error(
                "it needs a closure, which the trainer does not pass to step()"
            )
        return cls([optimizer], [], schedule, total_steps)

    def advance_schedule(self) -> None:
        self.lr = float(self.optimizers[0].param_groups[0]["lr"])

    def apply_gradients(self, used_rows: UsedRows) -> None:
        """Apply the gradients, and step the schedulers."""
        for optimizer in self.optimizers:
            is_sparse = isinstance(optimizer, torch.optim.SparseAdam)
            for group in optimizer.param_groups:
                for weight in group["params"]:
                    if weight.grad is not None and weight.grad.is_sparse != is_sparse:
                        weight.grad = (
                            weight.grad.to_sparse(1)
                            if is_sparse
                            else self._densify_gradient(weight)
                        )
            with use_threads():  # a dense embedding update benefits from several threads
                optimizer.step()
        for scheduler in self.schedulers:
            if not isinstance(scheduler, ReduceLROnPlateau):
                scheduler.step()

    def _densify_gradient(self, weight: Tensor) -> Tensor:
        """Reuse a buffer, since the page faults of a new one cost more than the update."""
        assert weight.grad is not None
        if weight not in self._dense_gradients:
            self._dense_gradients[weight] = torch.empty_like(weight)
        return self._dense_gradients[weight].zero_().add_(weight.grad)

    def zero_grad(self) -> None:
        for optimizer in self.optimizers:
            optimizer.zero_grad()

    def end_epoch(self, loss: float, score: float) -> None:
        """Step `ReduceLROnPlateau` with the validation `loss`, or with `mode="max"` the `score`."""
        for scheduler in self.schedulers:
            if isinstance(scheduler, ReduceLROnPlateau):
                scheduler.step(loss if scheduler.mode == "min" else score)

    def _list_stateful_components(self) -> list[Any]:
        return [*self.optimizers, *self.schedulers]

    def state_dict(self) -> dict[str, Any]:
        return {"parts": [component.state_dict() for component in self._list_stateful_components()]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for component, saved_state in zip(
            self._list_stateful_components(), state["parts"], strict=True
        ):
            component.load_state_dict(saved_state)
