"""The pipeline interface, with shared calibration and prediction."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from safetensors.numpy import save

from ..data.deduplication import TrainingFingerprints
from ..data.settings import TrainingColumns
from ..data.training_data import TrainingData
from ..errors import SentlabError
from ..evaluation.calibration import (
    fit_bias_and_temperature,
    fit_decision_offsets,
    fit_temperature,
    softmax,
)
from ..evaluation.metrics import LabelSpace, Scores, compute_scores
from ..evaluation.predictions import Decisions
from ..evaluation.thresholds import Threshold, predict_classes
from ..models.learner import Contributions, Weights
from ..text.encoding import Texts, TokenizedTexts
from ..training.context import Context, TrainingResult
from ..training.settings import TrainerSettings

log = logging.getLogger(__name__)

INNER_FOLD_COUNT = 5  # cross-validation folds of the training set, if there is no validation set

Files = dict[str, bytes]
SelectedParameters = dict[str, Any]  # what validation data selected in a fit, as JSON values


def serialize_arrays(arrays: Mapping[str, np.ndarray]) -> bytes:
    """Serialise arrays as safetensors."""
    return save({name: np.asarray(array, order="C") for name, array in arrays.items()})


class Pipeline(ABC):
    """Maps texts to logits. It can be fitted, saved and loaded."""

    name: str  # the model's registry name
    label_space: LabelSpace
    # Calibration adds the offsets to the model's logits, then divides by the temperature.
    offsets = np.zeros(1)
    temperature = 1.0
    # Added to the log probabilities only before the argmax, to favour some classes.
    decision_offsets = np.zeros(1)
    pretrained = False  # whether a pretrained encoder was used, including as a teacher
    inherited_fingerprints: Sequence[
        TrainingFingerprints
    ] = ()  # from the teacher and starting model
    threshold: Threshold | None = None
    training_columns: TrainingColumns | None = None
    validation_logits: np.ndarray  # calibrated; `fit` sets them if it has validation data

    @abstractmethod
    def fit(
        self,
        data: TrainingData,
        context: Context,
        selected_parameters: SelectedParameters | None = None,
    ) -> TrainingResult:
        """Train on `data`, and calibrate on its validation texts if it has any.

        Without validation texts, `selected_parameters` from an earlier fit apply, and `{}` selects
        the defaults. If it is None, inner folds of the training texts replace validation.
        """

    @abstractmethod
    def compute_raw_logits(self, texts: Texts) -> np.ndarray:
        """Return uncalibrated logits of shape (texts, classes)."""

    @abstractmethod
    def get_config_sections(self) -> dict[str, Any]:
        """Return the `featurizer` and `model` config sections that rebuild this pipeline."""

    @abstractmethod
    def save(self) -> Files:
        """Serialize the fitted state, excluding the calibration and child pipelines."""

    @abstractmethod
    def load(self, read_file: Callable[[str], bytes], weights: Weights, device: str) -> None:
        """Restore `weights`, and the other files from `save`, which `read_file` returns by name."""

    def get_children(self) -> dict[str, Pipeline]:
        """Return the child pipelines, keyed by their subdirectory names."""
        return {}

    def count_parameters(self) -> int:
        return sum(child.count_parameters() for child in self.get_children().values())

    def get_selected_parameters(self) -> SelectedParameters:
        """Return the parameters that `fit` selected on held-out texts."""
        return {
            "temperature": self.temperature,
            "offsets": self.offsets.tolist(),
            "decision_offsets": self.decision_offsets.tolist(),
        }

    def restore_calibration(self, saved_values: Mapping[str, Any]) -> None:
        """Restore the calibration from `get_selected_parameters` or any `model.json`."""
        self.temperature = float(saved_values["temperature"])
        self.offsets = np.array(saved_values.get("offsets", [0.0]))
        self.decision_offsets = np.array(saved_values.get("decision_offsets", [0.0]))

    def calibrate(self, logits: np.ndarray, labels: np.ndarray, settings: TrainerSettings) -> None:
        """Fit the temperature and offsets to the raw `compute_logits` of held-out texts.

        The bias that class weights cause moves from the probabilities into `decision_offsets`.
        """
        if not settings.removes_class_bias:
            self.temperature = fit_temperature(logits, labels) if settings.calibrate else 1.0
            return
        self.offsets, self.temperature = fit_bias_and_temperature(
            logits, labels, not settings.calibrate
        )
        self.decision_offsets = -self.offsets / self.temperature  # preserves the argmax
        if settings.corrects_imbalance:
            self._select_decision_offsets(self.apply_calibration(logits), labels, settings.monitor)

    def _select_decision_offsets(
        self, logits: np.ndarray, labels: np.ndarray, monitor: str
    ) -> None:
        """Predict each class as often as it occurs, if macro F1 gains more than accuracy loses."""
        offsets = fit_decision_offsets(logits, labels)
        unshifted, shifted = (
            compute_scores(labels, softmax(logits + shift), self.label_space)
            for shift in (0, offsets)
        )
        gain = shifted["macro_f1"] - unshifted["macro_f1"]
        cost = unshifted["accuracy"] - shifted["accuracy"]
        is_selected = gain > (0 if monitor == "macro_f1" else max(cost, 0))
        self.decision_offsets = offsets if is_selected else np.zeros(1)
        log.info(
            f"Preferring rare classes changes held-out macro F1 by {100 * gain:+.1f} points and "
            f"accuracy by {-100 * cost:+.1f}, so it is {'on' if is_selected else 'off'}."
        )

    def apply_calibration(self, raw_logits: np.ndarray) -> np.ndarray:
        return (raw_logits + self.offsets) / self.temperature

    def compute_logits(self, texts: Texts) -> np.ndarray:
        return self.apply_calibration(self.compute_raw_logits(texts))

    def compute_logits_and_known_mask(self, texts: Texts) -> tuple[np.ndarray, np.ndarray]:
        """Return `compute_raw_logits`, and for each text whether it has any known feature."""
        return self.compute_raw_logits(texts), np.ones(len(texts), bool)

    def predict_decisions(self, texts: Texts) -> Decisions:
        """Predict the texts' classes. All label prediction uses this method."""
        if not len(texts):
            empty_probabilities = np.empty((0, len(self.label_space.names)))
            return Decisions(empty_probabilities, np.empty(0, int), np.empty(0, bool))
        raw_logits, known_mask = self.compute_logits_and_known_mask(texts)
        probabilities = softmax(self.apply_calibration(raw_logits))
        return Decisions(probabilities, self.predict_classes(probabilities), ~known_mask)

    def predict_classes(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the class index for each row of `probabilities`, (texts, classes)."""
        return predict_classes(probabilities, self.threshold, self.decision_offsets)

    def score(self, labels: np.ndarray, probabilities: np.ndarray) -> Scores:
        """Score `probabilities`, and the classes predicted from them, against `labels`."""
        return compute_scores(
            labels, probabilities, self.label_space, self.predict_classes(probabilities)
        )

    def evaluate(self, texts: Texts, labels: np.ndarray) -> tuple[Scores, np.ndarray]:
        """Return the scores on `texts`, and probabilities of shape (texts, classes)."""
        probabilities = softmax(self.compute_logits(texts))
        return self.score(labels, probabilities), probabilities

    def serialize_threshold(self) -> dict[str, Any] | None:
        """Return the threshold as a JSON object, or None if there is none."""
        if self.threshold is None:
            return None
        label, probability = self.threshold
        return {"label": self.label_space.names[label], "probability": probability}

    def measure_coverage(self, texts: Texts) -> dict[str, float]:
        """Measure how well the vocabulary covers these texts."""
        return {}

    def get_reports(self) -> dict[str, Any]:
        """Return JSON files for the run directory, by name."""
        return {}

    def get_known_words(self) -> list[str]:
        return []

    def get_word_vectors(self) -> np.ndarray | None:
        """Return one embedding per entry of `get_known_words`, or None without embeddings."""
        return None

    def tokenize_text(self, text: str) -> TokenizedTexts | None:
        """Tokenise a text for an explanation, or return None without a word tokenizer."""
        return None

    def compute_contributions(
        self, words: TokenizedTexts, direction: np.ndarray
    ) -> Contributions | None:
        """Attribute the raw `logits @ direction` to `words`, or return None if not exact."""
        return None

    def generate_text(self, prompt: str, word_count: int, temperature: float, seed: int) -> str:
        raise SentlabError(f"model={self.name} cannot generate text. Train model=lstm_lm.")
