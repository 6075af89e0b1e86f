"""Exported graphs give sentlab's probabilities, for any batch size and text length."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import ROOT, format_csv, make_reviews, run_cli, train_run, write_file
from plain_models import EMBEDDING_DIM, MinimalModel, register_test_model
from scipy.special import erf
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import sentlab
from sentlab import nn as layers
from sentlab.inference.export import build_onnx_inputs, export_onnx
from sentlab.nn import exporting

SAVED_DIRECTORY = ROOT / "tests" / "saved" / "format2"
BATCHES = [
    [""],
    ["", ""],
    ["superb"],
    ["superb karen", "", "the film was awful rude zzz broken lotal", "好", "great " * 1500],
]


def assert_export_matches(model, output_directory):
    export_onnx(model, output_directory)
    file = output_directory / "model.onnx"
    assert str(ROOT).encode() not in file.read_bytes()
    session = onnxruntime.InferenceSession(file)
    for texts in BATCHES:
        inputs = build_onnx_inputs(model.pipeline, texts)
        if "ids" in inputs:  # any id may pad
            inputs["ids"][np.arange(inputs["ids"].shape[1]) >= inputs["lengths"][:, None]] = 5
        (actual,) = session.run(["probabilities"], inputs)
        np.testing.assert_allclose(actual, model.probabilities(texts), atol=1e-4)
    return session


@pytest.fixture
def without_torchscript(monkeypatch):
    monkeypatch.delattr(exporting, "_trace_graph")


@pytest.fixture
def train_model(tmp_path, monkeypatch):
    def train_model(model_type):
        path = write_file(tmp_path / "reviews.csv", format_csv(make_reviews(60)))
        overrides = *register_test_model(model_type, monkeypatch), "data=file", f"data.path={path}"
        train_run(tmp_path / "run", *overrides, "trainer.epochs=1")
        return sentlab.load(tmp_path / "run")

    return train_model


# An export takes seconds, so there is one saved model for each `forward`.
@pytest.mark.parametrize("name", ["mlp", "hdbn", "char_cnn", "lstm", "subwords"])
def test_built_in_model_exports(name, tmp_path, without_torchscript):
    session = assert_export_matches(sentlab.load(SAVED_DIRECTORY / name), tmp_path / "onnx")
    if name not in ("mlp", "hdbn"):
        shapes = {value.name: value.shape for value in session.get_inputs()}
        assert shapes == {"ids": ["texts", "positions"], "lengths": ["texts"]}
        no_columns = {"ids": np.zeros((1, 0), np.int64), "lengths": np.zeros(1, np.int64)}
        expected = sentlab.load(SAVED_DIRECTORY / name).probabilities([""])
        np.testing.assert_allclose(session.run(None, no_columns)[0], expected, atol=1e-4)


def test_linear_model_exports_with_its_threshold(tmp_path, without_torchscript):
    model = sentlab.load(SAVED_DIRECTORY / "threshold")
    assert_export_matches(model, tmp_path / "onnx")
    settings = json.loads((tmp_path / "onnx" / "settings.json").read_bytes())
    assert settings["threshold"] == model.threshold is not None


@pytest.mark.parametrize("name", ["ensemble", "spectral", "transformer"])
def test_unsupported_model_is_rejected(name, tmp_path):
    with pytest.raises(sentlab.SentlabError, match=f"model={name} has no ONNX form"):
        export_onnx(sentlab.load(SAVED_DIRECTORY / name), tmp_path / "onnx")


class AllLayersModel(MinimalModel):
    def build(self, inputs, classes):
        self.gru = nn.GRU(EMBEDDING_DIM, 2, num_layers=2, bidirectional=True)
        self.rnn = nn.RNN(4, 4, nonlinearity="relu", bias=False)
        self.convolution = layers.PooledConvolution(4, 2, [1, 3])
        self.attention = layers.AttentionPooling(4)

    def forward(self, batch):
        states = layers.recur(self.gru, self.embedding(batch.ids), batch)
        states = states + layers.recur(self.rnn, states, batch)
        pools = self.convolution, self.attention, layers.mean_pool, layers.last_pool
        return self.output(torch.cat([pool(states, batch) for pool in pools], 1))


class SelfAttention(MinimalModel):
    def build(self, inputs, classes):
        self.layer = nn.TransformerEncoderLayer(EMBEDDING_DIM, 2, EMBEDDING_DIM, batch_first=True)

    def encode(self, vectors, mask):
        padding = ~mask[:, :, 0] & (torch.arange(mask.shape[1]) > 0)
        return self.layer(vectors, src_key_padding_mask=padding)


@pytest.mark.parametrize("model_type", [AllLayersModel, SelfAttention])
def test_plugin_model_exports(model_type, train_model, tmp_path, without_torchscript):
    assert_export_matches(train_model(model_type), tmp_path / "onnx")


class PackedGRU(MinimalModel):
    def build(self, inputs, classes):
        self.gru = nn.GRU(EMBEDDING_DIM, EMBEDDING_DIM)

    def pool(self, batch):
        ids, lengths = batch.padded()
        packed = pack_padded_sequence(self.embedding(ids), lengths.clamp(min=1), True, False)
        return pad_packed_sequence(self.gru(packed)[0])[0].sum(0)


def test_model_with_packed_sequences_exports(train_model, tmp_path):
    assert_export_matches(train_model(PackedGRU), tmp_path / "onnx")


class SciPyActivation(MinimalModel):
    def encode(self, vectors, mask):
        return vectors + torch.from_numpy(erf(vectors.detach().numpy()))


def test_model_that_cannot_be_traced_writes_nothing(train_model, tmp_path):
    with pytest.raises(sentlab.SentlabError, match=r"no ONNX form|nothing was written"):
        export_onnx(train_model(SciPyActivation), tmp_path / "onnx")
    assert not (tmp_path / "onnx").exists()


def test_command_exits_silently_after_the_exporter_has_imported_triton():
    pytest.importorskip("triton")
    result = run_cli("--plugin", "triton", "--version")
    assert (result.returncode, result.stderr) == (0, "")
