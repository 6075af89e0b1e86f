# /// script
# requires-python = ">=3.11,<3.14"
# dependencies = ["cloudpickle", "gensim==4.4.0", "rjieba", "scikit-learn", "torch"]
#
# [tool.uv]
# no-build = true
# ///
"""One side of a case of `matrix`, in a process of its own.

python -m benchmarks._worker ACTION FOLDER EPOCHS CASE [OVERRIDE ...]

`sentlab` and `peer` time that side from Python, and write `found.json`. `train` and `predict` are
the scripts that a user of the peer would write, which are timed from outside. Peers that use
gensim run in the environment that is declared above.
"""

import csv
import json
import os
import pickle
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

SINGLE_TEXT_COUNT = 50  # texts to predict one at a time
TIME_BUDGET_SECONDS = 1.5  # seconds, after which no further try is made


def _read_examples(file: Path) -> tuple[list[str], list[int]]:
    with file.open(encoding="utf-8", newline="") as stream:
        _, *rows = csv.reader(stream)
    return [text for text, _ in rows], [int(label) for _, label in rows]


def _train_peer(case: str, epochs: int, texts: list[str], labels: list[int]) -> Any:
    """Train on 72% of the rows, choose on 8% and score the rest, as a run does."""
    import numpy as np

    from ._peers import PEERS, PeerData

    train_end, validation_end = round(0.72 * len(texts)), round(0.8 * len(texts))
    classes = np.array(labels)
    data = PeerData(
        texts[:train_end],
        classes[:train_end],
        texts[train_end:validation_end],
        classes[train_end:validation_end],
        epochs,
    )
    predict = PEERS[case].train(data)
    predict(texts[validation_end:])
    return predict


def _train_sentlab(overrides: list[str], texts: list[str], labels: list[int]) -> Any:
    import sentlab

    with tempfile.TemporaryDirectory() as temporary_directory:
        os.environ["SENTLAB_CACHE"] = temporary_directory  # no try may reuse another's work
        model = sentlab.train(
            *overrides, texts=texts, labels=labels, folder=Path(temporary_directory, "run")
        )
    return lambda new_texts: model.decide(new_texts).predicted


def _time_call(function: Callable[[], Any]) -> tuple[float, Any]:
    """Return the seconds of the best of up to three tries, and the result."""
    durations: list[float] = []
    while len(durations) < 3 and sum(durations) < TIME_BUDGET_SECONDS:
        start_time = time.perf_counter()
        result = function()
        durations.append(time.perf_counter() - start_time)
    return min(durations), result


def _benchmark_python_api(train: Callable[..., Any], directory: Path) -> dict[str, float]:
    texts, labels = _read_examples(directory / "train.csv")
    new_texts, expected_labels = _read_examples(directory / "new.csv")
    train(texts[:100], labels[:100])  # imports, and compiles
    train_seconds, predict = _time_call(lambda: train(texts, labels))
    predict_seconds, predicted = _time_call(lambda: predict(new_texts))
    single_text_seconds, _ = _time_call(
        lambda: [predict([text]) for text in new_texts[:SINGLE_TEXT_COUNT]]
    )
    return {
        "train": train_seconds,
        "predict": predict_seconds,
        "one text": single_text_seconds / SINGLE_TEXT_COUNT,
        "accuracy": float((predicted == expected_labels).mean()),
    }


def main(action: str, directory_name: str, epochs: str, case: str, *overrides: str) -> None:
    warnings.simplefilter("ignore")
    directory = Path(directory_name)
    model_path = directory / "peer.pickle"
    if action == "train":
        import cloudpickle

        predict = _train_peer(case, int(epochs), *_read_examples(directory / "train.csv"))
        model_path.write_bytes(cloudpickle.dumps(predict))
    elif action == "predict":
        texts = (directory / "new.txt").read_text("utf-8").split("\n")[:-1]
        print(*pickle.loads(model_path.read_bytes())(texts), sep="\n")
    else:
        trainers = {
            "peer": lambda *data: _train_peer(case, int(epochs), *data),
            "sentlab": lambda *data: _train_sentlab(list(overrides), *data),
        }
        (directory / "found.json").write_text(
            json.dumps(_benchmark_python_api(trainers[action], directory))
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
