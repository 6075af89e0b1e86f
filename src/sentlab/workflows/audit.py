"""Rank labelled rows by likely label error, using out-of-fold predictions."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..data.augmentation import append_to_store
from ..data.corpus import Corpus
from ..data.splitting import find_units, split_stratified
from ..data.store import StoredTexts
from ..data.training_data import TrainingData
from ..errors import SentlabError
from ..evaluation.calibration import softmax
from ..evaluation.metrics import LabelSpace
from ..runs.fitting import fit_pipeline
from ..runs.resolution import resolve_settings
from ..runs.settings import RunSettings
from ..runs.splitting import draw_validation_mask
from ..runs.transfer import SourceModels
from ..utils.escaping import escape_spreadsheet_cell
from ..utils.progress import make_progress_bar

COLUMNS = ["file", "row", "id", "label", "likely_label", "suspicion", "p_label", "text"]
LABEL_NOISE_RATE = 0.05  # the prior probability of a label error

_ROWS_PER_CHUNK = 10_000
_MASKED_LOGIT = -1000.0  # for classes that are absent from a fold
# A negation, and up to four words after it, up to any punctuation or "but".
_NEGATION_SCOPE_PATTERN = re.compile(
    r"(?i)(\b(?:no|not|never|cannot)|n['’]t)((?: +(?!but\b)[a-z]+(?:['’][a-z]+)?){1,4})"
)


@dataclass(frozen=True)
class LabelAudit:
    """Each labelled row's out-of-fold prediction, by descending `suspicion`."""

    corpus: Corpus
    rows: np.ndarray
    predicted: np.ndarray  # the predicted class
    label_probability: np.ndarray  # the probability of the row's label
    suspicion: np.ndarray  # the highest probability of another class, minus `label_probability`

    def iter_rows(self, max_rows: int | None) -> Iterator[list[object]]:
        classes = self.corpus.classes
        row_count = len(self.rows[:max_rows])
        for start in range(0, row_count, _ROWS_PER_CHUNK):
            ranks = range(start, min(start + _ROWS_PER_CHUNK, row_count))
            rows = self.rows[ranks]
            locations = self.corpus.table.select(COLUMNS[:3]).take(rows).to_pylist()
            texts = self.corpus.get_texts(rows).read_strings()
            for rank, row, location, text in zip(ranks, rows, locations, texts, strict=True):
                labels = classes[self.corpus.labels[row]], classes[self.predicted[rank]]
                scores = round(self.suspicion[rank], 4), round(self.label_probability[rank], 4)
                yield [*location.values(), *labels, *scores, text]

    def write_csv(self, file: Path, max_rows: int | None) -> None:
        # Excel needs the byte order mark to detect UTF-8.
        with file.open("w", encoding="utf-8-sig", newline="") as stream:
            writer = csv.writer(stream)
            writer.writerow(COLUMNS)
            writer.writerows(
                map(escape_spreadsheet_cell, line) for line in self.iter_rows(max_rows)
            )


def mark_negation_scopes(texts: StoredTexts) -> StoredTexts:
    """Prefix the tokens that follow an English negation (Das & Chen 2001): "not NOTgood"."""

    def mark_scope(scope: re.Match[str]) -> str:
        return scope[1] + re.sub(r" +", " NOT", scope[2])

    return append_to_store(
        texts.store,
        [_NEGATION_SCOPE_PATTERN.sub(mark_scope, text) for text in texts.read_strings()],
    )


class _AuditFold(NamedTuple):
    test_mask: np.ndarray  # the rows to predict
    train_rows: np.ndarray  # the rows of `data.texts`
    classes: np.ndarray  # the indices of the classes that occur in `data`
    data: TrainingData


