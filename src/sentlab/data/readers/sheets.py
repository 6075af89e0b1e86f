"""Assign a role to each table of a multi-table file: workbook sheets or JSON keys."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..settings import Part
from .headers import MAX_TITLE_ROWS
from .naming_conventions import (
    LABEL_NAMES,
    TEXT_NAMES,
    is_class_like,
    normalize_name,
    parse_split_name,
)
from .records import MergedCells, NumberedRow, ReadContext, Record, is_non_empty, read_table_records
from .table_preview import format_cell


@dataclass(frozen=True)
class Sheet:
    """One named table."""

    name: str
    rows: list[NumberedRow]
    header: bool | None = None  # None: detect it
    merged_cells: MergedCells | None = None

    def get_header_candidates(self) -> list[set[str]]:
        """Return the normalised cell values of each candidate header row."""
        non_empty_rows = filter(is_non_empty, self.rows[: 5 * MAX_TITLE_ROWS])
        return [
            {normalize_name(format_cell(cell)) for cell in cells} - {""}
            for _, cells in non_empty_rows
        ]

    def score_header(self) -> int:
        """Return 2 if a row names a text and a label, 1 if it names a text, and otherwise 0."""
        rows = [row for row in self.get_header_candidates()[:MAX_TITLE_ROWS] if row & TEXT_NAMES]
        return max((1 + bool(row & LABEL_NAMES) for row in rows), default=0)


def _select_data_sheets(sheets: list[Sheet]) -> list[Sheet]:
    """Return the main sheet and those with a similar header. The others are usually notes."""
    main_sheet = max(sheets, key=lambda sheet: (sheet.score_header(), len(sheet.rows)))

    def is_similar_to_main(sheet: Sheet) -> bool:
        if main_sheet.score_header():
            return sheet.score_header() == main_sheet.score_header()
        are_both_classes = is_class_like(sheet.name) and is_class_like(main_sheet.name)
        return (
            are_both_classes
            or sheet.get_header_candidates()[:1] == main_sheet.get_header_candidates()[:1]
        )

    return list(filter(is_similar_to_main, sheets))


def read_sheet_records(
    sheets: list[Sheet], table_kind: str, file: str, part: Part, context: ReadContext
) -> Iterator[Record]:
    """Yield the records of `sheets`. `table_kind` is "sheet" or "key", for messages."""
    sheets = [sheet for sheet in sheets if any(map(is_non_empty, sheet.rows))]
    roles = {sheet.name: parse_split_name(sheet.name)[0] for sheet in sheets}
    if len(set(roles.values())) == 1 or part.role == "unlabeled":
        roles = dict.fromkeys(roles)
    selected_sheets = [sheet for sheet in sheets if roles[sheet.name] == part.role]
    if not selected_sheets and (
        sheets_without_role := [sheet for sheet in sheets if not roles[sheet.name]]
    ):
        selected_sheets = _select_data_sheets(sheets_without_role)
    classes = {parse_split_name(sheet.name)[1] for sheet in selected_sheets}
    if part.role == "train":
        selected_sheets += [sheet for sheet in sheets if roles[sheet.name] not in (None, "train")]
    for name in roles:
        if all(sheet.name != name for sheet in selected_sheets):
            context.diagnostics.record_skipped(
                f"{file}, {table_kind} {name!r}", f"the data is in another {table_kind}"
            )
    for sheet in selected_sheets:
        location = f"{file}, {table_kind} {sheet.name!r}" if len(sheets) > 1 else file
        updates: dict[str, object] = {"role": roles[sheet.name] or part.role}
        if sheet.header is not None:
            updates["header"] = sheet.header
        if len(classes) > 1 and (class_name := parse_split_name(sheet.name)[1]) in classes:
            updates["class_name"] = class_name
        if len(selected_sheets) > 1 and part.role == "train":
            context.diagnostics.record_detection("Split", location, str(updates["role"]))
        sheet_part = part.model_copy(update=updates)
        yield from read_table_records(
            iter(sheet.rows), location, sheet_part, context, sheet.merged_cells
        )
