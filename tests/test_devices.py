"""Memory is bounded on non-CPU devices, and forked workers do not deadlock."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import format_csv, make_random_sequences, make_reviews, write_file
from torch.utils._python_dispatch import TorchDispatchMode

from sentlab.config.composing import compose_config
from sentlab.features.batches import Sequences, SparseRows, split_by_cost
from sentlab.models.base import MODELS
from sentlab.nn import convolution
from sentlab.nn import lstm as recurrent

VOCABULARY_SIZE = 30_000
MEGABYTE = 1 << 20


class TensorSizeTracker(TorchDispatchMode):
    max_bytes = 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **(options or {}))
        if isinstance(result, torch.Tensor):
            self.max_bytes = max(self.max_bytes, result.untyped_storage().nbytes())
        return result


def build_on_meta_device(name, *overrides):
    model_class, settings = MODELS[name], compose_config([f"model={name}", *overrides])["model"]
    with torch.device("meta"):
        return model_class(model_class.Settings.parse(settings), VOCABULARY_SIZE, 2)


def make_sequences(lengths):
    return Sequences.from_arrays(np.ones(sum(lengths), np.int32), np.cumsum([0, *lengths]))


@pytest.mark.parametrize("overrides", [(), ("model.filters=4096", "model.kernel_size=20")])
@pytest.mark.parametrize(
    "lengths", [[270] * 25_000, [5] * 3000 + [1_000_000] + [5] * 3000], ids=["many", "one long"]
)
def test_cnn_tensor_size_is_bounded_on_non_cpu_device(lengths, overrides):
    model = build_on_meta_device("simplified_cnn", *overrides)
    inputs = make_sequences(lengths[-4000:] if overrides else lengths)
    with torch.no_grad(), TensorSizeTracker() as tracker:
        assert sum(len(model(batch)) for batch in model.batches(inputs)) == len(inputs)
    assert MEGABYTE < tracker.max_bytes < 256 * MEGABYTE


@pytest.mark.parametrize(
    ("model_spec", "length", "floats_in_widest_layer"),
    [
        ("simplified_cnn", 270, 270 * 300),
        ("lstm model.hidden_size=2048", 100, 100 * 4 * 2048),
        ("lstm_lm", 100, 100 * 5000),
        ("char_cnn model.filters=1024", 1, 123 * 1024),
        ("char_cnn model.length=100000", 1, 3700 * 64),
        ("bpnn model.hidden_size=[8192,8192]", 10, 2 * 8192),
        ("hdbn model.groups=256", 10, 96 * 256),
    ],
)
def test_batch_size_shrinks_with_model_width_on_non_cpu_device(
    model_spec, length, floats_in_widest_layer
):
    model, inputs = build_on_meta_device(*model_spec.split()), make_sequences([length] * 9000)
    if "sparse" in model.takes:
        inputs = SparseRows(inputs.ids, inputs.offsets, inputs.ids.float())
    batch_sizes = [len(batch) for batch in model.batches(inputs)]
    assert sum(batch_sizes) == len(inputs)
    assert 10 * MEGABYTE < max(batch_sizes) * floats_in_widest_layer * 4 < 256 * MEGABYTE


@pytest.mark.parametrize("name", ["simplified_cnn", "lstm", "lstm_lm"])
def test_very_long_text_gets_separate_batch(name):
    batches = build_on_meta_device(name).batches(make_sequences([3] * 50 + [500_000] + [3] * 50))
    assert [len(batch) for batch in batches] == [50, 1, 50]


def test_split_by_cost_preserves_order_and_bounds_cost():
    costs = np.random.default_rng(0).pareto(1, 5000) * 10
    batches = split_by_cost(costs, 300)
    assert np.concatenate(batches).tolist() == list(range(5000))
    assert all(len(rows) == 1 or 0 < costs[rows].sum() < 600 for rows in batches)


def test_pytorch_lstm_does_not_pad_to_max_length():
    batch = make_sequences([1] * 2000 + [500])
    with torch.no_grad(), TensorSizeTracker() as tracker:
        recurrent.recur(torch.nn.LSTM(2, 2), torch.ones(2500, 2), batch)
    assert tracker.max_bytes < 2500 * 100


@pytest.mark.parametrize("kernel_size", [1, 3])
def test_chunked_pytorch_convolution_matches_unchunked(kernel_size, monkeypatch):
    batch = make_random_sequences(0, 12, 500)
    torch.manual_seed(0)
    weights = [torch.randn(shape, requires_grad=True) for shape in [(500, 4), (6, kernel_size, 4)]]

    def compute_output_and_gradients():
        pooled = convolution.convolve_without_kernels(batch, *weights)
        return pooled, *(grad.to_dense() for grad in torch.autograd.grad(pooled.sum(), weights))

    expected = compute_output_and_gradients()
    monkeypatch.setattr(convolution, "MAX_DEVICE_FLOATS", 100)
    torch.testing.assert_close(compute_output_and_gradients(), expected)


FORK_SCRIPT = """
import multiprocessing, sys, torch

def train_and_predict(directory):
    import sentlab
    overrides = "model=char_cnn", "data=file", "data.path=a.csv", "trainer.epochs=1", "threads=2"
    assert len(sentlab.train(*overrides, folder=directory).predict(["superb"] * 300)) == 300

def run_in_fork(directory):
    context = multiprocessing.get_context("fork")
    worker = context.Process(target=train_and_predict, args=(directory,))
    worker.start()
    worker.join(75)
    worker.kill()
    assert worker.exitcode == 0, directory

torch.set_num_threads(2)
torch.ones(1 << 20).exp()  # starts OpenMP's threads
run_in_fork("before_the_import")
train_and_predict("parent")
run_in_fork("after_a_run")
assert torch.get_num_threads() == 2
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
def test_forked_worker_trains_and_predicts(tmp_path):
    write_file(tmp_path / "a.csv", format_csv(make_reviews(90)))
    subprocess.run([sys.executable, "-c", FORK_SCRIPT], cwd=tmp_path, check=True)
