"""The networks as plain PyTorch writes them, and its strongest way to train them."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn


class PlainCNN(nn.Module):
    def __init__(
        self, vocabulary_size: int, dim: int = 100, filters: int = 256, kernel_size: int = 3
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary_size, dim)
        self.convolution = nn.Conv2d(
            dim, filters, (1, kernel_size)
        )  # channels-last, which is fastest
        self.output = nn.Linear(filters, 2)

    def forward(self, ids: Tensor) -> Tensor:
        scores = self.convolution(self.embedding(ids).mT.unsqueeze(2))
        return self.output(nn.functional.adaptive_max_pool2d(scores, 1).flatten(1).relu())


class PlainTextCNN(nn.Module):
    def __init__(
        self, vocabulary_size: int, dim: int, filters: int, kernel_sizes: list[int], dropout: float
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary_size, dim)
        self.convolutions = nn.ModuleList(nn.Conv2d(dim, filters, (1, k)) for k in kernel_sizes)
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(filters * len(kernel_sizes), 2)

    def forward(self, ids: Tensor) -> Tensor:
        vectors = self.embedding(ids).mT.unsqueeze(2)  # channels-last, which is fastest
        pooled = [
            nn.functional.adaptive_max_pool2d(convolution(vectors), 1)
            for convolution in self.convolutions
        ]
        return self.output(self.dropout(torch.cat(pooled, 1).flatten(1).relu()))


class PlainLSTM(nn.Module):
    def __init__(
        self, vocabulary_size: int, dim: int = 100, hidden_size: int = 32, layers: int = 2
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary_size, dim)
        self.lstm = nn.LSTM(dim, hidden_size, layers, dropout=0.05)
        self.output = nn.Linear(hidden_size, 2)

    def forward(self, ids: Tensor) -> Tensor:
        return self.output(self.lstm(self.embedding(ids.T))[0].max(0).values)


class PlainCharCNN(nn.Sequential):
    def __init__(self, alphabet_size: int, filters: int = 64, hidden_size: int = 256) -> None:
        layers: list[nn.Module] = []
        for kernel_size, pooled in ((7, 1), (7, 1), (3, 0), (3, 0), (3, 0), (3, 1)):
            layers.append(nn.Conv2d(filters if layers else 70, filters, (1, kernel_size)))
            layers += [nn.MaxPool2d((1, 3))] * pooled + [nn.ReLU()]
        dense = (
            nn.Linear(34 * filters, hidden_size),
            nn.ReLU(),
            nn.Linear(hidden_size, hidden_size),
            nn.ReLU(),
        )
        super().__init__(
            nn.Embedding(alphabet_size, 70),
            *layers,
            nn.Flatten(),
            *dense,
            nn.Linear(hidden_size, 2),
        )

    def forward(self, ids: Tensor) -> Tensor:
        embedding, *layers = self
        values = embedding(nn.functional.pad(ids, (0, 1014 - ids.shape[1]))).mT.unsqueeze(2)
        for layer in layers:
            values = layer(values)
        return values


def pad_sequences(texts: Sequence[Sequence[int]]) -> Tensor:
    """To a multiple of 32, so that few shapes occur."""
    ids = np.zeros((len(texts), -(-max(1, *map(len, texts)) // 32) * 32), np.int64)
    for row, text in zip(ids, texts, strict=True):
        row[: len(text)] = text
    return torch.from_numpy(ids)


def train_on_batches(
    model: nn.Module,
    optimizers: Sequence[torch.optim.Optimizer],
    batches: Iterable[tuple[Tensor, Tensor]],
    in_bf16: bool,
) -> None:
    for inputs, labels in batches:
        with torch.autocast("cpu", torch.bfloat16, in_bf16):
            loss = nn.functional.cross_entropy(model(inputs), labels)
        model.zero_grad()
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
