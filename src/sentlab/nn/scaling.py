"""A layer that centres and scales feature rows."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from ..features.batches import DenseRows, Features, Rows
from ..features.scaling import fit_scaling


class FeatureScaler(nn.Module):
    factor: Tensor
    centre: Tensor

    def __init__(self, n_features: int) -> None:
        super().__init__()
        self.register_buffer("factor", torch.ones(1))
        self.register_buffer("centre", torch.zeros(n_features))

    def fit(self, rows: Features) -> None:
        mean, self.factor[:] = fit_scaling(rows, len(self.centre))
        self.centre[:] = torch.from_numpy(mean)

    def forward(self, rows: Rows) -> Rows:
        centred = rows.values - self.centre if isinstance(rows, DenseRows) else rows.values
        return replace(rows, values=centred * self.factor)
