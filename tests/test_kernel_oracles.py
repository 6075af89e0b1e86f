"""Reference tests for replica merging, paragraph vectors and the bfloat16 convolution."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from sentlab.kernels import convolution, paragraphs, sampling, skipgram
from sentlab.kernels.sampling import EmbeddingConfig

LEARNING_RATE = 0.1


@pytest.mark.parametrize("parts", [1, 2, 3])
def test_merge_adds_scaled_update_of_each_replica(parts):
    rng = np.random.default_rng(0)
    merged = rng.standard_normal((2, 7, 32), np.float32)
    replicas = merged + rng.standard_normal((4, 2, 7, 32), np.float32)
    gain = rng.random(7, np.float32)
    expected = merged + (replicas - merged).sum(0) * gain[:, None]
    for part in range(parts):
        sampling.merge_replicas(part, parts, merged, replicas, gain)
    np.testing.assert_allclose(merged, expected, atol=1e-5)
    assert (replicas == merged).all()


def test_merge_gain_matches_sequential_convergence():
    """Each replica moves `converged_fraction` of the distance to a word's converged vector."""
    occurrences = np.array([1e-6, 0.01, 0.3, 100])
    converged_fraction = 1 - np.exp(-sampling.CONVERGENCE_RATE * occurrences)
    gain = sampling._compute_merge_gain(occurrences, 4)
    np.testing.assert_allclose(
        4 * gain * converged_fraction, 1 - (1 - converged_fraction) ** 4, rtol=1e-5
    )


