"""A pretrained Hugging Face encoder as a PyTorch module, which maps each text to one vector."""

import json
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from torch import Tensor, nn

from ..errors import SentlabError
from ..nn import devices
from ..nn.collation import round_to_bucket, transfer_to_device
from ..nn.dropout import FastDropout
from ..nn.row_usage import register_lookup
from ..utils.threads import get_thread_count
from . import loading
from .description import DenseLayer, EncoderDescription
from .hub import Repository
from .packed_bert import PackedBert, TokenIds
from .sentence_config import ACTIVATIONS, SentenceModules, read_modules, read_prompt
from .settings import EncoderSettings

if TYPE_CHECKING:
    from transformers import PreTrainedModel

MAX_BUCKET_TOKENS = 4096  # in one forward pass through the network
MAX_ACCELERATOR_TOKENS = 32_768
_MASKED_SCORE = -1e30  # added to an attention score; finite in bfloat16
# These accept a prepared 4-D mask. transformers reads a 2-D one, which synchronises the device.
_STATIC_ARCHITECTURES = ("bert", "camembert", "distilbert", "electra", "roberta", "xlm-roberta")


@dataclass(frozen=True)
class PaddedTokens:
    """Tokenized texts, right-padded. Each field is (texts, positions)."""

    ids: Tensor
    attention_mask: Tensor
    pooling_mask: Tensor


