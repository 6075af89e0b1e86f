"""Select a finished run's threshold from its validation predictions, without retraining."""

import json
import shutil
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from ..config.overrides import format_hydra_value
from ..config.user_configs import redirect_to_snapshot
from ..errors import SentlabError
from ..evaluation.metrics import METRICS, LabelSpace, Scores, aggregate_folds, compute_scores
from ..evaluation.thresholds import Threshold, predict_classes
from ..pipelines.threshold_targets import ThresholdTarget
from ..runs.store.python_data import PYTHON_DATA_DIRECTORY
from ..runs.store.reading import read_config, read_metrics
from ..runs.store.records import PREDICTION_FILES, encode_json_line, read_prediction_lines
from ..runs.store.run_directory import lock_run_directory
from ..serialization.saving import SavedModel, save_pipeline
from ..utils.atomic import write_atomically, write_json

_SCORE_KEYS = ("validation", "test", "test_without_near_copies")
_COPIED_FILES = (
    "test_texts.parquet",
    "ensemble.json",
    "selected_features.json",
    "plugins",
    PYTHON_DATA_DIRECTORY,
)


@dataclass(frozen=True)
class _FoldPredictions:
    """One fold's lines of a predictions file."""

    lines: list[dict[str, Any]]
    labels: np.ndarray
    probabilities: np.ndarray
    plugin_metrics: list[str]  # the names that the run recorded

    def apply_predictions(
        self,
        label_space: LabelSpace,
        predicted: np.ndarray,
        scores: Scores,
        novel_scores: Scores | None = None,
    ) -> None:
        """Update `lines`, `scores` and `novel_scores` in place for the `predicted` classes."""
        for line, label in zip(self.lines, predicted, strict=True):
            line["label"] = label_space.names[label]
        is_novel = np.array([not line.get("near_copy") for line in self.lines])
        unaffected_metrics = {
            name for name, metric in METRICS.items() if metric.needs_probabilities
        }
        unaffected_metrics -= METRICS.get_functions().keys()  # these may read the predictions too
        for target, rows in ((scores, np.ones_like(is_novel)), (novel_scores, is_novel)):
            if target:
                inputs = self.labels[rows], self.probabilities[rows], label_space, predicted[rows]
                # The score of a plugin that is not loaded would be stale.
                target.update(dict.fromkeys(self.plugin_metrics))
                target.update(
                    {
                        name: value
                        for name, value in compute_scores(*inputs).items()
                        if name not in unaffected_metrics
                    }
                )


def _read_fold_predictions(run: Path, split: str, classes: list[str]) -> list[_FoldPredictions]:
    class_indices = {name: index for index, name in enumerate(classes)}
    plugin_metrics = list(read_metrics(run).get("plugin_metrics", ()))
    folds = []
    for _, group in groupby(read_prediction_lines(run, split), itemgetter("fold")):
        lines = list(group)
        labels = np.array([class_indices[line["true_label"]] for line in lines])
        probabilities = np.array([itemgetter(*classes)(line["probabilities"]) for line in lines])
        folds.append(_FoldPredictions(lines, labels, probabilities, plugin_metrics))
    return folds


class ThresholdedRun:
    """A finished run, with its predictions and scores recomputed for a threshold `target`."""

    def __init__(self, run: Path, target: ThresholdTarget) -> None:
        if not (run / "metrics.json").exists():
            raise SentlabError(
                f"{run} is not a finished run. Pass a run directory with a metrics.json."
            )
        self.run = run
        self.target = target
        self.metrics = read_metrics(run)
        self.saved_model = SavedModel.from_path(run)
        classes = self.saved_model.description["classes"]
        label_space = LabelSpace(classes, self.saved_model.description["class_values"])
        self.predictions_by_split = {
            split: _read_fold_predictions(run, split, classes) for split in _SCORE_KEYS[:2]
        }

        results = self.metrics.get("folds", [self.metrics])
        for result, validation, test in zip(
            results, *self.predictions_by_split.values(), strict=True
        ):
            threshold = target.select_threshold(
                classes, validation.labels, validation.probabilities
            )
            result["choices"]["threshold"] = threshold.probability
            offsets = np.array(result["choices"]["rounds"][-1].get("decision_offsets", 0.0))
            predicted = predict_classes(validation.probabilities, threshold, offsets)
            validation.apply_predictions(label_space, predicted, result["validation"])
            predicted = predict_classes(test.probabilities, threshold, offsets)
            test.apply_predictions(
                label_space, predicted, result["test"], result["test_without_near_copies"]
            )
        self.metrics |= aggregate_folds(
            [{key: result[key] for key in _SCORE_KEYS} for result in results]
        )
        self.report = self.metrics["threshold"] = target.build_run_report(self.metrics) or {}

    def _build_overrides(self) -> list[str]:
        original_overrides = redirect_to_snapshot(
            json.loads((self.run / "overrides.json").read_bytes()), self.run
        )
        options = self.target.model_dump(exclude_defaults=True).items()
        threshold_overrides = [
            f"threshold.{name}={format_hydra_value(value)}" for name, value in options
        ]
        return [
            override for override in original_overrides if not override.startswith("threshold.")
        ] + threshold_overrides

    def save(self, output_directory: Path) -> None:
        """Write a new run to `output_directory`, leaving the source run unchanged."""
        pipeline = self.saved_model.load("cpu")
        class_index = pipeline.label_space.names.index(self.report["label"])
        pipeline.threshold = Threshold(class_index, self.report["probability"])
        config = read_config(self.run) | {"threshold": self.target.model_dump()}
        with lock_run_directory(
            output_directory,
            config,
            self._build_overrides(),
            "choose another directory with --out DIRECTORY",
        ) as run_directory:
            save_pipeline(
                pipeline, run_directory.claim_path("model"), self.saved_model.load_fingerprints()
            )
            for split, folds in self.predictions_by_split.items():
                lines = (encode_json_line(line) + "\n" for fold in folds for line in fold.lines)
                write_atomically(run_directory.claim_path(PREDICTION_FILES[split]), "".join(lines))
            for source in (self.run / name for name in _COPIED_FILES):
                if source.is_dir():
                    shutil.copytree(
                        source, run_directory.claim_path(source.name), dirs_exist_ok=True
                    )
                elif source.exists():
                    shutil.copyfile(source, run_directory.claim_path(source.name))
            origin = {"threshold_of": str(self.run.absolute())}
            write_json(run_directory.claim_path("metrics.json"), self.metrics | origin)
