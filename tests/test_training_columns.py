"""A saved model selects a table's columns by the names used in training."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import format_csv, make_reviews, train_run, write_file

import sentlab
from sentlab import SentlabError
from sentlab.cli import evaluate, export, predict, refit

SCORES = {"bad": -0.7, "fine": 0.1, "good": 0.8}
HEADER = ["headline", "story", "rating", "mean"]
OPTIONS = [
    "model=naive_bayes",
    "data.text=[headline,story]",
    "data.label=mean",
    "data.bins=[0,0.5]",
]


def make_table(row_count, seed):
    """`headline` determines `mean`; the longer `story` and `rating` are noise."""
    pairs = zip(make_reviews(row_count, seed), make_reviews(row_count + 1, seed + 1), strict=False)
    rows = [
        (
            text,
            " ".join(word for word in noise_text.split() * 4 if word[-1] in "ntlk"),
            index % 2,
            SCORES[label],
        )
        for index, ((text, label), (noise_text, _)) in enumerate(pairs)
    ]
    return pd.DataFrame(rows, columns=HEADER)


NEW_TABLE = make_table(30, 5)
JOINED_TEXTS = (NEW_TABLE["headline"] + "\n" + NEW_TABLE["story"]).tolist()


@pytest.fixture(scope="module", params=["file", "frame", "final", "packed"])
def model(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("columns")
    table = make_table(150, 0)
    if request.param == "frame":
        sentlab.train(*OPTIONS, "threads=1", data=table, folder=directory / "run")
        return sentlab.load(directory / "run")
    table.to_csv(directory / "a.csv", index=False)
    train_run(directory / "run", "data=file", f"data.path={directory / 'a.csv'}", *OPTIONS)
    if request.param == "final":
        refit.main([str(directory / "run"), "--out", str(directory / "final")])
    if request.param == "packed":
        export.main([str(directory / "run"), "--pack", str(directory / "packed")])
    return sentlab.load(directory / {"file": "run"}.get(request.param, request.param))


def run_predict(model, path, capsys, *options):
    capsys.readouterr()
    predict.main([str(model.folder), str(path), *options])
    lines = map(json.loads, capsys.readouterr().out.splitlines())
    return np.array([list(line["probabilities"].values()) for line in lines])


@pytest.mark.parametrize("name", ["new.csv", "new.txt"])
def test_predict_joins_the_training_columns(name, model, tmp_path, capsys):
    NEW_TABLE[["story", "headline"]].to_csv(tmp_path / name, index=False)
    actual = run_predict(model, tmp_path / name, capsys)
    np.testing.assert_allclose(actual, model.probabilities(JOINED_TEXTS), atol=1e-4)


def test_predict_rejects_column_subset_without_text_flag(model, tmp_path, capsys):
    NEW_TABLE[["story", "rating"]].to_csv(tmp_path / "new.csv", index=False)
    with pytest.raises(SentlabError, match=r"'headline', 'story' joined.*--text story"):
        run_predict(model, tmp_path / "new.csv", capsys)
    actual = run_predict(model, tmp_path / "new.csv", capsys, "--text", "story")
    np.testing.assert_allclose(actual, model.probabilities(NEW_TABLE["story"]), atol=1e-4)


def test_predict_detects_text_column_in_different_schema(model, tmp_path, capsys):
    path = write_file(tmp_path / "new.csv", format_csv(make_reviews(9)))
    expected = model.probabilities([text for text, _ in make_reviews(9)])
    np.testing.assert_allclose(run_predict(model, path, capsys), expected, atol=1e-4)


def test_evaluate_uses_the_text_label_and_bins_of_training(model, tmp_path, capsys):
    NEW_TABLE.to_csv(tmp_path / "new.csv", index=False)
    capsys.readouterr()
    evaluate.main([str(model.folder), str(tmp_path / "new.csv"), "--json"])
    result = json.loads(capsys.readouterr().out)
    expected = model.decide(JOINED_TEXTS).predicted == np.digitize(NEW_TABLE["mean"], [0, 0.5])
    assert result["test"]["accuracy"] == pytest.approx(expected.mean())
    assert expected.mean() > 0.8
    assert "mae" in result["test"]


def test_predict_frame_accepts_dataframe(model):
    table = NEW_TABLE.set_axis(range(100, 130))
    expected = model.predict_frame(pd.Series(JOINED_TEXTS, table.index))
    pd.testing.assert_frame_equal(model.predict_frame(table), expected)
    polars_labels = model.predict_frame(pl.DataFrame(table.to_dict("list")))["predicted_label"]
    assert polars_labels.to_list() == expected["predicted_label"].tolist()
    with pytest.raises(SentlabError, match="texts lacks 'headline'"):
        model.predict_frame(table[["story", "rating"]])
