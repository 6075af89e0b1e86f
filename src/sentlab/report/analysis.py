"""Analyze the top features and the misclassifications of a study's best rows."""

from collections.abc import Iterator
from itertools import combinations, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..inference.lexicon import find_top_features
from .predictions import read_predictions
from .rows import Row
from .studies import Study
from .table_formats import Table

MAX_EXAMPLES = 8
MAX_CLASSES = 30
MAX_PAIRS = 6
MAX_LEXICONS = 6  # per study, since each requires a regression
_CUE_PATTERNS = {
    "negation": r"(?i)\b(not|no|never|nothing|nobody|neither|nor|hardly)\b|n['’]t\b"
    "|不|没|未|无|ئەمەس|يوق",
    "contrast": r"(?i)\b(but|however|although|though|yet|despite)\b"
    "|但|可是|不过|虽然|然而|لېكىن|ئەمما|بىراق",
}


class ErrorAnalysis:
    def __init__(self, study: Study) -> None:
        self.study = study
        self.best_rows = study.best_rows
        texts = pq.read_table(study.rows[0].first_run.directory / "test_texts.parquet")["text"]
        self.texts: pa.ChunkedArray = texts.take(study.reference_predictions.line_indices)
        self.classes = study.reference_predictions.classes.names
        self._first_seed_predictions = {
            row: read_predictions(row.first_run) for row in self.best_rows
        }

    def _get_text(self, example_index: int) -> str:
        text = self.texts[example_index].as_py()
        return text[:500] + "…" * (len(text) > 500)

    def build_slice_table(self) -> Table:
        """Tabulate accuracy by length tercile, and with and without negation or contrast cues."""
        lengths = pc.utf8_length(self.texts).to_numpy()
        lower_tercile, upper_tercile = np.quantile(lengths, [1 / 3, 2 / 3]).astype(int)
        slices = {
            f"up to {lower_tercile:,} characters": lengths <= lower_tercile,
            f"{lower_tercile + 1:,} to {upper_tercile:,} characters": (lengths > lower_tercile)
            & (lengths <= upper_tercile),
            f"over {upper_tercile:,} characters": lengths > upper_tercile,
        }
        for name, pattern in _CUE_PATTERNS.items():
            has_cue = pc.match_substring_regex(self.texts, pattern).to_numpy()
            slices[f"with {name}"] = has_cue
            slices[f"without {name}"] = ~has_cue
        table_rows = []
        for name, mask in slices.items():
            if mask.any():
                scores = (
                    row.decompose_metric("accuracy")[:, mask].mean() for row in self.best_rows
                )
                table_rows.append(
                    [name, f"{mask.sum():,}", *(f"{100 * score:.1f}" for score in scores)]
                )
        header = ["slice", "texts", *(row.label for row in self.best_rows)]
        return Table("Accuracy by slice", header, table_rows)

    def build_top_features_table(self, row: Row) -> Table | None:
        """Tabulate the words and phrases associated with each class in the predictions of `row`."""
        if row not in self.best_rows[:MAX_LEXICONS] or np.isnan(
            self._first_seed_predictions[row].confidence[0]
        ):
            return None
        table_rows = []
        for name, top_features in islice(
            find_top_features(row.first_run.directory).items(), MAX_CLASSES
        ):
            feature_lists = (top_features["words"], top_features["phrases"])
            table_rows.append(
                [name, *(" · ".join(item["text"] for item in items) for items in feature_lists)]
            )
        header = ["class", "words", "phrases"]
        note = "From a linear imitation of its predictions on the test texts."
        return Table("Strongest words and phrases, first seed", header, table_rows, [note], 3)

    def build_confusion_table(self, row: Row) -> Table:
        counts = np.mean([run.metrics["test"]["confusion_matrix"] for run in row.runs], 0)
        class_names = self.classes[:MAX_CLASSES]
        table_rows = [
            [name, *(f"{count:,.0f}" for count in counts[index, : len(class_names)])]
            for index, name in enumerate(class_names)
        ]
        return Table(
            "Confusion matrix, mean over seeds", ["true \\ predicted", *class_names], table_rows
        )

    def build_misclassification_table(self, row: Row) -> Table:
        predictions = self._first_seed_predictions[row]
        confidence = predictions.confidence
        misclassified_indices = np.flatnonzero(predictions.labels != predictions.predicted)
        table_rows = [
            [
                self._get_text(example_index),
                self.classes[predictions.labels[example_index]],
                self.classes[predictions.predicted[example_index]],
                "" if np.isnan(confidence[example_index]) else f"{confidence[example_index]:.2f}",
            ]
            for example_index in _select_most_confident(misclassified_indices, confidence)
        ]
        header = ["text", "true", "predicted", "confidence"]
        return Table("Most confident errors, first seed", header, table_rows, text_column_count=3)

    def build_disagreement_tables(self) -> Iterator[Table]:
        """Yield the most confident disagreements of each of the first `MAX_PAIRS` row pairs."""
        for pair in islice(combinations(self.best_rows, 2), MAX_PAIRS):
            first, second = (self._first_seed_predictions[row] for row in pair)
            disagreement_indices = np.flatnonzero(first.predicted != second.predicted)
            columns = (first.labels, first.predicted, second.predicted)
            table_rows = [
                [
                    self._get_text(example_index),
                    *(self.classes[column[example_index]] for column in columns),
                ]
                for example_index in _select_most_confident(
                    disagreement_indices, np.fmin(first.confidence, second.confidence)
                )
            ]
            correct_counts = [
                (predictions.predicted == predictions.labels)[disagreement_indices].sum()
                for predictions in (first, second)
            ]
            names = [row.label for row in pair]
            title = "{} and {} disagree on {:,} texts (right on {:,} and {:,})"
            title = title.format(*names, len(disagreement_indices), *correct_counts)
            yield Table(title, ["text", "true", *names], table_rows, text_column_count=4)


def _select_most_confident(example_indices: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    return example_indices[np.argsort(-confidence[example_indices], kind="stable")[:MAX_EXAMPLES]]
