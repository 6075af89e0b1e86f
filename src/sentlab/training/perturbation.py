"""Intercept the word vectors of any model, through forward hooks on its embeddings."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import SentlabError
from ..models.base import Model
from ..nn import Embedded, WordEmbedding

type Perturb = Callable[[Tensor, Tensor], Tensor]  # from vectors and text ids to new vectors

_MAX_SPECIAL_TOKENS = 4  # rows that a model may add to its vocabulary


def _find_token_embeddings(model: Model) -> set[nn.Module]:
    """Find the embeddings of words or subword tokens, but not those of positions."""
    embeddings: set[nn.Module] = set()
    for module in model.modules():
        if isinstance(module, WordEmbedding):
            embeddings.add(module)
        elif isinstance(module, nn.Embedding):
            extra_rows = module.num_embeddings - model.featurizer_size
            if model.featurizer_size and 0 <= extra_rows <= _MAX_SPECIAL_TOKENS:
                embeddings.add(module)
        elif callable(get_embedding := getattr(module, "get_input_embeddings", None)):
            embeddings.add(get_embedding())  # a Hugging Face network
    return embeddings


def _perturb_tensor(vectors: Tensor, batch: Any, perturb: Perturb) -> Tensor:
    if vectors.ndim == 2:
        return perturb(vectors, batch.segment_ids())
    is_time_major = hasattr(batch, "ids") and len(vectors) != len(batch)
    text_ids = torch.arange(vectors.shape[int(is_time_major)], device=vectors.device)
    text_ids = (text_ids if is_time_major else text_ids[:, None]).expand(vectors.shape[:2])
    return perturb(vectors.flatten(0, 1), text_ids.flatten()).view_as(vectors)


@contextmanager
def perturb_embeddings(model: Model, batch: Any, perturb: Perturb) -> Iterator[None]:
    """See `TrainingStep.perturb_embeddings`."""

    def replace_output(module: nn.Module, inputs: object, output: Embedded | Tensor) -> object:
        if isinstance(output, Tensor):
            return _perturb_tensor(output, batch, perturb)
        vectors = perturb(output.vectors(), output.tokens.segment_ids())
        ids = torch.arange(len(vectors), dtype=torch.int32, device=vectors.device)
        return Embedded(vectors, replace(output.tokens, ids=ids))

    embeddings = _find_token_embeddings(model)
    if not embeddings:
        raise SentlabError(
            f"trainer.method perturbs word vectors, but model={model.settings.name} has no "
            "WordEmbedding or nn.Embedding of its vocabulary. Use trainer.method=standard."
        )
    with ExitStack() as hooks:
        for embedding in embeddings:
            hooks.enter_context(embedding.register_forward_hook(replace_output))
        yield
