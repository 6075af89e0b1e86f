"""Train a model for a few epochs on a small sample, without a run directory."""

import random
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from ..config.composing import compose_config
from ..config.overrides import get_override_keys, quote_literal
from ..data.training_data import TrainingData
from ..errors import SentlabError
from ..pipelines.base import Pipeline
from ..runs.fitting import fit_pipeline
from ..runs.resolution import resolve_settings
from ..runs.settings import RunSettings
from ..runs.splitting import load_data, split_data
from ..runs.transfer import SourceModels
from ..training.tensorboard_logger import TensorBoardLogger

SAMPLE_TEXT_COUNT = 96
SEED = 1  # differs from the seed used for loading, which exposes unsaved random state
SHORT_TRAINING_OVERRIDES = {"epochs": 2, "batch_size": 24, "patience": "null", "max_steps": "null"}

_CUE_WORDS = {
    "negative": ["awful", "boring", "rude", "broken"],
    "neutral": ["average", "passable", "plain", "okay"],
    "positive": ["superb", "lovely", "great", "charming"],
}
_FILLER_WORDS = "the a it was and this film story room staff with very quite of I found , ."


def _generate_reviews(file: Path) -> Path:
    """Write a synthetic three-class dataset, in which cue words determine the label."""
    rng = random.Random(0)
    lines = ["text\tlabel"]
    for label in list(_CUE_WORDS) * SAMPLE_TEXT_COUNT:
        words = rng.choices(_FILLER_WORDS.split(), k=rng.randint(3, 12))
        words += rng.choices(_CUE_WORDS[label], k=3)
        rng.shuffle(words)
        lines.append(f"{' '.join(words)}\t{label}")
    file.write_text("\n".join(lines), "utf-8")
    return file


def _sample_balanced_rows(labels: np.ndarray, row_count: int) -> np.ndarray:
    """Sample about `row_count` rows, class-balanced and with at least 4 per class."""
    rows_per_class = max(row_count // (labels.max() + 1), 4)
    rows = np.random.default_rng(0).permutation(len(labels))
    return np.concatenate(
        [rows[labels[rows] == label][:rows_per_class] for label in np.unique(labels)]
    )


class CheckContext:
    """A model's settings and a small data sample. Files are written under `directory`."""

    def __init__(
        self, overrides: Sequence[str], directory: Path, new_process: bool = False
    ) -> None:
        """If `new_process`, reload saved models in a subprocess that imports only plugins."""
        self.directory = directory
        self.new_process = new_process
        self.overrides = list(overrides)
        if not get_override_keys(overrides) & {"data", "data.path"}:
            file = _generate_reviews(directory / "reviews.tsv")
            self.overrides = ["data=file", f"data.path={quote_literal(str(file))}", *overrides]
        self.settings = settings = self.override_settings()
        if settings.auto:
            raise SentlabError("experiment=auto selects several models. Check one with model=NAME.")
        self.sources = SourceModels(settings)
        self.corpus, label_space = load_data(settings.data)
        fold = split_data(settings, self.corpus, self.sources)[0]
        fold = replace(fold, phrases=fold.phrases[:0])
        self._all_data = TrainingData.from_fold(self.corpus, fold, label_space)
        self.data = self.sample_data(SAMPLE_TEXT_COUNT)
        self.texts = self.data.texts[:: SAMPLE_TEXT_COUNT // 12].read_strings()

    def override_settings(self, **trainer_options: object) -> RunSettings:
        trainer_overrides = [
            f"trainer.{name}={value}"
            for name, value in (SHORT_TRAINING_OVERRIDES | trainer_options).items()
        ]
        overrides = [*self.overrides, f"seed={SEED}", *trainer_overrides]
        return RunSettings.from_config(compose_config(overrides, user_overrides=self.overrides))

    def sample_data(self, text_count: int) -> TrainingData:
        """Sample `text_count` training texts, and reuse them as validation and unlabelled texts."""
        rows = _sample_balanced_rows(self._all_data.labels, text_count)
        texts = self._all_data.texts[rows]
        labels = self._all_data.labels[rows]
        return TrainingData(texts, labels, texts, texts, texts, labels, self._all_data.label_space)

    def resolve_fold_settings(self, settings: RunSettings, data: TrainingData) -> RunSettings:
        return resolve_settings(settings, [data], self.sources, len(data.labels)).folds[0]

    def fit(
        self,
        settings: RunSettings | None = None,
        data: TrainingData | None = None,
        board: TensorBoardLogger | None = None,
        checkpoints: Path | None = None,
    ) -> Pipeline:
        data = self.sources.add_soft_labels(data or self.data)
        settings = self.resolve_fold_settings(settings or self.settings, data)
        return fit_pipeline(settings, data, self.sources, None, board, checkpoints).pipeline

    @cached_property
    def trained_pipeline(self) -> Pipeline:
        return self.fit()

    @cached_property
    def retrained_pipeline(self) -> Pipeline:
        return self.fit()
