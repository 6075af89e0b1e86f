import json
import shutil

import pytest
from helpers import (
    ROOT,
    format_csv,
    make_reviews,
    read_corpus,
    read_predictions,
    train_run,
    write_file,
)

import sentlab
from sentlab.cli.evaluate import main
from sentlab.cli.train import _format_summary
from sentlab.report.studies import make_studies
from sentlab.report.tables import build_results_table, build_transfer_table
from sentlab.runs.store.reading import find_runs, read_metrics

LONG_ROWS = [
    (f"{text} w{n} x{n} y{n} z{n} v{n}", label) for n, (text, label) in enumerate(make_reviews(90))
]
NEW_ROWS = make_reviews(30, seed=1)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Two seeds. Of the 40 test texts, 10 are training texts with a word added."""
    directory = tmp_path_factory.mktemp("evaluate")
    test = NEW_ROWS + [(f"{text} indeed", "bad") for text, _ in LONG_ROWS[:10]]
    data = (
        f"data.path={write_file(directory / 'train.csv', format_csv(LONG_ROWS))}",
        f"data.test_path={write_file(directory / 'test.csv', format_csv(test))}",
    )
    for seed in "01":
        train_run(
            directory / "runs" / seed, "data=file", *data, "model=naive_bayes", f"seed={seed}"
        )
    return directory / "runs"


@pytest.fixture
def runs(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "runs")


def run_evaluate(*arguments):
    main(list(map(str, arguments)))


def read_domain_table(runs):
    table = build_transfer_table(make_studies(find_runs([runs])[0], 0.05))
    (row,) = table.rows
    return dict(zip(table.header[3:], row[3:], strict=True))


def test_results_are_grouped_by_dataset_and_averaged_over_seeds(runs, tmp_path):
    incorrect_labels = {"bad": "good", "good": "fine", "fine": "bad"}
    rows = [(text, label, incorrect_labels[label]) for text, label in NEW_ROWS]
    first = write_file(tmp_path / "a" / "x.csv", format_csv(rows, ("text", "label", "other")))
    second = write_file(tmp_path / "b" / "x.csv", format_csv(NEW_ROWS[:20]))

    def evaluate_both_seeds(*arguments):
        for seed in "01":
            run_evaluate(runs / seed, *arguments)

    evaluate_both_seeds(first, "data.label=label")
    evaluate_both_seeds(first, "data.label=label")
    evaluate_both_seeds(first, "data.label=other")
    evaluate_both_seeds(second)
    run_evaluate(runs / "0", write_file(second, format_csv(NEW_ROWS[:10])))
    cells = read_domain_table(runs)
    assert len(list(runs.glob("0/evaluations/*"))) == len(cells) == 4
    assert cells.pop("file (x.csv) in a label=label") == "100.00 ± 0.00"
    assert cells.pop("file (x.csv) in a label=other") == "0.00 ± 0.00"
    assert all(name.startswith("file (x.csv) in b version ") for name in cells)
    assert set(cells.values()) == {"100.00 ± 0.00", "100.00 (1 of 2 seeds)"}


def test_evaluate_does_not_overwrite_user_files(runs, tmp_path):
    path = write_file(tmp_path / "x.csv", format_csv(NEW_ROWS))
    run_evaluate(runs / "0", path)
    (edited_file,) = runs.glob("0/evaluations/*")
    edited_file.write_text("my notes")
    user_file = write_file(runs / "1" / "evaluations", "a file in the folder's place")
    for seed in "01":
        run_evaluate(runs / seed, path)
    assert (edited_file.read_text(), user_file.read_text()) == (
        "my notes",
        "a file in the folder's place",
    )
    assert read_domain_table(runs) == {"file (x.csv)": "100.00 (1 of 2 seeds)"}


def test_provided_test_split_is_also_scored_without_near_duplicates(trained):
    metrics = read_metrics(trained / "0")
    assert (metrics["data"]["test"], metrics["data"]["test_near_copies"]) == (40, 10)
    is_correct = [line["label"] == line["true_label"] for line in read_predictions(trained / "0")]
    expected = sum(is_correct[:30]) / 30
    assert metrics["test_without_near_copies"]["accuracy"] == pytest.approx(expected)
    assert metrics["test"]["accuracy"] < expected
    assert f"without them, accuracy {expected:.2%}" in _format_summary(metrics, trained)
    table = build_results_table(*make_studies(find_runs([trained])[0], 0.05))
    assert table.rows[0][table.header.index("no near-copies")].startswith(f"{100 * expected:.2f}")
    assert table.notes[0].startswith("10 of the 40 test texts")


def test_evaluate_excludes_duplicates_and_near_duplicates(runs, tmp_path, capsys):
    reposts = [(f"RT @me: {text} http://t.co/1", label) for text, label in LONG_ROWS[:5]]
    edited = [(f"well {text}", label) for text, label in LONG_ROWS[5:10]]
    run_evaluate(
        runs / "0",
        write_file(tmp_path / "x.csv", format_csv(NEW_ROWS + reposts + edited)),
        "--json",
    )
    result = json.loads(capsys.readouterr().out)
    assert (result["scored"], result["left_out_as_trained_on"]) == (30, 10)
    assert "10 of 40 left out" in read_domain_table(runs)["file (x.csv)"]


def test_model_saved_by_0_2_0_detects_its_training_texts():
    run = ROOT / "tests" / "saved" / "format1" / "svm"
    counts = read_metrics(run)["data"]
    corpus = read_corpus(None, "demo")
    is_training_text = (
        sentlab.load(run).saved.load_fingerprints().contains(corpus, corpus.splits["train"])
    )
    assert is_training_text.sum() == counts["train"] + counts["validation"]
