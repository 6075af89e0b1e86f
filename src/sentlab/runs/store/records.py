"""Write a run's predictions, and record the software versions."""

import json
import platform
import subprocess
from collections.abc import Iterator
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ... import __version__
from ...data.corpus import Corpus
from ...data.deduplication import is_in
from ...data.protocols import Fold
from ...errors import SentlabError
from ...evaluation.calibration import softmax
from ...evaluation.predictions import Decisions, format_json_members
from ...pipelines.base import Pipeline
from ...utils.atomic import write_atomically
from .run_directory import RunDirectory

_TEXTS_PER_CHUNK = 20_000

PREDICTION_FILES = {"test": "predictions.jsonl", "validation": "validation_predictions.jsonl"}

encode_json_line = json.JSONEncoder(ensure_ascii=False).encode


def _get_fold_file_name(fold_number: int, split: str) -> str:
    return f"checkpoints/fold{fold_number}{'.validation' * (split == 'validation')}.jsonl"


def _format_prediction_lines(
    corpus: Corpus, rows: np.ndarray, decisions: Decisions, fold: Fold, fold_number: int
) -> Iterator[str]:
    """Yield JSON lines in input order. `digest` identifies a text across runs."""
    order = np.argsort(rows)
    rows = rows[order]
    locations = corpus.table.select(["id", "file", "row", "digest"]).take(rows).to_pydict().values()
    labels = [corpus.classes[label] for label in corpus.labels[rows].tolist()]
    json_members = format_json_members(decisions.take(order), corpus.classes)
    suffixes = np.where(is_in(rows, fold.near_duplicate_rows), ', "near_copy": true}', "}").tolist()
    for row_id, file, row, digest, label, prediction, suffix in zip(
        *locations, labels, json_members, suffixes, strict=True
    ):
        yield (
            f'{{"id": {encode_json_line(row_id) if row_id else "null"}, '
            f'"file": {encode_json_line(file)}, '
            f'"row": {row}, "digest": "{digest:016x}", "fold": {fold_number}, '
            f'"true_label": {encode_json_line(label)}, {prediction}{suffix}\n'
        )


def write_fold_predictions(
    run_directory: RunDirectory,
    corpus: Corpus,
    fold: Fold,
    fold_number: int,
    pipeline: Pipeline,
    test_probabilities: np.ndarray,
) -> list[str]:
    """Write a fold's predictions to temporary checkpoint files, and return their names."""
    probabilities_by_split = {"test": test_probabilities}
    if len(fold.validation):
        probabilities_by_split["validation"] = softmax(pipeline.validation_logits)
    for split, probabilities in probabilities_by_split.items():
        rows = getattr(fold, split)
        predicted = pipeline.predict_classes(probabilities)
        decisions = Decisions(probabilities, predicted, np.zeros(len(rows), bool))
        lines = _format_prediction_lines(corpus, rows, decisions, fold, fold_number)
        write_atomically(
            run_directory.path / _get_fold_file_name(fold_number, split), "".join(lines)
        )
    return [_get_fold_file_name(fold_number, split) for split in probabilities_by_split]


def write_predictions(run_directory: RunDirectory, corpus: Corpus, folds: list[Fold]) -> None:
    """Concatenate the folds' predictions, and write the test texts in the same row order."""
    for split, name in PREDICTION_FILES.items():
        fold_numbers = [
            fold_number for fold_number, fold in enumerate(folds, 1) if len(getattr(fold, split))
        ]
        fold_contents = [
            (run_directory.path / _get_fold_file_name(fold_number, split)).read_bytes()
            for fold_number in fold_numbers
        ]
        if fold_contents:
            write_atomically(run_directory.claim_path(name), b"".join(fold_contents))
    rows = np.concatenate([np.sort(fold.test) for fold in folds])
    schema = pa.schema({"text": pa.large_string()})
    options = {"compression": "snappy", "use_dictionary": False, "write_statistics": False}
    with pq.ParquetWriter(
        run_directory.claim_path("test_texts.parquet"), schema, **options
    ) as file:
        for start in range(0, len(rows), _TEXTS_PER_CHUNK):
            texts = corpus.get_texts(rows[start : start + _TEXTS_PER_CHUNK]).read_strings()
            file.write(pa.table([texts], schema=schema))


def read_prediction_lines(run_directory: Path, split: str) -> list[dict[str, Any]]:
    """Read a run's predictions for its `test` or `validation` texts."""
    file = run_directory / PREDICTION_FILES[split]
    try:
        return list(map(json.loads, file.read_bytes().splitlines()))
    except FileNotFoundError as error:
        raise SentlabError(
            f"{run_directory} has no {file.name}. Pass a run that was trained with {split} data "
            "by this version of sentlab. A refitted model has no predictions."
        ) from error
    except ValueError as error:
        raise SentlabError(f"{file} is not valid JSON Lines. Train the run again.") from error


def _run_git(*arguments: str) -> str | None:
    command = ["git", "--no-optional-locks", "-C", str(Path(__file__).parent), *arguments]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except OSError, subprocess.CalledProcessError:
        return None


@cache
def get_provenance() -> dict[str, Any]:
    """Return the versions, and the commit if sentlab runs from its own checkout."""
    libraries = {name: version(name) for name in ("torch", "numpy", "numba", "hydra-core")}
    commit = _run_git("ls-files", "__init__.py") and _run_git("rev-parse", "HEAD")
    return {
        "versions": {"sentlab": __version__, "python": platform.python_version(), **libraries},
        "git": {
            "commit": commit or None,
            "dirty": bool(_run_git("status", "--porcelain")) if commit else None,
        },
    }
