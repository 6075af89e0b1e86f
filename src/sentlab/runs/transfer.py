"""Source models for transfer learning: `teacher=RUN` and `init=RUN`."""

import shlex
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..config.composing import convert_to_overrides
from ..data.corpus import Corpus
from ..data.deduplication import TrainingFingerprints, is_in
from ..data.store import StoredTexts, read_store
from ..data.training_data import TrainingData
from ..errors import SentlabError
from ..features.subwords import SubwordFeaturizer
from ..pipelines.base import Pipeline
from ..pipelines.building import make_pipeline
from ..pipelines.single import SingleModelPipeline
from ..pipelines.warm_start import WarmStart
from ..serialization.migration import migrate_settings
from ..serialization.saving import SavedModel
from ..utils.nested import flatten_config
from .distillation import Teacher
from .settings import RunSettings
from .store.reading import is_run_directory, read_config, uses_encoder
from .store.records import PREDICTION_FILES, read_prediction_lines

SOURCE_DESCRIPTIONS = {"teacher": "teacher", "init": "starting model"}  # by option
# Settings that may differ from those of the starting model.
_RUN_SPECIFIC_KEYS = ("seed", "vectors", "language")


def open_source_models(config: Mapping[str, Any]) -> dict[str, SavedModel]:
    """Open the source models in `config`, keyed by option name."""
    return {
        option: SavedModel.from_path(Path(config[option]))
        for option in SOURCE_DESCRIPTIONS
        if config.get(option)
    }


def _drop_run_specific_keys(section: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _drop_run_specific_keys(value) if isinstance(value, Mapping) else value
        for key, value in section.items()
        if key not in _RUN_SPECIFIC_KEYS
    }


def _extract_architecture(sections: Mapping[str, Any]) -> dict[str, Any]:
    """Select the settings that a starting model must share, beyond its weights' shapes.

    Those are the featurizer's, and the model's string options, such as its activation.
    """
    model = {key: value for key, value in sections["model"].items() if isinstance(value, str)}
    return dict(
        flatten_config(
            {"model": model, "featurizer": _drop_run_specific_keys(sections["featurizer"])}
        )
    )


def _read_validation_digests(saved_model: SavedModel) -> np.ndarray:
    """Return digests of the texts that `saved_model` only validated on, from its run."""
    run_directory = saved_model.directory.parent
    if saved_model.directory.name != "model" or not (
        is_run_directory(run_directory)
        and (run_directory / PREDICTION_FILES["validation"]).exists()
    ):
        return np.empty(0, np.uint64)
    config = read_config(run_directory)
    if saved_model.description["format"] < 3 and (config["teacher"] or config["init"]):
        return np.empty(0, np.uint64)  # its own sources may have trained on them
    lines = read_prediction_lines(run_directory, "validation")
    return np.array([int(line["digest"], 16) for line in lines if line["fold"] == 1], np.uint64)


