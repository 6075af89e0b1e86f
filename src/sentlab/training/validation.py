"""Score a model on validation data while it trains, and log the scores."""

import logging
from dataclasses import dataclass
from typing import Any

from ..evaluation.calibration import fit_decision_offsets, fit_temperature, softmax
from ..evaluation.metrics import METRICS, compute_scores
from ..models.learner import Learner
from ..models.stages import Examples
from .context import Context

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Validator:
    stage: str
    examples: Examples | None
    metric: str
    context: Context

    def validate(self, model: Learner) -> dict[str, float]:
        if self.examples is None:
            return {}
        if self.examples.labels is None:
            return model.unsupervised_scores(self.examples.inputs)
        labels = self.examples.labels
        logits = model.predict_logits(self.examples.inputs)
        # Without offsets, accuracy would favour an epoch that never predicts the minority class.
        if self.examples.is_imbalanced:
            logits += fit_decision_offsets(logits, labels)
            logits /= fit_temperature(logits, labels)
        scores = compute_scores(labels, softmax(logits), self.context.label_space)
        if METRICS[self.metric].function and scores[self.metric] is None:
            raise METRICS.create_undefined_error(self.metric)
        return {name: value for name, value in scores.items() if isinstance(value, float)}

    def _get_selection_metrics(self, scores: dict[str, float]) -> list[str]:
        preferred_metrics = dict.fromkeys([self.metric, "loss"])
        return [name for name in preferred_metrics if name in scores] or list(scores)

    def compute_selection_score(self, scores: dict[str, float]) -> list[float]:
        """Convert `scores` to a sort key for which higher is better. The loss breaks ties."""
        names = self._get_selection_metrics(scores)
        # A model's own `unsupervised_scores` have no entry, and lower is better for them.
        return [scores[name] * (METRICS[name].sign if name in METRICS else -1) for name in names]

    def _format_scores(self, scores: dict[str, float]) -> str:
        return ", ".join(
            f"{name} {scores[name]:.4f}" for name in self._get_selection_metrics(scores)
        )

    def log_mid_epoch_scores(self, step: int, scores: dict[str, float]) -> None:
        """Log the `scores` of a mid-epoch validation at optimizer step `step`."""
        log.info("%s step %d: validation %s", self.stage, step, self._format_scores(scores))

    def record_epoch(
        self, step: int, label: str, metrics: dict[str, float], scores: dict[str, float]
    ) -> dict[str, Any]:
        """Log an epoch or a solution, and return its entry in the history."""
        formatted_scores = self._format_scores(scores)
        # Without `scores`, log only the first two epochs and every tenth at INFO level.
        level = logging.INFO if scores or step < 3 or step % 10 == 0 else logging.DEBUG
        log.log(
            level,
            "%s %s%s",
            self.stage,
            label,
            formatted_scores and f"; validation {formatted_scores}",
        )
        stage = self.context.prefix + self.stage
        return {"stage": stage, "epoch": step, **metrics, "validation": scores}
