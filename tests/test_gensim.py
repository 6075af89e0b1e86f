"""gensim runs through uv, in a separate environment that uv downloads on first use."""

from dataclasses import replace

import numpy as np
import psutil
import pytest
from helpers import train_run

from sentlab import SentlabError
from sentlab.features.vectors import gensim_backend
from sentlab.kernels.sampling import EmbeddingConfig

EMBEDDING_CONFIG = EmbeddingConfig(
    dim=8, window=3, negatives=5, sample=0, epochs=2.5, rate=0.05, seed=0, threads=1
)


@pytest.fixture
def corpus():
    """Even documents use the ids 1 to 10, and odd ones 11 to 20. Id 0 never occurs."""
    ids = np.random.default_rng(0).integers(1, 11, (600, 20)) + np.arange(600)[:, None] % 2 * 10
    return ids.ravel(), np.arange(601) * 20, np.bincount(ids.ravel())


def test_skipgram_separates_topics_reports_progress_and_is_deterministic(corpus, monkeypatch):
    token_counts = []
    vectors = gensim_backend.train_skipgram(*corpus, EMBEDDING_CONFIG, token_counts.append)
    assert sum(token_counts) == 2.5 * 600 * 20
    assert np.count_nonzero(token_counts) > 1
    assert not vectors[0].any()
    unit_vectors = vectors[1:] / np.linalg.norm(vectors[1:], axis=1, keepdims=True)
    cosines = unit_vectors @ unit_vectors.T
    assert cosines[:10, :10].min() > cosines[:10, 10:].max()

    # The caller's interpreter and packages must not reach the script.
    monkeypatch.setenv("PYTHONPATH", np.__path__[0].removesuffix("numpy"))
    monkeypatch.setenv("UV_PYTHON", "3.14")
    np.testing.assert_array_equal(
        gensim_backend.train_skipgram(*corpus, EMBEDDING_CONFIG, int), vectors
    )


@pytest.mark.parametrize(
    ("setting", "model", "alternative"),
    [("vectors.source", "simplified_cnn", "skipgram"), ("featurizer.source", "mlp", "kernel")],
)
def test_setup_failure_names_the_setting_and_the_remedy(
    setting, model, alternative, tmp_path, monkeypatch, empty_cache
):
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    message = (
        rf"(?s){setting}=gensim needs .*uv sync --script.*{setting}={alternative}\. uv reported:.+"
    )
    with pytest.raises(SentlabError, match=message):
        train_run(tmp_path / "run", f"model={model}", f"{setting}=gensim")


def test_gensim_thread_exception_is_propagated(corpus):
    ids, offsets, counts = corpus
    with pytest.raises(SentlabError, match=r"vectors\.source=gensim exited .*TypeError"):
        gensim_backend.train_skipgram(ids, offsets.astype(float), counts, EMBEDDING_CONFIG, int)


def test_keyboard_interrupt_terminates_subprocess(corpus):
    initial_children = set(psutil.Process().children(recursive=True))
    processes = []

    def raise_interrupt(token_count):
        processes.extend(set(psutil.Process().children(recursive=True)) - initial_children)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        gensim_backend.train_skipgram(
            *corpus, replace(EMBEDDING_CONFIG, epochs=10_000), raise_interrupt
        )
    assert processes
    assert psutil.wait_procs(processes, timeout=10)[1] == []
