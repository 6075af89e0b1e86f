"""fastText's command, with the settings of its paper's sentiment runs."""

import os
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ._shared import measure_command

THREADS = int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count() or 1)
# The normalisation of fastText's own tutorial.
NORMALIZE_COMMAND = r"""sed -e "s/<br \/>/ /g" -e "s/\([.\!?,'/()]\)/ \1 /g" "$1" | tr A-Z a-z"""


def write_examples(file: Path, texts: Iterable[str], labels: Iterable[object]) -> Path:
    """One a line, shuffled, since fastText reads them in order."""
    lines = [
        f"__label__{label} {' '.join(text.split())}\n"
        for text, label in zip(texts, labels, strict=True)
    ]
    order = np.random.default_rng(0).permutation(len(lines))
    file.write_text("".join(lines[index] for index in order), "utf-8")
    return file


def normalize_file(raw_path: Path, output_path: Path) -> float:
    """Returns the seconds."""
    return measure_command(
        "sh", "-c", f'{NORMALIZE_COMMAND} > "$2"', "sh", raw_path, output_path, LC_ALL="C"
    )[0]


@dataclass
class FastText:
    directory: Path

    @property
    def model_path(self) -> Path:
        return self.directory / "model.bin"

    def train(
        self, file: Path, epochs: int, seed: int = 0, learning_rate: float = 0.5
    ) -> tuple[float, float]:
        """Returns the seconds and the megabytes."""
        settings = f"-wordNgrams 2 -dim 10 -lr {learning_rate} -epoch {epochs}"
        settings += f" -seed {seed} -thread {THREADS}"
        files = "-input", file, "-output", self.model_path.with_suffix("")
        return measure_command("fasttext", "supervised", *files, *settings.split())

    def compute_accuracy(self, file: Path) -> float:
        """Its own report rounds to three digits."""
        predictions = subprocess.check_output(
            ["fasttext", "predict", self.model_path, file], text=True
        )
        with file.open(encoding="utf-8", newline="\n") as lines:
            pairs = zip(predictions.split("\n")[:-1], lines, strict=True)
            return float(np.mean([line.startswith(f"{prediction} ") for prediction, line in pairs]))

    def predict_raw(self, file: Path) -> tuple[float, float]:
        """The normalisation runs beside it, on another core."""
        script = f'{NORMALIZE_COMMAND} | fasttext predict-prob "$2" - 2'
        return measure_command("sh", "-c", script, "sh", file, self.model_path, LC_ALL="C")
