"""Pretrained encoders of many architectures, on tiny untrained models."""

import json
import logging
import random

import numpy as np
import pytest
import torch
import transformers
from helpers import make_reviews, train_run
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import sentlab
from sentlab import SentlabError
from sentlab.encoders.description import EncoderDescription
from sentlab.encoders.module import Encoder, EncoderSettings

TEXTS = [text for text, _ in make_reviews(12)] + ["great", "great " * 50]
WORDS = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", *sorted(set(" ".join(TEXTS).split()))]
COMMON_CONFIG = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
BERT_CONFIG = COMMON_CONFIG | {"intermediate_size": 16, "max_position_embeddings": 32}
MODERNBERT_TOKENS = {"bos_token_id": 2, "cls_token_id": 2, "eos_token_id": 3, "sep_token_id": 3}
# For each architecture: its config, its special token template, and its maximum length.
ARCHITECTURES = {
    "bert": (BERT_CONFIG, "[CLS] $A [SEP]", 32),
    "roberta": (BERT_CONFIG, "[CLS] $A [SEP]", 30),
    "albert": (BERT_CONFIG | {"embedding_size": 8}, "[CLS] $A [SEP]", 32),
    "squeezebert": (BERT_CONFIG | {"embedding_size": 16}, "[CLS] $A [SEP]", 32),
    "convbert": (BERT_CONFIG | {"embedding_size": 16}, "[CLS] $A [SEP]", 32),  # convolves padding
    "fnet": (BERT_CONFIG, "[CLS] $A [SEP]", 32),  # has no mask
    "modernbert": (BERT_CONFIG | MODERNBERT_TOKENS, "[CLS] $A [SEP]", 32),  # uses trunc_normal_
    "xlnet": ({"d_model": 16, "n_layer": 1, "n_head": 2, "d_head": 8}, "$A [SEP] [CLS]", 40),
    "gpt2": (COMMON_CONFIG | {"max_position_embeddings": 32}, "$A", 32),
    "opt": (
        BERT_CONFIG | {"ffn_dim": 16, "word_embed_proj_dim": 8},
        "[SEP] $A",
        32,
    ),  # projected output
}


def save_encoder(directory, architecture, auto_class=transformers.AutoModel, **overrides):
    architecture_config, template, _ = ARCHITECTURES[architecture]
    backend_tokenizer = Tokenizer(
        models.WordLevel({word: index for index, word in enumerate(WORDS)}, "[UNK]")
    )
    backend_tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    backend_tokenizer.post_processor = processors.TemplateProcessing(
        template, special_tokens=[("[CLS]", 2), ("[SEP]", 3)]
    )
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend_tokenizer, unk_token="[UNK]", pad_token="[PAD]", cls_token="[CLS]"
    ).save_pretrained(directory)
    settings = {"vocab_size": len(WORDS), "pad_token_id": 1} | architecture_config | overrides
    torch.manual_seed(0)
    network = auto_class.from_config(transformers.AutoConfig.for_model(architecture, **settings))
    network.save_pretrained(directory)
    return network.base_model.eval(), backend_tokenizer


def make_settings(directory, pooling="mean", **overrides):
    defaults = {
        "revision": None,
        "prompt": None,
        "last_layers": 1,
        "max_length": 40,
        "int16": False,
    }
    return EncoderSettings(encoder=str(directory), pooling=pooling, **defaults | overrides)


def load_encoder(directory, pooling="mean"):
    return Encoder.from_pretrained(make_settings(directory, pooling))


