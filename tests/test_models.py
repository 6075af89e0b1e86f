"""Each model is compared with an independent reference implementation."""

import itertools
import math

import numpy as np
import pytest
import scipy.sparse
import torch
from helpers import (
    format_csv,
    list_config_options,
    make_random_sequences,
    make_reviews,
    read_corpus,
    run_cli,
    split_corpus,
    to_dense_matrix,
    train_run,
    write_file,
)
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.svm import LinearSVC
from torch.nn import functional as F

import sentlab
from sentlab.config.composing import compose_config
from sentlab.features.batches import DenseRows, SparseRows
from sentlab.kernels import matmul
from sentlab.models.losses import build_smoothed_targets
from sentlab.models.lstm import LSTMClassifier
from sentlab.nn import lstm as recurrent
from sentlab.nn import sparse_matmul
from sentlab.settings import Schedule
from sentlab.solvers.rbm import RBM
from sentlab.training import LOSSES
from sentlab.training.gradients import clip_gradients
from sentlab.training.optimizers import Optimizer
from sentlab.training.schedulers import compute_lr_factor


def fit_linear_model(directory, class_count, *overrides):
    """Train a model, and return its training feature matrix, labels and logits."""
    labels = ["a", "b", "c"][:class_count]
    rows = [
        (text, labels[(index + (index % 7 == 0)) % 3 % class_count])
        for index, (text, _) in enumerate(make_reviews(200))
    ]
    path = write_file(directory / "a.csv", format_csv(rows))
    train_run(
        directory / "run", "data=file", f"data.path={path}", "protocol.validation=0", *overrides
    )
    corpus, pipeline = read_corpus(path), sentlab.load(directory / "run").pipeline
    (fold,) = split_corpus(corpus, validation=0)
    inputs = pipeline.featurizer.transform(corpus.get_texts(fold.train))
    return (
        to_dense_matrix(inputs, pipeline.featurizer.size),
        corpus.labels[fold.train],
        pipeline.model.predict_logits(inputs),
    )


EXACT_SOLVER_OVERRIDES = (
    "model.c=2",
    "model.scale_inputs=false",
    "model.tolerance=1e-9",
    "model.max_passes=3000",
)


@pytest.mark.parametrize("featurizer", ["tfidf", "word2vec"])
@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("model", ["logreg", "svm"])
def test_linear_models_match_liblinear(model, class_count, featurizer, tmp_path):
    matrix, labels, logits = fit_linear_model(
        tmp_path, class_count, f"model={model}", f"featurizer={featurizer}", *EXACT_SOLVER_OVERRIDES
    )
    # liblinear penalises the bias as the weight of a constant feature.
    matrix = scipy.sparse.hstack([scipy.sparse.csr_array(matrix), np.ones((len(labels), 1))])
    matrix = matrix.toarray()
    reference_model = (
        LinearSVC(C=2, fit_intercept=False, tol=1e-8)
        if model == "svm"
        else LogisticRegression(alpha=0.5, fit_intercept=False, tol=1e-10, max_iter=10_000)
    )
    expected = np.transpose(
        [
            reference_model.fit(matrix, labels == class_index).decision_function(matrix)
            for class_index in range(class_count)
        ]
    )
    np.testing.assert_allclose(logits, expected / (2 if class_count == 2 else 1), atol=2e-3)


def test_dense_input_scaling_is_folded_into_weights(tmp_path):
    matrix, labels, logits = fit_linear_model(
        tmp_path,
        2,
        "model=svm",
        "featurizer=word2vec",
        *EXACT_SOLVER_OVERRIDES,
        "model.scale_inputs=true",
    )
    centred = matrix - matrix.mean(0)
    scaled = centred / np.sqrt((centred**2).sum(1).mean())
    expected = LinearSVC(C=2, tol=1e-8).fit(scaled, labels).decision_function(scaled)
    np.testing.assert_allclose(logits[:, 1] * 2, expected, atol=5e-3)


def test_nbsvm_matches_svm_on_log_count_ratios(tmp_path):
    matrix, labels, logits = fit_linear_model(
        tmp_path,
        2,
        "model=nbsvm",
        "model.loss=squared_hinge",
        "model.alpha=1",
        *EXACT_SOLVER_OVERRIDES,
    )
    p, q = (1 + matrix[labels == class_index].sum(0) for class_index in (1, 0))
    scaled = matrix * np.log((p / p.sum()) / (q / q.sum()))
    expected = (
        LinearSVC(C=2, tol=1e-8, max_iter=10**5).fit(scaled, labels).decision_function(scaled)
    )
    np.testing.assert_allclose(logits[:, 1] * 2, expected, atol=2e-3)


