"""Training from a DataFrame, and a model's notebook representation."""

import json
import logging
import sys
from types import SimpleNamespace

import pandas as pd
import polars as pl
import pytest
from helpers import make_reviews, read_predictions, write_file

import sentlab
from sentlab import SentlabError
from sentlab.cli import explain, predict
from sentlab.utils.progress import make_progress_bar
from sentlab.workflows.refit import refit_run

TEXTS = [text for text, _ in make_reviews(90)]
NEW_TEXTS = ["awful rude", "plain okay", "superb lovely"]
TABLE = pd.DataFrame(
    {"review": TEXTS, "stars": [1, 3, 5] * 30, "tags": [["a", "b"]] * 90}, index=range(900, 0, -10)
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return sentlab.train("model=svm", data=TABLE, folder=tmp_path_factory.mktemp("run"))


def test_predictions_preserve_index_and_label_type(model):
    assert model.classes == [1, 3, 5]
    assert {line["id"] for line in read_predictions(model.folder)} < set(map(str, TABLE.index))
    for split in ("test", "validation"):
        joined = model.held_out_predictions(split).join(TABLE, how="inner")
        assert len(joined) == model.metrics["data"][split]
        assert joined["true_label"].equals(joined["stars"])
    frame = model.predict_frame(TABLE["review"])
    assert frame["predicted_label"].equals(TABLE["stars"])


def test_polars_input_returns_polars_output(model, tmp_path):
    table = pl.DataFrame(TABLE.to_dict("list"))
    polars_model = sentlab.train(table, "model=svm", folder=tmp_path)
    assert polars_model.predict(NEW_TEXTS) == model.predict(NEW_TEXTS)
    test_predictions = polars_model.held_out_predictions()
    assert (
        table["stars"][test_predictions["row"] - 1].to_list()
        == test_predictions["true_label"].to_list()
    )
    assert polars_model.predict_frame(table["review"])["predicted_label"].equals(table["stars"])


def test_label_and_split_columns_are_read_from_frame(tmp_path):
    table = TABLE.assign(liked=TABLE["stars"] > 3, split=["train"] * 69 + ["test"] * 21)
    table["liked"] = table["liked"].astype("boolean").mask(table.index == 900)
    arguments = {"data": table, "unlabeled": ["superb"], "folder": tmp_path}
    model = sentlab.train("model=svm", "data.label=liked", **arguments)
    assert model.classes == [False, True]
    assert model.metrics["data"]["faults"] == {"without_label": 1}
    assert model.held_out_predictions().index.equals(table.index[69:])


@pytest.mark.parametrize("labels", [(0, 1, 2), ("A", "a", "b"), (1, "1", True)], ids=repr)
def test_labels_preserve_distinctness_and_type(labels, tmp_path, capsys):
    model = sentlab.train("model=svm", texts=TEXTS, labels=labels * 30, folder=tmp_path / "run")
    refit_run(model.folder, tmp_path / "final")
    for loaded_model in (
        model,
        sentlab.load(model.folder / "model"),
        sentlab.load(tmp_path / "final"),
    ):
        actual = loaded_model.predict(NEW_TEXTS)
        assert repr([prediction["label"] for prediction in actual]) == repr(list(labels))
        assert len(actual[0]["probabilities"]) == 3
    predict.main([str(model.folder), str(write_file(tmp_path / "a.txt", "\n".join(NEW_TEXTS)))])
    names = [json.loads(line)["label"] for line in capsys.readouterr().out.splitlines()]
    assert sorted(names) == sorted(set(model.class_names))
    explain.main([str(model.folder), NEW_TEXTS[0]])
    assert capsys.readouterr().out.startswith(f"{labels[0]} (")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": "a.csv"}, "data.path=FILE"),
        ({"data": TEXTS}, "data is a DataFrame"),
        ({"data": TABLE, "labels": TABLE["stars"]}, "data.label=stars"),
        ({"data": TABLE[:0]}, "0 rows"),
        ({"data": TABLE.assign(split=["train"] * 89 + ["later"])}, "row 90 has the split 'later'"),
    ],
)
def test_invalid_data_argument_raises_descriptive_error(arguments, message, tmp_path):
    with pytest.raises(SentlabError, match=message):
        sentlab.train("model=svm", **arguments, folder=tmp_path)


def test_model_and_explanation_reprs_escape_html(tmp_path):
    labels = ["<img src=x>", "$5", "c"] * 30
    model = sentlab.train("model=svm", texts=TEXTS, labels=labels, folder=tmp_path)
    assert f"accuracy {model.metrics['test']['accuracy']:.1%}" in repr(model)
    explanation = model.explain("awful < rude")
    assert json.loads(json.dumps(explanation)) == explanation
    for displayed in (model, explanation):
        assert "<img" not in displayed._repr_html_()
        assert "&lt;img src=x&gt;" in displayed._repr_html_()
    assert ">&lt;</span>" in explanation._repr_html_()


def test_notebook_shows_progress_and_restores_logging(tmp_path, monkeypatch, capsys):
    logger = logging.getLogger("sentlab")
    for name, value in {"handlers": [], "propagate": False, "level": 0}.items():
        monkeypatch.setattr(logger, name, value)
    assert make_progress_bar("Reading").disable
    shell = SimpleNamespace(kernel=object())
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    assert not make_progress_bar("Reading").disable
    sentlab.train("model=svm", data=TABLE, folder=tmp_path)
    assert "validation accuracy" in capsys.readouterr().out
    assert (logger.handlers, logger.level) == ([], 0)


def test_lazy_frame_training_matches_collected_frame(model, tmp_path):
    query = pl.DataFrame({"review": TEXTS, "stars": [1, 3, 5] * 30}).lazy()
    lazy_model = sentlab.train("model=svm", data=query, folder=tmp_path / "lazy")
    assert lazy_model.predict(NEW_TEXTS) == model.predict(NEW_TEXTS)
    assert isinstance(lazy_model.held_out_predictions(), pl.DataFrame)
    with pytest.raises(SentlabError, match=r"(?s)LazyFrame whose collect.*absent"):
        sentlab.train("model=svm", data=query.select("absent"), folder=tmp_path / "invalid")
    for call in (model.predict, lambda texts: sentlab.Classifier().fit(texts, [1, 3, 5] * 30)):
        with pytest.raises(SentlabError, match="not a LazyFrame"):
            call(query.select("review"))
