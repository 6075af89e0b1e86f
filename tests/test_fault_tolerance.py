"""Runs under kill signals, a full disk and corrupt files."""

import json
import resource
import shutil
import signal
import subprocess
import sys
import time

import pytest
from filelock import FileLock
from helpers import ROOT, format_csv, make_reviews, read_predictions, run_cli, train_run, write_file

import sentlab
from sentlab import SentlabError
from sentlab.training import checkpoints
from sentlab.training.epoch_loop import EpochLoop


def read_results(directory):
    files = (directory / "model").rglob("*.*")
    return {file.relative_to(directory): file.read_bytes() for file in files}, read_predictions(
        directory
    )


def test_repeatedly_killed_run_matches_uninterrupted_run(tmp_path, empty_cache):
    overrides = [
        "model=lstm",
        "protocol=kfold",
        "protocol.folds=3",
        "trainer.epochs=12",
        "trainer.batch_size=4",
        "trainer.patience=null",
        "threads=1",
    ]
    directory = tmp_path / "run"
    interruptions = [
        ("Fold 1", signal.SIGKILL, 0),  # while tokenising
        ("Fold 1", signal.SIGTERM, 0.3),  # about when the vectors are trained
        ("epoch  3", signal.SIGKILL, 0),
        ("epoch  8", signal.SIGINT, 0.02),
        ("Vocabulary", signal.SIGKILL, 0.005),  # while saving
        ("Fold 2", signal.SIGKILL, 0.4),
        ("Fold 3", signal.SIGTERM, 0.2),
    ]
    for index, (log_marker, signal_number, delay) in enumerate(interruptions):
        arguments = [f"resume={directory}"] if index else [*overrides, f"hydra.run.dir={directory}"]
        with subprocess.Popen(
            [sys.executable, ROOT / "train.py", *arguments], stderr=subprocess.PIPE, text=True
        ) as process:
            assert any(log_marker in line for line in process.stderr)
            time.sleep(delay)
            process.send_signal(signal_number)
            assert "Traceback" not in process.stderr.read()
        assert not (directory / "metrics.json").exists()
    final_result = run_cli("train", f"resume={directory}")
    assert final_result.stderr.count("train epoch") <= 12, (
        final_result.stderr
    )  # finished folds are not retrained
    shutil.rmtree(empty_cache)
    train_run(tmp_path / "uninterrupted", *overrides)
    assert read_results(directory) == read_results(tmp_path / "uninterrupted")
    assert "Already finished" in run_cli("train", f"resume={directory}").stdout


def train_until_interrupt(monkeypatch, max_epochs, directory, *overrides):
    """Train, interrupt after `max_epochs` epochs unless it is None, and return the epoch count."""
    original_train_epoch, epochs = EpochLoop._train_epoch, []

    def count_and_train_epoch(*arguments):
        if len(epochs) == max_epochs:
            raise KeyboardInterrupt
        epochs.append(1)
        return original_train_epoch(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "MAX_INTERVAL_SECONDS", 0)
        patch.setattr(EpochLoop, "_train_epoch", count_and_train_epoch)
        if max_epochs is None:
            train_run(directory, *overrides)
        else:
            with pytest.raises(KeyboardInterrupt):
                train_run(directory, *overrides)
    return len(epochs)


@pytest.mark.parametrize(
    "overrides",
    [
        ["model=simplified_cnn"],
        ["model=fsdbn", "model.rbm.epochs=2", "trainer.optimizer=sgd", "trainer.momentum=0.9"],
        ["model=lstm_lm", "model.pretrain.epochs=3"],
        ["model=mlp", "trainer.optimizer=rmsprop", "protocol=kfold", "protocol.folds=2"],
        ["model=hdbn", "model.rbm.epochs=2"],
        ["model=ensemble", "model.members=[bpnn,'bpnn trainer.decay=true']"],
    ],
    ids=lambda overrides: overrides[0],
)
def test_resume_after_every_epoch_matches_uninterrupted_run(overrides, tmp_path, monkeypatch):
    overrides = [*overrides, "trainer.epochs=3"]
    for _ in range(
        train_until_interrupt(monkeypatch, None, tmp_path / "uninterrupted", *overrides) - 1
    ):
        train_until_interrupt(monkeypatch, 1, tmp_path / "run", *overrides)
    assert train_until_interrupt(monkeypatch, None, tmp_path / "run", *overrides) == 1
    assert read_results(tmp_path / "run") == read_results(tmp_path / "uninterrupted")


