"""Gradient steps on an accelerator, without host-device synchronization."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor

from ..models.base import Model
from ..models.stages import Stage
from ..nn.collation import transfer_to_device
from ..nn.row_usage import UsedRows, record_used_rows
from ..utils.threads import are_kernels_enabled
from .cuda_graphs import GraphedFunction
from .fused_optimizer import FusedOptimizer
from .step_runner import MicroBatch, StepOutputs, StepRunner
from .torch_optimizers import TorchOptimizers

_BUILT_IN_LOSSES = ("cross_entropy", "exponential", "focal", "squared_error")


class AcceleratorStepRunner(StepRunner):
    """Collates each batch while the device computes the previous one.

    For a model with `static_shapes`, a step of built-in components is one graph launch on CUDA.
    """

    optimizer_type = FusedOptimizer

    def __init__(
        self, model: Model, stage: Stage, total_steps: int, sample_batches: list[np.ndarray]
    ) -> None:
        schedule = stage.schedule
        # Not inherited: a subclass may add Python logic, which a graph would not replay.
        declares_static_shapes = "static_shapes" in vars(type(model)) and model.static_shapes
        self._static_shapes = declares_static_shapes and schedule.method == "standard"
        self._graphed_step = None
        self._is_graph_step = False
        super().__init__(model, stage, total_steps, sample_batches)
        is_capturable = (
            self._static_shapes
            and isinstance(self.optimizer, FusedOptimizer)
            and schedule.loss in _BUILT_IN_LOSSES
            and schedule.accumulate_grad_batches == 1
            and not schedule.callbacks  # they may read the gradients, or replace a parameter's data
        )
        if is_capturable and can_capture_graphs(self.device):
            self._graphed_step = GraphedFunction(super().step, self.device)

    def move_examples(self, batch: object, labels: Tensor | None) -> tuple[object, Tensor | None]:
        return self.model.move_batch(batch, self._static_shapes), transfer_to_device(
            labels, self.device
        )

    def prepare_step(self, rows: np.ndarray) -> list[MicroBatch]:
        if self._graphed_step:
            batch, labels = self.select_rows(rows)
            collated = self.model.collate(batch, static_shapes=True)
            self._is_graph_step = collated is not None
            if self._is_graph_step:  # it stays on the host, as a graph has its own input tensors
                self.optimizer.advance_schedule()
                return [MicroBatch(collated, labels, 1)]
        return super().prepare_step(rows)

    def step(self, micro_batches: list[MicroBatch], compute_norm: bool = True) -> StepOutputs:
        if self._graphed_step and self._is_graph_step:
            return self._graphed_step(micro_batches)
        return super().step(micro_batches, compute_norm)

    def _track_used_rows(self) -> AbstractContextManager[UsedRows]:
        if isinstance(self.optimizer, TorchOptimizers) and self.optimizer.needs_sparse_gradients:
            return nullcontext({})
        return record_used_rows()


def can_capture_graphs(device: torch.device) -> bool:
    return device.type == "cuda" and are_kernels_enabled()  # kernels=false is for debugging
