"""Stacked LSTM layers over unpadded texts: kernels on the CPU, `nn.LSTM` elsewhere."""

from collections.abc import Callable
from itertools import chain
from typing import Any, Concatenate, NamedTuple, TypeGuard

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..features.batches import Sequences
from ..features.checks import check_ids
from ..kernels import lstm
from ..kernels.matmul import multiply_matrices, multiply_transposed, pad_columns, round_up
from ..kernels.ragged import index_unique_ids
from ..kernels.runtime import parallel_for
from ..kernels.simd import LANES, make_aligned_array
from ..utils.threads import get_thread_count
from .dispatch import as_array, can_use_kernels, gather_embeddings, reject_second_derivatives
from .embedding import Embedded
from .inputs import as_embedded
from .recurrence import recur


def _record_hooks[**P, R](
    register: Callable[Concatenate[nn.Module, P], R],
) -> Callable[Concatenate[_LSTMLayer, P], R]:
    def register_and_record(layer: _LSTMLayer, /, *args: P.args, **kwargs: P.kwargs) -> R:
        layer.has_hooks = True
        return register(layer, *args, **kwargs)

    return register_and_record


class _LSTMLayer(nn.LSTM):
    """An `nn.LSTM` that records whether it was given a hook, which the kernels would bypass."""

    has_hooks = False
    register_forward_hook = _record_hooks(nn.Module.register_forward_hook)
    register_forward_pre_hook = _record_hooks(nn.Module.register_forward_pre_hook)
    register_backward_hook = _record_hooks(nn.Module.register_backward_hook)
    register_full_backward_hook = _record_hooks(nn.Module.register_full_backward_hook)


