"""Training callbacks, and the built-in ones that log to TensorBoard."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import SentlabError, format_suggestion
from ..models.components import CALLBACKS, check_signature, format_definition_location
from .context import Context

if TYPE_CHECKING:
    from torch import Tensor

    from ..models.base import Model
    from ..models.stages import Losses


@dataclass
class FitState:
    """The state of a training stage, which every `Callback` hook receives.

    Attributes
    ----------
    model : Model
        The model. In `on_validation_end` it has the weights that were validated.
    stage : str
        The stage's name, which is "train" for the supervised stage.
    output_directory : Path
        The run directory, or a temporary directory if there is no run.
    total_steps : int
        The number of optimizer steps, unless training stops early.
    epoch : int
        The current epoch, from 1.
    step : int
        The number of completed optimizer steps.
    losses : dict of str to Tensor
        The last step's losses by name, detached.
    batch_metrics : dict of str to float
        Means over the steps of a logging interval. It is empty except at an interval's end.
    epoch_metrics : dict of str to float
        Means over the epoch. It is empty until the epoch ends.
    scores : dict of str to float
        The latest validation scores.
    should_stop : bool
        Whether `stop` has been called.
    """

    context: Context
    model: Model
    stage: str
    output_directory: Path
    total_steps: int = 0
    epoch: int = 0
    step: int = 0
    losses: Losses = field(default_factory=dict)
    batch_metrics: dict[str, float] = field(default_factory=dict)
    epoch_metrics: dict[str, float] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)
    should_stop: bool = False

    def log(self, name: str, value: float | Tensor) -> None:
        """Log a scalar to TensorBoard at the current step.

        Parameters
        ----------
        name : str
            The tag, which is prefixed with the stage's name.
        value : float or Tensor
            A number, or a tensor with one element.
        """
        scalar = value.item() if hasattr(value, "item") else value
        self.context.log_scalars(self.stage, {name: float(scalar)}, self.step)

    def log_histogram(self, name: str, values: Tensor | np.ndarray) -> None:
        """Log a histogram to TensorBoard at the current step.

        Parameters
        ----------
        name : str
            The tag, which is prefixed with the stage's name.
        values : Tensor or ndarray
            Values of any shape, dense or sparse. Non-finite values are ignored.
        """
        if self.context.tensorboard_logger:
            if not isinstance(values, np.ndarray):
                values = values.detach().to_dense().float().numpy(force=True)
            self.context.tensorboard_logger.log_histogram(
                self.context.get_tag(f"{self.stage}/{name}"), values, self.step
            )

    def stop(self) -> None:
        """End the stage after this step. The best validated weights are still restored."""
        self.should_stop = True


class Callback:
    """Override any of the hooks, and name the subclass in `trainer.callbacks`.

    Each fold and ensemble member gets a new instance.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        hook_names = [name for name in vars(Callback) if name.startswith("on_")]
        for name, method in vars(cls).items():
            if name in hook_names:
                check_signature(method, "self", "state")
            elif name.startswith("on_") and callable(method):
                raise SentlabError(
                    f"{format_definition_location(method)} would never be "
                    f"called.{format_suggestion(name, hook_names)} "
                    f"The hooks are: {', '.join(hook_names)}."
                )

    def on_fit_start(self, state: FitState) -> None:
        """Called before the first step. On resuming, `load_state_dict` follows it.

        Parameters
        ----------
        state : FitState
            The stage's state, with `model` and `total_steps` set.
        """

    def on_train_batch_end(self, state: FitState) -> None:
        """Called after each optimizer step, while the parameters still have their gradients.

        Parameters
        ----------
        state : FitState
            The stage's state, with this step's `step` and `losses`.
        """

    def on_train_epoch_end(self, state: FitState) -> None:
        """Called after each epoch and its validation.

        Parameters
        ----------
        state : FitState
            The stage's state, with this epoch's `epoch_metrics` and `scores`.
        """

    def on_validation_end(self, state: FitState) -> None:
        """Called after each validation, and never without validation data.

        Parameters
        ----------
        state : FitState
            The stage's state, with the new `scores`.
        """

    def on_fit_end(self, state: FitState) -> None:
        """Called after the best weights are restored. Changes to the weights persist.

        Parameters
        ----------
        state : FitState
            The stage's final state.
        """

    def state_dict(self) -> dict[str, Any]:
        """Return the state to store in a checkpoint.

        Returns
        -------
        dict
            Tensors, arrays, numbers, strings and containers of them. Other objects are omitted.
        """
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore the state when a run resumes.

        Parameters
        ----------
        state : mapping
            The result of `state_dict`, with its tensors on the CPU.
        """


class TensorBoardCallback(Callback):
    """Logs the loss curves and the validation scores. Every stage has it."""

    def on_train_batch_end(self, state: FitState) -> None:
        if state.batch_metrics:
            metrics = {f"batch_{name}": value for name, value in state.batch_metrics.items()}
            state.context.log_scalars(state.stage, metrics, state.step)

    def on_validation_end(self, state: FitState) -> None:
        if not state.epoch_metrics:  # within an epoch
            state.context.log_scalars(f"{state.stage}/batch_validation", state.scores, state.step)

    def on_train_epoch_end(self, state: FitState) -> None:
        state.context.log_epoch(state.stage, state.epoch, state.epoch_metrics, state.scores)


@CALLBACKS.register("histograms")
class Histograms(Callback):
    """Logs each parameter's values and gradient, at each point of the loss curve."""

    def on_train_batch_end(self, state: FitState) -> None:
        for name, weight in state.model.named_parameters() if state.batch_metrics else ():
            if weight.grad is not None:
                state.log_histogram(f"weights/{name}", weight)
                state.log_histogram(f"gradients/{name}", weight.grad)
