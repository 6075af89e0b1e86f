"""Convert a table's rows of cells into records."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, dropwhile, islice
from typing import NamedTuple

from ...errors import SentlabError
from ..diagnostics import ReadDiagnostics
from ..labels import SPLIT_NAMES, create_multilabel_error
from ..settings import FROM_FILE_NAME, NO_COLUMN, Part, Role
from .columns import ColumnMapping, infer_column_mapping
from .naming_conventions import TOTAL_NAMES, is_number, normalize_name
from .nested import get_nested_value
from .table_preview import PREVIEW_ROW_COUNT, TablePreview, format_cell

_ESCAPE = re.compile(r'(?:\\u[0-9a-fA-F]{4})+|\\[nrt"]')

NumberedRow = tuple[int, Sequence[object]]
MergedCells = Mapping[int, Mapping[int, object]]  # values by row number and column index


class Record(NamedTuple):
    """One text with its raw label. `file` and `row` are its source location."""

    row: int
    text: str
    label: str
    role: Role
    file: str = ""
    id: str = ""
    group: str = ""
    sentence: str = ""  # for a phrase, the enclosing sentence
    cells: dict[str, object] | None = None

    @property
    def location(self) -> str:
        return f"{self.file}, row {self.row}"


@dataclass
class ReadContext:
    """The state shared by the files of one dataset while they are read."""

    diagnostics: ReadDiagnostics = field(default_factory=ReadDiagnostics)
    training_columns: ColumnMapping | None = None  # those of the first training table
    _label_sources: dict[bool, str] = field(default_factory=dict)

    def record_label_source(self, file: str, part: Part, from_name: bool) -> None:
        """Record whether the labels of `file` come from its name or its contents.

        A dataset cannot mix the two sources.
        """
        if part.match or not part.class_name:
            return
        if from_name:
            self.diagnostics.record_detection(
                "Labels", file, "the name of the file, folder or sheet"
            )
        self._label_sources.setdefault(from_name, file)
        if len(self._label_sources) > 1:
            raise SentlabError(
                f"{self._label_sources[False]} holds labels, but {self._label_sources[True]} does "
                "not. Remove one of them from the dataset or, if each is named for its class, add "
                f"{part.format_option('label', FROM_FILE_NAME)}"
            )


def _decode_escape(match: re.Match[str]) -> str:
    # A UTF-16 round trip combines surrogate pairs.
    code_units = match[0].encode().decode("unicode_escape").encode("utf-16", "surrogatepass")
    return code_units.decode("utf-16", "replace")


def is_non_empty(row: NumberedRow) -> bool:
    for cell in row[1]:  # noqa: SIM110  # 3x faster than any()
        if (cell if isinstance(cell, str) else format_cell(cell)).strip():
            return True
    return False


def read_table_records(
    rows: Iterator[NumberedRow],
    file: str,
    part: Part,
    context: ReadContext,
    merged_cells: MergedCells | None = None,
) -> Iterator[Record]:
    rows = dropwhile(lambda row: not is_non_empty(row), rows)
    rows = rows if part.every_row else filter(is_non_empty, rows)
    first_rows = list(islice(rows, PREVIEW_ROW_COUNT))
    non_empty_indices = [index for index, row in enumerate(first_rows) if is_non_empty(row)]
    if not non_empty_indices:
        context.diagnostics.record_skipped(file, "empty")
        return
    preview = TablePreview([first_rows[index][1] for index in non_empty_indices], part, file)
    columns = infer_column_mapping(preview, context.training_columns)
    _record_column_choices(columns, file, part, context)
    if title_count := preview.first_data_row_index - preview.header_row_count:
        context.diagnostics.record_skipped(
            f"{file}, to row {first_rows[non_empty_indices[title_count - 1]][0]}", "above the table"
        )
    start_index = (
        non_empty_indices[preview.first_data_row_index - 1] + 1
        if preview.first_data_row_index
        else 0
    )
    header_rows = [
        first_rows[index] for index in non_empty_indices[title_count : preview.first_data_row_index]
    ]
    for row_number, _ in header_rows[1:]:
        context.diagnostics.record_skipped(f"{file}, row {row_number}", "a further header row")
    headers = [] if part.every_row else [cells for _, cells in header_rows]  # recur if concatenated
    width = columns.column_count
    key_paths = (
        columns.key_paths if any(index >= width for _, index in columns.used_columns) else []
    )
    total_record = None  # a possible spreadsheet total, dropped if it is the last row
    for row_number, cells in chain(first_rows[start_index:], rows):
        if len(cells) != width:
            cells = _fit_row_width(cells, columns, f"{file}, row {row_number}")
        if cells in headers:
            continue
        if merged_cells and (merged := merged_cells.get(row_number)):
            cells = [merged.get(index, cell) for index, cell in enumerate(cells)]
        if key_paths:
            cells = [*cells, *(get_nested_value(cells, path) for path in key_paths)]
        if columns.row_filter and any(
            cells[index] != value for index, value in columns.row_filter.items()
        ):
            continue
        if columns.answer is not None and cells[columns.answer] != "accept":
            context.diagnostics.count_error("not_accepted", f"{file}, row {row_number}")
            continue
        if total_record:
            yield total_record
        record = _make_record(row_number, cells, columns, part, file)
        total_record = record if len(record.text) < 15 and _is_total(record, part) else None
        if not total_record:
            yield record
    if total_record:
        context.diagnostics.record_skipped(total_record.location, "a total below the table")


def _is_total(record: Record, part: Part) -> bool:
    return not part.match and normalize_name(record.text) in TOTAL_NAMES and is_number(record.label)


def _record_column_choices(
    columns: ColumnMapping, file: str, part: Part, context: ReadContext
) -> None:
    if part.role == "train":
        context.training_columns = context.training_columns or columns
        context.record_label_source(file, part, from_name=columns.label is None)
    if not part.match:
        if columns is context.training_columns:
            context.diagnostics.columns = columns.get_used_names()
        context.diagnostics.record_detection("Columns", file, str(columns))
    if columns.group is not None and not part.group and part.role == "train":
        context.diagnostics.record_detection(
            "Groups",
            file,
            f"rows with the same {columns.names[columns.group]!r} stay in one split. "
            f"To part them, add {part.format_option('group', NO_COLUMN)}",
        )


def _fit_row_width(cells: Sequence[object], columns: ColumnMapping, location: str) -> list[object]:
    """Pad or truncate `cells` to the table's width.

    Only unused cells may be missing, and only empty cells may be extra.
    """
    width = columns.column_count
    max_used_index = max(*columns.text, columns.label or 0, columns.split or 0, columns.group or 0)
    if is_non_empty((0, cells if len(cells) <= max_used_index else cells[width:])):
        raise SentlabError(
            f"{location}: {len(cells)} cells where the table has {width} columns. Add the missing "
            "cells, or quote any text that contains the delimiter or a line break."
        )
    return [*cells, *[""] * width][:width]


def _parse_label_cell(cell: object, location: str) -> str:
    """Return the label in a scalar, a one-element list or a one-hot `{"good": 1, "bad": 0}`."""
    if isinstance(cell, dict) and all(value in (0, 1) for value in cell.values()):
        cell = [name for name, value in cell.items() if value]
    if isinstance(cell, list):
        if len(cell) > 1 and not isinstance(cell[0], list | dict):
            raise create_multilabel_error(location, cell)
        cell = cell[0] if cell else None
    if isinstance(cell, list | dict):
        raise SentlabError(
            f"{location}: its label is a nested value ({type(cell).__name__}). Export one label "
            "for each text."
        )
    return format_cell(cell)


def _parse_text_cell(cell: object, location: str) -> str:
    if isinstance(cell, list | dict):
        raise SentlabError(
            f"{location}: its text is a nested value ({type(cell).__name__}). Export each text as "
            "one string."
        )
    return format_cell(cell)


def _make_record(
    row_number: int, cells: Sequence[object], columns: ColumnMapping, part: Part, file: str
) -> Record:
    label = part.class_name or "" if columns.label is None else cells[columns.label]
    if not isinstance(label, str):
        label = _parse_label_cell(label, f"{file}, row {row_number}")
    text = cells[columns.text[0]] if columns.text else ""
    if len(columns.text) > 1 or not isinstance(text, str):
        text_cells = [
            _parse_text_cell(cells[column_index], f"{file}, row {row_number}")
            for column_index in columns.text
        ]
        text = "\n".join(filter(None, text_cells))
    if part.escapes and "\\" in text:
        text = _ESCAPE.sub(_decode_escape, text)
    role = part.role
    if columns.split is not None:
        split = format_cell(cells[columns.split]).strip()
        if split.lower() not in SPLIT_NAMES:
            raise SentlabError(
                f"{file}, row {row_number}: the split is {split[:40]!r}, but must be train, "
                "validation, test or unlabeled. To ignore the column, add "
                f"{part.format_option('split', NO_COLUMN)}"
            )
        role = SPLIT_NAMES[split.lower()]
    row_id = "" if columns.id is None else format_cell(cells[columns.id]).strip()
    group = "" if columns.group is None else format_cell(cells[columns.group]).strip()
    named_cells = dict(zip(columns.unique_names, cells, strict=False)) if part.every_row else None
    return Record(row_number, text, label, role, file, row_id, group, "", named_cells)
