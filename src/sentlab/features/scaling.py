"""Normalize feature rows, so that one learning rate or SVM cost suits every featurizer."""

from typing import Any

import numpy as np

from .batches import DenseRows, LazyFeatures


def fit_scaling(rows: Any, n_features: int) -> tuple[np.ndarray, float]:
    """Return the mean to subtract and the factor that give `rows` a mean squared L2 norm of 1.

    Sparse rows are not centred, as that would make them dense.
    """
    if isinstance(rows, LazyFeatures):
        rows = rows.take(np.arange(0, len(rows), 1 + len(rows) // 50_000))
    if isinstance(rows, DenseRows):
        mean = rows.to_array().mean(0, np.float64)
        values = (rows.to_array() - mean).ravel()
    else:
        mean = np.zeros(n_features)
        _, values, _ = rows.to_arrays()
    mean_squared_norm = np.einsum("i,i", values, values, dtype=np.float64) / len(rows)
    return mean.astype(np.float32), float(
        np.float32(mean_squared_norm**-0.5 if mean_squared_norm else 1)
    )
