"""From raw IMDB text in memory to fastText's best accuracy; and a whole CNN run beside it."""

import os
import tempfile
import time
from pathlib import Path
from statistics import mean
from unittest.mock import patch

import sentlab

from ._fasttext import FastText, normalize_file, write_examples
from ._imdb import prepare_data
from ._shared import run_train_command

FAST_OVERRIDES = "model=svm", "model.c=0.3", "protocol.test=0.004", "protocol.validation=0"


def main() -> None:
    corpus = prepare_data().corpus
    train, test = (
        (corpus.get_texts(rows).read_strings(), corpus.labels[rows])
        for rows in (corpus.splits["train"], corpus.splits["test"])
    )
    test_texts = set(test[0])
    train_indices = [index for index, text in enumerate(train[0]) if text not in test_texts]
    train = [train[0][index] for index in train_indices], train[1][train_indices]
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        normalize_file(write_examples(directory / "raw", *test), directory / "test")
        tokenize_seconds = normalize_file(
            write_examples(directory / "raw", *train), directory / "train"
        )
        model, trials = FastText(directory), []
        for epochs, learning_rate in ((5, 0.5), (5, 1.0), (10, 0.5), (10, 1.0), (25, 0.5)):
            seconds = (
                tokenize_seconds
                + model.train(directory / "train", epochs, learning_rate=learning_rate)[0]
            )
            trials.append((model.compute_accuracy(directory / "test"), seconds))
            print(
                f"  fastText, {epochs} epochs at {learning_rate}: "
                f"{trials[-1][0]:.2%} in {seconds:.1f} s"
            )

        durations, scores = [], []
        for seed in (0, 0, 1, 2):  # the first pays for the imports
            with (
                tempfile.TemporaryDirectory() as cache,
                patch.dict(os.environ, SENTLAB_CACHE=cache),
            ):
                start_time = time.perf_counter()
                sentlab_model = sentlab.train(
                    *FAST_OVERRIDES,
                    f"seed={seed}",
                    texts=train[0],
                    labels=train[1],
                    folder=Path(cache, "run"),
                )
                durations.append(time.perf_counter() - start_time)
                scores.append(
                    mean((sentlab_model.probabilities(test[0]).argmax(1) == test[1]).tolist())
                )
        print(
            f"  {' '.join(FAST_OVERRIDES)}: {mean(scores[1:]):.2%} in {mean(durations[1:]):.1f} s, "
            f"{mean(durations[1:]) / max(trials)[1]:.2f} of the time to fastText's best"
        )
    for override in ("model=simplified_cnn", "experiment=best"):
        run_train_command(override)  # compiles the kernels
        with tempfile.TemporaryDirectory() as cache:
            cold, warm = (
                run_train_command("data=imdb", override, SENTLAB_CACHE=cache) for _ in range(2)
            )
        print(
            f"  {override}, from the archive: {cold.seconds:.1f} s, {cold.megabytes:,.0f} MB; "
            f"cached: {warm.seconds:.1f} s"
        )
