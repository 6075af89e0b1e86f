"""Load the YAML files with Hydra: sentlab's, the plugins' and those that the user locates.

A list of overrides may also hold `--config-path=`, `--config-dir=` and `--config-name=`.
"""

import re
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import hydra
from omegaconf import DictConfig, open_dict

from ..errors import SentlabError
from ..plugins import find_config_directories
from .isolation import isolate_hydra_state
from .overrides import format_hydra_value, get_key, get_last_value, parse_override, quote_if_needed

CONFIG_SOURCE = "pkg://sentlab.configs"
PRIMARY_CONFIG_NAME = "config"
SOURCE_FLAGS = ("--config-path", "--config-dir", "--config-name")
SEARCH_PATH_KEY = "hydra.searchpath"
_REQUIRED_GROUPS = ("data", "model", "featurizer", "protocol")


def locate_source(source: str) -> Path:
    """Return the directory of a `pkg://` or `file://` URL, or of a plain path."""
    if source.startswith("pkg://"):
        return Path(str(files(source.removeprefix("pkg://").replace("/", "."))))
    return Path(source.removeprefix("file://"))


def select_source_arguments(overrides: Sequence[str]) -> list[str]:
    """Return the arguments that locate YAML files rather than set an option."""
    return [
        override for override in overrides if get_key(override) in (*SOURCE_FLAGS, SEARCH_PATH_KEY)
    ]


def _list_config_directories(overrides: Sequence[str]) -> list[Path]:
    primary = locate_source(get_last_value(overrides, "--config-path") or CONFIG_SOURCE)
    extra_directory = get_last_value(overrides, "--config-dir")
    return [
        primary,
        *find_config_directories(),
        *([Path(extra_directory)] if extra_directory else []),
    ]


def list_config_groups(overrides: Sequence[str] = ()) -> dict[str, dict[str, Path]]:
    """List each group's choices with their files, the plugins' and `--config-dir`'s included."""
    groups: dict[str, dict[str, Path]] = {}
    for directory in _list_config_directories(overrides):
        for file in sorted(directory.glob("*/*.yaml")):
            groups.setdefault(file.parent.name, {})[file.stem] = file
    return groups


def _check_unambiguous(overrides: Sequence[str]) -> None:
    """Reject a name that two different files have, since Hydra would silently take the first."""
    directories = _list_config_directories(overrides)
    if len(directories) == 1:
        return
    groups = list_config_groups(overrides)
    labels = {
        f"{group}/{name}.yaml": f"{group}={name}"
        for group, _, choices in (override.partition("=") for override in overrides)
        if group in groups
        for name in re.findall(r"[\w-]{1,100}", choices)
    }
    if get_last_value(overrides, "--config-dir"):
        name = get_last_value(overrides, "--config-name") or PRIMARY_CONFIG_NAME
        labels[f"{name}.yaml"] = f"--config-name={name}"
    for relative_path, label in labels.items():
        candidates = filter(Path.is_file, (directory / relative_path for directory in directories))
        files_by_content = {file.read_bytes(): file for file in candidates}
        if len(files_by_content) > 1:
            first, *_, last = files_by_content.values()
            raise SentlabError(f"{label} could mean {first} or {last}. Rename the second file.")


def strip_group_prefix(override: str) -> str:
    """Accept `+experiment=NAME`, as apps require whose defaults list lacks that group."""
    return override.lstrip("+") if get_key(override) in ("experiment", "search") else override


def _normalize_choice(override: str) -> str:
    """Rewrite a null choice from a group, which Hydra's command line does not take."""
    key, value = get_key(override), override.partition("=")[2]
    is_removed = override.startswith("~") or value == "null"
    if key == "experiment":  # the names of the files under `special/` interpolate it
        override = (
            "experiment=none" if is_removed else re.sub(r"(?<=[=,(])null\b", "none", override)
        )
    if key == "search" and is_removed:
        return "~search"
    if key in _REQUIRED_GROUPS and is_removed:
        raise SentlabError(f"{override} is not valid: every run needs a {key}. --help lists them.")
    if key in (*_REQUIRED_GROUPS, "experiment", "search") and re.fullmatch(
        r"[\d.]+|true|false", value
    ):
        return f"{key}='{value}'"  # Hydra then reports a missing file, not a wrong type
    return override


def prepare_hydra_arguments(overrides: Sequence[str]) -> list[str]:
    """Quote the overrides where necessary, and add the plugins' configs to the search path."""
    _check_unambiguous(overrides)
    arguments = [
        quote_if_needed(_normalize_choice(strip_group_prefix(override))) for override in overrides
    ]
    if search_path := [f"file://{directory}" for directory in find_config_directories()]:
        if user_search_path := get_last_value(arguments, SEARCH_PATH_KEY):
            search_path += parse_override(f"{SEARCH_PATH_KEY}={user_search_path}").value()  # type: ignore[arg-type]
        arguments = [override for override in arguments if get_key(override) != SEARCH_PATH_KEY]
        arguments.append(f"{SEARCH_PATH_KEY}={format_hydra_value(search_path)}")
    return arguments


def load_full_config(overrides: Sequence[str]) -> DictConfig:
    """Return the config with its `hydra` section."""
    arguments = [
        override
        for override in prepare_hydra_arguments(overrides)
        if get_key(override) not in SOURCE_FLAGS
    ]
    primary = get_last_value(overrides, "--config-path") or CONFIG_SOURCE
    sources = filter(None, (primary, get_last_value(overrides, "--config-dir")))
    search_path = [path if "://" in path else f"file://{Path(path).absolute()}" for path in sources]
    name = get_last_value(overrides, "--config-name") or PRIMARY_CONFIG_NAME
    with isolate_hydra_state(), hydra.initialize_config_search_path(search_path):
        return hydra.compose(name, arguments, return_hydra_config=True)


def load_config(overrides: Sequence[str]) -> tuple[DictConfig, dict[str, str]]:
    """Return the config, and the choice from each group."""
    config = load_full_config(overrides)
    choices = dict(config.hydra.runtime.choices)
    with open_dict(config):
        del config["hydra"]
    return config, choices
