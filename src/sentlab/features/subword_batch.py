"""Sequences that also hold the subwords of their out-of-vocabulary words."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from ..kernels import ragged
from ..text.vocabulary import UNKNOWN_ID
from .batches import Sequences, SparseRows, stack_rows
from .checks import check_ids

if TYPE_CHECKING:
    from torch import device


@dataclass(frozen=True)
class SubwordBatch(Sequences):
    """Word ids. An unknown token `t` has the subwords in `subword_counts[oov_indices[t]]`.

    The subwords of known words are stored in the embedding.
    """

    oov_indices: np.ndarray = field(kw_only=True)  # for each token; -1 for a known word
    subword_counts: SparseRows = field(kw_only=True)

    @classmethod
    def from_arrays(cls, *arrays: np.ndarray) -> Sequences:  # type: ignore[override]
        """Return plain `Sequences`, since the subwords do not apply to different ids."""
        return Sequences(*arrays)

    def take(self, rows: np.ndarray) -> Self:
        ids, offsets = self.to_arrays()
        oov_indices, _ = ragged.take_rows(self.oov_indices, offsets, rows)
        ids, offsets = ragged.take_rows(ids, offsets, rows)
        return replace(self, ids=ids, offsets=offsets, oov_indices=oov_indices)

    def to(self, device: device | str) -> Self:
        return replace(self, ids=self.ids.to(device), offsets=self.offsets.to(device))

    def pad_subwords(self) -> np.ndarray:
        """Return unknown words' subword ids, from 1, as 0-padded (texts, positions, subwords)."""
        subwords, _, _ = self.subword_counts.to_arrays()
        word_subwords = _pad_rows(
            subwords.astype(np.int64) + 1, np.append(0, self.subword_counts.sizes())
        )
        return word_subwords[_pad_rows(self.oov_indices + 1, self.sizes())]


def _pad_rows(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Split `values` into rows of `lengths`, zero-padded to at least one column."""
    mask = np.arange(lengths.max(initial=1)) < lengths[:, None]
    rows = np.zeros(mask.shape, values.dtype)
    rows[mask] = values
    return rows


def collect_subword_ids(
    batch: Sequences, vocabulary_subwords: SparseRows
) -> tuple[np.ndarray, SparseRows, np.ndarray]:
    """Return the ids and subwords of the unique words in `batch`, and each token's word index.

    `vocabulary_subwords` has the subwords of each word id. Index 0 is the unknown word, with none.
    """
    batch = batch.to("cpu")
    check_ids(batch, len(vocabulary_subwords), "the embedding")
    ids, _ = batch.to_arrays()
    # If a model has changed the number of ids, the per-token subwords no longer align with them.
    if isinstance(batch, SubwordBatch) and len(batch.oov_indices) == len(ids):
        has_subwords = (ids == UNKNOWN_ID) & (batch.oov_indices >= 0)
        ids = np.where(has_subwords, len(vocabulary_subwords) + batch.oov_indices, ids)
    ids = np.append(np.int32(UNKNOWN_ID), ids)
    unique_ids, index_by_id = ragged.index_unique_ids(ids, int(ids.max()) + 1)
    is_known = unique_ids < len(vocabulary_subwords)
    subword_counts = vocabulary_subwords.take(unique_ids[is_known])
    if isinstance(batch, SubwordBatch):
        subword_counts = stack_rows(
            subword_counts,
            batch.subword_counts.take(unique_ids[~is_known] - len(vocabulary_subwords)),
        )
    return unique_ids * is_known, subword_counts, index_by_id[ids[1:]].view(np.int32) - 1
