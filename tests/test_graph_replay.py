"""A step gives the same weights when its operations are recorded once and replayed.

The replay runs on the CPU and, like a CUDA graph, skips all Python code and reuses every tensor.
"""

from contextlib import contextmanager, nullcontext
from unittest.mock import Mock

import pytest
import torch
from helpers import format_csv, make_encoder_overrides, make_reviews, train_run, write_file
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from sentlab.nn import devices
from sentlab.nn.collation import map_tensors
from sentlab.training import accelerator_runner, cuda_graphs


class RecordedGraph(TorchDispatchMode):
    replay_count = 0

    def __init__(self):
        super().__init__()
        self.calls = []
        self.has_just_run = True  # recording executes the operations, so skip the first replay

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        assert function is not torch.ops.aten._local_scalar_dense.default, "host synchronization"
        outputs = function(*arguments, **(options or {}))
        if not function.is_view:
            self.calls.append((function, arguments, options or {}, outputs))
        return outputs

    def replay(self):
        if self.has_just_run:
            self.has_just_run = False
            return
        RecordedGraph.replay_count += 1
        for function, arguments, options, outputs in self.calls:
            with torch.no_grad():
                results = function(*arguments, **options)
            for output, result in zip(tree_leaves(outputs), tree_leaves(results), strict=True):
                if isinstance(output, torch.Tensor) and output.data_ptr() != result.data_ptr():
                    output.data.copy_(result)


@contextmanager
def record_graph(graph, *_, **__):
    with graph:
        yield


@pytest.mark.parametrize(
    "model_spec",
    [
        "simplified_cnn featurizer.subwords=true model.word_dropout=0.1 trainer.loss=focal",
        "lstm model.bidirectional=true trainer.optimizer=adamw trainer.weight_decay=0.1",
        "bpnn trainer.optimizer=sgd trainer.momentum=0.9 trainer.clip=0.1",
        "transformer",
    ],
    ids=lambda model_spec: model_spec.split()[0],
)
def test_replayed_step_matches_eager_step(model_spec, tmp_path, monkeypatch):
    options = [
        *f"model={model_spec}".split(),
        *make_encoder_overrides(model_spec, tmp_path),
        "kernels=false",
    ]
    options += [
        "data=file",
        f"data.path={write_file(tmp_path / 'a.csv', format_csv(make_reviews(150)))}",
    ]
    options += ["trainer.epochs=3", "trainer.batch_size=16", "trainer.decay=cosine"]
    options += ["trainer.precision=32"]
    monkeypatch.setattr(devices, "is_accelerator", lambda device: True)
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # its LSTM has opaque buffers
    expected = train_run(tmp_path / "eager", *options)

    monkeypatch.setattr(accelerator_runner, "can_capture_graphs", lambda device: True)
    monkeypatch.setattr(
        cuda_graphs, "transfer_to_device", lambda value, _: map_tensors(value, torch.clone)
    )
    monkeypatch.setattr(torch.Tensor, "pin_memory", torch.Tensor.clone)
    monkeypatch.setattr(RecordedGraph, "replay_count", 0)
    fakes = {"CUDAGraph": RecordedGraph, "graph": record_graph, "stream": nullcontext}
    fakes |= {name: Mock() for name in ("Stream", "current_stream", "graph_pool_handle")}
    monkeypatch.setattr(cuda_graphs, "torch", Mock(cuda=Mock(**fakes)))
    actual = train_run(tmp_path / "replayed", *options)

    assert RecordedGraph.replay_count > 5
    for actual_epoch, expected_epoch in zip(actual["history"], expected["history"], strict=True):
        for name in ("loss", "grad_norm", "lr", "validation"):
            assert actual_epoch[name] == pytest.approx(expected_epoch[name], rel=1e-5)
