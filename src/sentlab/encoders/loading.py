"""Load Hugging Face networks and tokenizers, and reject those that would fail silently."""

import json
import logging
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import torch

from .description import tokenize_with_prompt
from .hub import Repository
from .sentence_config import read_prompt

if TYPE_CHECKING:
    from tokenizers import Tokenizer
    from transformers import PreTrainedModel, TokenizersBackend

# A model's config must not be able to download or execute code.
_SAFE_OPTIONS: dict[str, Any] = {"trust_remote_code": False, "attn_implementation": "eager"}


@contextmanager
def isolate_transformers() -> Iterator[None]:
    """Silence transformers, and restore its settings and the RNG state on exit."""
    import transformers

    logger = logging.getLogger("transformers")
    level = logger.level
    logger.setLevel(logging.ERROR)  # it would list the unused language-model head
    hook = transformers.logging.set_tqdm_hook(
        lambda tqdm, args, kwargs: tqdm(*args, **kwargs | {"disable": not sys.stderr.isatty()})
    )
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        transformers.logging.set_tqdm_hook(hook)
        logger.setLevel(level)


def load_network(repository: Repository) -> PreTrainedModel:
    """Load a network, and reject it unless every weight comes from its files."""
    from transformers import AutoModel

    with repository.explain_errors():
        network, loading_info = AutoModel.from_pretrained(
            repository.name,
            revision=repository.commit,
            dtype=torch.float32,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # so that the report names them
            use_kernels=False,  # or it would download compiled code from the hub, and run it
            **_SAFE_OPTIONS,
        )
    if network.config.is_encoder_decoder:
        raise repository.make_error("it is an encoder-decoder")

    def get_pattern(key: str) -> str:
        return re.sub(r"\d+", "N", key.removeprefix(f"{network.base_model_prefix}."))

    # transformers initialises missing weights randomly. Only a task's head may be unused.
    patterns = {get_pattern(key) for key, _ in network.named_parameters()}
    mismatches = {
        "are missing": loading_info["missing_keys"],
        "have another shape": [key for key, *_ in loading_info["mismatched_keys"]],
        "are for further layers": [
            key for key in loading_info["unexpected_keys"] if get_pattern(key) in patterns
        ],
    }
    for mismatch, keys in mismatches.items():
        if required := sorted(key for key in keys if "pooler." not in key):
            cause = f"its weights do not match config.json: {len(required)} {mismatch}"
            raise repository.make_error(f"{cause}, such as {required[0]}")
    return network


def build_network(config: dict[str, Any]) -> PreTrainedModel:
    """Build a network with uninitialised weights, for `load_state_dict` to fill."""
    from transformers import AutoConfig, AutoModel
    from transformers.initialization import no_init_weights

    with no_init_weights():
        network = AutoModel.from_config(AutoConfig.for_model(**config), **_SAFE_OPTIONS)
    network.tie_weights()  # `no_init_weights` skips this step too
    return network


def load_tokenizer(repository: Repository) -> TokenizersBackend:
    from transformers import AutoTokenizer

    with repository.explain_errors("its tokenizer files are missing or unreadable: "):
        # transformers would treat this file as absent during an outage, and use its defaults.
        repository.find_file("tokenizer_config.json")
        tokenizer: Any = AutoTokenizer.from_pretrained(
            repository.name, revision=repository.commit, trust_remote_code=False
        )
        # Without files, transformers builds a tokenizer of special tokens and perhaps a space.
        if len(_get_ordinary_ids(tokenizer)) < 2:
            raise repository.make_error("its tokenizer files are missing")
    tokenizer.backend_tokenizer.no_padding()
    return tokenizer


def _get_ordinary_ids(tokenizer: TokenizersBackend) -> list[int]:
    vocabulary = tokenizer.backend_tokenizer.get_vocab(with_added_tokens=False)
    return [vocabulary[token] for token in vocabulary.keys() - tokenizer.all_special_tokens]


def inspect_encoder(name: str, texts: list[str]) -> tuple[int, int, list[int]]:
    """Return the layer count, the hidden size and each text's token count, without the weights."""
    from transformers import AutoConfig

    repository = Repository.resolve(name)
    with repository.explain_errors(), isolate_transformers():
        config = AutoConfig.from_pretrained(
            repository.name, revision=repository.commit, trust_remote_code=False
        )
        backend = load_tokenizer(repository).backend_tokenizer
        backend.enable_truncation(1024)
        ids = tokenize_with_prompt(
            backend, read_prompt(repository), [text[:20_000] for text in texts]
        )
        return config.num_hidden_layers, config.hidden_size, list(map(len, ids))


def get_vocabulary_size(network: PreTrainedModel) -> int:
    """Return the number of tokens that have an embedding."""
    return len(network.get_input_embeddings().get_parameter("weight"))


def adapt_tokenizer(
    repository: Repository, tokenizer: TokenizersBackend, network: PreTrainedModel, max_length: int
) -> Tokenizer:
    """Return the tokenizer's backend, limited to the ids and the positions that `network` has."""
    from tokenizers import Tokenizer

    with repository.explain_errors("it has no token embedding: "):
        vocabulary_size = get_vocabulary_size(network)
    if max(_get_ordinary_ids(tokenizer)) >= vocabulary_size or len(tokenizer) < vocabulary_size / 2:
        sizes = f"{len(tokenizer):,} tokens against the network's {vocabulary_size:,}"
        raise repository.make_error(f"its tokenizer is another model's, with {sizes}")
    positions = getattr(network.config, "max_position_embeddings", None) or -1
    if positions > 0:  # XLNet has no limit, and reports -1
        table = getattr(getattr(network, "embeddings", None), "position_embeddings", None)
        padding = getattr(table, "padding_idx", None)
        reserved = 0 if padding is None else padding + 1  # RoBERTa starts after `padding_idx`
        max_length = min(max_length, positions - reserved)
    backend = tokenizer.backend_tokenizer
    backend.enable_truncation(min(max_length, tokenizer.model_max_length))
    if max(backend.get_added_tokens_decoder(), default=0) < vocabulary_size:
        return backend
    tokenizer_config = json.loads(backend.to_str())
    tokenizer_config["added_tokens"] = [
        token for token in tokenizer_config["added_tokens"] if token["id"] < vocabulary_size
    ]
    return Tokenizer.from_str(json.dumps(tokenizer_config))


def prepend_lowercasing(tokenizer: Tokenizer) -> None:
    from tokenizers import normalizers

    steps = [normalizers.Lowercase(), tokenizer.normalizer]
    tokenizer.normalizer = normalizers.Sequence([step for step in steps if step is not None])


def count_prompt_tokens(tokenizer: Tokenizer, prompt: str, special_ids: list[int]) -> int:
    """Count the tokens before a text, as sentence-transformers does: with any leading [CLS]."""
    ids = tokenizer.encode(prompt).ids
    return len(ids) - (ids[-1] in special_ids) if prompt and ids else 0


@torch.no_grad()
def find_final_norm(network: PreTrainedModel, ids: torch.Tensor) -> str | None:
    """Name the norm module outside the numbered layers that gives the output, if there is one."""
    outputs: dict[str, torch.Tensor] = {}
    with ExitStack() as hooks:
        for name, module in network.named_modules():
            if type(module).__name__.endswith("Norm") and not re.search(r"\.\d+\.", f"{name}."):
                hook = module.register_forward_hook(
                    lambda module, inputs, output, name=name: outputs.update({name: output})
                )
                hooks.enter_context(hook)
        states = network(ids[None], attention_mask=torch.ones_like(ids[None]))[0]
    return next((name for name, output in outputs.items() if output.equal(states)), None)
