"""The packed IMDB CNN beside `fasttext quantize`: size and test accuracy, as means over seeds.

The validation split chooses fastText's epochs. Its quantised forms are all shown.
"""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import sentlab
from sentlab.inference.packing import pack_model

from ._fasttext import THREADS, FastText, normalize_file, write_examples
from ._imdb import prepare_data
from ._shared import measure_command

SEEDS = 0, 1, 2
EPOCHS = 5, 10, 25
CUTOFFS = 100_000, 20_000  # of words and bigrams; the first is the one in fastText's README

Result = tuple[str, int, float]  # a name, bytes, and accuracy


class QuantisedFastText(FastText):
    @property
    def model_path(self) -> Path:
        return self.directory / "model.ftz"


def benchmark_sentlab(
    directory: Path, seed: int, texts: list[str], labels: np.ndarray
) -> Iterator[Result]:
    def compute_accuracy(path: Path) -> float:
        return np.mean(sentlab.load(path).probabilities(texts).argmax(1) == labels)

    run = sentlab.train("data=imdb", f"seed={seed}", folder=directory / f"run{seed}").folder
    file = directory / "model.sentlab"
    pack_model(sentlab.load(run), file)
    yield (
        "CNN",
        sum(model_file.stat().st_size for model_file in (run / "model").iterdir()),
        compute_accuracy(run),
    )
    yield "CNN, packed", file.stat().st_size, compute_accuracy(file)


def select_epoch_count(directory: Path) -> int:
    def compute_validation_accuracy(epochs: int) -> float:
        FastText(directory).train(directory / "train", epochs)
        return FastText(directory).compute_accuracy(directory / "validation")

    return max(EPOCHS, key=compute_validation_accuracy)


def benchmark_fasttext(directory: Path, epochs: int, seed: int) -> Iterator[Result]:
    full_model = FastText(directory)
    quantized_model = QuantisedFastText(directory)
    full_model.train(directory / "train", epochs, seed)
    yield (
        "fastText",
        full_model.model_path.stat().st_size,
        full_model.compute_accuracy(directory / "test"),
    )
    for cutoff in CUTOFFS:
        files = "-input", directory / "train", "-output", directory / "model"
        settings = f"-cutoff {cutoff} -qnorm -retrain -epoch {epochs} -thread {THREADS}"
        measure_command("fasttext", "quantize", *files, *settings.split())
        name = f"fastText, quantised to {cutoff:,} features"
        yield (
            name,
            quantized_model.model_path.stat().st_size,
            quantized_model.compute_accuracy(directory / "test"),
        )


def write_splits(directory: Path) -> tuple[list[str], np.ndarray]:
    """Write fastText's files, and return the test texts and labels."""
    _, corpus, fold, *_ = prepare_data()
    for split in ("train", "validation", "test"):
        rows = getattr(fold, split)
        raw = write_examples(
            directory / "raw", corpus.get_texts(rows).read_strings(), corpus.labels[rows]
        )
        normalize_file(raw, directory / split)
    return corpus.get_texts(fold.test).read_strings(), corpus.labels[fold.test]


def print_results(results: Iterator[Result]) -> None:
    by_name = defaultdict(list)
    for name, size, accuracy in results:
        by_name[name].append((size, accuracy))
    for name, rows in by_name.items():
        sizes, accuracies = np.transpose(rows)
        formatted_accuracies = ", ".join(f"{accuracy:.2%}" for accuracy in accuracies)
        print(
            f"  {name}: {sizes.mean() / 1e6:.2f} MB, {accuracies.mean():.2%} "
            f"({formatted_accuracies})",
            flush=True,
        )


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        texts, labels = write_splits(directory)
        print_results(
            result for seed in SEEDS for result in benchmark_sentlab(directory, seed, texts, labels)
        )
        epochs = select_epoch_count(directory)
        print_results(
            result for seed in SEEDS for result in benchmark_fasttext(directory, epochs, seed)
        )
