"""Read and write overrides in the grammar of Hydra's command line."""

import json
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, IntervalSweep, Override, Quote, QuotedString
from hydra.errors import HydraException


def quote_literal(text: str) -> str:
    return QuotedString(text.replace("${", "\\${"), Quote.single).with_quotes()


def _can_parse(override: str) -> bool:
    try:
        OverridesParser.create().parse_override(override)
    except HydraException:
        return False
    return True


def quote_if_needed(argument: str) -> str:
    """Quote common values that Hydra cannot parse, such as `评论.csv` and `reviews (1).csv`."""
    key, separator, value = argument.partition("=")
    is_name = re.fullmatch(r"\+*(data\.\w+|hydra\.\w+\.dir|\w+\.path|teacher|init|name)", key)
    if not (separator and is_name) or value.startswith(("{", "[")):
        return argument
    if _can_parse(argument) and not value.startswith("\\\\"):  # Hydra unescapes a UNC prefix
        return argument
    if key == "name":  # it may interpolate, as in Ours (${model.pooling})
        return f"name={QuotedString(value, Quote.single).with_quotes()}"
    return f"{key}={quote_literal(value)}"


def parse_override(argument: str) -> Override:
    return OverridesParser.create().parse_overrides([quote_if_needed(argument)])[0]


def get_key(argument: str) -> str:
    return argument.partition("=")[0].lstrip("+~")


def get_last_value(overrides: Sequence[str], key: str) -> str | None:
    """Return the text that the last override of `key` assigns, if there is one."""
    values = [argument.partition("=")[2] for argument in overrides if get_key(argument) == key]
    return values[-1] if values else None


def _list_sweep_values(argument: str, groups: Mapping[str, Collection[str]]) -> list[str]:
    if argument.startswith("-") or not (override := parse_override(argument)).is_sweep_override():
        return [argument]
    match sweep := override.value():
        case Glob():
            values = sweep.filter(list(groups.get(override.key_or_group, ())))
        case IntervalSweep():
            values = [str(sweep.start)]
        case _:
            values = list(override.sweep_string_iterator())
    if len(values) > 2 and all(re.fullmatch(r"[-\d.][\d.e+-]*", value) for value in values):
        values = [min(values, key=float), max(values, key=float)]
    return [f"{argument.partition('=')[0]}={value}" for value in values]


def expand_sweep(
    overrides: Sequence[str], groups: Mapping[str, Collection[str]]
) -> Iterator[list[str]]:
    """Yield the overrides of a sweep's jobs. A numeric series yields only its bounds."""
    return map(list, product(*(_list_sweep_values(argument, groups) for argument in overrides)))


def get_override_keys(overrides: Sequence[str]) -> set[str]:
    return {argument.partition("=")[0].lstrip("+") for argument in overrides}


def format_hydra_value(value: object) -> str:
    if isinstance(value, Mapping):
        items = (f"{key}:{format_hydra_value(nested_value)}" for key, nested_value in value.items())
        return f"{{{','.join(items)}}}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(format_hydra_value, value))}]"
    return (
        quote_literal(os.fspath(value))
        if isinstance(value, str | os.PathLike)
        else json.dumps(value)
    )


def diff_overrides(
    target: Mapping[str, Any], base: Mapping[str, Any], prefix: str = ""
) -> Iterator[str]:
    """Yield the overrides that turn `base` into `target`."""
    for key, value in target.items():
        if key == "resolved":  # derived from model.members
            continue
        if isinstance(value, Mapping) and isinstance(base.get(key), Mapping):
            yield from diff_overrides(value, base[key], f"{prefix}{key}.")
        elif key not in base or value != base[key]:
            yield f"{prefix}{key}={format_hydra_value(value)}"
