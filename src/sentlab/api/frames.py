"""Read the texts and labels of DataFrames, and of single columns, as text store records."""

import logging
import sys
from collections.abc import Iterable
from typing import Any

from ..data.inputs import check_lengths, validate_cells, validate_values
from ..data.labels import SPLIT_NAMES
from ..data.readers.columns import infer_column_mapping
from ..data.readers.records import Record
from ..data.readers.table_preview import PREVIEW_ROW_COUNT, TablePreview
from ..data.settings import DataSettings, Part, ReadOptions, Role, TrainingColumns
from ..errors import SentlabError, format_names
from ..inference.frames import DataFrameOrigin

log = logging.getLogger(__name__)

# The records, their labels in the original types, and the names of the source columns.
Rows = tuple[list[Record], list[object], TrainingColumns | None]


def is_frame(value: object) -> bool:
    """Return whether `value` is a pandas or Polars DataFrame."""
    return all(hasattr(value, name) for name in ("shape", "columns", "dtypes"))


def collect_lazy_frame(value: object) -> object:
    """Execute a Polars LazyFrame's query. Return any other value unchanged."""
    polars = sys.modules.get("polars")  # a caller with a LazyFrame has imported it
    if polars is None or not isinstance(value, polars.LazyFrame):
        return value
    try:
        return value.collect()
    except (polars.exceptions.PolarsError, OSError) as error:
        raise SentlabError(f"data is a LazyFrame whose collect() failed: {error}") from error


def _build_ids(values: object, row_count: int) -> list[str]:
    index = DataFrameOrigin.from_values(values).row_index
    return [""] * row_count if index is None else list(map(str, index))


def build_rows_from_columns(texts: Iterable[str], labels: Iterable[object] | None) -> Rows:
    """Pair `texts` with `labels` by position. If `labels` is None, the records are unlabeled."""
    role: Role = "unlabeled" if labels is None else "train"
    name = "unlabeled" if labels is None else "texts"
    text_cells = validate_cells(texts, name)
    values = [None] * len(text_cells) if labels is None else validate_values(labels, "labels")
    check_lengths(text_cells, values)
    pairs = enumerate(zip(text_cells, _build_ids(texts, len(text_cells)), strict=True), 1)
    return (
        [Record(row, text, "", role, name, row_id) for row, (text, row_id) in pairs],
        values,
        None,
    )


def _read_first_cells(column: Any, name: str) -> list[str]:
    try:
        return validate_cells(column[:PREVIEW_ROW_COUNT], name)
    except SentlabError:  # nested values, which are neither texts nor labels
        return [""] * len(column[:PREVIEW_ROW_COUNT])


def _parse_role(cell: str, row: int) -> Role:
    if (role := SPLIT_NAMES.get(cell.strip().lower())) is None:
        raise SentlabError(
            f"The DataFrame's row {row} has the split {cell[:40]!r}. "
            f"Use one of {format_names(dict.fromkeys(SPLIT_NAMES.values()))}, or drop the column."
        )
    return role


def build_rows_from_frame(frame: Any, settings: DataSettings) -> Rows:
    """Detect the columns of `frame` with the same rules as for files, and read its rows."""
    keys = list(frame.columns)
    names = list(map(str, keys))
    row_count = frame.shape[0]
    if not row_count or len(set(names)) < max(len(names), 2):
        raise SentlabError(
            "The DataFrame needs rows, and a text and a label column. Column names must be "
            f"unique. It has {row_count:,} rows and the columns {format_names(names)}."
        )
    columns = [getattr(frame[key], "array", frame[key]) for key in keys]  # without pandas' index
    read_options = settings.model_dump(include=set(ReadOptions.model_fields), exclude_none=True)
    first_rows = zip(*map(_read_first_cells, columns, names, strict=True), strict=True)
    preview = TablePreview(
        [names, *first_rows], Part.parse(read_options | {"header": True}), "The DataFrame"
    )
    column_indices = infer_column_mapping(preview)
    if column_indices.label is None:
        raise SentlabError(f"Choose the labels among {format_names(names)} with data.label=COLUMN.")
    log.info("Columns: %s", column_indices)

    def read_cells(index: int | None, default: str = "") -> list[str]:
        return (
            [default] * row_count if index is None else validate_cells(columns[index], names[index])
        )

    texts = [
        "\n".join(filter(None, parts))
        for parts in zip(*map(read_cells, column_indices.text), strict=True)
    ]
    has_index = DataFrameOrigin.from_values(frame).row_index is not None and not settings.id
    ids = _build_ids(frame, row_count) if has_index else read_cells(column_indices.id)
    fields = zip(
        texts,
        read_cells(column_indices.split, "train"),
        ids,
        read_cells(column_indices.group),
        strict=True,
    )
    records = [
        Record(row, text, "", _parse_role(split, row), "table", row_id, group.strip())
        for row, (text, split, row_id, group) in enumerate(fields, 1)
    ]
    labels = validate_values(columns[column_indices.label], names[column_indices.label])
    return records, labels, column_indices.get_used_names()
