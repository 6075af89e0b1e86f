import gzip
import json
import random
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import format_csv, make_reviews, read_predictions, train_run, write_file
from sklearn.metrics import accuracy_score, f1_score, roc_auc_score

from sentlab import SentlabError
from sentlab.cli import main
from sentlab.report.studies import make_studies
from sentlab.report.writing import write_report
from sentlab.runs.store.reading import find_runs
from sentlab.workflows.external_predictions import ImportedPredictions
from sentlab.workflows.importing import ExternalSystem, import_predictions

CLASSES = ["bad", "fine", "good"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("import")
    rows = [(f"r{number}", *row) for number, row in enumerate(make_reviews(300))]
    data = write_file(root / "a.csv", format_csv(rows, ("id", "text", "label")))
    train_run(root / "svm", "model=svm", "data=file", f"data.path={data}")
    return root / "svm"


@pytest.fixture(scope="module")
def answers(run):
    """Random predictions for the test texts of `run`, in the same order."""
    table = pd.read_parquet(run / "test_texts.parquet")
    table["id"] = [line["id"] for line in read_predictions(run)]
    table["gold"] = [line["true_label"] for line in read_predictions(run)]
    table[CLASSES] = np.random.default_rng(0).dirichlet([1, 1, 1], len(table))
    table["prediction"] = table[CLASSES].idxmax(axis=1)
    return table


def to_csv(table, **options):
    return table.to_csv(index=False, **options)


def to_json_lines(rows):
    return "\n".join(map(json.dumps, rows))


def to_nested_json(table):
    rows = table.to_dict("records")
    return to_json_lines(
        {"probabilities": {name: row[name] for name in CLASSES}, "input": {"text": row["text"]}}
        for row in rows
    )


LABEL_COLUMNS = ["text", "prediction"]
SERIALIZERS = {
    "labels.csv": lambda frame: to_csv(frame[LABEL_COLUMNS]),
    "gold_is_called_label.csv": lambda frame: to_csv(
        frame[[*LABEL_COLUMNS, "gold"]], header=[*LABEL_COLUMNS, "label"]
    ),
    "no_header.tsv": lambda frame: to_csv(frame[LABEL_COLUMNS[::-1]], sep="\t", header=False),
    "utf16.csv": lambda frame: to_csv(frame[LABEL_COLUMNS], sep=";").upper().encode("utf-16"),
    "ids.csv.gz": lambda frame: gzip.compress(to_csv(frame[["id", "prediction"]]).encode()),
    "twice_and_more.csv": lambda frame: (
        to_csv(pd.concat([frame, frame])[LABEL_COLUMNS]) + "another text,other\n"
    ),
    "fasttext.txt": lambda frame: "\n".join("__label__" + frame.prediction + " " + frame.text),
    "records.json": lambda frame: frame[LABEL_COLUMNS].to_json(orient="records"),
    "p_all.parquet": lambda frame: frame.to_parquet(),
    "p_prefixed.csv": lambda frame: to_csv(
        frame[["text", *CLASSES]], header=["x", "p_bad", "P(fine)", "good_prob"]
    ),
    "p_commas.csv": lambda frame: to_csv(frame[["text", *CLASSES]], sep=";", decimal=","),
    "p_nested.jsonl": to_nested_json,
}


@pytest.mark.parametrize("name", [*SERIALIZERS, "p_book.xlsx"])
def test_shuffled_predictions_in_each_format_give_expected_scores(name, run, answers, tmp_path):
    shuffled = answers.sample(frac=1, random_state=0)
    if name in SERIALIZERS:
        write_file(tmp_path / name, SERIALIZERS[name](shuffled))
    else:
        shuffled.to_excel(tmp_path / name, index=False)
    imported_run = import_predictions(
        run, ExternalSystem("Theirs", tmp_path / name), tmp_path / "out"
    )
    assert [line["label"] for line in read_predictions(imported_run.directory)] == list(
        answers.prediction
    )
    scores = imported_run.metrics["test"]
    assert scores["accuracy"] == pytest.approx(accuracy_score(answers.gold, answers.prediction))
    assert scores["macro_f1"] == pytest.approx(
        f1_score(answers.gold, answers.prediction, average="macro")
    )
    expected_auc = roc_auc_score(answers.gold, answers[CLASSES], multi_class="ovr")
    assert scores["roc_auc"] == (pytest.approx(expected_auc) if name.startswith("p_") else None)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", lambda frame: "\n".join(frame.prediction)),
        ("a.csv", lambda frame: to_csv(frame[["prediction"]])),
        ("a.json", lambda frame: json.dumps(list(frame.prediction))),
        ("b.txt", lambda frame: "\n".join("__label__" + frame.prediction)),
        ("c.txt", lambda frame: "\n".join(str(CLASSES.index(label)) for label in frame.prediction)),
        (
            "a.jsonl",
            lambda frame: to_json_lines({"probs": row} for row in frame[CLASSES].values.tolist()),
        ),
    ],
)
def test_rows_without_texts_require_order_confirmation(name, content, run, answers, tmp_path):
    file = write_file(tmp_path / name, content(answers))
    with pytest.raises(SentlabError, match="add --in-order"):
        import_predictions(run, ExternalSystem("Theirs", file), tmp_path / "out")
    system = ExternalSystem(
        "Theirs", file, in_order=True, renames=dict(zip("012", CLASSES, strict=True))
    )
    imported_run = import_predictions(run, system, tmp_path / "out")
    assert [line["label"] for line in read_predictions(imported_run.directory)] == list(
        answers.prediction
    )