def test_naive_bayes_matches_scikit_learn(tmp_path):
    matrix, labels, logits = fit_linear_model(tmp_path, 3, "model=naive_bayes", "model.alpha=0.5")
    expected = MultinomialNB(alpha=0.5).fit(matrix, labels).predict_joint_log_proba(matrix)
    np.testing.assert_allclose(logits, expected, rtol=1e-5)


@pytest.mark.parametrize("function_name", ["rows_times", "multiply_without_kernels"])
@pytest.mark.parametrize("size", [1, 10, 37])
def test_sparse_matmul_and_gradient_match_dense(function_name, size):
    sequences = make_random_sequences(size, text_count=8, vocabulary_size=50)
    rows = SparseRows(sequences.ids, sequences.offsets, torch.randn(len(sequences.ids)))
    weight, grad_output = torch.randn(50, size, requires_grad=True), torch.randn(8, size)
    actual, dense = (
        getattr(sparse_matmul, function_name)(rows, weight),
        torch.from_numpy(to_dense_matrix(rows, 50)),
    )
    torch.testing.assert_close(actual, dense @ weight)
    torch.testing.assert_close(
        torch.autograd.grad(actual, weight, grad_output)[0].to_dense(), dense.T @ grad_output
    )


@pytest.mark.parametrize("shape", [(1, 1, 1), (13, 100, 32), (1501, 70, 50)])
def test_dense_matmul_matches_reference(shape):
    rng, (rows, depth, columns) = np.random.default_rng(0), shape
    left, right, output_gradient = (
        rng.normal(size=s).astype("f") for s in ((rows, depth), (depth, columns), (rows, columns))
    )
    np.testing.assert_allclose(matmul.multiply_matrices(left, right, 3), left @ right, atol=1e-4)
    np.testing.assert_allclose(
        matmul.multiply_transposed(left, output_gradient, 3), left.T @ output_gradient, atol=1e-3
    )


@pytest.mark.parametrize(
    ("settings", "make_reference_optimizer"),
    [
        ({"optimizer": "sgd"}, lambda p: torch.optim.SGD(p, 0.1)),
        ({"optimizer": "sgd", "momentum": 0.9}, lambda p: torch.optim.SGD(p, 0.1, 0.9)),
        (
            {"optimizer": "sgd", "momentum": 0.9, "weight_decay": 0.2},
            lambda p: torch.optim.SGD(p, 0.1, 0.9, weight_decay=0.2),
        ),
        ({"weight_decay": 0.2}, lambda p: torch.optim.Adam(p, 0.1, weight_decay=0.2)),
        ({"optimizer": "rmsprop"}, lambda p: torch.optim.RMSprop(p, 0.1, 0.9, 1e-7)),
    ],
)
@pytest.mark.parametrize("sparse", [False, True])
def test_optimizers_match_pytorch(settings, make_reference_optimizer, sparse):
    actual, reference = (torch.nn.Parameter(torch.arange(12.0).reshape(4, 3)) for _ in range(2))
    optimizers = (
        Optimizer({actual: 1}, Schedule(epochs=1, batch_size=1, lr=0.1, **settings)),
        make_reference_optimizer([reference]),
    )
    for step in range(4):
        for weight, optimizer in zip((actual, reference), optimizers, strict=True):
            weight.grad = None
            F.embedding(
                torch.tensor([step, 0]), weight, sparse=sparse and weight is actual
            ).sin().sum().backward()
            optimizer.step()
    torch.testing.assert_close(actual, reference)


def test_source_losses_match_reference_values():
    logits, targets = torch.tensor([[0.0, 1.0]]), torch.tensor([[0.0, 1.0]])
    assert LOSSES["exponential"]()(logits, targets).sum() == pytest.approx((1 + math.exp(-1)) / 2)
    assert LOSSES["squared_error"]()(logits, targets).sum() == pytest.approx(
        (0.25 + 0.268941**2) / 4
    )


