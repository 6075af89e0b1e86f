"""Resolve data-dependent settings to concrete values, for each fold and ensemble member."""

import logging
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple, cast

import numpy as np

from ..config.overrides import format_hydra_value
from ..data.class_order import detect_class_order, select_order_sample
from ..data.training_data import TrainingData
from ..errors import SentlabError
from ..features.subwords import SubwordFeaturizer, estimate_oov_rate
from ..features.tokens import Tokens
from ..models.learner import MODELS
from ..models.linear.margin import MarginClassifier
from ..pipelines.base import INNER_FOLD_COUNT
from ..pipelines.single import SingleModelPipeline
from ..pipelines.subwords import find_embeddings
from ..text.encoding import to_strings
from ..utils.progress import time_stage
from ..utils.threads import use_seed
from .planning import Plan, Workload, apply_plan, make_plan
from .settings import Heuristics, RunSettings
from .transfer import SourceModels

log = logging.getLogger(__name__)

# The sections that `resolve_settings` may change. A run saves them for each fold.
RESOLVED_SECTIONS = {"featurizer", "model", "trainer", "self_training", "auto", "if_large"}
_PLAN_SAMPLE_SIZE = 1000  # training texts

type Sections = dict[str, Any]  # the featurizer, model, trainer and seed of one pipeline


class ResolvedOption(NamedTuple):
    key: str
    value: object
    reason: str = ""  # empty if no heuristic applied, which is not logged


class Resolution(NamedTuple):
    folds: list[RunSettings]
    is_large: bool
    plan: Plan | None


def resolve_settings(
    settings: RunSettings,
    datasets: Sequence[TrainingData],
    sources: SourceModels,
    text_count: int,
    fits_per_fold: int = 1,
) -> Resolution:
    """Return concrete settings for each of `datasets`, which hold the training data of each fold.

    The first fold determines `if_large` and the plan of `experiment=auto`, so that all folds share
    an architecture. The plan also uses `text_count`, the number of distinct labelled texts that
    will be fitted or predicted, and `fits_per_fold`.
    """
    first_fold = datasets[0]
    train_count = first_fold.labeled_count
    is_large = train_count >= settings.heuristics.large_from
    if is_large and settings.if_large:
        log.info(f"With {train_count:,} training texts, the settings under if_large apply.")
    settings = settings.apply_size_overrides(is_large).model_copy(update=sources.architecture)
    plan = None
    if settings.auto:
        rows = np.linspace(0, train_count - 1, min(train_count, _PLAN_SAMPLE_SIZE)).astype(int)
        fit_count = (
            len(datasets)
            * fits_per_fold
            * (1 if len(first_fold.validation_labels) else 1 + INNER_FOLD_COUNT)
        )
        sample = to_strings(first_fold.whole_texts[rows])
        plan = make_plan(
            settings,
            Workload(sample, train_count, text_count, len(first_fold.unlabeled), fit_count),
        )
        settings = apply_plan(settings, plan)

    folds = []
    logged_options = set()  # later folds log only the values that differ
    for fold_number, data in enumerate(datasets, 1):
        values = settings.model_dump(include=RESOLVED_SECTIONS | {"seed"})
        with time_stage("featurize"):
            for scope, sections, (key, value, reason) in _resolve_fold(settings, values, data):
                *path, name = key.split(".")
                reduce(getitem, path, sections)[name] = value
                if reason and (scope, key, value) not in logged_options:
                    logged_options.add((scope, key, value))
                    prefix = f"Fold {fold_number}: " if fold_number > 1 else ""
                    log.info(f"{prefix}{scope}{key}={format_hydra_value(value)}: {reason}")
        folds.append(settings.parse(dict(settings) | values))
    return Resolution(folds, is_large, plan)


def _resolve_fold(
    settings: RunSettings, values: Sections, data: TrainingData
) -> Iterator[tuple[str, Sections, ResolvedOption]]:
    """Yield (log prefix, sections of `values` to update, resolved option) for one fold."""
    if settings.self_training.rounds and (settings.teacher or not len(data.unlabeled)):
        reason = "there is no unlabelled text. data.unlabeled_path adds some."
        reason = "the teacher labels the unlabelled texts." if settings.teacher else reason
        yield "", values, ResolvedOption("self_training.rounds", 0, reason)
    is_order_declared = settings.data.order or settings.data.bins or settings.data.source.ordered
    scopes = {"": values}
    if values["model"]["name"] == "ensemble":
        members = enumerate(values["model"]["resolved"], 1)
        scopes |= {f"Member {member_number}: ": member for member_number, member in members}
    for scope, sections in scopes.items():
        member_data = data if sections.get("phrases", True) else data.drop_phrases()
        rules = [_resolve_class_weights]
        if sections["model"]["name"] != "ensemble":
            # A starting model supplies its fitted featurizer and its word vectors.
            rules += [] if settings.init else [_resolve_min_count, _resolve_subwords]
            rules += [_resolve_stacking]
            rules += [] if is_order_declared else [_resolve_neighbor_smoothing]
        for rule in (*rules, _resolve_lr_scale):
            for option in rule(sections, member_data, settings.heuristics):
                yield scope, sections, option


