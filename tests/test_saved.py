"""Models and runs saved by earlier releases must load and reproduce their recorded outputs.

`python tests/test_saved.py` adds the examples missing from `saved/`. Never regenerate existing
ones.
"""

import contextlib
import json
import re
import shutil
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from helpers import list_config_options, make_encoder_overrides, train_run

import sentlab
from sentlab.inference.packing import pack_model
from sentlab.report.writing import write_report
from sentlab.serialization.saving import MODEL_FORMAT_VERSION

SAVED_DIRECTORY = Path(__file__).absolute().with_name("saved")
TEXTS = ["The film was great, but it's not for me.", "I DON'T like it<br />at all 😍", "好", ""]
SMALL_LSTM = "model.embedding_dim=4 model.hidden_size=3"
SMALL_VOCABULARY = "featurizer.max_words=9 featurizer.subwords=false"
WITHOUT_VOCABULARY = ("transformer", "sentence", "ensemble")
WITHOUT_SUBWORDS_OPTION = (*WITHOUT_VOCABULARY, "mlp", "logreg", "char_cnn")
PACKED_EXAMPLES = ("simplified_cnn", "nbsvm", "ensemble", "subwords")
RUN_FILES = (
    *("config.yaml", "overrides.json", "metrics.json", "test_texts.parquet"),
    *("predictions.jsonl", "validation_predictions.jsonl"),
)
OVERRIDES_BY_EXAMPLE = {
    "simplified_cnn": "model.embedding_dim=4 model.filters=3",
    "text_cnn": "model.embedding_dim=4 model.filters=2",
    "lstm": f"{SMALL_LSTM} model.bidirectional=true",
    "lstm_lm": f"{SMALL_LSTM} model.pretrain.epochs=1",
    "bpnn": "featurizer=tf model.hidden_size=3",
    "mlp": "featurizer.dim=4 model.hidden_size=[3,3]",
    "dbn": "model.hidden_size=[3,3]",
    "fsdbn": "model.hidden_size=[3,3]",
    "naive_bayes": "tokenizer.stem=true tokenizer.stop_words=true",
    "logreg": "featurizer=word2vec featurizer.dim=4",
    "svm": "",
    "nbsvm": "tokenizer.kind=basic_english",
    "char_cnn": "model.length=123 model.filters=2 model.hidden_size=3 trainer.epochs=2",
    "transformer": "trainer.epochs=1",
    "sentence": "model=logreg featurizer=sentence",
    "hdbn": "model.hidden_size=[3,6] model.groups=2",
    "tsvm": "featurizer.idf=ratio featurizer.ending=3",
    "spectral": "model.max_texts=30 model.neighbours=3 model.extra_dimensions=1",
    "piv": "",
    "subwords": "model=text_cnn model.embedding_dim=2 model.filters=1 featurizer.subwords=true",
    "threshold": "model=svm featurizer.subwords=true threshold.label=positive threshold.recall=0.9",
    "ensemble": f"model.members=['svm {SMALL_VOCABULARY}','naive_bayes {SMALL_VOCABULARY}']",
}


def test_every_model_and_featurizer_has_a_saved_example():
    descriptions = [
        json.loads(file.read_bytes()) for file in SAVED_DIRECTORY.glob("*/*/model/model.json")
    ]
    for group in ("model", "featurizer"):
        assert {description[group]["name"] for description in descriptions} >= set(
            list_config_options(group)
        )


@pytest.mark.parametrize(
    "directory", sorted(SAVED_DIRECTORY.glob("*/*/")), ids=lambda directory: directory.name
)
def test_saved_model_matches_recorded_probabilities(directory):
    expected = json.loads((directory / "expected.json").read_bytes())
    np.testing.assert_allclose(
        sentlab.load(directory).probabilities(list(expected)), list(expected.values()), atol=1e-5
    )


@pytest.mark.parametrize(
    "file", sorted(SAVED_DIRECTORY.glob("*/*/*.sentlab")), ids=lambda file: file.parent.name
)
def test_packed_model_matches_recorded_probabilities(file):
    expected = json.loads(file.with_suffix(".json").read_bytes())
    np.testing.assert_allclose(
        sentlab.load(file).probabilities(list(expected)), list(expected.values()), atol=1e-5
    )


@pytest.mark.parametrize(
    "file", sorted(SAVED_DIRECTORY.glob("*/*/metrics.json")), ids=lambda file: file.parts[-3]
)
def test_saved_run_report_contains_recorded_accuracy(file, tmp_path):
    accuracy = json.loads(file.read_bytes())["test"]["accuracy"]
    assert f"{100 * accuracy:.2f}" in write_report([file.parent], tmp_path)


def write_expected_probabilities(model, file):
    expected = dict(zip(TEXTS, sentlab.load(model).probabilities(TEXTS).tolist(), strict=True))
    file.write_text(json.dumps(expected, indent=1) + "\n")


def save_example(name, output_directory):
    relative_paths_patch = patch(
        "sentlab.config.composing._resolve_encoder_name", lambda name, start: name
    )
    with (
        tempfile.TemporaryDirectory() as run_directory,
        contextlib.chdir(run_directory),
        relative_paths_patch,
    ):
        train_run(
            Path(run_directory),
            *[f"model={name}"] * ("model=" not in OVERRIDES_BY_EXAMPLE[name]),
            *["featurizer.max_words=25"] * (name not in WITHOUT_VOCABULARY),
            *["featurizer.subwords=false"] * (name not in WITHOUT_SUBWORDS_OPTION),
            *make_encoder_overrides(name, Path(), words=["the", "great", "not"], size=4),
            "protocol.test=0.04",
            "protocol.labels=60",
            *re.findall(r"\S+=\[.*?]|\S+", OVERRIDES_BY_EXAMPLE[name]),
        )
        shutil.copytree(Path(run_directory, "model"), output_directory / "model")
        for file in RUN_FILES if name == "svm" else ():
            shutil.copy(Path(run_directory, file), output_directory)
    write_expected_probabilities(output_directory, output_directory / "expected.json")
    if name in PACKED_EXAMPLES:
        pack_model(sentlab.load(output_directory), output_directory / "packed.sentlab")
        write_expected_probabilities(
            output_directory / "packed.sentlab", output_directory / "packed.json"
        )


if __name__ == "__main__":
    for name in OVERRIDES_BY_EXAMPLE:
        if not (target := SAVED_DIRECTORY / f"format{MODEL_FORMAT_VERSION}" / name).exists():
            save_example(name, target)
