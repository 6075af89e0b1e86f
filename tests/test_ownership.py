"""No command modifies or removes a file that it did not create."""

import json
import stat

import pytest
from helpers import run_cli, train_run, write_file

import sentlab
from sentlab import SentlabError
from sentlab.inference.export import export_onnx
from sentlab.report.writing import write_report
from sentlab.runs.store.run_directory import RUN_FILE_NAMES

FAST_MODEL = "model=naive_bayes"


def read_directory_contents(directory):
    return {file: file.read_bytes() for file in directory.rglob("*") if file.is_file()}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    train_run(directory := tmp_path_factory.mktemp("run"), FAST_MODEL)
    return directory


@pytest.mark.parametrize("name", RUN_FILE_NAMES)
def test_run_rejects_directory_with_conflicting_file_name(name, tmp_path):
    write_file(tmp_path / (name if "." in name else f"{name}/fold1.json"), "mine: 1")
    initial_contents = read_directory_contents(tmp_path)
    with pytest.raises(SentlabError, match="did not make"):
        train_run(tmp_path, FAST_MODEL)
    assert initial_contents.items() <= read_directory_contents(tmp_path).items()


def test_run_preserves_unrelated_files(tmp_path):
    for name in ("paper.draft", "notes/a.12.draft", ".lock", "data.csv"):
        write_file(tmp_path / name, "mine")
    initial_contents = read_directory_contents(tmp_path)
    train_run(tmp_path, FAST_MODEL)
    assert initial_contents.items() <= read_directory_contents(tmp_path).items()


def test_rerun_preserves_files_added_after_failure(tmp_path):
    with pytest.raises(SentlabError, match="needs ordered classes"):
        train_run(tmp_path, FAST_MODEL, "trainer.monitor=mae")
    user_checkpoint = write_file(tmp_path / "checkpoints" / "epoch1.pt", "mine")
    user_predictions = write_file(tmp_path / "predictions.jsonl", "mine")
    with pytest.raises(SentlabError, match="did not make"):
        train_run(tmp_path, FAST_MODEL)
    user_predictions.unlink()
    train_run(tmp_path, FAST_MODEL)
    assert list(user_checkpoint.parent.iterdir()) == [user_checkpoint]


@pytest.mark.parametrize("name", ["report.md", "settings.json"])
def test_report_and_export_overwrite_only_unmodified_outputs(name, run, tmp_path):
    def write_output(output_directory):
        return (
            write_report([run], output_directory)
            if name == "report.md"
            else export_onnx(sentlab.load(run), output_directory)
        )

    write_output(tmp_path / "edited")
    write_output(tmp_path / "edited")
    for output_directory in (tmp_path / "edited", tmp_path / "new"):
        write_file(output_directory / name, "mine")
        initial_contents = read_directory_contents(output_directory)
        with pytest.raises(SentlabError, match=f"{name}.*--out"):
            write_output(output_directory)
        assert read_directory_contents(output_directory) == initial_contents


def test_sweep_preserves_existing_multirun_yaml(tmp_path):
    user_file = write_file(tmp_path / "multirun.yaml", "mine: 1")
    result = run_cli("train", "-m", FAST_MODEL, "hydra.sweep.dir=.", cwd=tmp_path)
    assert "Choose another" in result.stderr
    assert user_file.read_text() == "mine: 1"


def test_cache_directories_have_mode_0700(tmp_path, empty_cache):
    (empty_cache / "read").mkdir(0o755, parents=True)
    train_run(tmp_path / "run", FAST_MODEL)
    modes = {stat.S_IMODE(directory.stat().st_mode) for directory in empty_cache.iterdir()}
    assert modes == {0o700}
    assert json.loads((tmp_path / "run/metrics.json").read_text())["identity"]["plugins"] is None
