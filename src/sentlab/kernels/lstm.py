"""An LSTM's recurrence over unpadded texts, and its gradients.

The gates' input projection is precomputed: position `t` reads `table[slots[t]]`.
Gates are in PyTorch's order (input, forget, cell, output), each padded to whole registers.
TILE texts run in lockstep, one per lane, which makes a step a matrix product. When one ends,
its lane is assigned to the longest pending text.
"""

from typing import Any

import numpy as np

from . import simd
from .arrays import allocate_empty, allocate_minus_ones, allocate_zeros
from .matmul import BLOCK, TILE, get_tile_rows, multiply_tile
from .runtime import get_part_bounds, inlined, kernel
from .simd import (
    LANES,
    Vector,
    allocate_aligned,
    broadcast_scalar,
    load_vector,
    prefetch,
    select_if_greater,
    sigmoid,
    store_vector,
)


@inlined
def _apply_tanh(x: Any) -> Vector:
    return sigmoid(x * 2) * 2 - 1


@inlined
def _flush_denormals(x: Any) -> Vector:
    """Flush vanishing gradients to zero: denormal floats are a hundred times slower."""
    return select_if_greater(1e-36, x * x, 0, x)  # NaN propagates


@kernel
def _build_schedule(part: int, part_count: int, offsets: np.ndarray, reverse: bool) -> np.ndarray:
    """Map (step, lane) to twice a position, plus 1 at a text's start; to -1 where idle."""
    lengths = offsets[1:] - offsets[:-1]
    ends = allocate_zeros(part_count * TILE, np.int64)
    assignments = allocate_zeros((len(lengths), 2), np.int64)
    for doc in np.argsort(-lengths):
        lane = ends.argmin()
        assignments[doc, 0], assignments[doc, 1] = lane, ends[lane]
        ends[lane] += lengths[doc]
    schedule = allocate_minus_ones((ends[part::part_count].max(), TILE), np.int64)
    for doc in range(len(lengths)):
        lane, start = assignments[doc, 0], assignments[doc, 1]
        for step in range(lengths[doc] if lane % part_count == part else 0):
            t = offsets[doc + 1] - 1 - step if reverse else offsets[doc] + step
            schedule[start + step, lane // part_count] = 2 * t + (step == 0)
    return schedule


@inlined
def _multiply_lanes(out: np.ndarray, lanes: np.ndarray, weight: np.ndarray) -> None:
    depth, width = weight.shape
    for column in range(0, width, BLOCK):
        rows = get_tile_rows(0, TILE, depth)
        multiply_tile(out, column, width, lanes, rows, 1, weight, column, width, depth, False)


@inlined
def _sum_gate_inputs(
    table: np.ndarray,
    offset: int,
    sums: np.ndarray,
    sum_offset: int,
    bias: np.ndarray,
    u: int,
    gate: int,
) -> Vector:
    partial_sum = load_vector(table, offset + gate, LANES) + load_vector(
        sums, sum_offset + gate, LANES
    )
    return partial_sum + load_vector(bias, u + gate, LANES)


@inlined
def _store_gates(gates: np.ndarray, offset: int, units: int, values: tuple[Vector, ...]) -> None:
    for gate in range(4):
        store_vector(gates, offset + gate * units, values[gate])


@kernel
def forward(
    part: int,
    part_count: int,
    table: np.ndarray,
    slots: np.ndarray,
    offsets: np.ndarray,
    weight: np.ndarray,  # (units, 4 * units)
    bias: np.ndarray,
    reverse: bool,
    states: np.ndarray,
    # These have no rows when there will be no backward pass:
    gates: np.ndarray,  # may be `table` itself
    previous_states: np.ndarray,  # each position's input state, and a 1 for the bias
    cells: np.ndarray,  # each position's input cell state
) -> None:
    units, size = weight.shape
    state, cell = allocate_aligned(TILE * units), allocate_aligned(TILE * units)
    sums = allocate_aligned(TILE * size)
    schedule = _build_schedule(part, part_count, offsets, reverse)
    state[:] = 0
    for step in range(len(schedule)):
        for lane in range(TILE):
            entry = schedule[step, lane]
            upcoming = schedule[min(step + 2, len(schedule) - 1), lane]
            for offset in range(0, size, 16):
                prefetch(table, slots[max(upcoming, 0) >> 1] * size + offset)
            for offset in range(lane * units, (lane + (entry & 1)) * units, LANES):
                store_vector(state, offset, broadcast_scalar(0, LANES))
                store_vector(cell, offset, broadcast_scalar(0, LANES))
        _multiply_lanes(sums, state, weight)
        for lane in range(TILE):
            t = schedule[step, lane] >> 1
            for u in range(0, units if t >= 0 else 0, LANES):
                offset, sum_offset, unit = slots[t] * size + u, lane * size + u, lane * units + u
                i = sigmoid(_sum_gate_inputs(table, offset, sums, sum_offset, bias, u, 0))
                f = sigmoid(_sum_gate_inputs(table, offset, sums, sum_offset, bias, u, units))
                g = _apply_tanh(
                    _sum_gate_inputs(table, offset, sums, sum_offset, bias, u, 2 * units)
                )
                o = sigmoid(_sum_gate_inputs(table, offset, sums, sum_offset, bias, u, 3 * units))
                previous_cell = load_vector(cell, unit, LANES)
                if len(gates):
                    _store_gates(gates, t * size + u, units, (i, f, g, o))
                    store_vector(
                        previous_states, t * (units + 1) + u, load_vector(state, unit, LANES)
                    )
                    store_vector(cells, t * units + u, previous_cell)
                    previous_states[t, units] = 1
                next_cell = f * previous_cell + i * g
                output = o * _apply_tanh(next_cell)
                store_vector(cell, unit, next_cell)
                store_vector(state, unit, output)
                store_vector(states, t * units + u, output)


@kernel
def backward(
    part: int,
    part_count: int,
    offsets: np.ndarray,
    weight: np.ndarray,  # (4 * units, units padded to BLOCK)
    reverse: bool,
    gates: np.ndarray,
    cells: np.ndarray,
    grad_output: np.ndarray,
) -> None:
    """Replace `gates` by the gradients of their inputs."""
    size, width = weight.shape
    units = cells.shape[1]
    grad_state, grad_cell = allocate_aligned(TILE * width), allocate_aligned(TILE * units)
    grad_gates = allocate_aligned(TILE * size)
    schedule = _build_schedule(part, part_count, offsets, not reverse)
    grad_gates[:] = grad_cell[:] = 0
    for step in range(len(schedule)):
        _multiply_lanes(grad_state, grad_gates, weight)
        for lane in range(TILE):
            t = schedule[step, lane] >> 1
            carry_mask = 1 - (schedule[step, lane] & 1)
            upcoming = max(schedule[min(step + 2, len(schedule) - 1), lane], 0) >> 1
            for offset in range(0, size, 16):
                prefetch(gates, upcoming * size + offset)
            for u in range(0, units if t >= 0 else 0, LANES):
                offset, unit = t * size + u, lane * units + u
                i, f = load_vector(gates, offset, LANES), load_vector(gates, offset + units, LANES)
                g, o = (
                    load_vector(gates, offset + 2 * units, LANES),
                    load_vector(gates, offset + 3 * units, LANES),
                )
                previous_cell = load_vector(cells, t * units + u, LANES)
                h = load_vector(grad_output, t * units + u, LANES)
                h = _flush_denormals(
                    h + load_vector(grad_state, lane * width + u, LANES) * carry_mask
                )
                cell_tanh = _apply_tanh(f * previous_cell + i * g)
                grad_carry = load_vector(grad_cell, unit, LANES) * carry_mask
                c = _flush_denormals(grad_carry + h * o * (1 - cell_tanh * cell_tanh))
                store_vector(grad_cell, unit, c * f)
                grads = (
                    c * g * i * (1 - i),
                    c * previous_cell * f * (1 - f),
                    c * i * (1 - g * g),
                    h * cell_tanh * o * (1 - o),
                )
                _store_gates(gates, offset, units, grads)
                _store_gates(grad_gates, lane * size + u, units, grads)


@kernel
def sum_by_slot(
    part: int, part_count: int, rows: np.ndarray, slots: np.ndarray, sums: np.ndarray
) -> None:
    """Add `rows[t]` to `sums[slots[t]]`. The columns are partitioned by `part`."""
    size = rows.shape[1]
    first, stop = get_part_bounds(part, part_count, size // LANES)
    first, stop = first * LANES, stop * LANES
    for t, slot in enumerate(slots):
        simd.add_scaled(sums, slot * size + first, rows, t * size + first, stop - first, 1)


@kernel
def find_argmax_positions(states: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return each unit's argmax position in each text; 0 for an empty text."""
    units = states.shape[1]  # whole registers
    positions = allocate_zeros((len(offsets) - 1, units), np.int64)
    argmax_buffer = allocate_empty(LANES, np.float32)
    for doc in range(len(positions)):
        for u in range(0, units if offsets[doc] < offsets[doc + 1] else 0, LANES):
            max_state = broadcast_scalar(-np.inf, LANES)
            argmax = position = broadcast_scalar(0, LANES)
            for t in range(offsets[doc], offsets[doc + 1]):
                state = load_vector(states, t * units + u, LANES)
                argmax = select_if_greater(state, max_state, position, argmax)
                max_state = select_if_greater(state, max_state, state, max_state)
                position += 1
            store_vector(argmax_buffer, 0, argmax)
            for lane in range(LANES):
                positions[doc, u + lane] = offsets[doc] + int(argmax_buffer[lane])
    return positions
