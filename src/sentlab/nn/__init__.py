"""Layers for models. They take unpadded batches, and run as kernels on the CPU."""

from ..utils.threads import using_kernels
from .convolution import PooledConvolution
from .embedding import Embedded, EmbeddingSettings, WordEmbedding
from .lstm import LSTM
from .padding import pad, token_mask, unpad
from .pooling import AttentionPooling, last_pool, max_pool, mean_pool
from .recurrence import recur
from .sparse_matmul import rows_times

__all__ = [
    "LSTM",
    "AttentionPooling",
    "Embedded",
    "EmbeddingSettings",
    "PooledConvolution",
    "WordEmbedding",
    "last_pool",
    "max_pool",
    "mean_pool",
    "pad",
    "recur",
    "rows_times",
    "token_mask",
    "unpad",
    "using_kernels",
]
