"""The base class of linear models: a weight matrix, a bias and hyperparameter selection."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from pydantic import BeforeValidator, Field

from ...features.base import Featurizer
from ...features.batches import Rows, blocks
from ...kernels import sparse
from ...settings import PositiveFloat, to_list
from ...text.encoding import TokenizedTexts
from ..learner import Contributions, Learner, Weights
from ..stages import Solve, Task

Choices = Annotated[list[PositiveFloat], Field(min_length=1), BeforeValidator(to_list)]


class Linear(Learner):
    """A model whose logits are `features @ weight + bias`. Subclasses implement `solutions`."""

    def __init__(self, settings: Learner.Settings, inputs: int, classes: int) -> None:
        super().__init__(settings, inputs, classes)
        self.weight = np.zeros((inputs, classes), np.float32)
        self.bias = np.zeros(classes, np.float32)

    def forward(self, batch: Rows) -> np.ndarray:
        return batch.to_sparse().multiply_dense(self.weight) + self.bias

    def runs_on_kernels(self) -> bool:
        return True

    def stages(self, task: Task) -> Iterator[Solve]:
        yield Solve(self.solutions(task), task)

    def solutions(self, task: Task) -> Iterator[str]:
        """Fit each candidate hyperparameter value in turn. The best on validation is retained.

        Parameters
        ----------
        task : Task
            The training data and the trainer's settings.

        Yields
        ------
        str
            The candidate as `name=value`, after `assign` has set its weights.
        """
        raise NotImplementedError

    def assign(self, weight: np.ndarray, bias: np.ndarray) -> None:
        """Copy a solution into the model.

        Parameters
        ----------
        weight : ndarray of shape (features, classes)
            The coefficients.
        bias : ndarray of shape (classes,)
            The intercepts.
        """
        self.weight[:] = weight
        self.bias[:] = bias

    def class_sums(self, task: Task) -> np.ndarray:
        """Sum the training rows of each class, weighted by the soft labels if there are any.

        Parameters
        ----------
        task : Task
            The training data and the trainer's settings.

        Returns
        -------
        ndarray of shape (features, classes)
            The sums, clipped at 0.
        """
        sums = np.zeros(self.weight.shape)
        for rows, block in blocks(task.train.inputs):
            columns, values, offsets = block.to_arrays()
            if task.data.soft_labels is None:
                sparse.sum_by_class(columns, values, offsets, task.labels[rows], sums, False)
                continue
            for label, probabilities in enumerate(task.data.soft_labels[rows].T):
                weighted_values = values * np.repeat(probabilities, np.diff(offsets))
                sums[:, label] += np.bincount(columns, weighted_values, len(sums))
        return np.maximum(sums, 0)  # a word in every text has a slightly negative plain IDF

    def save_weights(self) -> Weights:
        return {"weight": self.weight, "bias": self.bias}

    def load_weights(self, weights: Weights) -> None:
        self.assign(weights["weight"].reshape(self.weight.shape), weights["bias"])

    def compute_contributions(
        self, featurizer: Featurizer, text: TokenizedTexts, direction: np.ndarray
    ) -> Contributions | None:
        if type(self).forward is not Linear.forward:  # an override may be nonlinear
            return None
        word_terms = featurizer.attribute_to_words(text, self.weight @ direction)
        return None if word_terms is None else Contributions(self.bias @ direction, word_terms, {})


def candidates(choices: list[float], task: Task) -> list[float]:
    """List the hyperparameter values to fit.

    Parameters
    ----------
    choices : list of float
        The configured values.
    task : Task
        The training data and the trainer's settings.

    Returns
    -------
    list of float
        `choices` in ascending order, or only the middle value if `task.validation` is None.
    """
    return sorted(choices) if task.validation else [sorted(choices)[len(choices) // 2]]
