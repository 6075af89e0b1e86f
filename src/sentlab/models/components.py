"""Registries of the configurable training components, and their instantiation.

An option such as `trainer.loss` holds a registered name, `{name: NAME, ...}` with arguments, or
`{_target_: PATH, ...}`. PyTorch is imported only when an entry is resolved.
"""

import inspect
import pkgutil
from annotationlib import Format
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ..errors import SentlabError, format_suggestion
from ..plugins import load_plugins
from ..registry import Registry
from ..settings import ComponentSpec, Schedule

type Factory = Callable[..., Any]


def format_definition_location(definition: Factory) -> str:
    """Return the file, line and name of a class or function, for an error message."""
    name = getattr(definition, "__qualname__", str(definition))
    try:
        return (
            f"{name} ({inspect.getfile(definition)}, line {inspect.getsourcelines(definition)[1]})"
        )
    except OSError, TypeError:  # as in an interactive session
        return name


def _get_signature(definition: Factory) -> inspect.Signature:
    # An annotation may name a type that is imported only for type checking.
    return inspect.signature(definition, annotation_format=Format.FORWARDREF)


def check_signature(definition: Factory, *parameter_names: str, **arguments: object) -> None:
    """Require that `definition` accepts these positional parameters, and needs no others."""
    try:
        _get_signature(definition).bind(*parameter_names, **arguments)
    except TypeError as error:
        raise SentlabError(
            f"{format_definition_location(definition)} must take "
            f"({', '.join(parameter_names)}): {error}."
        ) from None


def _make_subclass_validator(base_name: str) -> Callable[[type], None]:
    def validate_subclass(cls: type) -> None:
        bases = [base for base in getattr(cls, "__mro__", ()) if base.__name__ == base_name]
        if not any(base.__module__.startswith("sentlab.") for base in bases):
            raise SentlabError(
                f"{format_definition_location(cls)} must be a subclass of "
                f"sentlab.training.{base_name}."
            )

    return validate_subclass


LOSSES = Registry[Any](
    "loss",
    dict.fromkeys(("cross_entropy", "exponential", "focal", "squared_error"), "models.losses"),
)
OPTIMIZERS = Registry[Any](
    "optimizer", dict.fromkeys(("adam", "adamw", "rmsprop", "sgd"), "training.optimizers")
)
SCHEDULERS = Registry[Any]("scheduler", dict.fromkeys(("cosine", "linear"), "training.schedulers"))
METHODS = Registry[Any](
    "method",
    {
        "fgm": "training.adversarial",
        "standard": "training.training_step",
        "vat": "training.adversarial",
    },
    _make_subclass_validator("TrainingStep"),
)
CALLBACKS = Registry[Any](
    "callback", {"histograms": "training.callbacks"}, _make_subclass_validator("Callback")
)

# For each option: its registry, and the class that a `_target_` in PyTorch must derive from.
_REGISTRIES = {
    "loss": (LOSSES, "torch.nn:Module"),
    "optimizer": (OPTIMIZERS, "torch.optim:Optimizer"),
    "scheduler": (SCHEDULERS, "torch.optim.lr_scheduler:LRScheduler"),
    "method": (METHODS, None),
    "callbacks": (CALLBACKS, None),
}


@dataclass(frozen=True)
class Component:
    """A class or function, with its keyword arguments from the config."""

    option: str  # the key under `trainer`, such as "loss"
    name: str
    factory: Factory
    arguments: Mapping[str, object]

    def has_parameter(self, parameter_name: str) -> bool:
        return parameter_name in _get_signature(self.factory).parameters

    def instantiate(self, *positional: object, **defaults: object) -> Any:
        """Call `factory`, passing only those `defaults` that it has a parameter for."""
        arguments = {name: value for name, value in defaults.items() if self.has_parameter(name)}
        try:
            return self.factory(*positional, **arguments | dict(self.arguments))
        except (TypeError, ValueError) as error:
            raise self.make_error(str(error)) from error

    def make_error(self, cause: str) -> SentlabError:
        return SentlabError(
            f"trainer.{self.option}={self.name}: {format_definition_location(self.factory)}: "
            f"{cause.rstrip('.')}."
        )


def _import_target(option: str, path: str) -> Factory:
    """Import the `_target_` at `path`, only from PyTorch or a plugin: configs are untrusted."""
    base_path = _REGISTRIES[option][1]
    plugin_packages = {module.__name__.partition(".")[0] for module in load_plugins()}
    package = path.partition(".")[0]
    target = None
    if package in plugin_packages or (base_path and path.startswith(("torch.nn.", "torch.optim."))):
        try:
            target = pkgutil.resolve_name(path)
        except (ImportError, AttributeError, ValueError) as error:
            raise SentlabError(
                f"trainer.{option}._target_={path} does not exist: {error}."
            ) from None
    if package == "torch" and base_path:
        is_allowed = isinstance(target, type) and issubclass(
            target, pkgutil.resolve_name(base_path)
        )
    else:
        is_allowed = getattr(target, "__module__", "").partition(".")[0] in plugin_packages
    if not (is_allowed and callable(target)):
        pytorch_hint = (
            f"a subclass of {base_path.replace(':', '.')} in PyTorch, or " if base_path else ""
        )
        raise SentlabError(
            f"trainer.{option}._target_={path} must name {pytorch_hint}a class or function that a "
            "plugin defines. If it is your own, add --plugin FILE.py."
        )
    _REGISTRIES[option][0].validate(target)
    return target


def resolve_component(
    schedule: Schedule, option: str, spec: ComponentSpec | None = None
) -> Component:
    """Look up `spec`, by default the value of `schedule`'s `option`, and check its arguments.

    A built-in entry also gets the options that start with its name, such as `focal_gamma`.
    """
    spec = getattr(schedule, option) if spec is None else spec
    arguments = {"name": spec} if isinstance(spec, str) else dict(spec)
    if "_target_" in arguments:
        name = str(arguments.pop("_target_"))
        factory = _import_target(option, name)
    elif "name" in arguments:
        name = str(arguments.pop("name"))
        factory = _REGISTRIES[option][0][name]
    else:
        raise SentlabError(f"trainer.{option}={spec} needs the key name or _target_.")
    parameters = _get_signature(factory).parameters
    has_var_keyword = any(
        parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()
    )
    for key in parameters if factory.__module__.startswith("sentlab.") else ():
        if hasattr(schedule, f"{name}_{key}"):
            arguments.setdefault(key, getattr(schedule, f"{name}_{key}"))
    component = Component(option, name, factory, arguments)
    for key in () if has_var_keyword else arguments.keys() - parameters:
        raise component.make_error(
            f"there is no parameter {key}.{format_suggestion(key, parameters)}"
        )
    return component


def list_custom_components(schedule: Schedule) -> Iterator[Component]:
    """Resolve only the non-default options of `schedule`, so defaults do not import PyTorch."""
    for option in ("loss", "optimizer", "scheduler", "method"):
        if getattr(schedule, option) != Schedule.model_fields[option].default:
            yield resolve_component(schedule, option)
    for spec in schedule.callbacks:
        yield resolve_component(schedule, "callbacks", spec)
