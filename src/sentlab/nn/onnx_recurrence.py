"""Emit ONNX's recurrent operators directly, since `torch.export` cannot trace packed sequences.

On a padded batch, PyTorch's modules would start the backward direction in the padding. ONNX's
operators take each text's length.
"""

from itertools import batched

import torch
from torch import Tensor, nn

# By `RNNBase.mode`: the operator, and the indices of PyTorch's gates in ONNX's order.
_OPERATORS = {
    "LSTM": ("LSTM", [0, 3, 1, 2]),
    "GRU": ("GRU", [1, 0, 2]),
    "RNN_TANH": ("RNN", [0]),
    "RNN_RELU": ("RNN", [0]),
}


def run_onnx_recurrence(module: nn.Module, padded: Tensor, lengths: Tensor) -> Tensor:
    """Apply `module` to `padded` (texts, positions, size) in the graph that is being exported."""
    if not isinstance(module, nn.RNNBase) or module.proj_size:
        raise TypeError(f"ONNX has no recurrent operator for {module}")
    operator, gate_order = _OPERATORS[module.mode]
    direction_count = 1 + module.bidirectional
    attributes: dict = {
        "hidden_size": module.hidden_size,
        "direction": "bidirectional" if module.bidirectional else "forward",
    }
    if module.mode == "GRU":
        attributes["linear_before_reset"] = 1
    if module.mode == "RNN_RELU":
        attributes["activations"] = ["Relu"] * direction_count
    states = padded.transpose(0, 1)
    for directions in batched(module.all_weights, direction_count, strict=True):
        weight_ih, weight_hh, *biases = (
            torch.stack(weights).unflatten(1, (-1, module.hidden_size))[:, gate_order].flatten(1, 2)
            for weights in zip(*directions, strict=True)
        )
        bias = torch.cat(biases, 1) if biases else None
        states = torch.onnx.ops.symbolic(
            operator,
            [states, weight_ih, weight_hh, bias, lengths.clamp(min=1).int()],
            attributes,
            dtype=states.dtype,
            shape=(states.shape[0], direction_count, states.shape[1], module.hidden_size),
        )
        states = states.transpose(1, 2).flatten(2)
    return states.transpose(0, 1)