class _CrossValidation:
    """Predict each of a corpus's `rows` by a pipeline that was fitted on the other folds."""

    def __init__(
        self,
        settings: RunSettings,
        corpus: Corpus,
        rows: np.ndarray,
        texts: StoredTexts,
        fold_count: int,
    ) -> None:
        self.texts = texts
        self.labels = labels = corpus.labels[rows]
        self.class_count = len(corpus.classes)
        self.sources = SourceModels(settings)
        units = find_units(corpus.store, rows, labels, min_unit_count=2)
        seed = settings.protocol["seed"]
        folds = split_stratified(units, labels, [1 / fold_count] * fold_count, seed)
        if len(np.unique(folds)) < 2:
            raise SentlabError(
                f"{corpus.name} has too few distinct texts or groups for cross-validation "
                f"({len(rows):,} labelled rows). Add rows."
            )
        self.folds = []
        for fold in np.unique(folds):
            train_rows = np.flatnonzero(folds != fold)
            classes, class_indices = np.unique(labels[train_rows], return_inverse=True)
            fraction = settings.protocol.get("validation", 0)
            validation_mask = draw_validation_mask(units[train_rows], class_indices, fraction, seed)
            names, values = corpus.classes, corpus.class_values
            label_space = LabelSpace(
                [names[i] for i in classes], values and [values[i] for i in classes]
            )
            data = TrainingData.from_mask(
                texts[train_rows], class_indices, validation_mask, label_space
            )
            self.folds.append(
                _AuditFold(folds == fold, train_rows[~validation_mask], classes, data)
            )
        datasets = [fold.data for fold in self.folds]
        self.settings = resolve_settings(settings, datasets, self.sources, len(rows), 2).folds

    def predict_probabilities(
        self, title: str, soft_labels: np.ndarray | None = None
    ) -> np.ndarray:
        """Return calibrated probabilities, (rows, classes). A class that a fold lacks gets 0."""
        logits = np.full((len(self.labels), self.class_count), _MASKED_LOGIT)
        with make_progress_bar(title, len(self.labels)) as progress:
            for settings, fold in zip(self.settings, self.folds, strict=True):
                data = fold.data
                if soft_labels is not None:
                    data = replace(
                        data, soft_labels=soft_labels[np.ix_(fold.train_rows, fold.classes)]
                    )
                fold_logits = np.zeros((1, 1))
                if len(fold.classes) > 1:
                    pipeline = fit_pipeline(settings, data, self.sources).pipeline
                    fold_logits = pipeline.compute_logits(self.texts[fold.test_mask])
                logits[np.ix_(fold.test_mask, fold.classes)] = fold_logits - fold_logits.max(
                    1, keepdims=True
                )
                progress.update(np.count_nonzero(fold.test_mask))
        return softmax(logits / _fit_noisy_temperature(logits, self.labels))


def _fit_noisy_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """Return the maximum-likelihood temperature for `labels`, allowing for label noise."""
    temperatures = np.geomspace(0.1, 10, 41)
    label_indices = np.arange(len(labels)), labels
    flip_probability = LABEL_NOISE_RATE / (logits.shape[1] - 1)
    likelihoods = [
        np.log(
            flip_probability
            + (1 - LABEL_NOISE_RATE - flip_probability)
            * softmax(logits / temperature)[label_indices]
        ).sum()
        for temperature in temperatures
    ]
    return temperatures[np.argmax(likelihoods)]


def audit_labels(
    settings: RunSettings, corpus: Corpus, fold_count: int, mark_negations: bool
) -> LabelAudit:
    """Predict every labelled row out of fold. Then repeat with posterior soft labels."""
    if settings.teacher or settings.init:
        raise SentlabError(
            "An audit needs out-of-fold predictions, so it cannot use a source model "
            f"(teacher={settings.teacher}, init={settings.init}). Remove teacher and init."
        )
    rows = np.concatenate([corpus.splits[split] for split in ("train", "validation", "test")])
    labels = corpus.labels[rows]
    texts = (
        mark_negation_scopes(corpus.get_texts(rows)) if mark_negations else corpus.get_texts(rows)
    )
    cross_validation = _CrossValidation(settings, corpus, rows, texts, fold_count)

    # Bayes' rule gives each class's probability, given both the text and its label.
    label_mask = labels[:, None] == np.arange(len(corpus.classes))
    likelihoods = np.where(
        label_mask, 1 - LABEL_NOISE_RATE, LABEL_NOISE_RATE / (len(corpus.classes) - 1)
    )
    posteriors = cross_validation.predict_probabilities("First pass") * likelihoods
    posteriors /= posteriors.sum(1, keepdims=True)
    probabilities = cross_validation.predict_probabilities(
        "Second pass", posteriors.astype(np.float32)
    )

    label_probability = probabilities[label_mask]
    suspicion = np.where(label_mask, 0, probabilities).max(1) - label_probability
    for fold in cross_validation.folds:  # no other fold has these labels, so they may be misspelt
        suspicion[fold.test_mask & ~np.isin(labels, fold.classes)] = 1
    order = np.lexsort((rows, label_probability, -suspicion))
    predicted = probabilities.argmax(1)
    return LabelAudit(
        corpus, rows[order], predicted[order], label_probability[order], suspicion[order]
    )
