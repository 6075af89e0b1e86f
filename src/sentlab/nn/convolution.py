"""Fused convolution and max pooling over word vectors, on unpadded batches."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..features.batches import Sequences
from ..features.checks import check_ids
from ..kernels import convolution
from ..kernels.checks import rows_are_finite
from ..kernels.simd import HAS_INT16
from ..utils.threads import get_thread_count
from .devices import MAX_DEVICE_FLOATS
from .dispatch import (
    as_array,
    build_row_gradient,
    can_use_kernels,
    gather_embeddings,
    reject_second_derivatives,
)
from .embedding import Embedded
from .inputs import as_embedded
from .padding import PaddedSequences, pad

_FIRST_ROW = np.arange(1)


class PooledConvolution(nn.Module):
    """A 1-D convolution followed by max pooling over each text, without an activation.

    Each text is zero-padded by `kernel_size - 1` at both ends, so any length is valid.

    Parameters
    ----------
    dim : int
        The size of each input vector.
    filters : int
        The number of filters per kernel size.
    kernel_size : int or sequence of int
        The window length in tokens, or several lengths.

    Attributes
    ----------
    output_size : int
        `filters` times the number of kernel sizes.
    weight : Parameter of shape (filters, sum of the kernel sizes, dim)
        The filters of all kernel sizes, concatenated along axis 1.
    bias : Parameter of shape (output_size,)
    """

    def __init__(self, dim: int, filters: int, kernel_size: int | Sequence[int]) -> None:
        super().__init__()
        self.kernel_sizes = [kernel_size] if isinstance(kernel_size, int) else list(kernel_size)
        self.output_size = filters * len(self.kernel_sizes)
        weights = []
        for size in self.kernel_sizes:
            bound = (size * dim) ** -0.5
            weights.append(torch.empty(filters, size, dim).uniform_(-bound, bound))
        self.weight = nn.Parameter(torch.cat(weights, 1))  # (filters, sum of the sizes, dim)
        self.bias = nn.Parameter(torch.zeros(self.output_size))

    def forward(self, words: Embedded | Tensor, batch: Sequences | None = None) -> Tensor:
        """Compute each filter's maximum score over each text's windows.

        Parameters
        ----------
        words : Embedded or Tensor of shape (tokens, dim)
            The output of a `WordEmbedding`, or one row per token of `batch`.
        batch : Sequences, optional
            Defines which tokens belong to each text. Required if `words` is a tensor.

        Returns
        -------
        Tensor of shape (texts, output_size)
            The scores, grouped by kernel size in the order of `kernel_size`.
        """
        weight = self.weight
        words = as_embedded(words, batch, weight.shape[2], "PooledConvolution")
        low_precision = self.training and HAS_INT16
        pooled = convolve_and_pool(
            words.tokens, words.table, weight, low_precision, self.kernel_sizes
        )
        return pooled + self.bias

    def compute_mean(self, words: Embedded, activation: Callable[[Tensor], Tensor]) -> Tensor:
        """Apply mean pooling instead of max pooling.

        This runs in plain PyTorch, since every window has a gradient.

        Parameters
        ----------
        words : Embedded
            The output of a `WordEmbedding`.
        activation : callable
            An elementwise function, applied to the window scores before they are averaged.

        Returns
        -------
        Tensor of shape (texts, output_size)
        """
        batch, means = words.tokens, []
        biases = self.bias.split(self.weight.shape[0])
        weights = self.weight.split(self.kernel_sizes, 1)
        for size, weight, bias in zip(self.kernel_sizes, weights, biases, strict=True):
            if isinstance(batch, PaddedSequences):
                scores, is_window = _score_padded_windows(
                    pad(words.vectors(), batch), batch.mask, weight
                )
                sums = activation(scores + bias).where(is_window[:, :, None], 0).sum(1)
            else:
                sums = weight.new_zeros(len(batch), len(weight))
                # Looking up an unused row would make a sparse optimizer update it.
                filler_id = int(batch.ids.min()) if len(batch.ids) else 0
                for scores, segment_ids in _score_windows(batch, words.table, weight, filler_id):
                    sums = sums.index_add(0, segment_ids, activation(scores + bias).to(sums.dtype))
            window_counts = batch.offsets[1:] - batch.offsets[:-1] + (size - 1)
            means.append(sums / window_counts.clamp(min=1)[:, None])
        return torch.cat(means, 1)

    def score_windows(self, words: Embedded) -> Tensor:
        """Score every window of one text. The layer must have a single kernel size.

        Parameters
        ----------
        words : Embedded
            A batch of one text.

        Returns
        -------
        Tensor of shape (tokens + kernel_size - 1, filters)
            Window `i` ends at token `i`.
        """
        chunks = _score_windows(words.tokens, words.table, self.weight)
        return torch.cat([scores for scores, _ in chunks]) + self.bias

    def find_argmax_windows(self, words: Embedded) -> list[tuple[int, int]]:
        """Find the window of one text at which each filter has its maximum score.

        Parameters
        ----------
        words : Embedded
            A batch of one text.

        Returns
        -------
        list of (int, int)
            For each of the `output_size` filters, the start and exclusive end token index.
        """
        table = as_array(words.table.float().cpu())
        ids, offsets = words.tokens.to("cpu").to_arrays()
        spans = []
        for weight in self.weight.float().cpu().split(self.kernel_sizes, 1):
            filters, size, _ = weight.shape
            windows = convolution.Windows(
                *convolution.build_windows(ids, offsets, len(table), size)
            )
            _, argmax_indices = convolution.forward(windows, table, as_array(weight), 1)
            ends = argmax_indices[0, :filters].astype(int) + 1
            spans += [(max(end - size, 0), min(end, len(ids))) for end in ends.tolist()]
        return spans

    def estimate_float_count(self, lengths: np.ndarray) -> np.ndarray:
        """Estimate the intermediate floats of the PyTorch fallback for each of `lengths`."""
        filters, width, dim = self.weight.shape
        return (lengths + width) * (width * dim + filters)


def convolve_and_pool(
    batch: Sequences,
    table: Tensor,
    weight: Tensor,
    low_precision: bool = False,
    kernel_sizes: list[int] | None = None,
) -> Tensor:
    """Convolve `table[batch.ids]` with `weight`, (filters, sum of sizes, dim), and max-pool."""
    sizes = kernel_sizes or [weight.shape[1]]
    if can_use_kernels(table, weight):
        check_ids(batch, len(table), "the embedding")
        windows = [
            convolution.Windows(*convolution.build_windows(*batch.to_arrays(), len(table), size))
            for size in sizes
        ]
        vectors = as_array(table)
        filters = as_array(weight)
        # The kernel's maximum ignores NaNs, which would hide divergence.
        is_finite = rows_are_finite(vectors, windows[0].words)
        if is_finite and rows_are_finite(filters.reshape(1, -1), _FIRST_ROW):
            results_by_size = [
                _PoolingResult.from_inputs(layout, vectors, size_weight, low_precision)
                for layout, size_weight in zip(
                    windows, _split_by_kernel_size(filters, sizes), strict=True
                )
            ]
            if torch.is_grad_enabled():
                return _PooledConvolutionFunction.apply(table, weight, results_by_size)
            return _concatenate_parts([pooling.scores for pooling in results_by_size])
    weights = weight.split(sizes, 1) if sizes[1:] else [weight]
    if isinstance(batch, PaddedSequences):
        words = pad(gather_embeddings(batch.ids, table), batch)
        pooled = [_convolve_padded(words, batch.mask, size_weight) for size_weight in weights]
    else:
        pooled = [convolve_without_kernels(batch, table, size_weight) for size_weight in weights]
    return torch.cat(pooled, 1) if sizes[1:] else pooled[0]


def _score_windows(
    batch: Sequences, table: Tensor, weight: Tensor, filler_id: int = 0
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield chunks of the windows' scores, (windows, filters), with each window's text index."""
    filter_count, kernel_size, dim = weight.shape
    if not len(table):  # a batch of empty texts
        table = F.pad(table, (0, 0, 0, 1))
    padding = kernel_size - 1
    window_count = len(batch.ids) + len(batch) * padding
    windows_per_text = batch.offsets.diff() + padding
    segment_ids = torch.repeat_interleave(windows_per_text, output_size=window_count)
    indices = (
        torch.arange(len(batch.ids), device=weight.device) + (batch.segment_ids() + 1) * padding
    )
    padded_ids = batch.ids.new_full((window_count + kernel_size,), -1).index_copy(
        0, indices, batch.ids
    )

    chunk_size = max(
        1, MAX_DEVICE_FLOATS // (kernel_size * dim + filter_count)
    )  # one text may exceed the limit
    for start in range(0, max(window_count, 1), chunk_size):
        ids = padded_ids[start : start + chunk_size + kernel_size]
        words = gather_embeddings(ids.clamp(min=filler_id), table).where((ids >= 0)[:, None], 0)
        scores = words.unfold(0, kernel_size, 1)[:-1].mT.flatten(1) @ weight.flatten(1).T
        yield scores, segment_ids[start : start + chunk_size]


