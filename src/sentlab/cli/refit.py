"""`sentlab refit`: train a final model on all the labelled data."""

import argparse
from pathlib import Path

from ..workflows.refit import get_refit_directory, refit_run

_SUMMARY_TEMPLATE = """
trained on  all {trained_on:,} labelled texts, with the settings and calibration that the run chose
scores      the run's, not this model's: test accuracy {accuracy:.2%}  macro F1 {macro_f1:.2%}
model       {out}"""


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "sentlab refit",
        description="Train a run's model again on its training, validation and test texts.",
    )
    parser.add_argument("run", type=Path, help="the directory of a finished run")
    parser.add_argument("--out", type=Path, help="default: RUN_refit, beside the run")
    parser.add_argument("--device", help="default: the run's")
    options = parser.parse_args(arguments)

    run_directory = options.run.expanduser()
    output_directory = (options.out or get_refit_directory(run_directory)).expanduser()
    metrics = refit_run(run_directory, output_directory, options.device)
    print(
        _SUMMARY_TEMPLATE.format(
            trained_on=metrics["trained_on"], out=output_directory, **metrics["test"]
        )
    )