class SourceModels:
    """The teacher and the starting model that `settings` names, if any."""

    def __init__(self, settings: RunSettings) -> None:
        self._settings = settings
        self._saved_models = open_source_models(dict(settings))
        self._teacher: Teacher | None = None
        self.architecture: dict[str, Any] = {}  # the sections that the starting model determines
        self._initial_pipeline = self._load_initial_pipeline() if settings.init else None

    @cached_property
    def training_fingerprints(self) -> dict[str, TrainingFingerprints]:
        """The fingerprints of each source model's training texts, keyed by option name."""
        return {
            option: saved_model.load_fingerprints()
            for option, saved_model in self._saved_models.items()
        }

    def compute_trained_mask(self, option: str, texts: StoredTexts) -> np.ndarray:
        """Return a mask of the `texts` that `option`'s model trained on, or near-duplicates."""
        table, _ = read_store(texts.store)
        digests, rows = table["digest"].to_numpy(), texts.rows
        corpus = Corpus("", texts.store, table, [], None, rows[:0], digests, {}, rows[:0], {})
        was_validation = is_in(digests[rows], _read_validation_digests(self._saved_models[option]))
        return self.training_fingerprints[option].contains(corpus, rows) & ~was_validation

    def _load_initial_pipeline(self) -> SingleModelPipeline:
        settings = self._settings
        initial_pipeline = self._saved_models["init"].load("cpu")
        if not (
            isinstance(initial_pipeline, SingleModelPipeline)
            and initial_pipeline.model_type.can_continue
        ):
            raise SentlabError(
                f"init={settings.init} contains model={initial_pipeline.name}, "
                "which does not support warm "
                "starts. To distil its predictions, replace init with "
                f"{shlex.quote(f'teacher={settings.init}')}."
            )
        if isinstance(
            featurizer := initial_pipeline.featurizer, SubwordFeaturizer
        ):  # format 2 saved "auto"
            update = {"subwords": bool(featurizer.subwords)}
            featurizer.settings = featurizer.settings.model_copy(update=update)
        initial_items = list(
            flatten_config(_drop_run_specific_keys(initial_pipeline.get_config_sections()))
        )

        def count_matches(sections: Mapping[str, Any]) -> int:
            return sum(
                item in initial_items for item in flatten_config(_drop_run_specific_keys(sections))
            )

        # The size of the starting model applies, whatever the size of the new data.
        settings_by_size = map(settings.apply_size_overrides, (False, True))
        candidates = [
            make_pipeline(sized_settings.featurizer, sized_settings.model).get_config_sections()
            for sized_settings in settings_by_size
        ]
        self.architecture = max(candidates, key=count_matches)
        expected = _extract_architecture(initial_pipeline.get_config_sections())
        if self.architecture["featurizer"].get("subwords") == "auto":
            self.architecture["featurizer"]["subwords"] = expected.get("featurizer.subwords", False)
        actual = _extract_architecture(self.architecture)
        for key in ("model.name", "featurizer.name", *expected):
            if expected[key] != actual.get(key):
                raise self._make_mismatch_error(
                    f"it has {key.removesuffix('.name')}={expected[key]}"
                )
        return initial_pipeline

    def _make_mismatch_error(self, cause: str) -> SentlabError:
        sections = migrate_settings(self._saved_models["init"].description)
        expected = {
            section_name: _drop_run_specific_keys(sections[section_name])
            for section_name in ("model", "featurizer")
        }
        expected["tokenizer"] = expected["featurizer"].pop("tokenizer", {})
        options = shlex.join(convert_to_overrides(expected))
        return SentlabError(
            f"The starting model has another architecture: {cause}. Replace any experiment, "
            f"model, featurizer or tokenizer overrides with those of init={self._settings.init}: "
            f"{options}"
        )

    def add_soft_labels(self, data: TrainingData) -> TrainingData:
        """Return `data` with the teacher's soft labels and added texts, if there is a teacher."""
        if not self._settings.teacher:
            return data
        if self._teacher is None:
            settings, classes = self._settings, data.label_space.names
            self._teacher = Teacher(
                self._saved_models["teacher"], classes, settings.distillation, settings.device
            )
        return self._teacher.add_soft_labels(data)

    def create_pipeline(self, settings: RunSettings) -> Pipeline:
        """Return an unfitted pipeline for resolved `settings`, which records these sources."""
        sections = settings.featurizer, settings.model
        pipeline = make_pipeline(*sections)
        if self._initial_pipeline:
            pipeline = WarmStart(*sections, self._initial_pipeline, self._make_mismatch_error)
        descriptions = [
            dict(settings),
            *(saved_model.description for saved_model in self._saved_models.values()),
        ]
        pipeline.pretrained = any(
            description.get("pretrained") or uses_encoder(description)
            for description in descriptions
        )
        pipeline.inherited_fingerprints = list(self.training_fingerprints.values())
        return pipeline