class LSTM(nn.Module):
    """A stacked LSTM over unpadded texts, with zero initial states.

    Parameters
    ----------
    input_size : int
        The size of each input vector.
    hidden_size : int
        The number of hidden units per direction.
    num_layers : int, default=1
        The number of stacked layers.
    bidirectional : bool, default=False
        Whether each layer also runs backwards, from the last token of each text.
    dropout : float, default=0
        The dropout probability between layers. All tokens of a text share one mask.

    Attributes
    ----------
    output_size : int
        `hidden_size`, or twice that if `bidirectional`.
    layers : ModuleList
        One `nn.LSTM` per layer. A layer that is replaced or has a hook runs in plain PyTorch.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bidirectional: bool = False,
        dropout: float = 0,
    ) -> None:
        super().__init__()
        self.input_size = input_size
        self.dropout = dropout
        self.output_size = hidden_size * (1 + bidirectional)
        sizes = [input_size] + [self.output_size] * (num_layers - 1)
        self.layers = nn.ModuleList(
            _LSTMLayer(size, hidden_size, bidirectional=bidirectional) for size in sizes
        )

    def forward(self, words: Embedded | Tensor, batch: Sequences | None = None) -> Tensor:
        """Compute the last layer's hidden state at each token.

        Parameters
        ----------
        words : Embedded or Tensor of shape (tokens, input_size)
            The output of a `WordEmbedding`, or one row per token of `batch`.
        batch : Sequences, optional
            Defines which tokens belong to each text. Required if `words` is a tensor.

        Returns
        -------
        Tensor of shape (tokens, output_size)
            If `bidirectional`, the forward units precede the backward units.
        """
        words = as_embedded(words, batch, self.input_size, "LSTM")
        batch = words.tokens
        ids = batch.ids
        input_indices = None
        if _has_kernel(self.layers[0], words.table) and len(ids):
            # Only the distinct words go through the first layer's input weights.
            check_ids(batch, len(words.table), "the embedding")
            unique_ids, index_by_id = index_unique_ids(ids.numpy(), len(words.table))
            input_indices = index_by_id[ids.numpy()] - np.int64(1)
            ids = torch.from_numpy(unique_ids)
        states = gather_embeddings(ids, words.table)
        for layer_index, layer in enumerate(self.layers):
            if layer_index and self.training and self.dropout:  # one mask per text
                masks = F.dropout(states.new_ones(len(batch), states.shape[1]), self.dropout)
                states = states * masks.index_select(0, batch.segment_ids())
            if _has_kernel(layer, states):
                states = run_lstm_kernels(
                    layer, states, batch, None if layer_index else input_indices
                )
            else:
                states = recur(layer, states, batch)
        return states


def _has_kernel(layer: nn.Module, inputs: Tensor) -> TypeGuard[nn.LSTM]:
    """Return whether `layer` is an unmodified `_LSTMLayer` that the kernels can run."""
    return (
        type(layer) is _LSTMLayer
        and layer.input_size == inputs.shape[1]
        and not layer.has_hooks
        and can_use_kernels(inputs, *chain(*layer.all_weights))
    )


def run_lstm_kernels(
    layer: nn.LSTM, inputs: Tensor, batch: Sequences, input_indices: np.ndarray | None
) -> Tensor:
    """Run one `nn.LSTM`, in which token `t` reads `inputs[slots[t]]`, or `inputs[t]`."""
    hidden_size = layer.hidden_size
    padding = round_up(hidden_size, LANES) - hidden_size  # units with zero weights stay at zero

    def pad_gates(weight: Tensor) -> Tensor:
        if not padding:
            return weight
        return F.pad(weight.unflatten(-1, (4, hidden_size)), (0, padding)).flatten(-2)

    directions = []
    for reverse, (weight_ih, weight_hh, bias_ih, bias_hh) in enumerate(layer.all_weights):
        recurrent_weight = (
            F.pad(pad_gates(weight_hh.T), (0, 0, 0, padding)) if padding else weight_hh.T
        )
        weights = pad_gates(weight_ih.T), recurrent_weight, pad_gates(bias_ih + bias_hh)
        layout = _SequenceLayout(input_indices, batch.offsets.numpy(), bool(reverse))
        states = _LSTMFunction.apply(layout, torch.is_grad_enabled(), inputs, *weights)
        directions.append(states[:, :hidden_size] if padding else states)
    return torch.cat(directions, 1) if layer.bidirectional else directions[0]


class _SequenceLayout(NamedTuple):
    input_indices: np.ndarray | None
    offsets: np.ndarray
    reverse: bool


def _run_forward_kernel(
    layout: _SequenceLayout, for_backward: bool, *tensors: Tensor
) -> list[np.ndarray]:
    """Return the states, and for the backward pass the gates, previous states and cells."""
    inputs, weight_ih, weight_hh, bias = map(as_array, tensors)
    input_indices, offsets, reverse = layout
    hidden_size, gate_size = weight_hh.shape
    token_count = offsets[-1]
    saved_row_count = token_count if for_backward else 0
    table = multiply_matrices(inputs, weight_ih, get_thread_count())
    # Without `input_indices`, each row of `table` is read once, so the gates can overwrite it.
    gates = (
        table[:saved_row_count]
        if input_indices is None
        else make_aligned_array((saved_row_count, gate_size))
    )
    states, previous_states, cells = map(
        make_aligned_array,
        [
            (token_count, hidden_size),
            (saved_row_count, hidden_size + 1),
            (saved_row_count, hidden_size),
        ],
    )
    layer_arguments = offsets, make_aligned_array(weight_hh.shape, weight_hh), bias, reverse
    indices = np.arange(token_count) if input_indices is None else input_indices
    thread_count = min(get_thread_count(), len(offsets) - 1)  # at most one thread per text
    parallel_for(
        lstm.forward,
        thread_count,
        table,
        indices,
        *layer_arguments,
        states,
        gates,
        previous_states,
        cells,
    )
    return [states, gates, previous_states, cells]


class _LSTMFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layout: _SequenceLayout, grad_enabled: bool, *tensors: Tensor) -> Tensor:
        ctx.save_for_backward(*tensors)
        ctx.order = layout
        states, *ctx.activations = _run_forward_kernel(
            layout, grad_enabled and any(ctx.needs_input_grad), *tensors
        )
        return torch.from_numpy(states)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        reject_second_derivatives()
        tensors = ctx.saved_tensors
        inputs, weight_ih, weight_hh, _ = map(as_array, tensors)
        input_indices, offsets, reverse = ctx.order
        # The kernel overwrites the gates, so a second backward pass recomputes them.
        gates, previous_states, cells = (
            ctx.activations or _run_forward_kernel(ctx.order, True, *tensors)[1:]
        )
        ctx.activations = None
        arrays = gates, cells, as_array(grad_output)
        parallel_for(
            lstm.backward, get_thread_count(), offsets, pad_columns(weight_hh.T), reverse, *arrays
        )
        # The last row is the bias gradient.
        grad_weight_and_bias = multiply_transposed(previous_states, gates, get_thread_count())
        grad_table = gates
        if input_indices is not None:
            grad_table = make_aligned_array((len(inputs), gates.shape[1]), 0)
            parallel_for(lstm.sum_by_slot, get_thread_count(), gates, input_indices, grad_table)
        grad_inputs = multiply_matrices(grad_table, weight_ih.T, get_thread_count())
        grad_weight_ih = multiply_transposed(inputs, grad_table, get_thread_count())
        gradients = grad_inputs, grad_weight_ih, grad_weight_and_bias[:-1], grad_weight_and_bias[-1]
        return None, None, *map(torch.from_numpy, gradients)
