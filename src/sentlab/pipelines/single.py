"""The standard pipeline: a featurizer and a model."""

import json
import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any, cast

import numpy as np
from safetensors.numpy import load

from ..data.training_data import TrainingData
from ..errors import make_mismatch_error
from ..evaluation.calibration import softmax
from ..evaluation.metrics import Scores
from ..features.base import FEATURIZERS, WordFeaturizer
from ..features.batches import Features, select_subset
from ..features.checks import check_features
from ..features.vectors.sources import load_word_vectors
from ..models.learner import MODELS, Contributions, Learner, Weights
from ..models.stages import Examples, Solve, Stage, Task
from ..settings import Schedule
from ..text.encoding import Texts, TokenizedTexts
from ..training.class_imbalance import compute_class_weights
from ..training.context import Context, TrainingResult
from ..training.trainer import train_stages
from ..utils.progress import make_progress_bar, time_stage
from ..utils.threads import use_seed, use_threads
from .base import INNER_FOLD_COUNT, Files, Pipeline, SelectedParameters, serialize_arrays
from .subwords import attach_subwords

log = logging.getLogger(__name__)


class SingleModelPipeline(Pipeline):
    model: Learner

    def __init__(self, featurizer: Mapping[str, Any], model: Mapping[str, Any]) -> None:
        self.name = model["name"]
        self.model_type = MODELS[self.name]
        featurizer_type = FEATURIZERS[featurizer["name"]]
        accepted_kinds = self.model_type.takes
        if featurizer_type.gives not in accepted_kinds:
            compatible_featurizers = (
                name
                for name in FEATURIZERS.list_names()
                if FEATURIZERS[name].gives in accepted_kinds
            )
            raise make_mismatch_error(self.name, featurizer["name"], compatible_featurizers)
        self.featurizer = featurizer_type(featurizer_type.Settings.parse(featurizer, "featurizer"))
        self.model_settings = self.model_type.Settings.parse(model, "model")

    def _build_model(self, device: str) -> None:
        class_count = len(self.label_space.names)
        self.model = self.model_type(self.model_settings, self.featurizer.size, class_count)
        attach_subwords(self.featurizer, self.model)
        self.model.move_to_device(device)

    def _compute_features(self, texts: Texts) -> Features:
        features = self.featurizer.extract_features(texts)
        check_features(features, len(texts), self.featurizer.size, self.featurizer.settings.name)
        return features

    def fit(
        self,
        data: TrainingData,
        context: Context,
        selected_parameters: SelectedParameters | None = None,
    ) -> TrainingResult:
        self.label_space = data.label_space
        if selected_parameters:
            model = self.model_settings.model_dump() | selected_parameters["model"]
            self.model_settings = self.model_type.Settings.parse(model, "model")
            trainer = context.settings.model_copy(update=selected_parameters["trainer"])
            context = replace(context, settings=trainer)
            self.restore_calibration(selected_parameters)
        elif selected_parameters is None and not len(data.validation_labels):
            self._calibrate_on_inner_fold(data, context)
        with time_stage("featurize"), use_seed(context.seed, context.device):
            task = self.make_task(data, context)
        with use_seed(context.seed, context.device), time_stage("train"):
            self._build_model(context.device)
            with use_threads(for_kernels=self.model.runs_on_kernels()):
                result = train_stages(self.model, task, context, self._prepare_stages(task))
        self._selected_settings = self._select_settings(result) if task.validation else {}
        if task.validation:
            with time_stage("evaluate"):
                logits = self.model.predict_logits(task.validation.inputs)
                self.calibrate(logits, data.validation_labels, context.settings)
                self.validation_logits = self.apply_calibration(logits)
                probabilities = softmax(self.validation_logits)
                inputs = task.validation.inputs
                result.validation = self._compute_scores(
                    inputs, probabilities, data.validation_labels
                )
        return result

    def _calibrate_on_inner_fold(self, data: TrainingData, context: Context) -> None:
        """Calibrate on an inner fold, if label smoothing or class weights distort the logits."""
        settings = context.settings
        is_smoothed = settings.label_smoothing + settings.neighbor_smoothing > 0
        if not ((settings.calibrate and is_smoothed) or settings.removes_class_bias):
            return
        if data.class_counts.min() < 2:
            log.info("A class has one training text, so none can be held out to calibrate on.")
            return
        if (inner_fold := next(data.generate_inner_folds(INNER_FOLD_COUNT), None)) is None:
            log.info("The starting model saw the training texts, so none is left to calibrate on.")
            return
        log.info("There is no validation data, so a trial model is trained first, to calibrate by.")
        inner_data, texts, labels = inner_fold
        self.fit(inner_data, context.with_prefix("trial"), {})
        self.calibrate(self.compute_raw_logits(texts), labels, settings)

    def _select_settings(self, result: TrainingResult) -> SelectedParameters:
        """Return the settings, by name, that reproduce `result` without validation data."""
        model: dict[str, object] = {}
        for name, value in self.model_settings:
            if isinstance(value, Schedule):
                for schedule, epochs in result.earlier_stages:
                    if schedule == value.model_copy(update={"epochs": schedule.epochs}):
                        model[name] = value.model_dump() | {"epochs": epochs}
            elif isinstance(value, list) and result.best_solution:
                for number in (item for item in value if isinstance(item, int | float)):
                    if {f"{name}={number:g}", f"{name}={number}"} & {*result.best_solution.split()}:
                        model[name] = [number]
        trainer = {"epochs": result.best_epoch} if result.best_epoch else {}
        return {"model": model, "trainer": trainer}

    def get_selected_parameters(self) -> SelectedParameters:
        return (
            {"model": {}, "trainer": {}}
            | self._selected_settings
            | super().get_selected_parameters()
        )

    def _fit_featurizer(self, data: TrainingData) -> None:
        self.featurizer.fit(data)

    def _prepare_stages(self, task: Task) -> Iterable[Stage | Solve]:
        featurizer = cast(WordFeaturizer, self.featurizer)  # if the model has an embedding
        find_vectors = cache(partial(load_word_vectors, featurizer, task.data.pretraining_texts))
        self.model.load_word_vectors(find_vectors)
        return self.model.stages(task)

    def make_task(self, data: TrainingData, context: Context) -> Task:
        """Fit the featurizer, and build the model's training and validation inputs."""
        settings = context.settings
        class_weights = compute_class_weights(settings, data.labels, data.label_space.names)
        self.featurizer.device = context.device
        self._fit_featurizer(data)
        if self.model_type.reads_unlabeled and len(data.unlabeled):
            all_inputs = self._compute_features(data.texts + data.unlabeled)
            inputs = select_subset(all_inputs, np.arange(len(data.texts)))
        else:
            inputs = all_inputs = self._compute_features(data.texts)
        validation = None
        if len(data.validation_texts):
            features = self._compute_features(data.validation_texts)
            validation = Examples(features, data.validation_labels, settings.corrects_imbalance)
        return Task(
            Examples(inputs, data.labels),
            validation,
            all_inputs,
            class_weights,
            settings,
            context.seed,
            self.featurizer,
            data,
            data.label_space.values,
            1.0 if settings.sequence_lr_scale == "auto" else settings.sequence_lr_scale,
        )

    def _compute_scores(
        self, inputs: Features, probabilities: np.ndarray, labels: np.ndarray
    ) -> Scores:
        return self.score(labels, probabilities) | self.model.unsupervised_scores(inputs)

    def _forward_features(self, inputs: Features) -> np.ndarray:
        if len(inputs) == 1:  # a progress bar would add 10% latency
            return self.model.predict_logits(inputs)
        with make_progress_bar("Predicting", len(inputs)) as progress:
            return self.model.predict_logits(inputs, progress.update)

    def compute_raw_logits(self, texts: Texts) -> np.ndarray:
        return self._forward_features(self._compute_features(texts))

    def compute_logits_and_known_mask(self, texts: Texts) -> tuple[np.ndarray, np.ndarray]:
        if isinstance(self.featurizer, WordFeaturizer) and self.featurizer.supports_lazy_transform:
            texts = self.featurizer.tokenize(texts)  # once, for the features and for `knows`
        inputs = self._compute_features(texts)
        return self._forward_features(inputs), self.featurizer.has_known_features(texts, inputs)

    def evaluate(self, texts: Texts, labels: np.ndarray) -> tuple[Scores, np.ndarray]:
        inputs = self._compute_features(texts)
        probabilities = softmax(self.apply_calibration(self._forward_features(inputs)))
        return self._compute_scores(inputs, probabilities, labels), probabilities

    def count_parameters(self) -> int:
        return self.model.count_parameters()

    def get_config_sections(self) -> dict[str, Any]:
        return {
            "featurizer": self.featurizer.settings.model_dump(),
            "model": self.model_settings.model_dump(),
        }

    def save(self) -> Files:
        state = self.featurizer.state()
        arrays = {name: value for name, value in state.items() if isinstance(value, np.ndarray)}
        json_state = {name: value for name, value in state.items() if name not in arrays}
        return {
            "featurizer.json": json.dumps(json_state, ensure_ascii=False).encode(),
            "featurizer.safetensors": serialize_arrays(arrays),
            "weights.safetensors": serialize_arrays(self.model.save_weights()),
        }

    def load(self, read_file: Callable[[str], bytes], weights: Weights, device: str) -> None:
        state = json.loads(read_file("featurizer.json")) | load(read_file("featurizer.safetensors"))
        self.featurizer.restore(state)
        self.featurizer.device = device
        self._build_model(device)
        self.model.load_weights(weights)

    def measure_coverage(self, texts: Texts) -> dict[str, float]:
        return self.featurizer.compute_statistics(texts)

    def get_reports(self) -> dict[str, Any]:
        return self.featurizer.get_reports()

    def get_known_words(self) -> list[str]:
        return self.featurizer.get_known_words()

    def get_word_vectors(self) -> np.ndarray | None:
        vectors = self.model.get_word_vectors()
        vectors = self.featurizer.get_word_vectors() if vectors is None else vectors
        return None if vectors is None else vectors[1:]

    def tokenize_text(self, text: str) -> TokenizedTexts | None:
        return self.featurizer.tokenize_words(text)

    def compute_contributions(
        self, words: TokenizedTexts, direction: np.ndarray
    ) -> Contributions | None:
        return self.model.compute_contributions(self.featurizer, words, direction)

    def generate_text(self, prompt: str, word_count: int, temperature: float, seed: int) -> str:
        batch: Any = self.featurizer.transform([prompt])
        ids = batch.ids.tolist() if self.featurizer.gives == "sequences" else []
        with use_threads(for_kernels=True):
            sampled_ids = self.model.sample_words(ids, word_count, temperature, seed)
        return (prompt + self.featurizer.detokenize(sampled_ids)).strip()