@pytest.mark.parametrize(
    ("transform", "in_order", "message"),
    [
        (lambda frame: frame[LABEL_COLUMNS][1:], False, "lacks 1 of the run's 60 test texts"),
        (lambda frame: frame[["prediction"]][1:], True, "has 59 predictions"),
        (lambda frame: frame[LABEL_COLUMNS][::-1], True, "another order"),
        (
            lambda frame: frame[["gold", "prediction"]].sort_values("gold"),
            True,
            "differs from the run's true",
        ),
        (
            lambda frame: frame[["text", "gold"]].rename(columns={"gold": "label"}),
            False,
            "seems to hold the true",
        ),
        (
            lambda frame: frame[LABEL_COLUMNS].replace("good", "POS"),
            False,
            "predicts 'POS'.*--rename POS=CLASS",
        ),
        (
            lambda frame: frame[LABEL_COLUMNS].replace("good", ""),
            False,
            "is empty for some test texts",
        ),
        (lambda frame: frame[["text", *CLASSES]].assign(bad=2.0), False, "softmax"),
        (
            lambda frame: (
                frame[["text", *CLASSES]]
                .assign(bad=np.nan)[1:]
                .combine_first(frame[["text", *CLASSES]][:1])
            ),
            False,
            "softmax",
        ),
        (lambda frame: frame[["text", "bad"]], False, "none for 'fine', 'good'"),
        (
            lambda frame: frame[["text"]].assign(a=frame.prediction, b="good"),
            False,
            "which of 'a', 'b'",
        ),
        (
            lambda frame: pd.concat([frame, frame.assign(prediction="good")])[LABEL_COLUMNS],
            False,
            "different labels",
        ),
    ],
)
def test_unmatchable_predictions_are_rejected(transform, in_order, message, run, answers, tmp_path):
    file = write_file(tmp_path / "a.csv", to_csv(transform(answers)))
    with pytest.raises(SentlabError, match=message):
        import_predictions(run, ExternalSystem("Theirs", file, in_order=in_order), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_deterministic_system_needs_one_run_for_significance_test(run, answers, tmp_path, capsys):
    run_copy = shutil.copytree(run, tmp_path / "runs" / "svm")
    file = write_file(tmp_path / "a.csv", to_csv(answers[LABEL_COLUMNS]))
    for arguments in (["Rules"], ["Seeded", "--seed", "1"], ["Large", "--pretrained"]):
        main(["import", str(run_copy), str(file), "--name", *arguments])
    with pytest.raises(SystemExit, match="already holds a run"):
        main(["import", str(run_copy), str(file), "--name", "Rules"])
    (imported,) = run_copy.parent.glob("imported_Rules*")
    main(["train", f"resume={imported}"])
    assert "Already finished" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="imported predictions"):
        main(["refit", str(imported)])

    def get_verdicts():
        (study,) = make_studies(find_runs([run_copy.parent])[0], 0.05, "macro_f1", "svm")
        return {comparison.first.name: comparison.verdict for comparison in study.comparisons}

    assert get_verdicts()["Rules"] == "second is better"
    assert get_verdicts()["Seeded"] == "needs 2 or more seeds"
    main(["import", str(run_copy), str(file), "--name", "Seeded", "--seed", "2"])
    assert get_verdicts()["Seeded"] == "second is better"
    output = write_report([run_copy.parent], tmp_path / "report", baseline="Rules")
    assert output.index("Seeded") < output.index("With pretrained models") < output.index("Large")


