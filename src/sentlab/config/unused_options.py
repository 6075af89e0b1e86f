"""Find the overrides that a run accepts, but that no part of it reads.

Each rule returns the reason why a key has no effect, or None. Code that sentlab cannot inspect,
such as a plugin's custom training stages, is assumed to read every option.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import SentlabError
from ..models.learner import MODELS
from ..settings import to_list
from .loading import SEARCH_PATH_KEY
from .overrides import get_key, get_override_keys, parse_override
from .size_overrides import get_effective_config

type Config = Mapping[str, Any]

_TRAINER_OPTIONS_OF_ALL_MODELS = ("monitor", "calibrate", "class_weights", "max_class_weight")
_OPTIMIZERS_BY_OPTION = {
    **dict.fromkeys(("adam_beta1", "adam_beta2", "adam_epsilon", "sparse_adam"), ("adam", "adamw")),
    **dict.fromkeys(("rmsprop_alpha", "rmsprop_epsilon"), ("rmsprop",)),
    "momentum": ("sgd", "rmsprop"),
}
_PARENT_OPTIONS_BY_PREFIX = {"focal": "loss", "fgm": "method", "vat": "method"}
_VECTOR_TRAINING_OPTIONS = ("window", "negatives", "sample", "lr", "epochs")


def build_unused_error(override: str, reason: str) -> SentlabError:
    return SentlabError(f"{override} has no effect, because {reason}. Remove it.")


def is_trained_in_epochs(model_name: str) -> bool:
    """Return whether a model may read the trainer's schedule."""
    try:
        model_type = MODELS[model_name]
    except SentlabError:  # its plugin is not loaded
        return True
    has_custom_stages = not model_type.stages.__module__.startswith("sentlab.")
    return hasattr(model_type, "supervised") or has_custom_stages


def _describe_pipeline(config: Config) -> str:
    return f"model={config['model']['name']} with featurizer={config['featurizer']['name']}"


def _get_name(component: object) -> object:
    return component.get("name") if isinstance(component, Mapping) else component


def _check_trainer_option(option: str, config: Config) -> str | None:
    name, trainer = config["model"]["name"], config["trainer"]
    if option in _TRAINER_OPTIONS_OF_ALL_MODELS:
        return None
    if not is_trained_in_epochs(name):
        return f"model={name} does not train in epochs"
    optimizer = trainer.get("optimizer")
    supported_optimizers = _OPTIMIZERS_BY_OPTION.get(option)
    if (
        supported_optimizers
        and optimizer in ("adam", "adamw", "sgd", "rmsprop")
        and optimizer not in supported_optimizers
    ):
        return (
            f"it applies to {' and '.join(supported_optimizers)}, but trainer.optimizer={optimizer}"
        )
    if (
        supported_optimizers
        and option != "momentum"
        and _get_name(optimizer) not in supported_optimizers
    ):
        return f"trainer.optimizer={optimizer} takes its arguments in braces"
    prefix = option.partition("_")[0]
    if (parent_option := _PARENT_OPTIONS_BY_PREFIX.get(prefix)) and _get_name(
        trainer.get(parent_option)
    ) != prefix:
        return f"it applies only with trainer.{parent_option}={prefix}"
    scheduler = trainer.get("scheduler")
    is_custom = scheduler not in (None, "linear", "cosine")
    if (scheduler and option == "decay") or (is_custom and option in ("warmup", "decay_warmup")):
        return f"trainer.scheduler={scheduler} sets the learning rate"
    has_decay = trainer.get("decay") or scheduler
    if option == "decay_warmup" and (not has_decay or trainer["warmup"] is not None):
        return "it applies only with trainer.decay, and with trainer.warmup=null"
    if option == "patience_steps" and trainer.get("patience") is None:
        return "trainer.patience=null turns off early stopping"
    return None


def _check_vectors_option(option: str, config: Config) -> str | None:
    vectors = config["model"].get("vectors") or config["featurizer"].get("vectors")
    if not isinstance(vectors, Mapping):
        is_inherited = option == "seed" and "seed" in config["featurizer"]
        return None if is_inherited else f"{_describe_pipeline(config)} uses no word vectors"
    if vectors.get("path") and option in (*_VECTOR_TRAINING_OPTIONS, "source", "seed"):
        return "the word vectors are read from vectors.path"
    if vectors.get("source") in ("random", "zeros") and option in _VECTOR_TRAINING_OPTIONS:
        return f"vectors.source={vectors['source']} trains no word vectors"
    return None


def _check_tokenizer_option(option: str, config: Config) -> str | None:
    if "tokenizer" not in (*config["featurizer"], *config["model"]):
        return f"{_describe_pipeline(config)} does not use sentlab's tokenizer"
    if config["featurizer"]["name"] == "chars" and option not in ("kind", "lowercase"):
        return "featurizer=chars does not split texts into words"
    return None


def _check_featurizer_option(option: str, config: Config) -> str | None:
    featurizer = config["featurizer"]
    if option in ("keep", "keep_of") and featurizer.get("select", True) is None:
        return "featurizer.select is null"
    if option == "ending_weight" and featurizer.get("ending") == 0:
        return "featurizer.ending is 0"
    if option == "window" and featurizer.get("method") == "dbow":
        return "featurizer.method=dbow has no window; dm does"
    if option == "dim" and featurizer["name"] == "word2vec" and featurizer["vectors"]["path"]:
        return "the file at vectors.path sets the dimensions"
    return None


