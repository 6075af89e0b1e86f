"""Snapshot the YAML files that `--config-dir` and related flags add to a run's config."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml

from ..plugins import find_config_directories
from ..settings import to_list
from .loading import (
    CONFIG_SOURCE,
    PRIMARY_CONFIG_NAME,
    load_full_config,
    locate_source,
    select_source_arguments,
)
from .overrides import get_key, get_last_value

SNAPSHOT_DIRECTORY_NAME = "user_configs"  # in a run's directory


def _list_included_names(name: str, content: bytes) -> Iterator[str]:
    """Yield the names in a file's defaults list, relative to the top of the search path."""
    values = yaml.safe_load(content)
    for entry in values.get("defaults", []) if isinstance(values, dict) else ():
        for group, choices in entry.items() if isinstance(entry, dict) else [("", entry)]:
            for choice in to_list(choices):
                # Without keywords such as `override`, and without `@package`.
                parts = (part.partition("@")[0] for part in (group.split(" ")[-1], str(choice)))
                path = posixpath.join(posixpath.dirname(name), *parts)
                yield posixpath.normpath(path).lstrip("/").removesuffix(".yaml")


def read_user_configs(overrides: Sequence[str]) -> dict[str, bytes]:
    """Return the user's files that these overrides compose, by their path in the search path.

    Other files are not read, since `--config-dir .` may contain unrelated files.
    """
    if not select_source_arguments(overrides):
        return {}
    config = load_full_config(overrides)
    runtime = config.hydra.runtime
    builtin_directories = [locate_source(CONFIG_SOURCE), *find_config_directories()]
    directories = [
        locate_source(f"{source.schema}://{source.path}")
        for source in runtime.config_sources
        if source.provider not in ("hydra", "schema")
    ]
    pending = [get_last_value(overrides, "--config-name") or PRIMARY_CONFIG_NAME]
    pending += [f"{group.partition('@')[0]}/{name}" for group, name in runtime.choices.items()]
    member_names = re.findall(r"[\w-]+", str(config.model.get("members", "")))
    pending += [
        f"{group}/{member_name}"
        for group in ("model", "featurizer")
        for member_name in member_names
    ]
    visited = set()
    contents = {}
    while pending:
        if (name := pending.pop()) in visited:
            continue
        visited.add(name)
        path = f"{name}.yaml"
        if directory := next((root for root in directories if (root / path).is_file()), None):
            content = (directory / path).read_bytes()
            pending += _list_included_names(name, content)
            if directory not in builtin_directories:
                contents[path] = content
    return contents


def redirect_to_snapshot(overrides: Sequence[str], run_directory: Path) -> list[str]:
    """Return `overrides` with the run's snapshot replacing the user's directories."""
    arguments = [
        override
        for override in overrides
        if get_key(override) == "--config-name"
        or override not in select_source_arguments(overrides)
    ]
    snapshot_directory = run_directory.absolute() / SNAPSHOT_DIRECTORY_NAME
    if not snapshot_directory.is_dir():
        return arguments
    flag = "--config-path" if get_last_value(overrides, "--config-path") else "--config-dir"
    return [f"{flag}={snapshot_directory}", *arguments]
