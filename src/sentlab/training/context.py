"""The context of a training call, and its result."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ..evaluation.metrics import LabelSpace, Scores
from ..settings import Schedule
from .settings import TrainerSettings

if TYPE_CHECKING:  # prediction must not import TensorBoard, which is slow
    from .tensorboard_logger import TensorBoardLogger


@dataclass(frozen=True)
class Context:
    """The settings, device, seed and output locations of a training call."""

    settings: TrainerSettings
    label_space: LabelSpace
    device: str
    seed: int
    tensorboard_logger: TensorBoardLogger | None = None
    checkpoint_directory: Path | None = None
    fold: str = ""  # the prefix of TensorBoard tags, when a run has several folds
    prefix: str = ""  # the prefix of stage names, when a fold has several models

    def with_prefix(self, name: str) -> Self:
        """Return a copy for the submodel `name`, which is appended to `prefix`."""
        return replace(self, prefix=f"{self.prefix}{name}/")

    def log_scalars(self, group: str, values: Mapping[str, object], step: int) -> None:
        if self.tensorboard_logger:
            self.tensorboard_logger.log_scalars(self.get_tag(group), values, step)

    def log_epoch(
        self, stage: str, epoch: int, metrics: Mapping[str, float], scores: Mapping[str, float]
    ) -> None:
        """Log the training `metrics` and validation `scores` of an epoch or a solution."""
        self.log_scalars(stage, metrics, epoch)
        self.log_scalars("validation" if stage == "train" else f"{stage}/validation", scores, epoch)

    def get_tag(self, name: str) -> str:
        return self.fold + self.prefix + name


@dataclass
class TrainingResult:
    history: list[dict[str, Any]] = field(default_factory=list)  # a record for each epoch
    best_epoch: int | None = None
    docs_per_second: float | None = None
    best_solution: str | None = None  # as a `Solve` stage named it, such as "c=0.3"
    # The schedule and the best epoch of each earlier stage that had validation data.
    earlier_stages: list[tuple[Schedule, int]] = field(default_factory=list)
    validation: Scores | None = None  # of the finished pipeline
