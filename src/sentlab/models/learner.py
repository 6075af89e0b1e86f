"""The base class of all models, and their registry. No PyTorch."""

from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple, get_args

import numpy as np

from ..errors import SentlabError, format_names
from ..features.base import FeatureFormat, Featurizer
from ..features.batches import Features, split_by_cost
from ..features.vectors.sources import VectorSettings
from ..registry import BUILT_IN_MODELS, Registry
from ..settings import Section
from ..text.encoding import TokenizedTexts
from ..utils.threads import use_threads
from .stages import Solve, Stage, Task

Weights = dict[str, np.ndarray]


class Contributions(NamedTuple):
    """An exact decomposition of one text's log odds into `baseline` and a term per word."""

    baseline: float
    word_terms: np.ndarray
    window_terms: dict[tuple[int, int], float]  # the same terms by (start, stop) word span, if any


class Learner:
    """The base class of all models, with or without PyTorch. Most derive from `Model`."""

    class Settings(Section):
        name: str

    takes: ClassVar[frozenset[str]]  # the feature forms that it accepts
    reads_unlabeled: ClassVar[bool] = False  # whether its task includes the unlabelled texts
    can_continue: ClassVar[bool] = False  # whether training supports a warm start
    batch_values: ClassVar[int] = 2_000_000  # the maximum input values per prediction batch
    max_batch_texts: ClassVar[int] = 8192  # the maximum texts per prediction batch

    def __init__(self, settings: Any, inputs: int, classes: int) -> None:
        """Build the model. Initialization that depends on the data belongs in `stages`.

        Parameters
        ----------
        settings : Settings
            The validated `model` section of the config.
        inputs : int
            The featurizer's output size: the vocabulary size or the number of features.
        classes : int
            The number of classes.
        """
        super().__init__()
        self.settings = settings
        self.featurizer_size = inputs
        self.n_classes = classes

    def runs_on_kernels(self) -> bool:
        """Return whether Numba kernels dominate the computation, and so get PyTorch's threads."""
        return False

    def stages(self, task: Task) -> Iterator[Stage | Solve]:
        """Yield the training stages for `task`. The trainer completes each before the next."""
        raise NotImplementedError

    def compute_batch_logits(self, batch: Any) -> np.ndarray:
        """Call `forward`, which each model defines."""
        return self.forward(batch)  # type: ignore[attr-defined]

    def save_weights(self) -> Weights:
        """Return all learned state, as arrays by name."""
        raise NotImplementedError

    def load_weights(self, weights: Weights) -> None:
        """Restore `weights`, the result of `save_weights`."""
        raise NotImplementedError

    def count_parameters(self) -> int:
        return sum(array.size for array in self.save_weights().values() if array.dtype.kind == "f")

    def check_logits(self, logits: object, text_count: int) -> None:
        shape = getattr(logits, "shape", None)
        if shape != (text_count, self.n_classes):
            actual = f"a {type(logits).__name__}" if shape is None else f"shape {tuple(shape)}"
            raise SentlabError(
                f"{type(self).__name__}.forward must return logits of shape (texts, classes), here "
                f"({text_count}, {self.n_classes}), but it returned {actual}."
            )

    def compute_batch_costs(self, sizes: np.ndarray) -> np.ndarray:
        return np.maximum(sizes, self.batch_values // self.max_batch_texts)

    def group_rows(self, inputs: Features) -> list[np.ndarray]:
        """Split the rows of `inputs`, in any order, into batches that bound the memory."""
        return split_by_cost(
            self.compute_batch_costs(inputs.sizes().astype(np.int64)), self.batch_values
        )

    def batches(self, inputs: Features) -> Iterator[Any]:
        """Yield the rows of `inputs` in order, in batches of bounded memory."""
        return map(inputs.take, Learner.group_rows(self, inputs))

    def predict_logits(
        self, inputs: Features, report_progress: Callable[[int], object] = int
    ) -> np.ndarray:
        """Predict (texts, classes), and call `report_progress` with the size of each batch."""
        logits = np.empty((len(inputs), self.n_classes))
        with use_threads(for_kernels=self.runs_on_kernels()):
            for rows in self.group_rows(inputs):
                batch_logits = self.compute_batch_logits(inputs.take(rows))
                self.check_logits(batch_logits, len(rows))
                logits[rows] = batch_logits
                report_progress(len(rows))
        if non_finite_count := np.count_nonzero(~np.isfinite(logits.max(1))):
            raise SentlabError(
                f"model={self.settings.name} returned NaN or infinite logits for "
                f"{non_finite_count:,} of "
                f"{len(logits):,} texts. For a plugin model, run `sentlab check` to diagnose it."
            )
        return logits

    # Overriding the methods below is optional.

    def move_to_device(self, device: str) -> None:
        """Move the model to `device`."""

    def load_initial_weights(self, weights: Weights) -> None:
        """Initialize from another model's floating-point `weights`, before the "train" stage."""
        self.load_weights(weights)

    def load_word_vectors(self, find_vectors: Callable[[int, VectorSettings], np.ndarray]) -> None:
        """Initialize each word embedding from `find_vectors(dim, settings)`."""

    def get_word_vectors(self) -> np.ndarray | None:
        """Return a row for each word id, for TensorBoard's projector."""
        return None

    def unsupervised_scores(self, inputs: Features) -> dict[str, float]:
        """Compute scores that need no labels, such as perplexity. Lower is better."""
        return {}

    def compute_contributions(
        self, featurizer: Featurizer, text: TokenizedTexts, direction: np.ndarray
    ) -> Contributions | None:
        """Decompose `logits @ direction` of `text` by word, or return None if that is inexact."""
        return None

    def sample_words(
        self, ids: list[int], max_word_count: int, temperature: float, seed: int
    ) -> list[int]:
        """Sample up to `max_word_count` word ids after `ids`. `temperature=0` is greedy."""
        raise SentlabError(f"model={self.settings.name} cannot generate text. Train model=lstm_lm.")


def _validate_model_class(cls: type) -> None:
    if not issubclass(cls, Learner):
        raise SentlabError(f"{cls.__name__} must be a subclass of sentlab.models.base.Model.")
    takes = getattr(cls, "takes", ())
    if not any(form in takes for form in get_args(FeatureFormat)):
        raise SentlabError(
            f"{cls.__name__} does not declare a feature form in `takes`. For word ids, "
            'add the line takes = frozenset({"sequences"}). '
            f"The forms are {format_names(get_args(FeatureFormat))}."
        )


MODELS = Registry[Learner]("model", BUILT_IN_MODELS, _validate_model_class)
