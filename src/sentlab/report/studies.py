"""Compare the rows that share one test set."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from ..errors import SentlabError, format_suggestion
from ..evaluation import significance
from ..evaluation.metrics import METRICS, Metric, MetricTable, Scores, list_comparable_metrics
from ..plugins import load_plugins
from ..runs.store.reading import Run, format_dataset_name
from .grouping import group_by_key
from .naming import make_rows
from .predictions import Predictions, read_predictions
from .rows import Row

FIRST_IS_BETTER = "first is better"
SECOND_IS_BETTER = "second is better"
TOO_FEW_SEEDS = "needs 2 or more seeds"


@dataclass(frozen=True)
class PairedComparison:
    first: Row
    second: Row
    difference: significance.Estimate
    adjusted_p: float
    verdict: str


@dataclass(eq=False)
class Study:
    """The rows of one test set."""

    title: str
    rows: list[Row]
    alpha: float
    metric: str
    metric_table: MetricTable
    baseline: Row | None = None

    @property
    def metric_definition(self) -> Metric:
        return self.metric_table[self.metric]

    @property
    def data(self) -> dict[str, Any]:
        return self.rows[0].first_run.metrics["data"]

    @cached_property
    def reference_predictions(self) -> Predictions:
        return read_predictions(self.rows[0].first_run)

    @cached_property
    def design(self) -> significance.ExperimentDesign:
        is_kfold = self.rows[0].settings["protocol.name"] == "kfold"
        return significance.ExperimentDesign(
            self.reference_predictions.folds, shared_training=is_kfold
        )

    @cached_property
    def model_groups(self) -> list[list[Row]]:
        """Group the rows by model, each group sorted best first by validation score only."""
        model_groups = group_by_key(self.rows, lambda row: (row.base_name, row.ranking_group))
        for group in model_groups:
            monitors = {row.settings.get("trainer.monitor", "accuracy") for row in group}
            metric = monitors.pop() if len(monitors) == 1 else "accuracy"
            sign = -self.metric_table[metric].sign
            scores = {row: row.compute_mean_score(metric, "validation") for row in group}
            group.sort(key=lambda row: np.inf if (score := scores[row]) is None else sign * score)
        return model_groups

    @property
    def best_rows(self) -> list[Row]:
        return [group[0] for group in self.model_groups]

    @cached_property
    def summary_rows(self) -> list[Row]:
        """List the rows of the summary table. A search contributes only its best trial."""
        best_rows = self.best_rows
        return [row for row in self.rows if not row.first_run.is_trial or row in best_rows]

    @cached_property
    def selected_rows(self) -> set[Row]:
        """Return the rows that were selected by validation score among several settings."""
        return {
            best_row
            for best_row, *other_rows in self.model_groups
            if other_rows and best_row.get_scores("accuracy", "validation")
        }

    @cached_property
    def majority_class_scores(self) -> Scores:
        """Score the baseline that always predicts the most frequent training class."""
        label = int(np.argmax(list(self.data["classes"]["train"].values())))
        accuracy = float(np.mean(self.reference_predictions.labels == label))
        n_classes = len(np.unique(np.append(self.reference_predictions.labels, label)))
        return {"accuracy": accuracy, "macro_f1": 2 * accuracy / (1 + accuracy) / n_classes}

    def estimate_accuracy_interval(self, row: Row) -> significance.Interval:
        """Return the row's accuracy with its confidence interval."""
        return significance.estimate_accuracy(
            row.decompose_metric("accuracy"), self.design, self.alpha
        )

    def _list_pairs(self) -> list[tuple[Row, Row]]:
        if self.baseline:
            return [(row, self.baseline) for row in self.summary_rows if row is not self.baseline]
        within_group_pairs = [
            (best_row, row) for best_row, *other_rows in self.model_groups for row in other_rows
        ]
        return [*combinations(self.best_rows, 2), *within_group_pairs]

    @cached_property
    def comparisons(self) -> list[PairedComparison]:
        """Compare each row of the summary table with `baseline`.

        Without one, compare the models' best rows pairwise, and each with its model's other rows.
        """
        if not self.metric_definition.decompose:  # its plugin is not loaded
            return []
        pairs = [
            pair for pair in self._list_pairs() if all(row.get_scores(self.metric) for row in pair)
        ]
        differences = [
            significance.estimate_difference(
                first.decompose_metric(self.metric),
                second.decompose_metric(self.metric),
                self.design,
                self.alpha,
            )
            for first, second in pairs
        ]
        adjusted_p_values = significance.apply_holm_correction(
            [difference.p for difference in differences]
        )
        return [
            PairedComparison(*pair, difference, p, self._format_verdict(pair, difference.mean, p))
            for pair, difference, p in zip(pairs, differences, adjusted_p_values, strict=True)
        ]

    def _format_verdict(self, pair: tuple[Row, Row], difference: float, p: float) -> str:
        if not all(row.has_enough_seeds for row in pair):
            return TOO_FEW_SEEDS
        if p > self.alpha:
            return "no clear difference"
        is_first_better = difference * self.metric_definition.sign > 0
        return FIRST_IS_BETTER if is_first_better else SECOND_IS_BETTER

    @property
    def notes(self) -> list[str]:
        notes = []
        if self.data["official"] is False:
            notes.append("not the official dataset: do not compare with published scores")
        if self.data["caveat"]:
            notes.append(self.data["caveat"])
        return notes


