"""Co-training on personal and impersonal views (Li, Huang, Zhou & Lee 2010)."""

from collections.abc import Iterator

import numpy as np

from ...evaluation.ranking import select_most_confident
from ...features.views import VIEW_COUNT
from ...settings import Count, UnitFraction
from ..learner import MODELS
from ..stages import Task
from .base import candidates
from .margin import MarginClassifier


@MODELS.register("piv")
class CoTraining(MarginClassifier):
    """A classifier for each view. The product of their probabilities is one linear model."""

    class Settings(MarginClassifier.Settings):
        rounds: Count
        share: UnitFraction

    takes = frozenset({"views"})
    reads_unlabeled = True
    can_continue = False

    def solutions(self, task: Task) -> Iterator[str]:
        settings = self.settings
        rows = task.with_unlabeled
        unlabeled_count = task.n_unlabeled
        view_indices = np.arange(len(self.weight))[:, None] // (len(self.weight) // VIEW_COUNT)
        view_scales = [
            self.compute_column_scales(task) * VIEW_COUNT**0.5 * (view_indices == view_index)
            for view_index in range(VIEW_COUNT)
        ]
        class_quotas = (
            np.bincount(task.labels) / len(task.labels) * unlabeled_count * settings.share
        )
        for c in candidates(settings.c, task):
            labels = np.append(task.labels, np.full(unlabeled_count, -1))
            for remaining_rounds in reversed(range(1 + settings.rounds * bool(unlabeled_count))):
                costs = c * task.weights_by_class()[labels]
                view_solutions = [
                    self.build_solver(rows, labels, view).solve(costs, task.seed)
                    for view in view_scales
                ]
                # Each view's classifier adds pseudo-labels for the other views.
                for solution in view_solutions if remaining_rounds else ():
                    self.assign(*solution)
                    unlabeled_rows = np.flatnonzero(labels < 0)
                    logits = self.predict_logits(rows)[unlabeled_rows]
                    selected_indices, pseudo_labels = select_most_confident(
                        logits, class_quotas / settings.rounds / VIEW_COUNT
                    )
                    labels[unlabeled_rows[selected_indices]] = pseudo_labels
            self.assign(
                *(np.mean(view_arrays, 0) for view_arrays in zip(*view_solutions, strict=True))
            )
            yield f"c={c:g}"
