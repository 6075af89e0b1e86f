"""Solve L2-penalised linear classifiers, one-vs-rest, by dual coordinate descent."""

import logging
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ..features.batches import Features, LazyFeatures, blocks
from ..kernels import dual
from ..kernels.runtime import run_parallel
from ..settings import MIN_CONVERGING_PASSES, Count, PositiveFloat, Section
from ..utils.progress import make_progress_bar
from ..utils.threads import get_thread_count

log = logging.getLogger(__name__)

_MIN_SCORE_VARIANCE = 1e-9  # below it, scores differ only by float32 rounding


class Convergence(Section):
    tolerance: PositiveFloat
    max_passes: Count

    @property
    def is_truncated(self) -> bool:
        return self.max_passes < MIN_CONVERGING_PASSES


class DualSolver:
    """Each call to `solve` warm-starts from the previous solution."""

    def __init__(
        self,
        rows: Features,
        labels: np.ndarray,  # -1 excludes a row
        scales: np.ndarray,  # (inputs, classes): the feature scales of each class's problem
        logistic: bool,
        convergence: Convergence,
    ) -> None:
        input_count, class_count = scales.shape
        self._labeled_indices = np.flatnonzero(labels >= 0)
        positive_classes = (
            np.arange(class_count) if class_count > 2 else np.array([1])
        )  # binary: one problem
        self._rows: Any = rows
        self._logistic = logistic
        self._convergence = convergence
        self._signs = np.where(labels == positive_classes[:, None], 1.0, -1.0)
        self._alphas = np.zeros(self._signs.shape)
        self._scores = np.zeros(self._signs.shape, np.float32)
        self._soft_label_shifts: np.ndarray | float = 0
        self._costs: np.ndarray | float = 0
        self._weights = np.zeros((len(positive_classes), input_count + 1, 2), np.float32)
        self._weights[:, :-1, 1] = scales.T[positive_classes] ** 2

    def start_from(self, weight: np.ndarray, bias: np.ndarray) -> None:
        """Penalise the distance from `weight` and `bias`, instead of from zero."""
        start = np.vstack([weight, bias]).T
        self._weights[:, :, 0] = start if len(start) > 2 else start[1] - start[0]

    def set_soft_labels(self, soft_labels: np.ndarray) -> None:
        """Fit `soft_labels`, (texts, classes), instead of the labels.

        The logistic loss for a label of probability `p` is the usual one plus `(1 - p) * margin`,
        and the squared hinge's has four times that term. It only shifts the dual variables.
        """
        probabilities = soft_labels.T[-len(self._signs) :]
        self._soft_label_shifts = np.where(self._signs > 0, 1 - probabilities, probabilities) * (
            1 if self._logistic else 4
        )

    def _iterate_blocks(self, order: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
        """Yield CSR arrays, the row indices to visit in them, and those rows' text indices."""
        if isinstance(self._rows, LazyFeatures):
            for texts, block in blocks(self._rows, order):
                yield *block.to_arrays(), np.arange(len(texts)), texts
        else:
            yield *self._rows.to_arrays(), order, order

    def _run_pass(self, order: np.ndarray, costs: np.ndarray, problems: np.ndarray) -> np.ndarray:
        """Visit each row once. Return each problem's residual, to compare with `tolerance`.

        That is the larger of the duality gap over the loss, and the scores' mean squared change
        over their variance. With a small `c` the loss is almost constant, so the gap is small long
        before the decision boundary stops moving.
        """
        arrays = self._signs, self._weights, self._alphas, self._scores
        states = [[array[index] for array in arrays] for index in problems]
        previous_scores = self._scores[problems].take(self._labeled_indices, 1)
        sums = np.zeros((len(problems), 2))
        for block in self._iterate_blocks(order):
            run_pass = partial(dual.run_coordinate_pass, *block, costs, self._logistic)
            sums += run_parallel(
                [partial(run_pass, *state) for state in states], get_thread_count()
            )
        scores = self._scores[problems].take(self._labeled_indices, 1)
        changes = np.square(scores - previous_scores).mean(1)
        return np.maximum(sums[:, 0] / sums[:, 1], changes / (scores.var(1) + _MIN_SCORE_VARIANCE))

    def solve(self, costs: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the weights (features, classes) and biases, for per-row loss weights `costs`."""
        self._alphas += self._soft_label_shifts * (costs - self._costs)
        self._costs = costs
        # The optimum does not depend on the order, so a fixed one makes the residual error
        # reproducible. A truncated solver does depend on it, and reports treat it as random.
        rng = np.random.default_rng(seed if self._convergence.is_truncated else 0)
        problems = np.arange(len(self._weights))
        max_passes = self._convergence.max_passes
        with make_progress_bar("Solving", unit="passes") as progress:
            for _ in range(max_passes):
                residuals = self._run_pass(rng.permutation(self._labeled_indices), costs, problems)
                if not len(problems := problems[residuals >= self._convergence.tolerance]):
                    break
                progress.update()
            else:
                if not self._convergence.is_truncated:
                    log.warning(
                        "The solver did not reach "
                        f"model.tolerance={self._convergence.tolerance:g} in "
                        f"model.max_passes={max_passes}. Raise model.max_passes, or lower model.c."
                    )
        solution = self._weights[:, :, 0].T
        if len(self._weights) == 1:
            solution = solution * np.array([-0.5, 0.5], np.float32)
        return solution[:-1], solution[-1]
