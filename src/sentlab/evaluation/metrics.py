"""Classification metrics, as fractions.

Training, searches and reports access a metric only through its entry in `METRICS`.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import mean, stdev
from typing import Any, NamedTuple, SupportsFloat, TypedDict

import numpy as np

from ..errors import SentlabError
from .calibration import compute_calibration_error
from .influence import (
    compute_mcc,
    decompose_by_jackknife,
    decompose_kappa,
    decompose_macro_f1,
    decompose_mcc,
    decompose_roc_auc,
)
from .metric_functions import MetricFunction

Scores = dict[str, Any]
Label = str | int | float | bool

# Other keys of `compute_scores`'s result, and other columns of a report.
_RESERVED_NAMES = frozenset(
    {"per_class", "confusion_matrix", "data", "model", "seeds", "validation", "chosen"}
    | {"parameters", "seconds", "pretrained", "transductive", "command"}
)


class LabelSpace(NamedTuple):
    names: list[str]
    values: list[float] | None = None  # the numeric value of each class, if ordinal
    original_labels: list[Label] | None = None  # in their original types, if passed from Python

    @property
    def labels(self) -> list[Label]:
        return list(self.original_labels or self.names)


def compute_confusion_matrix(
    labels: np.ndarray, predicted: np.ndarray, class_count: int
) -> np.ndarray:
    """Count the examples, with a row for each true class and a column for each predicted one."""
    return np.bincount(labels * class_count + predicted, minlength=class_count**2).reshape(
        class_count, class_count
    )


@dataclass(frozen=True)
class MetricInputs:
    labels: np.ndarray  # class indices, (examples,)
    predictions: np.ndarray  # class indices, (examples,)
    probabilities: np.ndarray  # (examples, classes)
    classes: LabelSpace

    @cached_property
    def confusion(self) -> np.ndarray:
        return compute_confusion_matrix(self.labels, self.predictions, len(self.classes.names))

    @cached_property
    def class_values(self) -> np.ndarray:
        return np.array(self.classes.values)

    @cached_property
    def distances(self) -> np.ndarray:
        """Return the distances between ordered classes, (classes, classes)."""
        return np.abs(np.subtract.outer(self.class_values, self.class_values))


@dataclass(frozen=True)
class Metric:
    heading: str  # in reports, which omit the metric if it is empty
    compute: Callable[[MetricInputs], float | None] | None  # None if a model computes it
    # One value for each example, whose mean is the metric. Reports need it for paired tests.
    decompose: Callable[[MetricInputs], np.ndarray] | None = None
    lower_is_better: bool = False
    needs_order: bool = False  # of the classes
    needs_probabilities: bool = False  # a built-in metric then does not read the predictions
    factor: int = 100  # reports multiply by it
    digits: int = 2
    function: MetricFunction | None = None  # if a plugin registered the metric

    @property
    def sign(self) -> int:
        """Return the factor that makes a higher score better."""
        return -1 if self.lower_is_better else 1

    @property
    def heading_with_unit(self) -> str:
        return f"{self.heading} (%)" if self.factor == 100 else self.heading

    def format_score(self, score: float, sign: str = "") -> str:
        return f"{score * self.factor:{sign}.{self.digits}f}"

    def format_mean_std(self, scores: list[float]) -> str:
        """Format the mean of `scores` and, for 2 or more, their standard deviation."""
        if len(scores) < 2:
            return "".join(map(self.format_score, scores))
        return f"{self.format_score(mean(scores))} ± {self.format_score(stdev(scores))}"


class MetricRecord(TypedDict):
    """A plugin metric's entry in `metrics.json`, for reports that run without the plugin."""

    higher_is_better: bool


def _create_plugin_metric(
    name: str, higher_is_better: bool, function: MetricFunction | None = None
) -> Metric:
    metric = Metric(name, None, lower_is_better=not higher_is_better, factor=1, digits=4)
    if function is None:
        return metric
    return replace(
        metric,
        compute=lambda x: function(x.labels, x.predictions, x.probabilities),
        decompose=lambda x: decompose_by_jackknife(
            function, x.labels, x.predictions, x.probabilities
        ),
        needs_probabilities="probabilities" in function.parameters,
        function=function,
    )


