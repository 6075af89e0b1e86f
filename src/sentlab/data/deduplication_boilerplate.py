"""Detect and remove boilerplate: passages that many otherwise different texts share.

Boilerplate is stored as the sorted hashes of its n-grams. Only buckets of similar texts with an
equal sketch key are searched for it, so a corpus without any is not read a second time.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..kernels import sketches as kernels
from ..kernels.sketches import WORD
from .deduplication_cleaning import clean_texts, get_character_kinds

NO_BOILERPLATE = np.empty(0, np.uint64)

MIN_TEXT_COUNT = 12
MIN_TEXT_FRACTION = 1e-4  # rarer boilerplate does not justify another pass over a large corpus
_SAMPLE_SIZE = 48
_MAX_MEAN_DISTANCE = 27  # of 64 MinHash bits; unrelated texts differ in 32

# In the length units of the kernel. Saved models depend on the first two.
_NGRAM_LENGTH = 4 * WORD
_MIN_BOILERPLATE_LENGTH = 8 * WORD
_MIN_BODY_LENGTH = 4 * WORD  # texts that differ by less are edits of one text
_SHINGLE_LENGTH = WORD + 1


class _Ngrams(NamedTuple):
    """The n-gram that starts at each token."""

    hashes: np.ndarray
    stops: np.ndarray

    def compute_coverage(self, is_selected: np.ndarray) -> np.ndarray:
        """Return a mask of the tokens that a selected n-gram covers."""
        return np.maximum.accumulate(self.stops * is_selected) > np.arange(len(self.stops))


class HashedTokens:
    """The concatenated tokens of cleaned texts."""

    def __init__(self, data: np.ndarray, bounds: np.ndarray) -> None:
        hashes = np.empty(len(data), np.uint64)
        lengths = np.empty(len(data), np.uint8)
        ends = np.empty(len(data), np.int32)
        self.offsets = np.zeros(len(bounds), np.int64)
        kernels.tokenize_texts(
            data, bounds, get_character_kinds(), hashes, lengths, ends, self.offsets
        )
        token_count = self.offsets[-1]
        self.hashes = hashes[:token_count]
        self.lengths = lengths[:token_count]
        self.ends = ends[:token_count]
        self.text_count = len(bounds) - 1
        self.text_indices = np.repeat(np.arange(self.text_count), np.diff(self.offsets))

    def hash_ngrams(self, min_length: int) -> _Ngrams:
        ngrams = _Ngrams(np.empty_like(self.hashes), np.empty(len(self.hashes), np.int64))
        kernels.hash_ngrams(self.hashes, self.lengths, self.offsets, min_length, *ngrams)
        return ngrams

    def sum_lengths(self, mask: np.ndarray) -> np.ndarray:
        """Return the total length of each text's tokens in `mask`."""
        return np.bincount(self.text_indices[mask], self.lengths[mask], self.text_count)

    def measure_longest_spans(self, mask: np.ndarray) -> np.ndarray:
        """Return the length of each text's longest span of consecutive tokens in `mask`."""
        span_ids = np.cumsum(~mask) + self.text_indices
        span_lengths = np.bincount(span_ids, self.lengths * mask)
        max_lengths = np.zeros(self.text_count)
        np.maximum.at(max_lengths, self.text_indices, span_lengths[span_ids])
        return max_lengths

    def compute_frequencies(self, ngrams: _Ngrams, text_mask: np.ndarray) -> np.ndarray:
        """Return for each n-gram the fraction of the texts in `text_mask` that contain it."""
        hashes, ngram_ids = np.unique(ngrams.hashes, return_inverse=True)
        occurrence_matrix = np.zeros((len(hashes), self.text_count), bool)
        occurrence_matrix[ngram_ids, self.text_indices] = True
        return occurrence_matrix[:, text_mask].mean(1)[ngram_ids]


