"""Whole commands from an empty cache, beside fastText, on an archive in Yelp-5's layout.

Words after the name are the archive's path, a number of seeds, and the settings to run instead
of the usual ones.
"""

import csv
import io
import tarfile
import tempfile
from pathlib import Path
from statistics import mean

from sentlab.config.composing import compose_config
from sentlab.data.settings import DataSettings
from sentlab.data.sources import resolve_data_paths

from ._fasttext import FastText, normalize_file, write_examples
from ._shared import measure_command, run_train_command

SETTINGS = "model=simplified_cnn", "experiment=fast", "model=svm", "model=lstm", "experiment=best"


def write_lines(archive: Path, directory: Path) -> None:
    """Unpack the splits in fastText's layout. This is not timed, which is in its favour."""
    with tarfile.open(archive) as files:
        for member in files:
            if member.name.endswith(("train.csv", "test.csv")):
                stream = io.TextIOWrapper(files.extractfile(member), "utf-8", newline="")
                labels, texts = zip(*csv.reader(stream), strict=True)
                texts = [text.replace("\\n", " ") for text in texts]
                write_examples(directory / f"{Path(member.name).stem}.raw", texts, labels)


def run_fasttext(directory: Path, seed: int) -> tuple[float, float]:
    """Return the accuracy and the seconds, with the settings of Joulin et al. 2016."""
    seconds = sum(
        normalize_file(directory / f"{name}.raw", directory / name) for name in ("train", "test")
    )
    model = FastText(directory)
    seconds += model.train(directory / "train", 5, seed, learning_rate=0.1)[0]
    seconds += measure_command("fasttext", "test", model.model_path, directory / "test")[0]
    return model.compute_accuracy(directory / "test"), seconds


def run_sentlab(arguments: list[str], seed: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as cache:
        run = run_train_command(*arguments, f"seed={seed}", SENTLAB_CACHE=cache)
    compile_seconds = run.metrics["seconds_compiling"]  # once for each installation
    return run.metrics["test"]["accuracy"], run.seconds - compile_seconds


def print_results(name: str, runs: list[tuple[float, float]], peer_seconds: float) -> None:
    scores, durations = zip(*runs, strict=True)
    formatted_scores = ", ".join(f"{100 * score:.2f}" for score in scores)
    ratio = mean(durations) / peer_seconds
    print(
        f"  {name}: {mean(scores):.2%} ({formatted_scores}) in "
        f"{mean(durations):.1f} s, {ratio:.2f}",
        flush=True,
    )


def main(*arguments: str) -> None:
    seeds = range(next((int(argument) for argument in arguments if argument.isdecimal()), 3))
    data = [
        "data=yelp5",
        *(f"data.path={argument}" for argument in arguments if Path(argument).is_file()),
    ]
    archive = resolve_data_paths(DataSettings.parse(compose_config(data)["data"]))["train"]
    with tempfile.TemporaryDirectory() as name:
        write_lines(archive, Path(name))
        peer_runs = [run_fasttext(Path(name), seed) for seed in seeds]
    peer_seconds = mean(seconds for _, seconds in peer_runs)
    print_results("fastText", peer_runs, peer_seconds)
    data = ["data=yelp5", f"data.path={archive}"]
    for setting in [argument for argument in arguments if "=" in argument] or SETTINGS:
        sentlab_runs = [run_sentlab([*data, *setting.split()], seed) for seed in seeds]
        print_results(setting, sentlab_runs, peer_seconds)
