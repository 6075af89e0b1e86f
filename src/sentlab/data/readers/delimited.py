"""Read delimited files as rows of string cells, preserving `007`, `NA` and `None`."""

import csv
import re
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from statistics import mean, mode

from ...errors import SentlabError
from ..diagnostics import ReadDiagnostics
from ..settings import DELIMITER_NAMES, FROM_FILE_NAME, Part
from .decoding import MAX_LINE_LENGTH, MAX_TEXT_LENGTH, LineIteratorFactory, make_text_length_error
from .headers import is_table_header
from .naming_conventions import are_class_like
from .table_preview import PREVIEW_ROW_COUNT

COMMON_DELIMITERS = (",", ";", "\t", "|")
NO_DELIMITER = "\x1f"  # for single-column tables

_LONG_CELL = re.compile(r'([^,;\t|"\n]{20})[^,;\t|"\n]+')
_BACKSLASH_ESCAPE = re.compile(r'\\(["\\])')
_SEPARATOR = r"(?P<separator>\t|[,;|@#:~^$*=+/\\§¦]{1,7}| )"
_LABEL = r'"?(?P<label>-?\w[\w.-]{0,19})"?'
_LABEL_AT_EDGE = (
    re.compile(f"{_SEPARATOR} ?{_LABEL}$").search,
    re.compile(f"{_LABEL} ?{_SEPARATOR}").match,
)

_FIELD_LIMIT_LOCK = threading.Lock()
_BATCH_ROW_COUNT = 64  # rows parsed per change of the field limit

TextRows = Iterator[tuple[int, list[str]]]


class _QuoteError(SentlabError):
    """The file's quoting is invalid for the dialect being parsed."""


@contextmanager
def _use_field_limit(field_limit: int) -> Iterator[None]:
    """Set the process-wide `csv.field_size_limit` for a block, which must not yield.

    The lock stops concurrent readers from restoring each other's `field_limit`.
    """
    with _FIELD_LIMIT_LOCK:
        previous_limit = csv.field_size_limit(field_limit)
        try:
            yield
        finally:
            csv.field_size_limit(previous_limit)


def _count_cells(lines: Iterable[str], delimiter: str) -> list[int]:
    """Return the cell count of each row."""
    with _use_field_limit(MAX_LINE_LENGTH):
        return list(map(len, csv.reader(lines, delimiter=delimiter)))


def read_preview_lines(lines: LineIteratorFactory) -> list[str]:
    return [line.rstrip("\n") for line in islice(filter(str.strip, lines()), PREVIEW_ROW_COUNT)]


def find_label_separator(preview_lines: list[str]) -> str | None:
    """Return the separator between text and label, if each line has one: `fine@positive`."""
    for find_match in _LABEL_AT_EDGE:
        edges = (line if len(line) < 80 else f"{line[:40]} {line[-40:]}" for line in preview_lines)
        matches = [match for edge in edges if (match := find_match(edge.strip()))]
        if not matches:
            continue
        separator = mode(match["separator"] for match in matches)
        labels = Counter(match["label"] for match in matches if match["separator"] == separator)
        if labels.total() < 0.9 * len(preview_lines) or len(labels) > labels.total() / 2:
            continue
        if separator != " " and len(labels) > 1:
            return separator
        if are_class_like(labels) and (separator != " " or len(labels) > 1):
            return separator
    return None


def _is_rectangular(preview_lines: list[str], delimiter: str) -> bool:
    """Return whether all rows have the same width, above 1. The last may be truncated."""
    try:
        widths = _count_cells(preview_lines, delimiter)[:-1]
    except csv.Error:
        return False
    return len(widths) >= 20 and min(widths) == max(widths) > 1


