"""A linear layer in 16-bit integers, which x86 multiplies twice as fast as floats.

Each row of the inputs and of the weights is scaled to the same Euclidean length and rounded. By the
Cauchy-Schwarz inequality no dot product can then overflow 32 bits, so nothing is clipped or
calibrated. The sums are exact, so a row's result never depends on the other rows.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from .arrays import allocate_empty
from .matmul import TILE, get_tile_rows, make_tile_summer
from .runtime import get_part_bounds, inlined, kernel, parallel_for
from .simd import LANES, load_vector, make_aligned_array, select_if_greater, sigmoid, store_vector
from .simd_16bit import convert_int32_to_float

_QUANTIZED_NORM = 32_000  # under 2 ** 15, with a margin for rounding
# AVX-512 has twice the registers of AVX2, and comes with a level 2 cache of 1 MB or more.
WIDTH = 4 * LANES if LANES == 16 else 2 * LANES  # outputs at a time
_INPUT_CACHE_BYTES = (256 if LANES == 16 else 96) * 1024  # sized to fit that cache


class PackedWeight(NamedTuple):
    """The right-hand side of a product, quantized. Its outputs are a multiple of WIDTH."""

    pairs: np.ndarray  # (outputs / WIDTH, inputs / 2, WIDTH), two int16 in each float
    scales: np.ndarray  # (outputs,)

    @classmethod
    def from_rows(cls, matrix: np.ndarray) -> Self:
        """Quantize `matrix`, (outputs, inputs) as in `nn.Linear`. The input count must be even."""
        pairs, scales = quantize_rows(matrix, np.arange(len(matrix)))
        blocks = make_aligned_array((len(matrix) // WIDTH, pairs.shape[1], WIDTH))
        blocks[:] = pairs.reshape(len(blocks), WIDTH, -1).transpose(0, 2, 1)
        return cls(blocks, scales)


@kernel
def quantize_rows(matrix: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Quantize `matrix[rows]` to pairs of int16; also return each row's dequantization scale."""
    quantized = allocate_empty((len(rows), matrix.shape[1]), np.int16)
    scales = allocate_empty(len(rows), np.float32)
    for index in range(len(rows)):
        row = np.uint64(rows[index])
        squared_norm = np.float32(1e-30)
        for column in range(matrix.shape[1]):
            squared_norm += matrix[row, column] * matrix[row, column]
        scales[index] = np.sqrt(squared_norm) / _QUANTIZED_NORM
        factor = np.float32(1) / scales[index]
        for column in range(matrix.shape[1]):
            quantized[index, column] = np.int32(np.rint(matrix[row, column] * factor))
    return quantized.view(np.float32), scales


@inlined
def _apply_gelu(x: Any) -> Any:
    """Compute GELU to 3e-5, with the normal distribution's logit as a polynomial."""
    square = select_if_greater(x * x, 50, 50, x * x)
    return x * sigmoid(x * (1.59501577 + square * (7.40112921e-2 - square * 7.0303358e-4)))


_compute_tile_sums = make_tile_summer(WIDTH)


@kernel
def _multiply_packed(
    part: int,
    part_count: int,
    left: np.ndarray,  # flat pairs: those of row `i` start at `i * depth`
    left_scales: np.ndarray,
    right: PackedWeight,
    bias: np.ndarray,
    gelu: bool,
    output: np.ndarray,
) -> None:
    """Compute the columns of `output` that belong to `part`."""
    row_count, width = output.shape
    depth = right.pairs.shape[1]
    first_block, stop_block = get_part_bounds(part, part_count, width // WIDTH)
    rows_per_block = max(_INPUT_CACHE_BYTES // (2 * depth * TILE), 1) * TILE
    for block_start in range(0, row_count, rows_per_block):
        for column in range(first_block * WIDTH, stop_block * WIDTH, WIDTH):
            for first in range(block_start, min(block_start + rows_per_block, row_count), TILE):
                rows = get_tile_rows(first, row_count, depth)
                sums = _compute_tile_sums(
                    left, rows, 1, right.pairs, column * depth, WIDTH, depth, True
                )
                for row in range(first, min(first + TILE, row_count)):
                    scale = load_vector(right.scales, column, WIDTH) * left_scales[row]
                    values = convert_int32_to_float((sums[row - first],)) * scale
                    values += load_vector(bias, column, WIDTH)
                    store_vector(
                        output, row * width + column, _apply_gelu(values) if gelu else values
                    )


def apply_linear(
    inputs: np.ndarray,
    weight: PackedWeight,
    bias: np.ndarray,
    gelu: bool = False,
    thread_count: int = 1,
) -> np.ndarray:
    """Compute `inputs @ weight + bias`, followed by GELU if `gelu` is set."""
    pairs, scales = quantize_rows(inputs, np.arange(len(inputs)))
    output = make_aligned_array((len(inputs), len(bias)))
    parallel_for(
        _multiply_packed, thread_count, pairs.reshape(-1), scales, weight, bias, gelu, output
    )
    return output
