"""The packed 16-bit encoder, against transformers and plain PyTorch."""

import numpy as np
import pytest
import torch
import transformers
from helpers import save_tiny_encoder
from torch.nn import functional as F

from sentlab.config.composing import compose_config
from sentlab.encoders.description import EncoderDescription
from sentlab.encoders.module import Encoder
from sentlab.encoders.packed_bert import PackedBert
from sentlab.kernels.int16 import PackedWeight, apply_linear
from sentlab.kernels.simd import HAS_INT16
from sentlab.models.transformer import Transformer

SIZES = {
    "vocab_size": 50,
    "hidden_size": 64,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 602,
}
LENGTHS = [1, 2, 5, 6, 7, 15, 16, 17, 33, 600, 1, 90, 3]
TEXTS = [np.random.default_rng(n).integers(50, size=n).tolist() for n in LENGTHS]


def build_packed_and_reference(model_type):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **SIZES, hidden_dim=192)
    network = transformers.AutoModel.from_config(config).eval().requires_grad_(False)
    for parameter in network.parameters():
        parameter += 0.1 * torch.randn_like(parameter)  # so that biases and attention matter
    weights = {name: values.numpy() for name, values in network.state_dict().items()}
    assert PackedBert.supports_config(config.to_dict())
    return PackedBert(EncoderDescription(config.to_dict(), "", "mean", 64), weights), network


@pytest.mark.parametrize(
    "model_type", ["bert", "distilbert", "roberta", "xlm-roberta", "camembert"]
)
def test_packed_bert_matches_transformers_per_text(model_type):
    packed, network = build_packed_and_reference(model_type)
    states = [network(torch.tensor([text]))[0][0].numpy() for text in TEXTS]
    expected = {
        "mean": [text.mean(0) for text in states],
        "first": [text[0] for text in states],
        "last": [text[-1] for text in states],
    }
    for pooling, vectors in expected.items():
        packed.description.pooling = pooling
        np.testing.assert_allclose(packed.encode(TEXTS, 1, 1), vectors, atol=2e-3)


def test_embedding_is_independent_of_batch_and_thread_count():
    packed, _ = build_packed_and_reference("bert")
    unbatched = np.concatenate([packed.encode([text], 2, 1) for text in TEXTS])
    np.testing.assert_array_equal(packed.encode(TEXTS, 2, 1), unbatched)
    np.testing.assert_array_equal(packed.encode(TEXTS[::-1], 2, 2)[::-1], unbatched)
    assert packed.encode([], 2, 1).shape == (0, 64)


@pytest.mark.parametrize(
    "config_update",
    [
        {"model_type": "albert"},
        {"is_decoder": True},
        {"hidden_act": "relu"},
        {"position_embedding_type": "relative_key"},
        {"num_attention_heads": 16},
        {"intermediate_size": 100},
    ],
)
def test_packed_bert_rejects_unsupported_configs(config_update):
    assert not PackedBert.supports_config(
        transformers.BertConfig(**SIZES).to_dict() | config_update
    )


@pytest.mark.parametrize("depth", [2, 384, 4096])
def test_int16_matmul_has_bounded_error_without_overflow(depth):
    rows = np.random.default_rng(0).standard_normal((64, depth), np.float32)
    rows[0] = 0
    rows[1] = 1
    rows[2] = -1e6
    rows[3, 0] = 1e4  # an outlier, as transformers have
    # Multiplying each row by itself maximises the accumulated sums.
    actual = apply_linear(rows[:61], PackedWeight.from_rows(rows), np.zeros(64, np.float32))
    norms = np.linalg.norm(rows, axis=1)
    error = np.abs(actual - rows[:61].astype(np.float64) @ rows.T)
    assert (error <= 1e-4 * np.outer(norms[:61], norms)).all()


def test_gelu_matches_pytorch():
    points = np.append(np.linspace(-12, 12, 1022), [-1e4, 1e4]).astype(np.float32)
    zero_weight = PackedWeight.from_rows(np.zeros((1024, 2), np.float32))
    actual = apply_linear(np.zeros((1, 2), np.float32), zero_weight, points, gelu=True)[0]
    np.testing.assert_allclose(actual, F.gelu(torch.from_numpy(points)), atol=3e-5)


@pytest.mark.skipif(not HAS_INT16, reason="no int16 products")
def test_int16_weights_are_repacked_after_updates(tmp_path):
    config = compose_config(["model=transformer", f"model.encoder={save_tiny_encoder(tmp_path)}"])
    encoder = Encoder.from_pretrained(Transformer.Settings.parse(config["model"]))

    @torch.no_grad()
    def compute_rounding_error():
        vectors = []
        for int16 in (True, False):
            encoder.settings = encoder.settings.model_copy(update={"int16": int16})
            vectors.append(encoder.eval().encode_ids([[2, 7, 9, 3], [2, 3]]))
        return ((vectors[0] - vectors[1]).norm() / vectors[1].norm()).item()

    assert 0 < compute_rounding_error() < 1e-3
    encoder.load_state_dict({name: 2 * value for name, value in encoder.state_dict().items()})
    assert 0 < compute_rounding_error() < 1e-3
    encoder.network.encoder.layer[0].output.dense.weight.data.normal_()  # as an optimizer does
    assert 0 < compute_rounding_error() < 1e-3
