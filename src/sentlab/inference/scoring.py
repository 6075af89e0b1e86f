"""Evaluate a trained model on another labeled dataset."""

import json
import logging
import os
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from ..data.bins import Bins
from ..data.corpus import Corpus, load_corpus
from ..data.labels import get_label_key
from ..data.settings import DataSettings
from ..data.store import compute_text_digest
from ..errors import SentlabError, format_names
from ..utils.atomic import write_json
from ..utils.cache import compute_fingerprint
from .trained import TrainedModel

log = logging.getLogger(__name__)


def evaluate_model(model: TrainedModel, settings: DataSettings) -> dict[str, Any]:
    """Score the test split, or all rows if there is none, excluding the model's training texts."""
    if len(set(map(get_label_key, model.class_names))) < len(model.class_names):
        raise SentlabError(
            "Labels in files are normalized for case and whitespace, which merges some of the "
            f"classes {format_names(model.class_names)}. Score the model's predictions in Python."
        )
    if columns := model.saved.training_columns:
        settings = settings.model_copy(update={"training_columns": columns})
        if (edges := columns["bins"]) and set(model.class_names) <= set(Bins(edges).names):
            settings = settings.model_copy(update={"bins": settings.bins or edges})
    corpus = load_corpus(settings, known_classes=model.class_names)
    rows = corpus.splits["test"]
    if not len(rows):
        rows = np.append(corpus.splits["train"], corpus.splits["validation"])
    unseen_rows = rows[~model.saved.load_fingerprints().contains(corpus, rows)]
    if not len(unseen_rows):
        cause = (
            f"the model trained on all {len(rows):,} of its texts, or on near-copies"
            if len(rows)
            else "it has no labelled text"
        )
        raise SentlabError(f"{corpus.name} cannot be scored: {cause}. Pass new labelled data.")
    sorted_rows = corpus.sort_rows(rows)
    return {
        "test": model.pipeline.evaluate(corpus.get_texts(unseen_rows), corpus.labels[unseen_rows])[
            0
        ],
        "threshold": model.threshold,
        "scored": len(unseen_rows),
        "left_out_as_trained_on": len(rows) - len(unseen_rows),
        "fingerprint": compute_fingerprint(
            corpus.digests[sorted_rows], _hash_label_names(corpus, sorted_rows)
        ),
        **corpus.diagnostics,
    }


def _hash_label_names(corpus: Corpus, rows: np.ndarray) -> np.ndarray:
    """Hash the label names of `rows`: unlike class indices, they do not depend on the model."""
    return np.array([compute_text_digest(name) for name in corpus.classes], np.uint64)[
        corpus.labels[rows]
    ]


def _contains_result(path: Path, result: Mapping[str, object]) -> bool:
    """Return whether `path` contains a result with the name and fingerprint of `result`."""
    try:
        saved_result = json.loads(path.read_bytes())
        return all(saved_result[key] == result[key] for key in ("name", "fingerprint"))
    except OSError, ValueError, KeyError, TypeError:
        return False


def save_result(run_directory: Path, result: dict[str, Any]) -> None:
    """Write `result` under `run_directory`, replacing only a result for the same data."""
    stem = compute_fingerprint(result["name"], result["fingerprint"])
    candidate_paths = (
        run_directory / "evaluations" / f"{stem}-{number}.json" for number in count(1)
    )
    try:
        path = next(
            path
            for path in candidate_paths
            if not os.path.lexists(path) or _contains_result(path, result)
        )
        write_json(path, result)
    except OSError as error:
        log.warning(
            "The result is not saved for reports. Cannot write to %s: %s",
            run_directory,
            error.strerror,
        )
