"""Contrastive divergence for a binary restricted Boltzmann machine on sparse rows.

Both the data and the sampled reconstruction are sparse, so of CD's five matrix products only one,
from the hidden units to the visible ones, is dense.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from .arrays import allocate_empty, allocate_zeros
from .matmul import BLOCK, TILE, get_tile_rows, multiply_tile
from .random import advance_rng, draw_below
from .runtime import kernel
from .simd import (
    LANES,
    allocate_aligned,
    load_vector,
    select_if_greater,
    sigmoid,
    store_vector,
    sum_lanes,
)

_NOISE_SIZE = 1 << 18


@cache
def make_logistic_noise() -> np.ndarray:
    """Make logistic noise: a unit is active if its input exceeds a sample, so no sigmoid runs."""
    quantiles = np.random.default_rng(0).permutation((np.arange(_NOISE_SIZE) + 0.5) / _NOISE_SIZE)
    noise = np.log(quantiles / (1 - quantiles)).astype(np.float32)
    return np.concatenate([noise, noise[:BLOCK]])


@kernel
def _sample_hidden(
    inputs: np.ndarray, noise: np.ndarray, state: np.uint64, active: np.ndarray
) -> np.uint64:
    """Sample from `inputs` (texts, units) into `active` (units, texts), both padded."""
    for unit in range(len(active)):
        for doc in range(len(inputs)):
            active[unit, doc] = inputs[doc, unit]
    for index in range(0, active.size, BLOCK):
        state = advance_rng(state)
        draws = load_vector(noise, draw_below(state, _NOISE_SIZE), BLOCK)
        store_vector(
            active, index, select_if_greater(load_vector(active, index, BLOCK), draws, 1, 0)
        )
    return state


@kernel
def _sample_visible(
    hidden: np.ndarray,
    doc_count: int,
    weight: np.ndarray,
    bias: np.ndarray,
    noise: np.ndarray,
    state: np.uint64,
    pairs: np.ndarray,
) -> tuple[int, np.uint64]:
    """Write each active (visible unit, text) to `pairs`; return their count and `state`."""
    visible_count, width = weight.shape
    units, stride = hidden.shape
    count = np.uint64(0)
    scores = allocate_aligned(TILE * BLOCK)
    flat = weight.reshape(-1)
    for first in range(0, visible_count, TILE):
        rows = get_tile_rows(first, visible_count, width)
        for block in range(0, doc_count, BLOCK):
            multiply_tile(scores, 0, BLOCK, flat, rows, 1, hidden, block, stride, units, False)
            for row in range(min(TILE, visible_count - first)):
                state = advance_rng(state)
                draws = load_vector(noise, draw_below(state, _NOISE_SIZE), BLOCK)
                active = select_if_greater(
                    load_vector(scores, row * BLOCK, BLOCK) + bias[first + row], draws, 1, 0
                )
                if sum_lanes(active):
                    store_vector(scores, row * BLOCK, active)
                    for lane in range(min(BLOCK, doc_count - block)):
                        pairs[count, 0], pairs[count, 1] = first + row, block + lane
                        count += np.uint64(scores[np.uint64(row * BLOCK + lane)] > 0)
    return int(np.int64(count)), state


@cache
def make_training_kernel(width: int) -> Callable[..., float]:
    """Compile for hidden layers padded to `width` floats, which then fit in registers."""

    @kernel
    def train_batches(
        columns: np.ndarray,
        values: np.ndarray,
        offsets: np.ndarray,
        bounds: np.ndarray,  # of the batches
        weight: np.ndarray,  # (visible, width)
        visible_bias: np.ndarray,
        hidden_bias: np.ndarray,
        units: int,
        learning_rate: float,
        gibbs_steps: int,
        noise: np.ndarray,
        state: np.uint64,
    ) -> float:
        """Take a CD-k step for each batch, and sum their mean squared errors."""
        lanes = -(-np.diff(bounds).max() // BLOCK) * BLOCK
        positive = allocate_aligned(lanes * width).reshape(lanes, width)
        negative = allocate_aligned(lanes * width).reshape(lanes, width)
        hidden = allocate_aligned(units * lanes).reshape(units, lanes)
        hidden[:] = 0
        pairs = allocate_empty((len(weight) * lanes + 1, 2), np.uint32)
        visible_data = allocate_zeros((len(weight), lanes), np.float32)
        total_error = 0.0
        for batch in range(len(bounds) - 1):
            docs = np.arange(bounds[batch], bounds[batch + 1])
            error = np.float32(0)
            step = np.float32(learning_rate / len(docs))
            for i, doc in enumerate(docs):
                sums = load_vector(hidden_bias, 0, width)
                for index in range(np.uint64(offsets[doc]), np.uint64(offsets[doc + 1])):
                    unit, value = np.uint32(columns[index]), values[index]
                    sums += load_vector(weight, unit * width, width) * value
                    visible_data[unit, i] = value
                    error += value * value
                store_vector(positive, i * width, sums)

            for gibbs_step in range(gibbs_steps):
                inputs = negative if gibbs_step else positive
                state = _sample_hidden(inputs[: len(docs)], noise, state, hidden)
                count, state = _sample_visible(
                    hidden, len(docs), weight, visible_bias, noise, state, pairs
                )
                for i in range(len(docs)):
                    store_vector(negative, i * width, load_vector(hidden_bias, 0, width))
                for index in range(count):
                    row, text_offset = pairs[index, 0] * width, pairs[index, 1] * width
                    store_vector(
                        negative,
                        text_offset,
                        load_vector(negative, text_offset, width) + load_vector(weight, row, width),
                    )

            for index in range(0, len(docs) * width, LANES):
                store_vector(positive, index, sigmoid(load_vector(positive, index, LANES)) * step)
                store_vector(negative, index, sigmoid(load_vector(negative, index, LANES)) * step)
            for index in range(count):
                row, text_offset = pairs[index, 0] * width, pairs[index, 1] * width
                store_vector(
                    weight,
                    row,
                    load_vector(weight, row, width) - load_vector(negative, text_offset, width),
                )
                visible_bias[pairs[index, 0]] -= step
                error += (
                    np.float32(1) - np.float32(2) * visible_data[pairs[index, 0], pairs[index, 1]]
                )
            for i, doc in enumerate(docs):
                positive_row = load_vector(positive, i * width, width)
                updated_bias = load_vector(hidden_bias, 0, width) + positive_row
                store_vector(hidden_bias, 0, updated_bias - load_vector(negative, i * width, width))
                for index in range(np.uint64(offsets[doc]), np.uint64(offsets[doc + 1])):
                    unit, value = np.uint32(columns[index]), values[index]
                    store_vector(
                        weight,
                        unit * width,
                        load_vector(weight, unit * width, width) + positive_row * value,
                    )
                    visible_bias[unit] += step * value
                    visible_data[unit, i] = 0
            total_error += float(error / len(docs))
        return total_error

    return train_batches
