"""Run PyTorch's recurrent modules over unpadded texts."""

from typing import TypeIs

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import PackedSequence

from ..errors import SentlabError
from ..features.batches import Sequences
from .collation import CollatedSequences
from .devices import limit_cudnn_steps
from .inputs import check_states
from .onnx_recurrence import run_onnx_recurrence
from .padding import TracedSequences, pad, unpad


def recur(layer: nn.Module, inputs: Tensor, batch: Sequences) -> Tensor:
    """Run a PyTorch recurrent module over each text of an unpadded batch.

    Parameters
    ----------
    layer : nn.GRU, nn.LSTM or nn.RNN
        The module, which may be stacked or bidirectional.
    inputs : Tensor of shape (tokens, input_size)
        One row per token of `batch`.
    batch : Sequences
        Defines which tokens belong to each text.

    Returns
    -------
    Tensor of shape (tokens, directions * hidden_size)
        The last layer's hidden state at each token.
    """
    check_states(inputs, batch, "recur")
    if isinstance(batch, TracedSequences):
        return unpad(run_onnx_recurrence(layer, pad(inputs, batch), batch.offsets.diff()), batch)
    if isinstance(batch, CollatedSequences):
        if _can_run_padded(layer):
            return unpad(_run_padded(layer, pad(inputs, batch), batch), batch)
        if batch.static_shapes:
            raise SentlabError(
                f"static_shapes=True does not support recur({layer}), which needs packed "
                "sequences. Stack modules with num_layers=1, or remove static_shapes."
            )
    return _run_packed(layer, inputs, batch)


def _can_run_padded(layer: nn.Module) -> TypeIs[nn.RNNBase]:
    return (
        isinstance(layer, nn.RNNBase)
        and type(layer).forward in (nn.LSTM.forward, nn.GRU.forward, nn.RNN.forward)
        and not (layer.bidirectional and layer.num_layers > 1)
    )


def _run_padded(layer: nn.RNNBase, inputs: Tensor, batch: CollatedSequences) -> Tensor:
    """Run `layer` on (texts, positions, size), on which cuDNN is faster than on packed inputs."""
    if not layer.bidirectional:
        return _call_batch_first(layer, inputs)
    # The backward direction must start at a text's end, so it reads a right-aligned copy.
    lengths = batch.offsets.diff()
    states = _call_batch_first(layer, torch.cat([inputs, _rotate_rows(inputs, lengths)]))
    left_aligned, right_aligned = states.chunk(2)
    backward = _rotate_rows(right_aligned.chunk(2, 2)[1], -lengths)
    return torch.cat([left_aligned.chunk(2, 2)[0], backward], 2)


def _call_batch_first(layer: nn.RNNBase, inputs: Tensor) -> Tensor:
    with limit_cudnn_steps(inputs.shape[1]):
        if layer.batch_first:
            return layer(inputs)[0]
        return layer(inputs.transpose(0, 1))[0].transpose(0, 1)


def _rotate_rows(values: Tensor, shifts: Tensor) -> Tensor:
    """Rotate text `i` of (texts, positions, size) to the left by `shifts[i]` positions."""
    width = values.shape[1]
    positions = (torch.arange(width, device=values.device) + shifts[:, None]) % width
    return values.gather(1, positions[:, :, None].expand_as(values))


def _run_packed(layer: nn.Module, inputs: Tensor, batch: Sequences) -> Tensor:
    """Build the `PackedSequence` directly, to avoid padding each text to the maximum length."""
    if not len(inputs):  # PyTorch rejects a batch without tokens
        return layer(F.pad(inputs, (0, 0, 0, 1)))[0][:0]
    text_indices = batch.segment_ids()
    steps = (
        torch.arange(len(text_indices), device=text_indices.device) - batch.offsets[text_indices]
    )
    ranks = batch.offsets.diff().argsort(descending=True, stable=True).argsort()
    order = (steps * len(batch) + ranks[text_indices]).argsort()
    batch_sizes = steps.bincount().cpu()
    with limit_cudnn_steps(len(batch_sizes)):
        states = layer(PackedSequence(inputs[order], batch_sizes))[0].data
    return torch.empty_like(states).index_copy(0, order, states)
