"""The accelerator code path matches the CPU kernels, and never synchronizes the device.

Each test runs that path on the CPU, and also on a GPU if there is one.
"""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import (
    format_csv,
    make_encoder_overrides,
    make_random_sequences,
    make_reviews,
    requires_gpu,
    write_file,
)
from torch import nn

import sentlab
from sentlab.features.batches import Sequences, SparseRows
from sentlab.models.base import Model
from sentlab.nn import (
    LSTM,
    AttentionPooling,
    PooledConvolution,
    convolution,
    devices,
    last_pool,
    max_pool,
    mean_pool,
    pad,
    recur,
    rows_times,
    unpad,
    using_kernels,
)
from sentlab.nn.collation import (
    collate_sequences,
    collate_sparse_rows,
    round_to_bucket,
    transfer_to_device,
)
from sentlab.training import fused_optimizer
from sentlab.training.accelerator_runner import AcceleratorStepRunner

SUBWORD_OVERRIDES = "featurizer.subwords=true vectors.subword_dropout=0"
# Dropout is off, since each path draws its own random numbers.
GRADIENT_MODELS = [
    "simplified_cnn featurizer.subwords=false",
    f"simplified_cnn {SUBWORD_OVERRIDES} trainer.optimizer=adamw "
    "trainer.weight_decay=0.1 trainer.clip=0.5",
    "simplified_cnn model.pooling=max_mean featurizer.subwords=false",
    "text_cnn model.dropout=0 featurizer.subwords=false trainer.sparse_adam=false",
    "lstm model.dropout=0 featurizer.subwords=false trainer.decay=cosine",
    f"lstm model.dropout=0 model.bidirectional=true model.pooling=last {SUBWORD_OVERRIDES}",
    "lstm_lm model.dropout=0 model.pretrain_dropout=0 model.pretrain.epochs=1 "
    "+model.pretrain.group_by_length=false model.pretrain.adam_epsilon=1e-12 "
    "featurizer.subwords=false",
    "char_cnn model.dropout=0 model.length=150 model.filters=8 model.hidden_size=16",
    "bpnn",
    "bpnn trainer.optimizer=sgd trainer.momentum=0.9 trainer.weight_decay=0.01",
    "mlp model.dropout=0 trainer.optimizer=rmsprop",
    "dbn model.rbm.epochs=2",
    "fsdbn model.rbm.epochs=2",
    "hdbn model.rbm.epochs=2",
    "transformer model.dropout=0 model.int16=false",
]
for_each_model = pytest.mark.parametrize(
    "model_spec", GRADIENT_MODELS, ids=lambda model_spec: model_spec.split()[0]
)
TEXTS = [text for text, _ in make_reviews(20, seed=5)] + ["", "unseenword greatest", "great " * 300]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=requires_gpu)])
def device(request):
    return request.param


def train_small_model(directory, model_spec, *overrides):
    directory.mkdir(exist_ok=True)
    if encoder := make_encoder_overrides(model_spec, directory.parent)[:2]:
        config = directory.parent / "bert" / "config.json"
        config.write_text(config.read_text().replace('dropout_prob": 0.1', 'dropout_prob": 0'))
    # The fused Adam adds its epsilon after the bias correction.
    is_adam = "=sgd" not in model_spec and "=rmsprop" not in model_spec
    epsilon = ["trainer.adam_epsilon=1e-12"] if is_adam else []
    rows = [*make_reviews(150), ("?", "bad"), ("superb " * 40, "good")]
    return sentlab.train(
        *f"model={model_spec}".split(),
        *encoder,
        "data=file",
        f"data.path={write_file(directory.parent / 'reviews.csv', format_csv(rows))}",
        "trainer.epochs=2",
        "trainer.batch_size=16",
        *epsilon,
        "trainer.calibrate=false",
        "trainer.precision=32",
        "trainer.group_by_length=false",
        "threads=1",
        *overrides,
        folder=directory,
    )


def get_losses(model):
    return [record["loss"] for record in model.metrics["history"] if "loss" in record]


@for_each_model
def test_accelerator_training_matches_cpu_kernels(model_spec, device, tmp_path, monkeypatch):
    monkeypatch.setattr(convolution, "HAS_INT16", False)
    expected = train_small_model(tmp_path / "kernels", model_spec)
    expected_probabilities = expected.probabilities(TEXTS)

    monkeypatch.setattr(devices, "is_accelerator", lambda device: True)
    kernels = f"kernels={device == 'cuda'}"  # on a GPU, it allows CUDA graphs
    actual = train_small_model(tmp_path / "accelerator", model_spec, f"device={device}", kernels)
    tolerance = 2e-3 if device == "cpu" else 3e-2  # cuDNN trains in TF32
    np.testing.assert_allclose(get_losses(actual), get_losses(expected), rtol=tolerance)
    with using_kernels(False):
        probabilities = actual.probabilities(TEXTS)
        np.testing.assert_allclose(probabilities, expected_probabilities, atol=tolerance)
        probabilities = sentlab.load(expected.folder, device).probabilities(TEXTS)
        np.testing.assert_allclose(probabilities, expected_probabilities, atol=1e-4)