def test_reimported_kfold_predictions_reproduce_scores(tmp_path):
    rng = random.Random(0)
    rows = [
        (text, rng.choice("125") if rng.random() < 0.3 else "125"[index % 3])
        for index, (text, _) in enumerate(make_reviews(150))
    ]
    data = "data=file", f"data.path={write_file(tmp_path / 'a.csv', format_csv(rows))}"
    scores = train_run(
        tmp_path / "a", "model=naive_bayes", "protocol=kfold", "protocol.folds=3", *data
    )
    system = ExternalSystem("Same", tmp_path / "a" / "predictions.jsonl", in_order=True)
    imported_scores = import_predictions(tmp_path / "a", system).metrics["test"]
    for metric in ("accuracy", "macro_f1", "mae", "kappa"):
        assert imported_scores[metric] == pytest.approx(scores["test"][metric])


@pytest.mark.parametrize(
    ("classes", "columns"),
    [
        (["1", "2"], ["prob_0", "prob_1"]),
        (["1", "2"], ["scores.0", "scores.1"]),
        (["1", "2"], ["0", "1"]),
        (["0", "1"], ["p_1", "p_2"]),
        (["-1", "0", "1"], ["prob_0", "prob_1", "prob_2"]),
    ],
)
def test_ambiguous_numbered_columns_require_rename(classes, columns, tmp_path):
    expected = np.random.default_rng(0).dirichlet(np.ones(len(classes)), 4)
    table = dict(zip(columns, expected.T.astype(str).tolist(), strict=True))
    with pytest.raises(SentlabError, match="could be class names or class indices") as error:
        ImportedPredictions(tmp_path, table, classes, {}).read_probabilities()
    renames = dict(pair.split("=") for pair in str(error.value).split()[-1].split(","))
    actual = ImportedPredictions(tmp_path, table, classes, renames).read_probabilities()
    np.testing.assert_allclose(actual, expected, atol=1e-8)


@pytest.mark.parametrize(
    ("classes", "table"),
    [
        (["1", "2"], {"prob_2": ["0.8"], "prob_1": ["0.2"]}),
        (["1", "2"], {"prob_2": ["0.8"]}),
        (["0", "1"], {"prob_1": ["0.8"]}),
        (["-1", "1"], {"prob_0": ["0.2"], "prob_1": ["0.8"]}),
    ],
)
def test_unambiguous_numbered_columns_need_no_rename(classes, table, tmp_path):
    np.testing.assert_allclose(
        ImportedPredictions(tmp_path, table, classes, {}).read_probabilities(), [[0.2, 0.8]]
    )


def test_ambiguous_single_probability_column_is_rejected(tmp_path):
    with pytest.raises(SentlabError, match="--rename prob_1=2"):
        ImportedPredictions(tmp_path, {"prob_1": ["0.8"]}, ["1", "2"], {}).read_probabilities()
