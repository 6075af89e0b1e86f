"""Choose between a kernel and plain PyTorch, and pass tensors to and from the kernels."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..errors import SentlabError
from ..utils.threads import are_kernels_enabled
from .row_usage import register_lookup


def can_use_kernels(*tensors: Tensor) -> bool:
    """Return whether kernels are enabled and all `tensors` are non-empty CPU float32 tensors."""
    return are_kernels_enabled() and all(
        tensor.is_cpu and tensor.dtype is torch.float32 and tensor.numel() for tensor in tensors
    )


def as_array(tensor: Tensor) -> np.ndarray:
    return np.ascontiguousarray(tensor.detach().numpy())


def reject_second_derivatives() -> None:
    """Raise in a backward pass with `create_graph=True`, whose result would be incorrect."""
    if torch.is_grad_enabled():
        raise SentlabError(
            "The kernels do not support second derivatives (create_graph=True). Set kernels=false."
        )


def gather_embeddings(ids: Tensor, table: Tensor) -> Tensor:
    """Gather `table[ids]`."""
    return F.embedding(ids, table, sparse=register_lookup(table, ids))


def build_row_gradient(rows: np.ndarray, values: np.ndarray, table: Tensor) -> Tensor:
    """Build the gradient of `table` from the `values` of its unique, sorted `rows`."""
    indices, grad_rows = torch.from_numpy(rows), torch.from_numpy(values)
    if not isinstance(table, nn.Parameter):
        if len(rows) == len(table):
            return grad_rows
        return table.new_zeros(table.shape).index_copy_(0, indices, grad_rows)
    return torch.sparse_coo_tensor(
        indices[None], grad_rows, table.shape, is_coalesced=True, check_invariants=False
    )
