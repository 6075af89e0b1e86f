"""Checks of training: overfitting, parameter updates, determinism and resuming."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ..pipelines.base import Pipeline
from ..pipelines.single import SingleModelPipeline
from ..training.tensorboard_logger import TensorBoardLogger
from .check_context import CheckContext
from .outcomes import CheckFailedError, NotApplicable

BATCH_SIZE = 24
STEPS = (20, 150, 600)  # each runs only if the previous count fails


def check_overfitting(check_context: CheckContext) -> None:
    """Require a training accuracy of 90% on a single batch."""
    data = check_context.sample_data(BATCH_SIZE)
    for step_count in STEPS:
        settings = check_context.override_settings(
            epochs=step_count, batch_size=len(data.labels), averaging=False, class_weights="null"
        )
        pipeline = check_context.fit(settings, data)
        correct_count = int(
            (pipeline.compute_raw_logits(data.texts).argmax(1) == data.labels).sum()
        )
        if correct_count >= math.floor(0.9 * len(data.labels)):
            return
    raise CheckFailedError(
        f"The model classifies only {correct_count} of its {len(data.labels)} "
        "training texts correctly.",
        "The logits hardly depend on the text, or trainer.lr is far too low or high. Look for "
        "constant features, an inverted mask, or a softmax or ReLU on the logits. "
        "If the featurizer requires domain-specific text, add data=...",
    )


def check_parameter_updates(check_context: CheckContext) -> None:
    """Require that training changes every parameter that is not frozen."""
    pipeline = check_context.trained_pipeline
    if not (
        isinstance(pipeline, SingleModelPipeline) and hasattr(pipeline.model, "named_parameters")
    ):
        raise NotApplicable("the model is not an nn.Module")
    from .parameters import check_parameters

    check_parameters(check_context)


def _serialize_pipeline(pipeline: Pipeline) -> list[object]:
    return [pipeline.save(), *map(_serialize_pipeline, pipeline.get_children().values())]


def check_determinism(check_context: CheckContext) -> None:
    """Require bit-identical weights from two runs with the same seed."""
    if _serialize_pipeline(check_context.retrained_pipeline) != _serialize_pipeline(
        check_context.trained_pipeline
    ):
        raise CheckFailedError(
            "Two training runs with the same seed end with different weights.",
            "A generator has no seed, as np.random.default_rng() has none, or state is kept in a "
            "class or a global. Seed it from task.seed, or draw from the global generators of "
            "PyTorch, NumPy or `random`, which sentlab seeds.",
        )


class _TrainingInterrupt(BaseException):
    pass


class _InterruptingLogger(TensorBoardLogger):
    """Interrupts each stage once, in epoch 2, after the checkpoint of epoch 1."""

    def __init__(self) -> None:
        self.interrupted_groups: set[str] = set()

    def log_scalars(self, group: str, values: Mapping[str, Any], step: int) -> None:
        if "docs_per_second" in values and step == 2 and group not in self.interrupted_groups:
            self.interrupted_groups.add(group)
            raise _TrainingInterrupt


def check_resume(check_context: CheckContext) -> None:
    """Require bit-identical weights from a run that is interrupted and resumed."""
    if _serialize_pipeline(check_context.retrained_pipeline) != _serialize_pipeline(
        check_context.trained_pipeline
    ):
        raise NotApplicable("training is not deterministic")
    logger = _InterruptingLogger()
    pipeline = None
    while pipeline is None:
        with suppress(_TrainingInterrupt):
            pipeline = check_context.fit(
                board=logger, checkpoints=check_context.directory / "checkpoints"
            )
    if not logger.interrupted_groups:
        raise NotApplicable("the model does not train in epochs")
    if _serialize_pipeline(pipeline) != _serialize_pipeline(check_context.trained_pipeline):
        raise CheckFailedError(
            "A training run that was interrupted and resumed ends with different weights.",
            "Training changes state that the checkpoint omits, such as a counter or a "
            "generator in a plain attribute. Keep it in a buffer, and make optimizers in "
            "`configure_optimizers`. A callback or training step returns it from `state_dict`.",
        )
