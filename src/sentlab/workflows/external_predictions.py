"""Read another system's predictions: find the labels and probabilities in a file's columns."""

import logging
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ..data.labels import get_label_key
from ..data.readers.naming_conventions import LABEL_TIERS, normalize_name
from ..data.readers.paths import stream_rows
from ..data.readers.table_preview import format_cell
from ..data.settings import Part
from ..errors import SentlabError, format_names

log = logging.getLogger(__name__)

Columns = dict[str, list[str]]

_PREDICTION_COLUMN_PATTERN = re.compile(
    r"(y|model|system)?(pred|predicted|prediction|hat|output)s?(label|class|sentiment)?s?|labelpred(icted)?"
)
_TRUE_LABEL_PATTERN = re.compile(r"y?(true|gold|actual|truth|groundtruth)(label|class|sentiment)?")
_PROBABILITY = r"(?:p|proba?s?|probability|probabilities|scores?)"
_CLASS_COLUMN_PATTERN = re.compile(
    rf"{_PROBABILITY}[ _.:(]+(.+?)\)?|(.+?)[ _.]{_PROBABILITY}|(.+)", re.I
)


def _flatten_cells(cells: Mapping[str, object]) -> dict[str, str]:
    """Flatten nested cells into columns such as `probabilities.good` or `scores.0`."""
    flat_cells: dict[str, str] = {}
    for name, cell in cells.items():
        if isinstance(cell, list):
            cell = cell[0] if len(cell) == 1 else dict(enumerate(cell))
        if isinstance(cell, dict):
            flat_cells |= _flatten_cells({f"{name}.{key}": value for key, value in cell.items()})
        else:
            flat_cells[name] = format_cell(cell)
    return flat_cells


def read_columns(path: Path, reader_settings: Part) -> Columns:
    """Read a file of any supported format into string columns, skipping empty rows."""
    rows = []
    for record in stream_rows(path, reader_settings.model_copy(update={"needs_text": False})):
        cells = {"1": record.text, "label": record.label} if record.cells is None else record.cells
        row = {name: cell for name, cell in _flatten_cells(cells).items() if cell.strip()}
        if row:
            rows.append(row)
    names = dict.fromkeys(name for row in rows for name in row)
    if not names:
        raise SentlabError(f"{path} holds no rows. Pass a file with one prediction per row.")
    columns = {name: [row.get(name, "") for row in rows] for name in names}
    first_cell = columns.get("1", [""])[0]
    is_header = (
        _PREDICTION_COLUMN_PATTERN.fullmatch(normalize_name(first_cell))
        or normalize_name(first_cell) in LABEL_TIERS[0]
    )
    return {first_cell: columns["1"][1:]} if len(columns) == 1 and is_header else columns


