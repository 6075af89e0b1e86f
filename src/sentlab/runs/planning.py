"""Plan `experiment=auto`: select the ensemble's encoders within the budget of `auto.effort`.

A plan depends on operation counts, never on timings or labels, so it is reproducible.
"""

import logging
import math
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, TypedDict

import numpy as np

from ..config.overrides import format_hydra_value
from ..text.language import detect_language
from ..utils.progress import time_stage
from ..utils.threads import get_thread_count
from .settings import AutoSettings, RunSettings

log = logging.getLogger(__name__)

MAX_LENGTHS = (512, 256, 128)  # tokens
# Work is counted in multiply-adds. These are the total and per-token limits per unit of effort:
# the second bounds the encoder's size, and so its download size and inference latency.
WORK_PER_EFFORT = 60e12
WORK_PER_TOKEN = 100e6
TRAINING_COST_FACTOR = 7  # an epoch relative to inference: three float32 passes, and the optimizer
# Single-core rates, used only to estimate the duration.
_WORK_PER_SECOND = 100e9
_BUILTIN_SECONDS_PER_FIT = 10
_BUILTIN_CHARACTERS_PER_SECOND = 1e6


class Plan(TypedDict):
    language: str
    members: list[str]
    resolved: list[dict[str, Any]]  # the members' settings
    rounds: int  # the number of self-training rounds


@dataclass(frozen=True)
class Workload:
    """The text and fit counts that determine a run's cost."""

    sample_texts: list[str]  # a sample of the training texts
    train_count: int  # training texts per fold
    labeled_count: int  # distinct texts in all splits and folds
    unlabeled_count: int
    fit_count: int


@dataclass(frozen=True)
class _EncoderCandidate:
    encoder: str
    max_length: int
    covers_median_length: bool  # whether `max_length` is at least the median token count
    work_per_token: float
    work: float
    self_training_work: float  # additional work per round

    def compute_min_effort(self, used_work: float) -> float:
        """Return the minimum `auto.effort` for this candidate, given the work already budgeted."""
        return max((used_work + self.work) / WORK_PER_EFFORT, self.work_per_token / WORK_PER_TOKEN)


def _iter_candidates(
    encoder: str, workload: Workload, epochs: int | None
) -> Iterator[_EncoderCandidate]:
    """Yield a candidate for each of `MAX_LENGTHS`. The encoder is frozen if `epochs` is None."""
    from ..encoders.loading import inspect_encoder

    with time_stage("download"):
        layer_count, hidden_size, lengths = inspect_encoder(encoder, workload.sample_texts)
    work_per_token = 12 * layer_count * hidden_size**2
    for max_length in MAX_LENGTHS:
        token_counts = np.minimum(lengths, max_length)
        work_per_text = float(
            np.mean(
                token_counts * (work_per_token + 2.0 * layer_count * hidden_size * token_counts)
            )
        )
        pass_count = workload.labeled_count  # a frozen encoder's outputs are cached across folds
        self_training_pass_count = workload.unlabeled_count
        if epochs:
            pass_count = workload.fit_count * (
                TRAINING_COST_FACTOR * epochs * workload.train_count + 2 * workload.labeled_count
            )
            self_training_pass_count = (
                pass_count
                + workload.fit_count
                * (TRAINING_COST_FACTOR * epochs + 2)
                * workload.unlabeled_count
            )
        covers_median_length = bool(np.median(lengths) <= max_length)
        yield _EncoderCandidate(
            encoder,
            max_length,
            covers_median_length,
            work_per_token,
            pass_count * work_per_text,
            self_training_pass_count * work_per_text,
        )


def _select_candidate(
    candidates: list[_EncoderCandidate], effort: float, used_work: float
) -> _EncoderCandidate | None:
    """Select the first candidate within `effort` that covers the median length, or the longest."""
    feasible_candidates = [
        candidate for candidate in candidates if candidate.compute_min_effort(used_work) <= effort
    ]
    longest_candidate = max(
        feasible_candidates, key=lambda candidate: candidate.max_length, default=None
    )
    return next(
        (candidate for candidate in feasible_candidates if candidate.covers_median_length),
        longest_candidate,
    )


def _format_effort_option(effort: float) -> str:
    return f"auto.effort={math.ceil(10 * effort) / 10:g}"


