"""Restricted Boltzmann machines, trained on the CPU by contrastive divergence (CD-k)."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..features.batches import DenseRows, Features, SparseRows, blocks, build_features
from ..kernels import rbm
from ..kernels.matmul import round_up
from ..kernels.simd import LANES, make_aligned_array

_BATCHES_PER_CALL = 1024


class RBM:
    """An RBM with binary units, trained on `rows`."""

    def __init__(
        self, rows: Features, visible_count: int, hidden_count: int, init_std: float
    ) -> None:
        self.rows = rows
        totals = np.zeros(visible_count)
        for _, block in blocks(rows):
            totals += np.bincount(block.ids, block.values, visible_count)
        # The padding units are updated too, but never sampled, so they do not affect the result.
        self._weight = make_aligned_array((visible_count, round_up(hidden_count, LANES)), 0)
        self._hidden_bias = make_aligned_array((round_up(hidden_count, LANES),), 0)
        self.weight = self._weight[:, :hidden_count]
        self.weight[:] = (torch.randn(visible_count, hidden_count) * init_std).numpy()
        self.hidden_bias = self._hidden_bias[:hidden_count]
        frequency = (totals + 0.5) / (len(rows) + 1)  # match each unit's data frequency
        self.visible_bias = np.log(frequency / (1 - frequency)).astype(np.float32)

    def parameters(self) -> list[nn.Parameter]:
        arrays = self.weight, self.visible_bias, self.hidden_bias
        return [nn.Parameter(torch.from_numpy(array), requires_grad=False) for array in arrays]

    def train_batches(
        self, batches: list[np.ndarray], learning_rate: float, gibbs_steps: int
    ) -> float:
        """Take a step for each batch, and return the sum of their reconstruction errors."""
        parameters = self._weight, self.visible_bias, self._hidden_bias, len(self.hidden_bias)
        train_kernel = rbm.make_training_kernel(len(self._hidden_bias))
        error = 0.0
        for start in range(0, len(batches), _BATCHES_PER_CALL):
            batch_group = batches[start : start + _BATCHES_PER_CALL]
            rows = self.rows.take(np.concatenate(batch_group))
            bounds = np.cumsum([0, *map(len, batch_group)])
            noise = rbm.make_logistic_noise(), np.uint64(torch.randint(1 << 62, ()).item())
            error += train_kernel(
                *rows.to_arrays(), bounds, *parameters, learning_rate, gibbs_steps, *noise
            )
        return error

    def compute_hidden_probabilities(self) -> Features:
        """Return each hidden unit's probability for each training row."""
        weight = np.ascontiguousarray(self.weight)

        def compute_probabilities(indices: np.ndarray) -> SparseRows:
            inputs = self.rows.take(indices).multiply_dense(weight) + self.hidden_bias
            return DenseRows(torch.from_numpy(inputs).sigmoid()).to_sparse()

        return build_features(np.full(len(self.rows), len(self.hidden_bias)), compute_probabilities)


def convolve_units(units: Tensor, filters: Tensor, bias: Tensor) -> Tensor:
    """Turn (texts, units) into the hidden probabilities (texts, positions, groups)."""
    return (units.unfold(1, len(filters), 1) @ filters + bias).sigmoid()


class ConvolutionalRBM:
    """An RBM in which each group of hidden units shares one filter (Lee et al. 2009)."""

    def __init__(self, width: int, groups: int) -> None:
        self.filters = nn.Parameter(torch.randn(width, groups) * width**-0.5, requires_grad=False)
        self.hidden_bias = nn.Parameter(torch.zeros(groups), requires_grad=False)
        self.visible_bias = nn.Parameter(torch.zeros(1), requires_grad=False)

    def reconstruct_visible(self, hidden: Tensor) -> Tensor:
        width = len(self.filters)
        windows = F.pad(hidden, (0, 0, width - 1, width - 1)).unfold(1, width, 1).flatten(2)
        return (windows @ self.filters.flip(0).T.flatten() + self.visible_bias).sigmoid()

    def step(self, data: Tensor, learning_rate: float, gibbs_steps: int) -> float:
        """Take one CD-k step on `data`; return the mean squared reconstruction error per text."""
        positive = negative = convolve_units(data, self.filters, self.hidden_bias)
        for _ in range(gibbs_steps):
            reconstruction = self.reconstruct_visible(
                (torch.rand_like(negative) < negative).float()
            )
            negative = convolve_units(reconstruction, self.filters, self.hidden_bias)
        for visible, hidden, step in (
            (data, positive, learning_rate),
            (reconstruction, negative, -learning_rate),
        ):
            windows = visible.unfold(1, len(self.filters), 1).flatten(0, 1)
            groups = hidden.flatten(0, 1)
            self.filters.addmm_(windows.T, groups, alpha=step / len(groups))
            self.hidden_bias.add_(groups.mean(0), alpha=step)
            self.visible_bias.add_(visible.mean(), alpha=step)
        return (data - reconstruction).square().sum().item() / len(data)
