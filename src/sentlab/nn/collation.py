"""Collate a batch for an accelerator, on the host and before the training step.

A collated batch holds every tensor whose shape depends on the data, so no layer has to wait for a
value from the device. With `static_shapes`, shapes are also rounded up to bucket sizes, so that
a few CUDA graphs cover all batches.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, is_dataclass
from typing import Self, cast

import numpy as np
import torch
from torch import Tensor

from ..features.batches import Sequences, SparseRows
from .padding import PaddedSequences

MIN_BUCKET_SIZE = 8


@dataclass(frozen=True)
class SubwordInputs:
    """The inputs from which a `WordEmbedding` composes the vectors of a batch's distinct words."""

    token_ids: Tensor  # the `ids` of the batch that these inputs describe
    word_indices: Tensor  # (tokens,), each token's row in the two fields below
    word_ids: Tensor  # (words,)
    subwords: SparseRows  # a row of subword weights for each word


@dataclass(frozen=True)
class CollatedSequences(PaddedSequences):
    """Sequences for an accelerator.

    With static shapes, `ids` continues after `offsets[-1]`, with one filler token for each padding
    position. Layers compute a row for a filler token, and `pad` and the poolings ignore that row.
    """

    static_shapes: bool = field(kw_only=True)
    source: Sequences = field(kw_only=True)  # before collation; its arrays stay on the host
    subword_inputs: SubwordInputs | None = field(default=None, kw_only=True)
    extra_inputs: tuple[Tensor, ...] = field(default=(), kw_only=True)  # from a model's `collate`

    def to(self, device: torch.device | str) -> Self:
        return map_tensors(self, lambda tensor: tensor.to(device))


def round_to_bucket(sizes: np.ndarray | int, buckets_per_octave: int = 4) -> np.ndarray:
    """Round `sizes` up to one of `buckets_per_octave` equal steps between powers of two."""
    sizes = np.maximum(sizes, MIN_BUCKET_SIZE)
    step = 2 ** np.floor(np.log2(sizes)).astype(np.int64) // buckets_per_octave
    return -(-sizes // step) * step


def collate_sequences(batch: Sequences, static_shapes: bool) -> CollatedSequences:
    ids, offsets = batch.to_arrays()
    lengths = batch.sizes()
    width = int(lengths.max(initial=1))
    mask = np.arange(int(round_to_bucket(width)) if static_shapes else width) < lengths[:, None]
    token_indices = np.flatnonzero(mask)
    if static_shapes:
        token_indices = np.append(token_indices, np.flatnonzero(~mask))
        ids = np.resize(ids, mask.size)  # repeats ids, so filler reads no additional row
    return CollatedSequences(
        torch.from_numpy(ids),
        torch.from_numpy(offsets),
        mask=torch.from_numpy(mask),
        token_indices=torch.from_numpy(token_indices),
        static_shapes=static_shapes,
        source=batch,
    )


def collate_sparse_rows(batch: SparseRows, static_shapes: bool) -> SparseRows:
    """With `static_shapes`, append entries of value 0, evenly over the rows.

    A device sums each row serially, so one long filler row would be slow.
    """
    columns, values, offsets = batch.to_arrays()
    if static_shapes:
        filler_count = round_to_bucket(len(columns), buckets_per_octave=1) - len(columns)
        filler_offsets = np.arange(len(offsets)) * filler_count // len(batch)
        indices = np.arange(len(columns)) + np.repeat(filler_offsets[:-1], batch.sizes())
        all_columns = np.resize(columns, len(columns) + filler_count)
        all_values = np.zeros(len(all_columns), values.dtype)
        all_columns[indices] = columns
        all_values[indices] = values
        columns, values, offsets = all_columns, all_values, offsets + filler_offsets
    return SparseRows(*map(torch.from_numpy, (columns.astype(np.int64), offsets, values)))


def map_tensors[T](value: T, function: Callable[[Tensor], Tensor]) -> T:
    """Apply `function` once to each distinct tensor in nested batches and sequences."""
    results: dict[int, Tensor] = {}

    def map_item(item: object) -> object:
        if isinstance(item, Tensor):
            if id(item) not in results:
                results[id(item)] = function(item)
            return results[id(item)]
        if isinstance(item, tuple | list) and not (item and isinstance(item[0], str)):
            return tuple(map(map_item, item))
        if is_dataclass(item) and not isinstance(item, type):
            return type(item)(
                **{name: map_item(field_value) for name, field_value in vars(item).items()}
            )
        return item

    return cast(T, map_item(value))


def list_tensors(value: object) -> list[Tensor]:
    """List the tensors that `map_tensors` visits, in its order."""
    tensors: list[Tensor] = []

    def append_tensor(tensor: Tensor) -> Tensor:
        tensors.append(tensor)
        return tensor

    map_tensors(value, append_tensor)
    return tensors


def transfer_to_device[T](value: T, device: torch.device) -> T:
    """Start copying the tensors of a collated `value` to `device`, without waiting for it."""

    def copy_tensor(tensor: Tensor) -> Tensor:
        if device.type == "cuda":
            return tensor.pin_memory().to(device, non_blocking=True)
        return tensor.to(device)

    return map_tensors(value, copy_tensor)
