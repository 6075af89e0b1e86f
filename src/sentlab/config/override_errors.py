"""Translate a Hydra exception into a message that names the invalid override."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, cast

import yaml
from hydra.errors import HydraException, MissingConfigException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ..errors import SentlabError, format_suggestion
from ..features.base import FEATURIZERS
from ..utils.nested import flatten_config
from .loading import list_config_groups, load_config, select_source_arguments
from .overrides import expand_sweep, get_key, get_last_value, parse_override

HYDRA_ERRORS = (HydraException, OmegaConfBaseException)
_EXTRAS = ("optuna", "joblib", "submitit", "ray")


def _summarize_error(error: Exception) -> str:
    return str(error).strip().splitlines()[0].rstrip(".")


def _list_options_of_all_choices(overrides: Sequence[str]) -> Iterator[str]:
    yield from (f"featurizer.{option}" for option in FEATURIZERS["tfidf"].Settings.model_fields)
    for group, choices in list_config_groups(overrides).items():
        yield group
        for file in choices.values():
            text = file.read_text("utf-8")
            prefix = "" if "@package _global_" in text else f"{group}."
            with suppress(yaml.YAMLError):  # Hydra reports it if that file is chosen
                if isinstance(content := yaml.safe_load(text), dict):
                    yield from (key for key, _ in flatten_config(content, prefix))


def _describe_syntax_error(argument: str, is_sweep: bool) -> str | None:
    if "=" not in argument and not argument.startswith("~"):
        return f"Cannot understand {argument!r}. Write options as key=value, such as data=imdb."
    try:
        override = parse_override(argument)
    except HydraException:
        return f"Cannot parse {argument!r}. Close any brackets, and quote special characters."
    if override.is_sweep_override() and not is_sweep:
        return f"{argument} has several values. To run each in turn, add -m."
    return None


def _describe_failing_override(
    arguments: Sequence[str], base_overrides: Sequence[str]
) -> str | None:
    """Apply `arguments` to `base_overrides` one by one, and describe the first that fails."""
    config = cast(Any, OmegaConf.to_container(load_config(base_overrides)[0]))
    existing_keys = [key for key, _ in flatten_config(config)]
    for argument_count, argument in enumerate(arguments, 1):
        try:
            load_config([*base_overrides, *arguments[:argument_count]])
        except HYDRA_ERRORS as error:
            key = get_key(argument)
            exists = any(f"{option}.".startswith(f"{key}.") for option in existing_keys)
            if exists and argument.startswith("+"):
                return f"{argument} adds an option that exists. Write {argument.lstrip('+')}."
            if exists or key.startswith("hydra") or argument.startswith("+"):
                return f"{argument} is not valid: {_summarize_error(error)}."
            known_keys = {*existing_keys, *_list_options_of_all_choices(base_overrides)}
            section = key.partition(".")[0]
            if key in known_keys and config.get(section) is None:
                return f"{key} does not apply, because the chosen experiment leaves {section} null."
            if key in known_keys:
                return f"The chosen {section} has no option {key}. --help lists those it has."
            suggestion = format_suggestion(key, known_keys)
            return f"There is no option {key}.{suggestion} --help lists them all."
    return None


def _describe_overrides_error(overrides: Sequence[str], is_sweep: bool) -> str | None:
    sources = select_source_arguments(overrides)
    arguments = [argument for argument in overrides if argument not in sources]
    for argument in arguments:
        if message := _describe_syntax_error(argument, is_sweep):
            return message
    groups = list_config_groups(overrides)

    def is_choice(argument: str) -> bool:
        return not argument.startswith("+") and (
            get_key(argument) in groups or "/" in get_key(argument)
        )

    values = next(
        expand_sweep([argument for argument in arguments if not is_choice(argument)], groups)
    )
    for choices in expand_sweep(list(filter(is_choice, arguments)), groups):
        try:
            load_config([*sources, *choices, *values])
        except HYDRA_ERRORS:
            return _describe_failing_override(values, [*sources, *choices])
    return None


def _describe_missing_file(error: MissingConfigException, overrides: Sequence[str]) -> str | None:
    group, _, name = str(error.missing_cfg_file).rpartition("/")
    if error.missing_cfg_file == get_last_value(overrides, "--config-name"):
        return f"--config-name {name}: there is no {name}.yaml. Add --config-dir DIRECTORY."
    if error.options is None:
        return None
    extra = name.partition("_")[0]
    if group in ("hydra/sweeper", "hydra/launcher") and extra in _EXTRAS:
        return f'{group}={name} requires an extra: pip install ".[{extra}]"'
    hint = format_suggestion(name, error.options)
    return f"There is no {group}={name}.{hint} Choose from: {', '.join(error.options)}."


def translate_hydra_error(
    error: Exception, overrides: Sequence[str], is_sweep: bool = False
) -> SentlabError:
    """Return the error to show in place of one of `HYDRA_ERRORS`."""
    summary = _summarize_error(error)
    message = None
    if isinstance(error, MissingConfigException):
        message = _describe_missing_file(error, overrides)
    elif summary.startswith("hydra.mode changed"):
        message = "A chosen YAML file sets hydra.mode=MULTIRUN, as a search does. Add -m."
    elif "execution whitelist" in summary:
        message = f"{summary}. Name its module with --plugin."
    elif summary.startswith("Error resolving interpolation '${experiment}"):
        message = "A defaults list has `experiment: null`. Write `experiment: none`."
    elif "INTERVAL_SWEEP" in summary:
        message = "Only a search draws from an interval(). Add search=auto, or list the values."
    with suppress(*HYDRA_ERRORS):
        message = message or _describe_overrides_error(overrides, is_sweep)
    if message is None:  # an interpolation fails only when it is resolved
        arguments = [
            argument
            for argument in overrides
            if any(name in summary for name in re.findall(r"\$\{([\w.]+)", argument))
        ]
        prefix = f"{arguments[-1]} is not valid: " if arguments else ""
        message = f"{prefix}{summary}. Check the options; --help shows their form."
    return SentlabError(message)
