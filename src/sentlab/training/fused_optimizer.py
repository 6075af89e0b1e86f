"""The built-in optimizers on an accelerator: fused, and without host-device synchronization."""

import math
from collections import defaultdict

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from ..nn.row_usage import UsedRows
from ..settings import Schedule
from .optimizers import Optimizer


class FusedOptimizer(Optimizer):
    """Has the update rules and state format of `Optimizer`, so checkpoints are interchangeable.

    Advancing the schedule copies its values to device tensors. The weight update reads only
    tensors, so a CUDA graph can replay it.
    """

    def __init__(
        self, parameters: dict[nn.Parameter, float], schedule: Schedule, total_steps: int
    ) -> None:
        super().__init__(parameters, schedule, total_steps)
        device = next(iter(parameters)).device
        self._lr_factor = torch.ones((), device=device)
        self._bias_correction = torch.ones((), device=device)
        self._step_counts: dict[Tensor, Tensor] = {}

    def advance_schedule(self) -> None:
        super().advance_schedule()
        beta1, beta2 = self.schedule.adam_beta1, self.schedule.adam_beta2
        self._lr_factor.fill_(self.lr_factor)
        self._bias_correction.fill_(math.sqrt(1 - beta2**self.steps) / (1 - beta1**self.steps))

    @torch.no_grad()
    def apply_gradients(self, used_rows: UsedRows) -> None:
        schedule = self.schedule
        is_adam = schedule.optimizer in ("adam", "adamw")
        # L2 regularisation gives every row a gradient.
        is_lazy = schedule.sparse_adam and not (
            schedule.weight_decay and schedule.optimizer == "adam"
        )
        fused_groups = defaultdict[float, dict[Tensor, Tensor]](dict)
        for weight, peak_lr, moments in self.iterate_parameters():
            assert weight.grad is not None
            is_fusable = weight.is_floating_point() and weight.is_contiguous()
            if not (is_adam and is_fusable) or weight.grad.is_sparse:
                self.update_parameter(weight, moments, peak_lr * self._lr_factor)
            elif is_lazy and weight in used_rows:
                self._update_rows(weight, moments, peak_lr * self._lr_factor, used_rows[weight])
            else:
                fused_groups[peak_lr][weight] = moments
        for peak_lr, group in fused_groups.items():
            self._update_fused(group, peak_lr * self._lr_factor)

    def _update_rows(
        self, weight: Tensor, moments: Tensor, lr: Tensor, lookup_indices: list[Tensor]
    ) -> None:
        """Apply `torch.optim.SparseAdam`'s rule to a dense gradient, masked to the used rows."""
        schedule, gradient = self.schedule, weight.grad
        assert gradient is not None
        if schedule.weight_decay:
            weight.mul_(1 - lr * schedule.weight_decay)
        mask = gradient.any(1, keepdim=True).to(weight.dtype)  # a tied weight has other uses too
        for indices in lookup_indices:
            mask.index_fill_(0, indices.flatten().long(), 1)
        exp_avg, exp_avg_sq = moments
        exp_avg.lerp_(gradient, mask * (1 - schedule.adam_beta1))
        exp_avg_sq.lerp_(gradient.square(), mask * (1 - schedule.adam_beta2))
        direction = exp_avg / exp_avg_sq.sqrt().add_(schedule.adam_epsilon)
        weight.addcmul_(direction, mask * (lr * self._bias_correction), value=-1)

    def _update_fused(self, moments: dict[Tensor, Tensor], lr: Tensor) -> None:
        weights = list(moments)
        for weight in weights:
            if weight not in self._step_counts:
                self._step_counts[weight] = torch.full_like(self._lr_factor, self.steps - 1)
        adam(
            weights,
            [weight.grad for weight in weights if weight.grad is not None],
            [moments[weight][0] for weight in weights],
            [moments[weight][1] for weight in weights],
            [],
            [self._step_counts[weight] for weight in weights],
            fused=True,
            decoupled_weight_decay=self.schedule.optimizer == "adamw",
            amsgrad=False,
            beta1=self.schedule.adam_beta1,
            beta2=self.schedule.adam_beta2,
            lr=lr,
            weight_decay=self.schedule.weight_decay,
            eps=self.schedule.adam_epsilon,
            maximize=False,
        )
