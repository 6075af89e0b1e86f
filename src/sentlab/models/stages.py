"""The training data of a model, and the stages that it yields to the trainer. No PyTorch."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from ..data.training_data import TrainingData
from ..features.base import Featurizer
from ..features.batches import Features, select_subset
from ..settings import Schedule

if TYPE_CHECKING:
    from torch import Tensor, nn

Losses = dict[str, "Tensor"]  # those with a gradient are summed; the first is the main one


@dataclass(frozen=True)
class Examples:
    """Features with optional labels.

    Parameters
    ----------
    inputs : Features
        One row per text.
    labels : ndarray, optional
        Class indices of shape (texts,), or probabilities of shape (texts, classes).
    is_imbalanced : bool
        Whether validation fits class offsets to these examples before scoring them.
    """

    inputs: Features
    labels: np.ndarray | None = None
    is_imbalanced: bool = False


@dataclass(frozen=True)
class Task:
    """The training data and settings that `stages` receives.

    Attributes
    ----------
    train : Examples
        The labelled training examples.
    validation : Examples or None
        The validation examples.
    with_unlabeled : Features
        The training rows, followed by the unlabelled rows if the model sets `reads_unlabeled`.
    class_weights : ndarray of shape (classes,) or None
        The loss weight of each class, or None for uniform weights.
    schedule : Schedule
        The trainer's settings.
    seed : int
        The random seed.
    featurizer : Featurizer
        The fitted featurizer.
    data : TrainingData
        The texts that the features were computed from.
    class_values : list of float or None
        The numeric value of each class, if the classes are ordinal.
    sequence_lr_scale : float
        The learning rate multiplier of convolutions and LSTMs.
    """

    train: Examples
    validation: Examples | None
    with_unlabeled: Features
    class_weights: np.ndarray | None
    schedule: Schedule
    seed: int
    featurizer: Featurizer
    data: TrainingData
    class_values: list[float] | None = None
    sequence_lr_scale: float = 1.0

    @property
    def labels(self) -> np.ndarray:
        return self.data.labels

    @property
    def n_unlabeled(self) -> int:
        return len(self.with_unlabeled) - len(self.labels)

    def pretraining_inputs(self, labeled: bool = True) -> Any:
        """Select the features for unsupervised pretraining.

        Parameters
        ----------
        labeled : bool
            Whether to include the labelled training texts (whole texts only).

        Returns
        -------
        Features
            Those rows, followed by the unlabelled rows.
        """
        labeled_count = self.data.labeled_count if labeled else 0
        unlabeled = np.arange(len(self.labels), len(self.with_unlabeled))
        return select_subset(self.with_unlabeled, np.append(np.arange(labeled_count), unlabeled))

    def featurize_unlabeled(self) -> Features | None:
        """Return the features of the unlabelled texts, or None if there are none."""
        return (
            self.featurizer.extract_features(self.data.unlabeled)
            if len(self.data.unlabeled)
            else None
        )

    def weights_by_class(self) -> np.ndarray:
        """Return `class_weights`, or ones if it is None, with shape (classes,)."""
        return np.ones(self.labels.max() + 1) if self.class_weights is None else self.class_weights


@dataclass(frozen=True)
class Stage:
    """A training stage: epochs of gradient steps on `loss`, or of a custom update rule `learn`.

    Parameters
    ----------
    name : str
        The name in logs and checkpoints. The supervised stage is "train".
    train : Examples
        The examples, which are shuffled into batches in each epoch.
    schedule : Schedule
        The epochs, batch size, learning rate and other trainer settings.
    loss : callable, optional
        Maps `(batch, labels)` to a scalar tensor, or to scalars by name.
    parameters : dict of Parameter to float
        The parameters to train, with their learning rate multipliers.
    learn : callable, optional
        Replaces the gradient steps. It takes the row indices of several batches, updates the
        weights, and returns the sum of the batches' losses.
    validation : Examples, optional
        Validation examples. Without labels, they are scored by `unsupervised_scores`.
    loss_name : str
        The name of the loss in logs.
    optimizers : callable, optional
        A function with the signature of `Model.configure_optimizers`.
    resumable : bool
        Whether all state of `learn` is in `parameters`, so that a checkpoint can restore it.
    unlabeled : callable
        Returns the unlabelled features, or None, for `TrainingStep.next_unlabeled_batch`.
    """

    name: str
    train: Examples
    schedule: Schedule
    loss: Callable[[Any, Any], Tensor | Losses] | None = None
    parameters: dict[nn.Parameter, float] = field(default_factory=dict)
    learn: Callable[[list[np.ndarray]], float] | None = None
    validation: Examples | None = None
    loss_name: str = "loss"
    optimizers: Callable[[Schedule, int], object] | None = None
    resumable: bool = False
    unlabeled: Callable[[], Features | None] = lambda: None


@dataclass(frozen=True)
class Solve:
    """A solver stage, without epochs. The solution with the best validation score is retained.

    Parameters
    ----------
    solutions : iterator of str
        Sets the model's weights for each candidate, and yields the candidate's name.
    task : Task
        The training data and the trainer's settings.
    """

    solutions: Iterator[str]
    task: Task
    name = "train"
