"""Tab completion. Hydra's shell scripts call `sentlab -sc query=SHELL`, without a subcommand."""

import io
import os
import re
import sys
from collections.abc import Collection
from contextlib import redirect_stdout, suppress
from pathlib import Path

import hydra
from omegaconf import DictConfig, OmegaConf

from ..config.loading import CONFIG_SOURCE, PRIMARY_CONFIG_NAME, load_config
from ..errors import SentlabError

_REQUEST = re.compile(r"(install|uninstall|query)=(bash|fish|zsh)")
_FLAG_WITH_VALUE = re.compile(r"\s(--plugin|--config-dir|-cd)[ =]+(\S+)(?=\s)")


def _call_hydra(arguments: list[str]) -> None:
    sys.argv[1:] = ["--shell-completion", *arguments]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # it then raises its errors instead of printing them
    hydra.main(CONFIG_SOURCE, PRIMARY_CONFIG_NAME, execution_whitelist=[])(lambda config: None)()


def _complete_list_key(match: str, config: DictConfig) -> str:
    """Offer `key=` where Hydra offers to index a list, since most lists are `if_large` pairs."""
    key = match.removesuffix(".")
    is_list = key != match and "=" not in key and OmegaConf.is_list(OmegaConf.select(config, key))
    return f"{key}=" if is_list else match


def _complete_line(request: str, commands: Collection[str]) -> None:
    command_line = os.environ.get("COMP_LINE", "")
    command_line = command_line[: int(os.environ.get("COMP_POINT") or len(command_line))]
    directories = []
    for flag, value in _FLAG_WITH_VALUE.findall(command_line):
        # A plugin's configs are found by its path, so that pressing Tab runs none of its code.
        path = Path(value).expanduser()
        directories.append(path.parent / "configs" if flag == "--plugin" else path)
    _, *arguments = re.split(r"\s+", _FLAG_WITH_VALUE.sub("", command_line).lstrip())
    if len(arguments) == 1:
        print(*(name for name in commands if name.startswith(arguments[0])))
    elif arguments and (arguments[0] in ("train", "check") or arguments[0].endswith(".py")):
        if any(
            argument.startswith("-") and argument not in ("-m", "--multirun")
            for argument in arguments
        ):
            return  # the shell then completes a file name
        os.environ["COMP_LINE"] = " ".join(["sentlab", *arguments[1:]])
        flags = [f"--config-dir={path}" for path in directories if path.is_dir()]
        with suppress(Exception):  # an incomplete command line can raise any exception
            with redirect_stdout(io.StringIO()) as output:
                _call_hydra([request, *flags[-1:]])
            matches = output.getvalue().split()
            if any(match.endswith(".") and match.count(".") > 1 for match in matches):
                overrides = [
                    argument
                    for argument in arguments[1:-1]
                    if "=" in argument and "," not in argument
                ]
                config, _ = load_config([*flags[-1:], *overrides])
                matches = [_complete_list_key(match, config) for match in matches]
            print(*matches, sep="\n" if request.endswith("fish") else " ")


def run_completion(arguments: list[str], commands: Collection[str]) -> None:
    """Print a shell's script, or the completions of the line in `COMP_LINE`."""
    if len(arguments) != 1 or not _REQUEST.fullmatch(arguments[0]):
        raise SentlabError(
            f"--shell-completion got {' '.join(arguments)!r}, but takes install=SHELL or "
            'uninstall=SHELL, for bash, zsh or fish: eval "$(sentlab -sc install=bash)"'
        )
    if arguments[0].startswith("query="):
        _complete_line(arguments[0], commands)
    else:
        _call_hydra(arguments)
