"""Format the command that reproduces a row, from any working directory."""

import re
import shlex
from pathlib import Path
from typing import Any

from ..config.overrides import format_hydra_value
from ..config.unused_options import find_unused_options
from ..config.user_configs import SNAPSHOT_DIRECTORY_NAME, redirect_to_snapshot
from ..plugins import get_copied_plugin_options
from ..runs.store.python_data import resolve_data_path
from ..utils.nested import flatten_config
from .rows import Row


def _collect_paths(config: dict[str, Any]) -> dict[str, str]:
    """Return the settings in `config` that are absolute paths of files or directories."""
    return {
        key: value
        for key, value in flatten_config(config)
        if re.fullmatch(r"teacher|init|.*path|.*\.encoder", key)
        and isinstance(value, str)
        and Path(value).is_absolute()
    }


def _format_override(key: str, value: object) -> str:
    is_plain = isinstance(value, str) and re.fullmatch(r"[\w/.-]+", value, re.ASCII)
    return f"{key}={value if is_plain else format_hydra_value(value)}"


def _list_members(model: dict[str, Any]) -> list[str]:
    """Return an ensemble's members, with the paths in them made absolute."""
    member_specs = []
    for member_spec, member in zip(model["members"], model["resolved"], strict=True):
        paths = _collect_paths(member)
        for section in ("model", "featurizer"):  # a member stores `vectors` only in these sections
            paths |= _collect_paths({"vectors": member[section].get("vectors", {})})
        keys = {override: override.partition("=")[0] for override in str(member_spec).split()}
        arguments = (
            _format_override(key, paths[key]) if key in paths else override
            for override, key in keys.items()
        )
        member_specs.append(" ".join(arguments))
    return member_specs


def format_command(row: Row) -> str:
    """Return the command. It uses absolute paths, and the run's copies of plugins and configs."""
    run = row.first_run
    if run.is_imported:
        return ""
    # A path may have come from a YAML file, so all are written, except copies of `vectors.path`.
    explicit_overrides: dict[str, Any] = {
        key: resolve_data_path(path, run.directory)
        for key, path in _collect_paths(run.config).items()
    }
    shared_vectors_path = explicit_overrides.get("vectors.path")
    model = run.config["model"]
    if model.get("resolved") and _list_members(model) != model["members"]:
        explicit_overrides["model.members"] = _list_members(model)
    # Earlier versions accepted options that have no effect. `sentlab train` now rejects them.
    unused_overrides = find_unused_options(run.overrides, run.config)
    arguments = []
    for override in redirect_to_snapshot(run.overrides, run.directory):
        key = override.partition("=")[0]
        if key.lstrip("+") in explicit_overrides:
            arguments.append(_format_override(key, explicit_overrides.pop(key.lstrip("+"))))
        elif key not in ("seed", "search") and override not in unused_overrides:
            arguments.append(override)
    for key, value in explicit_overrides.items():
        if ".vectors." not in key or value != shared_vectors_path:
            arguments.append(_format_override(key, value))
    if run.is_trial and (run.directory / SNAPSHOT_DIRECTORY_NAME).is_dir():
        arguments.append("search=null")  # the user's config files may select a search
    seeds = ",".join(str(run.config["seed"]) for run in row.runs)
    options = [*get_copied_plugin_options(run.directory), *["-m"] * (len(row.runs) > 1)]
    return shlex.join(["sentlab", "train", *options, *arguments, f"seed={seeds}"])
