"""Small jobs: each model beside its peer, on real texts, from Python and by command.

Both sides get the same rows, features, epochs and tries, and both are scored on the same new
texts. So sentlab reads whole words unless a case asks for subwords. By default, every case runs
on short English texts, and the two commonest on the other kinds. Name a number of texts, kinds or
cases for others:

python scripts/benchmark.py matrix 5000 zh "model=bpnn featurizer=tf"
"""

import csv
import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from sentlab.config.composing import compose_config
from sentlab.config.unused_options import find_unused_options
from sentlab.utils.nested import flatten_config

from . import audit, serve
from ._corpora import load_configured_corpus
from ._gensim import get_gensim_python
from ._peers import NETWORK_LEARNING_RATE, PEERS
from ._shared import SENTLAB_COMMAND, measure_command

DATASETS = {"en-short": "mr", "en-long": "imdb", "zh": "hotel"}
COMMON_CASES = "model=svm", "model=simplified_cnn"
ROW_COUNT = 2000
EPOCHS = 5
EPOCH_OPTIONS = [
    f"{part}.epochs" for part in ("trainer", "vectors", "featurizer", "model.rbm", "model.pretrain")
]
SLOW_CASE = "model=transformer"  # it gets one epoch
SWEEP_CASES = "model=svm", "model=svm featurizer.subwords=true"
EXTRA_JOB_COUNT = 40
REPEAT_BELOW_SECONDS = 3  # seconds

Measurements = dict[str, float]


def _write_data(directory: Path, dataset: str, row_count: int) -> None:
    """Write `row_count` rows to train on, and as many new ones."""
    corpus = load_configured_corpus(f"data={dataset}")
    rows = corpus.splits["train"][: 2 * row_count]  # in the order of their hashes, and so shuffled
    texts = [" ".join(text.split()) for text in corpus.get_texts(rows).read_strings()]
    pairs = list(zip(texts, corpus.labels[rows], strict=True))
    for name, part in {"train.csv": pairs[:row_count], "new.csv": pairs[row_count:]}.items():
        with (directory / name).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *part])
    (directory / "new.txt").write_text("\n".join(texts[row_count:]) + "\n", "utf-8")


def _build_overrides(case: str, epochs: int) -> list[str]:
    """Return the case's overrides, and those that make it do the peer's work."""
    keys = dict(flatten_config(compose_config(case.split())))
    extra_overrides = [f"{key}={epochs}" for key in keys if key in EPOCH_OPTIONS]
    if keys.get("featurizer.subwords") == "auto":
        extra_overrides.append("featurizer.subwords=false")
    if "model.vector_lr_scale" in keys:  # our lower rate is for vectors with more pretraining
        extra_overrides.append(
            f"model.vector_lr_scale={NETWORK_LEARNING_RATE / keys['trainer.lr']}"
        )
    overrides = [*case.split(), *extra_overrides, "trainer.patience=null"]
    unused = find_unused_options(overrides, compose_config(overrides))
    return [argument for argument in overrides if argument not in unused]


def _run_worker(
    action: str, directory: Path, epochs: int, case: str, *overrides: str
) -> tuple[float, float]:
    needs_gensim = action != "sentlab" and "gensim" in PEERS[case].name
    python = get_gensim_python() if needs_gensim else sys.executable
    command = python, "-m", f"{__package__}._worker", action, directory, epochs, case, *overrides
    return measure_command(*command, PYTHONPATH=str(Path(__file__).parents[1]))


def _measure_best_time(command: Callable[..., tuple[float, float]], *arguments: object) -> float:
    """Return a command's seconds: the best of three tries, if it is quick."""
    first_seconds, _ = command(*arguments)
    return min(
        [
            first_seconds,
            *(command(*arguments)[0] for _ in range(2 * (first_seconds < REPEAT_BELOW_SECONDS))),
        ]
    )


def _benchmark_sentlab(case: str, directory: Path, epochs: int) -> Measurements:
    overrides = _build_overrides(case, epochs)
    _run_worker("sentlab", directory, epochs, case, *overrides)
    result = json.loads((directory / "found.json").read_text())
    train = (
        *SENTLAB_COMMAND,
        "train",
        *overrides,
        "data=file",
        f"data.path={directory / 'train.csv'}",
    )
    with tempfile.TemporaryDirectory() as cache:
        run = f"{cache}/run"
        cost = measure_command(*train, f"hydra.run.dir={run}", SENTLAB_CACHE=cache)
        result["train command"], result["MB"] = cost
        result["predict command"] = _measure_best_time(
            measure_command, *SENTLAB_COMMAND, "predict", run, directory / "new.txt"
        )
        if case in SWEEP_CASES:
            short_sweep_seconds, long_sweep_seconds = (
                measure_command(*train, f"seed=range({n})", f"hydra.sweep.dir={run}{n}", "-m")[0]
                for n in (2, 2 + EXTRA_JOB_COUNT)
            )
            result["sweep job"] = (long_sweep_seconds - short_sweep_seconds) / EXTRA_JOB_COUNT
    return result


def _benchmark_peer(case: str, directory: Path, epochs: int) -> Measurements:
    _run_worker("peer", directory, epochs, case)
    result = json.loads((directory / "found.json").read_text())
    result["train command"], result["MB"] = _run_worker("train", directory, epochs, case)
    result["predict command"] = _measure_best_time(_run_worker, "predict", directory, epochs, case)
    result["sweep job"] = result["train"]  # one more turn of a loop
    return result


def _format_comparison(result: Measurements, peer_result: Measurements) -> str:
    cells = [
        f"{name} {seconds:.3g} s ({peer_result[name] / seconds:.2f}x)"
        for name, seconds in result.items()
        if name not in ("MB", "accuracy")
    ]
    cells.append(f"{result['MB']:,.0f} against {peer_result['MB']:,.0f} MB")
    cells.append(f"accuracy {result['accuracy']:.1%} against {peer_result['accuracy']:.1%}")
    return ", ".join(cells)


def main(*arguments: str) -> None:
    rows = next((int(argument) for argument in arguments if argument.isdecimal()), ROW_COUNT)
    if unknown := set(arguments) - {*DATASETS, *PEERS, str(rows)}:
        sys.exit(f"There is no kind or case {unknown.pop()!r}. Known: {[*DATASETS, *PEERS]}")
    import_seconds = min(measure_command(sys.executable, "-c", "import torch")[0] for _ in range(2))
    print(
        f"  Importing PyTorch takes {import_seconds:.2f} s of each command that "
        "trains or uses a network."
    )
    for dataset_key in [
        dataset_key for dataset_key in DATASETS if dataset_key in arguments
    ] or DATASETS:
        print(f"  {dataset_key}; in brackets, the peer's time over ours", flush=True)
        default_cases = PEERS if dataset_key == "en-short" else COMMON_CASES
        for case in [case for case in PEERS if case in arguments] or default_cases:
            epochs = 1 if case == SLOW_CASE else EPOCHS
            with tempfile.TemporaryDirectory() as name:
                directory = Path(name)
                _write_data(directory, DATASETS[dataset_key], rows)
                line = _format_comparison(
                    _benchmark_sentlab(case, directory, epochs),
                    _benchmark_peer(case, directory, epochs),
                )
            print(f"    {case}, {rows:,} texts; peer {PEERS[case].name}: {line}", flush=True)
    if not arguments:
        audit.main(seeds=1)
        serve.benchmark_dataset("data=mr")
