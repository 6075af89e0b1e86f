"""Compose a config from overrides, and resolve it into plain values."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf

from ..errors import SentlabError
from ..features.base import FEATURIZERS
from ..settings import to_list
from ..utils.nested import flatten_config
from .helper_keys import check_helper_keys, is_helper_key, list_shared_options
from .loading import SEARCH_PATH_KEY, load_config
from .override_errors import HYDRA_ERRORS, translate_hydra_error
from .overrides import diff_overrides, format_hydra_value, get_key, get_override_keys
from .size_overrides import make_size_pair, merge_size_pairs, select_for_size, split_size_pairs
from .unused_options import reject_command_options, reject_unused_options

# Ensemble members inherit these sections.
_INHERITED_SECTIONS = ("seed", "data", "tokenizer", "vectors", "trainer")


def compose_config(overrides: Sequence[str], user_overrides: Sequence[str] = ()) -> dict[str, Any]:
    """Compose `overrides` into a resolved run config.

    Raise `SentlabError` if any of `user_overrides`, the user's subset, has no effect.
    """
    try:
        config, choices = load_config(overrides)
        values = resolve_config(config, Path.cwd(), overrides, choices["data"])
    except HYDRA_ERRORS as error:
        raise translate_hydra_error(error, overrides) from error
    if user_overrides:
        reject_command_options(user_overrides)
        reject_unused_options(user_overrides, values, format_interpolations(config))
    return values


def format_interpolations(config: DictConfig) -> str:
    """Return the unresolved values of `config` that contain interpolations, as one string."""
    return " ".join(text for text in map(str, _flatten_unresolved(config).values()) if "${" in text)


def resolve_config(
    config: DictConfig, base_directory: Path, user_overrides: Sequence[str], dataset: str
) -> dict[str, Any]:
    """Return plain values, with paths made absolute so that the run resumes from anywhere."""
    values = _resolve_values(config, base_directory, user_overrides, dataset)
    for key in check_helper_keys(values, format_interpolations(config)):
        del values[key]  # its value is now in the options that interpolate it
    return split_size_pairs(values)


def _restore_deleted_options(config: DictConfig, user_overrides: Sequence[str]) -> set[str]:
    """Set to null, and return, the options that `~key` deleted although every run has them."""
    deleted_keys = {
        get_key(override) for override in user_overrides if override.startswith("~")
    } & list_shared_options()
    for key in sorted(deleted_keys):
        if OmegaConf.select(config, key, default=None) is None:  # unless `+key` re-added it
            OmegaConf.update(config, key, None, force_add=True)
    return deleted_keys


def _resolve_values(
    config: DictConfig, base_directory: Path, user_overrides: Sequence[str], dataset: str
) -> dict[str, Any]:
    deleted_keys = _restore_deleted_options(config, user_overrides)
    values: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    model = values["model"]
    drop_unused_bag_options(values["featurizer"], get_override_keys(user_overrides))
    _make_paths_absolute(values, base_directory)
    if values["auto"]:
        _resolve_auto_encoders(values, base_directory)
    if model["name"] == "ensemble" and isinstance(model["members"], list):
        base_overrides = [
            override
            for override in user_overrides
            if get_key(override) in ("--config-dir", SEARCH_PATH_KEY)
        ]
        base_overrides.append(f"data={dataset}")
        defaults = _flatten_unresolved(load_config([*base_overrides, "model=ensemble"])[0])
        changed_keys = get_override_keys(user_overrides) | deleted_keys
        shared_options = {
            key: value
            for key, value in _flatten_unresolved(config).items()
            if is_helper_key(key)
            or (
                key.split(".")[0] in _INHERITED_SECTIONS
                and (key in changed_keys or value != defaults.get(key))
            )
        }
        compose_member = cache(
            partial(
                _compose_member,
                shared_options=shared_options,
                base_directory=base_directory,
                base_overrides=base_overrides,
            )
        )
        specs_by_size = [_list_member_specs(values, is_large) for is_large in (False, True)]
        model["members"] = make_size_pair(*specs_by_size)
        model["resolved"] = make_size_pair(
            *(list(map(compose_member, specs)) for specs in specs_by_size)
        )
    return values


def _list_member_specs(values: dict[str, Any], is_large: bool) -> list[str]:
    """List an ensemble's members, then those whose encoders `experiment=auto` will choose."""
    specs = to_list(select_for_size(values["model"]["members"], is_large))
    auto_specs = to_list(values["auto"].get("members", [])) if values["auto"] else []
    return list(map(str, specs + [spec for spec in auto_specs if spec not in specs]))


