"""Reduce each text to a few hashes, and find near-duplicates from those hashes alone.

A text is a set of shingles: pairs of neighbouring words, or short runs of unspaced characters.
Texts are compared only if they share a key, which keeps the work linear in their number.
"""

import numpy as np

from .arrays import allocate_empty
from .runtime import inlined, kernel

# Character classes. The last three are tokens by themselves.
SEPARATOR, INVISIBLE, LETTER, SYMBOL, IDEOGRAPH, UNSPACED_LETTER = range(6)
WORD = 6  # lengths are counted in sixths of a word
_TOKEN_LENGTHS = np.array([0, 0, WORD, WORD, 4, 1])  # of a token of each class

MIN_WORDS = 10  # in a shorter text, one changed word makes a different text
MIN_WORDS_FOR_TWO_EDITS = 14  # words
_CLOSE_DISTANCE = 10  # of 64 MinHash bits: about 70% of the shingles are shared
_LOOSE_DISTANCE = 21  # rules out most texts whose parity bits agree by chance
_SINGLE_EDIT_DISTANCE = 4  # of the parity bits
BANDS = 6
MAX_COMPARISONS = 32  # per text, among the texts with the same key

SKETCH = np.dtype(
    [
        ("cleaned", np.uint64),  # a hash of the letters, digits and symbols; 0 without any
        ("parity", np.uint64),  # each shingle flips one bit, so a few edits flip a few bits
        ("minhash", np.uint64),  # one bit from each of 64 MinHash values (Li & König 2010)
        ("keys", np.uint32, 2 + BANDS),  # the start, the end, and bands of 3 MinHash values
        ("tolerance", np.uint8),  # how many parity bits may differ; 0 for a short text
    ]
)

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@inlined
def _mix_hash(state: np.uint64, value: np.uint64) -> np.uint64:
    state = (state ^ np.uint64(value)) * _HASH_MULTIPLIER
    return (state ^ (state >> np.uint64(29))) * _HASH_MULTIPLIER + np.uint64(1)


@inlined
def _read_tokens(
    text: np.ndarray,
    character_classes: np.ndarray,
    tokens: np.ndarray,
    lengths: np.ndarray,
    ends: np.ndarray,
) -> tuple[int, np.uint64]:
    """Fill in each token's hash, length and end offset. Return their count and the cleaned hash."""
    count = index = 0
    content_hash = word = np.uint64(0)
    while index < len(text):
        character_start = index
        code = np.uint64(text[np.uint64(index)])
        index += 1
        if code >= 0xC0:  # UTF-8
            continuation_bytes = 1 + (code >= 0xE0) + (code >= 0xF0)
            code &= np.uint64(0x3F >> continuation_bytes)
            for _ in range(continuation_bytes):
                code = (code << np.uint64(6)) | np.uint64(text[index] & 0x3F)
                index += 1
        character_class = character_classes[code]
        if character_class >= LETTER:
            content_hash = (
                content_hash ^ (content_hash >> np.uint64(32)) ^ code
            ) * _HASH_MULTIPLIER
        if character_class == LETTER:
            word = (word + code) * _HASH_MULTIPLIER
        elif character_class != INVISIBLE:
            if word:
                tokens[count] = word
                lengths[count] = WORD
                ends[count] = character_start
                count += 1
                word = np.uint64(0)
            if character_class != SEPARATOR:
                tokens[count] = code * _HASH_MULTIPLIER
                lengths[count] = _TOKEN_LENGTHS[character_class]
                ends[count] = index
                count += 1
    if word:
        tokens[count] = word
        lengths[count] = WORD
        ends[count] = index
        count += 1
    return count, content_hash


@inlined
def _hash_run(
    tokens: np.ndarray, lengths: np.ndarray, index: int, step: int, length: int
) -> np.uint64:
    """Hash tokens from `index` in direction `step`, up to `length` or the text's boundary."""
    state = np.uint64(0)
    while length > 0 and 0 <= index < len(tokens):
        state = _mix_hash(state, tokens[index])
        length -= lengths[index]
        index += step
    return state


@kernel
def compute_sketches(
    data: np.ndarray,
    bounds: np.ndarray,
    character_classes: np.ndarray,
    sketches: np.ndarray,
    max_length: int,
) -> None:
    """Fill the zeroed `sketches` for the lower-case UTF-8 texts `data[bounds[i]:bounds[i + 1]]`."""
    tokens = allocate_empty(max_length, np.uint64)
    lengths = allocate_empty(max_length, np.uint8)
    ends = allocate_empty(max_length, np.int32)
    minima = allocate_empty(64, np.uint32)
    multipliers = allocate_empty(64, np.uint32)
    for lane in range(64):
        multipliers[lane] = (_mix_hash(_HASH_MULTIPLIER, lane) >> np.uint64(32)) | np.uint64(1)
    shift = np.uint64(32)
    # Each literal would trigger a separate compilation of `_hash_run`.
    start, forwards, backwards, shingle_length = (
        np.int64(0),
        np.int64(1),
        np.int64(-1),
        np.int64(WORD + 1),
    )

    for row in range(len(sketches)):
        out = sketches[row]
        encoded = data[bounds[row] : bounds[row + 1]]
        count, content_hash = _read_tokens(encoded, character_classes, tokens, lengths, ends)
        out.cleaned = content_hash
        length = 0
        for index in range(count):
            length += lengths[index]
        if length < MIN_WORDS * WORD:
            continue

        text = tokens[:count]
        parity = np.uint64(0)
        for lane in range(64):
            minima[lane] = 0xFFFFFFFF
        for index in range(count):
            shingle = _hash_run(text, lengths, index, forwards, shingle_length)
            parity ^= np.uint64(1) << (shingle >> np.uint64(58))
            value = np.uint32(shingle >> np.uint64(20))
            for lane in range(64):
                minima[lane] = min(minima[lane], np.uint32(value * multipliers[lane]))
        out.parity = parity
        for lane in range(64):
            out.minhash |= (
                _mix_hash(_HASH_MULTIPLIER, minima[lane]) >> np.uint64(63)
            ) << np.uint64(lane)

        # One edit leaves one half intact. Rounding down lets texts of unequal length match.
        affix_length = np.int64(4 * WORD)
        while 4 * affix_length <= length:
            affix_length *= 2
        out.keys[0] = _hash_run(text, lengths, start, forwards, affix_length) >> shift
        out.keys[1] = _hash_run(text, lengths, count - 1, backwards, affix_length) >> shift
        for band in range(BANDS):
            key = _HASH_MULTIPLIER
            for lane in range(3 * band, 3 * band + 3):
                key = _mix_hash(key, minima[lane])
            out.keys[2 + band] = key >> shift

        # A changed word removes two shingles and adds two, or three if it is unspaced.
        single_edit_bits = 4 if length > 5 * count else 6
        out.tolerance = 8 if length >= MIN_WORDS_FOR_TWO_EDITS * WORD else single_edit_bits


