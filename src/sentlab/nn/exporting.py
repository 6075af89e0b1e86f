"""Export a model's ordinary `forward`, with its calibration, through PyTorch's ONNX exporter."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from ..errors import SentlabError
from ..features.batches import DenseRows
from ..utils.threads import using_kernels
from .embedding import WordEmbedding
from .padding import TracedSequences

OPSET = 18
_DYNAMIC_AXES = {
    "ids": {0: "texts", 1: "positions"},
    "lengths": {0: "texts"},
    "subwords": {0: "subword_texts", 1: "subword_positions", 2: "parts"},  # the default is 1x1x1
    "features": {0: "texts"},
}


class AffineModel(nn.Module):
    """The PyTorch form of a linear model, whose own `forward` is in NumPy."""

    def __init__(self, weight: np.ndarray, bias: np.ndarray) -> None:
        super().__init__()
        self.weight = nn.Buffer(torch.from_numpy(weight))
        self.bias = nn.Buffer(torch.from_numpy(bias))

    def forward(self, batch: DenseRows) -> Tensor:
        return batch.values @ self.weight + self.bias


class CalibratedModel(nn.Module):
    """Map the graph's inputs to `softmax((logits + offsets) / temperature)`."""

    def __init__(self, model: nn.Module, offsets: np.ndarray, temperature: float) -> None:
        super().__init__()
        self.model = model
        self.offsets = nn.Buffer(torch.tensor(offsets, dtype=torch.float32))
        self.temperature = float(temperature)

    def forward(
        self, values: Tensor, lengths: Tensor | None = None, subwords: Tensor | None = None
    ) -> Tensor:
        if lengths is None:
            logits = self.model(DenseRows(values))
        else:
            logits = self.model(TracedSequences.from_padded(values, lengths, subwords))
        return ((logits.float() + self.offsets) / self.temperature).softmax(1)


@contextmanager
def _prepare_export(module: nn.Module) -> Iterator[None]:
    """Disable kernels and the exporter's messages, and add known words' subwords to `weight`."""
    with ExitStack() as stack:
        for layer in module.modules():
            if isinstance(layer, WordEmbedding):
                stack.callback(setattr, layer.weight, "data", layer.weight.data)
                layer.weight.data = layer.known_vectors().detach()
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable()
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(redirect_stdout(io.StringIO()))
        stack.enter_context(redirect_stderr(io.StringIO()))
        stack.enter_context(using_kernels(False))
        stack.enter_context(torch.enable_grad())  # disables fused attention, which ONNX lacks
        yield


def _export_graph(module: nn.Module, inputs: dict[str, np.ndarray]) -> onnx.ModelProto:
    program = torch.onnx.export(
        module,
        tuple(map(torch.from_numpy, inputs.values())),
        input_names=list(inputs),
        output_names=["probabilities"],
        dynamic_shapes=[_DYNAMIC_AXES[name] for name in inputs],
        opset_version=OPSET,
    )
    assert program
    return program.model_proto


def _trace_graph(module: nn.Module, inputs: dict[str, np.ndarray]) -> onnx.ModelProto:
    """Use the TorchScript exporter, the only one for a model that calls `pack_padded_sequence`."""
    file = io.BytesIO()
    torch.onnx.export(
        module,
        tuple(map(torch.from_numpy, inputs.values())),
        file,  # type: ignore[arg-type]
        input_names=list(inputs),
        output_names=["probabilities"],
        dynamic_axes={name: _DYNAMIC_AXES[name] for name in inputs},
        opset_version=OPSET,
        dynamo=False,
    )
    return onnx.load_from_string(file.getvalue())


def export_module(module: CalibratedModel, inputs: dict[str, np.ndarray], name: str) -> bytes:
    """Serialize `module` as an ONNX graph. `inputs` is an example, and `name` is for errors."""
    with _prepare_export(module.cpu().eval()):
        try:
            exported = _export_graph(module, inputs)
        except torch.onnx.OnnxExporterError as error:
            try:
                exported = _trace_graph(module, inputs)
            except Exception:  # it runs the model's own code, which may raise anything
                cause = " ".join(str(error.__cause__ or error).split())[:300]
                raise SentlabError(
                    f"PyTorch cannot export model={name}, so it has no ONNX form. Read the batch "
                    "with batch.padded() or batch.values, take sizes from a tensor's shape rather "
                    f"than len() or int(), or use sentlab.load. The exporter reported: {cause}"
                ) from error
    graph = exported.graph
    for node in graph.node:
        node.ClearField("metadata_props")  # stack traces, which contain local file paths
    if "subwords" in inputs:  # an input with an initializer is optional
        default = np.zeros((1, 1, 1), np.int64)
        graph.initializer.append(onnx.numpy_helper.from_array(default, "subwords"))
    return exported.SerializeToString()
