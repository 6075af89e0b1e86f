"""Read a run's test predictions, in a canonical order that aligns them across runs."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from ..errors import SentlabError
from ..evaluation.metrics import METRICS, LabelSpace, MetricInputs
from ..runs.store.label_space import recover_label_space
from ..runs.store.reading import Run


@dataclass(frozen=True)
class Predictions:
    """One run's predictions. Each array has a row for each test example."""

    classes: LabelSpace
    line_indices: np.ndarray  # in predictions.jsonl
    folds: np.ndarray  # zero-based
    labels: np.ndarray
    predicted: np.ndarray
    probabilities: np.ndarray  # NaN for imported predictions that have only labels

    @property
    def confidence(self) -> np.ndarray:
        """Return the probability of each predicted class."""
        return self.probabilities[np.arange(len(self.predicted)), self.predicted]

    def decompose_metric(self, metric: str) -> np.ndarray:
        """Decompose `metric` into per-example values, separately for each fold."""
        decompose = METRICS[metric].decompose
        assert decompose, f"The metric {metric} has no `decompose`."
        arrays = self.labels, self.predicted, self.probabilities
        values = []
        for fold in np.unique(self.folds):  # the examples are sorted by fold
            labels, predicted, probabilities = (array[self.folds == fold] for array in arrays)
            values.append(decompose(MetricInputs(labels, predicted, probabilities, self.classes)))
        return np.concatenate(values)


def read_predictions(run: Run) -> Predictions:
    classes = recover_label_space(run)
    probabilities = pa.struct([(name, pa.float64()) for name in classes.names])
    string_fields = dict.fromkeys(("digest", "true_label", "label"), pa.string())
    schema = pa.schema({"fold": pa.int32(), **string_fields, "probabilities": probabilities})
    options = arrow_json.ParseOptions(schema, unexpected_field_behavior="ignore")
    path = run.directory / "predictions.jsonl"
    corruption_error = SentlabError(f"{path} is damaged. Repeat the run, or move its directory.")
    try:
        table = arrow_json.read_json(path, parse_options=options)
    except pa.ArrowInvalid as error:
        raise corruption_error from error
    if len(table) != np.sum(run.metrics["test"]["confusion_matrix"]):
        raise corruption_error

    labels = pc.index_in(table["true_label"], pa.array(classes.names))
    predicted = pc.index_in(table["label"], pa.array(classes.names))
    keys = pa.table({"fold": table["fold"], "digest": table["digest"], "label": labels})
    line_indices = pc.sort_indices(
        keys, [(name, "ascending") for name in keys.column_names]
    ).to_numpy()
    columns = [column.to_numpy() for column in table["probabilities"].flatten()]
    return Predictions(
        classes=classes,
        line_indices=line_indices,
        folds=table["fold"].to_numpy()[line_indices] - 1,
        labels=labels.to_numpy()[line_indices],
        predicted=predicted.to_numpy()[line_indices],
        probabilities=np.stack(columns, 1)[line_indices],
    )
