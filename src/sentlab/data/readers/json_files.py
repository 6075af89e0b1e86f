"""Read JSON lines and JSON documents."""

import json
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ...errors import SentlabError
from ..diagnostics import format_names
from ..settings import Part
from .decoding import MAX_LINE_LENGTH, LineIteratorFactory
from .naming_conventions import (
    LABEL_NAMES,
    TEXT_NAMES,
    TEXT_TIERS,
    are_class_like,
    normalize_name,
    parse_split_name,
)
from .nested import MAX_DEPTH
from .records import NumberedRow, ReadContext, Record, read_table_records
from .sheets import Sheet, read_sheet_records

MAX_KEYS = 2000
MAX_ENVELOPE_KEYS = 20  # an object with more keys is a table whose rows are keyed by id

_decode_json = json.JSONDecoder(parse_constant=lambda _: None).decode


def _parse_json(text: str, file: str, line_number: int) -> Any:
    try:
        return _decode_json(text)
    except RecursionError:
        raise SentlabError(f"{file}, row {line_number}: the JSON is nested too deeply.") from None
    except json.JSONDecodeError as error:
        row_number = line_number + text.rstrip().count("\n", 0, error.pos)
        raise SentlabError(
            f"{file}, row {row_number}: not valid JSON ({error.msg}). Fix that line."
        ) from error


def _flatten_label_studio_task(task: dict[str, Any], location: str) -> dict[str, Any]:
    """Return the task's data, with every label that an annotator chose."""
    try:
        values = [
            result["value"]
            for annotation in task["annotations"]
            if not annotation.get("was_cancelled")
            for result in annotation["result"]
        ]
        selected_labels = (value.get("choices") or [value["rating"]] for value in values)
        return {"id": task.get("id"), **task["data"], "label": sorted(set(chain(*selected_labels)))}
    except (KeyError, TypeError, AttributeError) as error:
        raise SentlabError(
            f"{location}: this Label Studio task contains annotations other than choices or a "
            "rating. Export the project as CSV instead."
        ) from error


def _iter_objects(values: Iterable[object], file: str) -> Iterator[dict[str, Any]]:
    for row_number, value in enumerate(values, 1):
        if not isinstance(value, dict):
            raise SentlabError(
                f'{file}, row {row_number}: expected an object like {{"text": ..., "label": ...}}, '
                f"got {type(value).__name__}."
            )
        if "annotations" in value and isinstance(value.get("data"), dict):
            value = _flatten_label_studio_task(value, f"{file}, row {row_number}")
        yield value


def _iter_object_rows(
    iter_values: Callable[[], Iterable[object]], file: str
) -> Iterator[NumberedRow]:
    """Yield the keys as row 0, then the rows.

    A first pass collects the keys, since any row may introduce a new one.
    """
    keys: dict[str, object] = {}
    for value in _iter_objects(iter_values(), file):
        keys.update(value)
        if len(keys) > MAX_KEYS:
            raise SentlabError(
                f"{file} has more than {MAX_KEYS:,} different keys. Write each row as an object "
                'like {"text": ..., "label": ...}.'
            )
    first_keys: dict[str, str] = {}
    canonical_keys = {key: first_keys.setdefault(key.strip().lower(), key) for key in keys}
    names = list(first_keys.values())
    yield 0, names
    for row_number, value in enumerate(_iter_objects(iter_values(), file), 1):
        if len(names) < len(keys):
            value = {canonical_keys.get(key, key): cell for key, cell in value.items()}
        yield row_number, list(map(value.get, names))


def _is_list_of(value: object, item_type: type) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], item_type)


