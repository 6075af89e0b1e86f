"""Options with a default value and a second value for large datasets.

A YAML file writes both, as in `epochs: [30, if_large: 2]`, so that any override replaces
both. A run's config has the plain values, and under `if_large` the sections that would differ.
"""

from collections.abc import Mapping
from typing import Any


def make_size_pair(default: object, large: object) -> object:
    return default if default == large else [default, {"if_large": large}]


def select_for_size(value: Any, is_large: bool) -> Any:
    """Replace each size pair in `value` by the value that `is_large` selects."""
    match value:
        case [default, {"if_large": large}]:
            return select_for_size(large if is_large else default, is_large)
        case list():
            return [select_for_size(item, is_large) for item in value]
        case Mapping():
            return {
                key: select_for_size(nested_value, is_large) for key, nested_value in value.items()
            }
    return value


def split_size_pairs(values: Mapping[str, Any]) -> dict[str, Any]:
    """Convert `values` with size pairs into a run config with an `if_large` section."""
    default = select_for_size(values, is_large=False)
    large = select_for_size(values, is_large=True)
    return default | {"if_large": {key: large[key] for key in large if large[key] != default[key]}}


def get_effective_config(config: Mapping[str, Any], is_large: bool) -> dict[str, Any]:
    """Return `config`, with its `if_large` sections applied if `is_large`."""
    default = {key: value for key, value in config.items() if key != "if_large"}
    return default | (config.get("if_large", {}) if is_large else {})


def merge_size_pairs(config: Mapping[str, Any]) -> dict[str, Any]:
    """Undo `split_size_pairs`."""

    def merge_values(default: Any, large: Any) -> Any:
        if isinstance(default, Mapping) and isinstance(large, Mapping):
            return {
                key: merge_values(value, large.get(key, value)) for key, value in default.items()
            }
        return make_size_pair(default, large)

    return merge_values(get_effective_config(config, False), get_effective_config(config, True))
