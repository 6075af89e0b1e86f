"""Time and memory at the official size of Amazon-2, on a generated corpus."""

import tempfile
from pathlib import Path

from ._corpora import write_official_layout
from ._shared import run_train_command

ONE_EPOCH = "trainer.epochs=1"
MODELS = {
    "naive_bayes": (),
    "svm": (),
    "logreg": (),
    "bpnn": (ONE_EPOCH,),
    "simplified_cnn": (ONE_EPOCH,),
    "lstm": (ONE_EPOCH,),
    "char_cnn": ("trainer.max_steps=200",),  # for its memory; an epoch takes hours
    "fsdbn": (ONE_EPOCH, "model.rbm.epochs=1"),
}


def benchmark_amazon(fraction: float, models: list[str]) -> None:
    """The first model pays for reading and tokenising; the others find them cached."""
    with tempfile.TemporaryDirectory() as directory:
        path = write_official_layout("amazon2", Path(directory), fraction)
        for model in models:
            overrides = "data=amazon2", f"data.path={path}", f"model={model}", *MODELS[model]
            run = run_train_command(*overrides, SENTLAB_CACHE=directory)
            stages = run.metrics["seconds"].items()
            stage_times = ", ".join(
                f"{name} {seconds:.0f}"
                for name, seconds in stages
                if seconds > 2 and name != "total"
            )
            print(
                f"  {run.metrics['data']['rows_read']['train']:,} reviews, {model}: "
                f"{run.seconds:.0f} s ({stage_times}), peak {run.megabytes:,.0f} MB",
                flush=True,
            )


def main(*arguments: str) -> None:
    """Take shares of Amazon such as 0.25, and models."""
    fractions = [float(argument) for argument in arguments if argument[0].isdigit()]
    for fraction in fractions or (0.25, 1):
        benchmark_amazon(
            fraction, [argument for argument in arguments if argument in MODELS] or list(MODELS)
        )
