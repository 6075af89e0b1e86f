"""`sentlab audit`, and `sentlab predict --to-label`."""

import csv
import io
import json
import random
import subprocess
import sys

import numpy as np
import pytest
from helpers import format_csv, make_reviews, read_corpus, train_run, write_file

import sentlab
from sentlab.cli import audit, predict
from sentlab.errors import SentlabError
from sentlab.workflows.audit import mark_negation_scopes


def run_audit(directory, rows, *options, header=("text", "label")):
    file = write_file(directory / "a.csv", format_csv(rows, header))
    audit.main([f"data.path={file}", "threads=1", "--out", str(directory / "out.csv"), *options])
    with (directory / "out.csv").open(encoding="utf-8-sig", newline="") as lines:
        return list(csv.DictReader(lines))


@pytest.mark.parametrize("options", [[], ["model=naive_bayes", "--folds", "3"]])
def test_audit_ranks_mislabeled_rows_first_with_locations(tmp_path, options):
    true_rows = make_reviews(240)
    rows = [(f"r{index}", text, label) for index, (text, label) in enumerate(true_rows)]
    corrupted_labels = {3: "good", 50: "bad", 100: "bad", 200: "goood"}
    for index, label in corrupted_labels.items():
        rows[index] = (*rows[index][:2], label)
    results = run_audit(tmp_path, rows, *options, header=("id", "text", "label"))
    columns = "file", "row", "id", "text", "label", "likely_label"
    assert {tuple(map(line.get, columns)) for line in results[:4]} == {
        ("a.csv", str(index + 2), *rows[index], true_rows[index][1]) for index in corrupted_labels
    }
    assert sorted(int(line["row"]) for line in results) == list(range(2, 242))
    suspicion_scores = [float(line["suspicion"]) for line in results]
    assert suspicion_scores == sorted(suspicion_scores, reverse=True)


def test_singleton_label_ranks_above_confident_misclassification(tmp_path):
    rows = [*make_reviews(90), ("superb lovely great charming", "bad"), ("unfamiliar words", "meh")]
    assert [line["row"] for line in run_audit(tmp_path, rows)[:2]] == ["93", "92"]


def test_audit_does_not_leak_labels_between_duplicates(tmp_path):
    rng = random.Random(0)
    words = ["".join(rng.choices("abcdefghijklmnop", k=6)) for _ in range(300)]
    rows = [(" ".join(rng.sample(words, 6)), rng.choice("xy")) for _ in range(150)]
    results = run_audit(tmp_path, [*rows, *((f"{text}!", label) for text, label in rows)])
    assert np.mean([line["label"] == line["likely_label"] for line in results]) < 0.65


def test_audit_covers_predefined_splits_and_escapes_formulas(tmp_path):
    rows = [(text, label, "train") for text, label in make_reviews(60)]
    rows.append(("=SUM(A1) superb lovely great", "bad", "test"))
    (line,) = run_audit(tmp_path, rows, "--top", "1", header=("text", "label", "split"))
    assert line["text"] == "'=SUM(A1) superb lovely great"


def test_audit_overwrites_only_unmodified_output(tmp_path):
    run_audit(tmp_path, make_reviews(30))
    assert len(run_audit(tmp_path, make_reviews(33))) == 33
    write_file(tmp_path / "out.csv", "my notes")
    for name in ("out.csv", "a.csv"):
        original_bytes = (tmp_path / name).read_bytes()
        with pytest.raises(SentlabError, match="Nothing was overwritten"):
            audit.main([f"data.path={tmp_path / 'a.csv'}", "--out", str(tmp_path / name)])
        assert (tmp_path / name).read_bytes() == original_bytes


def test_default_audit_does_not_import_torch(tmp_path):
    write_file(tmp_path / "a.csv", format_csv(make_reviews(30)))
    code = "import sys, sentlab.cli; sentlab.cli.main(); assert 'torch' not in sys.modules"
    command_line = [sys.executable, "-c", code, "audit", "data=file", "data.path=a.csv"]
    subprocess.run(command_line, cwd=tmp_path, check=True)
    assert (tmp_path / "suspects.csv").exists()


def test_negation_scope_ends_after_four_words_or_at_clause_boundary(tmp_path):
    expected = {
        "Not good, fine": "Not NOTgood, fine",
        "it isn't bad but slow": "it isn't NOTbad but slow",
        "never a b c d e": "never NOTa NOTb NOTc NOTd e",
        "a knot here": "a knot here",
    }
    corpus = read_corpus(
        write_file(tmp_path / "a.csv", format_csv(zip(expected, "xyxy", strict=True)))
    )
    assert mark_negation_scopes(corpus.get_texts(np.arange(4))).read_strings() == list(
        expected.values()
    )


@pytest.mark.parametrize("block_size", [2000, 1 << 25])
def test_to_label_lists_lowest_margin_rows_without_duplicates(
    tmp_path, capsys, monkeypatch, block_size
):
    data = write_file(tmp_path / "a.csv", format_csv(make_reviews(150)))
    train_run(tmp_path / "run", "data=file", f"data.path={data}", "model=logreg")
    review_pairs = zip(make_reviews(80, 1), make_reviews(81, 2)[1:], strict=True)
    texts = [f"{first} {second}" for (first, _), (second, _) in review_pairs]
    probabilities = np.sort(sentlab.load(tmp_path / "run").probabilities(texts))
    expected = np.argsort(probabilities[:, -1] - probabilities[:, -2])[:5].tolist()
    rows = [(text, "x") for text in [*texts, "", *map(str.upper, texts)]]
    unlabeled_path = write_file(tmp_path / "pool.csv", format_csv(rows, ("text", "row")))
    monkeypatch.setattr("sentlab.inference.streaming.BLOCK_CHARACTERS", block_size)
    arguments = [str(tmp_path / "run"), str(unlabeled_path), "--to-label", "5"]

    capsys.readouterr()
    predict.main(arguments)
    actual = [json.loads(line)["input"] for line in capsys.readouterr().out.splitlines()]
    assert actual == [
        {"file": "pool.csv", "row": index + 2, "text": texts[index]} for index in expected
    ]
    predict.main([*arguments, "--format", "csv", "--keep-columns"])
    table = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert [(line["row"], line["input_row"]) for line in table] == [
        (str(index + 2), "x") for index in expected
    ]
