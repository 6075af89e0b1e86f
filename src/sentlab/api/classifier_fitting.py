"""Fit a pipeline in memory: select parameters on a validation split, then refit on all texts."""

from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from ..data.deduplication import cluster_texts
from ..data.in_memory import store_records
from ..data.readers.records import Record
from ..data.store import StoredTexts
from ..data.training_data import TrainingData
from ..evaluation.metrics import LabelSpace, Scores
from ..features.base import WordFeaturizer
from ..pipelines.base import Pipeline, SelectedParameters
from ..pipelines.building import make_pipeline
from ..runs.fitting import DEFAULT_SELECTED_PARAMETERS, fit_pipeline, use_runtime
from ..runs.resolution import resolve_settings
from ..runs.settings import RunSettings
from ..runs.splitting import draw_validation_mask
from ..runs.transfer import SourceModels
from ..text.encoding import to_arrow


def _compute_digests(texts: list[str]) -> np.ndarray:
    """Hash `texts` to detect duplicates. `compute_text_digest` would take 1/6 of a small fit."""
    normalized_texts = [text.strip().lower().encode(errors="replace") for text in texts]
    return np.fromiter(map(xxh3_64_intdigest, normalized_texts), np.uint64, len(texts))


def _make_indexable(texts: list[str], settings: RunSettings) -> Any:
    """Convert `texts` to the cheapest row-indexable representation that the pipeline accepts."""
    if settings.teacher or settings.init:  # these need a store, which would drop empty texts
        records = [
            Record(row, text.replace("\ufeff", "").strip() or "-", "", "unlabeled")
            for row, text in enumerate(texts)
        ]
        return StoredTexts(store_records(records, [None] * len(texts)), np.arange(len(texts)))
    featurizer = getattr(make_pipeline(settings.featurizer, settings.model), "featurizer", None)
    has_final_tokenizer = "tokenizer" not in settings.if_large
    if (
        isinstance(featurizer, WordFeaturizer)
        and featurizer.supports_lazy_transform
        and has_final_tokenizer
    ):
        return featurizer.tokenize(texts)  # once, for both fits
    return np.array(texts, object)


def fit_classifier(
    settings: RunSettings, texts: list[str], labels: np.ndarray, label_space: LabelSpace
) -> tuple[Pipeline, SelectedParameters | None, Scores | None]:
    """Return the fitted pipeline, its selected parameters and its validation scores."""
    sources = SourceModels(settings)
    digests = _compute_digests(texts)
    order = np.lexsort((labels, digests))  # makes the fit independent of row order, as in a run
    labels = labels[order]
    fraction, seed = settings.protocol.get("validation", 0), settings.protocol["seed"]
    with use_runtime(settings):
        inputs = _make_indexable(texts, settings)[order]
        cluster_ids = cluster_texts(to_arrow(texts), digests)[order] if fraction else digests[order]
        is_trained = np.any(
            [sources.compute_trained_mask(name, inputs) for name in sources.training_fingerprints],
            0,
        )
        validation_mask = draw_validation_mask(cluster_ids, labels, fraction, seed, is_trained)
        settings.threshold.check_validation_labels(label_space.names, labels[validation_mask])
        data = sources.add_soft_labels(
            TrainingData.from_mask(inputs, labels, validation_mask, label_space)
        )
        (settings,) = resolve_settings(settings, [data], sources, len(texts), 2).folds
        if not validation_mask.any():
            return (
                fit_pipeline(settings, data, sources, DEFAULT_SELECTED_PARAMETERS).pipeline,
                None,
                None,
            )
        _, _, training, selected_parameters = fit_pipeline(settings, data, sources)
        data = TrainingData.from_mask(inputs, labels, np.zeros_like(validation_mask), label_space)
        final_fit = fit_pipeline(
            settings, sources.add_soft_labels(data), sources, selected_parameters
        )
    return final_fit.pipeline, selected_parameters, training.validation