def _sniff_delimiter(preview_lines: list[str]) -> str:
    candidates = [
        delimiter for delimiter in COMMON_DELIMITERS if _is_rectangular(preview_lines, delimiter)
    ]
    if len(candidates) == 1:  # avoids importing clevercsv, 10% of a small run's time
        return candidates[0]

    from clevercsv import Detector

    # Truncate cells: sniffing is quadratic in the cell length, and a prefix is sufficient.
    sample = _LONG_CELL.sub(r"\1", "\n".join(preview_lines[:100]) + "\n")[:30_000].replace("\0", "")
    dialect = Detector().detect(sample, delimiters=COMMON_DELIMITERS) if preview_lines else None
    return dialect.delimiter if dialect and dialect.delimiter else "\t"


def _find_delimiter(preview_lines: list[str], part: Part, location: str) -> str:
    if preview_lines and all("\t" in line for line in preview_lines):
        return "\t"  # literal quotes cause misdetection
    delimiter = _sniff_delimiter(preview_lines)
    separator = find_label_separator(preview_lines)
    if not separator or separator == delimiter:
        return delimiter
    width_counts = Counter(_count_cells(preview_lines, delimiter))
    width, row_count = width_counts.most_common(1)[0]
    # `,,` surrounds an empty column, while `|||` is a separator of its own unless a header has it.
    is_empty_column = set(separator) == {delimiter} and (
        delimiter != "|" or is_table_header(preview_lines[0], delimiter)
    )
    if (
        (separator[0] != delimiter or is_empty_column)
        and width > 1
        and row_count >= 0.9 * width_counts.total()
    ):
        return delimiter
    if separator in COMMON_DELIMITERS:
        return separator
    if part.role == "unlabeled":
        return delimiter
    delimiter_name = {value: name for name, value in DELIMITER_NAMES.items()}.get(
        separator, separator
    )
    file_name_hint = (
        f" and if its name is the label, add {part.format_option('label', FROM_FILE_NAME)}"
    )
    raise SentlabError(
        f"{location}: its texts and labels seem to be separated by {separator!r}. If they are, add "
        f"{part.format_option('delimiter', delimiter_name)}"
        f"{file_name_hint if part.class_name else ''}"
    )


def _contains_multiple_rows(
    cells: list[str], delimiter: str, reference_rows: list[list[str]]
) -> bool:
    """Return whether a row that spans lines is really several rows between two stray quotes."""
    rows = [line.split(delimiter) for line in delimiter.join(cells).split("\n") if line.strip()]
    width = len(cells)
    if len(rows) < 2 or width < 2 or len(rows[0]) < width or len(rows[-1]) < width:
        return False
    if delimiter == "\t":  # texts rarely contain tabs
        return True
    if any(len(row) != width for row in rows):
        return False
    # Texts can contain commas, so also require one column that is numeric or has known values.
    for index, column in enumerate(zip(*rows, strict=True)):
        known_values = {row[index] for row in reference_rows if len(row) == width} - {""}
        if known_values.issuperset(column) or all(map(str.isdecimal, column)):
            return True
    return False


def _parse_quoted_rows(
    lines: Iterator[str], preview_lines: list[str], part: Part, location: str
) -> TextRows:
    delimiter = part.delimiter or ","
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
    reference_rows = [line.split(delimiter) for line in preview_lines if '"' not in line]
    disable_quotes_option = part.format_option("quotes", "false")
    start_line = 1
    try:
        while True:
            batch = []
            with _use_field_limit(MAX_TEXT_LENGTH):
                for cells in islice(reader, _BATCH_ROW_COUNT):
                    end_line = reader.line_num
                    if (
                        end_line > start_line
                        and not part.quotes
                        and _contains_multiple_rows(cells, delimiter, reference_rows)
                    ):
                        raise _QuoteError(
                            f"{location}, rows {start_line} to {end_line} look like "
                            "separate rows, but are "
                            "enclosed in one pair of quotes. If quotes are literal characters in "
                            f"this file, add {disable_quotes_option} and if those rows are one "
                            f"text, add {part.format_option('quotes', 'true')}"
                        )
                    batch.append((start_line, cells))
                    start_line = end_line + 1
            if not batch:
                return
            yield from batch
    except csv.Error as error:
        if "field limit" in str(error):
            raise _QuoteError(
                str(make_text_length_error(f"{location}, row {start_line}"))
            ) from error
        raise _QuoteError(
            f"{location}, row {start_line}: a quote is not closed properly "
            f"({error}). Enclose the text in "
            'quotes, and escape each quote inside it as "". If quotes are literal characters in '
            f"this file, add {disable_quotes_option}"
        ) from error