class Encoder(nn.Module):
    """Tokenizes texts, runs the network and pools its states into (texts, description.size)."""

    def __init__(
        self, network: PreTrainedModel, description: EncoderDescription, settings: EncoderSettings
    ) -> None:
        super().__init__()
        self.network = network
        self.description = description
        self.settings = settings
        self.dense = nn.Sequential(*map(_build_dense_layer, description.dense_layers))
        self._packed: PackedBert | None = None
        if isinstance(embedding := network.get_input_embeddings(), nn.Embedding):
            embedding.register_forward_pre_hook(_choose_gradient_layout)
        if getattr(network, "pooler", None) is not None:
            network.pooler = nn.Identity()  # its output is never read, so it is not worth saving
        for name, layer in list(network.named_modules(remove_duplicate=False)):
            if type(layer) is nn.Dropout:
                network.set_submodule(name, FastDropout(layer.p).train(layer.training))

    @classmethod
    def from_pretrained(cls, settings: EncoderSettings, frozen: bool = False) -> Self:
        """Load `settings.encoder` from the Hugging Face hub or from a directory.

        `pooling=auto` follows its sentence-transformers modules. Without those, it is the mean for
        a `frozen` encoder.
        """
        repository = Repository.resolve(settings.encoder, settings.revision)
        with repository.explain_errors("its sentence-transformers files are invalid: "):
            prompt = read_prompt(repository) if settings.prompt is None else settings.prompt
            modules = SentenceModules(settings.pooling)
            if settings.pooling == "auto":
                modules = read_modules(repository)
        pooling = "mean" if frozen and modules.pooling == "auto" else modules.pooling
        with loading.isolate_transformers():
            network = loading.load_network(repository)
            tokenizer = loading.load_tokenizer(repository)
            backend = loading.adapt_tokenizer(repository, tokenizer, network, settings.max_length)
            if modules.lowercase:
                loading.prepend_lowercasing(backend)
            prompt_tokens = loading.count_prompt_tokens(backend, prompt, tokenizer.all_special_ids)
            description = EncoderDescription(
                config=json.loads(network.config.to_json_string()),
                tokenizer=backend.to_str(),
                pooling=pooling,
                size=0,
                prompt=prompt,
                revision=repository.commit,
                skipped_tokens=0 if modules.include_prompt else prompt_tokens,
                dense_layers=modules.dense_layers,
                normalize=modules.normalize,
            )
            with repository.explain_errors("its Dense weights do not match their config.json: "):
                encoder = cls(network, description, settings)
                for layer, weights in zip(encoder.dense, modules.dense_weights, strict=True):
                    layer.load_state_dict(weights)
            # The network may also require images, or a language id.
            with repository.explain_errors("it fails on plain text: "):
                is_causal = encoder._probe_network()
        if pooling == "auto":
            ends_with_cls = backend.encode("a").ids[-1:] == [tokenizer.cls_token_id]
            description.pooling = "last" if is_causal or ends_with_cls else "first"
        if is_causal and pooling == "first":
            raise SentlabError(
                f"encoder={repository.name} reads from left to right, so its first token does not "
                "depend on the text. Change pooling=first to pooling=last or pooling=mean."
            )
        return encoder

    @classmethod
    def from_description(cls, description: EncoderDescription, settings: EncoderSettings) -> Self:
        """Build an encoder with uninitialised weights, for `load_state_dict` to fill."""
        with loading.isolate_transformers():
            return cls(loading.build_network(description.config), description, settings)

    @torch.no_grad()
    def _probe_network(self) -> bool:
        """Set `size`, `masks_padding` and `final_norm`, and return whether the network is causal.

        Each architecture's config names these in its own way, or not at all.
        """
        vocabulary_size = loading.get_vocabulary_size(self.network)
        ids = torch.arange(vocabulary_size - 8, vocabulary_size).clamp(min=0)
        self.description.final_norm = loading.find_final_norm(self.network, ids)
        texts = [ids.tolist(), ids[:1].tolist() * 8, ids[:6].tolist()]
        states = self._compute_states(self.pad_ids(texts))
        if not all(values.sum().isfinite() for values in (states, *self.parameters())):
            raise ValueError("its weights or outputs are not all finite numbers")
        self.description.size = self.dense(states[:, 0]).shape[-1]
        unpadded = self._compute_states(self.pad_ids(texts[2:]))[0]
        self.description.masks_padding = states[2, :6].allclose(unpadded, rtol=1e-4, atol=1e-4)
        return torch.allclose(states[0, 0], states[1, 0], rtol=1e-5, atol=1e-6)

    @property
    def supports_static_shapes(self) -> bool:
        config = self.description.config
        return config.get("model_type") in _STATIC_ARCHITECTURES and not config.get("is_decoder")

    def predicts_in_bfloat16(self, device: torch.device) -> bool:
        """Tell whether bfloat16 replaces `settings.int16`, which only the CPU's kernels have."""
        return self.settings.int16 and device.type != "cpu" and devices.supports_bfloat16(device)

    def forward(self, texts: list[str] | PaddedTokens) -> Tensor:
        """Encode strings, or the result of `pad_ids` on the device, into (texts, size)."""
        if isinstance(texts, PaddedTokens):
            return self._project(self._pool_tokens(texts))
        return self.encode_ids(self.description.tokenize_texts(texts))

    def pad_ids(self, texts: Sequence[TokenIds], static_shapes: bool = False) -> PaddedTokens:
        """Pad on the host: to the longest text, or with `static_shapes` to a bucket size."""
        lengths = np.fromiter(map(len, texts), np.int64)
        width = int(lengths.max())
        if static_shapes:
            width = min(int(round_to_bucket(width)), max(width, self.description.max_length))
        positions = np.arange(width)
        mask = positions < lengths[:, None]
        ids = np.full(mask.shape, max(self.description.config.get("pad_token_id") or 0, 0))
        ids[mask] = np.fromiter(chain.from_iterable(texts), np.int64)
        starts, stops = self.description.get_pooling_spans(lengths)
        pooling_mask = (starts[:, None] <= positions) & (positions < stops[:, None])
        return PaddedTokens(*map(torch.from_numpy, (ids, mask, pooling_mask)))

    def encode_ids(self, texts: Sequence[TokenIds]) -> Tensor:
        """Encode tokenized texts: in int16 if no gradient is needed and `PackedBert` applies."""
        if needs_gradient := self.training or torch.is_grad_enabled():
            self._packed = None  # the optimizer is about to change the weights
        allows_int16 = self.settings.int16 and not needs_gradient
        if allows_int16 and PackedBert.can_run(self.description, self.network.device.type):
            pooled = self._pool_in_int16(texts)
        else:
            pooled = self._pool_in_buckets(texts)
        return self._project(pooled)

    def _project(self, pooled: Tensor) -> Tensor:
        return self.description.normalize_vectors(self.dense(pooled).float())

    def _pool_in_int16(self, texts: Sequence[TokenIds]) -> Tensor:
        if self._packed is None or self._packed.is_stale():
            weights = {name: value.numpy() for name, value in self.state_dict().items()}
            self._packed = PackedBert(self.description, weights)
        return torch.from_numpy(
            self._packed.encode(texts, self.settings.last_layers, get_thread_count())
        )

    def _pool_in_buckets(self, texts: Sequence[TokenIds]) -> Tensor:
        """Run texts of similar lengths together, to minimise the padding."""
        order = np.argsort([-len(text) for text in texts], kind="stable")
        device = self.network.device
        buckets: list[list[TokenIds]] = []
        for index in order:
            if not buckets or not self._fits_bucket(buckets[-1], len(texts[index]), device):
                buckets.append([])
            buckets[-1].append(texts[index])
        pooled = [
            self._pool_tokens(transfer_to_device(self.pad_ids(bucket), device))
            for bucket in buckets
        ]
        return torch.cat(pooled)[torch.from_numpy(order.argsort()).to(device)]

    def _fits_bucket(self, bucket: list[TokenIds], length: int, device: torch.device) -> bool:
        """Tell whether a text of `length` may join `bucket`, which starts with its longest text."""
        max_length = len(bucket[0])
        token_count = len(bucket) * max_length
        on_accelerator = devices.is_accelerator(device)
        if token_count >= (MAX_ACCELERATOR_TOKENS if on_accelerator else MAX_BUCKET_TOKENS):
            return False
        if not self.description.masks_padding:
            return length == max_length
        if on_accelerator or token_count <= 256:  # padding costs less than another pass
            return True
        return length >= (0.75 if token_count <= 1024 else 0.95) * max_length

    def _pool_tokens(self, tokens: PaddedTokens) -> Tensor:
        mask = tokens.pooling_mask[:, :, None]
        return (self._compute_states(tokens) * mask).sum(1, dtype=torch.float32) / mask.sum(1)

    def _compute_states(self, tokens: PaddedTokens) -> Tensor:
        """Return the mean output of the last layers, (texts, positions, size)."""
        if self.supports_static_shapes and devices.is_accelerator(tokens.ids.device):
            dtype = self.network.dtype
            mask = (~tokens.attention_mask[:, None, None]).to(dtype) * _MASKED_SCORE
        else:
            mask = tokens.attention_mask.long()
        run_network = partial(self.network, tokens.ids, attention_mask=mask)
        if self.settings.last_layers == 1:
            return run_network()[0]
        output = run_network(output_hidden_states=True)
        inner = output.hidden_states[1:-1][1 - self.settings.last_layers :]
        inner = [states for states in inner if states.shape == output[0].shape]  # OPT's are wider
        if self.description.final_norm:
            # Unnormalised, they can be 100 times the output, which would vanish in the mean.
            inner = list(map(self.network.get_submodule(self.description.final_norm), inner))
        return torch.stack([*inner, output[0]]).mean(0)


def _choose_gradient_layout(embedding: nn.Embedding, inputs: tuple[Tensor, ...]) -> None:
    embedding.sparse = register_lookup(embedding.weight, inputs[0])


def _build_dense_layer(layer: DenseLayer) -> nn.Module:
    """Build a `Dense` module of sentence-transformers, with the same names for its weights."""
    linear = nn.Linear(layer["in_features"], layer["out_features"], layer["bias"])
    return nn.Sequential(OrderedDict(linear=linear, activation=ACTIVATIONS[layer["activation"]]()))
