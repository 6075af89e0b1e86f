"""Encoders with sentence-transformers files, against that library's own vectors."""

import json

import numpy as np
import pytest
import torch
import transformers
from helpers import format_csv, make_reviews, save_tiny_encoder, train_run, write_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import (
    Dense,
    LayerNorm,
    Normalize,
    Pooling,
    Transformer,
)
from torch import nn

import sentlab
from sentlab import SentlabError
from sentlab.encoders.description import EncoderDescription
from sentlab.encoders.frozen import FrozenEncoder
from sentlab.encoders.hub import Repository
from sentlab.encoders.module import Encoder
from sentlab.encoders.sentence_config import read_prompt
from sentlab.encoders.settings import EncoderSettings

TEXTS = [text for text, _ in make_reviews(9)] + ["", "GREAT Lovely", "great " * 50]
PROMPT = "plain okay "
# For each case: the options of `Pooling`, and a factory of the modules after it.
CASES = {
    "mean": ({}, list),
    "mean without prompt": ({"include_prompt": False}, list),
    "cls without prompt": ({"pooling_mode": "cls", "include_prompt": False}, list),
    "last without prompt": ({"pooling_mode": "lasttoken", "include_prompt": False}, list),
    "normalize": ({}, lambda: [Normalize()]),
    "dense": ({"pooling_mode": "cls"}, lambda: [Dense(64, 8)]),
    "all": (
        {"include_prompt": False},
        lambda: [
            Dense(64, 32, activation_function=nn.GELU()),
            Dense(32, 16, False, None),
            Normalize(),
        ],
    ),
}


def save_sentence_model(directory, pooling_options, make_modules, **save_options):
    network = Transformer(str(save_tiny_encoder(directory / "bert")))
    model = SentenceTransformer(
        modules=[network, Pooling(64, **pooling_options), *make_modules()],
        prompts={"task": PROMPT},
        default_prompt_name="task",
        device="cpu",
    )
    model.save(str(directory / "model"), create_model_card=False, **save_options)
    return directory / "model"


def make_settings(directory, **changes):
    defaults = {
        "revision": None,
        "prompt": None,
        "last_layers": 1,
        "pooling": "auto",
        "int16": False,
    }
    return EncoderSettings(encoder=str(directory), max_length=32, **defaults | changes)


def update_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@torch.no_grad()
def assert_same_vectors(directory, **changes):
    """Compare a loaded `Encoder` and a restored `FrozenEncoder` with sentence-transformers."""
    settings = make_settings(directory, **changes)
    oracle = SentenceTransformer(str(directory), device="cpu")
    expected = oracle.encode(TEXTS, prompt=settings.prompt)
    tolerance = 1e-3 if settings.int16 else 1e-5
    encoder = Encoder.from_pretrained(settings).eval()
    np.testing.assert_allclose(encoder(TEXTS), expected, atol=tolerance)
    description = EncoderDescription.from_json(encoder.description.to_json(), settings)
    weights = {name: tensor.numpy() for name, tensor in encoder.state_dict().items()}
    frozen = FrozenEncoder(description, weights, settings)
    actual = frozen.encode_ids(description.tokenize_texts(TEXTS), "cpu")
    np.testing.assert_allclose(actual, expected, atol=tolerance)
    assert description.size == expected.shape[1]


