"""Validate the inputs of kernels."""

import numpy as np

from .runtime import kernel


@kernel
def rows_are_finite(matrix: np.ndarray, rows: np.ndarray) -> bool:
    total = np.float32(0)
    for row in rows:
        values = matrix[row]
        for index in range(len(values)):
            total += values[index]
    return bool(np.isfinite(total))
