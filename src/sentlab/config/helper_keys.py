"""Distinguish sentlab's top-level options from user-defined keys, such as `+note=hello`."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from functools import cache

import yaml

from ..errors import SentlabError
from ..utils.nested import flatten_config
from .loading import CONFIG_SOURCE, PRIMARY_CONFIG_NAME, locate_source

_GROUPS = ("model", "featurizer", "protocol", "experiment", "search")
_SECTION_SIMILARITY = 0.7  # difflib's ratio; "nmae" has 0.75 with "name", and "note" 0.5
_OPTION_SIMILARITY = 0.85  # higher, since there are many more candidates


@cache
def list_shared_options() -> frozenset[str]:
    """List the dotted keys that every run has, for any choice of config groups."""
    text = (locate_source(CONFIG_SOURCE) / f"{PRIMARY_CONFIG_NAME}.yaml").read_bytes()
    values = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    del values["defaults"], values["hydra"]
    return frozenset(key for key, _ in flatten_config(values))


@cache
def _list_top_level_keys() -> frozenset[str]:
    sections = (key.partition(".")[0] for key in list_shared_options())
    return frozenset({*sections, *_GROUPS, "hydra", "if_large"})


def is_helper_key(key: str) -> bool:
    """Return whether the dotted `key` lies outside sentlab's sections."""
    return key.partition(".")[0] not in _list_top_level_keys()


def _find_similar_option(key: str, values: Mapping[str, object]) -> str | None:
    if sections := get_close_matches(key, _list_top_level_keys(), 1, _SECTION_SIMILARITY):
        return sections[0]
    # The trainer's come last, so that `epochs` means trainer.epochs and not vectors.epochs.
    options = sorted(dict(flatten_config(values)), key=lambda option: option.startswith("trainer."))
    options_by_name = {option.split(".")[1]: option for option in options if _is_in_section(option)}
    names = get_close_matches(key, options_by_name, 1, _OPTION_SIMILARITY)
    if isinstance(section := values[key], Mapping):  # an option under a wrong section's name
        names += [name for name in section if name in options_by_name and name != "name"]
    return options_by_name[names[0]] if names else None


def _is_in_section(option: str) -> bool:
    return option.count(".") == 1 and not is_helper_key(option)


def check_helper_keys(values: Mapping[str, object], interpolations: str) -> list[str]:
    """Return the helper keys that `interpolations` reads. Reject others that resemble an option."""
    interpolated_keys = []
    for key in filter(is_helper_key, values):
        if re.search(rf"\$\{{[^}}]*?(?<![\w.])\.*{re.escape(key)}\b", interpolations):
            interpolated_keys.append(key)
        elif option := _find_similar_option(key, values):
            raise SentlabError(
                f"There is no option {key}, and nothing interpolates ${{{key}}}. Did you mean "
                f"{option}? For a key of your own, choose a name that resembles no option."
            )
    return interpolated_keys
