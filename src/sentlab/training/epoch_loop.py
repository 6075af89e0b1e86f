"""The training loop of a stage: epochs, weight averaging, early stopping and checkpoints."""

import math
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from ..errors import SentlabError
from ..models.base import Model, Stage
from ..models.components import resolve_component
from ..nn import devices
from ..utils.compilation import get_work_seconds, get_work_time
from ..utils.progress import get_stage_timer, make_progress_bar
from ..utils.threads import seed_generators
from .accelerator_runner import AcceleratorStepRunner
from .batch_sampler import BatchSampler
from .callbacks import Callback, FitState, TensorBoardCallback
from .checkpoints import Checkpoint, TrainerState
from .context import Context, TrainingResult
from .loss_meter import LossMeter
from .step_runner import StepRunner
from .validation import Validator
from .weights import StageWeights, State, copy_state, refit_batch_norms

DIVERGENCE_FACTOR = 4  # an epoch's main loss, as a multiple of the untrained model's
INITIAL_LOSS_TEXTS = 128  # the sample size for the untrained model's loss


class EpochResult(NamedTuple):
    batches: list[np.ndarray]  # the rows of each optimizer step
    losses: dict[str, float]  # the mean of each, the main one first
    logged_values: dict[str, float]  # with the learning rate and the gradient norm
    mean_weights: State | None
    seconds: float  # training time, excluding validation


