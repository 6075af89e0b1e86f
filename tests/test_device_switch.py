"""Device selection, resuming on another device, and reproducibility on a GPU."""

import json

import numpy as np
import pytest
import torch
from helpers import (
    format_csv,
    make_encoder_overrides,
    make_reviews,
    requires_gpu,
    train_run,
    write_file,
)
from plain_models import register_test_model

import sentlab
from sentlab import cli
from sentlab.models.simplified_cnn import SimplifiedCNN
from sentlab.nn import devices
from sentlab.training import accelerator_runner, checkpoints
from sentlab.training.epoch_loop import EpochLoop

TEXTS = [text for text, _ in make_reviews(30, seed=5)]
MODELS = ["simplified_cnn", "text_cnn", "lstm", "lstm_lm", "char_cnn", "bpnn", "transformer"]


@pytest.fixture
def data(tmp_path):
    return [
        "data=file",
        f"data.path={write_file(tmp_path / 'a.csv', format_csv(make_reviews(300)))}",
    ]


@pytest.fixture
def three_gpus(monkeypatch):
    gpu = torch.device("cuda")
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: gpu)
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)


def read_weights(run_directory):
    return (run_directory / "model" / "weights.safetensors").read_bytes()


def test_auto_device_selects_gpu_only_if_available(data, tmp_path):
    metrics = train_run(tmp_path / "run", *data, "model=bpnn", "device=auto", "trainer.epochs=1")
    assert metrics["device"] == ("cuda" if torch.cuda.is_available() else "cpu")
    assert len(sentlab.load(tmp_path / "run", "auto").predict(TEXTS)) == len(TEXTS)


def test_out_of_range_device_index_is_rejected(three_gpus):
    assert [devices.resolve_device(name) for name in ("auto", "cuda:2")] == ["cuda", "cuda:2"]
    for name in ("cuda:3", "cuda:256"):
        with pytest.raises(sentlab.SentlabError, match=f"device={name} .* Use "):
            devices.resolve_device(name)


@pytest.mark.parametrize(("device", "expected"), [("auto", [0, 1, 2, 0]), ("cuda:1", [])])
def test_sweep_assigns_jobs_to_gpus_round_robin(
    device, expected, three_gpus, data, tmp_path, monkeypatch
):
    device_indices = []
    monkeypatch.setattr(torch.cuda, "set_device", device_indices.append)
    monkeypatch.setattr(devices, "resolve_device", lambda name: "cpu")
    sweep_arguments = [
        "-m",
        "model=naive_bayes",
        "seed=0,1,2,3",
        f"hydra.sweep.dir={tmp_path / 'sweep'}",
    ]
    cli.main(["train", *sweep_arguments, *data, f"device={device}"])
    assert device_indices == expected


@pytest.mark.parametrize(
    ("initial_device", "resume_device"),
    [
        ("cpu", "auto"),
        pytest.param("cuda", "cpu", marks=requires_gpu),
        pytest.param("cuda", "cuda:0", marks=requires_gpu),
    ],
)
def test_run_resumes_on_another_device_after_out_of_memory(
    initial_device, resume_device, data, tmp_path, monkeypatch
):
    overrides = [*data, "trainer.epochs=4", f"device={initial_device}"]
    uninterrupted = train_run(tmp_path / "unbroken", *overrides)
    train_epoch = EpochLoop._train_epoch

    def fail_in_third_epoch(loop, state):
        if state.epoch == 3:
            if initial_device == "cuda":
                torch.empty(2**45, device="cuda")
            raise torch.OutOfMemoryError
        return train_epoch(loop, state)

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "MAX_INTERVAL_SECONDS", 0)
        patch.setattr(EpochLoop, "_train_epoch", fail_in_third_epoch)
        with pytest.raises(sentlab.SentlabError, match=r"out of memory.*trainer.batch_size=64"):
            train_run(tmp_path / "run", *overrides)
    cli.main(["train", f"resume={tmp_path / 'run'}", f"device={resume_device}"])

    resumed = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert "after epoch 2" in (tmp_path / "run" / "train.log").read_text()
    actual, expected = (
        [record["loss"] for record in run["history"]] for run in (resumed, uninterrupted)
    )
    assert actual[:2] == expected[:2]
    np.testing.assert_allclose(actual, expected, rtol=0.1)
    if resumed["device"].startswith(initial_device):
        assert read_weights(tmp_path / "run") == read_weights(tmp_path / "unbroken")


def test_resume_rejects_overrides_other_than_device(tmp_path):
    with pytest.raises(SystemExit, match=r"only device may change\. Leave out seed"):
        cli.main(["train", f"resume={tmp_path}", "device=cpu", "seed=1"])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=requires_gpu)])
@pytest.mark.parametrize("model", ["simplified_cnn", "lstm", "bpnn"])
def test_bfloat16_losses_match_float32_within_tolerance(model, device, data, tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "supports_bfloat16", lambda device: True)
    losses = {}
    for precision in ("32", "bfloat16"):
        overrides = f"model={model}", f"device={device}", f"trainer.precision={precision}"
        metrics = train_run(tmp_path / precision, *data, *overrides, "trainer.epochs=2")
        losses[precision] = [record["loss"] for record in metrics["history"]]
    assert losses["32"] != losses["bfloat16"]
    np.testing.assert_allclose(losses["bfloat16"], losses["32"], rtol=0.03)


def test_subclass_does_not_inherit_static_shapes(data, tmp_path, monkeypatch):
    padding_flags = []

    class Subclass(SimplifiedCNN):
        def forward(self, batch):
            padding_flags.append(len(batch.ids) > batch.offsets[-1])
            return super().forward(batch)

    monkeypatch.setattr(devices, "is_accelerator", lambda device: True)
    overrides = [
        *data,
        *register_test_model(Subclass, monkeypatch),
        "trainer.epochs=1",
        "kernels=false",
    ]
    train_run(tmp_path / "inherited", *overrides)
    assert not any(padding_flags)
    Subclass.static_shapes = True
    train_run(tmp_path / "declared", *overrides)
    assert any(padding_flags)


@requires_gpu
@pytest.mark.parametrize("model", MODELS)
def test_cuda_graph_and_eager_weights_are_bitwise_identical(model, data, tmp_path, monkeypatch):
    overrides = [f"model={model}", *make_encoder_overrides(model, tmp_path), *data, "device=cuda"]
    overrides += ["trainer.epochs=3", "trainer.batch_size=16"]
    replays = []
    replay = torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    train_run(tmp_path / "graphs", *overrides)
    assert bool(replays) == (model != "lstm_lm")
    monkeypatch.setattr(accelerator_runner, "can_capture_graphs", lambda device: False)
    train_run(tmp_path / "eager", *overrides)
    assert read_weights(tmp_path / "graphs") == read_weights(tmp_path / "eager")


@requires_gpu
def test_text_over_cudnn_length_limit_matches_cpu_prediction(data, tmp_path):
    train_run(tmp_path / "run", *data, "model=lstm", "trainer.epochs=1")
    texts = ["great " * 66_000]
    expected = sentlab.load(tmp_path / "run").probabilities(texts)
    actual = sentlab.load(tmp_path / "run", "cuda").probabilities(texts)
    np.testing.assert_allclose(actual, expected, atol=1e-4)
