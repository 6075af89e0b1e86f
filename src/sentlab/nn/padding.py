"""Convert between unpadded (tokens, size) and padded (texts, positions, size) tensors."""

from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from ..errors import SentlabError
from ..features.batches import Sequences
from ..text.vocabulary import UNKNOWN_ID


@dataclass(frozen=True)
class PaddedSequences(Sequences):
    """Sequences that hold their padded layout, so layers take no shape from a tensor's values."""

    mask: Tensor = field(kw_only=True)  # (texts, positions)
    token_indices: Tensor = field(kw_only=True)  # (tokens,), into the flattened `mask`

    def padded(self) -> tuple[Tensor, Tensor]:
        return pad(self.ids.long()[:, None], self)[:, :, 0], self.mask.sum(1)

    def segment_ids(self) -> Tensor:
        return self.token_indices // self.mask.shape[1]


@dataclass(frozen=True)
class TracedSequences(PaddedSequences):
    """The batch of a model that is being exported. Layers then use operations that ONNX has."""

    subwords: Tensor | None = field(default=None, kw_only=True)  # (tokens, parts), of unknown words

    @classmethod
    def from_padded(cls, ids: Tensor, lengths: Tensor, subwords: Tensor | None = None) -> Self:
        """Convert the exported graph's inputs. `subwords` is padded with 0 to the size of `ids`."""
        ids = F.pad(ids, (0, 1))  # a batch of empty texts may have no column
        mask = torch.arange(ids.shape[1]) < lengths[:, None]
        indices = mask.flatten().nonzero()[:, 0]
        tokens = ids.flatten().index_select(0, indices)
        if subwords is not None:
            missing_texts, missing_positions = (ids.shape[i] - subwords.shape[i] for i in (0, 1))
            subwords = F.pad(subwords, (0, 1, 0, missing_positions, 0, missing_texts))
            subwords = subwords * (ids == UNKNOWN_ID)[:, :, None]
            subwords = subwords.flatten(0, 1).index_select(0, indices)
        offsets = F.pad(lengths.cumsum(0), (1, 0))
        return cls(tokens, offsets, mask=mask, token_indices=indices, subwords=subwords)


def token_mask(batch: Sequences) -> Tensor:
    """Return the mask of the positions in `batch.padded()` that are not padding.

    Parameters
    ----------
    batch : Sequences
        The unpadded batch.

    Returns
    -------
    bool Tensor of shape (texts, positions)
        True at each token. There is at least one position.
    """
    if isinstance(batch, PaddedSequences):
        return batch.mask
    lengths = batch.offsets.diff()
    return torch.arange(max(int(lengths.max()), 1), device=lengths.device) < lengths[:, None]


def pad(states: Tensor, batch: Sequences) -> Tensor:
    """Right-pad each text's rows with zeros.

    Parameters
    ----------
    states : Tensor of shape (tokens, size)
        One row per token of `batch`.
    batch : Sequences
        Defines which tokens belong to each text.

    Returns
    -------
    Tensor of shape (texts, positions, size)
        `positions` is the same as in `token_mask(batch)`.
    """
    mask = token_mask(batch)
    if isinstance(batch, PaddedSequences) and not isinstance(batch, TracedSequences):
        # A scatter, whose backward pass is a plain gather. The mask removes filler tokens.
        padded = states.new_zeros(mask.numel(), states.shape[1])
        padded = padded.index_copy_(0, batch.token_indices, states).unflatten(0, mask.shape)
        return padded.where(mask[:, :, None], 0)
    rows = mask.flatten().long().cumsum(0).view_as(mask) * mask  # 0 for padding
    return F.embedding(rows, F.pad(states, (0, 0, 1, 0)))


def unpad(padded: Tensor, batch: Sequences) -> Tensor:
    """Remove the padding positions. This is the inverse of `pad`.

    Parameters
    ----------
    padded : Tensor of shape (texts, positions, size)
        Batch-first values, whose first two axes match `token_mask(batch)`.
    batch : Sequences
        Defines the length of each text.

    Returns
    -------
    Tensor of shape (tokens, size)
    """
    mask = token_mask(batch)
    if not isinstance(batch, TracedSequences) and padded.shape[:2] != mask.shape:
        raise SentlabError(
            f"unpad expects padded.shape to be (texts={len(mask)}, positions={mask.shape[1]}, "
            f"size), but got {tuple(padded.shape)}. Pass batch_first=True to PyTorch's layers."
        )
    if isinstance(batch, PaddedSequences):
        return padded.flatten(0, 1).index_select(0, batch.token_indices)
    text_indices, positions = mask.nonzero().unbind(1)
    return padded.flatten(0, 1).index_select(0, text_indices * padded.shape[1] + positions)
