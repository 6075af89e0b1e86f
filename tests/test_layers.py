"""The layers of sentlab.nn against plain PyTorch, with valid and invalid inputs."""

import pytest
import torch
from helpers import make_random_sequences, read_predictions, train_run
from torch import nn
from torch.nn import functional as F

from sentlab import SentlabError
from sentlab import nn as layers
from sentlab.features.batches import Sequences, SparseRows
from sentlab.nn import Embedded

VOCABULARY_SIZE, EMBEDDING_DIM = 30, 6
BATCH = make_random_sequences(0, text_count=7, vocabulary_size=VOCABULARY_SIZE)


class BagOfWords(nn.Module):
    def forward(self, words):
        ids, offsets = words.tokens.ids, words.tokens.offsets
        return layers.rows_times(SparseRows(ids, offsets, torch.ones(len(ids))), words.table)


class PooledLSTM(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = layers.LSTM(EMBEDDING_DIM, 5, 2, bidirectional=True)

    def forward(self, words):
        return layers.max_pool(self.lstm(words), words.tokens)


@pytest.fixture(params=["convolution", "lstm", "bags"])
def layer(request, thread_count):
    torch.manual_seed(0)
    convolution = layers.PooledConvolution(EMBEDDING_DIM, 5, [1, 3])
    return {"convolution": convolution, "lstm": PooledLSTM(), "bags": BagOfWords()}[
        request.param
    ].eval()


@pytest.fixture
def table():
    return nn.Parameter(torch.randn(VOCABULARY_SIZE, EMBEDDING_DIM))


def split_by_text(states):
    return states.split(BATCH.offsets.diff().tolist())


def compute_gradients(output, inputs, **options):
    result = torch.autograd.grad(output.sin().sum(), inputs, **options)
    return [gradient.to_dense().float() for gradient in result]


@pytest.mark.parametrize("table_variant", ["parameter", "computed", "transposed", "float64"])
def test_kernels_match_pytorch_for_all_embedding_table_layouts(layer, table, table_variant):
    make_table = {
        "parameter": lambda: table,
        "computed": lambda: table.tanh(),
        "transposed": lambda: table.T.contiguous().T,
        "float64": lambda: table.double(),
    }[table_variant]
    layer.to(make_table().dtype)
    results = []
    for use_kernels in (True, False):
        with layers.using_kernels(use_kernels):
            output = layer(Embedded(make_table(), BATCH))
        results.append([output, *compute_gradients(output, [table, *layer.parameters()])])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_gradients_match_after_second_backward_and_output_mutation(layer, table):
    inputs = [table, *layer.parameters()]
    output = layer(Embedded(table, BATCH))
    expected_gradients = compute_gradients(output, inputs, retain_graph=True)
    torch.testing.assert_close(
        compute_gradients(output, inputs), expected_gradients, atol=0, rtol=0
    )
    mutated_output = layer(Embedded(table, BATCH)).mul_(2).div_(2)
    torch.testing.assert_close(
        compute_gradients(mutated_output, inputs), expected_gradients, atol=0, rtol=0
    )


def test_in_place_input_mutation_is_detected(table):
    vectors = table * 1
    output = layers.PooledConvolution(EMBEDDING_DIM, 2, 2)(Embedded(vectors, BATCH))
    vectors.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.sum().backward()


def test_second_derivatives_require_disabled_kernels(table):
    layer = layers.PooledConvolution(EMBEDDING_DIM, 2, 2)
    with pytest.raises(SentlabError, match="kernels=false"):
        compute_gradients(layer(Embedded(table * 1, BATCH)), table, create_graph=True)
    with layers.using_kernels(False):
        (derivative,) = compute_gradients(
            layer(Embedded(table * 1, BATCH)), table, create_graph=True
        )
    assert compute_gradients(derivative, layer.weight)[0].any()


@pytest.mark.parametrize("invalid_id", [VOCABULARY_SIZE, -1, 2**31 - 1])
def test_out_of_range_id_is_rejected(layer, table, invalid_id):
    batch = Sequences(torch.tensor([1, invalid_id], dtype=torch.int32), torch.tensor([0, 2]))
    with pytest.raises(SentlabError, match=f"the id {invalid_id},"):
        layer(Embedded(table, batch))


def test_out_of_range_offsets_are_rejected(layer, table):
    with pytest.raises(SentlabError, match="offsets must rise"):
        layer(Embedded(table, Sequences(BATCH.ids, BATCH.offsets * 2)))


def test_invalid_shapes_are_rejected(table):
    for layer in (
        layers.PooledConvolution(EMBEDDING_DIM + 1, 2, 2),
        layers.LSTM(EMBEDDING_DIM + 1, 2),
    ):
        with pytest.raises(SentlabError, match="size 7, but got 6"):
            layer(Embedded(table, BATCH))
    padded = F.embedding(BATCH.padded()[0], table)
    for pool in (
        layers.max_pool,
        layers.mean_pool,
        layers.last_pool,
        layers.AttentionPooling(EMBEDDING_DIM),
    ):
        with pytest.raises(SentlabError, match="a row for each of"):
            pool(padded, BATCH)
    with pytest.raises(SentlabError, match="batch_first"):
        layers.unpad(padded.transpose(0, 1), BATCH)


def test_nan_propagates_only_to_affected_texts(layer, table):
    table.data[0] = torch.nan
    output = layer(Embedded(table, BATCH))
    expected = [0 in ids for ids in split_by_text(BATCH.ids)]
    assert any(expected) and output.isnan().any(1).tolist() == expected


def test_nan_in_weight_or_gradient_propagates(table):
    convolution = layers.PooledConvolution(EMBEDDING_DIM, 2, 2)
    convolution.weight.data[0, 0, 0] = torch.nan
    assert convolution(Embedded(table, BATCH)).isnan().any()
    (layers.LSTM(EMBEDDING_DIM, 2)(Embedded(table, BATCH)) * torch.nan).sum().backward()
    assert table.grad.to_dense().isnan().any()


def test_batch_of_empty_texts_has_zero_output_and_gradient(layer, table):
    empty = Sequences(BATCH.ids[:0], torch.zeros(3, dtype=torch.int64))
    output = layer(Embedded(table, empty))
    assert len(output) == 2 and not output.any()
    assert not compute_gradients(output, table)[0].any()


def test_multiple_widths_match_concatenated_pytorch_convolutions(table):
    layer = layers.PooledConvolution(EMBEDDING_DIM, 4, [2, 5]).eval()
    vectors = F.embedding(BATCH.ids, table)
    expected = [
        [
            F.conv1d(F.pad(text.T, (padding, padding)), weight.mT).amax(1)
            for text in split_by_text(vectors)
        ]
        for padding, weight in ((1, layer.weight[:, :2]), (4, layer.weight[:, 2:]))
    ]
    torch.testing.assert_close(
        layer(vectors, BATCH), torch.cat(list(map(torch.stack, expected)), 1)
    )


@pytest.mark.parametrize(
    "make_module",
    [
        lambda: nn.LSTM(EMBEDDING_DIM, 4, num_layers=2),
        lambda: nn.LSTM(EMBEDDING_DIM, 4, bias=False),
        lambda: nn.LSTM(EMBEDDING_DIM, 7, proj_size=4),
        lambda: nn.GRU(EMBEDDING_DIM, 2, bidirectional=True, batch_first=True),
        lambda: nn.utils.parametrizations.weight_norm(nn.LSTM(EMBEDDING_DIM, 4), "weight_hh_l0"),
    ],
)
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_custom_recurrent_module_runs_its_own_forward(make_module, table):
    lstm = layers.LSTM(EMBEDDING_DIM, 4)
    lstm.layers[0] = module = make_module()
    texts = split_by_text(F.embedding(BATCH.ids, table))
    expected = torch.cat([module(text)[0] for text in texts if len(text)])
    torch.testing.assert_close(lstm(Embedded(table, BATCH)), expected)


@pytest.mark.parametrize("hook_type", ["forward_hook", "forward_pre_hook"])
def test_lstm_layer_hook_is_called(hook_type, table):
    lstm = layers.LSTM(EMBEDDING_DIM, 4)
    expected = lstm(Embedded(table, BATCH))
    calls = []
    getattr(lstm.layers[0], f"register_{hook_type}")(lambda *arguments: calls.append(arguments))
    torch.testing.assert_close(lstm(Embedded(table, BATCH)), expected)
    assert len(calls) == 1


def test_attention_is_a_softmax_within_each_text():
    attention, states = (
        layers.AttentionPooling(EMBEDDING_DIM),
        torch.randn(len(BATCH.ids), EMBEDDING_DIM),
    )
    attention.score[2].weight.data *= 1000  # scores whose exponentials overflow
    expected = [(attention.score(text).softmax(0) * text).sum(0) for text in split_by_text(states)]
    torch.testing.assert_close(attention(states, BATCH), torch.stack(expected), atol=1e-3, rtol=0)


def test_pad_and_unpad_round_trip():
    states = torch.randn(len(BATCH.ids), EMBEDDING_DIM)
    padded = layers.pad(states, BATCH)
    assert torch.equal(padded, nn.utils.rnn.pad_sequence(split_by_text(states), batch_first=True))
    assert torch.equal(layers.unpad(padded, BATCH), states)


def test_disabling_kernels_skips_them_and_trains_identically(tmp_path, monkeypatch):
    overrides = "model=lstm", "model.dropout=0", "vectors.source=random", "trainer.epochs=1"
    train_run(tmp_path / "kernels", *overrides)
    for name in ("lstm.forward", "adam.update_rows"):
        monkeypatch.setattr(f"sentlab.kernels.{name}", None)
    train_run(tmp_path / "plain", *overrides, "kernels=false")
    for actual, expected in zip(
        *(read_predictions(tmp_path / name) for name in ("kernels", "plain")), strict=True
    ):
        assert actual["probabilities"] == pytest.approx(expected["probabilities"], abs=5e-3)
