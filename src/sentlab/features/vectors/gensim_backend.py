"""The gensim backend, a reference for the kernels. It is deterministic only on one thread.

gensim has no build for this Python, so uv runs `gensim_script.py` in a separate environment.
"""

import json
import logging
import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from uv import find_uv_bin

from ...errors import SentlabError
from ...kernels.sampling import EmbeddingConfig, generate_epoch_orders

log = logging.getLogger(__name__)

SCRIPT = Path(__file__).with_name("gensim_script.py")
# These select this process's interpreter or packages, which the script cannot use.
_EXCLUDED_VARIABLES = {"PYTHONHOME", "PYTHONPATH", "UV_CONSTRAINT", "UV_PYTHON", "VIRTUAL_ENV"}
# For each gensim model: the setting that selects it, and that setting's value for sentlab's kernel.
_SOURCE_SETTINGS = {
    "word2vec": ("vectors.source", "skipgram"),
    "doc2vec": ("featurizer.source", "kernel"),
}

type ProgressCallback = Callable[[int], object]


def _run_script(model_name: str, directory: Path, on_progress: ProgressCallback) -> None:
    log.info("Running gensim through uv, which downloads its environment on first use.")
    command = [find_uv_bin(), "run", "--quiet", "--script", str(SCRIPT), str(directory)]
    environment = {
        key: value for key, value in os.environ.items() if key not in _EXCLUDED_VARIABLES
    }
    error_path = directory / "stderr.txt"
    has_started = False
    with (
        error_path.open("wb") as error_file,
        subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=error_file,
        ) as process,
    ):
        try:
            for line in process.stdout or ():
                has_started = True
                on_progress(int(line))
        except BaseException:
            process.terminate()
            raise
    if not process.returncode:
        return
    error_output = error_path.read_text("utf-8", "replace").strip()
    setting, alternative = _SOURCE_SETTINGS[model_name]
    if has_started:
        reason = error_output.rpartition("\n")[2] or "no message"
        raise SentlabError(f"{setting}=gensim exited with code {process.returncode}: {reason}")
    raise SentlabError(
        f"{setting}=gensim needs a separate environment with Python 3.11 to 3.13, and uv could "
        f'not create it. Run `uv sync --script "{SCRIPT}"` once with network access, or set '
        f"{setting}={alternative}. uv reported:\n{error_output}"
    )


def _train_model(
    model_name: str,
    model_arguments: dict[str, int],
    corpus: dict[str, np.ndarray],
    config: EmbeddingConfig,
    on_progress: ProgressCallback,
) -> np.ndarray:
    """Return the input and output vectors, shaped (2, vocabulary size, plan.dim)."""
    rng = np.random.default_rng(config.seed)
    orders = generate_epoch_orders(len(corpus["offsets"]) - 1, config.epochs, rng)
    options = {
        "model": model_name,
        "total_words": int(config.epochs * len(corpus["ids"])),
        "arguments": {
            "vector_size": config.dim,
            "window": config.window or 1,
            "negative": config.negatives,
            "sample": config.sample,
            "alpha": config.rate,
            "min_count": 1,
            "seed": config.seed,
            "workers": config.threads,
            **model_arguments,
        },
    }
    with tempfile.TemporaryDirectory(prefix="sentlab-gensim-") as directory_name:
        directory = Path(directory_name)
        order = np.concatenate(list(orders))
        np.savez(directory / "corpus.npz", allow_pickle=False, order=order, **corpus)
        (directory / "options.json").write_text(json.dumps(options), "utf-8")
        _run_script(model_name, directory, on_progress)
        return np.load(directory / "vectors.npy")


def train_skipgram(
    ids: np.ndarray,
    offsets: np.ndarray,
    counts: np.ndarray,
    config: EmbeddingConfig,
    on_progress: ProgressCallback,
) -> np.ndarray:
    corpus = {"ids": ids, "offsets": offsets, "counts": counts}
    return _train_model("word2vec", {"sg": 1}, corpus, config, on_progress)[0]


def train_doc2vec(
    ids: np.ndarray,
    offsets: np.ndarray,
    counts: np.ndarray,
    config: EmbeddingConfig,
    on_progress: ProgressCallback,
) -> np.ndarray:
    corpus = {"ids": ids, "offsets": offsets, "counts": counts}
    arguments = {"dm": int(config.window > 0), "dm_mean": 1}
    return _train_model("doc2vec", arguments, corpus, config, on_progress)
