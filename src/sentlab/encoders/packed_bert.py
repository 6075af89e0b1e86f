"""Predict with a BERT, DistilBERT or RoBERTa on the CPU, in 16-bit integers and without padding."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from ..kernels.int16 import WIDTH, PackedWeight, apply_linear
from ..kernels.matmul import BLOCK
from ..kernels.runtime import map_ordered
from ..kernels.simd import HAS_INT16
from ..kernels.transformer import add_and_normalize, compute_attention
from ..utils.threads import are_kernels_enabled
from .description import EncoderDescription

PACK_TOKENS = 512  # a pack of texts is closed once it has this many
_ROBERTA_TYPES = ("roberta", "xlm-roberta", "camembert")

TokenIds = Sequence[int]  # one text's tokens, of which there is at least one
Dense = tuple[PackedWeight, np.ndarray]  # weight and bias
Norm = tuple[np.ndarray, np.ndarray, float]  # weight, bias and epsilon


# DistilBERT is a BERT without token types, under other names.
_DISTILBERT_OPTIONS = {
    "hidden_size": "dim",
    "hidden_act": "activation",
    "intermediate_size": "hidden_dim",
    "num_attention_heads": "n_heads",
    "num_hidden_layers": "n_layers",
}
_DISTILBERT_WEIGHTS = {
    "transformer.": "encoder.",
    "q_lin": "self.query",
    "k_lin": "self.key",
    "v_lin": "self.value",
    "out_lin": "output.dense",
    "sa_layer_norm": "attention.output.LayerNorm",
    "ffn.lin1": "intermediate.dense",
    "ffn.lin2": "output.dense",
    "output_layer_norm": "output.LayerNorm",
}


def _convert_to_bert_config(config: Mapping[str, Any]) -> Mapping[str, Any]:
    if config["model_type"] != "distilbert":
        return config
    options = {
        name: config[distilbert_name] for name, distilbert_name in _DISTILBERT_OPTIONS.items()
    }
    return {"model_type": "bert", "layer_norm_eps": 1e-12, **options}


def _convert_to_bert_name(name: str) -> str:
    for distilbert_name, bert_name in _DISTILBERT_WEIGHTS.items():
        name = name.replace(distilbert_name, bert_name)
    return name.removeprefix("network.")


class _Layer(NamedTuple):
    qkv: Dense
    attention_output: Dense
    attention_norm: Norm
    intermediate: Dense
    output: Dense
    output_norm: Norm


class PackedBert:
    """Runs a Hugging Face network from its config and its float32 weights, without PyTorch."""

    @staticmethod
    def supports_config(config: Mapping[str, Any]) -> bool:
        """Tell whether this class computes what the network with this config does."""
        config = _convert_to_bert_config(config)
        return (
            config["model_type"] in ("bert", *_ROBERTA_TYPES)
            and config["hidden_act"] == "gelu"
            and not config.get("is_decoder")
            and config.get("position_embedding_type", "absolute") == "absolute"
            and config["hidden_size"] % (config["num_attention_heads"] * BLOCK) == 0
            and config["hidden_size"] % WIDTH == 0
            and config["intermediate_size"] % WIDTH == 0
        )

    @classmethod
    def can_run(cls, description: EncoderDescription, device: str) -> bool:
        """Tell whether the network is supported, and the kernels are faster on `device`."""
        return (
            device == "cpu"
            and HAS_INT16
            and are_kernels_enabled()
            and cls.supports_config(description.config)
        )

    def __init__(self, description: EncoderDescription, weights: Mapping[str, np.ndarray]) -> None:
        """Quantize `weights`, which are an `Encoder`'s `state_dict`."""
        self.description = description
        config = _convert_to_bert_config(description.config)
        weights = {_convert_to_bert_name(name): array for name, array in weights.items()}

        def load_dense(*names: str) -> Dense:
            weight = np.concatenate([weights[f"{name}.weight"] for name in names])
            bias = np.concatenate([weights[f"{name}.bias"] for name in names])
            return PackedWeight.from_rows(weight), bias

        def load_norm(name: str) -> Norm:
            prefix = f"{name}.LayerNorm"
            return weights[f"{prefix}.weight"], weights[f"{prefix}.bias"], config["layer_norm_eps"]

        def load_layer(name: str) -> _Layer:
            return _Layer(
                load_dense(
                    *(f"{name}.attention.self.{part}" for part in ("query", "key", "value"))
                ),
                load_dense(f"{name}.attention.output.dense"),
                load_norm(f"{name}.attention.output"),
                load_dense(f"{name}.intermediate.dense"),
                load_dense(f"{name}.output.dense"),
                load_norm(f"{name}.output"),
            )

        self.heads = config["num_attention_heads"]
        self.padding_id = config["pad_token_id"] if config["model_type"] in _ROBERTA_TYPES else None
        self.words = weights["embeddings.word_embeddings.weight"]
        token_types = weights.get("embeddings.token_type_embeddings.weight", [0])
        self.positions = weights["embeddings.position_embeddings.weight"] + token_types[0]
        self.embedding_norm = load_norm("embeddings")
        self.layers = [load_layer(f"encoder.layer.{n}") for n in range(config["num_hidden_layers"])]
        # Views of about 64 values of each array. The large word embedding is used without a copy.
        self._samples = [array.reshape(-1)[:: array.size // 64 | 1] for array in weights.values()]
        self._original_samples = np.concatenate(self._samples).tobytes()

    def is_stale(self) -> bool:
        """Tell whether `weights` were overwritten in place, as by averaging or a checkpoint."""
        return np.concatenate(self._samples).tobytes() != self._original_samples

    def _compute_position_ids(self, text: TokenIds) -> np.ndarray:
        if self.padding_id is None:
            return np.arange(len(text))
        is_token = np.not_equal(text, self.padding_id)  # RoBERTa skips a literal <pad> in a text
        return is_token.cumsum() * is_token + self.padding_id

    def iterate_hidden_states(
        self, texts: Sequence[TokenIds], threads: int
    ) -> Iterator[np.ndarray]:
        """Yield (tokens, size) for the embedding and each layer. The buffer is reused."""
        apply_dense = partial(apply_linear, thread_count=threads)
        offsets = _compute_offsets(texts)
        states = self.words[list(chain.from_iterable(texts))]
        positions = self.positions[
            np.concatenate([self._compute_position_ids(text) for text in texts])
        ]
        add_and_normalize(states, positions, *self.embedding_norm)
        yield states
        for layer in self.layers:
            context = compute_attention(apply_dense(states, *layer.qkv), offsets, self.heads)
            update = apply_dense(context, *layer.attention_output)
            add_and_normalize(states, update, *layer.attention_norm)
            update = apply_dense(apply_dense(states, *layer.intermediate, gelu=True), *layer.output)
            add_and_normalize(states, update, *layer.output_norm)
            yield states

    def encode(self, texts: Sequence[TokenIds], layer_count: int, threads: int) -> np.ndarray:
        """Average the last layers' pooled states, (texts, size). Only a single pack is split up."""
        packed_texts = list(split_into_packs(texts))

        def encode_pack(pack: Sequence[TokenIds]) -> np.ndarray:
            offsets = _compute_offsets(pack)
            spans = np.stack(self.description.get_pooling_spans(np.diff(offsets))) + offsets[:-1]
            all_states = self.iterate_hidden_states(pack, threads if len(packed_texts) == 1 else 1)
            last_states = islice(all_states, max(len(self.layers) - layer_count, 0) + 1, None)
            pooled = [
                [states[start:stop].mean(0) for start, stop in spans.T] for states in last_states
            ]
            return np.mean(pooled, 0)

        return np.concatenate([self.words[:0], *map_ordered(encode_pack, packed_texts, threads)])


def split_into_packs(texts: Sequence[TokenIds]) -> Iterator[Sequence[TokenIds]]:
    """Split `texts`, in order, into packs of about PACK_TOKENS tokens."""
    start = 0
    token_count = 0
    for stop, text in enumerate(texts, 1):
        token_count += len(text)
        if token_count >= PACK_TOKENS or stop == len(texts):
            yield texts[start:stop]
            start = stop
            token_count = 0


def _compute_offsets(texts: Sequence[TokenIds]) -> np.ndarray:
    return np.cumsum([0, *map(len, texts)])
