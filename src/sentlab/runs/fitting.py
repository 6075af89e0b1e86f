"""Fit a pipeline from resolved settings. Every entry point fits through `fit_pipeline`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..data.training_data import TrainingData
from ..evaluation.calibration import softmax
from ..evaluation.metrics import METRICS
from ..evaluation.ranking import select_most_confident
from ..evaluation.thresholds import Threshold
from ..pipelines.base import Pipeline, SelectedParameters
from ..training.class_imbalance import compute_class_weights
from ..training.context import Context, TrainingResult
from ..training.settings import SelfTraining, TrainerSettings
from ..utils.cache import use_run_cache
from ..utils.threads import use_threads, using_kernels
from .settings import RunSettings
from .transfer import SourceModels

if TYPE_CHECKING:
    from ..training.tensorboard_logger import TensorBoardLogger

log = logging.getLogger(__name__)

# Used when the dataset is too small for a validation split.
DEFAULT_SELECTED_PARAMETERS: SelectedParameters = {"rounds": [{}], "threshold": None}


class FitResult(NamedTuple):
    settings: RunSettings
    pipeline: Pipeline
    training: TrainingResult
    selected_parameters: (
        SelectedParameters  # the threshold, and each round's parameters up to the best round
    )


@contextmanager
def use_runtime(settings: RunSettings) -> Iterator[None]:
    """Apply `settings.kernels` and `settings.threads`, and lease the cache entries in use."""
    with using_kernels(settings.kernels), use_threads(settings.threads), use_run_cache():
        yield


def fit_pipeline(
    settings: RunSettings,
    data: TrainingData,
    sources: SourceModels,
    selected_parameters: SelectedParameters | None = None,
    tensorboard_logger: TensorBoardLogger | None = None,
    checkpoint_directory: Path | None = None,
    tag_prefix: str = "",
) -> FitResult:
    """Train a pipeline with any rounds of self-training, calibrate it, and set its threshold.

    Parameters
    ----------
    settings : the output of `resolve_settings`.
    data : its validation texts select the hyperparameters, calibration, round and threshold.
    sources : the teacher and the starting model.
    selected_parameters : those of an earlier fit, for `data` without validation texts.
    tensorboard_logger : receives the training scalars.
    checkpoint_directory : the checkpoint directory.
    tag_prefix : the prefix of the TensorBoard tags.

    Returns
    -------
    The best round's pipeline and training result, with the selected parameters.
    """
    context = Context(
        settings.trainer,
        data.label_space,
        settings.device,
        settings.seed,
        tensorboard_logger,
        checkpoint_directory,
        tag_prefix,
    )
    replayed_rounds = (
        selected_parameters["rounds"]
        if selected_parameters
        else [None] * (1 + settings.self_training.rounds)
    )
    monitor = settings.trainer.monitor
    sign = METRICS[monitor].sign
    best_score = -np.inf
    history = []
    rounds = []
    if settings.init and not (
        selected_parameters or len(data.validation_labels)
    ):  # inner folds calibrate
        is_trained = sources.compute_trained_mask("init", data.whole_texts)
        data = replace(data, inherited_rows=data.whole_texts.rows[is_trained])
    round_data = data
    pipeline = sources.create_pipeline(settings)
    for round_index, round_parameters in enumerate(
        replayed_rounds if len(data.unlabeled) else replayed_rounds[:1]
    ):
        if round_index:
            round_data = _add_pseudo_labels(pipeline, data, settings.self_training, round_index)
            pipeline = sources.create_pipeline(settings)
        round_context = context.with_prefix(f"round{round_index}") if round_index else context
        result = pipeline.fit(round_data, round_context, round_parameters)
        if settings.trainer.removes_class_bias and not (
            result.validation or pipeline.offsets.any()
        ):
            _remove_class_bias(pipeline, round_data, settings.trainer)
        history += result.history
        rounds.append(pipeline.get_selected_parameters())
        if result.validation and result.validation[monitor] is None:
            raise METRICS.create_undefined_error(monitor)
        score = sign * result.validation[monitor] if result.validation else 0
        if score >= best_score:  # without validation data, the last round is selected
            best_score, best_round = score, (pipeline, result, round_index)
    pipeline, result, round_index = best_round
    result.history = history
    pipeline.training_columns = data.training_columns
    if len(rounds) > 1 and not selected_parameters:
        log.info("Keeping round %d", round_index)

    target, classes = settings.threshold, data.label_space.names
    if selected_parameters and selected_parameters["threshold"] is not None:
        pipeline.threshold = Threshold(
            target.find_class_index(classes), selected_parameters["threshold"]
        )
    elif target.label is not None and result.validation:
        probabilities = softmax(pipeline.validation_logits)
        pipeline.threshold = target.select_threshold(classes, data.validation_labels, probabilities)
        result.validation |= pipeline.score(data.validation_labels, probabilities)
    threshold = pipeline.threshold and pipeline.threshold.probability
    selected_parameters = {"rounds": rounds[: round_index + 1], "threshold": threshold}
    return FitResult(settings, pipeline, result, selected_parameters)


def _remove_class_bias(pipeline: Pipeline, data: TrainingData, settings: TrainerSettings) -> None:
    """Subtract the log class weights from the logits, if no held-out texts have fitted offsets."""
    weights = compute_class_weights(settings, data.labels, data.label_space.names)
    if weights is not None and not pipeline.decision_offsets.any():
        pipeline.offsets = -np.log(weights)
        pipeline.decision_offsets = np.log(weights) / pipeline.temperature


def _add_pseudo_labels(
    pipeline: Pipeline, data: TrainingData, settings: SelfTraining, round_index: int
) -> TrainingData:
    """Pseudo-label the unlabelled texts with the highest confidence (Yarowsky 1995)."""
    class_fractions = np.bincount(data.labels) / len(data.labels)
    quotas = class_fractions * (
        len(data.unlabeled) * settings.share * round_index / settings.rounds
    )
    rows, pseudo_labels = select_most_confident(pipeline.compute_logits(data.unlabeled), quotas)
    log.info(f"Self-training round {round_index}, with {len(rows):,} pseudo-labels")
    return data.add_pseudo_labels(rows, pseudo_labels)