def _check_heuristics_option(option: str, config: Config) -> str | None:
    if option.startswith("small_set_"):
        return _check_trainer_option("sequence_lr_scale", config)
    if option.startswith("zero_vectors_"):
        return _check_vectors_option("source", config)
    if option == "subwords_from" and "subwords" not in config["featurizer"]:
        return f"featurizer={config['featurizer']['name']} has no option subwords"
    if option == "stacking_texts" and "stacking" not in config["model"]:
        return f"model={config['model']['name']} has no option stacking"
    return None


def _check_kernels(config: Config) -> str | None:
    if is_trained_in_epochs(config["model"]["name"]) or "encoder" in config["featurizer"]:
        return None
    return f"{_describe_pipeline(config)} has no PyTorch layers"


def explain_unused_key(key: str, config: Config) -> str | None:
    """Apply the rules to one featurizer, model and trainer: a run's or an ensemble member's."""
    match key.split("."):
        case ["trainer", option, *_]:
            return _check_trainer_option(option, config)
        case ["vectors", option] | ["model" | "featurizer", "vectors", option]:
            return _check_vectors_option(option, config)
        case ["tokenizer", option] | ["featurizer", "tokenizer", option]:
            return _check_tokenizer_option(option, config)
        case ["featurizer", option]:
            return _check_featurizer_option(option, config)
        case ["heuristics", option]:
            return _check_heuristics_option(option, config)
        case ["kernels"]:
            return _check_kernels(config)
    return None


def _check_ensemble_key(key: str, config: Config) -> str | None:
    if key in ("tokenizer.language", *(f"trainer.{n}" for n in _TRAINER_OPTIONS_OF_ALL_MODELS)):
        return None  # the ensemble reads these itself
    if key.partition(".")[0] not in ("trainer", "vectors", "tokenizer", "heuristics", "kernels"):
        return None
    model = config["model"]
    for spec, member in zip(to_list(model["members"]), model["resolved"], strict=True):
        if key not in get_override_keys(str(spec).split()) and not explain_unused_key(key, member):
            return None
    return "each member of the ensemble either does not use it or sets its own"


def _check_run_key(key: str, config: Config) -> str | None:
    protocol, rounds = config["protocol"], config["self_training"]["rounds"]
    match key.split("."):
        case ["distillation", *_] if not config["teacher"]:
            return "there is no teacher=RUN"
        case ["drop_seen_tests"] if not (config["teacher"] or config["init"]):
            return "there is no teacher=RUN or init=RUN"
        case ["self_training", "share"] if not rounds:
            return "self_training.rounds is 0"
        case ["self_training", _] if rounds and config["teacher"]:
            return "the teacher labels the unlabelled texts"
        case ["protocol", "rest_unlabeled"] if not protocol.get("labels"):
            return "protocol.labels is null"
        case ["protocol", "test" | "validation" as split] if protocol["name"] == "holdout":
            return f"data.{split}_path is that split" if config["data"][f"{split}_path"] else None
    if config["model"].get("resolved"):
        return _check_ensemble_key(key, config)
    return explain_unused_key(key, config)


def _expand_section(override: str) -> list[str]:
    """Write an override of a section, such as `trainer={lr:5}`, as one for each of its keys."""
    key, _, text = override.partition("=")
    is_section = key.isidentifier() and text.startswith("{")
    if is_section and isinstance(values := parse_override(override).value(), dict):
        return [f"{key}.{name}={value}" for name, value in values.items()]
    return [override]


def find_unused_options(
    overrides: Sequence[str], config: Config, interpolations: str = ""
) -> dict[str, str]:
    """Map each override that has no effect on the resolved `config` to the reason.

    An option counts as read if it is read at either data size, or if `interpolations`, the text
    of the unresolved config, refers to it.
    """
    sized_configs = [get_effective_config(config, is_large) for is_large in (False, True)]
    unused_overrides = {}
    for override in overrides:
        key = get_key(override)
        if override.startswith("~") or f"${{{key}}}" in interpolations:
            continue
        reason, reason_if_large = (
            _check_run_key(key, sized_config) for sized_config in sized_configs
        )
        if reason and reason_if_large:
            unused_overrides[override] = reason
    return unused_overrides


def _find_unused_member_options(config: Config) -> dict[str, str]:
    """Map each unused override in an ensemble's `model.members` to the reason."""
    model = config["model"]
    members = zip(to_list(model.get("members", [])), model.get("resolved", []), strict=False)
    return {
        f"{override} in model.members": reason
        for spec, member in members
        for override in str(spec).split()[1:]
        if (reason := explain_unused_key(get_key(override), member))
    }


def reject_command_options(user_overrides: Sequence[str]) -> None:
    """Raise an error for an override that only the `sentlab train` command reads."""
    for override in user_overrides:
        is_search = get_key(override) == "search" and override.partition("=")[2] not in ("", "null")
        if is_search or (
            get_key(override).startswith("hydra") and get_key(override) != SEARCH_PATH_KEY
        ):
            raise build_unused_error(override, "only the command `sentlab train` reads it")


def reject_unused_options(
    user_overrides: Sequence[str], config: Config, interpolations: str = ""
) -> None:
    """Raise an error for the first of the user's overrides that has no effect."""
    overrides = [expanded for override in user_overrides for expanded in _expand_section(override)]
    unused_overrides = find_unused_options(overrides, config, interpolations)
    if "model.members" in get_override_keys(user_overrides):
        unused_overrides |= _find_unused_member_options(config)
    if unused_overrides:
        raise build_unused_error(*next(iter(unused_overrides.items())))
