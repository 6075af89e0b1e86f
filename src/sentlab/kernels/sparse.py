"""Sparse rows times a dense matrix, and that product's gradient."""

from collections.abc import Callable

import numpy as np

from .arrays import allocate_zeros
from .ragged import index_unique_ids
from .runtime import get_part_bounds, inlined, kernel
from .simd import LANES, add_scaled, broadcast_scalar, load_vector, prefetch, store_vector


def _make_row_summer(width: int) -> Callable[..., None]:
    @inlined
    def sum_row(
        columns: np.ndarray,
        values: np.ndarray,
        start: int,
        stop: int,
        weight: np.ndarray,
        first: int,
        out: np.ndarray,
        row: int,
    ) -> None:
        """Sum `width` of a row's results in registers, from column `first`."""
        size = out.shape[1]
        sums = broadcast_scalar(0, width)
        last = np.uint64(len(columns) - 1)
        for index in range(np.uint64(start), np.uint64(stop)):
            prefetch(
                weight, np.int64(columns[min(index + _PREFETCH_DISTANCE, last)]) * size + first
            )
            sums += (
                load_vector(weight, np.int64(columns[index]) * size + first, width) * values[index]
            )
        store_vector(out, row * size + first, sums)

    return sum_row


_PREFETCH_DISTANCE = np.uint64(16)
_WIDE = 6 * LANES
_sum_six_registers, _sum_two_registers, _sum_one_register, _sum_four_floats, _sum_one_float = map(
    _make_row_summer, (_WIDE, 2 * LANES, LANES, 4, 1)
)


@kernel
def multiply_dense(
    part: int,
    part_count: int,
    columns: np.ndarray,
    values: np.ndarray,
    offsets: np.ndarray,
    weight: np.ndarray,
    out: np.ndarray,
) -> None:
    """Set `out` to `rows @ weight`."""
    size = out.shape[1]
    for row in range(*get_part_bounds(part, part_count, len(out))):
        start, stop = offsets[row], offsets[row + 1]
        column = np.int64(0)  # a literal would trigger separate compilations
        while column < size:
            if size - column >= _WIDE:
                _sum_six_registers(columns, values, start, stop, weight, column, out, row)
                column += _WIDE
            elif size - column >= 2 * LANES:
                _sum_two_registers(columns, values, start, stop, weight, column, out, row)
                column += 2 * LANES
            elif size >= LANES:  # the last block may overlap the previous one
                _sum_one_register(
                    columns, values, start, stop, weight, min(column, size - LANES), out, row
                )
                column += LANES
            elif size >= 4:
                _sum_four_floats(
                    columns, values, start, stop, weight, min(column, size - 4), out, row
                )
                column += 4
            else:
                _sum_one_float(columns, values, start, stop, weight, column, out, row)
                column += 1


@kernel
def compute_gradient(
    columns: np.ndarray,
    values: np.ndarray,
    offsets: np.ndarray,
    grad_output: np.ndarray,
    input_count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weight's rows that the batch used, and their gradients."""
    used_rows, id_to_slot = index_unique_ids(columns, input_count)
    size = grad_output.shape[1]
    sums = allocate_zeros((len(used_rows), size), np.float32)
    for doc in range(len(grad_output)):
        for index in range(offsets[doc], offsets[doc + 1]):
            row = np.int64(id_to_slot[columns[index]]) - 1
            add_scaled(sums, row * size, grad_output, doc * size, size, values[index])
    return used_rows, sums


@kernel
def sum_by_class(
    columns: np.ndarray,
    values: np.ndarray,
    offsets: np.ndarray,
    labels: np.ndarray,
    sums: np.ndarray,
    binary: bool,
) -> None:
    """Add each row, or a 1 for each of its entries, to `sums[:, its label]`."""
    for doc, label in enumerate(labels):
        for index in range(offsets[doc], offsets[doc + 1]):
            sums[columns[index], label] += 1 if binary else values[index]


@kernel
def multiply_sparse(
    left: tuple[np.ndarray, ...], right: tuple[np.ndarray, ...], out: np.ndarray
) -> None:
    """Add the product of two CSR matrices, each (columns, values, offsets), to a dense one."""
    columns, values, offsets = left
    right_columns, right_values, right_offsets = right
    for row in range(len(out)):
        for index in range(offsets[row], offsets[row + 1]):
            for right_entry in range(
                right_offsets[columns[index]], right_offsets[columns[index] + 1]
            ):
                right_index = np.uint64(right_entry)
                out[row, np.uint64(right_columns[right_index])] += (
                    values[index] * right_values[right_index]
                )