def _set_baseline(studies: list[Study], requested_baseline: str) -> None:
    """Set each study's baseline, matching a row label or an unambiguous base name."""
    summary_rows = [row for study in studies for row in study.summary_rows]
    labels = list(dict.fromkeys(row.label for row in summary_rows))
    matching_labels = {
        row.label
        for row in summary_rows
        if row.base_name.casefold() == requested_baseline.casefold()
    }
    if requested_baseline not in labels and len(matching_labels) != 1:
        choices = "".join(f"\n  {label}" for label in sorted(matching_labels) or labels)
        hint = "" if matching_labels else format_suggestion(requested_baseline, labels)
        raise SentlabError(
            f"No row is named {requested_baseline!r}.{hint} "
            f"Set --baseline to one of these, in quotes:{choices}"
        )
    label = requested_baseline if requested_baseline in labels else matching_labels.pop()
    for study in studies:
        study.baseline = next((row for row in study.summary_rows if row.label == label), None)


def collect_metrics(runs: list[Run]) -> MetricTable:
    """Return the registered metrics, and those that `runs` recorded from other plugins."""
    load_plugins()
    return METRICS.merge_records(run.metrics.get("plugin_metrics", {}) for run in runs)


def make_studies(
    runs: list[Run], alpha: float, metric: str = "accuracy", baseline: str | None = None
) -> list[Study]:
    """Build one `Study` per test set. Runs on different test data are never paired."""
    rows = make_rows(runs)
    metric_table = collect_metrics(runs)
    names = list_comparable_metrics(metric_table)
    available_metrics = [name for name in names if any(row.get_scores(name) for row in rows)]
    if metric not in available_metrics:
        raise SentlabError(
            f"These runs have no {metric}. Set --metric to one of: {', '.join(available_metrics)}."
        )
    studies = []
    for study_rows in group_by_key(rows, lambda row: row.test_fingerprint):
        config = study_rows[0].first_run.config
        protocol = config["protocol"]["name"]
        title = format_dataset_name(config) + ("" if protocol == "holdout" else f", {protocol}")
        studies.append(Study(title, study_rows, alpha, metric, metric_table))
    for same_title_studies in group_by_key(studies, lambda study: study.title):
        for study in same_title_studies if len(same_title_studies) > 1 else ():
            study.title += f", test set {study.data['test_fingerprint'][:6]}"
    if baseline is not None:
        _set_baseline(studies, baseline)
    return sorted(studies, key=lambda study: study.title)
