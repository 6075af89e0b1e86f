"""Every Python entry point converts its input correctly, or rejects it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import make_reviews

import sentlab
from sentlab import SentlabError

TABLE = pd.DataFrame(make_reviews(90), columns=["review", "verdict"], index=range(90, 0, -1))
TEXTS = ["superb lovely", "awful rude"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    labels = TABLE["verdict"].astype("string").mask(TABLE.index <= 3)
    directory = tmp_path_factory.mktemp("run")
    return sentlab.train("model=svm", texts=TABLE[["review"]], labels=labels, folder=directory)


def test_missing_labels_are_counted_and_excluded_from_classes(model):
    assert model.classes == ["bad", "fine", "good"]
    assert model.metrics["data"]["faults"] == {"without_label": 3}


@pytest.mark.parametrize(
    "convert_column", [tuple, iter, np.array, pa.array, pd.Series, pd.DataFrame, lambda t: np.c_[t]]
)
def test_column_types_give_same_predictions_as_list(convert_column, model):
    assert [prediction["label"] for prediction in model.predict(convert_column(TEXTS))] == [
        "good",
        "bad",
    ]
    np.testing.assert_array_equal(
        model.probabilities(convert_column(TEXTS)), model.probabilities(TEXTS)
    )


@pytest.mark.parametrize(
    "invalid_input",
    ["a.txt", b"a", Path("a.txt"), TABLE, {"review": TEXTS}, set(TEXTS), 3, [TEXTS] * 90],
)
def test_invalid_input_types_are_rejected_by_all_entry_points(invalid_input, model, tmp_path):
    arguments = {"texts": TABLE["review"], "labels": TABLE["verdict"], "folder": tmp_path}
    for name in ("texts", "labels", "unlabeled"):
        with pytest.raises(SentlabError, match=f"^{name}"):
            sentlab.train(**arguments | {name: invalid_input})
    for method in (model.predict, model.probabilities):
        with pytest.raises(SentlabError, match=r"^texts"):
            method(invalid_input)


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA])
def test_missing_text_is_predicted_as_an_empty_text(missing, model):
    frame = model.predict_frame(pd.Series([missing, *TEXTS], dtype=object))
    assert frame["no_known_words"].tolist() == [True, False, False]
    assert model.predict([missing]) == model.predict([""])


def test_duplicate_index_is_reported_before_join(tmp_path):
    table = TABLE.set_axis([*range(45), *range(45)])
    model = sentlab.train("model=naive_bayes", "threads=1", data=table, folder=tmp_path)
    with pytest.raises(SentlabError, match="reset_index"):
        model.held_out_predictions()
    with pytest.warns(UserWarning, match="reset_index"):
        model.predict_frame(table["review"])
