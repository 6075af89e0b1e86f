"""Fast dropout for large CPU tensors, for which PyTorch's RNG is single-threaded."""

import numpy as np
import torch
from torch import Tensor, nn

from .dispatch import can_use_kernels

_UINT16_RANGE = 2**16


class FastDropout(nn.Dropout):
    """Dropout that draws 16 random bits per value from a generator seeded by PyTorch's RNG."""

    def forward(self, input: Tensor) -> Tensor:
        drop_threshold = round(self.p * _UINT16_RANGE)
        if not (self.training and 0 < drop_threshold < _UINT16_RANGE and can_use_kernels(input)):
            return super().forward(input)
        generator = np.random.SFC64(int(torch.randint(2**62, ())))
        random_values = generator.random_raw(input.numel() // 4 + 1).view(np.uint16)[
            : input.numel()
        ]
        scale = np.float32(_UINT16_RANGE / (_UINT16_RANGE - drop_threshold))
        return input * torch.from_numpy((random_values >= drop_threshold) * scale).view(input.shape)
