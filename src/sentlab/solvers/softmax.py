"""Softmax regression on a few dense inputs, which avoids importing scikit-learn."""

import numpy as np

from ..evaluation.calibration import softmax


def fit_softmax(
    inputs: np.ndarray, labels: np.ndarray, costs: np.ndarray, initial_weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Minimise `sum(costs * nll) + |weight|^2 / 2`, from `initial_weight`, (inputs, classes).

    Return the weight and the bias.
    """
    from scipy.optimize import minimize

    n_classes = initial_weight.shape[1]
    inputs = np.column_stack([inputs, np.ones(len(inputs))])
    targets = np.eye(n_classes)[labels]

    def compute_loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        probabilities = softmax(inputs @ flat.reshape(-1, n_classes))
        nll = -np.log((probabilities * targets).sum(1).clip(1e-300))
        gradient = inputs.T @ ((probabilities - targets) * costs[:, None])
        penalised = np.append(flat[:-n_classes], np.zeros(n_classes))  # all but the bias
        return costs @ nll + penalised @ penalised / 2, gradient.ravel() + penalised

    solution = minimize(
        compute_loss, np.append(initial_weight, np.zeros(n_classes)), jac=True, method="L-BFGS-B"
    ).x
    rows = solution.reshape(-1, n_classes).astype(np.float32)
    return rows[:-1], rows[-1]