def convolve_without_kernels(batch: Sequences, table: Tensor, weight: Tensor) -> Tensor:
    filter_count, kernel_size, _ = weight.shape
    pooled = weight.new_full((len(batch), filter_count), -torch.inf)
    for scores, segment_ids in _score_windows(batch, table, weight):
        text_indices = segment_ids[:, None].expand_as(scores)
        pooled = pooled.scatter_reduce(0, text_indices, scores.to(pooled.dtype), "amax")
    window_counts = batch.offsets.diff() + (kernel_size - 1)
    return pooled.where(window_counts[:, None] > 0, 0)


def _score_padded_windows(words: Tensor, mask: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Return the scores, (texts, windows, filters), and the mask of valid windows."""
    padding = int(weight.shape[1]) - 1
    # As an image of height 1, since only 2-D convolutions take channels-last input without a copy.
    scores = F.conv2d(words.mT[:, :, None], weight.mT[:, :, None], padding=(0, padding))
    return scores.squeeze(2).mT, F.pad(mask, (padding, 0), value=True)


def _convolve_padded(words: Tensor, mask: Tensor, weight: Tensor) -> Tensor:
    """Compute `convolve_without_kernels` from zero-padded `words` (texts, positions, dim)."""
    scores, is_window = _score_padded_windows(words, mask, weight)
    padding = int(weight.shape[1]) - 1
    pooled = scores.where(is_window[:, :, None], -torch.inf).max(1).values
    return pooled if padding else pooled.where(mask[:, :1], 0)  # an empty text has no window


def _split_by_kernel_size(weight: np.ndarray, sizes: list[int]) -> list[np.ndarray]:
    bounds = pairwise([0, *accumulate(sizes)])
    return [np.ascontiguousarray(weight[:, start:stop]) for start, stop in bounds]


def _concatenate_parts(parts: Sequence[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.concatenate(parts, 1) if parts[1:] else parts[0])


class _PoolingResult(NamedTuple):
    """The inputs and results of the forward kernel for one kernel size."""

    windows: convolution.Windows
    vectors: np.ndarray
    filters: np.ndarray
    scores: np.ndarray
    argmax_indices: np.ndarray

    @classmethod
    def from_inputs(
        cls,
        windows: convolution.Windows,
        vectors: np.ndarray,
        filters: np.ndarray,
        low_precision: bool,
    ) -> Self:
        inputs = windows, vectors, filters
        return cls(*inputs, *convolution.forward(*inputs, get_thread_count(), low_precision))

    def compute_gradients(self, grad_output: Tensor) -> tuple[np.ndarray, np.ndarray]:
        inputs = self.windows, self.vectors, self.filters
        return convolution.backward(
            *inputs, self.argmax_indices, as_array(grad_output), get_thread_count()
        )


class _PooledConvolutionFunction(torch.autograd.Function):
    """Handles all kernel sizes in one node, so that their table gradients are summed by row."""

    @staticmethod
    def forward(
        ctx: Any, table: Tensor, weight: Tensor, results_by_size: list[_PoolingResult]
    ) -> Tensor:
        ctx.save_for_backward(table, weight)  # so that autograd detects in-place modification
        ctx.by_size = results_by_size
        return _concatenate_parts([pooling.scores for pooling in results_by_size])

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        reject_second_derivatives()
        table, weight = ctx.saved_tensors
        gradients = map(
            _PoolingResult.compute_gradients,
            ctx.by_size,
            grad_output.split(len(weight), 1),
            strict=True,
        )
        (grad_rows, *other_grad_rows), grad_weights = zip(*gradients, strict=True)
        for grad_part in other_grad_rows:
            grad_rows += grad_part
        word_ids = ctx.by_size[0].windows.words
        grad_table = (
            build_row_gradient(word_ids, grad_rows, table) if ctx.needs_input_grad[0] else None
        )
        return grad_table, _concatenate_parts(grad_weights), None