def _make_sheet(name: str, value: Any, file: str) -> Sheet:
    """Build a sheet from a list of objects, rows or texts, or a pandas `to_json` table."""
    if isinstance(value, dict):
        if _is_list_of(value.get("data"), list) and "columns" in value:
            return Sheet(name, list(enumerate([value["columns"], *value["data"]])), header=True)
        fields = {
            column_name: dict(enumerate(column_values))
            if isinstance(column_values, list)
            else column_values
            for column_name, column_values in value.items()
        }
        columns = {key: cells for key, cells in fields.items() if isinstance(cells, dict)}
        first_column = next(iter(columns.values()), {})
        if not columns or any(normalize_name(key) in TEXT_NAMES for key in fields.keys() - columns):
            value = [value]
        elif any(normalize_name(str(key)) in TEXT_NAMES | LABEL_NAMES for key in first_column):
            value = [{"key": key, **row} for key, row in columns.items()]
        else:
            rows = dict.fromkeys(chain(*columns.values()))
            scalars = {key: cell for key, cell in fields.items() if key not in columns}
            value = [
                scalars | {column_name: cells.get(row) for column_name, cells in columns.items()}
                for row in rows
            ]
    values = value if isinstance(value, list) else [value]
    if values and all(isinstance(row, list) for row in values):
        return Sheet(name, list(enumerate(values, 1)))
    if values and all(isinstance(row, str) for row in values):
        values = [{"text": text} for text in values]
    return Sheet(name, list(_iter_object_rows(lambda: values, file)), header=True)


def _find_table_keys(document: object) -> list[str]:
    """Return the keys that each hold a table, if the document is not one table itself."""
    if not isinstance(document, dict) or {"columns", "data"} <= document.keys():
        return []
    list_keys = [key for key, value in document.items() if _is_list_of(value, str)]
    if len(list_keys) > 1 and are_class_like(list_keys):
        return list_keys
    return [
        key
        for key, value in document.items()
        if _is_list_of(value, dict) or (parse_split_name(key)[0] and isinstance(value, list | dict))
    ]


def _is_envelope(value: dict[str, object]) -> bool:
    """Return whether `value` holds a list of rows, and is neither a row nor a column itself."""
    table_keys = {key for key in value if _is_list_of(value[key], dict) and not key.isdecimal()}
    return bool(table_keys) and TEXT_TIERS[0].isdisjoint(
        map(normalize_name, value.keys() - table_keys)
    )


def _unwrap_envelopes(document: object, depth: int = 0) -> object:
    """Flatten the objects around row lists: `{"a": {"b": [...]}}` yields the key `a.b`."""
    if not isinstance(document, dict) or len(document) > MAX_ENVELOPE_KEYS or depth > MAX_DEPTH:
        return document
    unwrapped: dict[str, object] = {}
    for key, value in document.items():
        unwrapped_value = _unwrap_envelopes(value, depth + 1)
        if isinstance(unwrapped_value, dict) and _is_envelope(unwrapped_value):
            unwrapped |= {f"{key}.{name}": cell for name, cell in unwrapped_value.items()}
        else:
            unwrapped[key] = value
    return unwrapped


def _is_json_lines(path: Path, encoding: str) -> bool:
    with path.open(encoding=encoding, errors="replace") as stream:
        lines = map(str.strip, iter(partial(stream.readline, MAX_LINE_LENGTH), ""))
        first_lines = list(islice(filter(None, lines), 2))
    return (
        len(first_lines) == 2
        and first_lines[0][0] == first_lines[1][0] == "{"
        and first_lines[0][-1] != "["
    )


def read_json_records(
    path: Path,
    encoding: str,
    lines: LineIteratorFactory,
    file: str,
    part: Part,
    context: ReadContext,
) -> Iterator[Record]:
    """Yield records. JSON lines are streamed; a single JSON document is read whole."""
    if _is_json_lines(path, encoding):

        def iter_values() -> Iterator[object]:
            for row_number, line in enumerate(lines(), 1):
                yield _parse_json(line.strip() or "{}", file, row_number)

        header_part = part.model_copy(update={"header": True})
        return read_table_records(_iter_object_rows(iter_values, file), file, header_part, context)
    text = path.read_text(encoding, errors="replace")
    document: Any = _unwrap_envelopes(_parse_json(text, file, 1)) if text.strip() else []
    if keys := _find_table_keys(document):
        sheets = [_make_sheet(key, document[key], file) for key in keys]
        if skipped_keys := [repr(key) for key in document if key not in keys]:
            context.diagnostics.record_skipped(
                f"{file}, key {format_names(skipped_keys)}", "no list of rows"
            )
    else:
        sheets = [_make_sheet("", document, file)]
    return read_sheet_records(sheets, "key", file, part, context)
