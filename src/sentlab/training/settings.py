"""The `trainer` and `self_training` config sections. No PyTorch."""

from typing import Annotated, Literal

from pydantic import Field

from ..settings import PositiveFloat, Schedule, Section


class TrainerSettings(Schedule):
    calibrate: bool
    class_weights: Literal["auto", "corrected", "balanced"] | dict[str, PositiveFloat] | None
    max_class_weight: Annotated[float, Field(ge=1)]
    sequence_lr_scale: Literal["auto"] | PositiveFloat

    @property
    def corrects_imbalance(self) -> bool:
        return self.class_weights == "corrected"

    @property
    def removes_class_bias(self) -> bool:
        """Whether calibration must undo the effect of class weights on the probabilities."""
        return self.corrects_imbalance or (self.calibrate and self.class_weights is not None)


class SelfTraining(Section):
    rounds: Annotated[int, Field(ge=0, le=100)]
    share: Annotated[float, Field(gt=0, le=1)]
