"""Multiply feature rows by a weight matrix, with a kernel for sparse rows on the CPU."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ..errors import SentlabError
from ..features.batches import DenseRows, Rows, SparseRows
from ..features.checks import check_ids
from ..kernels import sparse
from .dispatch import as_array, build_row_gradient, can_use_kernels, reject_second_derivatives
from .row_usage import register_lookup


def rows_times(rows: Rows, weight: Tensor) -> Tensor:
    """Multiply sparse or dense feature rows by a weight matrix.

    Parameters
    ----------
    rows : SparseRows or DenseRows
        The batch, a matrix of shape (texts, features).
    weight : Tensor of shape (features, outputs)
        If it is a parameter and `rows` is sparse, its gradient is sparse, except in a GPU
        training step.

    Returns
    -------
    Tensor of shape (texts, outputs)
    """
    if isinstance(rows, DenseRows):
        return rows.values.to(weight.dtype) @ weight
    if weight.ndim != 2:
        raise SentlabError(
            "rows_times expects weight.shape to be (features, outputs), "
            f"but got {tuple(weight.shape)}."
        )
    values = rows.values
    if not can_use_kernels(weight, values) or values.requires_grad:
        return multiply_without_kernels(rows, weight)
    check_ids(rows, len(weight), "weight, whose shape must be (features, outputs),")
    return _SparseMatmulFunction.apply(rows, weight)


def multiply_without_kernels(rows: SparseRows, weight: Tensor) -> Tensor:
    return F.embedding_bag(
        rows.ids.long(),
        weight,
        rows.offsets,
        mode="sum",
        sparse=register_lookup(weight, rows.ids),
        per_sample_weights=rows.values.to(weight.dtype),
        include_last_offset=True,
    )


class _SparseMatmulFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: SparseRows, weight: Tensor) -> Tensor:
        ctx.save_for_backward(weight, rows.ids, rows.offsets, rows.values)
        return torch.from_numpy(rows.multiply_dense(as_array(weight)))

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[None, Tensor]:
        reject_second_derivatives()
        weight, *rows = ctx.saved_tensors
        arrays = SparseRows(*rows).to_arrays()
        used_rows, grad_rows = sparse.compute_gradient(*arrays, as_array(grad_output), len(weight))
        return None, build_row_gradient(used_rows, grad_rows, weight)