@dataclass
class _Planner:
    auto: AutoSettings
    workload: Workload
    plan: Plan
    selected: list[_EncoderCandidate] = field(default_factory=list)
    excluded: list[str] = field(default_factory=list)

    @property
    def total_work(self) -> float:
        return sum(candidate.work for candidate in self.selected)

    def add_member(self, member_overrides: str, member: dict[str, Any]) -> None:
        """Add `member` unchanged or, if its encoder is `auto`, once per selected encoder."""
        if member["featurizer"].get("encoder") == "auto":
            self._add_encoders(member_overrides, member, "featurizer")
        elif member["model"].get("encoder") != "auto":
            self.plan["members"].append(member_overrides)
            self.plan["resolved"].append(member)
        elif self.workload.train_count >= self.auto.min_to_fine_tune:
            self._add_encoders(member_overrides, member, "model")

    def _add_encoders(
        self, member_overrides: str, template: dict[str, Any], section_name: str
    ) -> None:
        is_frozen = section_name == "featurizer"
        encoders_by_language = self.auto.frozen if is_frozen else self.auto.fine_tuned
        epochs = None if is_frozen else template["trainer"]["epochs"]
        kind = "frozen" if is_frozen else "fine-tuned"
        for encoders in encoders_by_language.get(
            self.plan["language"], encoders_by_language.get("other", [])
        ):
            candidates = [
                candidate
                for name in encoders
                for candidate in _iter_candidates(name, self.workload, epochs)
            ]
            best_candidate = _select_candidate(candidates, self.auto.effort, self.total_work)
            for name in encoders[
                : encoders.index(best_candidate.encoder) if best_candidate else None
            ]:
                encoder_candidates = [
                    candidate for candidate in candidates if candidate.encoder == name
                ]
                preferred_candidates = [
                    candidate for candidate in encoder_candidates if candidate.covers_median_length
                ] or encoder_candidates[:1]
                effort = min(
                    candidate.compute_min_effort(self.total_work)
                    for candidate in (
                        preferred_candidates if best_candidate else encoder_candidates
                    )
                )
                self.excluded.append(f"{kind} {name}, which needs {_format_effort_option(effort)}")
            if best_candidate:
                self.selected.append(best_candidate)
                values = {
                    "encoder": best_candidate.encoder,
                    "max_length": best_candidate.max_length,
                }
                member = deepcopy(template)
                member[section_name] |= values
                overrides = (
                    f"{section_name}.{key}={format_hydra_value(values[key])}" for key in values
                )
                self.plan["members"].append(
                    member_overrides.replace(f"{section_name}.encoder=auto", " ".join(overrides))
                )
                self.plan["resolved"].append(member)

    def budget_self_training(self) -> float:
        """Return the total work, and disable self-training if it exceeds `auto.effort`."""
        rounds = self.plan["rounds"] if self.workload.unlabeled_count else 0
        work = self.total_work + rounds * sum(
            candidate.self_training_work for candidate in self.selected
        )
        if work <= self.auto.effort * WORK_PER_EFFORT or not rounds:
            return work
        self.plan["rounds"] = 0
        self.excluded.append(
            f"self-training, which needs {_format_effort_option(work / WORK_PER_EFFORT)}"
        )
        return self.total_work


def _describe_member(member: dict[str, Any]) -> str:
    kinds = {"sentence": "frozen", "transformer": "fine-tuned"}
    for section in (member["featurizer"], member["model"]):
        if kind := kinds.get(section["name"]):
            return f"{kind} {section['encoder']} on up to {section['max_length']} tokens"
    return "sentlab's own models"


def _estimate_duration(workload: Workload, plan: Plan, work: float) -> str:
    rounds = plan["rounds"] if workload.unlabeled_count else 0
    text_count = workload.train_count + rounds * (workload.train_count + workload.unlabeled_count)
    character_count = text_count * np.mean([len(text) for text in workload.sample_texts])
    seconds_per_fit = (
        1 + rounds
    ) * _BUILTIN_SECONDS_PER_FIT + character_count / _BUILTIN_CHARACTERS_PER_SECOND
    seconds = (workload.fit_count * seconds_per_fit + work / _WORK_PER_SECOND) / get_thread_count()
    return f"about {math.ceil(seconds / 60)} min on this CPU, plus downloads, less what is cached"


def make_plan(settings: RunSettings, workload: Workload) -> Plan:
    """Plan a run of `experiment=auto`, and log the plan."""
    assert settings.auto
    language = settings.tokenizer.language or detect_language(workload.sample_texts)
    plan = Plan(language=language, members=[], resolved=[], rounds=settings.self_training.rounds)
    planner = _Planner(settings.auto, workload, plan)
    for member_overrides, member in zip(
        settings.model["members"], settings.model["resolved"], strict=True
    ):
        planner.add_member(member_overrides, member)
    work = planner.budget_self_training()

    language_note = "" if settings.tokenizer.language else " (a guess; data.language sets it)"
    log.info(
        f"Plan at auto.effort={settings.auto.effort:g}, for language {language}{language_note}:"
    )
    for name in dict.fromkeys(map(_describe_member, plan["resolved"])):
        log.info("  train      %s", name)
    for exclusion in planner.excluded:
        log.info("  leave out  %s", exclusion)
    log.info("  time       %s", _estimate_duration(workload, plan, work))
    return plan


def apply_plan(settings: RunSettings, plan: Plan) -> RunSettings:
    """Return `settings` with the ensemble members and self-training rounds of `plan`."""
    model = settings.model | {"members": plan["members"], "resolved": plan["resolved"]}
    self_training = settings.self_training.model_copy(update={"rounds": plan["rounds"]})
    return settings.model_copy(
        update={"model": model, "self_training": self_training, "auto": None}
    )


def describe_member_weights(metrics: dict[str, Any]) -> list[str]:
    """List a planned run's members by descending mean weight over the folds."""
    folds = metrics.get("folds", [metrics])
    fractions = np.mean([fold["choices"]["rounds"][-1]["shares"] for fold in folds], 0)
    weights: dict[str, float] = {}
    for member, fraction in zip(metrics["plan"]["resolved"], fractions, strict=True):
        weights[_describe_member(member)] = weights.get(_describe_member(member), 0) + fraction
    return [
        f"{weights[name]:.0%} {name}" for name in sorted(weights, key=lambda name: -weights[name])
    ]
