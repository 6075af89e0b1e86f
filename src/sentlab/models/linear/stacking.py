"""Combine one-vs-rest scores by a softmax regression, fitted on held-out texts.

Each class is solved independently, so the scores have different scales. That most affects a class
between two others, such as three stars. The combined model is still linear.
"""

import numpy as np

from ...solvers.softmax import fit_softmax


def fit_stacking(
    scores: np.ndarray, labels: np.ndarray, class_weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the matrix and bias that map `scores` to logits with minimum weighted log loss."""
    return fit_softmax(scores, labels, class_weights[labels], np.eye(scores.shape[1]))
