"""Intern the whitespace-separated chunks of many texts, so that each is tokenised once."""

import string

import numpy as np

from .arrays import allocate_empty, allocate_zeros
from .runtime import kernel

SPACE = 32  # this byte and all below it (control characters) separate chunks
NEWLINE = 10
_AMPERSAND = ord("&")
_IS_LETTER = np.isin(np.arange(256), list(string.ascii_letters.encode()))
# No tokenizer rule spans the boundary between a common Chinese character and one of these.
CLAUSE_MARKS = '，。！？、；：“”…～~,!?.:"0123456789'
_HAN, _MARK = 1, 2
_CHARACTER_CLASSES = np.zeros(1 << 16, np.uint8)
_CHARACTER_CLASSES[ord("一") : ord("龥") + 1] = _HAN
_CHARACTER_CLASSES[list(map(ord, CLAUSE_MARKS))] = _MARK


def has_frequent_chinese(data: np.ndarray) -> bool:
    """Estimate from a sample of `data` whether `separate_clauses` speeds up tokenising."""
    sample = data[::101]
    lead_byte_count = int(np.count_nonzero((sample >= 0xE4) & (sample <= 0xE9)))
    return 50 * lead_byte_count > len(sample)


@kernel
def separate_clauses(data: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Put spaces around Chinese clauses, which then become chunks. Return the bytes and bounds."""
    spaced = allocate_empty(2 * (bounds[-1] - bounds[0]), np.uint8)
    spaced_bounds = allocate_zeros(len(bounds), np.int64)
    size = 0
    for doc in range(len(bounds) - 1):
        previous_class = 0
        in_entity = False  # possibly inside an HTML entity
        for index in range(bounds[doc], bounds[doc + 1]):
            byte = data[index]
            if byte >> 6 != 2:  # a character starts here
                code = np.int64(byte) if byte < 0x80 else 0
                if byte >> 4 == 0xE:
                    code = (
                        (byte & 0xF) << 12 | (data[index + 1] & 0x3F) << 6 | data[index + 2] & 0x3F
                    )
                if previous_class + _CHARACTER_CLASSES[code] == _HAN + _MARK and not in_entity:
                    spaced[size] = SPACE
                    size += 1
                previous_class = _CHARACTER_CLASSES[code]
                in_entity = byte == _AMPERSAND or (in_entity and byte > SPACE)
            spaced[size] = byte
            size += 1
        spaced_bounds[doc + 1] = size
    return spaced[:size], spaced_bounds


@kernel
def _grow_table(table: np.ndarray) -> np.ndarray:
    new_table = allocate_zeros(2 * len(table), np.uint64)
    mask = np.uint64(2 * len(table) - 1)
    for entry in table:
        if entry:
            slot = (entry >> np.uint64(32)) & mask
            while new_table[slot]:
                slot = (slot + np.uint64(1)) & mask
            new_table[slot] = entry
    return new_table


@kernel
def _intern_chunks(
    data: np.ndarray,
    bounds: np.ndarray,
    is_mark: np.ndarray,
    table: np.ndarray,
    ids: np.ndarray,
    offsets: np.ndarray,
    lines: np.ndarray,
    line_starts: np.ndarray,
    doc: int,
    index: int,
    chunk_count: int,
    unique_count: int,
) -> tuple[int, int, int, int]:
    """Intern from `index` until the texts end or `table` is half full; return the cursor."""
    mask = np.uint64(len(table) - 1)
    one, shift = np.uint64(1), np.uint64(32)
    while doc < len(bounds) - 1:
        end = bounds[doc + 1]
        while index < end:
            if data[np.uint64(index)] <= SPACE:
                index += 1
                continue
            if 2 * unique_count > len(table):
                return doc, index, chunk_count, unique_count
            start = index
            hash_value = np.uint64(0)
            is_leading_mark = (
                index + 1 < end
                and is_mark[data[np.uint64(index)]]
                and _IS_LETTER[data[np.uint64(index + 1)]]
            )
            while index < end and data[np.uint64(index)] > SPACE:
                byte = data[np.uint64(index)]
                hash_value = (hash_value + byte) * np.uint64(0x9E3779B97F4A7C15)
                index += 1
                if is_leading_mark or (
                    index < end and is_mark[data[np.uint64(index)]] and _IS_LETTER[byte]
                ):
                    break
            hash_value = (hash_value ^ (hash_value >> shift)) * np.uint64(
                0x9E3779B97F4A7C15
            ) >> shift
            slot = hash_value & mask
            size = index - start
            while True:
                entry = table[slot]  # high bits: the hash; low bits: 1 + the chunk id
                if not entry:
                    chunk_id = unique_count
                    line = line_starts[unique_count]
                    for i in range(size):
                        lines[line + i] = data[start + i]
                    lines[line + size] = NEWLINE
                    unique_count += 1
                    line_starts[unique_count] = line + size + 1
                    table[slot] = (hash_value << shift) | np.uint64(unique_count)
                    break
                if entry >> shift == hash_value:
                    chunk_id = int(np.int64(entry & np.uint64(0xFFFFFFFF))) - 1
                    line = line_starts[np.uint64(chunk_id)]
                    match_length = 0
                    while (
                        match_length < size
                        and lines[np.uint64(line + match_length)]
                        == data[np.uint64(start + match_length)]
                    ):
                        match_length += 1
                    if match_length == size and lines[np.uint64(line + size)] == NEWLINE:
                        break
                slot = (slot + one) & mask
            ids[np.uint64(chunk_count)] = chunk_id
            chunk_count += 1
        doc += 1
        offsets[doc] = chunk_count
    return doc, index, chunk_count, unique_count


def split_chunks(data: np.ndarray, bounds: np.ndarray, marks: bytes) -> tuple[np.ndarray, ...]:
    """Split the UTF-8 texts `data[bounds[i]:bounds[i + 1]]`.

    A chunk also ends between a letter and one of the `marks`, and after a leading mark that a
    letter follows, which greatly reduces the number of unique chunks.

    Returns the unique chunks, each newline-terminated, as bytes and offsets; then each
    text's chunk ids, as values and offsets.
    """
    doc_count, size = len(bounds) - 1, int(bounds[-1] - bounds[0])
    # Allocate for the worst case; pages that are never written use no memory.
    ids, offsets = np.empty(size, np.int32), np.zeros(doc_count + 1, np.int64)
    lines, line_starts = np.empty(2 * size, np.uint8), np.zeros(size + 1, np.int64)
    table = np.zeros(1 << 12, np.uint64)
    is_mark = np.zeros(256, bool)
    is_mark[list(marks)] = True
    cursor = 0, int(bounds[0]), 0, 0
    outputs = ids, offsets, lines, line_starts
    while (cursor := _intern_chunks(data, bounds, is_mark, table, *outputs, *cursor))[
        0
    ] < doc_count:
        table = _grow_table(table)
    _, _, chunk_count, unique_count = cursor
    return (
        lines[: line_starts[unique_count]],
        line_starts[: unique_count + 1],
        ids[:chunk_count],
        offsets,
    )


@kernel
def expand_chunks(
    chunk_ids: np.ndarray, chunk_offsets: np.ndarray, tokens: np.ndarray, token_offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Replace chunk `i` by `tokens[token_offsets[i]:token_offsets[i + 1]]` in every text."""
    size = 0
    for chunk in chunk_ids:
        size += token_offsets[np.uint32(chunk + 1)] - token_offsets[np.uint32(chunk)]
    ids = allocate_empty(size, np.int32)
    offsets = allocate_zeros(len(chunk_offsets), np.int64)
    index = 0
    for doc in range(len(chunk_offsets) - 1):
        for chunk in chunk_ids[chunk_offsets[doc] : chunk_offsets[doc + 1]]:
            i, stop = token_offsets[np.uint32(chunk)], token_offsets[np.uint32(chunk + 1)]
            while i < stop:
                ids[np.uint64(index)] = tokens[np.uint64(i)]
                index += 1
                i += 1
        offsets[doc + 1] = index
    return ids, offsets
