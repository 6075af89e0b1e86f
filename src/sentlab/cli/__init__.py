"""The `sentlab` command. Subcommands and their dependencies are imported lazily."""

import argparse
import gc
import importlib
import io
import logging
import sys
from collections.abc import Callable
from functools import partial

from .. import plugins
from ..errors import SentlabError, format_suggestion
from .error_handling import exit_on_error

COMMANDS = {
    "train": "train and evaluate a model",
    "check": "check a custom model for common errors",
    "report": "compare runs: tables, significance and figures",
    "import": "bring another system's predictions into the reports",
    "runs": "list runs with their state and scores",
    "cache": "show or clear the cache",
    "audit": "list the rows whose labels are most likely wrong",
    "predict": "label new texts with a trained model",
    "evaluate": "score a trained model on new labelled data",
    "threshold": "choose the probability from which a label is predicted",
    "refit": "train a run's model again, on all the labelled data",
    "explain": "show which words drove a prediction",
    "export": "write a model as one small file, or as ONNX",
    "serve": "serve a model over HTTP, with a demo page",
    "generate": "sample text from a language model",
}


class _TqdmLogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        tqdm.write(record.getMessage(), sys.stderr)


def _format_usage() -> str:
    lines = (f"  {name:<10}{description}" for name, description in COMMANDS.items())
    return "\n".join(("usage: sentlab COMMAND [--help] [--plugin FILE.py|MODULE] ...", "", *lines))


def _load_command(argv: list[str]) -> Callable[[], None]:
    """Load the plugins that `argv` name, and return the command with its arguments bound."""
    parser = argparse.ArgumentParser("sentlab", add_help=False, allow_abbrev=False)
    parser.add_argument("--plugin", action="append", default=[])
    options, argv = parser.parse_known_args(argv)
    for plugin in options.plugin:
        plugins.use_plugin(plugin)
    name, *arguments = argv or ["--help"]
    flags = [argument for argument in argv if argument in ("-sc", "--shell-completion")]
    if flags and name in ("train", *flags):
        from .completion import run_completion

        return partial(
            run_completion, [argument for argument in arguments if argument not in flags], COMMANDS
        )
    if name in ("-h", "--help"):
        return partial(print, _format_usage())
    if name == "--version":
        return partial(print, importlib.import_module("sentlab").__version__)
    if name not in COMMANDS:
        raise SentlabError(
            f"There is no command {name!r}.{format_suggestion(name, COMMANDS)}\n{_format_usage()}"
        )
    return partial(importlib.import_module(f"{__name__}.{name}").main, arguments)


def main(arguments: list[str] | None = None) -> None:
    for stream in (sys.stdin, sys.stdout):
        if isinstance(stream, io.TextIOWrapper):  # a pipe on Windows is not UTF-8 by default
            stream.reconfigure(encoding="utf-8", errors="replace")
    log = logging.getLogger("sentlab")
    log.handlers, log.propagate = [_TqdmLogHandler()], False
    log.setLevel(logging.INFO)
    with exit_on_error():
        command = _load_command(sys.argv[1:] if arguments is None else arguments)
        command()


def run_as_program(arguments: list[str] | None = None) -> None:
    """Call `main` with garbage collection settings tuned for a standalone process."""
    # PyTorch and Numba create a million long-lived objects, and frequent scans cost a second.
    gc.set_threshold(200_000, 20, 20)
    try:
        main(arguments)
    finally:
        gc.freeze()  # skips the same scan at interpreter shutdown
        if "triton" in sys.modules:  # its bindings print every object that is left uncollected
            gc.unfreeze()