@pytest.mark.parametrize("pooling", ["mean", "auto"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_batched_output_matches_single_text_output(architecture, pooling, tmp_path):
    network, backend_tokenizer = save_encoder(tmp_path, architecture)
    backend_tokenizer.enable_truncation(ARCHITECTURES[architecture][2])
    states = [network(torch.tensor([backend_tokenizer.encode(text).ids]))[0][0] for text in TEXTS]
    summary_index = -1 if architecture in ("xlnet", "gpt2", "opt") else 0
    expected = torch.stack(
        [
            hidden_states.mean(0) if pooling == "mean" else hidden_states[summary_index]
            for hidden_states in states
        ]
    )

    encoder = load_encoder(tmp_path, pooling)
    description = EncoderDescription.from_json(encoder.description.to_json(), encoder.settings)
    restored = Encoder.from_description(description, make_settings(tmp_path, pooling)).eval()
    restored.load_state_dict(encoder.state_dict())
    for actual_encoder in (encoder, restored):
        assert actual_encoder.description.size == expected.shape[1]
        torch.testing.assert_close(actual_encoder(TEXTS), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("architecture", ["xlnet", "squeezebert", "gpt2", "modernbert"])
def test_non_bert_architectures_train_and_reload(architecture, tmp_path):
    save_encoder(tmp_path / "encoder", architecture)
    lines = [f"{index} {word} {index + 100},{word}" for index, word in enumerate(WORDS[4:6] * 50)]
    (tmp_path / "rows.csv").write_text("\n".join(["text,label", *lines]))
    train_run(
        tmp_path / "run",
        "data=file",
        f"data.path={tmp_path / 'rows.csv'}",
        "model=transformer",
        f"model.encoder={tmp_path / 'encoder'}",
        "trainer.lr=1e-2",
        "trainer.epochs=10",
        "trainer.batch_size=8",
    )
    texts = [f"0 {word} 0" for word in WORDS[4:6]]
    predictions = sentlab.load(tmp_path / "run").predict(texts)
    assert [prediction["label"] for prediction in predictions] == WORDS[4:6]


@pytest.mark.parametrize(
    ("architecture", "overrides"), [("gpt2", {}), ("bert", {"is_decoder": True})]
)
def test_first_token_pooling_is_rejected_for_causal_model(architecture, overrides, tmp_path):
    save_encoder(tmp_path, architecture, **overrides)
    with pytest.raises(SentlabError, match="left to right"):
        load_encoder(tmp_path, "first")
    assert load_encoder(tmp_path, "auto").description.pooling == "last"


@pytest.mark.parametrize("removed_pattern", ["tokenizer*", "tokenizer.json"])
@pytest.mark.parametrize("architecture", ["bert", "roberta", "albert", "xlnet", "gpt2"])
def test_directory_without_tokenizer_files_is_rejected(architecture, removed_pattern, tmp_path):
    save_encoder(tmp_path, architecture)
    for file in tmp_path.glob(removed_pattern):
        file.unlink()
    with pytest.raises(SentlabError, match="tokenizer files are missing"):
        load_encoder(tmp_path)


@pytest.mark.parametrize("vocabulary_size", [len(WORDS) - 1, len(WORDS) * 3])
def test_mismatched_tokenizer_is_rejected(vocabulary_size, tmp_path):
    save_encoder(tmp_path, "bert", vocab_size=vocabulary_size)
    with pytest.raises(SentlabError, match="tokenizer is another model's"):
        load_encoder(tmp_path)


def test_added_token_without_embedding_is_tokenized_as_text(tmp_path):
    save_encoder(tmp_path, "bert")
    expected = load_encoder(tmp_path)(["great <new>"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    tokenizer.add_tokens(["<new>"])
    tokenizer.save_pretrained(tmp_path)
    assert load_encoder(tmp_path)(["great <new>"]).equal(expected)


@pytest.mark.parametrize(
    ("config_overrides", "message"),
    [
        ({"num_hidden_layers": 3}, "are missing"),
        ({"num_hidden_layers": 1}, "further layers"),
        ({"intermediate_size": 8}, "another shape"),
        ({"model_type": "gpt2"}, "are missing"),
    ],
)
def test_config_mismatching_weights_is_rejected(config_overrides, message, tmp_path):
    save_encoder(tmp_path, "bert", transformers.AutoModelForMaskedLM, num_hidden_layers=2)
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | config_overrides))
    with pytest.raises(SentlabError, match=message):
        load_encoder(tmp_path)


@pytest.mark.parametrize(
    ("corrupt_weights", "message"),
    [
        (lambda weights: {f"wrapper.{key}": weights[key] for key in weights}, "are missing"),
        (lambda weights: {key: weights[key] * torch.nan for key in weights}, "not all finite"),
    ],
)
def test_corrupt_weights_are_rejected(corrupt_weights, message, tmp_path):
    save_encoder(tmp_path, "bert")
    file = tmp_path / "model.safetensors"
    save_file(corrupt_weights({key: value.clone() for key, value in load_file(file).items()}), file)
    with pytest.raises(SentlabError, match=message):
        load_encoder(tmp_path)


def test_truncated_weights_file_is_rejected(tmp_path):
    save_encoder(tmp_path, "bert")
    file = tmp_path / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(SentlabError, match="Cannot load the encoder"):
        load_encoder(tmp_path)


def test_checkpoint_with_task_head_loads_without_side_effects(tmp_path, capfd):
    save_encoder(tmp_path, "bert", transformers.AutoModelForMaskedLM)
    capfd.readouterr()

    def get_global_state():
        return (
            logging.getLogger("transformers").level,
            transformers.logging.is_progress_bar_enabled(),
            torch.get_rng_state().tolist(),
            random.getstate(),
            np.random.get_state()[1].tolist(),
        )

    initial_state = get_global_state()
    assert initial_state[:2] == (logging.WARNING, True)
    Encoder.from_description(load_encoder(tmp_path).description, make_settings(tmp_path))
    with pytest.raises(SentlabError):
        load_encoder(tmp_path / "absent")
    assert get_global_state() == initial_state
    assert not capfd.readouterr().err