@for_each_model
@pytest.mark.parametrize("target_device", ["meta", pytest.param("cuda", marks=requires_gpu)])
def test_training_step_does_not_synchronize_device(
    model_spec, target_device, tmp_path, monkeypatch
):
    calls = []
    supervised = Model.supervised

    def record_call(model, task, *arguments):
        calls.append((model, task))
        return supervised(model, task, *arguments)

    monkeypatch.setattr(Model, "supervised", record_call)
    dropout = ["model.word_dropout=0.1"] if "featurizer.subwords" in model_spec else []
    train_small_model(tmp_path / "run", model_spec, "trainer.max_steps=1", *dropout)
    model, task = calls[-1]
    stages = [supervised(model.to(target_device), task)]
    if hasattr(model, "compute_nll"):
        stages.append(replace(stages[0], loss=model.compute_nll))

    monkeypatch.setattr(AcceleratorStepRunner, "compute_mean_loss", lambda *_: 1.0)
    if target_device == "meta":  # it has no fused Adam
        monkeypatch.setattr(fused_optimizer, "adam", lambda *_, **__: None)
    for stage in stages:
        runner = AcceleratorStepRunner(model, stage, 10, [])
        if target_device == "cuda":
            torch.cuda.set_sync_debug_mode("error")
        try:
            outputs = runner.step(runner.prepare_step(np.arange(16)))
        finally:
            if target_device == "cuda":
                torch.cuda.set_sync_debug_mode("default")
        assert (
            outputs.gradient_norm.device.type == outputs.losses["main"].device.type == target_device
        )


class AllLayers(nn.Module):
    """Applies every public layer to inputs of shape (tokens, features)."""

    def __init__(self):
        super().__init__()
        self.convolutions = nn.ModuleList(PooledConvolution(6, 5, widths) for widths in (1, [2, 5]))
        self.lstm = LSTM(6, 3, num_layers=2, bidirectional=True)
        self.gru = nn.GRU(6, 3, bidirectional=True, batch_first=True)
        self.rnn = nn.RNN(6, 6, num_layers=2)
        self.attention = AttentionPooling(6)
        self.table = nn.Parameter(torch.randn(40, 6))

    def forward(self, batch):
        vectors = self.table[batch.ids.long()]
        states = self.lstm(vectors, batch) + recur(self.gru, recur(self.rnn, vectors, batch), batch)
        states = states + unpad(pad(vectors, batch).cumsum(1), batch)
        layers = *self.convolutions, self.attention, max_pool, mean_pool, last_pool
        return torch.cat([layer(states, batch) for layer in layers], 1)


@pytest.mark.parametrize("static_shapes", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_layers_ignore_padding_positions_and_tokens(seed, static_shapes, device):
    torch.manual_seed(seed)
    layers = AllLayers().double()
    batch = (
        make_random_sequences(seed, 7, 40) if seed else Sequences(np.int32([]), np.int64([0, 0, 0]))
    )

    def compute_with_gradients(batch):
        outputs = layers(batch)
        gradients = torch.autograd.grad(outputs.sin().sum(), list(layers.parameters()))
        return [value.cpu() for value in (outputs, *gradients)]

    expected = compute_with_gradients(batch)
    layers.to(device)
    collated = transfer_to_device(collate_sequences(batch, static_shapes), torch.device(device))
    torch.testing.assert_close(compute_with_gradients(collated), expected)


def test_multilayer_bidirectional_rnn_is_packed_or_rejects_static_shapes():
    gru, batch = nn.GRU(2, 2, num_layers=2, bidirectional=True), make_random_sequences(0, 5, 9)
    inputs = torch.randn(len(batch.ids), 2)
    actual = recur(gru, inputs, collate_sequences(batch, static_shapes=False))
    torch.testing.assert_close(actual, recur(gru, inputs, batch))
    static = collate_sequences(batch, static_shapes=True)
    with pytest.raises(sentlab.SentlabError, match="num_layers=1, or remove static_shapes"):
        recur(gru, torch.randn(len(static.ids), 2), static)


@pytest.mark.parametrize("seed", range(5))
def test_padding_entries_do_not_change_sparse_matmul(seed):
    sequences = make_random_sequences(seed, 9, 50)
    rows = SparseRows(sequences.ids, sequences.offsets, torch.rand(len(sequences.ids)))
    collated, weight = collate_sparse_rows(rows, static_shapes=True), torch.randn(50, 3)
    assert len(collated.ids).bit_count() == 1
    assert set(collated.ids.tolist()) == set(rows.ids.tolist())
    torch.testing.assert_close(rows_times(collated, weight), rows_times(rows, weight))


def test_length_buckets_bound_count_and_padding():
    lengths = np.arange(8, 4097)
    buckets = round_to_bucket(lengths)
    assert ((lengths <= buckets) & (buckets < 1.25 * lengths)).all()
    assert len(set(buckets)) == 37


def test_replaced_ids_in_collated_subword_batch_match_host_batch(tmp_path):
    model_spec = f"simplified_cnn {SUBWORD_OVERRIDES}"
    pipeline = train_small_model(tmp_path / "run", model_spec, "trainer.max_steps=1").pipeline
    model, batch = pipeline.model.eval(), pipeline.featurizer.transform(TEXTS)
    collated = model.collate(batch)
    actual = model(replace(collated, ids=collated.ids.roll(1)))
    torch.testing.assert_close(actual, model(replace(batch, ids=batch.ids.roll(1))))


def test_batch_with_length_outlier_is_not_padded(tmp_path):
    model = train_small_model(tmp_path / "run", "lstm", "trainer.max_steps=1").pipeline.model

    def collate_lengths(lengths):
        return model.collate(Sequences(np.ones(sum(lengths), np.int32), np.cumsum([0, *lengths])))

    assert collate_lengths([2000] * 63 + [2500]).mask.shape == (64, 2500)
    assert collate_lengths([20] * 63 + [50_000]) is None
