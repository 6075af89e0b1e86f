"""Reject features that would make a kernel access its arrays out of bounds."""

import numpy as np

from ..errors import SentlabError
from .batches import DenseRows, Features, Sequences


def check_ids(batch: Sequences, size: int, owner: str) -> None:
    """Require valid offsets and ids in [0, `size`). `owner` names the owner of `size` in errors."""
    ids, *values, offsets = batch.to_arrays()
    if ids.dtype.kind != "i" or offsets.dtype.kind != "i" or ids.ndim != 1:
        raise SentlabError(
            "batch.ids and batch.offsets must be 1-D arrays of signed integers, but batch.ids has "
            f"dtype {ids.dtype} and shape {ids.shape}, and batch.offsets has dtype {offsets.dtype}."
        )
    if offsets[0] != 0 or offsets[-1] != len(ids) or np.count_nonzero(offsets[1:] < offsets[:-1]):
        raise SentlabError(
            f"batch.offsets must rise monotonically from 0 to len(batch.ids)={len(ids)}, "
            f"but is {np.array2string(offsets, threshold=10)}."
        )
    if values and values[0].shape != ids.shape:
        raise SentlabError(
            f"batch.values has shape {values[0].shape}, but must match batch.ids, {ids.shape}."
        )
    if (ids.view(f"u{ids.itemsize}") >= size).any():  # negative ids wrap to large values
        invalid_id = ids.min() if ids.min() < 0 else ids.max()
        raise SentlabError(
            f"batch.ids has the id {invalid_id}, but {owner} has ids 0 to {size - 1}."
        )


def check_features(features: Features, text_count: int, size: int, name: str) -> None:
    """Require `text_count` rows from the featurizer `name`, with ids or columns within `size`."""
    owner = f"featurizer={name}"
    if isinstance(features, np.ndarray | list) or not hasattr(features, "sizes"):
        raise SentlabError(
            f"{owner} returned a {type(features).__name__} from transform(). "
            "Wrap it in DenseRows, SparseRows or Sequences, from sentlab.features.batches."
        )
    if len(features) != text_count:
        raise SentlabError(
            f"{owner} returned {len(features):,} rows for {text_count:,} texts. "
            "transform() must return one row per text."
        )
    if isinstance(features, Sequences):
        check_ids(features, size, f"{owner} with size={size}")
    if isinstance(features, DenseRows) and features.to_array().shape[1:] != (size,):
        raise SentlabError(
            f"{owner} returned the shape {features.to_array().shape}, but its `size` is {size}. "
            "transform() must return the shape (texts, size)."
        )
