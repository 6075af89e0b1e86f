"""Start training from a saved model's featurizer and weights."""

import logging
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from itertools import dropwhile
from typing import Any

import numpy as np

from ..data.labels import get_label_key
from ..data.training_data import TrainingData
from ..errors import SentlabError, format_names
from ..features.base import WordFeaturizer
from ..models.learner import Weights
from ..models.stages import Solve, Stage, Task
from ..text.vocabulary import UNKNOWN_ID, Vocabulary
from .single import SingleModelPipeline
from .subwords import attach_subwords

log = logging.getLogger(__name__)

Shapes = dict[str, tuple[int, ...]]


def _get_shapes(weights: Weights) -> Shapes:
    return {name: array.shape for name, array in weights.items() if array.dtype.kind == "f"}


def _find_changed_axes(before: Shapes, after: Shapes) -> dict[str, list[int]]:
    """Find the arrays whose shapes differ, and along which axes."""
    return {
        name: np.flatnonzero(np.not_equal(shape, after[name])).tolist()
        for name, shape in before.items()
        if after.get(name, shape) != shape
    }


class WarmStart(SingleModelPipeline):
    """A pipeline that is initialized from `start`. It is saved and loaded like its base class.

    The vocabulary and class axes of the weights are found by building the model with other sizes
    and comparing shapes, so plugin models need no extra code.
    """

    def __init__(
        self,
        featurizer: Mapping[str, Any],
        model: Mapping[str, Any],
        initial_pipeline: SingleModelPipeline,
        make_mismatch_error: Callable[[str], SentlabError],
    ) -> None:
        super().__init__(featurizer, model)
        self.initial_pipeline = initial_pipeline
        self._make_mismatch_error = make_mismatch_error

    def _compute_shapes(self, input_size: int, class_count: int) -> Shapes:
        model = self.model_type(self.model_settings, input_size, class_count)
        attach_subwords(self.initial_pipeline.featurizer, model)
        return _get_shapes(model.save_weights())

    def _find_vocabulary_axes(self, input_size: int) -> dict[str, int] | None:
        """Find the axes indexed by word id, or return None if other axes would change too."""
        initial_size = self.initial_pipeline.featurizer.size
        before = self._compute_shapes(initial_size, 2)
        after = self._compute_shapes(input_size, 2)
        changed_axes = _find_changed_axes(before, after)
        sizes = {
            (before[name][axis], after[name][axis])
            for name in changed_axes
            for axis in changed_axes[name]
        }
        if before.keys() != after.keys() or sizes != {(initial_size, input_size)}:
            return None
        return {name: axes[0] for name, axes in changed_axes.items()}

    def _fit_featurizer(self, data: TrainingData) -> None:
        """Copy the featurizer of `start`. For sequence models, add the new words in `data`."""
        initial_featurizer = self.initial_pipeline.featurizer
        state = deepcopy(initial_featurizer.state())
        new_words = []
        self._vocabulary_axes: dict[str, int] = {}
        if initial_featurizer.gives == "sequences" and isinstance(
            initial_featurizer, WordFeaturizer
        ):
            known_words = set(initial_featurizer.get_known_words())
            vocabulary_limits = (
                initial_featurizer.settings.min_count,
                initial_featurizer.settings.max_count,
                initial_featurizer.settings.max_words,
            )
            fitted_words = Vocabulary.fit(
                initial_featurizer.tokenize(initial_featurizer.get_fitting_texts(data)),
                *vocabulary_limits,
            ).words
            new_words = [word for word in fitted_words if word not in known_words]
            self._vocabulary_axes = (
                self._find_vocabulary_axes(initial_featurizer.size + len(new_words)) or {}
            )
        if self._vocabulary_axes:
            state["vocabulary"] += new_words
            log.info(
                f"The starting model's {len(known_words):,} words are kept, and "
                f"{len(new_words):,} added."
            )
        elif initial_featurizer.get_known_words():
            word_count = len(initial_featurizer.get_known_words())
            statistics = initial_featurizer.compute_statistics(data.whole_texts)
            log.info(
                f"The starting model's {word_count:,} words are kept, and none added. They leave "
                f"{statistics['unknown_word_rate']:.1%} of the training tokens unknown."
            )
        self.featurizer.settings = initial_featurizer.settings
        self.featurizer.restore(state)

    def _find_class_axes(self, weights: Weights) -> dict[str, list[int]]:
        """Find the output layer: the arrays whose shapes depend on the number of classes."""
        input_size = self.initial_pipeline.featurizer.size
        class_count = len(self.initial_pipeline.label_space.names)
        shapes = self._compute_shapes(input_size, class_count)
        axes = _find_changed_axes(shapes, self._compute_shapes(input_size, class_count + 1))
        for name, shape in _get_shapes(weights).items():
            # An encoder creates its output layer after construction.
            if name not in shapes and shape.count(class_count) == 1:
                axes[name] = [shape.index(class_count)]
        return axes

    def _build_initial_weights(self) -> Weights:
        weights = self.initial_pipeline.model.save_weights()
        weights = {name: weights[name] for name in _get_shapes(weights)}
        for name, axis in self._vocabulary_axes.items():
            ids = np.arange(self.featurizer.size)
            ids[self.initial_pipeline.featurizer.size :] = (
                UNKNOWN_ID  # initialize new words from UNKNOWN
            )
            weights[name] = weights[name].take(ids, axis)

        initial_classes = list(map(get_label_key, self.initial_pipeline.label_space.names))
        classes = list(map(get_label_key, self.label_space.names))
        output_axes = self._find_class_axes(weights)
        random_weights = self.model.save_weights()
        if sorted(initial_classes) == sorted(classes):
            order = [initial_classes.index(name) for name in classes]
            for name, axes in output_axes.items():
                for axis in axes:
                    weights[name] = weights[name].take(order, axis)
            log.info("All the weights carry over, since the classes are the same.")
        elif output_axes.keys() >= weights.keys():
            raise SentlabError(
                f"init has no transferable weights: model={self.name} is only an output layer, and "
                "the starting model's classes are "
                f"{format_names(self.initial_pipeline.label_space.names)}. "
                "Map the data's classes to those with data.labels, or remove init."
            )
        else:
            weights |= {
                name: random_weights[name] for name in output_axes.keys() & random_weights.keys()
            }
            log.info(
                "The weights carry over, except for the output layer, which is new: the starting "
                f"model's classes are {format_names(self.initial_pipeline.label_space.names)}."
            )
        if _get_shapes(weights) != _get_shapes(random_weights):
            raise self._make_mismatch_error("its weight shapes differ")
        return weights

    def _prepare_stages(self, task: Task) -> Iterator[Stage | Solve]:
        """Skip any pretraining, which would overwrite the starting model's weights."""
        stages = dropwhile(lambda stage: stage.name != "train", self.model.stages(task))
        if (first_stage := next(stages, None)) is None:
            raise SentlabError(f"init needs a stage named 'train', and model={self.name} has none.")
        self.model.load_initial_weights(self._build_initial_weights())
        yield first_stage
        yield from stages

    def get_reports(self) -> dict[str, Any]:
        return {}  # reports describe featurizer fitting, which the earlier run did
