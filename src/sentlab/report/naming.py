"""Name a report's rows so that each name identifies the same system on every dataset."""

import json
from collections import Counter
from pathlib import Path

from ..runs.store.reading import Run
from .grouping import group_by_key
from .rows import Row, find_differing_keys, group_seeds

# `data` and `protocol` keys describe the task, except the second tuple, which describes a system.
_TASK_KEY_PREFIXES = ("data", "protocol.")
_SYSTEM_KEY_PREFIXES = (
    "data.phrases",
    "protocol.labels",
    "protocol.rest_",
    "protocol.transductive",
)


def is_task_key(key: str) -> bool:
    return key.startswith(_TASK_KEY_PREFIXES) and not key.startswith(_SYSTEM_KEY_PREFIXES)


def get_override_keys(row: Row) -> set[str]:
    """Return the keys of the settings that the overrides of `row` set."""
    override_keys = {override.partition("=")[0].lstrip("+") for override in row.first_run.overrides}
    groups = {"model", "featurizer", "data", "protocol"}
    sections = tuple(f"{key}." for key in override_keys - groups)
    override_keys = override_keys - groups | {f"{group}.name" for group in override_keys & groups}
    return {key for key in row.settings if key in override_keys or key.startswith(sections)}


def _get_experiment(row: Row) -> str:
    return next(
        (override for override in row.first_run.overrides if override.startswith("experiment=")), ""
    )


def _format_value(value: object, abbreviate: bool) -> str:
    if abbreviate and isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, str):
        return Path(value).name if abbreviate and Path(value).is_absolute() else value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _format_overrides(row: Row, keys: list[str], abbreviate: bool = True) -> list[str]:
    return [
        f"{key}={_format_value(row.settings[key], abbreviate)}"
        for key in keys
        if key in row.settings
    ]


def _assign_base_names(rows: list[Row]) -> None:
    featurizers: dict[str, set[str]] = {}
    for row in rows:
        if row.settings["name"] is None:
            featurizer_names = featurizers.setdefault(row.settings["model.name"], set())
            featurizer_names.add(row.settings["featurizer.name"])
    for row in rows:
        model = row.settings["model.name"]
        if row.settings["name"] is not None:
            row.base_name = str(row.settings["name"])
        elif model == "ensemble" and _get_experiment(row):
            row.base_name = _get_experiment(row)
        elif len(featurizers[model]) > 1:
            row.base_name = f"{model} + {row.settings['featurizer.name']}"
        else:
            row.base_name = model
        row.base_name += " (tuned)" * row.first_run.is_trial


def _format_classes(row: Row) -> str:
    """Format the model and featurizer names of `row`, or of its ensemble members."""
    config = row.first_run.config
    plan = row.first_run.metrics.get("plan")  # experiment=auto picks its members for each dataset
    members = (plan or config["model"]).get("resolved") or [config]
    return str([(member["model"]["name"], member["featurizer"]["name"]) for member in members])


def _find_distinguishing_keys(group: list[Row]) -> list[str]:
    """List the keys of the settings that distinguish systems with the same base name.

    Dataset-dependent defaults and per-dataset tuning of a named system are excluded.
    """
    by_test_set = group_by_key(group, lambda row: row.test_fingerprint)
    distinguishing_keys = {key for rows in by_test_set for key in find_differing_keys(rows)} - {
        "code"
    }
    if any("code" in find_differing_keys(rows) for rows in group_by_key(group, _format_classes)):
        distinguishing_keys.add(
            "code"
        )  # only within one class: different classes always differ in code
    for row in group:
        if row.settings["name"] is None:
            distinguishing_keys |= get_override_keys(row) - {
                "data.phrases"
            }  # which most datasets ignore
    return [
        key
        for key in find_differing_keys(group)
        if key in distinguishing_keys and not is_task_key(key)
    ]


def _assign_group_names(group: list[Row]) -> None:
    """Name each system by its overrides or, if those are ambiguous, by all distinguishing keys."""
    keys = _find_distinguishing_keys(group)
    shows_experiment = (
        len(set(map(_get_experiment, group))) > 1 and group[0].settings["name"] is None
    )

    def get_experiment_overrides(row: Row) -> list[str]:
        return [_get_experiment(row)] if shows_experiment and _get_experiment(row) else []

    candidates = []
    systems = group_by_key(
        group,
        lambda row: str(
            [get_experiment_overrides(row), _format_overrides(row, keys, abbreviate=False)]
        ),
    )
    for rows in systems:
        row = rows[0]
        override_keys = {"code"}.union(*map(get_override_keys, rows))
        explicit_overrides = _format_overrides(row, [key for key in keys if key in override_keys])
        override_lists = (
            explicit_overrides,
            _format_overrides(row, keys),
            _format_overrides(row, keys, abbreviate=False),
        )
        candidates.append(
            [
                " ".join([row.base_name, *get_experiment_overrides(row), *overrides])
                for overrides in override_lists
            ]
        )
    name_counts = Counter(name for names in candidates for name in set(names))
    for rows, names in zip(systems, candidates, strict=True):
        for row in rows:
            row.name = next((name for name in names if name_counts[name] == 1), names[-1])


def make_rows(runs: list[Run]) -> list[Row]:
    """Group `runs` into rows, with names that are unique within each test set."""
    rows = group_seeds(runs)
    _assign_base_names(rows)
    for group in group_by_key(rows, lambda row: row.base_name):
        _assign_group_names(group)
    for same_name_rows in group_by_key(rows, lambda row: (row.name, row.test_fingerprint)):
        keys = find_differing_keys(
            same_name_rows
        )  # they differ in their training data or its splits
        keys = [key for key in keys if key != "data"] or keys
        abbreviated_overrides = {str(_format_overrides(row, keys)) for row in same_name_rows}
        for row in same_name_rows:
            row.name = " ".join(
                [
                    row.name,
                    *_format_overrides(
                        row, keys, len(abbreviated_overrides) == len(same_name_rows)
                    ),
                ]
            )
    return rows
