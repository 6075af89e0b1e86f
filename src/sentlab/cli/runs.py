"""`sentlab runs`: list runs with their state and scores."""

import argparse
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from ..errors import SentlabError
from ..evaluation.metrics import list_comparable_metrics
from ..report.studies import collect_metrics
from ..report.table_formats import Table
from ..runs.store.reading import find_runs, format_dataset_name, read_config

_HEADER = ["started", "state", "name", "data", "seed", "validation", "test", "run"]


def _format_row(directory: Path, state: str, scores: list[str]) -> list[str]:
    config_cells = ["", "", ""]
    with suppress(SentlabError, KeyError, TypeError):  # `state` is then "unreadable"
        config = read_config(directory)
        name = config["model"]["name"] if config["name"] is None else config["name"]
        config_cells = [str(name), format_dataset_name(config), str(config["seed"])]
    start_time = datetime.fromtimestamp(_get_start_time(directory))
    return [f"{start_time:%Y-%m-%d %H:%M}", state, *config_cells, *scores, str(directory)]


def _get_start_time(directory: Path) -> float:
    return (directory / "config.yaml").stat().st_mtime


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("sentlab runs", description="List runs, the latest last.")
    parser.add_argument("folders", nargs="*", type=Path, default=[Path("outputs")])
    parser.add_argument(
        "--metric",
        default="accuracy",
        help=f"to show: {', '.join(list_comparable_metrics())}, or a plugin's",
    )
    options = parser.parse_intermixed_args(arguments)

    runs, incomplete_runs = find_runs(options.folders)
    metric_table = collect_metrics(runs)
    if options.metric not in (metric_names := list_comparable_metrics(metric_table)):
        raise SentlabError(
            f"--metric {options.metric} is unknown. Choose from: {', '.join(metric_names)}."
        )
    metric = metric_table[options.metric]
    rows_by_directory = {}
    notes = []
    for run in runs:
        values = [
            (run.metrics[split] or {}).get(options.metric) for split in ("validation", "test")
        ]
        scores = ["" if value is None else metric.format_score(value) for value in values]
        rows_by_directory[run.directory] = _format_row(
            run.directory, "imported" if run.is_imported else "finished", scores
        )
    for directory, reason in incomplete_runs.items():
        state, _, cause = reason.partition(": ")
        rows_by_directory[directory] = _format_row(directory, state, ["", ""])
        if state in ("failed", "unreadable"):
            notes.append(f"{directory}: {cause[:300]}")
    if "stopped" in incomplete_runs.values():
        notes.append("To go on with a stopped run: sentlab train resume=RUN")
    title = f"Runs: {len(rows_by_directory):,}. The scores are {metric.heading_with_unit}."
    rows = [
        rows_by_directory[directory] for directory in sorted(rows_by_directory, key=_get_start_time)
    ]
    print(Table(title, _HEADER, rows, notes, text_column_count=len(_HEADER)).format_plain_text())
