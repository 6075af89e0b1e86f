"""Measure and clip gradients, sparse or dense."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.nn.utils import get_total_norm


def coalesce_gradient(gradient: Tensor) -> Tensor:
    """Sum the duplicate rows of a row-sparse `gradient`. Other sparse layouts become dense."""
    if gradient.layout == torch.strided:
        return gradient
    if not (gradient.is_sparse and gradient.ndim == 2 and gradient.sparse_dim() == 1):
        return gradient.to_dense()
    if gradient.is_cpu:  # autograd drops the `is_coalesced` flag
        rows = gradient._indices().numpy()[0]
        if (rows[1:] > rows[:-1]).all():
            return gradient
    return gradient.coalesce()


def compute_gradient_norm(weights: Iterable[Tensor]) -> Tensor:
    """Return the global L2 norm of the gradients of `weights`."""
    gradients = [coalesce_gradient(weight.grad) for weight in weights if weight.grad is not None]
    return get_total_norm([grad._values() if grad.is_sparse else grad for grad in gradients])


def clip_gradients(weights: Sequence[Tensor], max_norm: float) -> Tensor:
    """Apply `nn.utils.clip_grad_norm_`, also to sparse gradients. Return the unclipped norm."""
    gradients = []
    for weight in weights:
        if weight.grad is not None:
            weight.grad = coalesce_gradient(weight.grad)
            gradients.append(weight.grad._values() if weight.grad.is_sparse else weight.grad)
    norm = compute_gradient_norm(weights)
    scale = (max_norm / (norm + 1e-6)).clamp(max=1)
    for gradient in gradients:
        gradient.mul_(scale)
    return norm
