"""Migrate settings and weights that earlier releases stored to the current format."""

import re
from copy import deepcopy
from typing import Any

# These have no effect without a teacher.
_DISTILLATION_DEFAULTS = {
    "label_weight": 0.5,
    "copies": 6,
    "max_characters": 3_000_000,
    "max_unlabeled": 100_000,
    "labels": None,
}

_HEURISTICS_DEFAULTS = {
    "large_from": 100_000,
    "subwords_from": 0.08,
    "skew_ratio": 3.5,
    "small_set_from": 400,
    "small_set_below": 5000,
    "small_set_lr_scale": 0.03,
    "zero_vectors_below": 100_000,
    "zero_vectors_unseen": 0.2,
    "stacking_texts": 10,
    "keep_rare_words": False,
    "rare_words_class_below": 50,
    "rare_words_set_below": 10_000,
}

# Options added in later formats: (section, marker key, option, backward-compatible value).
_ADDED_OPTIONS: list[tuple[str, str, str, object]] = [
    ("data", "name", "phrases", False),
    ("data", "name", "delimiter", None),
    ("data", "name", "quotes", None),
    ("data", "name", "bins", None),
    ("featurizer", "keep_of", "ending", 0),
    ("featurizer", "keep_of", "sample_tokens", 50_000_000),
    ("featurizer", "keep_of", "ending_weight", 1.7),
    ("model", "output_lr_scale", "revision", None),
    ("model", "output_lr_scale", "prompt", ""),
    ("model", "output_lr_scale", "last_layers", 1),
    ("model", "output_lr_scale", "int16", False),
    ("featurizer", "encoder", "revision", None),
    ("featurizer", "encoder", "prompt", ""),
    ("featurizer", "encoder", "last_layers", 1),
    ("featurizer", "encoder", "int16", False),
    ("featurizer", "encoder", "standardize", False),
    ("model", "freeze_vectors", "word_dropout", 0.0),
    ("trainer", "calibrate", "decay", False),
    ("", "protocol", "name", None),
    ("trainer", "calibrate", "weight_decay", 0.0),
    ("trainer", "calibrate", "clip", None),
    ("trainer", "calibrate", "warmup", None),
    ("trainer", "calibrate", "max_steps", None),
    ("", "protocol", "kernels", True),
    ("", "protocol", "if_large", {}),
    ("trainer", "calibrate", "validations", 1),
    ("trainer", "calibrate", "neighbor_smoothing", 0.0),
    ("model", "max_passes", "stacking", False),
    ("", "protocol", "self_training", {"rounds": 0, "share": 0.8}),
    ("protocol", "labels", "rest_unlabeled", False),
    ("", "protocol", "auto", None),
    ("", "protocol", "heuristics", _HEURISTICS_DEFAULTS),
    ("", "protocol", "teacher", None),
    ("", "protocol", "init", None),
    ("", "protocol", "drop_seen_tests", False),
    ("", "protocol", "distillation", _DISTILLATION_DEFAULTS),
    ("featurizer", "keep_of", "subwords", False),
    ("", "protocol", "threshold", {"label": None, "precision": None, "recall": None}),
]

# Constants of format 2 that became options: (section paths, marker keys, values).
_ADAM_DEFAULTS = {"adam_beta1": 0.9, "adam_beta2": 0.999, "adam_epsilon": 1e-8, "sparse_adam": True}
_FORMER_CONSTANTS: list[tuple[tuple[str, ...], set[str], dict[str, object]]] = [
    (
        ("trainer",),
        {"calibrate"},
        {
            **_ADAM_DEFAULTS,
            "rmsprop_alpha": 0.9,
            "rmsprop_epsilon": 1e-7,
            "decay_warmup": 0.1,
            "snapshots": 16,
            "snapshot_steps": 8,
            "batch_norm_texts": 1024,
            "length_jitter": 0.1,
        },
    ),
    (
        ("vectors", "model.vectors", "featurizer.vectors"),
        {"token_budget", "source", "path"},
        {
            "init_std": 0.1,
            "subword_init_std": 0.002,
            "subword_lr_scale": 6.0,
            "subword_dropout": 0.3,
        },
    ),
    (("model.pretrain",), {"patience_steps"}, {"optimizer": "adam", **_ADAM_DEFAULTS}),
    (("model",), {"kernel_size", "filters", "activation", "freeze_vectors"}, {"pooling": "max"}),
    (("model.rbm",), {"gibbs_steps", "texts"}, {"init_std": 0.01}),
    (("model",), {"unlabeled_weight", "steps", "max_passes"}, {"ramp_start": 0.03}),
    (
        ("model",),
        {"max_passes", "tolerance", "scale_inputs"},
        {"stacking_fraction": 0.04, "max_stacking_texts": 10_000},
    ),
    (("trainer",), {"calibrate"}, {"max_class_weight": 50.0, "sequence_lr_scale": "auto"}),
    (("model",), {"upper_lr_scale", "length"}, {"init_std": 0.05, "upper_init_scale": 0.2}),
    (
        ("featurizer",),
        {"keep_of"},
        {
            "max_ngrams": 1_000_000,
            "min_subword_length": 3,
            "max_subword_length": 6,
            "max_subwords": 500_000,
        },
    ),
    (
        ("featurizer",),
        {"subwords", "tokenizer", "max_words", "max_length"},
        {"min_subword_length": 3, "max_subword_length": 5, "max_subwords": 100_000},
    ),
]

