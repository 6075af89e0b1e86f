"""Detect the format of one file and read it into records."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PurePosixPath

from ...errors import SentlabError
from ..labels import create_multilabel_error
from ..settings import FROM_FILE_NAME, Format, Part
from . import arrow_files, decoding, trees, workbooks
from .delimited import NO_DELIMITER, find_label_separator, read_delimited_rows, read_preview_lines
from .files import Member
from .headers import is_table_header, is_text_only_header
from .json_files import read_json_records
from .naming_conventions import normalize_name
from .records import ReadContext, Record, read_table_records
from .sheets import read_sheet_records

FORMATS_BY_SUFFIX: dict[str, Format] = {
    **dict.fromkeys((".csv", ".tsv", ".tab"), "delimited"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "json"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), "excel"),
    **dict.fromkeys((".arrow", ".feather"), "arrow"),
    ".parquet": "parquet",
}
_EXPORT_HINT = "Export the texts and labels as CSV"
_EXTRACT_HINT = "Extract it and pass the extracted path instead"
_UNSUPPORTED_FORMATS = {
    ".arff": ("a Weka ARFF file", _EXPORT_HINT),
    ".xml": ("an XML file", _EXPORT_HINT),
    ".sav": ("an SPSS file", _EXPORT_HINT),
    ".dta": ("a Stata file", _EXPORT_HINT),
    ".numbers": ("a Numbers file", _EXPORT_HINT),
    ".pdf": ("a PDF file", _EXPORT_HINT),
    **dict.fromkeys((".doc", ".docx", ".rtf"), ("a word processor's file", _EXPORT_HINT)),
    **dict.fromkeys((".rds", ".rda", ".rdata"), ("an R data file", _EXPORT_HINT)),
    **dict.fromkeys((".pkl", ".pickle"), ("a Python pickle", _EXPORT_HINT)),
    **dict.fromkeys((".db", ".sqlite", ".sqlite3"), ("an SQLite database", _EXPORT_HINT)),
    **dict.fromkeys((".conll", ".conllu"), ("a CoNLL file", _EXPORT_HINT)),
    **dict.fromkeys((".7z", ".rar"), ("a 7-Zip or RAR archive", _EXTRACT_HINT)),
    **dict.fromkeys(
        (".zip", ".tar", ".tgz", ".tzst"),
        ("an archive inside a directory or archive", _EXTRACT_HINT),
    ),
}
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)", re.IGNORECASE)

NumberedLines = Iterator[tuple[int, str]]


def get_format(name: str) -> Format:
    return FORMATS_BY_SUFFIX.get(PurePosixPath(name).suffix.lower(), "auto")


def open_lines(
    path: Path, file: str, part: Part, context: ReadContext
) -> tuple[str, decoding.LineIteratorFactory]:
    """Return the file's encoding and a factory of iterators over its lines."""
    encoding = part.encoding
    if not encoding:
        with path.open("rb") as stream:
            encoding = decoding.detect_encoding(decoding.read_byte_blocks(stream), file)
        context.diagnostics.record_detection("Encoding", file, encoding)
    return encoding, partial(decoding.read_file_lines, path, encoding, file)


def read_member(member: Member, part: Part, context: ReadContext) -> Iterator[Record]:
    if part.format == "document":
        # Read just enough bytes to detect an overlong text.
        data = member.read_prefix(4 * decoding.MAX_TEXT_LENGTH + 8)
        text = data.decode(part.encoding or "utf-8", "replace").replace("\r\n", "\n")
        yield Record(1, text, part.class_name or "", part.role, member.name)
        return
    if unsupported := _UNSUPPORTED_FORMATS.get(PurePosixPath(member.name).suffix.lower()):
        raise SentlabError(
            f"{member.location} is {unsupported[0]}, which is not supported. {unsupported[1]}."
        )
    with member.extract_to_disk() as path:
        yield from _read_file(path, member.name, part, context)