def test_resumed_ensemble_matches_uninterrupted_weights(tmp_path, monkeypatch):
    overrides = "model=ensemble", "model.members=[bpnn,svm,simplified_cnn]", "trainer.epochs=3"
    train_run(tmp_path / "uninterrupted", *overrides)
    # The interrupt occurs after one network has finished, while the other is training.
    train_until_interrupt(monkeypatch, 4, tmp_path / "run", *overrides)
    assert train_until_interrupt(monkeypatch, None, tmp_path / "run", *overrides) == 2
    resumed, uninterrupted = (
        sentlab.load(tmp_path / name).pipeline for name in ("run", "uninterrupted")
    )
    assert resumed.weights.tolist() == uninterrupted.weights.tolist()
    assert len(set(uninterrupted.weights.tolist())) == 3
    assert read_results(tmp_path / "run") == read_results(tmp_path / "uninterrupted")


def corrupt_byte(file):
    data = bytearray(file.read_bytes())
    data[len(data) * 3 // 4] ^= 0x55
    file.write_bytes(data)


def test_corrupt_cache_or_checkpoint_changes_no_result(tmp_path, empty_cache, monkeypatch):
    train_run(tmp_path / "uninterrupted", "trainer.epochs=3")
    train_until_interrupt(monkeypatch, 2, tmp_path / "run", "trainer.epochs=3")
    patterns = (
        "cache/read/*/texts.arrow",
        "cache/tokenize/*/ids.bin",
        "cache/pretrain/*/vectors.npy",
        "run/checkpoints/*/*",
    )
    for pattern in patterns:
        corrupt_byte(next(tmp_path.glob(pattern)))
    train_run(tmp_path / "run", "trainer.epochs=3")
    assert read_results(tmp_path / "run") == read_results(tmp_path / "uninterrupted")


def test_resume_rejects_changed_settings_or_data(tmp_path, monkeypatch):
    overrides = (
        "data=file",
        f"data.path={write_file(tmp_path / 'a.csv', format_csv(make_reviews(90)))}",
    )
    train_until_interrupt(monkeypatch, 1, tmp_path / "run", *overrides)
    with pytest.raises(SentlabError, match="holds other work"):
        train_run(tmp_path / "run", *overrides, "seed=1")
    write_file(tmp_path / "a.csv", format_csv(make_reviews(93)))
    with pytest.raises(SentlabError, match="data has changed"):
        train_run(tmp_path / "run", *overrides)


def test_locked_run_directory_is_rejected(tmp_path):
    with (
        FileLock(tmp_path / ".sentlab-lock"),
        pytest.raises(SentlabError, match="Another run is using"),
    ):
        train_run(tmp_path)


@pytest.mark.parametrize("max_file_bytes", [20_000, 400_000])
def test_full_disk_reports_error_and_run_resumes(max_file_bytes, tmp_path, monkeypatch):
    train_run(tmp_path / "uninterrupted", "trainer.epochs=2")
    monkeypatch.setenv("SENTLAB_CACHE", str(tmp_path / "cache"))
    directory = tmp_path / "run"
    result = run_cli(
        "train",
        "trainer.epochs=2",
        f"hydra.run.dir={directory}",
        preexec_fn=lambda: resource.setrlimit(
            resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes)
        ),
    )
    assert "free space" in result.stderr and "Traceback" not in result.stderr
    assert not (directory / "metrics.json").exists()
    run_cli("train", f"resume={directory}")
    assert read_results(directory) == read_results(tmp_path / "uninterrupted")


def test_corrupt_or_newer_model_is_rejected(tmp_path):
    train_run(tmp_path / "run", "model=svm")

    def copy_model(name):
        return shutil.copytree(tmp_path / "run" / "model", tmp_path / name)

    for index, name in enumerate(
        ("weights.safetensors", "featurizer.json", "featurizer.safetensors", "model.json")
    ):
        corrupted, truncated = copy_model(f"a{index}"), copy_model(f"b{index}")
        corrupt_byte(corrupted / name)
        write_file(truncated / name, (truncated / name).read_bytes()[:40])
        for directory in (corrupted, truncated):
            with pytest.raises(SentlabError, match="damaged"):
                sentlab.load(directory)
    description = json.loads((tmp_path / "run/model/model.json").read_text())
    for modified_fields, message in [
        ({"format": 99}, "Upgrade sentlab"),
        ({"temperature": 7}, "damaged"),
    ]:
        directory = copy_model(message)
        write_file(directory / "model.json", json.dumps(description | modified_fields))
        with pytest.raises(SentlabError, match=message):
            sentlab.load(directory)