class MetricTable(dict[str, Metric]):
    """The built-in metrics and those of plugins, by name."""

    def register[F: Callable[..., SupportsFloat]](
        self, name: str, *, higher_is_better: bool = True
    ) -> Callable[[F], F]:
        """Return a decorator that adds a function as a metric.

        The function declares any of `labels` and `predictions`, which are class indices of shape
        (texts,), and `probabilities`, of shape (texts, classes). It returns a number.

        Parameters
        ----------
        name : the metric's key in `metrics.json`, and its value for `trainer.monitor`.
        higher_is_better : the direction in which training, searches and reports rank scores.

        Returns
        -------
        A decorator that registers its function and returns it unchanged.
        """
        if not (isinstance(name, str) and name.isidentifier()):
            raise SentlabError(
                f"METRICS.register got name={name!r}. Pass letters, digits and underscores, "
                'as in @METRICS.register("my_metric").'
            )

        def add_function(function: F) -> F:
            metric_function = MetricFunction(name, function)
            if not isinstance(higher_is_better, bool):
                raise SentlabError(
                    f"{metric_function.location} has higher_is_better={higher_is_better!r}. "
                    "Pass True or False."
                )
            # A module may replace its own metric, as when a notebook's cell runs again.
            if (owner := self._find_owner(name)) not in (
                None,
                metric_function.definition.__module__,
            ):
                raise SentlabError(
                    f"{metric_function.location} has name={name!r}, which {owner} already uses. "
                    "Pass another name to METRICS.register."
                )
            self[name] = _create_plugin_metric(name, higher_is_better, metric_function)
            return function

        return add_function

    def _find_owner(self, name: str) -> str | None:
        if function := self.get_functions().get(name):
            return function.definition.__module__
        headings = (metric.heading for metric in self.values())
        return "sentlab" if name in {*self, *headings, *_RESERVED_NAMES} else None

    def get_functions(self) -> dict[str, MetricFunction]:
        """Return the functions that plugins registered."""
        return {name: metric.function for name, metric in self.items() if metric.function}

    def create_undefined_error(self, name: str) -> SentlabError:
        """Return the error for a monitored metric that has no value on the validation data."""
        function = self[name].function
        return SentlabError(
            f"{function.location if function else name} is undefined on the validation data, so "
            f"trainer.monitor={name} cannot rank models. It must return a finite number there."
        )

    def create_records(self) -> dict[str, MetricRecord]:
        """Return the value of `plugin_metrics` in `metrics.json`."""
        return {
            name: {"higher_is_better": not self[name].lower_is_better}
            for name in self.get_functions()
        }

    def merge_records(self, records: Iterable[Mapping[str, MetricRecord]]) -> MetricTable:
        """Return a copy with the metrics that runs recorded. These have no `compute`."""
        recorded_metrics = {
            name: _create_plugin_metric(name, record["higher_is_better"])
            for run_records in records
            for name, record in run_records.items()
            if name not in self
        }
        return MetricTable(self | recorded_metrics)


