"""`sentlab check`: run the checks that the built-in models pass on any model."""

import argparse
import sys

from ..model_checks.checking import format_outcome, run_checks


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "sentlab check",
        description="Train a model briefly on generated texts, and check for common errors.",
        epilog="Example: sentlab check --plugin mine.py model=mine",
    )
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="KEY=VALUE",
        help="as for sentlab train; with data=..., a sample of that data is used",
    )
    overrides = parser.parse_args(arguments).overrides

    n_failed = 0
    for outcome in run_checks(overrides, new_process=True):
        print(format_outcome(outcome), flush=True)
        n_failed += outcome.status == "FAILED"
    if n_failed:
        sys.exit(1)
