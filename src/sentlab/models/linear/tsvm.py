"""The transductive SVM: a linear SVM whose margin also avoids the unlabelled texts."""

from collections.abc import Iterator

import numpy as np

from ...evaluation.ranking import select_most_confident
from ...settings import Count, PositiveFloat
from ..learner import MODELS
from ..stages import Task
from .base import candidates
from .margin import MarginClassifier


@MODELS.register("tsvm")
class TransductiveSVM(MarginClassifier):
    """As in Collobert et al. 2006, each step assigns pseudo-labels and solves an SVM."""

    class Settings(MarginClassifier.Settings):
        unlabeled_weight: PositiveFloat
        steps: Count
        ramp_start: PositiveFloat = 0.03

    takes = frozenset({"sparse"})
    reads_unlabeled = True
    can_continue = False

    def solutions(self, task: Task) -> Iterator[str]:
        rows = task.with_unlabeled
        labeled_count = len(task.labels)
        unlabeled_count = task.n_unlabeled
        scales = self.compute_column_scales(task)
        # The class balancing constraint.
        class_quotas = np.bincount(task.labels) / labeled_count * unlabeled_count
        # Ramp up the unlabelled weight, or the first pseudo-labels would reinforce themselves.
        settings = self.settings
        unlabeled_weights = (
            np.geomspace(settings.ramp_start, 1, settings.steps) * settings.unlabeled_weight
        )
        for c in candidates(settings.c, task):
            labels = np.append(task.labels, np.full(unlabeled_count, -1))
            for unlabeled_weight in (0, *unlabeled_weights) if unlabeled_count else (0,):
                if unlabeled_weight:
                    selected_indices, pseudo_labels = select_most_confident(
                        self.predict_logits(rows)[labeled_count:], class_quotas
                    )
                    labels[labeled_count + selected_indices] = pseudo_labels
                costs = c * task.weights_by_class()[labels]
                costs[labeled_count:] *= unlabeled_weight * labeled_count / max(unlabeled_count, 1)
                self.assign(*self.build_solver(rows, labels, scales).solve(costs, task.seed))
            yield f"c={c:g}"
