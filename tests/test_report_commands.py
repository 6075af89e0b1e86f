"""The command that a report lists for a row reproduces that row's predictions."""

import json
import shlex
import shutil

import pytest
from helpers import ROOT, read_predictions, train_run, write_file

from sentlab.cli import main
from sentlab.report.commands import format_command
from sentlab.report.naming import make_rows
from sentlab.runs.store.reading import find_runs, read_config

CONFIG_FILES = {
    "mine.yaml": "defaults: [config, parts/unigrams@_global_, override model: smooth, _self_]",
    "parts/unigrams.yaml": "featurizer: {ngrams: 1}",
    "model/smooth.yaml": "# @package _global_\ndefaults: [naive_bayes, _self_]\nmodel: {alpha: 7}",
    "tuned.yaml": "defaults: [config, override model: naive_bayes, override search: auto, _self_]",
    "unrelated.yaml": "password: 1",
}


@pytest.fixture
def work_directory(tmp_path, monkeypatch):
    for name, text in CONFIG_FILES.items():
        write_file(tmp_path / "work/yaml" / name, text)
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "work"


def rerun_report_command(run_directory, output_directory, monkeypatch):
    (row,) = make_rows(find_runs([run_directory])[0])
    output_directory.mkdir()
    monkeypatch.chdir(output_directory)
    main(shlex.split(format_command(row))[1:])
    (actual,) = find_runs([output_directory])[0]
    assert read_predictions(actual.directory) == read_predictions(row.first_run.directory)
    return read_config(row.first_run.directory), read_config(actual.directory)


@pytest.mark.parametrize(
    "arguments",
    [
        "--config-dir yaml --config-name mine",
        "-cd=yaml model=smooth",
        "-m -cn mine.yaml -cd yaml model.alpha=2",
        "hydra.searchpath=[file://yaml] model=smooth",
        "--config-dir yaml model=ensemble model.members=[smooth,naive_bayes]",
        "-m --config-dir yaml --config-name tuned hydra.sweeper.n_trials=1",
        "--config-path copy",
    ],
)
def test_report_command_reproduces_run_after_user_configs_are_deleted(
    arguments, work_directory, tmp_path, monkeypatch
):
    primary_config = shutil.copytree(ROOT / "configs", work_directory / "copy") / "config.yaml"
    primary_config.write_text(
        primary_config.read_text().replace("model: simplified_cnn", "model: naive_bayes")
    )
    main(["train", *arguments.split(), "threads=1"])
    moved_directory = shutil.move(work_directory / "outputs", tmp_path / "moved")
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(work_directory)
    expected, actual = rerun_report_command(moved_directory, tmp_path / "again", monkeypatch)
    assert actual == expected
    assert not list(tmp_path.rglob("unrelated.yaml"))


def test_report_command_omits_unused_options_of_legacy_run(tmp_path, monkeypatch):
    train_run(tmp_path / "old", "model=naive_bayes", "trainer.lr=5")
    assert "trainer.lr=5" in json.loads((tmp_path / "old/overrides.json").read_bytes())
    rerun_report_command(tmp_path / "old", tmp_path / "again", monkeypatch)
