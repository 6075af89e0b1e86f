"""Logistic regression, the SVM and NBSVM: one-vs-rest, with an L2 penalty."""

from collections.abc import Iterator
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from ...features.batches import DenseRows, Features, select_subset
from ...features.scaling import fit_scaling
from ...features.selection import compute_log_count_ratios
from ...settings import Count, PositiveFloat
from ...solvers.dual import Convergence, DualSolver
from ..learner import MODELS
from ..stages import Task
from .base import Choices, Linear, candidates
from .stacking import fit_stacking


@MODELS.register("logreg", "svm")
class MarginClassifier(Linear):
    class Settings(Linear.Settings, Convergence):
        loss: Literal["logistic", "squared_hinge"]
        c: Choices
        scale_inputs: bool
        stacking: bool
        stacking_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.04
        max_stacking_texts: Count = 10_000

        def draw_stacking_rows(self, text_count: int, seed: int) -> np.ndarray:
            """Sample the training rows that are held out from the solver, for `fit_stacking`."""
            row_count = min(int(self.stacking_fraction * text_count), self.max_stacking_texts)
            return np.sort(np.random.default_rng(seed).permutation(text_count)[:row_count])

    takes = frozenset({"sparse", "dense"})
    can_continue = True

    def _fit_scaling(self, task: Task) -> tuple[np.ndarray, float]:
        if self.settings.scale_inputs:
            return fit_scaling(task.train.inputs, len(self.weight))
        return np.zeros(len(self.weight), np.float32), 1.0

    def compute_column_scales(self, task: Task) -> np.ndarray:
        """Return the feature scales of each one-vs-rest problem, (features, classes)."""
        _, factor = self._fit_scaling(task)
        return np.broadcast_to(factor, self.weight.shape)

    def build_solver(self, rows: Features, labels: np.ndarray, scales: np.ndarray) -> DualSolver:
        return DualSolver(rows, labels, scales, self.settings.loss == "logistic", self.settings)

    def solutions(self, task: Task) -> Iterator[str]:
        rows = task.train.inputs
        center = np.zeros(len(self.weight), np.float32)
        if isinstance(rows, DenseRows):
            center, _ = self._fit_scaling(task)
            rows = DenseRows(rows.to_array() - center).to_sparse()
        stacking_rows = np.arange(0)
        if self.settings.stacking:
            stacking_rows = self.settings.draw_stacking_rows(task.data.labeled_count, task.seed)
        labels = task.labels.copy()
        labels[stacking_rows] = -1
        solver = self.build_solver(rows, labels, self.compute_column_scales(task))
        solver.start_from(self.weight, self.bias + np.einsum("i,ij", center, self.weight))
        if task.data.soft_labels is not None:
            solver.set_soft_labels(task.data.soft_labels)
        for c in candidates(self.settings.c, task):
            weight, bias = solver.solve(c * task.weights_by_class()[task.labels], task.seed)
            self.assign(weight, bias - np.einsum("i,ij", center, weight))
            if len(stacking_rows):
                scores = self.predict_logits(select_subset(task.train.inputs, stacking_rows))
                stacking_matrix, stacking_bias = fit_stacking(
                    scores, task.labels[stacking_rows], task.weights_by_class()
                )
                self.assign(
                    self.weight @ stacking_matrix, self.bias @ stacking_matrix + stacking_bias
                )
            yield f"c={c:g}"


@MODELS.register("nbsvm")
class NBSVM(MarginClassifier):
    """Scale the features by naive Bayes' log-count ratios (Wang & Manning 2012)."""

    class Settings(MarginClassifier.Settings):
        alpha: PositiveFloat

    takes = frozenset({"sparse"})

    def compute_column_scales(self, task: Task) -> np.ndarray:
        ratios = compute_log_count_ratios(self.class_sums(task), self.settings.alpha)
        return ratios * super().compute_column_scales(task)
