"""Attention and layer normalisation for packed (concatenated, unpadded) texts."""

from typing import Any

import numpy as np

from .arrays import allocate_empty
from .matmul import BLOCK, TILE, get_tile_rows, multiply_tile
from .runtime import inlined, kernel
from .simd import (
    _compute_exp2,
    _round_lanes,
    allocate_aligned,
    broadcast_scalar,
    load_vector,
    select_if_greater,
    store_vector,
)


@inlined
def _compute_exp(x: Any) -> Any:
    """Compute the exponential of numbers up to 0, to five digits and no lower than 2 ** -60."""
    power = x * 1.4426950408889634  # exp(x) = 2 ** power
    power = select_if_greater(-60, power, -60, power)
    integer_part = _round_lanes((power,))
    remainder = (power - integer_part) * 0.6931471805599453
    series = 1 + remainder * (
        1 + remainder * (1 / 2 + remainder * (1 / 6 + remainder * (1 / 24 + remainder * (1 / 120))))
    )
    return series * _compute_exp2((integer_part,))


@inlined
def _apply_column_softmax(scores: np.ndarray, row_count: int) -> None:
    """Normalise flat scores of shape (rows, BLOCK), in place."""
    maxima = load_vector(scores, 0, BLOCK)
    for row in range(1, row_count):
        values = load_vector(scores, row * BLOCK, BLOCK)
        maxima = select_if_greater(values, maxima, values, maxima)
    sums = broadcast_scalar(0, BLOCK)
    for row in range(row_count):
        values = _compute_exp(load_vector(scores, row * BLOCK, BLOCK) - maxima)
        store_vector(scores, row * BLOCK, values)
        sums += values
    inverse = 1 / sums
    for row in range(row_count):
        store_vector(scores, row * BLOCK, load_vector(scores, row * BLOCK, BLOCK) * inverse)


@kernel
def compute_attention(qkv: np.ndarray, offsets: np.ndarray, head_count: int) -> np.ndarray:
    """Apply multi-head attention within each text: (tokens, 3 * size) to (tokens, size).

    Text i holds tokens `offsets[i]:offsets[i + 1]`. A head's size is a multiple of BLOCK.
    """
    stride = qkv.shape[1]
    size = stride // 3
    head_size = size // head_count
    scale = np.float32(head_size**-0.5)
    flat = qkv.reshape(-1)
    # A tile always writes TILE rows. The extra ones are overwritten by later tokens, or dropped.
    output = allocate_empty((len(qkv) + TILE, size), np.float32)
    scores = allocate_aligned((len(qkv) + TILE) * BLOCK)  # (keys, BLOCK)
    queries = allocate_aligned(head_size * BLOCK)  # (head_size, BLOCK)
    queries[:] = 0
    for text in range(len(offsets) - 1):
        length = offsets[text + 1] - offsets[text]
        for head in range(0, size, head_size):
            keys = flat[offsets[text] * stride + size + head :]
            values = offsets[text] * stride + 2 * size + head
            for first in range(offsets[text], offsets[text + 1], BLOCK):
                count = min(BLOCK, offsets[text + 1] - first)
                for query in range(count):
                    source = qkv[first + query, head:]
                    for k in range(head_size):
                        queries[np.uint64(k * BLOCK + query)] = source[k] * scale
                for key in range(0, length, TILE):
                    rows = get_tile_rows(key, length, stride)
                    offset = key * BLOCK
                    multiply_tile(
                        scores, offset, BLOCK, keys, rows, 1, queries, 0, BLOCK, head_size, False
                    )
                _apply_column_softmax(scores, length)
                for query in range(0, count, TILE):
                    rows = get_tile_rows(query, count, 1)
                    for k in range(0, head_size, BLOCK):
                        offset = (first + query) * size + head + k
                        start = values + k
                        multiply_tile(
                            output,
                            offset,
                            size,
                            scores,
                            rows,
                            BLOCK,
                            flat,
                            start,
                            stride,
                            length,
                            False,
                        )
    return output[: len(qkv)]


@kernel
def add_and_normalize(
    states: np.ndarray, update: np.ndarray, weight: np.ndarray, bias: np.ndarray, eps: float
) -> None:
    """Set `states` to the layer normalisation of `states + update`."""
    size = states.shape[1]
    for row in range(len(states)):
        total = np.float32(0)
        for k in range(size):
            states[row, k] += update[row, k]
            total += states[row, k]
        mean = np.float32(total / size)
        squared_deviations = np.float32(0)
        for k in range(size):
            squared_deviations += (states[row, k] - mean) * (states[row, k] - mean)
        scale = np.float32(1 / np.sqrt(squared_deviations / size + eps))
        for k in range(size):
            states[row, k] = (states[row, k] - mean) * scale * weight[k] + bias[k]