@kernel
def tokenize_texts(
    data: np.ndarray,
    bounds: np.ndarray,
    character_classes: np.ndarray,
    tokens: np.ndarray,
    lengths: np.ndarray,
    ends: np.ndarray,
    offsets: np.ndarray,
) -> None:
    """Fill in the tokens of text `i` at `offsets[i]:offsets[i + 1]`. `ends` index its own bytes."""
    for row in range(len(bounds) - 1):
        start = offsets[row]
        encoded = data[bounds[row] : bounds[row + 1]]
        count, _ = _read_tokens(
            encoded, character_classes, tokens[start:], lengths[start:], ends[start:]
        )
        offsets[row + 1] = start + count


@kernel
def hash_ngrams(
    tokens: np.ndarray,
    lengths: np.ndarray,
    offsets: np.ndarray,
    min_length: int,
    hashes: np.ndarray,
    stops: np.ndarray,
) -> None:
    """Hash the shortest n-gram of `min_length` from each token, and fill in its stop index.

    An n-gram that is truncated by the end of its text gets the hash 0 and covers no token.
    """
    for row in range(len(offsets) - 1):
        for start in range(offsets[row], offsets[row + 1]):
            state, length, stop = np.uint64(0), 0, start
            while length < min_length and stop < offsets[row + 1]:
                state = _mix_hash(state, tokens[stop])
                length += lengths[stop]
                stop += 1
            hashes[start] = state if length >= min_length else np.uint64(0)
            stops[start] = stop if length >= min_length else start


@inlined
def _compute_hamming_distance(first: np.uint64, second: np.uint64) -> int:
    bits = first ^ second
    count = 0
    while bits:
        bits &= bits - np.uint64(1)
        count += 1
    return count


@inlined
def _is_near_duplicate(first: np.record, second: np.record) -> bool:
    distance = _compute_hamming_distance(first.minhash, second.minhash)
    is_within_tolerance = _compute_hamming_distance(first.parity, second.parity) <= min(
        first.tolerance, second.tolerance
    )
    return distance <= (_LOOSE_DISTANCE if is_within_tolerance else _CLOSE_DISTANCE)


@inlined
def _find_root(parents: np.ndarray, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@kernel
def link_duplicates(
    sketches: np.ndarray,
    rows: np.ndarray,
    keys: np.ndarray,
    order: np.ndarray,
    parents: np.ndarray,
    transitive: bool,
) -> None:
    """Join near-duplicates among `sketches[rows]` in the union-find forest `parents`.

    `keys` is sorted, and `order` holds their indices in `rows`. Without `transitive`, two
    clusters merge only if their first texts are near-duplicates as well.
    """
    for index in range(1, len(keys)):
        for previous in range(index - 1, max(index - MAX_COMPARISONS, 0) - 1, -1):
            if keys[previous] != keys[index]:
                break
            if _is_near_duplicate(sketches[rows[order[index]]], sketches[rows[order[previous]]]):
                first = _find_root(parents, order[index])
                second = _find_root(parents, order[previous])
                if transitive or _is_near_duplicate(sketches[rows[first]], sketches[rows[second]]):
                    parents[max(first, second)] = min(first, second)
    for node in range(len(parents)):  # parents come first, so this points each node at its root
        parents[node] = parents[parents[node]]


@kernel
def match_duplicates(
    sketches: np.ndarray,
    keys: np.ndarray,
    rows: np.ndarray,
    others: np.ndarray,
    other_keys: np.ndarray,
    other_rows: np.ndarray,
    is_match: np.ndarray,
    max_comparisons: int,
    single_edit: bool,
) -> None:
    """Set `is_match[row]` where `others` has a near-duplicate with the same key. Keys are sorted.

    With `single_edit`, a high fraction of common shingles is not enough.
    """
    start = 0
    for index in range(len(keys)):
        while start < len(other_keys) and other_keys[start] < keys[index]:
            start += 1
        for other in range(start, min(start + max_comparisons, len(other_keys))):
            if is_match[rows[index]] or other_keys[other] != keys[index]:
                break
            first, second = sketches[rows[index]], others[other_rows[other]]
            if (
                not single_edit
                or _compute_hamming_distance(first.parity, second.parity) <= _SINGLE_EDIT_DISTANCE
            ):
                is_match[rows[index]] = _is_near_duplicate(first, second)
