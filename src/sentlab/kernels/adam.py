"""Sparse Adam: update selected rows of a matrix."""

import numpy as np

from .runtime import get_part_bounds, kernel
from .simd import prefetch

_PREFETCH_DISTANCE = 4  # rows; hardware prefetching fails on scattered accesses


@kernel
def update_rows(
    part: int,
    part_count: int,
    weight: np.ndarray,
    exp_avg: np.ndarray,
    exp_avg_sq: np.ndarray,
    rows: np.ndarray,
    gradient: np.ndarray,
    learning_rate: float,
    step: int,
    beta1: float,
    beta2: float,
    epsilon: float,
) -> None:
    """Update `weight[rows]`, whose gradients are the rows of `gradient`."""
    step_size = np.float32(learning_rate * np.sqrt(1 - beta2**step) / (1 - beta1**step))
    dim = weight.shape[1]
    start, stop = get_part_bounds(part, part_count, len(rows))
    for i in range(start, stop):
        prefetch_start = rows[min(i + _PREFETCH_DISTANCE, stop - 1)] * dim
        for offset in range(prefetch_start, prefetch_start + min(dim, 128), 16):
            prefetch(weight, offset)
            prefetch(exp_avg, offset)
            prefetch(exp_avg_sq, offset)
        row = np.uint64(rows[i])
        for d in range(dim):
            g = gradient[np.uint64(i), d]
            m = exp_avg[row, d] + np.float32(1 - beta1) * (g - exp_avg[row, d])
            v = exp_avg_sq[row, d] + np.float32(1 - beta2) * (g * g - exp_avg_sq[row, d])
            # Flush tiny moments to zero: denormal floats would slow down every later step.
            exp_avg[row, d] = m if abs(m) > np.float32(1e-30) else np.float32(0)
            exp_avg_sq[row, d] = v if v > np.float32(1e-30) else np.float32(0)
            weight[row, d] -= step_size * m / (np.sqrt(v) + np.float32(epsilon))
