"""An ensemble: a weighted sum of its members' logits, with weights fitted on held-out texts."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from ..data.training_data import TrainingData
from ..errors import SentlabError, make_mismatch_error
from ..evaluation.calibration import find_min_loss_temperature, fit_ensemble_weights, softmax
from ..models.learner import Weights
from ..settings import Section
from ..text.encoding import Texts
from ..training.context import Context, TrainingResult
from ..training.settings import TrainerSettings
from ..utils.compilation import get_work_seconds, get_work_time
from .base import INNER_FOLD_COUNT, Files, Pipeline, SelectedParameters, serialize_arrays
from .single import SingleModelPipeline

log = logging.getLogger(__name__)


class MemberSettings(Section):
    featurizer: dict[str, Any]
    model: dict[str, Any]
    trainer: TrainerSettings
    seed: int
    phrases: bool

    @property
    def is_pretrained(self) -> bool:
        return self.featurizer["name"] == "sentence" or self.model["name"] == "transformer"


def _fit_member_weights(
    logits: np.ndarray, labels: np.ndarray, evenness: float
) -> tuple[np.ndarray, ...]:
    """Return member weights and normalized fractions for `logits`, (members, texts, classes)."""
    scales = np.array([1 / find_min_loss_temperature(member, labels) for member in logits])
    fractions = fit_ensemble_weights(logits * scales[:, None, None], labels, evenness)
    return fractions * scales, fractions / fractions.sum()


class Ensemble(Pipeline):
    class Settings(Section):
        name: str
        members: Annotated[list[str], Field(min_length=1, max_length=32)]
        resolved: list[MemberSettings]  # the composed config of each entry of `members`
        evenness: Annotated[float, Field(ge=0)]

    name = "ensemble"
    weights: np.ndarray

    def __init__(self, featurizer: Mapping[str, Any], model: Mapping[str, Any]) -> None:
        if featurizer["name"] != "raw":
            raise SentlabError(
                f"{make_mismatch_error(self.name, featurizer['name'], ['raw'])} "
                "Give each member its own, as in \"model.members=[lstm,'svm featurizer=tf']\"."
            )
        self.settings = self.Settings.parse(model, "model")
        self.members = [
            SingleModelPipeline(spec.featurizer, spec.model) for spec in self.settings.resolved
        ]

    def _fit_members(
        self,
        data: TrainingData,
        context: Context,
        selected_parameters: SelectedParameters,
        prefix: str = "",
    ) -> list[dict[str, Any]]:
        """Fit each member, by its `selected_parameters` if any, and join their histories."""
        history = []
        member_parameters = selected_parameters.get("members") or [{}] * len(self.members)
        for index, spec in enumerate(self.settings.resolved):
            member = self.members[index]
            log.info("Member %s%d: %s", prefix, index + 1, self.settings.members[index])
            member_context = context.with_prefix(f"{prefix}{index + 1}_{member.name}")
            member_context = replace(member_context, settings=spec.trainer, seed=spec.seed)
            member_data = data if spec.phrases else data.drop_phrases()
            history += member.fit(member_data, member_context, member_parameters[index]).history
        return history

    def _cross_validate(self, data: TrainingData, context: Context) -> tuple[np.ndarray, ...]:
        """Return out-of-fold logits of shape (members, texts, classes), and the labels."""
        fold_logits = []
        fold_labels = []
        for number, (inner_data, texts, labels) in enumerate(
            data.generate_inner_folds(INNER_FOLD_COUNT), 1
        ):
            self._fit_members(inner_data, context, {}, f"inner{number}_")
            fold_logits.append([member.compute_logits(texts) for member in self.members])
            fold_labels.append(labels)
        logits = np.concatenate(fold_logits, 1)
        labels = np.concatenate(fold_labels)
        for index, spec in enumerate(self.settings.resolved):
            if spec.trainer.removes_class_bias:
                self.members[index].calibrate(logits[index], labels, spec.trainer)
                logits[index] = self.members[index].apply_calibration(logits[index])
        return logits, labels

    def _group_members(self) -> list[list[int]]:
        """Return one group of all non-pretrained members, and one group per pretrained member."""
        is_pretrained = np.array([spec.is_pretrained for spec in self.settings.resolved])
        groups = np.flatnonzero(~is_pretrained), *np.flatnonzero(is_pretrained)[:, None]
        return [group.tolist() for group in groups if len(group)]

    def _fit_weights(self, logits: np.ndarray, labels: np.ndarray) -> None:
        """Fit weights within groups, then between them, so correlated members do not dominate."""
        groups = self._group_members()
        self.weights = np.zeros(len(logits))
        self._weight_fractions = np.zeros(len(logits))
        for group in groups:
            within_group_weights = _fit_member_weights(
                logits[group], labels, self.settings.evenness
            )
            self.weights[group], self._weight_fractions[group] = within_group_weights
        if len(groups) > 1:
            combined_logits = np.stack(
                [np.tensordot(self.weights[indices], logits[indices], 1) for indices in groups]
            )
            # Groups differ more than members do, so they are regularized less.
            between_group_weights = _fit_member_weights(
                combined_logits, labels, self.settings.evenness / 5
            )
            for group, weight, fraction in zip(groups, *between_group_weights, strict=True):
                self.weights[group] *= weight
                self._weight_fractions[group] *= fraction

    def _restore_weights(self, selected_parameters: SelectedParameters) -> None:
        """Restore the selected weights and calibration, or weight each group equally."""
        if selected_parameters:
            self.weights = np.array(selected_parameters["weights"])
            self._weight_fractions = np.array(selected_parameters["shares"])
            self.restore_calibration(selected_parameters)
            return
        groups = self._group_members()
        self.weights = self._weight_fractions = np.zeros(len(self.members))
        for group in groups:
            self.weights[group] = 1 / len(groups) / len(group)

    def fit(
        self,
        data: TrainingData,
        context: Context,
        selected_parameters: SelectedParameters | None = None,
    ) -> TrainingResult:
        self.label_space = data.label_space
        if selected_parameters is not None:
            self._restore_weights(selected_parameters)
            return TrainingResult(self._fit_members(data, context, selected_parameters))
        start_time = get_work_time()
        has_validation = len(data.validation_labels) > 0
        if not has_validation:
            logits, labels = self._cross_validate(data, context)
        result = TrainingResult(self._fit_members(data, context, {}))
        result.docs_per_second = len(data.labels) / get_work_seconds(start_time)
        if has_validation:
            logits = np.stack([member.validation_logits for member in self.members])
            labels = data.validation_labels

        self._fit_weights(logits, labels)
        for member_overrides, fraction in zip(
            self.settings.members, self._weight_fractions, strict=True
        ):
            log.info("Weight %.2f: %s", fraction, member_overrides)
        combined_logits = np.tensordot(self.weights, logits, 1)
        if context.settings.corrects_imbalance:
            self.calibrate(combined_logits, labels, context.settings)
        else:  # the fitted weights already calibrate the logits, so only combine the offsets
            pairs = zip(self.weights, self.members, strict=True)
            self.decision_offsets = sum(
                (weight * member.decision_offsets for weight, member in pairs), np.zeros(1)
            )
        if has_validation:
            self.validation_logits = self.apply_calibration(combined_logits)
            result.validation = self.score(labels, softmax(self.validation_logits))
        return result

    def get_selected_parameters(self) -> SelectedParameters:
        return {
            "members": [member.get_selected_parameters() for member in self.members],
            "weights": self.weights.tolist(),
            "shares": self._weight_fractions.tolist(),
            **super().get_selected_parameters(),
        }

    def compute_raw_logits(self, texts: Texts) -> np.ndarray:
        return np.tensordot(
            self.weights, [member.compute_logits(texts) for member in self.members], 1
        )

    def compute_logits_and_known_mask(self, texts: Texts) -> tuple[np.ndarray, np.ndarray]:
        logits = []
        known_mask = np.zeros(len(texts), bool)
        for member in self.members:
            raw_logits, member_known_mask = member.compute_logits_and_known_mask(texts)
            logits.append(member.apply_calibration(raw_logits))
            known_mask |= member_known_mask
        return np.tensordot(self.weights, logits, 1), known_mask

    def get_config_sections(self) -> dict[str, Any]:
        return {"featurizer": {"name": "raw"}, "model": self.settings.model_dump()}

    def save(self) -> Files:
        return {"weights.safetensors": serialize_arrays({"weights": self.weights})}

    def load(self, read_file: Callable[[str], bytes], weights: Weights, device: str) -> None:
        self.weights = weights["weights"]

    def get_children(self) -> dict[str, Pipeline]:
        return {f"member{number}": member for number, member in enumerate(self.members, 1)}

    def get_reports(self) -> dict[str, Any]:
        rows = zip(
            self.settings.members, self._weight_fractions.tolist(), self.members, strict=True
        )
        entries = [
            {
                "member": member_overrides,
                "weight": fraction,
                **member.get_reports().get("encoder", {}),
            }
            for member_overrides, fraction, member in rows
        ]
        return {"ensemble": entries}
