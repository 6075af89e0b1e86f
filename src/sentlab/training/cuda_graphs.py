"""Replay a function as CUDA graphs, which launch all of its kernels in one call."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import torch
from torch import Tensor

from ..nn.collation import list_tensors, transfer_to_device


class _Capture[Outputs](NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: Outputs


class GraphedFunction[Inputs, Outputs]:
    """Run `function` eagerly on the first inputs of each shape, and as a graph afterwards.

    `function` must not synchronize with the device or depend on changing Python state. The graphs
    share their memory, so the outputs of a call are valid only until the next call.
    """

    def __init__(self, function: Callable[[Inputs], Outputs], device: torch.device) -> None:
        self._function = function
        self._device = device
        self._stream = torch.cuda.Stream(device)
        self._pool = torch.cuda.graph_pool_handle()
        self._captures: dict[Hashable, _Capture[Outputs] | None] = {}

    def __call__(self, inputs: Inputs) -> Outputs:
        """Take collated `inputs` on the host, and return outputs on the device."""
        tensors = list_tensors(inputs)
        shapes = tuple(tensor.shape for tensor in tensors)
        if shapes not in self._captures:
            self._captures[shapes] = None
            return self._run_warmup(inputs)
        capture = self._captures[shapes] = self._captures[shapes] or self._capture_graph(inputs)
        for target, source in zip(capture.inputs, tensors, strict=True):
            target.copy_(source.pin_memory(), non_blocking=True)
        capture.graph.replay()
        return capture.outputs

    def _run_warmup(self, inputs: Inputs) -> Outputs:
        """Run on the capture's stream, so that libraries allocate their state before a capture."""
        current_stream = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(current_stream)
        with torch.cuda.stream(self._stream):
            outputs = self._function(transfer_to_device(inputs, self._device))
        current_stream.wait_stream(self._stream)
        return outputs

    def _capture_graph(self, inputs: Inputs) -> _Capture[Outputs]:
        inputs = transfer_to_device(inputs, self._device)
        graph = torch.cuda.CUDAGraph()
        # "thread_local" lets the host program's other threads use the device meanwhile.
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            outputs = self._function(inputs)
        return _Capture(graph, list_tensors(inputs), outputs)
