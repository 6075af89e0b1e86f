"""Write predictions to the standard output, as JSON lines or as CSV."""

import csv
import json
import logging
import sys
from collections.abc import Callable

from ..data.readers.records import Record
from ..evaluation.predictions import Decisions, format_json_members
from ..evaluation.thresholds import PROBABILITY_DECIMALS
from ..utils.escaping import escape_spreadsheet_cell

log = logging.getLogger(__name__)

Writer = Callable[[list[Record], Decisions], None]


def _get_passthrough_columns(record: Record) -> dict[str, object]:
    return {"text": record.text} if record.cells is None else record.cells


def make_json_writer(keep_columns: bool, classes: list[str]) -> Writer:
    encode = json.JSONEncoder(ensure_ascii=False, default=str).encode

    def write_predictions(records: list[Record], decisions: Decisions) -> None:
        members = format_json_members(decisions, classes)
        if keep_columns:
            pairs = zip(members, records, strict=True)
            members = [
                f'{json_members}, "input": {encode(_get_passthrough_columns(record))}'
                for json_members, record in pairs
            ]
        sys.stdout.write("".join([f"{{{line}}}\n" for line in members]))

    return write_predictions


def make_csv_writer(keep_columns: bool, classes: list[str]) -> Writer:
    sys.stdout.reconfigure(newline="")  # type: ignore[union-attr]
    if not sys.stdout.isatty():
        sys.stdout.write("\ufeff")  # Excel needs the BOM to detect UTF-8
    writer = csv.writer(sys.stdout)
    column_names: list[str] | None = None
    dropped_columns: set[str] = set()

    def write_predictions(records: list[Record], decisions: Decisions) -> None:
        nonlocal column_names
        probabilities, predicted, no_known_words_mask = decisions
        columns = (
            predicted.tolist(),
            probabilities.round(PROBABILITY_DECIMALS).tolist(),
            no_known_words_mask.tolist(),
        )
        for record, class_index, row, no_known_words in zip(records, *columns, strict=True):
            passthrough = _get_passthrough_columns(record) if keep_columns else {}
            if column_names is None:
                column_names = list(passthrough)
                prediction_columns = [
                    "predicted_label",
                    *(f"p_{name}" for name in classes),
                    "no_known_words",
                ]
                writer.writerow(map(escape_spreadsheet_cell, column_names + prediction_columns))
            if keep_columns and (
                new_columns := passthrough.keys() - column_names - dropped_columns
            ):
                dropped_columns.update(new_columns)
                log.info(
                    "Not kept from %s, as the first table lacks it: %s",
                    record.file,
                    sorted(new_columns),
                )
            cells = map(
                escape_spreadsheet_cell, [*map(passthrough.get, column_names), classes[class_index]]
            )
            writer.writerow([*cells, *row, "true" if no_known_words else "false"])

    return write_predictions