# The names of weights in model format 1, for models that start with a word embedding.
_RENAMED_WEIGHTS = {
    r"(encoder\.)?embedding$": "embedding.weight",
    r"encoder\.layers": "lstm.layers",
    r"reader\.embedding$": "lm_embedding.weight",
    r"reader\.layers": "lm_lstm.layers",
    r"filters$": "convolution.weight",
    r"bias$": "convolution.bias",
}


def migrate_settings(stored: dict[str, Any]) -> dict[str, Any]:
    """Add missing options to a run's config or a model's sections, including ensemble members."""
    settings = deepcopy(stored)
    for member in settings.get("model", {}).get("resolved", ()):
        member.setdefault("phrases", True)
    for component in (settings, *settings.get("model", {}).get("resolved", ())):
        for name, marker, option, value in _ADDED_OPTIONS:
            section = component.get(name, {}) if name else component
            if marker in section:
                section.setdefault(option, value)
        if component.get("featurizer", {}).get("name") == "tokens":  # it has no unique marker key
            component["featurizer"].setdefault("subwords", False)
        _add_former_constants(component)
        _add_language_letters(component)
    if "protocol" in settings:  # a saved model's `threshold` is the chosen one, not this section
        settings["threshold"].setdefault("confidence", None)
    if large_sections := settings.get("if_large"):
        for component in (large_sections, *large_sections.get("model", {}).get("resolved", ())):
            _add_former_constants(component)
            _add_language_letters(component)
    return settings


def _add_language_letters(sections: dict[str, Any]) -> None:
    """Preserve the old tokenization in languages that `tokenizer.language_letters` affects."""
    for section in (sections, sections.get("featurizer", {})):
        tokenizer = section.get("tokenizer")
        if isinstance(tokenizer, dict) and "letters_only" in tokenizer:
            is_affected = re.match(r"(?i)(tr|az|fa)($|[-_])", tokenizer["language"] or "")
            tokenizer.setdefault("language_letters", not is_affected)


def _add_former_constants(sections: dict[str, Any]) -> None:
    for paths, markers, values in _FORMER_CONSTANTS:
        for path in paths:
            name, _, inner_name = path.partition(".")
            section = sections.get(name, {})
            section = section.get(inner_name) if inner_name else section
            if isinstance(section, dict) and markers <= section.keys():
                section.update(values | section)


def migrate_selected_parameters(stored: dict[str, Any]) -> dict[str, Any]:
    """Remove `class_weights`, now a resolved setting, from a format 2 run's `choices`."""
    selected_parameters = deepcopy(stored)
    for round_parameters in selected_parameters["rounds"]:
        for component in (round_parameters, *round_parameters.get("members", ())):
            component.get("trainer", {}).pop("class_weights", None)
    return selected_parameters


def migrate_weights[Array](
    weights: dict[str, Array], description: dict[str, Any]
) -> dict[str, Array]:
    if description["format"] == 1 and "freeze_vectors" in description["model"]:
        for pattern, replacement in _RENAMED_WEIGHTS.items():
            weights = {
                re.sub(f"^{pattern}", replacement, name): array for name, array in weights.items()
            }
    return weights
