"""The texts and labels that one fit may use."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..errors import SentlabError
from ..evaluation.metrics import LabelSpace
from .corpus import Corpus
from .protocols import Fold
from .settings import TrainingColumns
from .splitting import count_units, find_units, split_stratified
from .store import StoredTexts


@dataclass(frozen=True)
class TrainingData:
    """The training, validation and unlabelled data of one fit. It excludes the test split."""

    texts: StoredTexts
    labels: np.ndarray
    whole_texts: StoredTexts  # `texts` without SST's phrases and the augmentations
    unlabeled: StoredTexts
    validation_texts: StoredTexts
    validation_labels: np.ndarray
    label_space: LabelSpace
    pseudo_label_count: int = 0  # the count of pseudo-labelled texts, at the end of `texts`
    soft_labels: np.ndarray | None = None  # a teacher's probabilities, (texts, classes)
    inherited_rows: np.ndarray | None = None  # store rows that the `init` model trained on
    training_columns: TrainingColumns | None = None  # if the texts came from the user's table

    @classmethod
    def from_fold(cls, corpus: Corpus, fold: Fold, label_space: LabelSpace | None = None) -> Self:
        """Select the rows of `fold`. `label_space` defaults to the classes of `corpus`."""
        labeled_rows = np.concatenate([fold.train, fold.phrases])
        return cls(
            texts=corpus.get_texts(labeled_rows),
            labels=corpus.labels[labeled_rows],
            whole_texts=corpus.get_texts(fold.train),
            unlabeled=corpus.get_texts(fold.unlabeled),
            validation_texts=corpus.get_texts(fold.validation),
            validation_labels=corpus.labels[fold.validation],
            label_space=label_space or LabelSpace(corpus.classes, corpus.class_values),
            training_columns=corpus.training_columns,
        )

    @classmethod
    def from_mask(
        cls,
        texts: StoredTexts,
        labels: np.ndarray,
        validation_mask: np.ndarray,
        label_space: LabelSpace,
    ) -> Self:
        """Validate on the `texts` where `validation_mask` is true, and train on the others."""
        train, validation = (
            texts[np.flatnonzero(~validation_mask)],
            texts[np.flatnonzero(validation_mask)],
        )
        return cls(
            train,
            labels[~validation_mask],
            train,
            texts[:0],
            validation,
            labels[validation_mask],
            label_space,
        )

    @property
    def labeled_count(self) -> int:
        """Return the number of whole texts with a true label. They come first in `texts`."""
        return len(self.whole_texts) - self.pseudo_label_count

    @property
    def class_counts(self) -> np.ndarray:
        """Return `labeled_count` for each class."""
        return np.bincount(self.labels[: self.labeled_count])

    @property
    def pretraining_texts(self) -> StoredTexts:
        """Return the labelled and unlabelled texts, for unsupervised pretraining."""
        labeled_texts = self.whole_texts[: self.labeled_count]
        return labeled_texts + self.unlabeled if len(self.unlabeled) else labeled_texts

    def add_pseudo_labels(self, rows: np.ndarray, labels: np.ndarray) -> Self:
        """Append `rows` of the unlabeled texts to the training set, with `labels`."""
        return replace(
            self,
            texts=self.texts + self.unlabeled[rows],
            labels=np.append(self.labels, labels),
            whole_texts=self.whole_texts + self.unlabeled[rows],
            pseudo_label_count=len(rows),
        )

    def drop_phrases(self) -> Self:
        """Keep only the whole texts and, in distillation, the augmentations."""
        if self.soft_labels is not None:
            return self
        pseudo_labeled_indices = np.arange(
            len(self.texts) - self.pseudo_label_count, len(self.texts)
        )
        rows = np.append(np.arange(self.labeled_count), pseudo_labeled_indices)
        return replace(self, texts=self.whole_texts, labels=self.labels[rows])

    def generate_inner_folds(
        self, fold_count: int
    ) -> Iterator[tuple[Self, StoredTexts, np.ndarray]]:
        """Yield (training data, validation texts, validation labels) for each stratified fold.

        Duplicates, near-duplicates and groups stay together, as in the outer splits.
        """
        labeled_count = self.labeled_count
        labels = self.labels[:labeled_count]
        units = find_units(
            self.texts.store, self.texts.rows[:labeled_count], labels, min_unit_count=2
        )
        if count_units(units, labels, labels.max() + 1).min() < 2:
            raise SentlabError(
                "Without validation data, each class needs at least 2 training texts that are "
                "not duplicates or in one group. Add rows, or set data.validation_path."
            )
        fold_ids = split_stratified(units, labels, [1 / fold_count] * fold_count, 0)
        pseudo_labeled_indices = np.arange(
            len(self.texts) - self.pseudo_label_count, len(self.texts)
        )
        if self.inherited_rows is not None:
            is_inherited = np.isin(self.texts.rows[:labeled_count], self.inherited_rows)
            fold_ids[np.isin(units, units[is_inherited])] = -1
        for fold_id in np.unique(fold_ids[fold_ids >= 0]):
            # Phrases and augmentations are excluded, as they would leak validation texts.
            validation_indices, train_indices = (
                np.flatnonzero(fold_ids == fold_id),
                np.flatnonzero(fold_ids != fold_id),
            )
            texts = self.texts[train_indices := np.append(train_indices, pseudo_labeled_indices)]
            inner_data = replace(
                self, texts=texts, labels=self.labels[train_indices], whole_texts=texts
            )
            if self.soft_labels is not None:
                inner_data = replace(inner_data, soft_labels=self.soft_labels[train_indices])
            yield inner_data, self.texts[validation_indices], self.labels[validation_indices]
