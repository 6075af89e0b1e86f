"""Pool token states, (tokens, size), into text vectors, (texts, size)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..features.batches import Sequences
from ..features.checks import check_ids
from ..kernels.lstm import find_argmax_positions
from ..kernels.simd import LANES
from .dispatch import as_array, can_use_kernels
from .inputs import check_states
from .padding import PaddedSequences, pad, unpad


def _sum_segments(states: Tensor, batch: Sequences) -> Tensor:
    if isinstance(batch, PaddedSequences):
        return pad(states, batch).sum(1)
    return states.new_zeros(len(batch), states.shape[1]).index_add(0, batch.segment_ids(), states)


def _get_lengths(batch: Sequences) -> Tensor:
    return (batch.offsets[1:] - batch.offsets[:-1])[:, None]


def mean_pool(states: Tensor, batch: Sequences) -> Tensor:
    """Compute the mean of each unit over each text.

    Parameters
    ----------
    states : Tensor of shape (tokens, size)
        One row per token of `batch`.
    batch : Sequences
        Defines which tokens belong to each text.

    Returns
    -------
    Tensor of shape (texts, size)
        The row of an empty text is zero.
    """
    check_states(states, batch, "mean_pool")
    return _sum_segments(states, batch) / _get_lengths(batch).clamp(min=1)


def max_pool(states: Tensor, batch: Sequences) -> Tensor:
    """Compute the maximum of each unit over each text.

    Parameters
    ----------
    states : Tensor of shape (tokens, size)
        One row per token of `batch`.
    batch : Sequences
        Defines which tokens belong to each text.

    Returns
    -------
    Tensor of shape (texts, size)
        The row of an empty text is zero.
    """
    check_states(states, batch, "max_pool")
    if isinstance(batch, PaddedSequences):
        maxima = pad(states, batch).where(batch.mask[:, :, None], -torch.inf).max(1).values
        return maxima.where(batch.mask[:, :1], 0)
    size = states.shape[1]
    if not (can_use_kernels(states) and states.detach().sum().isfinite()):  # the kernel skips NaNs
        text_indices = batch.segment_ids()[:, None].expand_as(states)
        pooled = states.new_zeros(len(batch), size)
        return pooled.scatter_reduce(0, text_indices, states, "amax", include_self=False)
    check_ids(batch, 2**31, "a batch")
    padding = -size % LANES  # the kernel reads whole SIMD registers
    padded = F.pad(states.detach(), (0, padding)) if padding else states
    token_indices = find_argmax_positions(as_array(padded), batch.offsets.numpy())
    return _gather_states(states, torch.from_numpy(token_indices)[:, :size], batch)


def last_pool(states: Tensor, batch: Sequences, bidirectional: bool = False) -> Tensor:
    """Select the final recurrent state of each text.

    Parameters
    ----------
    states : Tensor of shape (tokens, size)
        One row per token of `batch`.
    batch : Sequences
        Defines which tokens belong to each text.
    bidirectional : bool, default=False
        If true, the second half of the units is the backward direction, and is taken from the
        first token instead of the last.

    Returns
    -------
    Tensor of shape (texts, size)
        The row of an empty text is zero.
    """
    check_states(states, batch, "last_pool")
    unit_indices = torch.arange(states.shape[1], device=states.device)
    is_forward = unit_indices < len(unit_indices) // (1 + bidirectional)
    token_indices = torch.where(is_forward, batch.offsets[1:, None] - 1, batch.offsets[:-1, None])
    return _gather_states(states, token_indices, batch)


def _gather_states(states: Tensor, token_indices: Tensor, batch: Sequences) -> Tensor:
    if isinstance(batch, PaddedSequences) or not len(states):
        states = F.pad(states, (0, 0, 0, 1))  # a valid row for the indices of empty texts
    is_nonempty = _get_lengths(batch) > 0
    return states.gather(0, token_indices * is_nonempty).where(is_nonempty, 0)


class AttentionPooling(nn.Module):
    """A weighted mean of each text's states, with additive attention (Yang et al. 2016).

    Parameters
    ----------
    size : int
        The size of each input state, and of the output.
    hidden_size : int, optional
        The size of the scoring network's hidden layer. The default is `size`.
    """

    def __init__(self, size: int, hidden_size: int | None = None) -> None:
        super().__init__()
        hidden_size = hidden_size or size
        self.score = nn.Sequential(
            nn.Linear(size, hidden_size), nn.Tanh(), nn.Linear(hidden_size, 1, bias=False)
        )

    def weights(self, states: Tensor, batch: Sequences) -> Tensor:
        """Compute the attention weights.

        Parameters
        ----------
        states : Tensor of shape (tokens, size)
            One row per token of `batch`.
        batch : Sequences
            Defines which tokens belong to each text.

        Returns
        -------
        Tensor of shape (tokens, 1)
            The weights of each text's tokens sum to 1.
        """
        check_states(states, batch, "AttentionPooling")
        scores = self.score(states).to(states.dtype)
        if isinstance(batch, PaddedSequences):
            minimum = torch.finfo(scores.dtype).min  # -inf would give an empty text NaNs
            padded = pad(scores, batch).where(batch.mask[:, :, None], minimum)
            return unpad(padded.softmax(1), batch)
        text_indices = batch.segment_ids()
        weights = (scores - max_pool(scores.detach(), batch).index_select(0, text_indices)).exp()
        return weights / _sum_segments(weights, batch).index_select(0, text_indices)

    def forward(self, states: Tensor, batch: Sequences) -> Tensor:
        """Compute the attention-weighted mean of each text's states.

        Parameters
        ----------
        states : Tensor of shape (tokens, size)
            One row per token of `batch`.
        batch : Sequences
            Defines which tokens belong to each text.

        Returns
        -------
        Tensor of shape (texts, size)
            The row of an empty text is zero.
        """
        return _sum_segments(self.weights(states, batch) * states, batch)