def _convert_escaped_quotes(lines: Iterator[str]) -> Iterator[str]:
    r"""Yield the lines with `\"` written as `""`."""
    for line in lines:
        yield _BACKSLASH_ESCAPE.sub(lambda match: '""' if match[1] == '"' else "\\", line)


def _can_parse_rows(rows: TextRows) -> bool:
    try:
        for _ in rows:
            pass
    except _QuoteError:
        return False
    return True


def _parse_unquoted_rows(
    lines: LineIteratorFactory, preview_lines: list[str], delimiter: str
) -> TextRows:
    """Yield rows, treating quotes as literal characters.

    An uncommon `delimiter`, such as `@` or a space, may also occur inside the text.
    """
    split = str.split
    max_splits = -1
    if delimiter not in COMMON_DELIMITERS and (
        delimited_lines := [line for line in preview_lines if delimiter in line]
    ):
        max_splits = (
            min(line.count(delimiter) for line in delimited_lines) if delimiter != " " else 1
        )
        first_cells = {line.split(delimiter)[0] for line in delimited_lines}
        last_cells = {line.split(delimiter)[-1] for line in delimited_lines}
        if (len(last_cells), mean(map(len, last_cells))) < (
            len(first_cells),
            mean(map(len, first_cells)),
        ):
            split = str.rsplit  # the label comes last
    for line_number, line in enumerate(lines(), 1):
        yield line_number, split(line.rstrip("\n"), delimiter, max_splits)


def read_delimited_rows(
    lines: LineIteratorFactory, part: Part, location: str, diagnostics: ReadDiagnostics
) -> TextRows:
    preview_lines = read_preview_lines(lines)
    delimiter = part.delimiter or _find_delimiter(preview_lines, part, location)
    quotes = True if part.match else part.quotes  # built-in datasets use standard quoting
    part = part.model_copy(update={"delimiter": delimiter, "quotes": quotes})

    def parse_standard_rows() -> TextRows:
        return _parse_quoted_rows(lines(), preview_lines, part, location)

    def parse_backslash_escaped_rows() -> TextRows:
        return _parse_quoted_rows(_convert_escaped_quotes(lines()), preview_lines, part, location)

    if quotes is False or len(delimiter) > 1 or (delimiter == " " and not quotes):
        yield from _parse_unquoted_rows(lines, preview_lines, delimiter)
        return
    # Spreadsheet exports (`,` and `;`) are quoted; files with other delimiters usually are not.
    may_be_unquoted = not quotes and delimiter not in ",;"
    is_uncommon = delimiter not in (*COMMON_DELIMITERS, NO_DELIMITER)
    if (
        may_be_unquoted
        and is_uncommon
        and not any(f'"{delimiter}' in line for line in preview_lines)
    ):
        yield from _parse_unquoted_rows(lines, preview_lines, delimiter)
        return
    if (
        may_be_unquoted
        and not _can_parse_rows(parse_standard_rows())
        and not _can_parse_rows(parse_backslash_escaped_rows())
    ):
        diagnostics.record_detection("Quotes", location, "part of the text")
        yield from _parse_unquoted_rows(lines, preview_lines, delimiter)
        return
    last_row_number = 0
    try:
        for last_row_number, cells in parse_standard_rows():
            yield last_row_number, cells
    except _QuoteError:
        if not _can_parse_rows(parse_backslash_escaped_rows()):
            raise
        diagnostics.record_detection("Quotes", location, "escaped with backslashes")
        yield from (row for row in parse_backslash_escaped_rows() if row[0] > last_row_number)
