"""The baseline models, against reference implementations and on semi-supervised tasks."""

import json
import random

import numpy as np
import pytest
import torch
from helpers import (
    fit_test_featurizer,
    format_csv,
    make_random_sequences,
    make_reviews,
    run_cli,
    save_tiny_encoder,
    train_run,
    write_file,
)
from torch.nn import functional as F

import sentlab
from sentlab.config.composing import compose_config
from sentlab.encoders.module import Encoder, EncoderSettings
from sentlab.models.char_cnn import CharCNN
from sentlab.solvers.rbm import ConvolutionalRBM, convolve_units


@pytest.mark.parametrize("length", [123, 204, 1014])
def test_char_cnn_matches_padded_one_hot_reference(length):
    torch.manual_seed(0)
    settings = compose_config(["model=char_cnn", f"model.length={length}", "model.filters=8"])
    model = CharCNN(CharCNN.Settings.parse(settings["model"]), 9, 3).eval()
    for weight in model.parameters():
        weight.data.normal_(std=0.3)
    batch = make_random_sequences(1, 12, 9, max_length=260)
    frames = torch.zeros(12, length, dtype=torch.long)
    for frame, ids in zip(frames, batch.ids.split(batch.sizes().tolist()), strict=True):
        frame[: len(ids)] = ids[:length]
    one_hot = F.one_hot(frames, 9).float().mT * (torch.arange(9) > 0)[:, None]
    first_output = F.conv1d(one_hot, model.table.view(9, 7, 8).permute(2, 0, 1), model.bias)
    expected = model.dense(model.convolutions(first_output[:, :, None])[:, :, 0].mT.flatten(1))
    torch.testing.assert_close(model(batch), expected, atol=1e-3, rtol=1e-4)


def test_character_tokenizer_preserves_spaces_and_strips_markup(tmp_path):
    rows = [("Ab  c<br />好", "x"), ("ab c 好😍", "y")]
    featurizer, _ = fit_test_featurizer(tmp_path, rows, "model=char_cnn", "featurizer.max_length=6")
    assert featurizer.tokenize([" AB\n c<br />好 z", "", "😍"]).lists() == [
        list("ab c 好"),
        [],
        ["😍"],
    ]


@pytest.mark.parametrize("pooling", ["mean", "first"])
def test_encoder_matches_unbatched_transformers_output(pooling, tmp_path):
    import transformers

    directory, texts = (
        save_tiny_encoder(tmp_path),
        ["", "great " * 90, *(text for text, _ in make_reviews(150))],
    )
    settings = EncoderSettings(
        encoder=str(directory),
        max_length=100,
        pooling=pooling,
        revision=None,
        prompt=None,
        last_layers=1,
        int16=False,
    )
    actual = Encoder.from_pretrained(settings).eval()(texts)
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    network = transformers.AutoModel.from_pretrained(directory)
    for vector, text in zip(actual, texts, strict=True):
        states = network(**tokenizer(text, truncation=True, max_length=32, return_tensors="pt"))[0][
            0
        ]
        expected = states.mean(0) if pooling == "mean" else states[0]
        torch.testing.assert_close(vector, expected, atol=1e-4, rtol=0)


def test_encoder_does_not_execute_remote_code(tmp_path):
    directory = save_tiny_encoder(tmp_path / "bert")
    write_file(directory / "own.py", f"open({str(tmp_path / 'ran')!r}, 'w')")
    remote_code_config = {
        "model_type": "own",
        "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"},
    }
    write_file(
        directory / "config.json",
        json.dumps(json.loads((directory / "config.json").read_text()) | remote_code_config),
    )
    with pytest.raises(sentlab.SentlabError, match="Cannot load the encoder"):
        train_run(tmp_path / "run", "model=transformer", f"model.encoder={directory}")
    assert not (tmp_path / "ran").exists()


def test_missing_encoder_reports_error_without_traceback(tmp_path):
    result = run_cli(
        "train", "model=transformer", f"model.encoder={tmp_path / 'none'}", cwd=tmp_path
    )
    assert "Cannot load the encoder" in result.stderr
    assert "Traceback" not in result.stderr


