"""Truncated fingerprints of a packed model's training texts."""

from dataclasses import dataclass

import numpy as np

from ...data.corpus import Corpus
from ...data.deduplication import (
    TrainingFingerprints,
    is_in,
    match_sketches,
    read_unstripped_digests,
)
from ...data.deduplication_sketching import SKETCH_VERSION
from ...errors import SentlabError
from ...kernels.sketches import MAX_COMPARISONS, SKETCH

MAX_UNTRUNCATED_BYTES = 250_000  # up to this size, the fingerprints are packed unchanged
# Keep 40 of a hash's 64 bits. With 100,000 training texts, 2 new texts in 10 million collide.
DROPPED_BITS = np.uint64(24)
_KEY_BITS = 16  # of 32; keys only select candidates, which the MinHash bits then verify
# More parity bits are set only in a long text, whose small edits the MinHash bits reveal.
_MAX_PARITY_COUNT = 24
_NO_PARITY = np.uint64(2**64 - 1)
_NO_HASHES = np.empty(0, np.uint64)
_FIELD_ARRAYS = {name: f"truncated_{name}_v{SKETCH_VERSION}" for name in SKETCH.names or ()}


def _truncate_sketches(sketches: np.ndarray) -> np.ndarray:
    truncated = sketches.copy()
    truncated["cleaned"] >>= DROPPED_BITS
    truncated["keys"] &= 2**_KEY_BITS - 1
    return truncated


def _merge_sketches(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    sketches = np.concatenate([first, second])
    return sketches[np.unique(sketches["cleaned"], return_index=True)[1]]


@dataclass(frozen=True)
class TruncatedFingerprints(TrainingFingerprints):
    """Training fingerprints, some of which are truncated."""

    truncated: np.ndarray  # from `_truncate_sketches`
    duplicate_prefixes: np.ndarray  # hash prefixes of short texts, and of all texts in format 1
    prefixes: np.ndarray  # hash prefixes of texts whose sketches were discarded in format 2

    @classmethod
    def from_fingerprints(cls, fingerprints: TrainingFingerprints) -> TruncatedFingerprints:
        if isinstance(fingerprints, TruncatedFingerprints):
            return fingerprints
        no_truncated = fingerprints.sketches[:0], _NO_HASHES, _NO_HASHES
        return cls(
            fingerprints.digests,
            fingerprints.sketches,
            *no_truncated,
            boilerplate=fingerprints.boilerplate,
        )

    def __or__(self, other: TrainingFingerprints) -> TruncatedFingerprints:
        other = self.from_fingerprints(other)
        return TruncatedFingerprints(
            np.union1d(self.digests, other.digests),
            _merge_sketches(self.sketches, other.sketches),
            _merge_sketches(self.truncated, other.truncated),
            np.union1d(self.duplicate_prefixes, other.duplicate_prefixes),
            np.union1d(self.prefixes, other.prefixes),
            boilerplate=np.union1d(self.boilerplate, other.boilerplate),
        )

    __ror__ = __or__

    def _match_sketches(self, sketches: np.ndarray, single_edit: bool) -> np.ndarray:
        count = len(self.truncated)
        max_comparisons = MAX_COMPARISONS + 2 * count // 2**_KEY_BITS  # unrelated keys collide too
        return super()._match_sketches(sketches, single_edit) | match_sketches(
            _truncate_sketches(sketches),
            self.truncated,
            np.arange(count),
            max_comparisons,
            single_edit,
        )

    def _check_prefixes(self, corpus: Corpus) -> None:
        """Raise unless `corpus` supplies the discarded sketch of every text in `prefixes`."""
        if not len(self.prefixes):
            return
        hashes = np.append(read_unstripped_digests(corpus.store), corpus.digests)
        if missing_count := np.count_nonzero(~is_in(self.prefixes, hashes >> DROPPED_BITS)):
            raise SentlabError(
                f"Cannot check {corpus.name} for near-copies of {missing_count:,} of the model's "
                "training texts, so its score could be inflated. sentlab 0.3.0 discarded their "
                "fingerprints when it saved this model, its teacher or its starting model. Use "
                "the original run directory, or pack it again: sentlab export RUN --pack FILE"
            )

    def contains(self, corpus: Corpus, rows: np.ndarray) -> np.ndarray:
        """Also match near-duplicates of the training texts that occur in `corpus` itself."""
        self._check_prefixes(corpus)
        duplicates = np.flatnonzero(self.contains_duplicate(corpus, np.arange(len(corpus.digests))))
        sketches = self._read_variants(corpus.store)[0]
        return super().contains(corpus, rows) | match_sketches(sketches[rows], sketches, duplicates)

    def contains_duplicate(self, corpus: Corpus, rows: np.ndarray) -> np.ndarray:
        prefixes = np.concatenate(
            [self.truncated["cleaned"], self.duplicate_prefixes, self.prefixes]
        )
        is_duplicate = is_in(corpus.digests[rows] >> DROPPED_BITS, prefixes)
        for sketches in self._read_variants(corpus.store):
            is_duplicate = is_duplicate | is_in(sketches["cleaned"][rows] >> DROPPED_BITS, prefixes)
        return is_duplicate | super().contains_duplicate(corpus, rows)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Store each field of `truncated` as its own array, which compresses better."""
        fields = {key: self.truncated[name].copy() for name, key in _FIELD_ARRAYS.items()}
        prefixes = {"copy_prefixes": self.duplicate_prefixes, "prefixes": self.prefixes}
        return super().to_arrays() | fields | prefixes


def restore_fingerprints(arrays: dict[str, np.ndarray]) -> TrainingFingerprints:
    """Invert `to_arrays` of either class."""
    fingerprints = TrainingFingerprints.from_arrays(arrays)
    if "prefixes" in arrays:
        truncated = np.zeros(len(arrays.get(_FIELD_ARRAYS["cleaned"], ())), SKETCH)
        for name, key in _FIELD_ARRAYS.items():
            truncated[name] = arrays.get(key, 0)
        hashes = truncated, arrays.get("copy_prefixes", _NO_HASHES), arrays["prefixes"]
    elif len(fingerprints.sketches):
        return fingerprints
    else:  # format 1 has only digests; as prefixes, they survive in a packed student of the model
        hashes = fingerprints.sketches, fingerprints.digests >> DROPPED_BITS, _NO_HASHES
    return TruncatedFingerprints(
        fingerprints.digests, fingerprints.sketches, *hashes, boilerplate=fingerprints.boilerplate
    )


def compact_fingerprint_arrays(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the arrays to pack in place of those from `to_arrays`."""
    if sum(array.nbytes for array in arrays.values()) <= MAX_UNTRUNCATED_BYTES:
        return arrays
    fingerprints = TruncatedFingerprints.from_fingerprints(restore_fingerprints(arrays))
    sketches = _truncate_sketches(fingerprints.sketches)
    sketches["parity"][np.bitwise_count(sketches["parity"]) > _MAX_PARITY_COUNT] = _NO_PARITY
    is_long = sketches["tolerance"] > 0
    return TruncatedFingerprints(
        _NO_HASHES,
        sketches[:0],
        _merge_sketches(fingerprints.truncated, sketches[is_long]),
        np.union1d(fingerprints.duplicate_prefixes, sketches["cleaned"][~is_long]),
        fingerprints.prefixes,
        boilerplate=fingerprints.boilerplate,
    ).to_arrays()