def remove_boilerplate(data: np.ndarray, bounds: np.ndarray, boilerplate: np.ndarray) -> np.ndarray:
    """Overwrite `boilerplate` with spaces in a copy of the cleaned texts `data`.

    A text is unchanged if its match is below `_MIN_BOILERPLATE_LENGTH` or covers all its tokens.
    """
    if not len(boilerplate):
        return data
    tokens = HashedTokens(data, bounds)
    ngrams = tokens.hash_ngrams(_NGRAM_LENGTH)
    is_listed = pc.is_in(ngrams.hashes, pa.array(boilerplate)).to_numpy(zero_copy_only=False)
    is_covered = ngrams.compute_coverage(is_listed)
    has_boilerplate = tokens.sum_lengths(is_covered) >= _MIN_BOILERPLATE_LENGTH
    has_body = tokens.sum_lengths(~is_covered) > 0
    removed_tokens = np.flatnonzero(is_covered & (has_boilerplate & has_body)[tokens.text_indices])

    # A token's bytes start where the previous token of its text ends.
    text_indices = tokens.text_indices[removed_tokens]
    starts = np.where(
        removed_tokens == tokens.offsets[text_indices], 0, tokens.ends[removed_tokens - 1]
    )
    mask_deltas = np.zeros(len(data) + 1, np.int8)
    mask_deltas[bounds[text_indices] + starts] += 1
    mask_deltas[bounds[text_indices] + tokens.ends[removed_tokens]] -= 1
    stripped = np.where(mask_deltas[:-1].cumsum(dtype=np.int8), np.uint8(ord(" ")), data)
    stripped.flags.writeable = data.flags.writeable  # so that the kernels are compiled once
    return stripped


def _extract_boilerplate(tokens: HashedTokens) -> np.ndarray | None:
    """Return the boilerplate of one bucket's sample, or None if its texts are reposts of one."""
    shingles = tokens.hash_ngrams(_SHINGLE_LENGTH)
    is_common = tokens.compute_frequencies(shingles, np.ones(tokens.text_count, bool)) > 1 / 3
    # Scattered edits leave short spans, however many there are.
    is_original = (
        tokens.measure_longest_spans(~shingles.compute_coverage(is_common)) >= _MIN_BODY_LENGTH
    )
    if is_original.mean() < 1 / 4:
        return None
    is_shared = shingles.compute_coverage(tokens.compute_frequencies(shingles, is_original) > 1 / 2)
    if np.median(tokens.measure_longest_spans(~is_shared)) < _MIN_BODY_LENGTH:
        return None
    ngrams = tokens.hash_ngrams(_NGRAM_LENGTH)
    is_boilerplate = (tokens.compute_frequencies(ngrams, is_original) > 1 / 2) & (ngrams.hashes > 0)
    if (
        np.median(tokens.sum_lengths(ngrams.compute_coverage(is_boilerplate)))
        < _MIN_BOILERPLATE_LENGTH
    ):
        return NO_BOILERPLATE
    return np.unique(ngrams.hashes[is_boilerplate])


def _find_buckets(sketches: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    """Return large groups of distinct texts with an equal key, the largest first.

    Each is sorted by cleaned digest, so its first rows are a sample that ignores the row order.
    """
    rows = rows[sketches["tolerance"][rows] > 0]
    rows = rows[np.unique(sketches["cleaned"][rows], return_index=True)[1]]
    min_size = max(MIN_TEXT_COUNT, MIN_TEXT_FRACTION * len(rows))
    buckets = []
    for column in sketches["keys"].T:
        packed_keys = np.sort(column[rows].astype(np.int64) << 32 | np.arange(len(rows)))
        bounds = np.flatnonzero(np.diff(packed_keys >> 32, prepend=2**32, append=2**32))
        for index in np.flatnonzero(np.diff(bounds) >= min_size):
            buckets.append(rows[packed_keys[bounds[index] : bounds[index + 1]] & 0xFFFFFFFF])
    return sorted(buckets, key=len, reverse=True)


def extend_boilerplate(
    boilerplate: np.ndarray,
    sketches: np.ndarray,
    rows: np.ndarray,
    get_texts: Callable[[np.ndarray], pa.Array],
) -> np.ndarray:
    """Add the boilerplate that remains in `sketches[rows]`, which already ignore `boilerplate`."""
    is_resolved = np.zeros(len(sketches), bool)
    for bucket in _find_buckets(sketches, rows):
        sample = bucket[:_SAMPLE_SIZE]
        minhashes = sketches["minhash"][sample]
        mean_distance = np.bitwise_count(minhashes[1:] ^ minhashes[:-1]).mean()
        if mean_distance > _MAX_MEAN_DISTANCE or is_resolved[bucket].mean() > 1 / 2:
            continue
        data, bounds = clean_texts(get_texts(sample))
        ngrams = _extract_boilerplate(
            HashedTokens(remove_boilerplate(data, bounds, boilerplate), bounds)
        )
        if ngrams is None or len(ngrams):
            is_resolved[bucket] = True
        if ngrams is not None:
            boilerplate = np.union1d(boilerplate, ngrams)
    return boilerplate
