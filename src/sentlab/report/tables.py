"""Build the per-study tables, the transfer table and the table of incomplete runs."""

from collections.abc import Iterator
from pathlib import Path

from ..evaluation.metrics import METRICS
from .domains import Evaluation, build_domain_names, read_evaluations
from .grouping import group_by_key
from .rows import Row
from .studies import Study
from .table_formats import Table, format_range

_ACCURACY = METRICS["accuracy"]


def _format_marked_label(study: Study, row: Row) -> str:
    annotations = {
        "chosen": row in study.selected_rows,
        "transductive": row.first_run.metrics["transductive"],
        "pretrained": row.first_run.is_pretrained,
        "imported": row.first_run.is_imported,
    }
    return row.name + "".join(
        f" ({annotation})" for annotation, applies in annotations.items() if applies
    )


def get_deduplicated_scores(row: Row) -> list[float]:
    """List each seed's accuracy on the test texts without a near-duplicate in the training data."""
    scores_by_run = [run.metrics.get("test_without_near_copies") for run in row.runs]
    return [scores["accuracy"] for scores in scores_by_run if scores]


def _build_near_duplicate_notes(study: Study) -> list[str]:
    counts = {row.first_run.metrics["data"].get("test_near_copies", 0) for row in study.rows}
    if not any(counts):
        return []
    test_count = len(study.reference_predictions.labels)
    return [
        f"{format_range(counts)} of the {test_count:,} test texts have a near-copy in the training "
        'data; "no near-copies" is the accuracy on the others'
    ]


def _build_threshold_notes(study: Study) -> Iterator[str]:
    for row in study.rows:
        reports = [run.metrics.get("threshold") or {} for run in row.runs]
        if all(reports):
            precision, recall = (
                _ACCURACY.format_mean_std([report["test"][metric_name] for report in reports])
                for metric_name in ("precision", "recall")
            )
            label = reports[0]["label"]
            yield f"{row.name}: its threshold gives {label} precision {precision}, recall {recall}"


def _build_cells(records: list[dict[str, str]]) -> tuple[list[str], list[list[str]]]:
    """Return the header and the rows of a table, without the columns that are empty."""
    keys = dict.fromkeys(key for record in records for key in record)
    header = [key for key in keys if any(record.get(key) for record in records)]
    return header, [[record.get(key, "") for key in header] for record in records]


def build_results_table(study: Study) -> Table:
    """Tabulate the test scores of each row and of the majority-class baseline."""
    near_duplicate_notes = _build_near_duplicate_notes(study)
    records = []
    for row in (row for group in study.model_groups for row in group):
        interval = study.estimate_accuracy_interval(row)
        validation_score = row.compute_mean_score(study.metric, "validation")
        record = {
            "model": _format_marked_label(study, row),
            "seeds": str(len(row.runs)),
            "accuracy": _ACCURACY.format_mean_std(row.get_scores("accuracy")),
            _format_interval_heading(
                study
            ): f"{100 * interval.low:.1f} to {100 * interval.high:.1f}",
        }
        if near_duplicate_notes:
            record["no near-copies"] = _ACCURACY.format_mean_std(get_deduplicated_scores(row))
        for metric, metric_definition in study.metric_table.items():
            if metric_definition.heading:
                record[metric_definition.heading] = metric_definition.format_mean_std(
                    row.get_scores(metric)
                )
        metric_definition = study.metric_definition
        heading = (
            "validation"
            if metric_definition is _ACCURACY
            else f"validation {metric_definition.heading}"
        )
        record[heading] = (
            "" if validation_score is None else metric_definition.format_score(validation_score)
        )
        record["parameters"] = "" if row.parameter_count is None else f"{row.parameter_count:,}"
        record["seconds"] = "" if row.seconds is None else f"{row.seconds:.1f}"
        records.append(record)
    majority_record = {"model": "majority class"}
    for metric, score in study.majority_class_scores.items():
        majority_record[METRICS[metric].heading] = METRICS[metric].format_score(score)
    selection_notes = (
        ["(chosen): a model's best setting, by validation score"] if study.selected_rows else []
    )
    title = f"{study.title}: {len(study.reference_predictions.labels):,} test texts"
    notes = [*study.notes, *near_duplicate_notes, *selection_notes, *_build_threshold_notes(study)]
    return Table(title, *_build_cells([*records, majority_record]), notes)


def _format_interval_heading(study: Study) -> str:
    return f"{100 * (1 - study.alpha):g}% interval"


def build_comparisons_table(study: Study) -> Table:
    metric_definition = study.metric_definition
    records = []
    for comparison in study.comparisons:
        difference = comparison.difference
        p = comparison.adjusted_p
        records.append(
            [
                comparison.first.name,
                comparison.second.name,
                comparison.verdict,
                metric_definition.format_score(difference.mean, "+"),
                f"{metric_definition.format_score(difference.low, '+')} to "
                f"{metric_definition.format_score(difference.high, '+')}",
                f"{p:.3f}" if p >= 0.001 else "<0.001",
            ]
        )
    numeric_headings = [
        f"{metric_definition.heading} gap",
        _format_interval_heading(study),
        "p (Holm)",
    ]
    header = ["first", "second", "verdict", *numeric_headings]
    return Table(f"{study.title}: paired comparisons", header, records, text_column_count=3)


def _format_domain_cell(results: list[Evaluation], seed_count: int, study: Study) -> str:
    annotations = []
    if any(excluded_counts := {result.excluded_count for result in results}):
        annotations.append(
            f"{format_range(excluded_counts)} of {results[0].total_count:,} left out"
        )
    if len(results) < seed_count:
        annotations.append(f"{len(results)} of {seed_count} seeds")
    scores = [result.scores.get(study.metric) for result in results]
    mean_std = study.metric_definition.format_mean_std(
        [score for score in scores if score is not None]
    )
    return f"{mean_std} ({'; '.join(annotations)})" if annotations else mean_std


def build_transfer_table(studies: list[Study]) -> Table:
    """Tabulate the scores that `sentlab evaluate` saved for other datasets."""
    metric = studies[0].metric
    metric_definition = studies[0].metric_definition
    evaluations_by_row = {
        row: read_evaluations(row.runs) for study in studies for row in study.rows
    }
    evaluations = [result for results in evaluations_by_row.values() for result in results]
    names = build_domain_names(evaluations)
    records = []
    for study in studies:
        for row in (row for row in study.rows if evaluations_by_row[row]):
            record = {"trained on": study.title, "model": row.name}
            record["its test data"] = metric_definition.format_mean_std(row.get_scores(metric))
            for results in group_by_key(evaluations_by_row[row], lambda result: result.domain):
                cell = _format_domain_cell(results, len(row.runs), study)
                record[names[results[0].domain]] = cell
            records.append(record)
    note = "left out: copies and near-copies of texts that the model learned from"
    notes = [note] if any(result.excluded_count for result in evaluations) else []
    title = f"Test {metric_definition.heading} by training domain (rows) and test domain (columns)"
    return Table(title, *_build_cells(records), notes, text_column_count=2)


def build_incomplete_runs_table(incomplete_runs: dict[Path, str]) -> Table:
    rows = [[str(directory), reason[:300]] for directory, reason in incomplete_runs.items()]
    return Table("Runs without a result", ["run", "why"], rows, text_column_count=2)
