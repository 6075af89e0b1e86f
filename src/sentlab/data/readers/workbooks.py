"""Read a workbook's sheets as rows of cells."""

import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from ...errors import SentlabError
from ..diagnostics import ReadDiagnostics
from .files import check_compression_ratio
from .records import MergedCells, NumberedRow
from .sheets import Sheet

_ERROR_CELL = re.compile(rb"(<(?:\w+:)?v>)#[A-Z_]+[!?]?(?=</)")
_MERGED_RANGE = re.compile(rb'mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"')

MergedRange = tuple[int, int, int]  # the first column's index, the first and last row's numbers


def _replace_error_cells(file: Path) -> bytes:
    """Return the workbook with errors such as #SPILL!, which fastexcel rejects, set to #N/A."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(file) as source, zipfile.ZipFile(buffer, "w") as target:
        for name in source.namelist():
            target.writestr(name, _ERROR_CELL.sub(rb"\1#N/A", source.read(name)))
    return buffer.getvalue()


def _parse_merged_ranges(sheet_xml: bytes) -> Iterator[MergedRange]:
    for letters, first_row, last_row in _MERGED_RANGE.findall(sheet_xml):
        column_number = 0
        for letter in letters:
            column_number = 26 * column_number + letter - ord("A") + 1
        yield column_number - 1, int(first_row), int(last_row)


def _read_merged_ranges(file: Path) -> dict[str, list[MergedRange]] | None:
    """Return each sheet's merged ranges, which fastexcel omits; None unless `file` is .xlsx."""
    try:
        with zipfile.ZipFile(file) as archive:
            links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
            targets = {link.attrib["Id"]: link.attrib["Target"] for link in links}
            ranges = {}
            for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(
                "*/{*}sheet"
            ):
                (link_id,) = (value for key, value in sheet.items() if key.endswith("}id"))
                sheet_xml = archive.read(f"xl/{targets[link_id].removeprefix('/xl/')}")
                ranges[sheet.attrib["name"]] = list(_parse_merged_ranges(sheet_xml))
            return ranges
    except KeyError, zipfile.BadZipFile:
        return None


def _expand_merged_ranges(
    ranges: list[MergedRange], rows: list[NumberedRow], first_column: int
) -> MergedCells:
    """Copy each range's value to the rows that it covers. `rows` start at `first_column`."""
    merged_cells: dict[int, dict[int, object]] = defaultdict(dict)
    for column, first_row, last_row in ranges:
        index = column - first_column
        covered_rows = rows[first_row - 1 : last_row]
        for row_number, cells in covered_rows[1:]:
            if 0 <= index < len(cells):
                merged_cells[row_number][index] = covered_rows[0][1][index]
    return merged_cells


def _load_sheets(content: bytes, ranges: dict[str, list[MergedRange]]) -> dict[str, Sheet | None]:
    """Return each sheet, or None if it is hidden."""
    import fastexcel

    workbook = fastexcel.read_excel(content)
    sheets: dict[str, Sheet | None] = dict.fromkeys(workbook.sheet_names)
    for name in sheets:
        sheet = workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
        if sheet.visible == "visible":
            columns = (column.to_pylist() for column in sheet.to_arrow().columns)
            rows: list[NumberedRow] = list(enumerate(zip(*columns, strict=True), 1))
            first_column = sheet.selected_columns[0].absolute_index if rows else 0
            merged_cells = _expand_merged_ranges(ranges.get(name, []), rows, first_column)
            sheets[name] = Sheet(name, rows, merged_cells=merged_cells)
    return sheets


def read_workbook_sheets(file: Path, location: str, diagnostics: ReadDiagnostics) -> list[Sheet]:
    """Return the visible sheets."""
    import fastexcel

    is_zip = zipfile.is_zipfile(file)
    if is_zip:
        with zipfile.ZipFile(file) as archive:
            uncompressed_size = sum(entry.file_size for entry in archive.infolist())
        check_compression_ratio(location, file.stat().st_size, uncompressed_size)
    try:
        ranges = _read_merged_ranges(file)
        try:
            sheets = _load_sheets(file.read_bytes(), ranges or {})
        except fastexcel.FastExcelError:
            if not is_zip:
                raise
            sheets = _load_sheets(_replace_error_cells(file), ranges or {})
    except (fastexcel.FastExcelError, ElementTree.ParseError) as error:
        raise SentlabError(
            f"{location} is not a readable workbook. Save it again as .xlsx, without a password."
        ) from error
    if ranges is None:
        diagnostics.record_detection(
            "Merged cells", location, "read in their first row only, except in .xlsx files"
        )
    for name, sheet in sheets.items():
        if sheet is None:
            diagnostics.record_skipped(f"{location}, sheet {name!r}", "hidden")
    return list(filter(None, sheets.values()))
