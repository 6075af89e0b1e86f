"""A pretrained encoder that is never trained, held as NumPy arrays."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from ..utils.atomic import compute_checksum
from ..utils.cache import compute_fingerprint, get_run_cache
from ..utils.locations import get_library_versions, hash_source_files
from ..utils.progress import time_stage
from ..utils.threads import get_thread_count, use_threads
from .description import EncoderDescription
from .packed_bert import PackedBert, TokenIds
from .settings import EncoderSettings

if TYPE_CHECKING:
    from .module import Encoder


class FrozenEncoder:
    """Runs on the int16 kernels where it can, without importing PyTorch, or else as `Encoder`."""

    def __init__(
        self,
        description: EncoderDescription,
        weights: dict[str, np.ndarray],
        settings: EncoderSettings,
    ) -> None:
        self.description = description
        self.weights = weights
        self.settings = settings
        self._modules: dict[str, Encoder] = {}  # by device

    @classmethod
    def from_pretrained(cls, settings: EncoderSettings) -> Self:
        """Load the encoder, once for all of a run's folds."""
        from .module import Encoder

        loaded = get_run_cache().setdefault("encoders", {})
        if settings not in loaded:
            with time_stage("download"), use_threads():
                encoder = Encoder.from_pretrained(settings, frozen=True)
            weights = {name: tensor.numpy() for name, tensor in encoder.state_dict().items()}
            loaded[settings] = cls(encoder.description, weights, settings)
        return loaded[settings]

    def _uses_int16(self, device: str) -> bool:
        return self.settings.int16 and PackedBert.can_run(self.description, device)

    @cached_property
    def _packed(self) -> PackedBert:
        return PackedBert(self.description, self.weights)

    def _load_module(self, device: str) -> Encoder:
        import torch

        from .module import Encoder

        if device not in self._modules:
            encoder = Encoder.from_description(self.description, self.settings)
            encoder.load_state_dict({name: torch.from_numpy(a) for name, a in self.weights.items()})
            if encoder.predicts_in_bfloat16(torch.device(device)):
                for weight in encoder.network.parameters():  # rotary buffers need float32
                    weight.data = weight.data.bfloat16()
            self._modules[device] = encoder.to(device).eval().requires_grad_(False)
        return self._modules[device]

    def encode_ids(self, texts: Sequence[TokenIds], device: str) -> np.ndarray:
        """Encode tokenized texts into (texts, description.size)."""
        if self._uses_int16(device) and not self.description.dense_layers:
            pooled = self._packed.encode(texts, self.settings.last_layers, get_thread_count())
            return self.description.normalize_vectors(pooled)
        from ..nn import devices

        remedy = "Lower featurizer.max_length, or use a smaller encoder or device=cpu."
        with use_threads(), devices.explain_out_of_memory(device, remedy):
            return self._load_module(device).encode_ids(texts).cpu().numpy()

    @cached_property
    def _weights_checksum(self) -> str:
        return compute_checksum(
            np.ascontiguousarray(self.weights[name]) for name in sorted(self.weights)
        )

    def compute_fingerprint(self, device: str) -> str:
        """Hash every input that a vector depends on, except the text's token ids."""
        description = asdict(self.description)
        for name in ("tokenizer", "prompt", "revision"):
            del description[name]
        description["config"] |= {"transformers_version": None}
        backend = (
            "int16"
            if self._uses_int16(device)
            else [device, self.settings.int16, get_library_versions("torch", "transformers")]
        )
        code = hash_source_files("encoders/*.py", "kernels/*.py")
        return compute_fingerprint(
            self._weights_checksum, description, self.settings.last_layers, backend, code
        )
