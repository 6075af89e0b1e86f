"""Multinomial naive Bayes, with additive smoothing."""

from collections.abc import Iterator

import numpy as np

from ...features.selection import compute_log_probabilities
from ..learner import MODELS
from ..stages import Task
from .base import Choices, Linear, candidates


@MODELS.register("naive_bayes")
class NaiveBayes(Linear):
    class Settings(Linear.Settings):
        alpha: Choices

    takes = frozenset({"sparse"})

    def solutions(self, task: Task) -> Iterator[str]:
        sums = self.class_sums(task)
        class_sizes = np.bincount(task.labels) * task.weights_by_class()
        for alpha in candidates(self.settings.alpha, task):
            self.assign(
                compute_log_probabilities(sums + alpha), compute_log_probabilities(class_sizes)
            )
            yield f"alpha={alpha:g}"
