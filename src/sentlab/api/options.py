"""Convert an estimator's parameters to `RunSettings`, caching the config composition."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from ..config.composing import compose_config
from ..config.overrides import format_hydra_value
from ..errors import SentlabError, format_names
from ..plugins import collect_plugin_files
from ..runs.settings import RunSettings
from ..utils.atomic import compute_checksum

_CONFIG_GROUPS = ("experiment", "model", "featurizer", "protocol")
_DATA_OPTIONS = ("data.language", "data.order")  # the others configure file reading


def _convert_to_builtin(value: object) -> object:
    """Convert NumPy scalars and arrays, which are common in parameter grids, to built-in types."""
    if isinstance(value, list | tuple):
        return list(map(_convert_to_builtin, value))
    return value.tolist() if hasattr(value, "tolist") else value


def _format_overrides(parameters: Mapping[str, object]) -> tuple[str, ...]:
    """Format parameters such as `model__c=1` as overrides."""
    overrides = []
    for name, value in parameters.items():
        key = name.replace("__", ".")
        if key.partition(".")[0] == "data" and key not in _DATA_OPTIONS:
            raise SentlabError(
                f"A Classifier trains on the arguments of fit, so it has no option {name}. "
                f"The supported data options are {format_names(_DATA_OPTIONS)}."
            )
        if key not in _CONFIG_GROUPS:
            overrides.append(f"{key}={format_hydra_value(_convert_to_builtin(value))}")
        elif isinstance(value, str):
            overrides.append(f"{key}={value}")
        elif value is not None:
            raise SentlabError(
                f'{name} takes a name, as in model="svm", but got {value!r}. '
                "Set its options as in model__c=1."
            )
    return tuple(overrides)


@lru_cache(maxsize=256)
def _compose_settings(
    overrides: tuple[str, ...], working_directory: Path, plugin_checksum: str
) -> RunSettings:
    """Compose the settings. `working_directory` and `plugin_checksum` are only cache keys."""
    config = compose_config(["data=file", *overrides], user_overrides=overrides)
    return RunSettings.from_config(config)


def build_settings(parameters: Mapping[str, object]) -> RunSettings:
    """Return the settings. `heuristics.keep_rare_words` is on unless a `min_count` is set."""
    overrides = _format_overrides(parameters)
    if not any("min_count=" in override for override in overrides):
        overrides = ("heuristics.keep_rare_words=true", *overrides)
    return _compose_settings(
        overrides, Path.cwd(), compute_checksum(collect_plugin_files().values())
    )
