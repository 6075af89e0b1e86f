"""Convolution over word vectors, fused with 1-max pooling, and its gradients.

A batch repeats its words, so only the distinct ones are multiplied by the filters. A window's
score is then a sum of table rows. In the backward pass, only argmax windows have a gradient.
With `low_precision`, as in training, products are of 16-bit integers and the table is in bfloat16.
Shapes: embedding (vocabulary, dim), weight (filters, kernel_size, dim).
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from . import simd_16bit, sparse
from .arrays import allocate_empty, allocate_zeros
from .int16 import quantize_rows
from .matmul import BLOCK, TILE, compute_tile_sums, get_tile_rows
from .ragged import index_unique_ids
from .runtime import MIN_PARALLEL_WORK, get_part_bounds, inlined, kernel, parallel_for, run_parallel
from .simd import (
    LANES,
    Vector,
    allocate_aligned,
    broadcast_scalar,
    load_vector,
    prefetch,
    select_if_greater,
    store_vector,
)

_PREFETCH_DISTANCE = np.uint64(16)
_NO_SCALES = np.empty(0, np.float32)


class Windows(NamedTuple):
    """A batch as one sequence, with `kernel_size - 1` padding slots around every document."""

    words: np.ndarray  # the distinct ids
    slots: np.ndarray  # for each position, 1 + its index in `words`; 0 is padding
    starts: np.ndarray  # the offset of each document's first window, then the end


@kernel
def build_windows(
    ids: np.ndarray, offsets: np.ndarray, vocabulary_size: int, kernel_size: int
) -> tuple[np.ndarray, ...]:
    words, id_to_slot = index_unique_ids(ids, vocabulary_size)
    starts = allocate_empty(len(offsets), np.int64)
    for doc in range(len(offsets)):
        starts[doc] = offsets[doc] + doc * (kernel_size - 1)
    slots = allocate_zeros(starts[-1] + kernel_size - 1, np.uint32)
    for doc in range(len(offsets) - 1):
        source = ids[offsets[doc] : offsets[doc + 1]]
        target = slots[starts[doc] + kernel_size - 1 :]
        for i in range(len(source)):
            target[i] = id_to_slot[np.uint32(source[i])]
    return words, slots, starts


@inlined
def _store_scores(
    table: np.ndarray, index: int, sums: Vector, scales: Vector, low_precision: bool
) -> None:
    if low_precision:
        store_vector(
            table,
            index,
            simd_16bit.narrow_to_bfloat16(simd_16bit.convert_int32_to_float((sums,)) * scales),
        )
    else:
        store_vector(table, index, sums)


@inlined
def _load_scores(table: np.ndarray, index: int, low_precision: bool) -> Vector:
    return (
        simd_16bit.widen_from_bfloat16(load_vector(table, index, LANES))
        if low_precision
        else load_vector(table, index, BLOCK)
    )


@cache
def _make_forward_kernel(kernel_size: int, low_precision: bool) -> Callable[..., None]:
    """Compile for one kernel size, so that the sum over its taps unrolls."""
    width = LANES if low_precision else BLOCK  # of a word's scores for one tap, in the table

    @kernel
    def convolve_and_pool(
        part: int,
        part_count: int,
        windows: Windows,
        embedding: np.ndarray,
        word_offsets: np.ndarray,  # into the flat embedding, for each unique word
        word_scales: np.ndarray,
        weight: np.ndarray,  # (filters * kernel_size, dim)
        weight_scales: np.ndarray,
        pooled: np.ndarray,
        argmax_indices: np.ndarray,
    ) -> None:
        words, slots, starts = windows
        filter_count = len(weight) // kernel_size
        dim = weight.shape[1]
        stride = kernel_size * width
        flat = embedding.reshape(-1)
        last = np.uint64(len(slots) - 1)
        packed = allocate_aligned(kernel_size * dim * BLOCK)
        scales = allocate_aligned(kernel_size * BLOCK)
        table = allocate_aligned((1 + len(words) + TILE) * stride)  # (1 + word, tap, filter)
        table[:stride] = 0
        # A block of filters at a time, so that their table stays in the cache.
        for block in range(*get_part_bounds(part, part_count, pooled.shape[1] // BLOCK)):
            for lane in range(BLOCK):
                source = min(block * BLOCK + lane, filter_count - 1) * kernel_size
                for tap in range(kernel_size):
                    scales[tap * BLOCK + lane] = weight_scales[source + tap] if low_precision else 1
                    for d in range(dim):
                        packed[np.uint64((tap * dim + d) * BLOCK + lane)] = weight[source + tap, d]
            for i in range(0, len(words), TILE):
                a, b, c, d, e, f = get_tile_rows(i, len(words), 1)
                rows = (
                    word_offsets[a],
                    word_offsets[b],
                    word_offsets[c],
                    word_offsets[d],
                    word_offsets[e],
                    word_offsets[f],
                )
                for tap in range(kernel_size):
                    sums = compute_tile_sums(
                        flat, rows, 1, packed, tap * dim * BLOCK, BLOCK, dim, low_precision
                    )
                    for row in range(TILE):
                        scale = word_scales[min(i + row, len(words) - 1)] if low_precision else 1
                        combined_scales = load_vector(scales, tap * BLOCK, BLOCK) * scale
                        table_offset = (1 + i + row) * stride + tap * width
                        _store_scores(
                            table, table_offset, sums[row], combined_scales, low_precision
                        )
            for doc in range(len(starts) - 1):
                start, count = starts[doc], starts[doc + 1] - starts[doc]
                max_score = broadcast_scalar(-np.inf if count else 0.0, BLOCK)
                argmax = position = broadcast_scalar(0, BLOCK)  # exact in float32 up to 2 ** 24
                for i in range(np.uint64(start), np.uint64(start + count)):
                    # Prediction batches have more words, so the table exceeds the CPU cache.
                    if not low_precision:
                        for line in range(0, stride, 16):
                            prefetch(
                                table, slots[min(i + _PREFETCH_DISTANCE, last)] * stride + line
                            )
                    score = _load_scores(table, slots[i] * stride, low_precision)
                    for tap in range(1, kernel_size):
                        index = slots[i + np.uint64(tap)] * stride + tap * width
                        score += _load_scores(table, index, low_precision)
                    argmax = select_if_greater(score, max_score, position, argmax)
                    max_score = select_if_greater(score, max_score, score, max_score)
                    position += 1
                store_vector(pooled, doc * pooled.shape[1] + block * BLOCK, max_score)
                store_vector(argmax_indices, doc * pooled.shape[1] + block * BLOCK, argmax)

    return convolve_and_pool


def forward(
    windows: Windows,
    embedding: np.ndarray,
    weight: np.ndarray,
    thread_count: int,
    low_precision: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each filter's maximum score in each document, and the index of its window."""
    filter_count, kernel_size, dim = weight.shape
    block_count = -(-filter_count // BLOCK)
    pooled, argmax_indices = np.empty((2, len(windows.starts) - 1, block_count * BLOCK), np.float32)
    low_precision = low_precision and dim % 2 == 0 and dim >= 32
    rows = windows.words
    flat = weight.reshape(-1, dim)
    word_scales = weight_scales = _NO_SCALES
    if low_precision:
        embedding, word_scales = quantize_rows(embedding, rows)
        flat, weight_scales = quantize_rows(flat, np.arange(len(flat)))
        rows = np.arange(len(rows))
    inputs = windows, embedding, rows * embedding.shape[1], word_scales, flat, weight_scales
    part_count = (
        min(thread_count, block_count)
        if len(windows.slots) * weight.size > MIN_PARALLEL_WORK
        else 1
    )
    parallel_for(
        _make_forward_kernel(kernel_size, low_precision),
        part_count,
        *inputs,
        pooled,
        argmax_indices,
    )
    return pooled[:, :filter_count], argmax_indices


@kernel
def _compute_gradient(
    for_words: bool,
    part: int,
    part_count: int,
    windows: Windows,
    argmax_indices: np.ndarray,
    grad_output: np.ndarray,
    kernel_size: int,
    source: np.ndarray,  # the flat weight, or else the embedding
    out: np.ndarray,
) -> None:
    """Multiply `source` by the sparse matrix that maps argmax windows' words to filter taps."""
    words, slots, starts = windows
    doc_count, filter_count = grad_output.shape
    first, stop = get_part_bounds(part, part_count, len(out))
    rows = allocate_empty(doc_count * filter_count * kernel_size + 1, np.int32)
    columns = allocate_empty(len(rows), np.int32)
    values = allocate_empty(len(rows), np.float32)
    count = np.uint64(0)
    for doc in range(doc_count):
        for f in range(filter_count if starts[doc] < starts[doc + 1] else 0):
            scale = grad_output[doc, f]
            window = starts[doc] + np.int64(argmax_indices[doc, f])
            for tap in range(kernel_size):
                word = np.int64(slots[np.uint64(window + tap)]) - 1
                tap_row = f * kernel_size + tap
                row = word if for_words else tap_row
                rows[count] = row - first
                columns[count] = tap_row if for_words else word
                values[count] = scale
                count += np.uint64((word >= 0) & (scale != 0) & (row >= first) & (row < stop))
    offsets = allocate_zeros(stop - first + 2, np.int64)
    for index in range(count):
        offsets[np.uint32(rows[index] + 2)] += 1
    for index in range(1, len(offsets)):
        offsets[index] += offsets[index - 1]
    sorted_columns = allocate_empty(count, np.int32)
    scales = allocate_empty(count, np.float32)
    for index in range(count):
        sorted_index = np.uint64(offsets[np.uint32(rows[index] + 1)])
        offsets[np.uint32(rows[index] + 1)] += 1
        sorted_columns[sorted_index] = (
            columns[index] if for_words else words[np.uint32(columns[index])]
        )
        scales[sorted_index] = values[index]
    sparse.multiply_dense(
        np.int64(0), np.int64(1), sorted_columns, scales, offsets, source, out[first:stop]
    )


def backward(
    windows: Windows,
    embedding: np.ndarray,
    weight: np.ndarray,
    argmax_indices: np.ndarray,
    grad_output: np.ndarray,
    thread_count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradients of the embedding's rows `windows.words`, and of the weight."""
    _, kernel_size, dim = weight.shape
    part_count = max(thread_count // 2, 1)
    flat = weight.reshape(-1, dim)
    grad_rows = np.empty((len(windows.words), dim), np.float32)
    grad_weight = np.empty_like(flat)
    common_args = windows, argmax_indices, grad_output, kernel_size
    tasks = [
        partial(_compute_gradient, for_words, part, part_count, *common_args, source, out)
        for for_words, source, out in ((True, flat, grad_rows), (False, embedding, grad_weight))
        for part in range(part_count)
    ]
    run_parallel(tasks, thread_count)
    return grad_rows, grad_weight.reshape(weight.shape)
