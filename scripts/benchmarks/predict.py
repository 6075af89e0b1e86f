"""`sentlab predict` with the IMDB CNN: in bulk against fastText, its start-up, and its memory."""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import sentlab

from ._corpora import load_configured_corpus
from ._fasttext import FastText, normalize_file, write_examples
from ._shared import SENTLAB_COMMAND, measure_best_time, measure_command, print_rate_comparison

REPEATS_BY_COUNT = {
    25_000: 3,
    100_000: 3,
    1_000_000: 1,
}  # of reviews, with the tries that each side gets


def measure_best_run(
    command: Callable[[], tuple[float, float]], repeats: int = 3
) -> tuple[float, float]:
    return min(command() for _ in range(repeats))


def main() -> None:
    corpus = load_configured_corpus("data=imdb")
    train, test = corpus.splits["train"], corpus.splits["test"]
    texts = [" ".join(text.split()) for text in corpus.get_texts(test).read_strings()]
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for split, rows in {"train": train, "test": test}.items():
            raw = write_examples(
                directory / "raw", corpus.get_texts(rows).read_strings(), corpus.labels[rows]
            )
            normalize_file(raw, directory / split)
        peer = FastText(directory)
        peer.train(directory / "train", 10)
        model = sentlab.train("data=imdb", folder=directory / "run")
        accuracy = model.metrics["test"]["accuracy"]
        print(
            f"  accuracy: {accuracy:.1%}; fastText {peer.compute_accuracy(directory / 'test'):.1%}"
        )

        input_path = directory / "lines.txt"
        predict = partial(measure_command, *SENTLAB_COMMAND, "predict", model.folder, input_path)
        for count, repeats in REPEATS_BY_COUNT.items():
            with input_path.open("w", encoding="utf-8") as file:
                file.writelines(f"{text}\n" for text in islice(cycle(texts), count))
            seconds, megabytes = measure_best_run(predict, repeats)
            peer_seconds, _ = measure_best_run(partial(peer.predict_raw, input_path), repeats)
            title = f"command, {count:,} raw reviews, peak {megabytes:,.0f} MB"
            print_rate_comparison(
                title, "texts/s", count / seconds, "sed, tr and fastText", count / peer_seconds
            )

        input_path.write_text(f"{texts[0]}\n", "utf-8")
        fasttext = partial(measure_command, "fasttext", "predict-prob", peer.model_path)
        total_seconds, _ = measure_best_run(partial(fasttext, directory / "test", 2))
        startup_seconds, _ = measure_best_run(partial(fasttext, input_path, 2))
        seconds = measure_best_time(lambda: model.predict(texts), 3)
        name = "fastText, already tokenised and without its start"
        print_rate_comparison(
            "Python, raw text",
            "texts/s",
            len(texts) / seconds,
            name,
            len(texts) / (total_seconds - startup_seconds),
        )

        seconds, _ = measure_best_run(predict)
        import_seconds, _ = measure_best_run(
            partial(measure_command, sys.executable, "-c", "import torch")
        )
        print(
            f"  one text: {seconds:.2f} s; fastText {startup_seconds:.2f} s; importing torch "
            f"{import_seconds:.2f} s"
        )