class ImportedPredictions:
    """A file's predictions. `columns` hold one row per test text, in the run's order."""

    def __init__(
        self, file: Path, columns: Columns, classes: list[str], renames: Mapping[str, str]
    ) -> None:
        self.file = file
        self.columns = columns
        self.classes = classes
        self.class_indices = {
            get_label_key(name): class_index for class_index, name in enumerate(classes)
        }
        self.renamed_keys = set(map(get_label_key, renames))
        for new_name in renames.values():
            if get_label_key(new_name) not in self.class_indices:
                raise SentlabError(
                    f"--rename: {new_name!r} is not a class of the run. Use "
                    f"{format_names(classes)}."
                )
        self.class_indices |= {
            get_label_key(old_name): self.class_indices[get_label_key(new_name)]
            for old_name, new_name in renames.items()
        }

    def _parse_labels(self, column: str) -> np.ndarray:
        """Return a column's class indices, with -1 for any other value."""
        return np.array(
            [self.class_indices.get(get_label_key(cell), -1) for cell in self.columns[column]]
        )

    def _format_rename_hint(self, names: list[str]) -> str:
        pairs = ",".join(f"{name}=CLASS" for name in names[:12])
        return (
            f"The run's classes are {format_names(self.classes)}. "
            f"Map the labels to them with --rename {shlex.quote(pairs)}"
        )

    def check_true_labels(self, labels: np.ndarray) -> None:
        """Raise if the file's true labels differ from `labels`. A label of -1 is not checked."""
        for column in (
            name for name in self.columns if _TRUE_LABEL_PATTERN.fullmatch(normalize_name(name))
        ):
            file_labels = self._parse_labels(column)
            if mismatch_count := np.count_nonzero(
                (file_labels != labels) & (file_labels >= 0) & (labels >= 0)
            ):
                raise SentlabError(
                    f"{self.file}: the column {column!r} differs from the run's true labels for "
                    f"{mismatch_count:,} of {len(labels):,} texts. The file is in another order, "
                    "or is for other data, or needs a class mapping (see --rename)."
                )

    def _find_probability_columns(self) -> dict[int, str]:
        columns_by_class: dict[int, str] = {}
        indices: dict[str, int] = {}  # of the columns whose names could be class indices
        for column, cells in self.columns.items():
            match = _CLASS_COLUMN_PATTERN.fullmatch(column)
            name = next(filter(None, match.groups())) if match else column
            class_index = self.class_indices.get(
                get_label_key(column), self.class_indices.get(get_label_key(name))
            )
            is_unnamed = column.isdecimal() and next(iter(self.columns)) == "1"  # no header
            if is_unnamed or not any(cells):
                continue
            if name.isdecimal() and not self.renamed_keys & {
                get_label_key(column),
                get_label_key(name),
            }:
                indices[column] = int(name)
            if class_index is not None:
                if class_index in columns_by_class:
                    raise SentlabError(
                        f"{self.file}: both {columns_by_class[class_index]!r} and "
                        f"{column!r} could hold the "
                        f"probability of {self.classes[class_index]!r}. Remove one of them."
                    )
                columns_by_class[class_index] = column
        self._reject_ambiguous_indices(columns_by_class, indices)
        return columns_by_class

    def _reject_ambiguous_indices(
        self, columns_by_class: dict[int, str], indices: dict[str, int]
    ) -> None:
        """Reject columns such as `prob_1` if they mean one class by name and another by index."""
        class_count = len(self.classes)
        if len(columns_by_class) == class_count and indices.keys() <= set(
            columns_by_class.values()
        ):
            return  # the columns are exactly the class names
        first_index = int(set(indices.values()) == set(range(1, class_count + 1)))
        indices_by_column = {column: index - first_index for column, index in indices.items()}
        if any(index >= class_count for index in indices_by_column.values()):
            return
        if all(
            indices_by_column.get(column, class_index) == class_index
            for class_index, column in columns_by_class.items()
        ):
            return
        pairs = ",".join(
            f"{column}={self.classes[index]}" for column, index in indices_by_column.items()
        )
        raise SentlabError(
            f"{self.file}: the numbers in {format_names(indices)} could be class names or class "
            f"indices, since the run's classes are {format_names(self.classes)}. Set each "
            f"column's class with --rename. For indices, that is --rename {shlex.quote(pairs)}"
        )

    def read_probabilities(self) -> np.ndarray | None:
        """Return probabilities, (texts, classes), or None. Binary data needs only one column."""
        columns_by_class = self._find_probability_columns()
        class_count = len(self.classes)
        if not columns_by_class:
            return None
        if len(columns_by_class) < class_count and class_count > 2:
            missing_classes = [
                name
                for class_index, name in enumerate(self.classes)
                if class_index not in columns_by_class
            ]
            raise SentlabError(
                f"{self.file} has probabilities in "
                f"{format_names(columns_by_class.values())}, but none for "
                f"{format_names(missing_classes)}. Add a column for each class, or "
                "map columns to classes "
                "with --rename."
            )
        probability_error = SentlabError(
            f"{self.file}: {format_names(columns_by_class.values())} must hold "
            "probabilities from 0 to 1 "
            "that sum to 1 in every row. If they hold logits, apply the softmax first."
        )
        try:
            table = {
                class_index: np.array(
                    [float(cell.replace(",", ".")) for cell in self.columns[column]]
                )
                for class_index, column in columns_by_class.items()
            }
        except ValueError:
            raise probability_error from None
        if len(table) == 1:
            ((class_index, column_values),) = table.items()
            table[1 - class_index] = 1 - column_values
        probabilities = np.stack([table[class_index] for class_index in range(class_count)], 1)
        totals = probabilities.sum(1, keepdims=True)
        if not ((probabilities >= 0).all() and (np.abs(totals - 1) <= 0.006 * class_count).all()):
            raise probability_error  # the tolerance allows for rounding to two decimals
        log.info("Probabilities: from %s", format_names(columns_by_class.values()))
        return (probabilities / totals).round(8)

    def _find_label_column(self, labels: np.ndarray, has_probabilities: bool) -> str | None:
        names = [
            name for name in self.columns if not _TRUE_LABEL_PATTERN.fullmatch(normalize_name(name))
        ]
        if prediction_columns := [
            name for name in names if _PREDICTION_COLUMN_PATTERN.fullmatch(normalize_name(name))
        ]:
            candidates = prediction_columns
        else:
            label_columns = [
                name
                for name in names
                if normalize_name(name) in LABEL_TIERS[0] and normalize_name(name) != "target"
            ]
            candidates = label_columns or [
                name for name in names if (self._parse_labels(name) >= 0).all()
            ]
            if has_probabilities:
                candidates = [
                    name for name in label_columns if (self._parse_labels(name) != labels).any()
                ]
                if not candidates:
                    return None
            elif len(names) == 1:
                candidates = names
            if len(candidates) == 1 and (self._parse_labels(candidates[0]) == labels).all():
                raise SentlabError(
                    f"{self.file}: the column {candidates[0]!r} equals every true label, so it "
                    "seems to hold the true labels. Name the column of predictions with --label. "
                    f"The columns are {format_names(self.columns)}."
                )
        if len(candidates) != 1:
            raise SentlabError(
                f"{self.file}: cannot determine which of "
                f"{format_names(candidates or self.columns)} holds the predicted label. Set "
                "--label COLUMN. For probability columns, add --rename COLUMN=CLASS,... with the "
                f"classes {format_names(self.classes)}."
            )
        return candidates[0]

    def read_predictions(
        self, column: str | None, labels: np.ndarray, probabilities: np.ndarray | None
    ) -> np.ndarray:
        """Return the predicted classes. `labels` only serves to detect a true-label column."""
        if column is not None and column not in self.columns:
            raise SentlabError(
                f"{self.file} has no column {column!r}. "
                f"Set --label to one of {format_names(self.columns)}."
            )
        column = column or self._find_label_column(labels, probabilities is not None)
        if column is None:
            assert probabilities is not None
            log.info("Labels: the likeliest class")
            return probabilities.argmax(1)
        predicted = self._parse_labels(column)
        unknown_labels = sorted(
            {self.columns[column][row].strip() for row in np.flatnonzero(predicted < 0)}
        )
        if "" in unknown_labels:
            raise SentlabError(
                f"{self.file}: the column {column!r} is empty for some test texts. "
                "Add a predicted label for each."
            )
        if unknown_labels:
            raise SentlabError(
                f"{self.file} predicts {format_names(unknown_labels)}. "
                f"{self._format_rename_hint(unknown_labels)}"
            )
        log.info("Labels: from the column %r", column)
        return predicted
