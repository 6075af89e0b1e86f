"""Distillation (Hinton et al. 2015): a student learns from a saved model's probabilities."""

import logging
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from ..data.augmentation import append_to_store, augment_texts
from ..data.labels import LabelMapper, get_label_key
from ..data.store import StoredTexts
from ..data.training_data import TrainingData
from ..errors import SentlabError, format_names
from ..evaluation.calibration import softmax
from ..pipelines.base import Pipeline
from ..serialization.saving import SavedModel
from ..settings import Section
from ..utils.cache import compute_fingerprint, get_or_build_entry
from ..utils.progress import make_progress_bar

log = logging.getLogger(__name__)

TEXTS_PER_CACHE_ENTRY = 5000  # an interrupted run resumes after the last complete entry


class DistillationSettings(Section):
    label_weight: Annotated[float, Field(ge=0, le=1)]
    copies: Annotated[int, Field(ge=0, le=1000)]
    max_characters: Annotated[int, Field(ge=0, le=10**9)]
    max_unlabeled: Annotated[int, Field(ge=0)]
    labels: dict[str, str | None] | None


def _build_class_matrix(
    teacher_classes: list[str], classes: list[str], label_mapper: LabelMapper
) -> np.ndarray:
    """Return a 0/1 class mapping matrix of shape (teacher classes, student classes)."""
    mapped_classes = [label_mapper(name, "distillation.labels") for name in teacher_classes]
    keys = [name and get_label_key(name) for name in mapped_classes]
    matrix = np.array([[key == get_label_key(name) for name in classes] for key in keys], float)
    if missing_classes := [
        name for name, column in zip(classes, matrix.T, strict=True) if not column.any()
    ]:
        raise SentlabError(
            f"The teacher has no class {format_names(missing_classes)}. Its classes are "
            f"{format_names(teacher_classes)}. Map them to the data's classes with "
            "distillation.labels, as in 'distillation.labels={1:bad,2:null,3:good}'."
        )
    if unused_classes := [
        name for name, row in zip(teacher_classes, matrix, strict=True) if not row.any()
    ]:
        log.info(
            "The teacher must choose among the student's classes, without %s.",
            format_names(unused_classes),
        )
    return matrix


class Teacher:
    """A saved model that labels texts with the student's classes. It is loaded lazily."""

    def __init__(
        self,
        saved_model: SavedModel,
        classes: list[str],
        settings: DistillationSettings,
        device: str,
    ) -> None:
        self.saved_model = saved_model
        self.settings = settings
        self.device = device
        teacher_classes = saved_model.description["classes"]
        self._class_matrix = _build_class_matrix(
            teacher_classes, classes, LabelMapper(settings.labels or {})
        )
        # Keyed by corpus row, and reused by later folds.
        self._probabilities_by_row: dict[int, np.ndarray] = {}

    @cached_property
    def _pipeline(self) -> Pipeline:
        return self.saved_model.load(self.device)

    def _compute_logits(self, texts: StoredTexts | list[str]) -> np.ndarray:
        def write_logits(directory: Path) -> None:
            np.save(directory / "logits.npy", self._pipeline.compute_logits(texts))

        content = texts.read_strings() if isinstance(texts, StoredTexts) else texts
        key = compute_fingerprint(self.saved_model.description["checksum"], self.device, content)
        return np.load(get_or_build_entry("teach", key, write_logits) / "logits.npy")

    def predict_probabilities(self, texts: StoredTexts | list[str]) -> np.ndarray:
        """Return the teacher's probabilities, of shape (texts, student classes)."""
        logit_chunks = [np.empty((0, len(self._class_matrix)))]
        with make_progress_bar("Teaching", len(texts)) as progress:
            for start in range(0, len(texts), TEXTS_PER_CACHE_ENTRY):
                logit_chunks.append(
                    self._compute_logits(texts[start : start + TEXTS_PER_CACHE_ENTRY])
                )
                progress.update(len(logit_chunks[-1]))
        is_used = self._class_matrix.any(1)
        return softmax(np.concatenate(logit_chunks)[:, is_used]) @ self._class_matrix[is_used]

    def _get_cached_probabilities(self, texts: StoredTexts) -> np.ndarray:
        rows = texts.rows.tolist()
        uncached_texts = texts[
            np.array([row not in self._probabilities_by_row for row in rows], bool)
        ]
        self._probabilities_by_row.update(
            zip(
                uncached_texts.rows.tolist(),
                self.predict_probabilities(uncached_texts),
                strict=True,
            )
        )
        return np.reshape(
            [self._probabilities_by_row[row] for row in rows], (-1, self._class_matrix.shape[1])
        )

    def add_soft_labels(self, data: TrainingData) -> TrainingData:
        """Add unlabelled and augmented texts to `data`, and give every text a soft target."""
        settings = self.settings
        labeled_count = len(data.whole_texts)
        labeled_probabilities = self._get_cached_probabilities(data.whole_texts)
        _check_agreement(labeled_probabilities, data.labels[:labeled_count])
        # SST's phrases, which follow the whole texts, keep their labels.
        targets = np.eye(labeled_probabilities.shape[1])[data.labels]
        targets[:labeled_count] += (1 - settings.label_weight) * (
            labeled_probabilities - targets[:labeled_count]
        )

        unlabeled = data.unlabeled[: settings.max_unlabeled]
        source_texts = data.whole_texts + unlabeled
        augmentations = augment_texts(source_texts, settings.copies, settings.max_characters)
        log.info(
            f"The teacher labels {len(unlabeled):,} of {len(data.unlabeled):,} unlabelled texts, "
            f"and {len(augmentations):,} perturbed copies."
        )
        unlabeled_probabilities = self._get_cached_probabilities(unlabeled)
        added_probabilities = np.concatenate(
            [self.predict_probabilities(augmentations), unlabeled_probabilities]
        )

        stored_augmentations = append_to_store(data.texts.store, augmentations)

        def replace_store(texts: StoredTexts) -> StoredTexts:
            return replace(texts, store=stored_augmentations.store)

        # Like phrases, augmentations are excluded from the vocabulary and the inner folds.
        return replace(
            data,
            texts=replace_store(data.texts) + stored_augmentations + unlabeled,
            labels=np.append(data.labels, added_probabilities.argmax(1)),
            soft_labels=np.concatenate([targets, added_probabilities], dtype=np.float32),
            whole_texts=replace_store(source_texts),
            unlabeled=replace_store(data.unlabeled),
            validation_texts=replace_store(data.validation_texts),
            pseudo_label_count=len(unlabeled),
        )


def _check_agreement(probabilities: np.ndarray, labels: np.ndarray) -> None:
    """Raise if the teacher's `probabilities` predict `labels` no better than chance."""
    agreement = np.mean(probabilities.argmax(1) == labels)
    log.info(f"The teacher agrees with {agreement:.1%} of the training labels.")
    # At chance level, the mean probability of a text's label is the mean over all texts.
    gains = probabilities[np.arange(len(labels)), labels] - probabilities.mean(0)[labels]
    if gains.mean() <= 0:
        raise SentlabError(
            "The teacher does no better than guessing on the training texts (accuracy "
            f"{agreement:.1%}). Set teacher to another model, or correct its class mapping, "
            "as in 'distillation.labels={0:1,1:0}'."
        )