def _resolve_class_weights(
    sections: Sections, data: TrainingData, heuristics: Heuristics
) -> Iterator[ResolvedOption]:
    if sections["trainer"]["class_weights"] != "auto":
        return
    counts = data.class_counts
    if counts.max() > heuristics.skew_ratio * counts.min():
        name, fraction = data.label_space.names[counts.argmin()], counts.min() / counts.sum()
        reason = f"the classes are skewed, and {name!r} has {fraction:.1%} of the training texts."
        yield ResolvedOption("trainer.class_weights", "corrected", reason)
    else:
        yield ResolvedOption("trainer.class_weights", None)


def _resolve_neighbor_smoothing(
    sections: Sections, data: TrainingData, heuristics: Heuristics
) -> Iterator[ResolvedOption]:
    values = data.label_space.values
    if not sections["trainer"].get("neighbor_smoothing") or values is None or len(values) < 3:
        return
    rows = select_order_sample(data.labels[: data.labeled_count])
    ranks = np.argsort(values).argsort()[data.labels[rows]]
    if not detect_class_order(to_strings(data.texts[rows]), ranks):
        reason = "the labels are numbers, but the texts show no order. data.order declares one."
        yield ResolvedOption("trainer.neighbor_smoothing", 0.0, reason)


def _resolve_min_count(
    sections: Sections, data: TrainingData, heuristics: Heuristics
) -> Iterator[ResolvedOption]:
    min_class_count = data.class_counts.min()
    if (
        heuristics.keep_rare_words
        and "min_count" in sections["featurizer"]
        and min_class_count < heuristics.rare_words_class_below
        and data.labeled_count < heuristics.rare_words_set_below
    ):
        yield ResolvedOption(
            "featurizer.min_count", 1, f"a class has {min_class_count} training texts."
        )


def _has_trainable_embedding(pipeline: SingleModelPipeline, class_count: int) -> bool:
    with use_seed(0, "cpu"):  # restores the caller's random state
        model = pipeline.model_type(pipeline.model_settings, 1000, class_count)  # any input size
    return any(embedding.weight.requires_grad for embedding in find_embeddings(model))


def _resolve_subwords(
    sections: Sections, data: TrainingData, heuristics: Heuristics
) -> Iterator[ResolvedOption]:
    pipeline = SingleModelPipeline(sections["featurizer"], sections["model"])
    featurizer = pipeline.featurizer
    if not (isinstance(featurizer, SubwordFeaturizer) and featurizer.settings.subwords):
        return
    is_auto = featurizer.settings.subwords == "auto"
    tokens = featurizer.tokenize(featurizer.get_fitting_texts(data)).sample()
    oov_rate = estimate_oov_rate(tokens)
    reason = f"about {oov_rate:.1%} of a new text will be unseen words"
    use_subwords = not is_auto or bool(oov_rate >= heuristics.subwords_from)
    is_embedded = use_subwords and isinstance(featurizer, Tokens)
    if is_embedded and not _has_trainable_embedding(pipeline, len(data.label_space.names)):
        if not is_auto:
            raise SentlabError(
                "featurizer.subwords=true needs a model with a WordEmbedding whose vectors are not "
                f"frozen, and model={pipeline.name} has none. Set featurizer.subwords=false, or "
                "remove model.freeze_vectors=true."
            )
        yield ResolvedOption(
            "featurizer.subwords", False, "the model has no trainable WordEmbedding."
        )
        return
    if is_auto:
        threshold = f"heuristics.subwords_from={heuristics.subwords_from:g}"
        yield ResolvedOption("featurizer.subwords", use_subwords, f"{reason} ({threshold}).")
    vectors = sections["model"].get("vectors")
    if (
        is_embedded
        and vectors
        and not vectors["path"]
        and tokens.sizes().sum() < heuristics.zero_vectors_below
        and oov_rate > heuristics.zero_vectors_unseen
    ):
        reason = "words repeat too seldom for word vectors, so they start from their subwords."
        yield ResolvedOption("model.vectors.source", "zeros", reason)


def _resolve_lr_scale(
    sections: Sections, data: TrainingData, heuristics: Heuristics
) -> Iterator[ResolvedOption]:
    if sections["trainer"]["sequence_lr_scale"] != "auto":
        return
    text_count = len(data.texts)
    if (
        sections["featurizer"].get("subwords")
        and heuristics.small_set_from <= text_count < heuristics.small_set_below
        and isinstance(
            SingleModelPipeline(sections["featurizer"], sections["model"]).featurizer, Tokens
        )
    ):
        reason = (
            f"on {text_count:,} texts, convolutions and LSTMs over subwords overfit at trainer.lr."
        )
        yield ResolvedOption("trainer.sequence_lr_scale", heuristics.small_set_lr_scale, reason)
    else:
        yield ResolvedOption("trainer.sequence_lr_scale", 1.0)


def _resolve_stacking(
    sections: Sections, data: TrainingData, heuristics: Heuristics
) -> Iterator[ResolvedOption]:
    model = sections["model"]
    if not (model.get("stacking") and issubclass(MODELS[model["name"]], MarginClassifier)):
        return
    class_count = len(data.label_space.names)
    settings = cast("type[MarginClassifier]", MODELS[model["name"]]).Settings.parse(model, "model")
    labels = data.labels[settings.draw_stacking_rows(data.labeled_count, sections["seed"])]
    min_class_count = np.bincount(labels, minlength=class_count).min()
    if min_class_count < heuristics.stacking_texts * class_count:
        reason = f"it would be fitted on only {min_class_count} texts of one class."
        yield ResolvedOption("model.stacking", False, reason)
