"""The trainer, which runs a model's stages in order."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..errors import SentlabError
from ..evaluation.metrics import METRICS
from ..models.learner import Learner
from ..models.stages import Solve, Stage, Task
from ..settings import Schedule
from ..utils.compilation import get_work_seconds, get_work_time
from ..utils.progress import time_stage
from .context import Context, TrainingResult
from .validation import Validator


def train_stages(
    model: Any, task: Task, context: Context, stages: Iterable[Stage | Solve] | None = None
) -> TrainingResult:
    """Train `model` to its best weights. Return the last stage's result, with the full history."""
    if METRICS[task.schedule.monitor].needs_order and context.label_space.values is None:
        raise SentlabError(
            f"trainer.monitor={task.schedule.monitor} needs ordered classes. "
            "Use numbers as labels, or list the labels from low to high in data.order."
        )
    result = TrainingResult()
    stage_epochs: list[tuple[Schedule, int]] = []
    for stage_index, stage in enumerate(stages or model.stages(task)):
        history = result.history
        with time_stage(stage.name):
            if isinstance(stage, Solve):
                result = _select_best_solution(model, stage, context)
            else:
                from ..nn.devices import explain_out_of_memory  # imports PyTorch
                from .epoch_loop import EpochLoop

                remedy = (
                    f"Lower trainer.batch_size={stage.schedule.batch_size} or the model's sizes. "
                    "Or keep the finished epochs: sentlab train resume=RUN device=cpu"
                )
                with (
                    explain_out_of_memory(context.device, remedy),
                    _open_output_directory(context) as output_directory,
                ):
                    result = EpochLoop(model, stage, stage_index, context, output_directory).run()
        result.history = history + result.history
        result.earlier_stages = stage_epochs.copy()
        if isinstance(stage, Stage) and stage.validation and result.best_epoch:
            stage_epochs.append((stage.schedule, result.best_epoch))
    return result


@contextmanager
def _open_output_directory(context: Context) -> Iterator[Path]:
    """Yield the directory for a callback's files."""
    if context.tensorboard_logger and context.tensorboard_logger.directory:
        yield context.tensorboard_logger.directory
    else:
        with TemporaryDirectory() as directory:
            yield Path(directory)


def _select_best_solution(model: Learner, stage: Solve, context: Context) -> TrainingResult:
    task = stage.task
    validator = Validator(stage.name, task.validation, task.schedule.monitor, context)
    start_time = get_work_time()
    history = []
    best_score = best_solution = None
    for solution_number, solution in enumerate(stage.solutions, 1):
        scores = validator.validate(model)
        context.log_epoch(stage.name, solution_number, {}, scores)
        history.append(validator.record_epoch(solution_number, solution, {}, scores))
        if best_score is None or validator.compute_selection_score(scores) > best_score:
            best_score = validator.compute_selection_score(scores)
            best_solution = solution
            best_weights = deepcopy(model.save_weights())
    if history:
        model.load_weights(best_weights)
    return TrainingResult(
        history, None, len(task.labels) / get_work_seconds(start_time), best_solution
    )
