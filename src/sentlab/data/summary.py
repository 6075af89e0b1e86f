"""Statistics of a run's data, for the log and for `metrics.json`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow.compute as pc

from ..utils.cache import compute_fingerprint
from .corpus import Corpus
from .deduplication import find_clusters, read_cleaned_digests
from .diagnostics import describe_diagnostics, format_counts
from .protocols import Fold


def _count_duplicates(corpus: Corpus, rows: np.ndarray) -> dict[str, int]:
    """Count duplicate rows, near-duplicate texts and texts with conflicting labels."""
    cleaned_digests = read_cleaned_digests(corpus.store)[rows]
    unique_digests, first_indices, text_of_row = np.unique(
        cleaned_digests, return_index=True, return_inverse=True
    )
    labels = corpus.labels[rows]
    return {
        "duplicates": len(rows) - len(unique_digests),
        "near_duplicates": len(unique_digests) - len(pc.unique(find_clusters(corpus.store, rows))),
        "conflicting_labels": len(
            np.unique(text_of_row[labels != labels[first_indices][text_of_row]])
        ),
    }


def summarize_data(corpus: Corpus, folds: list[Fold]) -> dict[str, Any]:
    """Return the statistics of `corpus` and `folds`.

    Counts are the first fold's; fingerprints and near-duplicates cover every fold.
    """
    fold = folds[0]
    scored_splits = {"train": fold.train, "validation": fold.validation, "test": fold.test}
    labeled_rows = np.concatenate([corpus.splits[role] for role in ("train", "validation", "test")])
    lengths = corpus.get_column("length")[fold.train]

    def fingerprint_splits(*splits: str) -> str:
        rows = [getattr(fold, split) for fold in folds for split in splits]
        return compute_fingerprint(
            *(
                column[split_rows]
                for split_rows in rows
                for column in (corpus.digests, corpus.labels)
            )
        )

    def count_by_class(rows: np.ndarray) -> dict[str, int]:
        counts = np.bincount(corpus.labels[rows], minlength=len(corpus.classes))
        return dict(zip(corpus.classes, counts.tolist(), strict=True))

    return {
        **{split: len(rows) for split, rows in scored_splits.items()},
        "unlabeled": len(fold.unlabeled),
        "phrases": len(fold.phrases),
        "fingerprint": fingerprint_splits("train", "validation", "test", "unlabeled", "phrases"),
        "test_fingerprint": fingerprint_splits("test"),
        "classes": {split: count_by_class(rows) for split, rows in scored_splits.items()},
        "characters": {"median": int(np.median(lengths)), "max": int(lengths.max())},
        **_count_duplicates(corpus, labeled_rows),
        "test_near_copies": sum(len(fold.near_duplicate_rows) for fold in folds),
        "copies_removed": fold.removed_duplicate_counts,
        **corpus.diagnostics,
    }


def format_data_summary(summary: dict[str, Any]) -> Iterator[str]:
    for split, counts in summary["classes"].items():
        if summary[split]:
            yield f"{split:<11}{summary[split]:>9,}  ({format_counts(counts)})"
    for split in ("unlabeled", "phrases"):
        if summary[split]:
            yield f"{split:<11}{summary[split]:>9,}"
    yield "Characters in a text: {median:,} at the median, {max:,} at most".format(
        **summary["characters"]
    )
    yield (
        f"Duplicate texts: {summary['duplicates']:,}; with conflicting labels: "
        f"{summary['conflicting_labels']:,}; further near-copies: {summary['near_duplicates']:,}"
    )
    yield f"Copies of held-out texts removed: {format_counts(summary['copies_removed'])}"
    if summary["test_near_copies"]:
        yield f"Test texts with a near-copy in the training data: {summary['test_near_copies']:,}"
    yield from describe_diagnostics(summary)
