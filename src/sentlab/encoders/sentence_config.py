"""Read an encoder's sentence-transformers files: its prompt, pooling and later modules."""

import re
from dataclasses import dataclass, field

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from ..errors import SentlabError
from ..settings import to_list
from .description import DenseLayer
from .hub import Repository
from .settings import Pooling

ACTIVATIONS: dict[str, type[nn.Module]] = {
    cls.__name__: cls for cls in (nn.Identity, nn.Tanh, nn.ReLU, nn.GELU, nn.SiLU, nn.Sigmoid)
}
# From sentence-transformers' names, old and new
_POOLINGS: dict[str, Pooling] = {
    "mean": "mean",
    "mean_tokens": "mean",
    "cls": "first",
    "cls_token": "first",
    "lasttoken": "last",
}
_SUPPORTED_MODULES = r"Transformer( Pooling( Dense)*( Normalize)?)?"
# A hub id, a directory named after one, or a snapshot in the hub's cache
_E5_NAME = r"(?<![a-z0-9])e5[-_](small|base|large)([-_](v2|unsupervised))?(/snapshots/\w+)?$"


@dataclass
class SentenceModules:
    """What `modules.json` defines. The defaults are those of an encoder without that file."""

    pooling: Pooling = "auto"
    include_prompt: bool = True
    lowercase: bool = False
    normalize: bool = False
    dense_layers: list[DenseLayer] = field(default_factory=list)
    dense_weights: list[dict[str, Tensor]] = field(default_factory=list)


def read_prompt(repository: Repository) -> str:
    """Return the prefix that the encoder's authors specify for texts to classify."""
    if re.search(_E5_NAME, repository.name, re.IGNORECASE):
        return "query: "  # only its model card says so
    config = repository.read_json("config_sentence_transformers.json")
    prompts = config.get("prompts") or {}
    names = [name for name in prompts if name.lower() == "classification"]
    return prompts.get(names[0] if names else config.get("default_prompt_name")) or ""


def read_modules(repository: Repository) -> SentenceModules:
    """Read `modules.json` and each module's files, and reject what `Encoder` cannot compute."""
    entries = repository.read_json("modules.json")
    if not entries:
        return SentenceModules()
    types = [re.sub(r"^sentence_transformers\..*\.", "", entry["type"]) for entry in entries]
    if not re.fullmatch(_SUPPORTED_MODULES, " ".join(types)):
        raise _make_unsupported_error(repository, f"the modules {', '.join(types)}")
    modules = SentenceModules(normalize="Normalize" in types)
    network_config = repository.read_json("sentence_bert_config.json")
    modules.lowercase = network_config.get("do_lower_case", False)
    for module_type, entry in zip(types, entries, strict=True):
        if module_type == "Pooling":
            modules.pooling, modules.include_prompt = _read_pooling(repository, entry["path"])
        elif module_type == "Dense":
            modules.dense_layers.append(_read_dense_layer(repository, entry["path"]))
            modules.dense_weights.append(_read_dense_weights(repository, entry["path"]))
    return modules


def _read_pooling(repository: Repository, directory: str) -> tuple[Pooling, bool]:
    """Return the pooling mode and `include_prompt`."""
    config = repository.read_json(f"{directory}/config.json", required=True)
    include_prompt = config.pop("include_prompt", True)
    flags = [key.removeprefix("pooling_mode_") for key, value in config.items() if value is True]
    modes = to_list(config.get("pooling_mode") or flags)
    if modes not in [[mode] for mode in _POOLINGS]:
        raise _make_unsupported_error(repository, f"pooling_mode={modes}")
    return _POOLINGS[modes[0]], include_prompt


def _read_dense_layer(repository: Repository, directory: str) -> DenseLayer:
    config = repository.read_json(f"{directory}/config.json", required=True)
    function = config.get("activation_function", "Tanh")
    activation = re.sub(r"^torch\.nn\.(.*\.)?", "", function)
    if activation not in ACTIVATIONS:
        raise _make_unsupported_error(repository, f"activation_function={function}")
    for option in ("use_residual", "module_input_name", "module_output_name"):
        if config.get(option) not in (None, False, "sentence_embedding"):
            raise _make_unsupported_error(repository, f"a Dense with {option}={config[option]}")
    return DenseLayer(
        in_features=config["in_features"],
        out_features=config["out_features"],
        bias=config.get("bias", True),
        activation=activation,
    )


def _read_dense_weights(repository: Repository, directory: str) -> dict[str, Tensor]:
    if path := repository.find_file(f"{directory}/model.safetensors"):
        return load_file(path)
    if path := repository.find_file(f"{directory}/pytorch_model.bin"):
        return torch.load(path, map_location="cpu", weights_only=True)
    raise repository.make_error(f"{directory}/model.safetensors is missing")


def _make_unsupported_error(repository: Repository, feature: str) -> SentlabError:
    return SentlabError(
        f"encoder={repository.name} uses {feature}, which sentlab cannot compute. To use its "
        "network alone, change pooling=auto to pooling=mean, pooling=first or pooling=last."
    )
