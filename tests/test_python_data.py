"""A run stores data passed from Python, so it does not depend on the cache."""

import shlex
import shutil

import pytest
from helpers import make_reviews, read_predictions

import sentlab
from sentlab.cli import main
from sentlab.report.commands import format_command
from sentlab.report.studies import make_studies
from sentlab.runs.store.reading import read_run
from sentlab.workflows.refit import refit_run

TEXTS = [text for text, _ in make_reviews(150)]
LABELS = [1, 3, 5] * 50
UNLABELED = [text for text, _ in make_reviews(30, seed=1)]


@pytest.fixture
def run_directory(tmp_path, empty_cache):
    """A run that has been moved, and whose cache has been deleted."""
    arguments = {"texts": TEXTS, "labels": LABELS, "unlabeled": UNLABELED}
    sentlab.train("model=svm", "threads=1", **arguments, folder=tmp_path / "original")
    shutil.rmtree(empty_cache)
    return (tmp_path / "original").rename(tmp_path / "moved")


def test_report_command_reproduces_run(run_directory, tmp_path):
    (study,) = make_studies([read_run(run_directory)], 0.05)
    main(
        [*shlex.split(format_command(study.rows[0]))[1:], f"hydra.run.dir={tmp_path / 'repeated'}"]
    )
    assert read_predictions(tmp_path / "repeated") == read_predictions(run_directory)


@pytest.mark.parametrize("has_threshold", [False, True])
def test_refit_trains_on_stored_rows(has_threshold, run_directory, tmp_path):
    if has_threshold:
        threshold_directory = tmp_path / "threshold"
        main(
            [
                "threshold",
                str(run_directory),
                "--label=5",
                "--recall=0.3",
                f"--out={threshold_directory}",
            ]
        )
        shutil.rmtree(run_directory)
        run_directory = threshold_directory
    assert refit_run(run_directory, tmp_path / "final")["trained_on"] == len(TEXTS)
    assert sentlab.load(tmp_path / "final").classes == [1, 3, 5]


def test_unfinished_run_resumes_from_stored_rows(run_directory):
    expected = read_predictions(run_directory)
    for name in ("metrics.json", "predictions.jsonl"):
        (run_directory / name).unlink()
    main(["train", f"resume={run_directory}"])
    assert read_predictions(run_directory) == expected