class EpochLoop:
    def __init__(
        self, model: Model, stage: Stage, stage_index: int, context: Context, output_directory: Path
    ) -> None:
        schedule = stage.schedule
        self.model = model
        self.stage = stage
        self.stage_index = stage_index
        self.context = context
        self.sampler = BatchSampler(model, stage)
        self.steps_per_epoch = self.sampler.step_count
        self.total_steps = min(self.steps_per_epoch * schedule.epochs, schedule.max_steps or 2**62)
        self.validator = Validator(stage.name, stage.validation, schedule.monitor, context)
        self.runner = None
        if not stage.learn:
            batches = self.sampler.shuffle_batches(np.random.default_rng(context.seed))
            sample_batches = self.sampler.take_first_batches(batches, INITIAL_LOSS_TEXTS)
            on_accelerator = devices.is_accelerator(model.device)
            runner_type = AcceleratorStepRunner if on_accelerator else StepRunner
            self.runner = runner_type(model, stage, self.total_steps, sample_batches)
            self.weights = StageWeights(self.runner.weights, model)
        elif stage.resumable:
            self.weights = StageWeights(stage.parameters, None)
        else:
            self.weights = StageWeights([*stage.parameters, *model.parameters()], model)
        self.best_weights = (
            self.weights.clone_state() if stage.validation or schedule.averaging else {}
        )
        self.fit_state = FitState(context, model, stage.name, output_directory, self.total_steps)
        self.callbacks: list[Callback] = [TensorBoardCallback()]
        for spec in schedule.callbacks:
            self.callbacks.append(resolve_component(schedule, "callbacks", spec).instantiate())

    def run(self) -> TrainingResult:
        stage, schedule = self.stage, self.stage.schedule
        directory = self.context.checkpoint_directory
        file_name = f"{self.context.prefix}{self.stage_index}_{stage.name}.safetensors"
        checkpoint = Checkpoint(directory and directory / file_name)
        trainer_state, state = checkpoint.load_state()
        if not trainer_state.finished:
            self._call_hook("on_fit_start")
        if state:
            self._restore_state(state)
        get_stage_timer().add_saved_seconds(stage.name, trainer_state.seconds)
        early_stopping_epochs = max(
            schedule.patience or math.inf, schedule.patience_steps / self.steps_per_epoch
        )

        while not trainer_state.finished:
            trainer_state.epoch += 1
            epoch_result = self._train_epoch(trainer_state)
            self._check_divergence(epoch_result, trainer_state.epoch)
            self._validate_epoch(epoch_result, trainer_state)
            should_stop_early = (
                trainer_state.epoch - trainer_state.best_epoch >= early_stopping_epochs
            )
            is_last_epoch = trainer_state.epoch * self.steps_per_epoch >= self.total_steps
            trainer_state.finished = (
                should_stop_early or is_last_epoch or self.fit_state.should_stop
            )
            if trainer_state.finished:
                self._finish_stage()
                checkpoint.save_state(trainer_state, {"latest": self.weights.get_state()})
            elif self.runner or stage.resumable:
                checkpoint.save_state(trainer_state, self._collect_state())

        self._seed_epoch(0)
        return TrainingResult(
            trainer_state.history,
            trainer_state.best_epoch,
            trainer_state.texts / trainer_state.seconds,
        )

    def _call_hook(self, name: str) -> None:
        for callback in self.callbacks:
            getattr(callback, name)(self.fit_state)

    def _finish_stage(self) -> None:
        if self.runner:
            self.runner.zero_grad()
        self.weights.load_state(self.best_weights)
        self._call_hook("on_fit_end")

    def _list_stateful_components(self) -> list[Any]:
        runner_components = [self.runner.optimizer, self.runner.method] if self.runner else []
        return [*runner_components, *self.callbacks]

    def _collect_state(self) -> dict[str, Any]:
        component_states = [
            component.state_dict() for component in self._list_stateful_components()
        ]
        return {
            "latest": self.weights.get_state(),
            "best": self.best_weights,
            "parts": component_states,
        }

    def _restore_state(self, state: dict[str, Any]) -> None:
        self.weights.load_state(state["latest"])
        if "parts" in state:  # a finished stage keeps only its weights
            copy_state(self.best_weights, state["best"])
            for component, saved_state in zip(
                self._list_stateful_components(), state["parts"], strict=True
            ):
                component.load_state_dict(saved_state)

    def _check_divergence(self, epoch: EpochResult, epoch_number: int) -> None:
        main_loss_name = next(iter(epoch.losses))
        max_loss = (
            DIVERGENCE_FACTOR * max(self.runner.initial_loss, 0.1) if self.runner else math.inf
        )
        causes = [
            f"the {'' if name == main_loss_name else f'{name} '}loss rose to {loss:.3g}"
            for name, loss in epoch.losses.items()
            if not math.isfinite(loss) or (name == main_loss_name and loss >= max_loss)
        ]
        if causes or not self.weights.are_finite():
            cause = causes[0] if causes else "a weight is no longer finite"
            raise SentlabError(
                f"Training diverged in epoch {epoch_number} of {self.stage.name}: {cause}. "
                f"Lower the learning rate, now lr={self.stage.schedule.lr:g}."
            )

    def _update_best_weights(
        self, scores: dict[str, float], trainer_state: TrainerState
    ) -> list[float]:
        # Without validation data all scores are equal, so `>=` selects the latest weights.
        selection_score = self.validator.compute_selection_score(scores)
        if trainer_state.best_merit is None or selection_score >= trainer_state.best_merit:
            trainer_state.best_merit = selection_score
            trainer_state.best_epoch = trainer_state.epoch
            copy_state(self.best_weights, self.weights.get_state())
        return selection_score

    def _validate_mid_epoch(self, trainer_state: TrainerState, step: int) -> float:
        """Validate within an epoch, and return the seconds that it took."""
        start_time = get_work_time()
        scores = self.validator.validate(self.model)
        self.validator.log_mid_epoch_scores(step, scores)
        self._update_best_weights(scores, trainer_state)
        self.fit_state.scores = scores
        self._call_hook("on_validation_end")
        self.model.train()
        return get_work_seconds(start_time)

    def _validate_epoch(self, epoch: EpochResult, trainer_state: TrainerState) -> None:
        """Validate and record an epoch's weights, and keep them if they are the best so far."""
        latest_weights = {}
        if epoch.mean_weights:
            latest_weights = self.weights.clone_state()
            self.weights.load_state(epoch.mean_weights)
            if runner := self.runner:
                sample_batches = self.sampler.take_first_batches(
                    epoch.batches, self.stage.schedule.batch_norm_texts
                )
                refit_batch_norms(self.model, lambda: runner.compute_mean_loss(sample_batches))
        scores = self.validator.validate(self.model)
        selection_score = self._update_best_weights(scores, trainer_state)

        text_count = sum(map(len, epoch.batches))
        metrics = self._build_loss_metrics(epoch.losses) | epoch.logged_values
        formatted_metrics = ", ".join(
            f"{name} {value:{'.3g' if name in epoch.logged_values else '.4f'}}"
            for name, value in metrics.items()
        )
        metrics["docs_per_second"] = text_count / epoch.seconds
        label = f"epoch {trainer_state.epoch:2}: {formatted_metrics}"
        trainer_state.history.append(
            self.validator.record_epoch(trainer_state.epoch, label, metrics, scores)
        )
        self.fit_state.epoch_metrics, self.fit_state.scores = metrics, scores
        if scores:
            self._call_hook("on_validation_end")
        self.weights.load_state(latest_weights)
        self._call_hook("on_train_epoch_end")
        trainer_state.texts += text_count
        trainer_state.seconds += epoch.seconds
        if self.runner:
            loss = scores.get("loss", metrics[self.stage.loss_name])
            self.runner.optimizer.end_epoch(loss, selection_score[0] if selection_score else -loss)

    def _build_loss_metrics(self, losses: dict[str, float]) -> dict[str, float]:
        """Return the total of `losses` by metric name, and each term if there are several."""
        loss_terms = {f"{name.removesuffix('_loss')}_loss": loss for name, loss in losses.items()}
        return {self.stage.loss_name: sum(losses.values())} | (
            loss_terms if len(loss_terms) > 1 else {}
        )

    def _seed_epoch(self, epoch: int) -> np.random.Generator:
        """Seed `epoch` independently of earlier epochs, so that a resumed run is reproducible."""
        rng = np.random.default_rng([self.context.seed, self.stage_index, epoch])
        seed_generators(int(rng.integers(1 << 32)), self.context.device)
        return rng

    def _train_epoch(self, trainer_state: TrainerState) -> EpochResult:
        start_time = get_work_time()
        stage, schedule, state = self.stage, self.stage.schedule, self.fit_state
        first_step = (trainer_state.epoch - 1) * self.steps_per_epoch
        state.epoch, state.step, state.epoch_metrics = trainer_state.epoch, first_step, {}
        batches = self.sampler.shuffle_batches(self._seed_epoch(trainer_state.epoch))
        batches = batches[: self.total_steps - first_step]
        self.model.train()
        max_snapshots = 1 if stage.learn else schedule.snapshots
        total_snapshots = min(max_snapshots, math.ceil(len(batches) / schedule.snapshot_steps))
        validation_count = schedule.validations if stage.validation else 1
        validation_snapshots = {
            total_snapshots * validation_number // validation_count
            for validation_number in range(1, validation_count)
        }
        mean_weights = self.weights.clone_state() if schedule.averaging else None
        meter = LossMeter()
        with make_progress_bar(
            f"{stage.name} epoch {trainer_state.epoch}", sum(map(len, batches))
        ) as progress:
            for snapshot_count, steps in enumerate(
                np.array_split(np.arange(len(batches)), total_snapshots), 1
            ):
                interval_batches = [batches[step] for step in steps]
                if stage.learn:
                    meter.add_losses(
                        {"main": float(stage.learn(interval_batches))}, {}, len(interval_batches)
                    )
                    state.step += len(interval_batches)
                    self._end_step(meter, ends_interval=True)
                elif runner := self.runner:
                    for rows in interval_batches:
                        is_interval_end = (
                            rows is interval_batches[-1]
                        )  # measuring every norm slows small models
                        outputs = runner.step(runner.prepare_step(rows), is_interval_end)
                        meter.add_losses(outputs.losses, outputs.logged_values)
                        if is_interval_end and outputs.gradient_norm is not None:
                            meter.gradient_norms.append(float(outputs.gradient_norm))
                        state.step += 1
                        state.losses = outputs.losses
                        self._end_step(meter, is_interval_end)
                        if state.should_stop:
                            break
                if not all(map(math.isfinite, meter.compute_epoch_means()[0].values())):
                    break
                progress.update(sum(map(len, interval_batches)))
                if mean_weights:
                    self.weights.add_to_mean(mean_weights, snapshot_count)
                if snapshot_count in validation_snapshots and not state.should_stop:
                    start_time += self._validate_mid_epoch(trainer_state, state.step)
                if state.should_stop:
                    break
        losses, logged_values = meter.compute_epoch_means()
        logged_values |= self._get_optimizer_metrics(meter.gradient_norms)
        batches = batches[: state.step - first_step]
        return EpochResult(
            batches, losses, logged_values, mean_weights, get_work_seconds(start_time)
        )

    def _end_step(self, meter: LossMeter, ends_interval: bool) -> None:
        self.fit_state.batch_metrics = {}
        if ends_interval:
            losses, logged_values = meter.flush_interval()
            optimizer_metrics = self._get_optimizer_metrics(meter.gradient_norms[-1:])
            self.fit_state.batch_metrics = (
                self._build_loss_metrics(losses) | logged_values | optimizer_metrics
            )
        self._call_hook("on_train_batch_end")

    def _get_optimizer_metrics(self, gradient_norms: list[float]) -> dict[str, float]:
        if not (self.runner and gradient_norms):
            return {}
        return {"lr": self.runner.optimizer.lr, "grad_norm": fmean(gradient_norms)}
