"""Choose the ranges of `search=auto` from the names and values of a model's options."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from importlib.resources import files
from typing import TYPE_CHECKING, Any, NamedTuple

import yaml
from omegaconf import DictConfig, OmegaConf

from ..errors import SentlabError
from ..utils.nested import flatten_config
from .composing import drop_unused_bag_options
from .overrides import get_override_keys
from .size_overrides import select_for_size
from .unused_options import explain_unused_key, is_trained_in_epochs

if TYPE_CHECKING:
    from optuna import Trial


class Interval(NamedTuple):
    low: float
    high: float
    log: bool


Range = Interval | list[int]


def _apply_range_rule(rule: dict[str, list[Any]], default: Any) -> Range | None:
    """Apply a rule of search_ranges.yaml to an option's default, if the rule fits its type."""
    values = default if isinstance(default, list) else [default]
    if not values or not all(type(value) in (int, float) for value in values):
        return None
    if "between" in rule:
        low, high = rule["between"]
        return None if values is default else Interval(low, max(high, default), log=False)
    if "times" in rule:
        low, high = rule["times"]
        return (
            Interval(low * min(values), high * max(values), log=True) if min(values) > 0 else None
        )
    if type(default) is not int:
        return None
    if "multiples" in rule:
        return sorted({max(1, round(factor * default)) for factor in rule["multiples"]})
    return sorted({default, *rule["among"]})


def iter_default_ranges(settings: dict[str, Any]) -> Iterator[tuple[str, Range]]:
    """Yield each option that matches a range rule, with its range."""
    rules = yaml.safe_load(files("sentlab.configs").joinpath("search_ranges.yaml").read_bytes())
    model = settings["model"]["name"]
    has_schedule = model != "ensemble" and is_trained_in_epochs(model)
    for key, default in flatten_config(settings):
        if ".vectors." in key or (key.startswith("trainer.") and not has_schedule):
            continue
        rule = next((rule for pattern, rule in rules.items() if fnmatchcase(key, pattern)), None)
        if rule and (search_range := _apply_range_rule(rule, default)):
            yield key, search_range


def suggest_parameters(config: DictConfig, trial: Trial) -> None:
    """Sample the hyperparameters of `trial`. Hydra's Optuna sweeper calls this."""
    if swept_keys := sorted(
        {"model", "featurizer", "data", "experiment", "seed"} & set(trial.params)
    ):
        raise SentlabError(
            f"search=auto tunes one model on one dataset, but {swept_keys[0]} has several values. "
            "Run a search for each."
        )
    if trial.number == 0:
        return  # trial 0 uses the defaults, so the best score is at least theirs
    sections = ("model", "featurizer", "trainer")
    settings: Any = {name: OmegaConf.to_container(config[name], resolve=True) for name in sections}
    settings = select_for_size(settings, is_large=False)
    drop_unused_bag_options(settings["featurizer"], set())
    provided_keys = get_override_keys([*trial.params, *trial.user_attrs])
    are_settings_fixed = not trial.params  # otherwise a swept option may enable another
    for key, values in iter_default_ranges(settings):
        if key in provided_keys or (are_settings_fixed and explain_unused_key(key, settings)):
            continue
        if isinstance(values, Interval):
            trial.suggest_float(key, values.low, values.high, log=values.log)
        else:
            trial.suggest_categorical(key, values)
