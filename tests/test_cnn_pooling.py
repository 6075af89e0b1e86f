"""The simplified CNN's `model.pooling`."""

import json

import numpy as np
import pytest
import torch
from helpers import ROOT, format_csv, make_random_sequences, make_reviews, train_run, write_file
from test_export import assert_export_matches
from torch.nn import functional as F

import sentlab
from sentlab.config.composing import compose_config
from sentlab.config.size_overrides import get_effective_config
from sentlab.inference.packing import pack_model
from sentlab.models.simplified_cnn import SimplifiedCNN
from sentlab.nn import convolution, using_kernels
from sentlab.nn.collation import collate_sequences
from sentlab.serialization.migration import migrate_settings

TEXTS = ["", "superb", "karen was awful rude lotal superb"]


def compute_expected_logits(model, batch):
    """Compute reference logits with `conv1d`, one text at a time."""
    layer, rows = model.convolution, []
    for ids in batch.ids.long().split(batch.sizes().tolist()):
        padding = model.settings.kernel_size - 1
        embeddings = F.pad(model.embedding.weight[ids].T, (padding, padding))
        feature_maps = F.conv1d(embeddings, layer.weight.mT, layer.bias).tanh()
        pooled = {
            "mean": [feature_maps.mean(1)],
            "max_mean": [feature_maps.amax(1), feature_maps.mean(1)],
        }
        rows.append(torch.cat(pooled[model.settings.pooling]))
    return model.output(torch.stack(rows))


@pytest.mark.parametrize("pooling", ["mean", "max_mean"])
@pytest.mark.parametrize("static_shapes", [None, False, True], ids=["flat", "padded", "static"])
def test_logits_and_gradients_match_conv1d(pooling, static_shapes, monkeypatch):
    monkeypatch.setattr(convolution, "MAX_DEVICE_FLOATS", 200)  # so that texts span chunks
    section = get_effective_config(compose_config([]), is_large=False)["model"]
    section |= {"pooling": pooling, "activation": "tanh", "filters": 5, "embedding_dim": 4}
    torch.manual_seed(0)
    model = SimplifiedCNN(SimplifiedCNN.Settings.parse(section), 50, 3).eval()
    torch.nn.init.normal_(model.convolution.bias)
    batch = make_random_sequences(0, text_count=6, vocabulary_size=50)
    with using_kernels(static_shapes is None):
        actual = model(batch if static_shapes is None else collate_sequences(batch, static_shapes))
    expected = compute_expected_logits(model, batch)
    torch.testing.assert_close(actual, expected)
    gradients = (
        [
            gradient.to_dense()
            for gradient in torch.autograd.grad(logits.square().sum(), [*model.parameters()])
        ]
        for logits in (actual, expected)
    )
    torch.testing.assert_close(*gradients)


@pytest.fixture(scope="module", params=["mean", "max_mean"])
def trained_model(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp(request.param)
    path = write_file(directory / "reviews.csv", format_csv(make_reviews(90)))
    overrides = "model.filters=8", "model.embedding_dim=8", "vectors.source=random"
    overrides += "trainer.epochs=2", "data=file", f"data.path={path}"
    train_run(directory / "run", f"model.pooling={request.param}", *overrides)
    return sentlab.load(directory / "run")


@pytest.mark.parametrize("text", TEXTS)
def test_explanation_weights_sum_to_log_odds(trained_model, text):
    explanation = trained_model.explain(text)
    probabilities = explanation["probabilities"]
    expected = np.log(probabilities[explanation["label"]] / probabilities[explanation["against"]])
    actual = explanation["baseline"] + sum(word["weight"] for word in explanation["words"])
    assert explanation["method"] == "exact"
    assert actual == pytest.approx(expected, abs=1e-3)


def test_packed_model_matches_original_probabilities(trained_model, tmp_path):
    pack_model(trained_model, tmp_path / "model.sentlab")
    actual = sentlab.load(tmp_path / "model.sentlab").probabilities(TEXTS)
    np.testing.assert_allclose(actual, trained_model.probabilities(TEXTS), atol=0.03)


@pytest.mark.parametrize("trained_model", ["max_mean"], indirect=True)
def test_exported_model_matches_original_probabilities(trained_model, tmp_path):
    assert_export_matches(trained_model, tmp_path / "onnx")


@pytest.mark.parametrize("name", ["format1", "format2"])
def test_earlier_formats_migrate_to_max_pooling(name):
    file = ROOT / "tests/saved" / name / "simplified_cnn/model/model.json"
    assert migrate_settings(json.loads(file.read_bytes()))["model"]["pooling"] == "max"
