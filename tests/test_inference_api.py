"""The Python API and the commands that use a trained model."""

import csv
import gzip
import io
import json
import re

import numpy as np
import onnxruntime
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from helpers import format_csv, make_reviews, run_cli, train_run, write_file

import sentlab
from sentlab import SentlabError
from sentlab.cli import predict
from sentlab.config.composing import compose_config, convert_to_overrides
from sentlab.data.readers.paths import stream_rows
from sentlab.data.settings import Part
from sentlab.inference.export import export_onnx

ROWS = make_reviews(300)
NEW_TEXTS = ["superb, lovely", "", "=awful+rude", "None", "plain okay"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    texts, labels = zip(*ROWS, strict=True)
    return sentlab.train(
        "model=svm", texts=texts, labels=np.array(labels), folder=tmp_path_factory.mktemp("run")
    )


def test_train_accepts_lists_and_config(model, tmp_path):
    assert model.metrics["test"]["accuracy"] > 0.9
    config = yaml.safe_load((model.folder / "config.yaml").read_text())
    assert sentlab.train(config=config, folder=tmp_path).predict(NEW_TEXTS) == model.predict(
        NEW_TEXTS
    )


def test_config_round_trips_through_overrides():
    overrides = [
        "experiment=bpnn_paper",
        "featurizer=word2vec",
        "seed=3",
        "data.labels={1:'a b',2:null}",
        "data.path=a (1).csv",
    ]
    config = compose_config(overrides)
    assert compose_config(convert_to_overrides(config)) == config
    assert convert_to_overrides(
        {"model": {"name": "lstm", "layers": 1, "embedding_dim": 100}, "data": "mr"}
    ) == ["model=lstm", "data=mr", "model.layers=1"]


def test_invalid_api_arguments_raise_descriptive_errors(model):
    with pytest.raises(SentlabError, match="2 texts and 1 labels"):
        sentlab.train(texts=["a", "b"], labels=[1])
    for texts, message in (("one text", "takes a list"), (["a", 7], r"texts\[1\] is 7")):
        with pytest.raises(SentlabError, match=message):
            model.predict(texts)


FILES = {
    "lines.txt": "\n".join(NEW_TEXTS),
    "lines.txt.gz": gzip.compress("\r\n".join(NEW_TEXTS).encode("utf-16")),
    "fasttext.txt": "\n".join(f"__label__x {text}" for text in NEW_TEXTS),
    "one_column.csv": "Review\n" + "\n".join(NEW_TEXTS),
    "titled.csv": "Export\n\n"
    + format_csv(list(enumerate(NEW_TEXTS)), ("id", "text"), delimiter=";"),
    "blank_row.csv": format_csv([(text, 1) if text else () for text in NEW_TEXTS]),
    "table.txt": format_csv(list(enumerate(NEW_TEXTS)), ("id", "text"), delimiter="\t"),
    "lines.jsonl": "\n".join(json.dumps({"n": 1, "Text": text or None}) for text in NEW_TEXTS),
    "list.json": json.dumps([{"text": text} for text in NEW_TEXTS]),
}


@pytest.mark.parametrize("name", [*FILES, "a.parquet"])
def test_every_input_row_is_streamed_in_order(name, tmp_path):
    if name in FILES:
        write_file(tmp_path / name, FILES[name])
    else:
        pq.write_table(pa.table({"text": [text or None for text in NEW_TEXTS]}), tmp_path / name)
    assert [record.text.strip() for record in stream_rows(tmp_path / name, Part())] == NEW_TEXTS


def test_block_size_does_not_change_predictions(model, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sentlab.inference.streaming.BLOCK_CHARACTERS", 1000)
    predict.main(
        [
            str(model.folder),
            str(write_file(tmp_path / "a.jsonl", FILES["lines.jsonl"])),
            "--keep-columns",
        ]
    )
    lines = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert [line.pop("input") for line in lines] == [
        {"n": 1, "Text": text or None} for text in NEW_TEXTS
    ]
    assert lines == model.predict(NEW_TEXTS)


def test_csv_output_preserves_columns_and_escapes_formulas(model, tmp_path):
    path = write_file(
        tmp_path / "a.csv", format_csv([("007", text) for text in NEW_TEXTS], ("@id", "text"))
    )
    result = run_cli("predict", model.folder, path, "--format", "csv", "--keep-columns")
    header, *rows = csv.reader(io.StringIO(result.stdout.removeprefix("\ufeff")))
    assert header == [
        "'@id",
        "text",
        "predicted_label",
        "p_bad",
        "p_fine",
        "p_good",
        "no_known_words",
    ]
    assert rows[2][:3] == ["007", "'=awful+rude", "bad"]
    assert [float(row[5]) for row in rows] == [
        p["probabilities"]["good"] for p in model.predict(NEW_TEXTS)
    ]


def test_evaluate_excludes_training_texts_and_maps_labels(model, tmp_path):
    stars = {"bad": "1.0", "fine": "3", "good": "5"}
    path = write_file(
        tmp_path / "a.csv", format_csv([(text.upper(), stars[label]) for text, label in ROWS])
    )
    assert "'1' is not in the training data" in run_cli("evaluate", model.folder, path).stderr
    result = json.loads(
        run_cli(
            "evaluate", model.folder, path, "data.labels={1:BAD,3:fine,5:good}", "--json"
        ).stdout
    )
    assert (result["scored"], result["left_out_as_trained_on"]) == (60, 240)
    assert result["test"]["confusion_matrix"] == model.metrics["test"]["confusion_matrix"]


def test_evaluate_accepts_built_in_dataset(model):
    result = run_cli("evaluate", model.folder, "demo", "data.labels={negative:bad,positive:null}")
    assert "demo relabelled: 300 texts scored" in result.stdout


@pytest.mark.parametrize(
    "overrides",
    [["model=nbsvm"], ["model=logreg", "featurizer=word2vec"], ["model.activation=tanh"]],
)
def test_exact_explanation_residual_equals_bias(overrides, tmp_path):
    train_run(tmp_path, *overrides, "trainer.epochs=2")
    model = sentlab.load(tmp_path)
    actual = model.explain("The food was not good, not good at all, zzz.")
    bias = getattr(model.pipeline.model, "output", model.pipeline.model).bias.tolist()
    label_bias, other_label_bias = (
        bias[model.classes.index(actual[key])] for key in ("label", "against")
    )
    assert actual["method"] == "exact"
    assert actual["baseline"] == pytest.approx(
        (label_bias - other_label_bias) / model.pipeline.temperature, rel=1e-3, abs=1e-4
    )


def test_explain_command_prints_attributions(model):
    assert re.match(
        r"good \(.*\n +\+[\d.]+  superb\n", run_cli("explain", model.folder, "karen superb").stdout
    )
    assert json.loads(run_cli("explain", model.folder, "superb", "--json").stdout) == model.explain(
        "superb"
    )


@pytest.mark.parametrize(
    "overrides",
    [
        ["model.kernel_size=1", "model.activation=tanh"],
        ["model=lstm", "model.bidirectional=true", "model.pooling=last", "model.hidden_size=7"],
        ["model=lstm", "model.pooling=mean", "model.layers=1"],
    ],
)
def test_export_is_self_contained(overrides, tmp_path):
    train_run(tmp_path, *overrides, "trainer.epochs=2")
    model = sentlab.load(tmp_path)
    assert export_onnx(model, tmp_path / "onnx") < 1e-4
    vocabulary = json.loads((tmp_path / "onnx" / "vocabulary.json").read_text())
    ids = [vocabulary.index(word) if word in vocabulary else 0 for word in ("not", "zzz", "good")]
    feed = {"ids": np.array([[*ids, 9, 9]]), "lengths": np.array([3])}
    (expected,) = onnxruntime.InferenceSession(tmp_path / "onnx" / "model.onnx").run(None, feed)
    np.testing.assert_allclose(expected, model.probabilities(["Not zzz good"]), atol=1e-4)
