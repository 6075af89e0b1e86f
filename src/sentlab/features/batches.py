"""Feature containers. Each holds many texts, and a batch is a subset of its rows.

Fields accept NumPy arrays or tensors, and are read as tensors. The containers also have NumPy
accessors, so that featurizers and linear models never import PyTorch.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np

from ..kernels import ragged, sparse
from ..kernels.runtime import map_ordered, parallel_for
from ..utils.threads import get_thread_count

if TYPE_CHECKING:
    from torch import Tensor, device

MAX_MATERIALIZED_VALUES = 50_000_000  # tokens, or other values
BLOCK_VALUES = 500_000


class Features(Protocol):
    def __len__(self) -> int: ...

    def take(self, rows: np.ndarray) -> Any:
        """Return the batch at the indices `rows`, which supports `to(device)`."""

    def sizes(self) -> np.ndarray:
        """Return the number of stored values for each text, (texts,)."""


class _TensorField:
    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __set__(self, batch: object, value: Any) -> None:
        vars(batch)[self.name] = value

    def __get__(self, batch: object, owner: type) -> Tensor:
        if batch is None:
            raise AttributeError(self.name)  # tells the dataclass that there is no default
        import torch

        return torch.as_tensor(vars(batch)[self.name])


@dataclass(frozen=True)
class _Arrays:
    def _get_array(self, name: str) -> np.ndarray:
        return np.asarray(vars(self)[name])

    def to(self, device: device | str) -> Self:
        if str(device) == "cpu" and all(type(value) is np.ndarray for value in vars(self).values()):
            return self  # reading a field already returns a CPU tensor
        return type(self)(*(getattr(self, field.name).to(device) for field in fields(self)))


@dataclass(frozen=True)
class Sequences(_Arrays):
    """Unpadded token ids: text `i` is `ids[offsets[i]:offsets[i + 1]]`.

    Parameters
    ----------
    ids : ndarray or Tensor of shape (tokens,)
        The signed integer ids of all texts, concatenated.
    offsets : ndarray or Tensor of shape (texts + 1,)
        Non-decreasing indices into `ids`, from 0 to `len(ids)`.
    """

    ids: _TensorField = _TensorField()
    offsets: _TensorField = _TensorField()

    @classmethod
    def from_arrays(cls, *arrays: np.ndarray) -> Self:
        return cls(*arrays)

    def __len__(self) -> int:
        return len(vars(self)["offsets"]) - 1

    def to_arrays(self) -> tuple[np.ndarray, ...]:
        return self._get_array("ids"), self._get_array("offsets")

    def take(self, rows: np.ndarray) -> Self:
        return self.from_arrays(*ragged.take_rows(*self.to_arrays(), rows))

    def sizes(self) -> np.ndarray:
        offsets = self._get_array("offsets")
        return offsets[1:] - offsets[:-1]

    def segment_ids(self) -> Tensor:
        """Return the index of each token's text.

        Returns
        -------
        Tensor of shape (tokens,)
        """
        import torch

        return torch.repeat_interleave(self.offsets.diff(), output_size=len(self.ids))

    def padded(self) -> tuple[Tensor, Tensor]:
        """Right-pad the ids with 0 to the maximum length, which is at least 1.

        Returns
        -------
        ids : int64 Tensor of shape (texts, positions)
        lengths : int64 Tensor of shape (texts,)
        """
        import torch

        lengths = self.offsets.diff()
        positions = torch.arange(max(int(lengths.max()), 1), device=lengths.device)
        mask = positions < lengths[:, None]
        return lengths.new_zeros(mask.shape).masked_scatter(mask, self.ids.long()), lengths


@dataclass(frozen=True)
class SparseRows(Sequences):
    """A sparse feature matrix in CSR format.

    Parameters
    ----------
    ids : ndarray or Tensor of shape (entries,)
        The column indices, which need not be sorted within a row.
    offsets : ndarray or Tensor of shape (texts + 1,)
        Row `i` has the entries from `offsets[i]` to `offsets[i + 1]`.
    values : ndarray or Tensor of shape (entries,)
        The float32 value of each entry.
    """

    values: _TensorField = _TensorField()

    def to_arrays(self) -> tuple[np.ndarray, ...]:
        """Return the columns, the values and the offsets."""
        return self._get_array("ids"), self._get_array("values"), self._get_array("offsets")

    def take(self, rows: np.ndarray) -> Self:
        columns, values, offsets = self.to_arrays()
        selected_values, _ = ragged.take_rows(values, offsets, rows)
        return self.from_arrays(*ragged.take_rows(columns, offsets, rows), selected_values)

    def multiply_dense(self, weight: np.ndarray) -> np.ndarray:
        """Multiply by the float32 matrix `weight`, (columns, outputs), giving (texts, outputs)."""
        columns, values, offsets = self.to_arrays()
        product = np.empty((len(self), weight.shape[1]), np.float32)
        thread_count = get_thread_count() if len(columns) > 20_000 else 1
        parallel_for(sparse.multiply_dense, thread_count, columns, values, offsets, weight, product)
        return product

    def to_sparse(self) -> SparseRows:
        return self


def stack_rows(first: SparseRows, second: SparseRows) -> SparseRows:
    """Concatenate the rows of `first` and `second`."""
    columns, values, offsets = zip(first.to_arrays(), second.to_arrays(), strict=True)
    row_offsets = np.append(offsets[0], offsets[0][-1] + offsets[1][1:])
    return SparseRows(np.concatenate(columns), row_offsets, np.concatenate(values))


def concatenate_columns(left: SparseRows, right: SparseRows) -> SparseRows:
    """Merge each row of `left` with the same row of `right`. Their columns must be disjoint."""
    interleaved = np.arange(2 * len(left)).reshape(2, -1).T.ravel()
    columns, values, offsets = stack_rows(left, right).take(interleaved).to_arrays()
    return SparseRows(columns, offsets[::2].copy(), values)


@dataclass(frozen=True)
class DenseRows(_Arrays):
    """A dense feature matrix.

    Parameters
    ----------
    values : ndarray or Tensor of shape (texts, features)
        One row per text.
    """

    values: _TensorField = _TensorField()

    def __len__(self) -> int:
        return len(vars(self)["values"])

    def to_array(self) -> np.ndarray:
        return self._get_array("values")

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.to_array()[rows])

    def sizes(self) -> np.ndarray:
        return np.full(*self.to_array().shape)

    def to_sparse(self) -> SparseRows:
        text_count, column_count = self.to_array().shape
        columns = np.tile(np.arange(column_count, dtype=np.int32), text_count)
        values = self.to_array().ravel().astype(np.float32, copy=False)
        return SparseRows(columns, np.arange(text_count + 1) * column_count, values)


@dataclass(frozen=True)
class Strings:
    """Untokenized texts.

    Parameters
    ----------
    texts : list of str
        One string per text.
    """

    texts: list[str]

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, rows: np.ndarray) -> Self:
        return type(self)([self.texts[row] for row in rows])

    def to(self, device: device | str) -> Self:
        return self

    def sizes(self) -> np.ndarray:
        return np.fromiter(map(len, self.texts), np.int64)


Rows = SparseRows | DenseRows


@dataclass(frozen=True)
class LazyFeatures:
    """Features that are too large for memory, and are recomputed on each call of `take`."""

    lengths: np.ndarray
    compute_rows: Callable[[np.ndarray], Any]

    def __len__(self) -> int:
        return len(self.lengths)

    def take(self, rows: np.ndarray) -> Any:
        return self.compute_rows(rows)

    def sizes(self) -> np.ndarray:
        return self.lengths


def build_features(lengths: np.ndarray, compute_rows: Callable[[np.ndarray], Any]) -> Any:
    """Call `compute_rows` on all rows, or defer it above `MAX_MATERIALIZED_VALUES` values."""
    if lengths.sum() > MAX_MATERIALIZED_VALUES:
        return LazyFeatures(lengths, compute_rows)
    return compute_rows(np.arange(len(lengths)))


def select_subset(features: Features, rows: np.ndarray) -> Any:
    """Select `rows` like `take`, but return lazy features if the subset is too large."""
    return build_features(features.sizes()[rows], lambda indices: features.take(rows[indices]))


def blocks(features: Features, order: np.ndarray | None = None) -> Iterator[tuple[np.ndarray, Any]]:
    """Iterate over `features` in blocks that fit in memory, prefetching on a background thread.

    Parameters
    ----------
    features : Features
        The features to iterate over, such as `task.train.inputs`.
    order : ndarray of shape (rows,), optional
        The row indices to visit. By default all rows are visited in order, and features that are
        already in memory form a single block.

    Yields
    ------
    rows : ndarray of shape (block_size,)
        The block's row indices in `features`.
    block : Features
        The features of those rows.
    """
    if order is None and not isinstance(features, LazyFeatures):
        return iter([(np.arange(len(features)), features)])
    order = np.arange(len(features)) if order is None else order
    row_blocks = np.array_split(order, 1 + features.sizes()[order].sum() // BLOCK_VALUES)
    return map_ordered(
        lambda rows: (rows, features.take(rows)), row_blocks, min(get_thread_count(), 2)
    )


def split_by_cost(costs: np.ndarray, limit: int) -> list[np.ndarray]:
    """Split consecutive rows into batches that cost about `limit`, and less than twice that.

    A row whose cost exceeds `limit` forms its own batch.
    """
    crosses_limit = np.diff(np.cumsum(costs) // limit) > 0
    ends = np.flatnonzero(crosses_limit | (costs[:-1] > limit)) + 1
    return np.split(np.arange(len(costs)), ends)