def test_replicated_skipgram_is_independent_of_thread_count(monkeypatch):
    ids = np.random.default_rng(0).integers(10, size=(600, 20)) + 10 * (np.arange(600) % 3)[:, None]
    corpus = ids.ravel().astype(np.int32), np.arange(601) * 20, np.bincount(ids.ravel())
    original_merge, distinct_replica_counts = sampling.merge_replicas, []

    def count_and_merge(part, parts, merged, replicas, gain):
        distinct_replica_counts.append(len({replica.tobytes() for replica in replicas}))
        original_merge(part, parts, merged, replicas, gain)

    def train_vectors(threads):
        return skipgram.train_vectors(
            *corpus, EmbeddingConfig(20, 3, 5, 0, 8, 0.05, 0, threads), int
        )

    monkeypatch.setattr(sampling, "MIN_REPLICA_TOKENS", 20_000)
    monkeypatch.setattr(sampling, "merge_replicas", count_and_merge)
    actual = train_vectors(1)
    assert max(distinct_replica_counts) == 4
    unit_vectors = F.normalize(torch.from_numpy(actual - actual.mean(0)))
    neighbours = (unit_vectors @ unit_vectors.T).topk(10).indices
    assert (neighbours // 10 == torch.arange(30)[:, None] // 10).all()
    assert np.array_equal(actual, train_vectors(2)) and np.array_equal(actual, train_vectors(3))


def run_reference_pass(paragraph, vectors, words, window, learning_rate, is_inference):
    """Run one pass with autograd, with word 3 as the negative sample. `window` is 0 or 1."""
    paragraph, (inputs, outputs) = paragraph.clone(), vectors.clone()
    for center, word in enumerate(words):
        context_ids = [
            words[index] for index in range(len(words)) if 0 < abs(index - center) <= window
        ]
        context = torch.stack([paragraph, *inputs[context_ids]]).mean(0).requires_grad_()
        targets = outputs.clone().requires_grad_()
        scores = targets @ context
        loss = -F.logsigmoid(scores[word]) - F.logsigmoid(-scores[3])
        grad_context, grad_targets = torch.autograd.grad(loss, (context, targets))
        # As in gensim, each term of the mean receives the full gradient.
        paragraph -= learning_rate * grad_context
        if not is_inference:
            inputs[context_ids] -= learning_rate * grad_context
            outputs -= learning_rate * grad_targets
    return paragraph, torch.stack([inputs, outputs])


@pytest.mark.parametrize("window", [0, 1], ids=["PV-DBOW", "PV-DM"])
def test_paragraph_training_follows_gradient_of_its_loss(window):
    torch.manual_seed(0)
    initial_vectors, vectors = torch.randn(2, 32) * 0.4, torch.randn(2, 4, 32) * 0.4
    texts = [[0, 1, 2], [2, 0]]
    actual, words = initial_vectors.numpy().copy(), vectors.numpy().copy()
    corpus = np.int32(texts[0] + texts[1]), np.int64([0, 3, 5])
    tables = np.full(4, sampling.PROBABILITY_SCALE, np.int32), np.int32([3])
    schedule = np.int64([0, 1]), np.full(2, LEARNING_RATE), np.uint64(1)
    paragraphs._make_training_kernel(32, 2)(
        actual, False, *corpus, *tables, window, words, *schedule
    )

    for paragraph, text, actual_vector in zip(initial_vectors, texts, actual, strict=True):
        expected, vectors = run_reference_pass(
            paragraph, vectors, text, window, LEARNING_RATE, False
        )
        np.testing.assert_allclose(actual_vector, expected, atol=1e-5)
    np.testing.assert_allclose(words, vectors, atol=1e-5)


@pytest.mark.parametrize("window", [0, 1], ids=["PV-DBOW", "PV-DM"])
def test_paragraph_inference_starts_at_zero_with_decaying_learning_rate(
    window, thread_count, monkeypatch
):
    tables = np.full(4, sampling.PROBABILITY_SCALE, np.int32), np.int32([3])
    monkeypatch.setattr(paragraphs, "build_sampling_tables", lambda counts, sample: tables)
    torch.manual_seed(0)
    vectors = torch.randn(2, 4, 32) * 0.4
    config = EmbeddingConfig(32, window, 1, 0, 1, LEARNING_RATE, 0, thread_count)
    words = paragraphs.FrozenWordVectors.from_counts(np.ones(4), vectors.numpy(), config)
    (actual,) = paragraphs.infer_vectors(np.int32([0, 1, 2]), np.int64([0, 3]), words, config, int)

    expected = torch.zeros(32)
    for remaining_passes in range(10, 0, -1):  # a text this short gets 10 passes per epoch
        expected, _ = run_reference_pass(
            expected, vectors, [0, 1, 2], window, LEARNING_RATE * remaining_passes / 10, True
        )
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("threads", [1, 2, 4])
def test_bfloat16_convolution_gradients_match_argmax_windows(threads):
    torch.manual_seed(0)
    filters, kernel_size, dim = 70, 3, 100
    lengths = [40, 0, 1, 25, 60]
    ids = torch.randint(50, (sum(lengths),), dtype=torch.int32)
    weights = torch.randn(50, dim), torch.randn(filters, kernel_size, dim)
    grad_output = torch.randn(len(lengths), filters).relu()

    layout = convolution.build_windows(ids.numpy(), np.cumsum([0, *lengths]), 50, kernel_size)
    inputs = convolution.Windows(*layout), *(weight.numpy() for weight in weights)
    pooled, argmax_indices = convolution.forward(*inputs, threads, True)
    grad_rows, grad_weight = convolution.backward(
        *inputs, argmax_indices, grad_output.numpy(), threads
    )

    embedding, weight = (weight.requires_grad_() for weight in weights)
    selected_scores, max_scores = [], []
    for text, windows in zip(
        ids.split(lengths), torch.from_numpy(argmax_indices).long(), strict=True
    ):
        scores = F.conv1d(F.pad(embedding[text].T, (kernel_size - 1,) * 2), weight.mT)
        selected_scores.append(scores[torch.arange(filters), windows[:filters]])
        max_scores.append(scores.amax(1))
    selected_scores, max_scores = torch.stack(selected_scores), torch.stack(max_scores)
    selected_scores.backward(grad_output)

    tolerance = 0.02 * (kernel_size * dim) ** 0.5
    # The lower bound confirms that bfloat16 was used.
    assert 1e-3 < np.abs(pooled - selected_scores.detach().numpy()).max() < tolerance
    assert (max_scores - selected_scores).max() < tolerance
    np.testing.assert_allclose(grad_rows, embedding.grad[layout[0]], atol=1e-4)
    np.testing.assert_allclose(grad_weight, weight.grad, atol=1e-4)
