"""Detect the header rows of a table."""

import re
from collections.abc import Set
from itertools import zip_longest

from ..labels import is_placeholder, normalize_label
from ..settings import Part
from .naming_conventions import LABEL_NAMES, TEXT_NAMES, normalize_name

MAX_NAME_LENGTH = 40  # characters in an unrecognised column name
MAX_TITLE_ROWS = 20  # maximum number of rows above a header
MAX_SUBHEADERS = 3

_NUMERIC_START = re.compile(r"[+-]?\d")  # numbers, dates and ratings
_SURVEY_MARKER = re.compile(r'(Open-Ended )?Response$|\{"ImportId"')  # SurveyMonkey, Qualtrics


def is_table_header(line: str, delimiters: str, names: Set[str] = TEXT_NAMES) -> bool:
    """Return whether `line` has several cells, one of which is in `names`."""
    cells = re.split(f"[{delimiters}]", line)
    return len(cells) > 1 and any(normalize_name(cell) in names for cell in cells)


def is_text_only_header(line: str, part: Part) -> bool:
    """Return whether the line is the header of a table that has just the text column."""
    names = TEXT_NAMES.union(map(normalize_name, part.text_names))
    return normalize_name(line) in names and not re.search("[,;\t|]", line)


def _find_recurring_values(row: list[str], following_rows: list[list[str]]) -> set[str]:
    """Return the values of `row` that recur in the same column of `following_rows`."""
    other_rows = (cells for cells in following_rows if cells != row)
    return {
        value
        for cells in other_rows
        for value, other_value in zip(row, cells, strict=False)
        if value and value == other_value
    }


def _is_subheader(header: list[str], row: list[str], body: list[list[str]]) -> bool:
    """Return whether `row` continues `header`, as in a survey export or below merged cells.

    One anomalous cell may be a data error, so `row` must differ from `body` in two ways, of which
    one is typical of a header.
    """
    unnamed_indices = {
        index for index, name in enumerate(header) if not name and any(header[:index])
    }
    non_empty_indices = {index for index, cell in enumerate(row) if cell}
    spanned_indices = unnamed_indices | {index - 1 for index in unnamed_indices}
    if (
        non_empty_indices & unnamed_indices
        and non_empty_indices <= spanned_indices
        and len(spanned_indices) < len(header) - 1
    ):
        return True  # `row` is empty outside the spans, so numeric cells are names too
    header_evidence = 0
    anomaly_count = 0
    has_data_cell = False
    columns = zip(header, row, zip_longest(*body, fillvalue=""), strict=False)
    for index, (name, cell, column) in enumerate(columns):
        values = list(filter(None, column))
        is_numeric = bool(values) and all(map(_NUMERIC_START.match, values))
        is_categorical = len(set(values)) <= len(values) / 2
        if not normalize_label(cell) or is_placeholder(cell):
            anomaly_count += bool(name) and all(column)
        elif cell in values or (is_numeric and _NUMERIC_START.match(cell)):
            has_data_cell |= len(set(values)) > 1  # a checkbox column repeats its subheader
        else:
            is_spanned = name in ("", *header[:index]) and any(header[:index])
            is_question = is_categorical and "?" in cell
            is_name = (
                bool(_SURVEY_MARKER.match(cell))
                or normalize_name(cell) == normalize_name(name) != ""
            )
            header_evidence += is_spanned + is_numeric + is_question + is_name
            anomaly_count += is_categorical and not is_numeric
    return not has_data_cell and header_evidence > 0 and header_evidence + anomaly_count > 1


def count_subheaders(rows: list[list[str]], header_index: int) -> int:
    """Return how many rows directly below `rows[header]` also name the columns."""
    names = rows[header_index]
    body = [row for row in rows[header_index + 1 + MAX_SUBHEADERS :] if row != names]
    if len(body) < 4:
        return 0
    subheader_count = 0
    for row in rows[header_index + 1 : header_index + 1 + MAX_SUBHEADERS]:
        if len(row) != len(names) or row == names or not _is_subheader(names, row, body):
            break
        subheader_count += 1
    return subheader_count


def merge_header_rows(rows: list[list[str]]) -> tuple[list[str], list[set[str]]]:
    """Return each column's name, and its other header cells as normalised aliases.

    Where a cell of the first row spans several columns, the second row names them.
    """
    names = []
    aliases = []
    spanning_name = ""
    for index, (top_cell, *lower_cells) in enumerate(zip(*rows, strict=True)):
        subname = next(filter(None, lower_cells), "")
        spanning_name = top_cell or (spanning_name if subname else "")
        is_continued = any(rows[0][index + 1 : index + 2] == [cell] for cell in ("", top_cell))
        is_span_start = is_continued and any(row[index + 1] for row in rows[1:])
        is_spanned = not top_cell or is_span_start or top_cell in rows[0][:index]
        names.append(subname if subname and is_spanned else top_cell)
        aliases.append(
            set(map(normalize_name, [spanning_name, *lower_cells]))
            - {"", normalize_name(names[-1])}
        )
    return names, aliases


def find_header_index(rows: list[list[str]], part: Part, width: int) -> int | None:
    """Return the header's row index, or None. Title rows, with fewer cells, may precede it."""
    if part.header is not None:
        return 0 if part.header else None
    configured_names = (*part.text_names, part.label or "")
    requested_names = {normalize_name(name) for name in configured_names if not name.isdigit()} - {
        ""
    }
    known_names = requested_names | TEXT_NAMES | LABEL_NAMES
    full_row_indices = [
        row_index
        for row_index, row in enumerate(rows[:MAX_TITLE_ROWS])
        if sum(map(bool, row)) >= min(width, 2)
    ]

    def can_be_header(row_index: int) -> bool:
        recurring_values = _find_recurring_values(rows[row_index], rows[row_index + 1 :])
        if not recurring_values or row_index != full_row_indices[0]:
            return not recurring_values
        if count_subheaders(rows, row_index):  # subheaders may repeat the header's names
            return True
        # A column may be named after one of its values, if the row is clearly a header otherwise.
        other_names = {
            normalize_name(cell) for cell in rows[row_index] if cell not in recurring_values
        }
        return bool(
            known_names & other_names
            or requested_names.intersection(map(normalize_name, rows[row_index]))
        )

    candidates = list(filter(can_be_header, full_row_indices))
    match_counts = {
        row_index: len(known_names.intersection(map(normalize_name, rows[row_index])))
        for row_index in candidates
    }
    if any(match_counts.values()):
        return max(match_counts, key=match_counts.__getitem__)
    # Without a known name, use the first full row, unless its cells are too long for names.
    if width > 1 and candidates and candidates[0] == full_row_indices[0]:
        has_short_names = max(map(len, rows[full_row_indices[0]])) <= MAX_NAME_LENGTH
        return (
            full_row_indices[0]
            if has_short_names or count_subheaders(rows, full_row_indices[0])
            else None
        )
    return None
