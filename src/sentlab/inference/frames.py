"""Build DataFrames of predictions, in pandas or Polars to match the input."""

import warnings
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from ..data.inputs import validate_cells
from ..data.readers.naming_conventions import normalize_name
from ..data.settings import TrainingColumns
from ..errors import SentlabError, format_names
from ..evaluation.metrics import LabelSpace
from ..evaluation.predictions import Decisions


class DataFrameOrigin(NamedTuple):
    """The library and row index that a DataFrame of predictions inherits from the input."""

    library: str = "pandas"
    row_index: Any = None  # pandas' index

    @classmethod
    def from_values(cls, values: Any) -> DataFrameOrigin:
        if type(values).__module__.startswith("polars"):
            return cls("polars")
        return cls("pandas", values.index if hasattr(values, "iloc") else None)

    @property
    def has_duplicate_index(self) -> bool:
        return self.row_index is not None and not self.row_index.is_unique

    def build_frame(self, columns: Mapping[str, object], index: Sequence[object] | None) -> Any:
        if self.library == "pandas" and find_spec("pandas"):
            return import_module("pandas").DataFrame(columns, index)
        if find_spec("polars"):
            return import_module("polars").DataFrame(columns, strict=False)
        raise SentlabError("Returning a DataFrame requires pandas or Polars: pip install pandas")


def select_texts(values: Any, columns: TrainingColumns | None) -> Any:
    """If `values` is a DataFrame, return the texts of its training `columns`, joined by row."""
    if columns is None or not (hasattr(values, "shape") and hasattr(values, "columns")):
        return values
    keys = {normalize_name(str(key)): key for key in values.columns}
    missing_columns = [name for name in columns["text"] if normalize_name(name) not in keys]
    if missing_columns == columns["text"] and len(keys) == 1:
        return values
    if missing_columns:
        raise SentlabError(
            f"texts lacks {format_names(missing_columns)}, of the columns "
            f"{format_names(columns['text'])} that the model was trained on. "
            'Add them, or pass one column, as in table["review"].'
        )
    cells = [validate_cells(values[keys[normalize_name(name)]], name) for name in columns["text"]]
    return ["\n".join(filter(None, parts)) for parts in zip(*cells, strict=True)]


def build_prediction_frame(decisions: Decisions, label_space: LabelSpace, texts: object) -> Any:
    """Build a DataFrame with the columns of the predict command's CSV and the index of `texts`."""
    labels = label_space.labels
    class_columns = zip(label_space.names, decisions.probabilities.T, strict=True)
    columns = {
        "predicted_label": [labels[class_index] for class_index in decisions.predicted.tolist()],
        **{f"p_{name}": column for name, column in class_columns},
        "no_known_words": decisions.no_known_words,
    }
    origin = DataFrameOrigin.from_values(texts)
    if origin.has_duplicate_index:
        warnings.warn(
            "The index of texts has repeated values, so a join on it pairs rows with other rows' "
            "predictions. Call reset_index(drop=True) on the DataFrame first.",
            stacklevel=3,
        )
    return origin.build_frame(columns, origin.row_index)


def build_held_out_frame(
    run_directory: Path, split: str, label_space: LabelSpace, origin: DataFrameOrigin
) -> Any:
    """Read a run's test or validation predictions. Their ids become the index."""
    from ..runs.store.records import PREDICTION_FILES, read_prediction_lines

    if split not in PREDICTION_FILES:
        raise SentlabError(f'split must be "test" or "validation", not {split!r}.')
    records = read_prediction_lines(run_directory, split)
    label_by_name = dict(zip(label_space.names, label_space.labels, strict=True))
    columns = {
        **{key: [record[key] for record in records] for key in ("id", "row", "fold")},
        "true_label": [label_by_name[record["true_label"]] for record in records],
        "predicted_label": [label_by_name[record["label"]] for record in records],
        **{
            f"p_{name}": [record["probabilities"][name] for record in records]
            for name in label_by_name
        },
    }
    if not any(columns["id"]):
        del columns["id"]
    if origin.library == "polars" or None in columns.get("id", [None]):
        return origin.build_frame(columns, None)
    ids = columns.pop("id")  # stored as strings
    if origin.row_index is not None:
        position_by_id = {str(key): position for position, key in enumerate(origin.row_index)}
        if position_by_id.keys() >= set(ids):
            if origin.has_duplicate_index:
                raise SentlabError(
                    "The index of the training data has repeated values, so a join on it would "
                    "pair rows with other rows' predictions. Train on data.reset_index(drop=True)."
                )
            ids = origin.row_index[[position_by_id[row_id] for row_id in ids]]
    return origin.build_frame(columns, ids)
