"""Results and models are invalidated when their plugin code or their data changes."""

import csv
import json
import shlex

import numpy as np
import pytest
import torch
from helpers import format_csv, make_reviews, read_predictions, run_cli, train_run, write_file

import sentlab
from sentlab import SentlabError
from sentlab.models.base import Model
from sentlab.report.naming import make_rows
from sentlab.runs.store import records
from sentlab.runs.store.reading import find_runs

PLUGIN_SOURCE = """
from flip import SIGN
from sentlab.models.base import MODELS
from sentlab.models.feed_forward import FeedForward

@MODELS.register("mine")
class Mine(FeedForward):
    def forward(self, batch):
        return SIGN * super().forward(batch)
"""
PLUGIN_CONFIG = (
    "# @package _global_\ndefaults: [bpnn, _self_]\nmodel: {name: mine}\ntrainer: {epochs: 2}"
)


def test_plugin_edit_changes_model_fingerprint(tmp_path):
    def run_command(*arguments, **options):
        return run_cli(*arguments, cwd=tmp_path, **options)

    write_file(tmp_path / "mine.py", PLUGIN_SOURCE)
    write_file(tmp_path / "configs/model/mine.yaml", PLUGIN_CONFIG)
    write_file(tmp_path / "flip.py", "SIGN = 1")
    sweep = "train", "--plugin", "mine.py", "-m", "model=mine", "hydra.sweep.dir=sweep"
    assert run_command(*sweep).returncode == 0
    original_run = tmp_path / "sweep" / "model=mine"
    write_file(tmp_path / "flip.py", "SIGN = -1")
    assert "Already finished" not in run_command(*sweep).stdout
    assert "Already finished" in run_command(*sweep).stdout

    error_message = run_command("predict", "--plugin", "mine.py", original_run, input="good").stderr
    assert "no longer computes what it did" in error_message
    suggested_arguments = shlex.split(error_message[error_message.index("--plugin") :])
    assert run_command("predict", *suggested_arguments, original_run, input="good").returncode == 0

    run_command("report", "sweep")
    with (tmp_path / "sweep/report/results.csv").open(encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if row["command"]]
    assert [row["model"].split("=")[0] for row in rows] == ["mine code"] * 2
    (other_directory := tmp_path / "elsewhere").mkdir()
    run_cli(*shlex.split(rows[0]["command"])[1:], "hydra.run.dir=.", cwd=other_directory)
    assert read_predictions(other_directory) == read_predictions(original_run)


def test_runs_on_modified_data_get_separate_report_rows(tmp_path):
    for seed, convert_case in enumerate((str.lower, str.upper)):  # the texts' digests stay the same
        path = write_file(
            tmp_path / "a.csv",
            format_csv([(convert_case(text), label) for text, label in make_reviews(90)]),
        )
        train_run(
            tmp_path / str(seed), "model=svm", "data=file", f"data.path={path}", f"seed={seed}"
        )
    names = [row.name for row in make_rows(find_runs([tmp_path])[0])]
    assert [name.split("=")[0] for name in names] == ["svm data"] * 2


def interrupt_before_predictions(monkeypatch, directory, *arguments):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(records, "write_predictions", raise_interrupt)
        train_run(directory, *arguments)


@pytest.mark.parametrize(
    "corrupt_file",
    ["model/weights.safetensors", "checkpoints/fold1.jsonl", "checkpoints/fold2.json"],
)
@pytest.mark.parametrize("truncate", [True, False])
def test_resume_recovers_from_corrupt_fold_files(corrupt_file, truncate, tmp_path, monkeypatch):
    arguments = "model=naive_bayes", "protocol=kfold", "protocol.folds=2"
    baseline = train_run(tmp_path / "whole", *arguments)
    interrupt_before_predictions(monkeypatch, tmp_path / "run", *arguments)
    file = tmp_path / "run" / corrupt_file
    write_file(file, file.read_bytes()[:400]) if truncate else file.unlink()
    assert train_run(tmp_path / "run", *arguments)["test"] == baseline["test"]
    assert read_predictions(tmp_path / "run") == read_predictions(tmp_path / "whole")
    probabilities = (
        sentlab.load(tmp_path / name).probabilities(["good"]) for name in ("run", "whole")
    )
    np.testing.assert_array_equal(*probabilities)


def test_resume_rejects_reordered_data_file(tmp_path, monkeypatch):
    path = write_file(tmp_path / "a.csv", format_csv(make_reviews(90)))
    arguments = "model=naive_bayes", "data=file", f"data.path={path}"
    interrupt_before_predictions(monkeypatch, tmp_path / "run", *arguments)
    write_file(path, format_csv(sorted(make_reviews(90))))
    with pytest.raises(SentlabError, match="data has changed"):
        train_run(tmp_path / "run", *arguments)


def test_out_of_memory_on_load_is_not_reported_as_corruption(tmp_path, monkeypatch):
    def raise_out_of_memory(*_):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    train_run(tmp_path, "model=bpnn", "trainer.epochs=1")
    probe = json.loads((tmp_path / "model/model.json").read_text())["probe"]
    assert not set(probe["texts"]) & {text for text, _ in make_reviews(600)}
    monkeypatch.setattr(Model, "load_weights", raise_out_of_memory)
    with pytest.raises(SentlabError, match="too little memory"):
        sentlab.load(tmp_path)