def _divide_or_zero(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.divide(numerator, denominator, out=np.zeros(len(numerator)), where=denominator > 0)


def _compute_per_class(confusion: np.ndarray) -> dict[str, np.ndarray]:
    correct, actual, predicted = confusion.diagonal(), confusion.sum(1), confusion.sum(0)
    return {
        "precision": _divide_or_zero(correct, predicted),
        "recall": _divide_or_zero(correct, actual),
        "f1": _divide_or_zero(2 * correct, actual + predicted),
        "support": actual,
    }


def _compute_macro_f1(inputs: MetricInputs) -> float:
    is_present = inputs.confusion.sum(0) + inputs.confusion.sum(1) > 0
    return _compute_per_class(inputs.confusion)["f1"][is_present].mean()


def _compute_roc_auc(inputs: MetricInputs) -> float | None:
    """Return the macro-averaged one-vs-rest ROC AUC over the classes in the labels."""
    areas = []
    for label in np.unique(inputs.labels):
        positive_scores = inputs.probabilities[inputs.labels == label, label]
        negative_scores = np.sort(inputs.probabilities[inputs.labels != label, label])
        if len(negative_scores):
            below_counts = np.searchsorted(negative_scores, positive_scores, "left")
            below_or_tied_counts = np.searchsorted(negative_scores, positive_scores, "right")
            areas.append((below_counts + below_or_tied_counts).mean() / (2 * len(negative_scores)))
    return float(np.mean(areas)) if areas else None


def _compute_kappa(inputs: MetricInputs) -> float:
    """Compute Cohen's kappa with quadratic weights."""
    confusion, weights = inputs.confusion, inputs.distances**2
    expected = (np.outer(confusion.sum(1), confusion.sum(0)) * weights).sum() / confusion.sum()
    return 1 - (confusion * weights).sum() / expected if expected else 0.0


def _compute_mcc(inputs: MetricInputs) -> float:
    true_counts, predicted_counts = (
        inputs.confusion.sum(1, dtype=float),
        inputs.confusion.sum(0, dtype=float),
    )
    return float(
        compute_mcc(
            inputs.confusion.trace(),
            true_counts.sum(),
            (
                true_counts @ predicted_counts,
                true_counts @ true_counts,
                predicted_counts @ predicted_counts,
            ),
        )
    )


def _compute_log_loss(inputs: MetricInputs) -> float:
    true_class_probabilities = inputs.probabilities[np.arange(len(inputs.labels)), inputs.labels]
    return -np.log(np.maximum(true_class_probabilities, 1e-30)).mean()


_BUILT_IN_METRICS = {
    "accuracy": Metric(
        "accuracy",
        lambda x: x.confusion.trace() / len(x.labels),
        lambda x: x.labels == x.predictions,
    ),
    "macro_f1": Metric(
        "macro F1",
        _compute_macro_f1,
        lambda x: decompose_macro_f1(x.labels, x.predictions, x.confusion),
    ),
    "mcc": Metric(
        "MCC", _compute_mcc, lambda x: decompose_mcc(x.labels, x.predictions, x.confusion)
    ),
    "roc_auc": Metric(
        "ROC-AUC",
        _compute_roc_auc,
        lambda x: decompose_roc_auc(x.labels, x.probabilities),
        needs_probabilities=True,
    ),
    "mae": Metric(
        "MAE",
        lambda x: (x.confusion * x.distances).sum() / len(x.labels),
        lambda x: x.distances[x.labels, x.predictions].astype(float),
        lower_is_better=True,
        needs_order=True,
        factor=1,
        digits=3,
    ),
    "kappa": Metric(
        "kappa",
        _compute_kappa,
        lambda x: decompose_kappa(x.class_values[x.labels], x.class_values[x.predictions]),
        needs_order=True,
    ),
    "loss": Metric("", _compute_log_loss, lower_is_better=True, needs_probabilities=True),
    "calibration_error": Metric(
        "",
        lambda x: compute_calibration_error(x.labels, x.probabilities),
        lower_is_better=True,
        needs_probabilities=True,
    ),
    "perplexity": Metric("perplexity", None, lower_is_better=True, factor=1),
}
METRICS = MetricTable(_BUILT_IN_METRICS)


def list_comparable_metrics(table: MetricTable = METRICS) -> list[str]:
    """List the metrics that a report can compare runs on."""
    return [
        name for name, metric in table.items() if metric.decompose or name not in _BUILT_IN_METRICS
    ]


def compute_scores(
    labels: np.ndarray,
    probabilities: np.ndarray,
    classes: LabelSpace,
    predictions: np.ndarray | None = None,
) -> Scores:
    """Compute every metric. Without `predictions`, use the argmax of `probabilities`."""
    if predictions is None:
        predictions = probabilities.argmax(1)
    inputs = MetricInputs(labels, predictions, probabilities, classes)
    scores: Scores = {}
    for name, metric in METRICS.items():
        if metric.compute and (classes.values or not metric.needs_order):
            value = metric.compute(inputs)
            scores[name] = None if value is None else float(value)
    columns = _compute_per_class(inputs.confusion)
    per_class = {
        name: {column: values[index].item() for column, values in columns.items()}
        for index, name in enumerate(classes.names)
    }
    return scores | {"per_class": per_class, "confusion_matrix": inputs.confusion.tolist()}


def aggregate_folds(folds: list[Any], key: str = "") -> Any:
    """Average each score over the folds, and sum each count."""
    if isinstance(folds[0], dict):
        return {key: aggregate_folds([fold[key] for fold in folds], key) for key in folds[0]}
    if None in folds or len(folds) == 1:
        return None if None in folds else folds[0]
    return (np.sum if key in ("confusion_matrix", "support") else np.mean)(folds, axis=0).tolist()
