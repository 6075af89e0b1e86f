"""Run again from a run's `config.yaml`, when `--config-path` or `--config-name` locates it.

That file is resolved, and has neither a defaults list nor Hydra's section. It is therefore
translated into overrides, so that further overrides and sweeps apply to it as to any command.
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import yaml

from ..errors import SentlabError
from ..serialization.migration import migrate_settings
from ..utils.nested import flatten_config
from .composing import compose_config
from .loading import PRIMARY_CONFIG_NAME, list_config_groups, locate_source, select_source_arguments
from .overrides import diff_overrides, get_key, get_last_value
from .size_overrides import merge_size_pairs
from .unused_options import find_unused_options
from .user_configs import redirect_to_snapshot

_GROUPS = ("model", "featurizer", "data", "protocol")

type Config = Mapping[str, Mapping[str, object]]


def _find_run_config(overrides: Sequence[str]) -> tuple[Path, Config] | None:
    name = get_last_value(overrides, "--config-name") or PRIMARY_CONFIG_NAME
    flags = ["--config-path"] if name == PRIMARY_CONFIG_NAME else ["--config-path", "--config-dir"]
    for source in filter(None, (get_last_value(overrides, flag) for flag in flags)):
        file = locate_source(source) / f"{name}.yaml"
        with suppress(OSError, yaml.YAMLError):  # Hydra reports these
            values = yaml.safe_load(file.read_bytes())
            if isinstance(values, dict) and "defaults" not in values and {*_GROUPS} <= {*values}:
                if "trainer" not in values:
                    raise SentlabError(
                        f"{file} has no trainer section. Pass a training run's config."
                    )
                return file, migrate_settings(values)
    return None


def _list_base_overrides(directory: Path, config: Config, sources: Sequence[str]) -> list[str]:
    """Return the run's command line, which restores its interpolations, or else its choices."""
    with suppress(OSError, ValueError, SentlabError):
        recorded_overrides = json.loads((directory / "overrides.json").read_bytes())
        arguments = [*redirect_to_snapshot(recorded_overrides, directory), "search=null"]
        composed_config = compose_config(arguments)
        if all(composed_config[group]["name"] == config[group].get("name") for group in _GROUPS):
            return [override for override in arguments[:-1] if get_key(override) != "search"] + (
                arguments[-1:]
                if select_source_arguments(arguments)
                else []  # those files may choose a search
            )
    groups = list_config_groups(sources)
    names = {group: config[group].get("name") for group in _GROUPS}
    return [*sources, *(f"{key}={name}" for key, name in names.items() if name in groups[key])]


def _build_diff_overrides(config: Config, base_overrides: Sequence[str]) -> list[str]:
    """Return the overrides that turn the settings of `base_overrides` into `config`."""
    expected = merge_size_pairs(config)
    arguments: list[str] = []
    # The shared sections go first, so that the values that interpolate them are not repeated.
    shared_sections = {key: expected[key] for key in ("seed", "data", "tokenizer", "vectors")}
    for target_sections in (shared_sections, expected):
        actual = merge_size_pairs(compose_config([*base_overrides, *arguments]))
        keys = [f"{key}." for key, _ in flatten_config(actual)]
        for override in diff_overrides(target_sections, actual):
            exists = any(key.startswith(f"{get_key(override)}.") for key in keys)
            arguments.append(override if exists else f"++{override}")
    for section in ("model", "featurizer"):
        extra_keys = actual[section].keys() - expected[section].keys() - {"resolved"}
        arguments += [f"~{section}.{name}" for name in sorted(extra_keys)]
    return arguments


def expand_run_config(overrides: Sequence[str]) -> list[str]:
    """Replace the flags that locate a run's config by its settings, before other overrides."""
    if not (run_config_match := _find_run_config(overrides)):
        return list(overrides)
    file, config = run_config_match
    user_overrides = [
        override for override in overrides if override not in select_source_arguments(overrides)
    ]
    sources = [override for override in overrides if get_key(override) == "--config-dir"]
    try:
        base_overrides = _list_base_overrides(file.parent, config, sources)
        arguments = [*base_overrides, *_build_diff_overrides(config, base_overrides)]
    except KeyError as error:
        raise SentlabError(f"{file} lacks the key {error}. Pass a complete run config.") from error
    unused_overrides = find_unused_options(arguments, compose_config(arguments))
    last_by_key = {
        get_key(override): override for override in arguments if override not in unused_overrides
    }
    for override in user_overrides:
        # `note=...` changes a key that the run added, and the built-in files lack.
        is_added = (
            last_by_key.pop(get_key(override), "").startswith("+") and override[0] not in "+~"
        )
        last_by_key[get_key(override)] = f"++{override}" if is_added else override
    return list(last_by_key.values())
