"""Split the data so that no source model's training text leaks into a held-out split."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..data.corpus import Corpus, load_corpus
from ..data.deduplication import TrainingFingerprints, has_near_duplicate, is_in
from ..data.in_memory import read_original_labels
from ..data.inputs import format_label_names
from ..data.protocols import MAX_VALIDATION_ROWS, Fold
from ..data.settings import DataSettings
from ..data.splitting import find_units, split_stratified
from ..errors import SentlabError
from ..evaluation.metrics import LabelSpace
from ..utils.cache import lease_list_entries
from .settings import RunSettings
from .store.python_data import resolve_data_paths
from .transfer import SOURCE_DESCRIPTIONS, SourceModels

log = logging.getLogger(__name__)

MIN_VALIDATION_COUNT = 10  # texts; fewer would select worse settings than the defaults


def load_data(
    settings: DataSettings, run_directory: Path | None = None
) -> tuple[Corpus, LabelSpace]:
    """Read a run's data. Labels passed from Python keep their original values and types."""
    if run_directory:
        settings = resolve_data_paths(settings, run_directory)
    lease_list_entries(settings.path, settings.unlabeled_path)
    corpus = load_corpus(settings)
    if original_labels := read_original_labels(settings.path, corpus.classes):
        corpus = replace(corpus, classes=format_label_names(original_labels))
    return corpus, LabelSpace(corpus.classes, corpus.class_values, original_labels)


def split_data(settings: RunSettings, corpus: Corpus, sources: SourceModels) -> list[Fold]:
    """Return the folds of `settings.protocol`, checked for leakage from `sources`."""
    folds = settings.create_protocol().split(corpus)
    for option, fingerprints in sources.training_fingerprints.items():
        folds = [
            _check_test_leakage(corpus, fold, option, fingerprints, settings.drop_seen_tests)
            for fold in folds
        ]
        folds = [_move_trained_texts(settings, corpus, fold, option, sources) for fold in folds]
    for fold in folds:
        settings.threshold.check_validation_labels(corpus.classes, corpus.labels[fold.validation])
    return folds


def _move_trained_texts(
    settings: RunSettings, corpus: Corpus, fold: Fold, option: str, sources: SourceModels
) -> Fold:
    """Move the validation texts that the model of `option` trained on into the training split."""
    validation_rows = fold.validation
    is_trained = sources.compute_trained_mask(option, corpus.get_texts(validation_rows))
    if is_trained.any():
        units = find_units(
            corpus.store, validation_rows, corpus.labels[validation_rows], min_unit_count=1
        )
        is_trained = np.isin(units, units[is_trained])
        if np.count_nonzero(~is_trained) < MIN_VALIDATION_COUNT:
            is_trained[:] = True
        log.info(
            f"The {SOURCE_DESCRIPTIONS[option]} may have trained on "
            f"{np.count_nonzero(is_trained):,} of the "
            f"{len(validation_rows):,} validation texts, so they leave the validation split."
        )
        fold = replace(fold, validation=validation_rows[~is_trained])
        if not settings.protocol["labels"]:  # a learning curve fixes the number of labels
            train_rows = corpus.sort_rows(np.append(fold.train, validation_rows[is_trained]))
            fold = replace(fold, train=train_rows)
    return fold


def _check_test_leakage(
    corpus: Corpus, fold: Fold, option: str, fingerprints: TrainingFingerprints, drop_leaked: bool
) -> Fold:
    """Raise if test texts are in `fingerprints`, or with `drop_leaked` remove them from `fold`.

    Near-duplicates of the fold's own training rows are allowed: predefined test splits have some.
    """
    matched_rows = fold.test[fingerprints.contains(corpus, fold.test)]
    training_rows = np.concatenate([fold.train, fold.phrases, fold.validation, fold.unlabeled])
    training_rows = training_rows[
        ~is_in(training_rows, fold.test)
    ]  # a transductive fold has them as unlabelled
    leaked_rows = matched_rows[
        fingerprints.contains_duplicate(corpus, matched_rows)
        | ~has_near_duplicate(corpus, matched_rows, training_rows)
    ]
    test_rows = fold.test[~is_in(fold.test, leaked_rows)]
    if len(leaked_rows) and not (drop_leaked and len(test_rows)):
        remedy = ", or exclude those texts with drop_seen_tests=true" if len(test_rows) else ""
        raise SentlabError(
            f"The {SOURCE_DESCRIPTIONS[option]} has seen {len(leaked_rows):,} of "
            f"{len(fold.test):,} test texts, or "
            "near-duplicates of them (the first: "
            f"{corpus.format_location(leaked_rows.min())}), which "
            "would inflate the test score. Train both runs on the same data with protocol=holdout "
            f"and the same protocol.seed, or pass new test texts in data.test_path{remedy}."
        )
    near_duplicate_rows = np.union1d(fold.near_duplicate_rows, matched_rows)
    return replace(
        fold,
        test=test_rows,
        near_duplicate_rows=near_duplicate_rows[is_in(near_duplicate_rows, test_rows)],
        dropped_test_count=fold.dropped_test_count + len(leaked_rows),
    )


def draw_validation_mask(
    units: np.ndarray,
    labels: np.ndarray,
    fraction: float,
    seed: int,
    is_excluded: np.ndarray | bool = False,
) -> np.ndarray:
    """Draw a stratified validation `fraction` in whole `units`, for data with no test split.

    Units with a text in `is_excluded` are not marked, and each class keeps training texts. If
    fewer than `MIN_VALIDATION_COUNT` texts would be marked, none is.
    """
    fraction = min(fraction, MAX_VALIDATION_ROWS / len(labels))
    if fraction * len(labels) < MIN_VALIDATION_COUNT:
        return np.zeros(len(labels), bool)
    mask = split_stratified(units, labels, [fraction, 1 - fraction], seed) == 0
    is_emptied = np.bincount(labels, ~mask) == 0
    mask &= ~np.isin(units, units[is_emptied[labels] | is_excluded])
    is_too_small = np.any(is_excluded) and np.count_nonzero(mask) < MIN_VALIDATION_COUNT
    return np.zeros_like(mask) if is_too_small else mask