def _resolve_auto_encoders(values: dict[str, Any], base_directory: Path) -> None:
    """Make the paths of `experiment=auto`'s local encoder directories absolute."""

    def resolve_names(names: object) -> object:
        if isinstance(names, dict):
            return {
                language: resolve_names(nested_names) for language, nested_names in names.items()
            }
        return (
            list(map(resolve_names, names))
            if isinstance(names, list)
            else _resolve_encoder_name(names, base_directory)
        )

    auto, model = values["auto"], values["model"]
    if model["name"] != "ensemble" or not isinstance(auto, dict):
        raise SentlabError(
            "experiment=auto chooses the models itself. Leave out model= and auto=, or the "
            "experiment. To replace only its own models, set model.members."
        )
    for encoder_role in auto.keys() & {"frozen", "fine_tuned"}:
        auto[encoder_role] = resolve_names(auto[encoder_role])


def _resolve_encoder_name(name: object, base_directory: Path) -> object:
    """Make `name` absolute if it is a directory; otherwise it is a Hugging Face id."""
    path = base_directory / Path(str(name)).expanduser()
    return str(path) if name not in ("", "auto") and path.is_dir() else name


def _make_paths_absolute(values: dict[str, Any], base_directory: Path) -> None:
    components = (values, values["model"], values["featurizer"])
    for section in (
        values["data"],
        *components,
        *(component.get("vectors", {}) for component in components),
    ):
        for key, value in section.items():
            if not value or isinstance(value, dict | list | bool):
                continue
            is_run = section is values and key in ("teacher", "init")
            if is_run or key.endswith("path"):
                section[key] = str(base_directory / Path(str(value)).expanduser())
            elif key == "encoder":
                section[key] = _resolve_encoder_name(value, base_directory)


def drop_unused_bag_options(featurizer: dict[str, Any], override_keys: set[str]) -> None:
    """Remove bag-of-words options that a model config set but `featurizer` does not support."""
    supported_options = FEATURIZERS[featurizer["name"]].Settings.model_fields
    for option in set(featurizer) - set(supported_options):
        is_bag_option = option in FEATURIZERS["tfidf"].Settings.model_fields
        if is_bag_option and f"featurizer.{option}" not in override_keys:
            del featurizer[option]


def _flatten_unresolved(config: DictConfig) -> dict[str, Any]:
    return dict(flatten_config(cast(dict[str, Any], OmegaConf.to_container(config))))


def _compose_member(
    spec: str,
    shared_options: Mapping[str, Any],
    base_directory: Path,
    base_overrides: Sequence[str],
) -> dict[str, Any]:
    """Compose a member from its model's defaults, then `shared_options`, then `spec`."""
    name, *member_overrides = spec.split() or [""]
    override_keys = get_override_keys(member_overrides)
    allowed_prefixes = (
        "model.",
        "featurizer",
        "trainer.",
        "tokenizer.",
        "vectors.",
        "seed",
        "data.phrases",
    )
    if (
        name == "ensemble"
        or "=" in name
        or not all(key.startswith(allowed_prefixes) for key in override_keys)
    ):
        raise SentlabError(
            f"model.members cannot hold {spec!r}. A member is a model other than ensemble, then "
            "any model, featurizer, trainer, tokenizer, vectors, seed or data.phrases overrides."
        )
    overrides = [*base_overrides, f"model={name}", *member_overrides]
    try:
        config, choices = load_config(overrides)
    except HYDRA_ERRORS as error:
        raise translate_hydra_error(error, overrides) from error
    for key, value in shared_options.items():
        if key not in override_keys and f"~{key}" not in override_keys:
            OmegaConf.update(config, key, value, force_add=True)
    values = _resolve_values(config, base_directory, member_overrides, choices["data"])
    member = {key: values[key] for key in ("featurizer", "model", "trainer", "seed")}
    return member | {"phrases": values["data"]["phrases"]}


def convert_to_overrides(config: Mapping[str, Any]) -> list[str]:
    """Convert nested `config` to overrides. A group is a name, or a section with a name key."""
    remaining_config = merge_size_pairs(config)
    overrides = []
    for group in ("experiment", "model", "featurizer", "data", "protocol"):
        if isinstance(remaining_config.get(group), str):
            overrides.append(f"{group}={remaining_config.pop(group)}")
        elif "name" in remaining_config.get(group, ()):
            overrides.append(f"{group}={remaining_config[group]['name']}")
    if "if_large" in config:  # a run's config; in any other, an unknown key is an error
        overrides += [
            f"+{key}={format_hydra_value(remaining_config.pop(key))}"
            for key in filter(is_helper_key, config)
        ]
    # The shared sections go first, so that the values that interpolate them are not repeated.
    for key in ("seed", "data", "tokenizer", "vectors"):
        if key in remaining_config:
            overrides += diff_overrides(
                {key: remaining_config[key]}, merge_size_pairs(compose_config(overrides))
            )
    return [
        *overrides,
        *diff_overrides(remaining_config, merge_size_pairs(compose_config(overrides))),
    ]