@pytest.mark.parametrize("int16", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_vectors_match_sentence_transformers(case, int16, tmp_path):
    assert_same_vectors(save_sentence_model(tmp_path, *CASES[case]), int16=int16)


@pytest.mark.parametrize("prompt", ["", "rude "])
def test_custom_prompt_is_excluded_from_pooling(prompt, tmp_path):
    assert_same_vectors(save_sentence_model(tmp_path, *CASES["all"]), prompt=prompt)


def test_legacy_file_layout_is_loaded(tmp_path):
    directory = save_sentence_model(tmp_path, *CASES["dense"], safe_serialization=False)
    pooling = {
        "word_embedding_dimension": 64,
        "pooling_mode_mean_tokens": True,
        "include_prompt": False,
    }
    write_file(directory / "1_Pooling/config.json", json.dumps(pooling))
    update_json(directory / "tokenizer_config.json", do_lower_case=False)
    update_json(directory / "sentence_bert_config.json", do_lower_case=True)
    assert (directory / "2_Dense/pytorch_model.bin").exists()
    assert_same_vectors(directory)


@pytest.mark.parametrize(
    ("pooling_options", "make_modules", "cause"),
    [
        ({"pooling_mode": "max"}, list, "pooling_mode="),
        ({}, lambda: [LayerNorm(64)], "modules Transformer, Pooling, LayerNorm"),
        ({}, lambda: [Normalize(), Dense(64, 8)], "Normalize, Dense"),
        ({}, lambda: [Dense(64, 8, activation_function=nn.PReLU())], "activation_function=.*PReLU"),
        ({}, lambda: [Dense(64, 64, use_residual=True)], "use_residual=True"),
    ],
)
def test_unsupported_modules_are_rejected_unless_pooling_is_set(
    pooling_options, make_modules, cause, tmp_path
):
    directory = save_sentence_model(tmp_path, pooling_options, make_modules)
    with pytest.raises(SentlabError, match=cause):
        Encoder.from_pretrained(make_settings(directory))
    assert Encoder.from_pretrained(make_settings(directory, pooling="mean")).description.size == 64


@pytest.mark.parametrize(
    "filename", ["1_Pooling/config.json", "2_Dense/config.json", "2_Dense/model.safetensors"]
)
def test_missing_module_file_raises_error(filename, tmp_path):
    directory = save_sentence_model(tmp_path, *CASES["dense"])
    (directory / filename).unlink()
    with pytest.raises(SentlabError, match=f"{filename} is missing"):
        Encoder.from_pretrained(make_settings(directory))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("e5-small-v2", "query: "),
        ("Multilingual-E5-Large", "query: "),
        ("intfloat_e5-base-v2", "query: "),
        ("models--intfloat--e5-base-v2/snapshots/f52bf8", "query: "),
        ("table5-base", ""),
    ],
)
def test_e5_detection_is_case_insensitive(name, expected, tmp_path):
    (tmp_path / name).mkdir(parents=True)
    assert read_prompt(Repository.resolve(f"{tmp_path / name}/")) == expected


@torch.no_grad()
@pytest.mark.parametrize(
    ("model_type", "final_norm"),
    [
        ("modernbert", "final_norm"),
        ("gpt2", "ln_f"),
        ("roberta-prelayernorm", "LayerNorm"),
        ("bert", None),
    ],
)
def test_last_layers_are_normalized_before_averaging(model_type, final_norm, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(save_tiny_encoder(tmp_path))
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(
        model_type, vocab_size=len(tokenizer), pad_token_id=0, num_hidden_layers=3, **sizes
    )
    network = transformers.AutoModel.from_config(config).eval()
    for parameter in network.parameters():
        parameter.normal_()  # so that unnormalised states grow, as in trained networks
    network.save_pretrained(tmp_path)
    output = network(torch.tensor([tokenizer(TEXTS[0]).input_ids]), output_hidden_states=True)
    penultimate_states = output.hidden_states[-2]
    penultimate_states = (
        network.get_submodule(final_norm)(penultimate_states) if final_norm else penultimate_states
    )
    settings = make_settings(tmp_path, pooling="mean", last_layers=2)
    actual = Encoder.from_pretrained(settings)(TEXTS[:1])
    torch.testing.assert_close(
        actual, (penultimate_states + output[0]).mean(1) / 2, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(
    "overrides",
    [
        "model=logreg featurizer=sentence featurizer.encoder={}",
        "model=transformer model.encoder={} trainer.lr=3e-3 trainer.epochs=6",
    ],
)
def test_model_with_sentence_modules_trains_and_reloads(overrides, tmp_path):
    directory = save_sentence_model(
        tmp_path, {"include_prompt": False}, lambda: [Dense(64, 48), Normalize()]
    )
    path = write_file(tmp_path / "rows.csv", format_csv(make_reviews(300)))
    train_run(
        tmp_path / "run", "data=file", f"data.path={path}", *overrides.format(directory).split()
    )
    directory.rename(tmp_path / "moved")
    texts, labels = zip(*make_reviews(60, seed=1), strict=True)
    predictions = sentlab.load(tmp_path / "run").predict(list(texts))
    assert np.equal([prediction["label"] for prediction in predictions], labels).mean() > 0.85