def _read_file(path: Path, file: str, part: Part, context: ReadContext) -> Iterator[Record]:
    file_format = get_format(file) if part.format == "auto" else part.format
    if file_format in ("parquet", "arrow"):
        rows = arrow_files.read_arrow_rows(path, file_format, file, name_classes=part.name_classes)
        return read_table_records(rows, file, part.model_copy(update={"header": True}), context)
    if file_format == "excel":
        sheets = workbooks.read_workbook_sheets(path, file, context.diagnostics)
        return read_sheet_records(sheets, "sheet", file, part, context)

    encoding, lines = open_lines(path, file, part, context)
    if file_format == "json":
        return read_json_records(path, encoding, lines, file, part, context)
    numbered_lines = (
        (line_number, line.rstrip("\n"))
        for line_number, line in enumerate(lines(), 1)
        if part.every_row or line.strip()
    )
    if file_format == "trees":
        return _parse_trees(numbered_lines, file, part)
    preview_lines = read_preview_lines(lines) or [""]
    if "".join(preview_lines[:5]).count("\0") > 5:
        raise SentlabError(
            f"{file} is not text in {encoding}. Save it as CSV, JSON lines, Parquet or .xlsx."
        )
    if file_format == "auto" and all(
        re.fullmatch(r'\s*\{\s*".*\}\s*', line) for line in preview_lines
    ):
        return read_json_records(path, encoding, lines, file, part, context)
    if not part.delimiter and _is_fasttext(preview_lines, file_format):
        return _parse_fasttext(numbered_lines, file, part)
    if file_format == "lines" or (file_format == "auto" and _is_plain_lines(preview_lines, part)):
        if part.role == "train":
            context.record_label_source(file, part, from_name=True)
        label = part.class_name or ""
        return (
            Record(line_number, line, label, part.role, file)
            for line_number, line in numbered_lines
        )
    if (part.class_name or part.role != "train") and is_text_only_header(preview_lines[0], part):
        part = part.model_copy(update={"delimiter": NO_DELIMITER})
    return read_table_records(
        read_delimited_rows(lines, part, file, context.diagnostics), file, part, context
    )


def _is_plain_lines(preview_lines: list[str], part: Part) -> bool:
    """Return whether a file with an unrecognised suffix has one text per line and no columns."""
    if part.text or part.delimiter or is_table_header(preview_lines[0], "\t"):
        return False
    training_names = {normalize_name(name) for name in part.text_names if not name.isdecimal()}
    if is_table_header(preview_lines[0], ",;|\t", training_names) and ", " not in preview_lines[0]:
        return False
    if part.role == "unlabeled":
        return True
    if (part.role == "train" and not part.class_name) or part.label not in (None, FROM_FILE_NAME):
        return False
    has_header = is_table_header(preview_lines[0], ",;|") and " " not in preview_lines[0].strip()
    tab_line_count = sum("\t" in line.strip() for line in preview_lines)
    if has_header or tab_line_count >= 0.9 * len(preview_lines):
        return False
    return part.label == FROM_FILE_NAME or not find_label_separator(preview_lines)


def _is_fasttext(preview_lines: list[str], file_format: Format) -> bool:
    if any(map(_FASTTEXT_LABEL.match, preview_lines[:5])):
        return True
    labeled_lines = [
        line for line in preview_lines if _FASTTEXT_LABEL.search(line) and line.count("\t") < 2
    ]
    return file_format == "auto" and len(labeled_lines) > len(preview_lines) / 2


def _parse_fasttext(lines: NumberedLines, file: str, part: Part) -> Iterator[Record]:
    for line_number, line in lines:
        labels = _FASTTEXT_LABEL.findall(line)
        if len(labels) > 1 and part.role != "unlabeled":
            raise create_multilabel_error(f"{file}, row {line_number}", labels)
        yield Record(line_number, _FASTTEXT_LABEL.sub("", line), "".join(labels), part.role, file)


def _parse_trees(lines: NumberedLines, file: str, part: Part) -> Iterator[Record]:
    for line_number, line in lines:
        *phrases, (sentence, label) = trees.parse_phrases(line, f"{file}, row {line_number}")
        yield Record(line_number, sentence, label, part.role, file)
        if part.role == "train":
            for text, label in phrases:
                yield Record(line_number, text, label, "train", file, sentence=sentence)
