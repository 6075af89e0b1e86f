"""Validation of layer inputs."""

from dataclasses import replace

import torch
from torch import Tensor

from ..errors import SentlabError
from ..features.batches import Sequences
from .embedding import Embedded


def check_states(states: Tensor, batch: Sequences, layer_name: str) -> None:
    """Require `states` to have one row per token of `batch`. `layer_name` is named in the error."""
    if not (isinstance(states, Tensor) and states.shape[:-1] == batch.ids.shape):
        actual = tuple(states.shape) if isinstance(states, Tensor) else type(states).__name__
        raise SentlabError(
            f"{layer_name} expects a tensor with a row for each of the batch's {len(batch.ids):,} "
            f"tokens, but got {actual}. Use words.vectors() for a WordEmbedding's output, and "
            "unpad(values, batch) for a padded tensor."
        )


def as_embedded(
    inputs: Embedded | Tensor, batch: Sequences | None, dim: int, layer_name: str
) -> Embedded:
    """Validate `inputs`, an `Embedded` or (tokens, dim) with `batch`, and wrap a tensor."""
    if not isinstance(inputs, Embedded):
        if batch is None:
            raise SentlabError(
                f"{layer_name} got a {type(inputs).__name__} with batch=None. Pass "
                "a WordEmbedding's "
                "output, or a (tokens, size) tensor and its batch."
            )
        check_states(inputs, batch, layer_name)
        indices = torch.arange(inputs.shape[0], dtype=torch.int32, device=inputs.device)
        inputs = Embedded(inputs, replace(batch, ids=indices))
    if inputs.table.shape[1:] != (dim,):
        raise SentlabError(
            f"{layer_name} expects input vectors of size {dim}, but got {inputs.table.shape[-1]}."
        )
    return inputs
