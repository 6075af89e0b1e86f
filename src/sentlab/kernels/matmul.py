"""Multithreaded matrix products. A row's result never depends on the other rows."""

from typing import Any

import numpy as np

from .arrays import allocate_zeros
from .runtime import (
    MIN_PARALLEL_WORK,
    REDUCTION_PART_COUNT,
    get_part_bounds,
    inlined,
    kernel,
    parallel_for,
)
from .simd import LANES, Vector, broadcast_scalar, load_vector, make_aligned_array, store_vector
from .simd_16bit import add_int16_products

BLOCK = 2 * LANES  # columns at a time
TILE = 6  # rows at a time: their 12 sums stay in registers
_DEPTH = 128  # terms at a time, so that the right-hand block stays in the cache


def round_up(size: int, multiple: int = BLOCK) -> int:
    return -(-size // multiple) * multiple


@inlined
def _multiply_add(sums: Any, column: Any, value: float, int16: bool) -> Vector:
    return add_int16_products((sums, column, value)) if int16 else sums + column * value


def make_tile_summer(width: int) -> Any:
    @inlined
    def sum_tile(
        left: np.ndarray,
        rows: tuple[int, ...],
        left_stride: int,
        right: np.ndarray,
        start: int,
        right_stride: int,
        depth: int,
        int16: bool,  # two int16 values per lane, in both operands
    ) -> tuple[Vector, ...]:
        """Sum over k, for TILE rows i and `width` columns j at flat positions,

        left[rows[i] + k * left_step] * right[start + k * right_step + j].
        """
        s0 = s1 = s2 = s3 = s4 = s5 = broadcast_scalar(0, width)
        for k in range(depth):
            column = load_vector(right, start + k * right_stride, width)
            step = k * left_stride
            s0 = _multiply_add(s0, column, left[np.uint64(rows[0] + step)], int16)
            s1 = _multiply_add(s1, column, left[np.uint64(rows[1] + step)], int16)
            s2 = _multiply_add(s2, column, left[np.uint64(rows[2] + step)], int16)
            s3 = _multiply_add(s3, column, left[np.uint64(rows[3] + step)], int16)
            s4 = _multiply_add(s4, column, left[np.uint64(rows[4] + step)], int16)
            s5 = _multiply_add(s5, column, left[np.uint64(rows[5] + step)], int16)
        return s0, s1, s2, s3, s4, s5

    return sum_tile


compute_tile_sums = make_tile_summer(BLOCK)


@inlined
def multiply_tile(
    out: np.ndarray,
    offset: int,
    out_stride: int,
    left: np.ndarray,
    rows: tuple[int, ...],
    left_stride: int,
    right: np.ndarray,
    start: int,
    right_stride: int,
    depth: int,
    accumulate: bool,
) -> None:
    """Set `out[at + i * out_step + j]` to `compute_tile_sums`, or add them to it."""
    sums = compute_tile_sums(left, rows, left_stride, right, start, right_stride, depth, False)
    for row in range(TILE):
        row_offset = offset + row * out_stride
        store_vector(
            out,
            row_offset,
            sums[row] + load_vector(out, row_offset, BLOCK) if accumulate else sums[row],
        )


@inlined
def get_tile_rows(first: int, row_count: int, step: int) -> tuple[int, ...]:
    """Return the offsets of TILE rows from `first`, clamped to the last row."""
    last = row_count - 1
    r1, r2 = min(first + 1, last), min(first + 2, last)
    r3, r4, r5 = min(first + 3, last), min(first + 4, last), min(first + 5, last)
    return first * step, r1 * step, r2 * step, r3 * step, r4 * step, r5 * step


@kernel
def _multiply_rows(
    part: int, part_count: int, left: np.ndarray, right: np.ndarray, out: np.ndarray
) -> None:
    row_count, depth = left.shape
    width = right.shape[1]
    flat = left.reshape(-1)
    for first in range(*get_part_bounds(part, part_count, len(out) // TILE)):
        rows = get_tile_rows(first * TILE, row_count, depth)
        for column in range(0, width, BLOCK):
            offset = first * TILE * width + column
            multiply_tile(out, offset, width, flat, rows, 1, right, column, width, depth, False)


@kernel
def _multiply_columns(
    part: int, part_count: int, left: np.ndarray, right: np.ndarray
) -> np.ndarray:
    row_count = left.shape[1]
    width = right.shape[1]
    flat = left.reshape(-1)
    out = allocate_zeros((row_count + TILE, width), np.float32)
    start, stop = get_part_bounds(part, part_count, len(left))
    for k in range(start, stop, _DEPTH):
        left_tail = flat[k * row_count :]
        depth = min(_DEPTH, stop - k)
        for column in range(0, width, BLOCK):
            right_start = k * width + column
            for first in range(0, row_count, TILE):
                rows = get_tile_rows(first, row_count, 1)
                offset = first * width + column
                multiply_tile(
                    out,
                    offset,
                    width,
                    left_tail,
                    rows,
                    row_count,
                    right,
                    right_start,
                    width,
                    depth,
                    True,
                )
    return out[:row_count]


def pad_columns(matrix: np.ndarray) -> np.ndarray:
    """Add zero columns, up to a multiple of BLOCK."""
    rows, columns = matrix.shape
    if columns % BLOCK == 0 and matrix.flags.c_contiguous:
        return matrix
    padded_matrix = make_aligned_array((rows, round_up(columns)))
    padded_matrix[:, :columns], padded_matrix[:, columns:] = matrix, 0
    return padded_matrix


def _choose_part_count(left: np.ndarray, right: np.ndarray, thread_count: int) -> int:
    return thread_count if left.size * right.shape[1] > MIN_PARALLEL_WORK else 1


def multiply_matrices(left: np.ndarray, right: np.ndarray, thread_count: int) -> np.ndarray:
    """Return `left @ right`, for a tall `left`."""
    padded_matrix = pad_columns(right)
    out = make_aligned_array((round_up(len(left), TILE), padded_matrix.shape[1]))
    parallel_for(
        _multiply_rows,
        _choose_part_count(left, right, thread_count),
        np.ascontiguousarray(left),
        padded_matrix,
        out,
    )
    return out[: len(left), : right.shape[1]]


def multiply_transposed(left: np.ndarray, right: np.ndarray, thread_count: int) -> np.ndarray:
    """Return `left.T @ right`, both tall."""
    arrays = np.ascontiguousarray(left), pad_columns(right)
    part_count = _choose_part_count(left, right, REDUCTION_PART_COUNT)
    return np.sum(parallel_for(_multiply_columns, thread_count, *arrays, part_count=part_count), 0)[
        :, : right.shape[1]
    ]
