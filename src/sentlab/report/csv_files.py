"""Write the report's numbers as CSV. Scores are fractions, unrounded."""

import csv
import io
from statistics import mean, stdev
from typing import Any

from ..utils.escaping import escape_spreadsheet_cell
from .commands import format_command
from .rows import Row
from .studies import Study
from .tables import get_deduplicated_scores


def _encode_csv(records: list[dict[str, Any]]) -> bytes:
    buffer = io.StringIO()
    writer = csv.DictWriter(
        buffer, list(dict.fromkeys(key for record in records for key in record))
    )
    writer.writeheader()
    for record in records:
        writer.writerow({key: escape_spreadsheet_cell(value) for key, value in record.items()})
    return buffer.getvalue().encode("utf-8-sig")  # Excel needs the BOM to detect UTF-8


def _build_result_record(study: Study, row: Row) -> dict[str, Any]:
    record: dict[str, Any] = {
        "model": row.name,
        "seeds": len(row.runs),
        "chosen": row in study.selected_rows,
    }
    for metric in (name for name, entry in study.metric_table.items() if entry.heading):
        scores = row.get_scores(metric)
        record[metric] = row.compute_mean_score(metric)
        record[f"{metric}_sd"] = stdev(scores) if len(scores) > 1 else None
    interval = study.estimate_accuracy_interval(row)
    deduplicated_scores = get_deduplicated_scores(row)
    return record | {
        "accuracy_low": interval.low,
        "accuracy_high": interval.high,
        "test_near_copies": row.first_run.metrics["data"].get("test_near_copies"),
        "accuracy_without_near_copies": mean(deduplicated_scores) if deduplicated_scores else None,
        "validation_accuracy": row.compute_mean_score("accuracy", "validation"),
        "seconds": row.seconds,
        "transductive": row.first_run.metrics["transductive"],
        "pretrained": row.first_run.is_pretrained,
        "parameters": row.parameter_count,
        "command": format_command(row),
    }


def build_results_csv(studies: list[Study]) -> bytes:
    records = []
    for study in studies:
        common_fields = {"data": study.title, "official_data": study.data["official"]}
        records += [common_fields | _build_result_record(study, row) for row in study.rows]
        records.append(common_fields | {"model": "majority class"} | study.majority_class_scores)
    return _encode_csv(records)


def build_comparisons_csv(studies: list[Study]) -> bytes:
    records = [
        {
            "data": study.title,
            "first": comparison.first.name,
            "second": comparison.second.name,
            "gap": comparison.difference.mean,
            "low": comparison.difference.low,
            "high": comparison.difference.high,
            "p": comparison.difference.p,
            "p_holm": comparison.adjusted_p,
            "verdict": comparison.verdict,
            "metric": study.metric,
        }
        for study in studies
        for comparison in study.comparisons
    ]
    return _encode_csv(records)
