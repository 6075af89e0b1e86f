"""The built-in learning rate schedules, and how `trainer.scheduler` is built."""

import math

import torch
from torch.optim.lr_scheduler import LambdaLR, LRScheduler

from ..models.components import SCHEDULERS, resolve_component
from ..settings import Schedule


def compute_lr_factor(schedule: Schedule, step: int, total_steps: int) -> float:
    """Return the fraction of the peak learning rate for `step`, from 1 to `total_steps`."""
    decay = schedule.scheduler if isinstance(schedule.scheduler, str) else schedule.decay
    warmup = schedule.warmup
    if warmup is None:
        warmup = schedule.decay_warmup if decay else 0
    if not (warmup or decay):
        return 1.0
    if warmup >= 1:  # a number of steps
        warmup /= total_steps
    progress = (step - 0.5) / total_steps
    if progress < warmup:
        return progress / warmup
    remaining_fraction = (1 - progress) / (1 - warmup)
    if decay == "cosine":
        return (1 - math.cos(math.pi * remaining_fraction)) / 2
    return remaining_fraction if decay else 1.0


@SCHEDULERS.register("linear", "cosine")
class WarmupDecay(LambdaLR):
    """Applies `compute_lr_factor` to a `torch.optim` optimizer."""

    def __init__(
        self, optimizer: torch.optim.Optimizer, schedule: Schedule, total_steps: int
    ) -> None:
        def get_lr_factor(completed_steps: int) -> float:
            return compute_lr_factor(schedule, min(completed_steps + 1, total_steps), total_steps)

        super().__init__(optimizer, get_lr_factor)


def has_custom_scheduler(schedule: Schedule) -> bool:
    return schedule.scheduler not in (None, "linear", "cosine")


def build_scheduler(
    optimizer: torch.optim.Optimizer, schedule: Schedule, total_steps: int
) -> LRScheduler:
    """Build `schedule.scheduler`, or `WarmupDecay` if it is not a custom scheduler."""
    if not has_custom_scheduler(schedule):
        return WarmupDecay(optimizer, schedule, total_steps)
    component = resolve_component(schedule, "scheduler")
    if component.factory is WarmupDecay:
        raise component.make_error(
            f"it takes no arguments. Write trainer.scheduler={component.name}"
        )
    scheduler = component.instantiate(
        optimizer,
        total_steps=total_steps,
        T_max=total_steps,
        max_lr=[group["lr"] for group in optimizer.param_groups],
        cycle_momentum=bool(optimizer.defaults.keys() & {"momentum", "betas"}),
    )
    if not isinstance(scheduler, LRScheduler):
        raise component.make_error(f"it must return an LRScheduler, not {type(scheduler).__name__}")
    return scheduler
