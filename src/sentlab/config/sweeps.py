"""Apply each option of a sweep to the jobs that have it and read it."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from ..errors import SentlabError
from ..utils.nested import flatten_config
from .composing import drop_unused_bag_options, format_interpolations, resolve_config
from .loading import list_config_groups, load_config, select_source_arguments
from .overrides import expand_sweep, get_key
from .unused_options import build_unused_error, find_unused_options

log = logging.getLogger(__name__)

_SECTIONS = ("model.", "featurizer.", "data.", "protocol.")  # their keys depend on a choice


def _select_choices(overrides: Sequence[str]) -> list[str]:
    groups = list_config_groups(overrides)
    choices = [
        override
        for override in overrides
        if get_key(override) in groups and not override.startswith("+")
    ]
    return [*select_source_arguments(overrides), *choices]


def _find_existing_keys(keys: Sequence[str], choices: Sequence[str]) -> set[str]:
    """Return those of `keys` that a run has, given the config group `choices`."""
    values: Any = OmegaConf.to_container(load_config(choices)[0])
    drop_unused_bag_options(values["featurizer"], set())
    existing_prefixes = [f"{option}." for option, _ in flatten_config(values)]
    return {
        key for key in keys if any(option.startswith(f"{key}.") for option in existing_prefixes)
    }


def find_partial_keys(overrides: Sequence[str]) -> list[str]:
    """Return the keys that only some of the jobs have."""
    keys = [get_key(override) for override in overrides if override.startswith(_SECTIONS)]
    jobs = list(expand_sweep(_select_choices(overrides), list_config_groups(overrides)))
    if not keys or len(jobs) < 2:
        return []
    existing_keys = [_find_existing_keys(keys, choices) for choices in jobs]
    return sorted(set.union(*existing_keys) - set.intersection(*existing_keys))


def mark_partial_options(overrides: Sequence[str], partial_keys: Sequence[str]) -> list[str]:
    """Prefix those options with `++`, or Hydra would reject the whole sweep."""
    return [
        f"++{override}" if override.partition("=")[0] in partial_keys else override
        for override in overrides
    ]


def _drop_missing_options(overrides: Sequence[str], partial_keys: Sequence[str]) -> list[str]:
    if not partial_keys:
        return list(overrides)
    existing_keys = _find_existing_keys(partial_keys, _select_choices(overrides))
    return [
        override.removeprefix("++") if get_key(override) in existing_keys else override
        for override in overrides
        if get_key(override) in existing_keys or get_key(override) not in partial_keys
    ]


def _resolve_overrides(
    overrides: Sequence[str],
    base_directory: Path,
    loaded_config: tuple[DictConfig, dict[str, str]] | None = None,
) -> tuple[dict[str, Any], dict[str, str]]:
    """Return one job's settings, and its unused overrides with the reasons."""
    config, choices = loaded_config or load_config(overrides)
    values = resolve_config(config, base_directory, overrides, choices["data"])
    return values, find_unused_options(overrides, values, format_interpolations(config))


def check_sweep_options(
    user_overrides: Sequence[str], file_overrides: Sequence[str], partial_keys: Sequence[str]
) -> None:
    """Reject any of `user_overrides` that no job reads. Stop composing once all are read.

    `file_overrides` holds the sweep's other overrides, from `hydra.sweeper.params`.
    """
    overrides = [*file_overrides, *user_overrides]
    unread_overrides = {get_key(override): override for override in user_overrides}
    reasons: dict[str, str] = {}
    for job in expand_sweep(overrides, list_config_groups(overrides)):
        applicable_overrides = _drop_missing_options(job, partial_keys)
        try:
            _, unused_overrides = _resolve_overrides(applicable_overrides, Path.cwd())
        except SentlabError:
            return  # that job reports it, and the others still run
        reasons |= {get_key(override): reason for override, reason in unused_overrides.items()}
        for override in set(applicable_overrides) - set(unused_overrides):
            unread_overrides.pop(get_key(override), None)
        if not unread_overrides:
            return
    for key, override in unread_overrides.items():
        if key in reasons:
            raise build_unused_error(override, reasons[key])


def resolve_sweep_job(
    loaded_config: tuple[DictConfig, dict[str, str]],
    overrides: Sequence[str],
    partial_keys: Sequence[str],
    base_directory: Path,
) -> tuple[dict[str, Any], list[str]]:
    """Return a job's settings and overrides, without the options that it lacks or ignores."""
    applicable_overrides = _drop_missing_options(overrides, partial_keys)
    is_complete = len(applicable_overrides) == len(overrides)
    values, unused_overrides = _resolve_overrides(
        applicable_overrides, base_directory, loaded_config if is_complete else None
    )
    if unused_overrides:
        applicable_overrides = [
            override for override in applicable_overrides if override not in unused_overrides
        ]
        values, _ = _resolve_overrides(applicable_overrides, base_directory)
    for key in sorted(set(map(get_key, overrides)) - set(map(get_key, applicable_overrides))):
        log.info("This job does not use %s, so it runs without it.", key)
    return values, applicable_overrides
