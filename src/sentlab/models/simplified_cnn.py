"""The simplified CNN of Hua, Zhong, Li & Chen: one convolution, 1-max pooling, one dense layer."""

from collections import defaultdict
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from ..features.base import Featurizer
from ..features.batches import Sequences
from ..nn import EmbeddingSettings, PooledConvolution, WordEmbedding
from ..nn.embedding import Embedded
from ..text.encoding import TokenizedTexts
from .base import MODELS, Model
from .learner import Contributions


@MODELS.register("simplified_cnn")
class SimplifiedCNN(Model):
    class Settings(Model.Settings, EmbeddingSettings):
        filters: Annotated[int, Field(gt=0, le=16384)]
        kernel_size: Annotated[int, Field(gt=0, le=100)]
        activation: Literal["relu", "tanh"]
        # It has a default, for subclasses whose YAML files do not set it.
        pooling: Literal["max", "mean", "max_mean"] = "max"

    takes = frozenset({"sequences"})
    pads = False
    static_shapes = True
    batch_values = 10_000_000  # large, since each batch recomputes its word-filter products
    max_batch_texts = 32_768

    def __init__(self, settings: Settings, inputs: int, classes: int) -> None:
        super().__init__(settings, inputs, classes)
        dim = settings.embedding_dim
        self.embedding = WordEmbedding(inputs, settings)
        self.convolution = PooledConvolution(dim, settings.filters, settings.kernel_size)
        self.activation = getattr(torch, settings.activation)
        pooled_size = settings.filters * (2 if settings.pooling == "max_mean" else 1)
        self.output = nn.Linear(pooled_size, classes)

    def forward(self, batch: Sequences) -> Tensor:
        return self.output(self._pool_activations(self.embedding(batch)))

    def _pool_activations(self, embedded: Embedded) -> Tensor:
        """Return (texts, filters), or for `max_mean` the maxima and then the means."""
        if self.settings.pooling == "mean":
            return self.convolution.compute_mean(embedded, self.activation)
        # The activation is monotonic, so it commutes with the maximum.
        maxima = self.activation(self.convolution(embedded))
        if self.settings.pooling == "max_mean":
            return torch.cat([maxima, self.convolution.compute_mean(embedded, self.activation)], 1)
        return maxima

    def runs_on_kernels(self) -> bool:
        return self.settings.pooling == "max" and super().runs_on_kernels()

    @torch.no_grad()
    def compute_contributions(
        self, featurizer: Featurizer, text: TokenizedTexts, direction: np.ndarray
    ) -> Contributions | None:
        """Attribute a max-pooled term to its argmax window, and a mean-pooled one to all."""
        if type(self).forward is not SimplifiedCNN.forward:  # an override has other terms
            return None
        (batch,) = self.batches(featurizer.transform(text))
        embedded = self.embedding(batch)
        activations = self._pool_activations(embedded)[0]
        with torch.enable_grad():  # a filter's term is its activation times its gradient
            logits = self.output(activations.requires_grad_())
            (gradients,) = torch.autograd.grad(logits, activations, logits.new_tensor(direction))
        filters, kernel_size = self.settings.filters, self.settings.kernel_size
        spans: list[tuple[int, int]] = []
        terms: list[float] = []
        if self.settings.pooling != "mean":
            spans += self.convolution.find_argmax_windows(embedded)
            terms += (activations * gradients)[:filters].tolist()
        if self.settings.pooling != "max":
            window_terms = (
                self.activation(self.convolution.score_windows(embedded)) @ gradients[-filters:]
            )
            window_ends = range(1, len(window_terms) + 1)
            spans += [(max(end - kernel_size, 0), min(end, len(batch.ids))) for end in window_ends]
            terms += (window_terms / len(window_terms)).tolist()
        baseline = self.output(torch.zeros_like(activations)).cpu().numpy() @ direction
        windows = defaultdict[tuple[int, int], float](float)
        word_terms = np.zeros(len(batch.ids))
        for (start, stop), term in zip(spans, terms, strict=True):
            if stop == start:  # an empty text
                baseline += term
            elif term:
                windows[start, stop] += term
                word_terms[start:stop] += term / (stop - start)
        return Contributions(baseline, word_terms, windows)