def run_lstm_per_text(model, batch):
    pooled, hidden_size = [], model.settings.hidden_size
    for ids in batch.ids.long().split(batch.offsets.diff().tolist()):
        states = model.embedding.weight[ids]
        for layer in model.lstm.layers:
            states = layer(states)[0] if len(ids) else torch.zeros(1, model.lstm.output_size)
        last = torch.cat([states[-1, :hidden_size], states[0, hidden_size:]])
        pooled.append(
            {"max": states.amax(0), "mean": states.mean(0), "last": last}[model.settings.pooling]
        )
    return model.output(torch.stack(pooled))


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize(
    ("hidden_size", "bidirectional", "pooling"),
    [(32, False, "max"), (5, True, "last"), (40, True, "mean")],
)
def test_lstm_kernels_match_pytorch(hidden_size, bidirectional, pooling, threads, request):
    request.addfinalizer(lambda: torch.set_num_threads(1))
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    overrides = {
        "hidden_size": hidden_size,
        "bidirectional": bidirectional,
        "pooling": pooling,
        "embedding_dim": 11,
    }
    model = LSTMClassifier(
        LSTMClassifier.Settings.parse(compose_config(["model=lstm"])["model"] | overrides), 30, 3
    ).eval()
    model.embedding.weight.data *= 10
    batch, grad_output = (
        make_random_sequences(hidden_size, text_count=7, vocabulary_size=30),
        torch.randn(7, 3),
    )
    outputs = model(batch), run_lstm_per_text(model, batch)
    torch.testing.assert_close(*outputs, atol=1e-5, rtol=1e-4)
    for actual, expected in zip(
        *(torch.autograd.grad(output, model.parameters(), grad_output) for output in outputs),
        strict=True,
    ):
        torch.testing.assert_close(actual.to_dense(), expected, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("bidirectional", [False, True])
def test_lstm_fallback_matches_kernels(bidirectional):
    batch, layer = (
        make_random_sequences(0, text_count=7, vocabulary_size=30),
        torch.nn.LSTM(5, 9, bidirectional=bidirectional),
    )
    inputs = torch.randn(len(batch.ids), 5)
    fallback_output = recurrent.recur(layer, inputs, batch)
    kernel_output = recurrent.run_lstm_kernels(layer, inputs, batch, None)
    torch.testing.assert_close(fallback_output, kernel_output, atol=1e-5, rtol=1e-4)


def compute_exact_log_likelihood(parameters, data):
    weight, visible_bias, hidden_bias = parameters
    all_visible_states = torch.tensor(list(itertools.product([0.0, 1.0], repeat=len(weight))))

    def compute_negative_energy(visible):
        return visible @ visible_bias + F.softplus(visible @ weight + hidden_bias).sum(1)

    return compute_negative_energy(data).mean() - compute_negative_energy(
        all_visible_states
    ).logsumexp(0)


PATTERNS = torch.tensor([[1.0, 1, 1, 0, 0, 0, 0], [0, 0, 0, 1, 1, 1, 0], [1, 0, 0, 0, 0, 1, 1]])


def test_long_gibbs_chains_match_exact_rbm_gradient():
    torch.manual_seed(0)
    rbm = RBM(DenseRows(PATTERNS.repeat(10_000, 1)).to_sparse(), 7, 3, 0.01)
    rbm.weight[:] = torch.randn(7, 3) * 0.7
    initial_parameters = [weight.clone().requires_grad_() for weight in rbm.parameters()]
    exact_gradients = torch.autograd.grad(
        compute_exact_log_likelihood(initial_parameters, PATTERNS), initial_parameters
    )
    rbm.train_batches([np.arange(30_000)], learning_rate=1.0, gibbs_steps=30)
    for new, old, gradient in zip(
        rbm.parameters(), initial_parameters, exact_gradients, strict=True
    ):
        torch.testing.assert_close(new - old, gradient, atol=0.015, rtol=0)


def test_cd1_increases_exact_likelihood():
    torch.manual_seed(0)
    rbm = RBM(DenseRows(PATTERNS.repeat(10, 1)).to_sparse(), 7, 4, 0.01)
    initial_likelihood = compute_exact_log_likelihood(rbm.parameters(), PATTERNS)
    errors = [rbm.train_batches(np.split(np.arange(30), 5), 0.1, 1) for _ in range(400)]
    # The maximum log-likelihood is -ln 3.
    assert initial_likelihood < -4 and compute_exact_log_likelihood(rbm.parameters(), PATTERNS) > -2
    assert errors[-1] < errors[0] / 5


def test_language_model_scores_and_generates_text(tmp_path):
    lines = [
        (f"the {'cat' if index % 2 else 'dog'} sat on mat w{index} .", index % 2)
        for index in range(400)
    ]
    path = write_file(tmp_path / "a.csv", format_csv(lines))
    metrics = train_run(tmp_path / "run", "model=lstm_lm", "data=file", f"data.path={path}")
    # Each text has one bit of entropy in eight tokens.
    assert 2 ** (1 / 8) - 0.01 < metrics["test"]["perplexity"] < 1.2
    pipeline = sentlab.load(tmp_path / "run")
    generated = run_cli(
        "generate", tmp_path / "run", "--temperature", "0", "--prompt", "The cat", "--words", "3"
    )
    assert generated.stdout == "The cat sat on mat\n"
    samples = [pipeline.generate(temperature=5, seed=seed) for seed in (0, 0, 1)]
    assert samples[0] == samples[1] != samples[2]


@pytest.mark.parametrize(
    "name", sorted({*list_config_options("experiment")} - {"auto"})
)  # see test_auto.py
def test_each_source_preset_trains(name, tmp_path):
    path = write_file(tmp_path / "a.csv", format_csv(make_reviews(300)))
    metrics = train_run(
        tmp_path / "run", f"experiment={name}", "data=file", f"data.path={path}", "trainer.epochs=2"
    )
    assert math.isfinite(metrics["test"]["loss"])


def test_learning_rate_warms_up_then_decays_to_zero():
    weight = torch.nn.Parameter(torch.zeros(1))
    schedule = Schedule(epochs=1, batch_size=1, lr=1, optimizer="sgd", decay=True)
    optimizer, weight_history = Optimizer({weight: 1}, schedule, 20), [0]
    for _ in range(20):
        weight.grad = -torch.ones(1)
        optimizer.step()
        weight_history.append(weight.item())
    np.testing.assert_allclose(
        np.diff(weight_history), [0.25, 0.75, *np.arange(17.5, 0, -1) / 18], atol=1e-5
    )


@pytest.mark.parametrize("shape", [(), (5,), (4, 3, 2, 2)])
def test_adamw_matches_pytorch_in_any_memory_format(shape):
    torch.manual_seed(0)
    initial_weight = torch.randn(shape)
    if len(shape) == 4:
        initial_weight = initial_weight.to(memory_format=torch.channels_last)
    actual, reference = (torch.nn.Parameter(initial_weight.clone()) for _ in range(2))
    schedule = Schedule(epochs=1, batch_size=1, lr=0.1, optimizer="adamw", weight_decay=0.3)
    optimizers = (
        Optimizer({actual: 1}, schedule),
        torch.optim.AdamW([reference], 0.1, weight_decay=0.3),
    )
    for _ in range(4):
        for weight, optimizer in zip((actual, reference), optimizers, strict=True):
            weight.grad = None
            weight.exp().sum().backward()
            optimizer.step()
    torch.testing.assert_close(actual, reference)


@pytest.mark.parametrize("max_norm", [0.5, 100])
def test_sparse_gradient_clipping_matches_dense(max_norm):
    results = []
    for sparse, clip in ((True, clip_gradients), (False, torch.nn.utils.clip_grad_norm_)):
        weights = [torch.arange(12.0).reshape(4, 3).requires_grad_() for _ in range(3)]
        rows = F.embedding(torch.tensor([2, 0, 2]), weights[0], sparse=sparse)
        (rows.sin().sum() + weights[1].cos().sum()).backward()
        results.append(
            [clip(weights, max_norm), *(weight.grad.to_dense() for weight in weights[:2])]
        )
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("warmup", [0.2, 4])
def test_cosine_decay_follows_warmup(warmup):
    schedule = Schedule(epochs=1, batch_size=1, lr=1, decay="cosine", warmup=warmup)
    decay_rates = (1 + np.cos(np.pi * np.arange(0.5, 16) / 16)) / 2
    factors = [compute_lr_factor(schedule, step, 20) for step in range(1, 21)]
    np.testing.assert_allclose(factors, [1 / 8, 3 / 8, 5 / 8, 7 / 8, *decay_rates])
    assert compute_lr_factor(schedule.model_copy(update={"decay": False}), 15, 20) == 1


def test_smoothed_cross_entropy_matches_pytorch():
    logits, labels = torch.randn(6, 3), torch.arange(6) % 3
    actual = LOSSES["cross_entropy"]()(logits, build_smoothed_targets(3, 0.2)[labels]).sum(1)
    torch.testing.assert_close(
        actual, F.cross_entropy(logits, labels, reduction="none", label_smoothing=0.2)
    )


def test_word_dropout_applies_its_probability_only_in_training():
    settings = compose_config(["model=lstm", "model.word_dropout=0.3"])["model"]
    model, batch = (
        LSTMClassifier(LSTMClassifier.Settings.parse(settings), 5, 2),
        make_random_sequences(0, 2000, 1),
    )
    batch.ids[:] = 1
    assert model.embedding(batch).tokens.ids.float().mean() == pytest.approx(0.7, abs=0.02)
    assert model.eval().embedding(batch).tokens.ids.all()
