"""Split a block of texts into tokens, applying the rules once to each distinct chunk."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..data.store import MAX_CONCURRENT_BLOCKS, get_string_buffers
from ..kernels import chunks, ragged
from ..kernels.runtime import map_ordered
from ..utils.threads import get_thread_count
from .tokenizer import Tokenizer, segment_chinese

# The kinds of chunk: ASCII letters, other ASCII without entities, common Chinese, and the rest.
_WORD, _ASCII, _CHINESE, _OTHER = np.arange(4, dtype=np.int8)


class TokenBlock(NamedTuple):
    """Text `i` is `tokens[ids[offsets[i] : offsets[i + 1]]]`."""

    tokens: pa.Array  # distinct
    ids: np.ndarray
    offsets: np.ndarray


def _find_distinct_chunks(
    tokenizer: Tokenizer, texts: pa.Array
) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """Return the distinct chunks, each with a line break, and the texts as ids and offsets."""
    data, bounds = get_string_buffers(tokenizer.remove_markup(texts))
    if tokenizer.segments_chinese and chunks.has_frequent_chinese(data[bounds[0] : bounds[-1]]):
        data, bounds = chunks.separate_clauses(data, bounds)
    data, bounds, ids, offsets = chunks.split_chunks(data, bounds, tokenizer.separator_marks)
    buffers = pa.py_buffer(bounds), pa.py_buffer(data)
    return pa.LargeStringArray.from_buffers(len(bounds) - 1, *buffers), ids, offsets


def _classify_chunks(tokenizer: Tokenizer, distinct_chunks: pa.Array) -> np.ndarray:
    """Return each chunk's kind, which selects the fastest applicable splitter."""

    def to_mask(values: pa.Array) -> np.ndarray:
        return values.to_numpy(zero_copy_only=False)

    is_ascii = pc.and_not(
        pc.string_is_ascii(distinct_chunks), pc.match_substring(distinct_chunks, "&")
    )
    kinds = np.where(to_mask(is_ascii), _ASCII, _OTHER)
    if tokenizer.segments_chinese and (other_indices := np.flatnonzero(kinds == _OTHER)).size:
        is_chinese = pc.match_substring_regex(distinct_chunks.take(other_indices), "^[一-龥]+\n$")
        kinds[other_indices[to_mask(is_chinese)]] = _CHINESE
    if tokenizer.kind != "characters":
        kinds[to_mask(pc.ascii_is_alpha(pc.ascii_rtrim(distinct_chunks, "\n")))] = _WORD
    return kinds


def _split_block(tokenizer: Tokenizer, texts: pa.Array) -> TokenBlock:
    distinct_chunks, chunk_ids, chunk_offsets = _find_distinct_chunks(tokenizer, texts)
    kinds = _classify_chunks(tokenizer, distinct_chunks)
    words = tokenizer.normalize_ascii_words(
        pc.ascii_rtrim(distinct_chunks.filter(kinds == _WORD), "\n")
    )
    token_arrays = []
    splitters = {
        _ASCII: tokenizer.split_lines,
        _CHINESE: segment_chinese,
        _OTHER: tokenizer.split_lines,
    }
    for kind, split in splitters.items():
        if (is_selected := kinds == kind).any():
            data, bounds = get_string_buffers(distinct_chunks.filter(is_selected))
            joined = "\0".join(split(data[: bounds[-1]].tobytes().decode()))  # faster than a list
            token_arrays.append(
                pc.split_pattern(pa.array([joined], pa.large_string()), "\0").values
            )
    newline = pa.array(["\n"], pa.large_string())
    encoded = pa.concat_arrays([newline, words, *token_arrays]).dictionary_encode()
    ids = encoded.indices.to_numpy()[1:] - 1
    ends = np.flatnonzero(ids < 0)
    offsets = np.append(np.arange(len(words) + 1), ends - np.arange(len(ends)))
    sorted_indices = np.empty(len(kinds), np.int64)  # of each chunk, once they are sorted by kind
    sorted_indices[kinds.argsort(kind="stable")] = np.arange(len(kinds))
    tokens = ragged.take_rows(ids[ids >= 0], offsets, sorted_indices)
    return TokenBlock(
        encoded.dictionary[1:], *chunks.expand_chunks(chunk_ids, chunk_offsets, *tokens)
    )


def split_blocks(tokenizer: Tokenizer, blocks: Iterable[pa.Array]) -> Iterator[TokenBlock]:
    """Tokenise `blocks` in parallel, and yield the results in order."""
    return map_ordered(
        partial(_split_block, tokenizer), blocks, min(get_thread_count(), MAX_CONCURRENT_BLOCKS)
    )
