"""Separate the flags of `sentlab train`, which are Hydra's, from its overrides."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from ..errors import SentlabError, format_suggestion
from .loading import strip_group_prefix
from .overrides import get_key, get_last_value, get_override_keys

_INFO_TOPICS = ("all", "aliases", "config", "defaults", "defaults-tree", "plugins", "searchpath")
_BOOLEAN_FLAGS = (
    ("--multirun", "-m"),
    ("--run", "-r"),
    ("--help", "-h"),
    ("--hydra-help",),
    ("--resolve",),
)
_SOURCE_FLAGS = (("--config-path", "-cp"), ("--config-dir", "-cd"), ("--config-name", "-cn"))
_FLAG_NAMES = (
    "--cfg",
    "--info",
    "--package",
    *(names[0] for names in _BOOLEAN_FLAGS + _SOURCE_FLAGS),
)


@dataclass(frozen=True)
class TrainCommand:
    overrides: list[str]  # they start with any `--config-dir=`, `--config-name=`, `--config-path=`
    inspection_flags: list[str]  # with these, Hydra prints something and trains nothing
    is_sweep: bool
    is_help: bool


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise SentlabError(f"{message.removeprefix('argument ')}.")


def _build_parser() -> _Parser:
    parser = _Parser(add_help=False)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--cfg", "-c", choices=("job", "hydra", "all"))
    parser.add_argument("--info", "-i", nargs="?", const="all", choices=_INFO_TOPICS)
    parser.add_argument("--package", "-p")
    for names in _BOOLEAN_FLAGS:
        parser.add_argument(*names, action="store_true")
    for names in _SOURCE_FLAGS:
        parser.add_argument(*names)
    return parser


def _format_source_flags(options: argparse.Namespace) -> list[str]:
    """Format each config source flag as one `--flag=value` argument, with an absolute path."""
    flags = []
    for flag, value in ("--config-path", options.config_path), ("--config-dir", options.config_dir):
        if value is None:
            continue
        if flag == "--config-path" and value.startswith("pkg://"):
            flags.append(f"{flag}={value}")
        elif (directory := Path(value).expanduser()).is_dir():
            flags.append(f"{flag}={directory.resolve()}")
        else:
            raise SentlabError(f"{flag} {value} is not a directory. Check the path.")
    if options.config_name is not None:
        flags.append(f"--config-name={options.config_name.removesuffix('.yaml')}")
    return flags


def _format_inspection_flags(options: argparse.Namespace) -> list[str]:
    values = {
        name: getattr(options, name.removeprefix("--").replace("-", "_"))
        for name in ("--multirun", "--run", "--cfg", "--info", "--hydra-help")
    }
    actions = [name for name, value in values.items() if value]
    if len(actions) > 1:
        raise SentlabError(f"{actions[0]} conflicts with {actions[1]}. Remove one of them.")
    if (options.resolve or options.package) and not (options.cfg or options.help):
        flag = "--resolve" if options.resolve else "--package"
        raise SentlabError(f"{flag} applies only to --cfg. Add --cfg job.")
    if not actions or options.multirun or options.run:
        return []
    values = {actions[0]: values[actions[0]], "--resolve": options.resolve}
    values["--package"] = options.package
    return [name if value is True else f"{name}={value}" for name, value in values.items() if value]


def _reject_sweep_options(overrides: Sequence[str]) -> None:
    prefixes: tuple[str, ...] = ("hydra.launcher", "hydra.sweeper")
    if "hydra.run.dir" not in get_override_keys(overrides):  # a script may set both directories
        prefixes += ("hydra.sweep.",)
    for override in overrides:
        if get_key(override).replace("/", ".").startswith(prefixes):
            raise SentlabError(f"{override} has no effect outside a sweep. Add -m, or remove it.")


def parse_train_command(arguments: Sequence[str]) -> TrainCommand:
    options, unknown_arguments = _build_parser().parse_known_intermixed_args(arguments)
    if unknown_arguments:
        flag = unknown_arguments[0].partition("=")[0]
        hint = format_suggestion(flag, _FLAG_NAMES) if len(flag) > len("--run") else ""
        raise SentlabError(
            f"There is no flag {flag}.{hint} Write options as key=value, such as data=imdb."
        )
    inspection_flags = _format_inspection_flags(options)
    is_sweep = (
        options.multirun
        or get_last_value(options.overrides, "hydra.mode") == "MULTIRUN"
        or get_last_value(options.overrides, "search") not in (None, "null")
    )
    has_custom_primary = options.config_name or options.config_path  # it may set `hydra.mode`
    if not (is_sweep or inspection_flags or options.help or has_custom_primary):
        _reject_sweep_options(options.overrides)
    overrides = [*_format_source_flags(options), *map(strip_group_prefix, options.overrides)]
    return TrainCommand(
        overrides, inspection_flags, is_sweep and not inspection_flags, options.help
    )