def test_convolutional_rbm_decoder_is_transpose_of_encoder():
    torch.manual_seed(0)
    rbm, hidden = ConvolutionalRBM(4, 3), torch.rand(5, 7, 3)
    expected = F.conv_transpose1d(hidden.mT, rbm.filters.T[:, None])[:, 0].sigmoid()
    torch.testing.assert_close(rbm.reconstruct_visible(hidden), expected)
    expected_hidden = F.conv1d(expected[:, None], rbm.filters.T[:, None]).mT.sigmoid()
    torch.testing.assert_close(
        convolve_units(expected, rbm.filters, rbm.hidden_bias), expected_hidden
    )


def test_convolutional_rbm_reduces_reconstruction_error():
    torch.manual_seed(0)
    stripes, rbm = (
        ((torch.arange(20) + torch.arange(32)[:, None]) % 4 < 2).float(),
        ConvolutionalRBM(4, 4),
    )
    errors = [rbm.step(stripes, 0.5, 1) for _ in range(400)]
    assert errors[-1] < errors[0] / 4


def build_cooccurrence_data(directory):
    """Write data whose test cue words co-occur with labelled cues only in unlabelled texts."""
    rng = random.Random(0)

    def make_text(label, *cue_groups):
        cues = [
            f"{label}{cue_group}{rng.randrange(4)}" for cue_group in cue_groups for _ in range(3)
        ]
        return f"i {' '.join(cues[:3])} . it {' '.join(cues[3:])} w{rng.randrange(50)}"

    def make_rows(count, *cue_groups):
        return [(make_text(label, *cue_groups), label) for label in ("up", "down") * count]

    unlabeled = [text for text, _ in make_rows(100, "old", "new") + make_rows(100, "new", "old")]
    return [
        "data=file",
        f"data.path={write_file(directory / 'a.csv', format_csv(make_rows(20, 'old', 'old')))}",
        "data.test_path="
        + str(write_file(directory / "t.csv", format_csv(make_rows(50, "new", "new")))),
        f"data.unlabeled_path={write_file(directory / 'u.txt', chr(10).join(unlabeled))}",
        "protocol.validation=0",
    ]


@pytest.mark.parametrize(
    ("overrides", "should_learn"),
    [
        ("model=svm", False),
        ("model=tsvm", True),
        ("model=piv", True),
        ("model=spectral model.extra_dimensions=0", True),
        ("model=svm self_training.rounds=2", True),
        ("model=ensemble model.members=[svm,naive_bayes] self_training.rounds=1", True),
    ],
)
def test_words_only_in_unlabeled_texts_are_learned(overrides, should_learn, tmp_path):
    metrics = train_run(tmp_path / "run", *build_cooccurrence_data(tmp_path), *overrides.split())
    assert metrics["test"]["accuracy"] > 0.95 if should_learn else metrics["test"]["accuracy"] < 0.7
    assert not metrics["transductive"]


@pytest.mark.parametrize("model", ["tsvm", "spectral"])
def test_transductive_run_is_flagged_and_predicts_unseen_texts(model, tmp_path):
    metrics = train_run(
        tmp_path / "run",
        *build_cooccurrence_data(tmp_path),
        f"model={model}",
        "protocol.transductive=true",
    )
    assert metrics["transductive"]
    actual = sentlab.load(tmp_path / "run").predict(["upnew1 upold2", "downold0 downnew3"])
    assert [prediction["label"] for prediction in actual] == ["up", "down"]


def test_clauses_are_assigned_to_views_by_first_or_remaining_words(tmp_path):
    rows = [("i love love cats. it has a lid, the lid fits", "x"), ("we love dogs! it fits", "y")]
    featurizer, _ = fit_test_featurizer(
        tmp_path, rows, "model=piv", "featurizer.min_count=1", "featurizer.subwords=false"
    )
    actual = featurizer.transform(["love dogs. lid fits. i fits"])
    names = {featurizer.get_feature_name(column) for column in actual.ids.tolist()}
    assert {name for name in names if ":" in name and "." not in name} == {
        *("personal: love", "personal: dogs", "personal: i", "personal: fits"),
        *("impersonal: lid", "impersonal: fits"),
    }
    np.testing.assert_allclose(actual.values.square().sum(), 3, rtol=1e-5)
