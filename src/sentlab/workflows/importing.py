"""Import an external system's predictions as a run, so that reports can compare it with others."""

import json
import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from ..data.settings import Part
from ..errors import SentlabError
from ..evaluation.metrics import METRICS, LabelSpace, Scores, aggregate_folds, compute_scores
from ..runs.store.label_space import recover_label_space
from ..runs.store.reading import RUN_FORMAT_VERSION, Run, read_run
from ..runs.store.run_directory import RUN_FILE_NAMES, RunDirectory
from ..utils.atomic import compute_file_checksum, write_atomically, write_json
from .external_predictions import ImportedPredictions, read_columns
from .row_matching import match_rows

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExternalSystem:
    """The user's options for an external system and its prediction file."""

    name: str
    file: Path
    seed: int | None = None  # None if the system is deterministic
    pretrained: bool = False
    in_order: bool = False
    label_column: str | None = None  # the column of predictions
    renames: Mapping[str, str] = field(default_factory=dict)
    reader_settings: Part = field(default_factory=lambda: Part(flags=True))


def _read_predictions(
    system: ExternalSystem, run: Run, lines: list[dict[str, Any]], labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the predicted class of each test text, and the probabilities if there are any."""
    texts = pq.read_table(run.directory / "test_texts.parquet")["text"].to_pylist()
    columns = read_columns(system.file, system.reader_settings)
    ids = [line["id"] for line in lines]
    candidates, key = match_rows(system.file, columns, texts, ids, system.in_order)
    log.info("Matched: %s", "in order" if system.in_order else f"by the column {key!r}")

    # A duplicate text matches several rows. All are read, and their predictions must agree.
    pairs = {(rows[0], row): text for text, rows in enumerate(candidates) for row in rows[1:]}
    rows = [*(rows[0] for rows in candidates), *(row for _, row in pairs)]
    duplicate_indices = np.array(list(pairs.values()), int)
    selected_columns = {
        name: [cells[row] for row in rows] for name, cells in columns.items() if name != key
    }
    imported = ImportedPredictions(
        system.file, selected_columns, recover_label_space(run).names, system.renames
    )
    true_labels = np.append(labels, labels[duplicate_indices])
    is_unique = np.array([len(rows) == 1 for rows in candidates] + [False] * len(pairs))
    imported.check_true_labels(np.where(is_unique, true_labels, -1))
    probabilities = imported.read_probabilities()
    predicted = imported.read_predictions(system.label_column, true_labels, probabilities)
    if len(
        conflicting_indices := duplicate_indices[
            predicted[duplicate_indices] != predicted[len(texts) :]
        ]
    ):
        raise SentlabError(
            f"{system.file} gives different labels to the text "
            f"{texts[conflicting_indices[0]][:80]!r}. Keep "
            "one row for it, or give the rows in the order of the run's test_texts.parquet."
        )
    return predicted[: len(texts)], None if probabilities is None else probabilities[: len(texts)]


def _compute_scores(
    labels: np.ndarray,
    predicted: np.ndarray,
    probabilities: np.ndarray | None,
    folds: np.ndarray,
    label_space: LabelSpace,
) -> Scores:
    """Score each fold and average, as a run does."""
    class_scores = (
        np.eye(len(label_space.names))[predicted] if probabilities is None else probabilities
    )
    fold_masks = (folds == fold for fold in np.unique(folds))
    scores = aggregate_folds(
        [
            compute_scores(labels[rows], class_scores[rows], label_space, predicted[rows])
            for rows in fold_masks
        ]
    )
    if probabilities is None:
        scores |= {name: None for name in METRICS if METRICS[name].needs_probabilities}
    return scores


def _get_default_directory(run: Run, system: ExternalSystem) -> Path:
    data = run.metrics["data"]
    name_parts = [system.name[:40], data["name"], data["test_fingerprint"][:6]]
    if system.seed is not None:
        name_parts.append(f"seed{system.seed}")
    source_directory = (
        run.directory.resolve() if run.directory.name in ("", "..") else run.directory
    )
    return source_directory.with_name("imported_" + re.sub(r"[^\w+-]+", "_", "_".join(name_parts)))


def import_predictions(
    source: Path, system: ExternalSystem, output_directory: Path | None = None
) -> Run:
    """Write a run beside `source`, or at `output_directory`, with the predictions of `system`."""
    if not system.name.strip():
        raise SentlabError(
            f"--name={system.name!r} is blank. Name the system, as in --name fastText"
        )
    run = read_run(source)
    run_directory = RunDirectory(output_directory or _get_default_directory(run, system))
    if any((run_directory.path / name).exists() for name in RUN_FILE_NAMES):
        raise SentlabError(
            f"{run_directory.path} already holds a run. For another seed of this system, "
            "add --seed N. To replace it, delete that directory first."
        )
    label_space = recover_label_space(run)
    lines = list(map(json.loads, (source / "predictions.jsonl").read_bytes().splitlines()))
    class_indices = {name: index for index, name in enumerate(label_space.names)}
    labels = np.array([class_indices[line["true_label"]] for line in lines])
    folds = np.array([line["fold"] for line in lines])
    predicted, probabilities = _read_predictions(system, run, lines, labels)
    for row, line in enumerate(lines):
        line["label"] = label_space.names[predicted[row]]
        line["probabilities"] = None
        if probabilities is not None:
            line["probabilities"] = dict(
                zip(label_space.names, probabilities[row].tolist(), strict=True)
            )

    config = {
        "name": system.name,
        "seed": system.seed or 0,
        "model": {"name": "imported"},
        "featurizer": {"name": "none"},
        **{section: run.config[section] for section in ("data", "tokenizer")},
        "protocol": run.config["protocol"] | {"labels": None, "transductive": False},
    }
    metrics = {
        "format": RUN_FORMAT_VERSION,
        "imported": {
            "file": str(system.file.absolute()),
            "checksum": compute_file_checksum(system.file) if system.file.is_file() else None,
            "for_run": str(source.absolute()),
            "deterministic": system.seed is None,
        },
        "test": _compute_scores(labels, predicted, probabilities, folds, label_space),
        "validation": None,
        "plugin_metrics": METRICS.create_records(),
        "pretrained": system.pretrained,
        "transductive": False,
        "data": run.metrics["data"],
    }
    run_directory.write_settings(config, [])
    text = "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines)
    write_atomically(run_directory.claim_path("predictions.jsonl"), text)
    write_atomically(
        run_directory.claim_path("test_texts.parquet"), (source / "test_texts.parquet").read_bytes()
    )
    # Written last, since it marks the run as finished.
    write_json(run_directory.claim_path("metrics.json"), metrics)
    return read_run(run_directory.path)
