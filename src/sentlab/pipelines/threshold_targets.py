"""Select a decision threshold for a target precision or recall, and report the result."""

from collections.abc import Iterator
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from ..data.labels import get_label_key
from ..errors import SentlabError, format_names
from ..evaluation.metrics import Scores
from ..evaluation.thresholds import (
    TargetMetric,
    Threshold,
    choose_threshold,
    compute_lower_bound,
    compute_wilson_interval,
    get_error_rate,
)
from ..settings import Section

TargetValue = Annotated[float, Field(gt=0, le=1)]


class ThresholdTarget(Section):
    """The `threshold` section of the config."""

    label: Annotated[str, BeforeValidator(str)] | None = None
    precision: TargetValue | None = None
    recall: TargetValue | None = None
    confidence: Annotated[float, Field(ge=0.5, lt=1)] | None = 0.9

    @model_validator(mode="after")
    def _validate_completeness(self) -> Self:
        metric_count = (self.precision is not None) + (self.recall is not None)
        if metric_count != (self.label is not None):
            raise ValueError(
                "Name a label and either its precision or its recall, "
                "as in threshold.label=negative threshold.precision=0.95"
            )
        return self

    @property
    def metric(self) -> TargetMetric:
        return "precision" if self.precision else "recall"

    @property
    def target_value(self) -> float:
        return getattr(self, self.metric)

    def find_class_index(self, classes: list[str]) -> int:
        if self.label in classes:
            return classes.index(self.label)
        keys = list(map(get_label_key, classes))
        if get_label_key(str(self.label)) not in keys:
            raise SentlabError(
                f"threshold.label={self.label} is none of {format_names(classes)}. Use one of them."
            )
        return keys.index(get_label_key(str(self.label)))

    def check_validation_labels(self, classes: list[str], validation_labels: np.ndarray) -> None:
        """Raise before training if `label` does not occur in `validation_labels`."""
        if self.label is not None and self.find_class_index(classes) not in validation_labels:
            raise SentlabError(
                "The threshold is chosen on validation texts, but none of them has "
                f"threshold.label={self.label}. Add texts of that class, or set "
                "protocol=holdout protocol.validation=0.2."
            )

    def select_threshold(
        self, classes: list[str], labels: np.ndarray, probabilities: np.ndarray
    ) -> Threshold:
        """Select the threshold from validation `labels` and `probabilities`, (texts, classes)."""
        self.check_validation_labels(classes, labels)
        class_index = self.find_class_index(classes)
        cutoff = choose_threshold(
            probabilities[:, class_index],
            labels == class_index,
            self.metric,
            self.target_value,
            self.confidence,
        )
        return Threshold(class_index, cutoff)

    def build_report(self, probability: float, **splits: Scores) -> dict[str, Any]:
        """Summarize a threshold for `metrics.json`, from its scores on each of `splits`."""
        classes = list(splits["validation"]["per_class"])
        class_index = self.find_class_index(classes)
        outcomes = {
            name: self._compute_outcome(scores, class_index) for name, scores in splits.items()
        }
        lower_bound = self._compute_lower_bound(outcomes["validation"])
        return {
            "label": classes[class_index],
            "probability": probability,
            "measure": self.metric,
            "target": self.target_value,
            "confidence": self.confidence,
            "lower_bound": lower_bound,
            "met": lower_bound >= self.target_value,
            **outcomes,
        }

    def build_run_report(self, metrics: dict[str, Any]) -> dict[str, Any] | None:
        """Describe the saved model's threshold, with the scores of all folds' thresholds."""
        if self.label is None:
            return None
        folds = metrics.get("folds", [metrics])
        probability = folds[0]["choices"]["threshold"]
        report = self.build_report(
            probability, validation=metrics["validation"], test=metrics["test"]
        )
        # Each fold has its own threshold, so a bound from the pooled texts would be invalid.
        lower_bound = min(
            self.build_report(probability, validation=fold["validation"])["lower_bound"]
            for fold in folds
        )
        return report | {"lower_bound": lower_bound, "met": lower_bound >= self.target_value}

    def _compute_lower_bound(self, outcome: dict[str, Any]) -> float:
        """Return the lower confidence bound of the target metric in a validation `outcome`."""
        estimate, count = outcome[self.metric], outcome["texts"]
        if self.confidence is None:
            return float(estimate)
        # Recall is monotonic in the threshold, so its bound needs no selection correction.
        is_recall = self.metric == "recall"
        error_rate = 1 - self.confidence if is_recall else get_error_rate(self.confidence)
        return float(compute_lower_bound(round(estimate * count), count, error_rate))

    def _compute_outcome(self, scores: Scores, class_index: int) -> dict[str, Any]:
        confusion = np.array(scores["confusion_matrix"])
        true_positives = confusion[class_index, class_index]
        totals = {
            "precision": confusion[:, class_index].sum(),
            "recall": confusion[class_index].sum(),
        }
        text_count = totals[self.metric]
        return {
            **{name: float(true_positives / max(total, 1)) for name, total in totals.items()},
            "texts": int(text_count),  # the denominator of the target metric
            "interval": list(map(float, compute_wilson_interval(true_positives, text_count)))
            if text_count
            else [0.0, 1.0],
        }


def describe_threshold(report: dict[str, Any]) -> Iterator[str]:
    """Yield summary lines with the threshold and its scores on each split."""
    metric = report["measure"]
    other_metric = "recall" if metric == "precision" else "precision"
    yield (
        f"threshold   {report['label']!r} from a probability of {report['probability']:.4g}, "
        f"for {100 * report['target']:g}% {metric}"
    )
    for split in ("validation", "test"):
        if outcome := report.get(split):
            low, high = outcome["interval"]
            yield (
                f"            {split}: {metric} {outcome[metric]:.1%} of {outcome['texts']:,} "
                f"texts (95% interval {low:.1%} to {high:.1%}), {other_metric} "
                f"{outcome[other_metric]:.1%}"
            )


def get_threshold_caveat(report: dict[str, Any]) -> str | None:
    """Return a warning if the threshold misses its target, otherwise None."""
    if report["met"]:
        return None
    validation, metric = report["validation"], report["measure"]
    confidence_note = ""
    if confidence := report.get("confidence"):
        confidence_note = (
            f", which ensures only {report['lower_bound']:.1%} on new texts "
            f"at threshold.confidence={confidence:g}"
        )
    return (
        f"the target was not met: the threshold gives {validation[metric]:.1%} {metric} on "
        f"{validation['texts']:,} validation texts{confidence_note}. Lower threshold.{metric}="
        f"{report['target']:g}, raise protocol.validation, or train a better model"
    )
