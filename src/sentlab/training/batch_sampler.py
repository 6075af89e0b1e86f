"""Sample the rows of each optimizer step in an epoch."""

import math

import numpy as np

from ..models.base import Model
from ..models.stages import Stage
from ..nn import devices
from ..nn.collation import round_to_bucket
from .weights import find_batch_norms


class BatchSampler:
    """A batch here is one optimizer step: `accumulate_grad_batches` times `batch_size` rows."""

    def __init__(self, model: Model, stage: Stage) -> None:
        schedule = stage.schedule
        self._row_count = len(stage.train.inputs)
        self._rows_per_step = schedule.batch_size * schedule.accumulate_grad_batches
        self.step_count = math.ceil(self._row_count / self._rows_per_step)
        if schedule.batch_size > 1 and find_batch_norms(model):  # batch norm needs two texts
            self.step_count = max(min(self.step_count, self._row_count // 2), 1)
        self._on_accelerator = devices.is_accelerator(model.device)
        self._jitter = schedule.length_jitter
        group_by_length = schedule.group_by_length
        if group_by_length is None:  # an accelerator pads every batch of sequences
            is_padded = self._on_accelerator and "sequences" in model.takes
            group_by_length = model.by_length or is_padded
        self._lengths = model.compute_sort_lengths(stage.train.inputs) if group_by_length else None

    def shuffle_batches(self, rng: np.random.Generator) -> list[np.ndarray]:
        order = rng.permutation(self._row_count)
        if self._lengths is None:
            return np.array_split(order, self.step_count)
        if self._on_accelerator:  # `order` mixes the texts within a bucket
            lengths = round_to_bucket(self._lengths[order])
        else:  # jitter the lengths, so that the batches differ between epochs
            noise = rng.uniform(1 - self._jitter, 1 + self._jitter, self._row_count)
            lengths = self._lengths[order] * noise
        batches = np.array_split(order[lengths.argsort(kind="stable")], self.step_count)
        return [batches[index] for index in rng.permutation(self.step_count)]

    def take_first_batches(self, batches: list[np.ndarray], text_count: int) -> list[np.ndarray]:
        """Return the first `batches` that hold about `text_count` texts."""
        return batches[: math.ceil(text_count / self._rows_per_step)]
