"""Compare the Numba kernels with PyTorch reference implementations."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import make_random_sequences
from torch.nn import functional as F

from sentlab.kernels import skipgram
from sentlab.kernels.sampling import EmbeddingConfig
from sentlab.nn import convolution
from sentlab.training import optimizers


@pytest.fixture(params=[1, 2, 3])
def threads(request):
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(1)


def compute_reference_conv1d(batch, embedding, weight):
    filters, kernel_size, _ = weight.shape
    pooled = []
    for ids in batch.ids.long().split(batch.offsets.diff().tolist()):
        words = F.pad(embedding[ids].T, (kernel_size - 1, kernel_size - 1))
        scores = F.conv1d(words, weight.mT) if words.shape[1] else torch.zeros(filters, 1)
        pooled.append(scores.amax(1))
    return torch.stack(pooled)


@pytest.mark.parametrize("function_name", ["convolve_and_pool", "convolve_without_kernels"])
@pytest.mark.parametrize(
    ("filters", "kernel_size", "dim"), [(1, 1, 1), (70, 3, 100), (32, 5, 7), (5, 3, 37)]
)
def test_convolution_outputs_and_gradients_match_reference(
    function_name, filters, kernel_size, dim, threads
):
    torch.manual_seed(filters)
    batch = make_random_sequences(dim, text_count=9, vocabulary_size=40)
    inputs = (
        torch.randn(40, dim).requires_grad_(),
        torch.randn(filters, kernel_size, dim).requires_grad_(),
    )
    grad_output = torch.randn(9, filters).relu()
    actual = getattr(convolution, function_name)(batch, *inputs)
    expected = compute_reference_conv1d(batch, *inputs)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    gradients = [torch.autograd.grad(output, inputs, grad_output) for output in (actual, expected)]
    for actual_gradient, expected_gradient in zip(*gradients, strict=True):
        torch.testing.assert_close(
            actual_gradient.to_dense(), expected_gradient, atol=1e-4, rtol=1e-4
        )


@pytest.mark.parametrize("function_name", ["step_adam_kernel", "step_adam_pytorch"])
@pytest.mark.parametrize("sparse", [True, False])
def test_adam_update_matches_pytorch(function_name, sparse, threads):
    torch.manual_seed(0)
    expected = torch.randn(3000, 70, requires_grad=True)
    actual, moments = expected.detach().clone(), torch.zeros(2, 3000, 70)
    reference_optimizer = torch.optim.SparseAdam([expected], lr=0.01)
    for step in range(1, 6):
        rows = torch.randint(3000, (2500,)) if sparse else torch.arange(3000)
        F.embedding(rows, expected, sparse=True).mul(torch.randn(len(rows), 70)).sum().backward()
        gradient = expected.grad if sparse else expected.grad.to_dense()
        getattr(optimizers, function_name)(actual, moments, gradient, 0.01, step, 0.9, 0.999, 1e-8)
        reference_optimizer.step()
        reference_optimizer.zero_grad()
    torch.testing.assert_close(actual, expected.detach(), atol=1e-5, rtol=1e-4)


def test_skipgram_update_follows_gradient_of_its_loss():
    """With two words, window 1 and word 2 as both negative samples, the update is deterministic."""
    initial_vectors = torch.randn(2, 3, 32, generator=torch.Generator().manual_seed(0)) * 0.4
    vectors = initial_vectors.numpy().copy()
    ids, offsets, keep_thresholds = (
        np.int32([0, 1]),
        np.int64([0, 2]),
        np.full(3, 1 << 24, np.int32),
    )
    skipgram._make_training_kernel(32, 3)(
        ids,
        offsets,
        keep_thresholds,
        np.int32([2]),
        1,
        vectors,
        np.int64([0]),
        np.array([0.1]),
        np.uint64(1),
    )
    expected = initial_vectors.requires_grad_()
    for center, context in ((0, 1), (1, 0)):
        scores = expected[1] @ expected[0, context]
        loss = -F.logsigmoid(scores[center]) - 2 * F.logsigmoid(-scores[2])
        expected = expected - 0.1 * torch.autograd.grad(loss, expected)[0]
    np.testing.assert_allclose(vectors, expected.detach(), atol=1e-5)


@pytest.mark.parametrize("threads", [1, 2, 8])
def test_skipgram_clusters_words_by_topic_and_is_deterministic(threads):
    rng = np.random.default_rng(0)
    ids = (rng.integers(10, size=(600, 20)) + 10 * (np.arange(600) % 3)[:, None]).ravel()

    def train_vectors(seed):
        corpus = ids.astype(np.int32), np.arange(601) * 20, np.bincount(ids)
        return skipgram.train_vectors(
            *corpus, EmbeddingConfig(20, 3, 5, 0, 3.5, 0.05, seed, threads), int
        )

    first_vectors = train_vectors(0)
    unit_vectors = F.normalize(torch.from_numpy(first_vectors - first_vectors.mean(0)))
    neighbours = (unit_vectors @ unit_vectors.T).topk(10).indices
    assert (neighbours // 10 == torch.arange(30)[:, None] // 10).all()
    assert np.array_equal(first_vectors, train_vectors(0))
    assert not np.array_equal(first_vectors, train_vectors(1))


def test_kernels_pass_on_generic_cpu_target(tmp_path):
    generic_cpu_environment = {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    files = __file__, __file__.replace("test_kernels", "test_models")
    test_filter = "70-3-100 or gradient_of_its_loss or 40-True-mean-3"
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        *files,
        "-k",
        test_filter,
    ]
    result = subprocess.run(
        command, env=os.environ | generic_cpu_environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(("filters", "kernel_size", "dim"), [(70, 3, 100), (5, 2, 32), (9, 1, 33)])
def test_approximate_scores_are_within_bfloat16_tolerance(filters, kernel_size, dim):
    torch.manual_seed(0)
    inputs = (
        make_random_sequences(0, 9, 50),
        torch.randn(50, dim),
        torch.randn(filters, kernel_size, dim),
    )
    approximate = convolution.convolve_and_pool(*inputs, low_precision=True)
    exact = convolution.convolve_without_kernels(*inputs).to_dense()
    torch.testing.assert_close(approximate, exact, atol=0.02 * (kernel_size * dim) ** 0.5, rtol=0)
