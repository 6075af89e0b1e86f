"""Find duplicate and near-duplicate texts. docs/splits.md gives the rule."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..kernels import sketches as kernels
from ..kernels.sketches import SKETCH
from ..utils.cache import compute_fingerprint, get_or_build_entry
from .corpus import Corpus
from .deduplication_boilerplate import NO_BOILERPLATE
from .deduplication_sketching import (
    SKETCH_VERSION,
    get_sketch_directory,
    read_boilerplate,
    read_sketches,
    sketch_without_boilerplate,
)

# A cluster above both limits may be a chain of small edits between unrelated texts.
MAX_CHAIN_FRACTION = 0.05
MAX_CHAIN_TEXTS = 50
_MAX_REPOST_DISTANCE = 16  # of 64 MinHash bits: half of the shingles are shared
# Sketches that include boilerplate share most of their keys, so each needs more comparisons.
_BOILERPLATE_COMPARISONS = 1024


def is_in(values: np.ndarray, test_values: np.ndarray) -> np.ndarray:
    """Compute `np.isin` with Arrow, which is 8 times as fast on millions of digests."""
    return pc.is_in(values, pa.array(test_values)).to_numpy(zero_copy_only=False)


def read_cleaned_digests(store: Path) -> np.ndarray:
    """Return the hash of the cleaned text for each row of `store`."""
    return read_sketches(store)["cleaned"]


def read_unstripped_digests(store: Path) -> np.ndarray:
    """Return cleaned-text hashes that include boilerplate, and so are independent per row."""
    return read_sketches(store, NO_BOILERPLATE)["cleaned"]


def _iterate_sorted_keys(
    sketches: np.ndarray, rows: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield (sorted keys, indices into `rows`) per key column, omitting short texts."""
    indices = np.flatnonzero(sketches["tolerance"][rows])
    long_rows = rows[indices]
    for column in sketches["keys"].T:
        # Sorting key and index packed into one int64 is several times as fast as argsort.
        packed_keys = np.sort(column[long_rows].astype(np.int64) << 32 | indices)
        yield packed_keys >> 32, packed_keys & 0xFFFFFFFF


def _link_clusters(sketches: np.ndarray, rows: np.ndarray, allow_chains: bool) -> np.ndarray:
    """Return for each row the index in `rows` of the first member of its cluster."""
    parents = np.arange(len(rows))
    for keys, order in _iterate_sorted_keys(sketches, rows):
        kernels.link_duplicates(sketches, rows, keys, order, parents, allow_chains)
    return parents


def _is_chain(minhashes: np.ndarray) -> bool:
    """Return whether a cluster is a chain. Reposts lie near the bitwise majority of `minhashes`."""
    bits = np.unpackbits(minhashes.view(np.uint8)).reshape(-1, 64)
    distances = (bits != (bits.mean(0) > 0.5)).sum(1)
    return bool(np.quantile(distances, 0.9) > _MAX_REPOST_DISTANCE)


def _compute_cluster_ids(sketches: np.ndarray, rows: np.ndarray, digests: np.ndarray) -> np.ndarray:
    """Return for each of `rows` the smallest of `digests` in its cluster of near-duplicates."""
    _, first_indices, text_of_row = np.unique(
        sketches["cleaned"][rows], return_index=True, return_inverse=True
    )
    unique_rows = rows[first_indices]
    roots = _link_clusters(sketches, unique_rows, allow_chains=True)
    max_cluster_size = max(MAX_CHAIN_TEXTS, MAX_CHAIN_FRACTION * len(unique_rows))
    chain_roots = [
        root
        for root in np.flatnonzero(np.bincount(roots) > max_cluster_size)
        if _is_chain(sketches["minhash"][unique_rows[roots == root]])
    ]
    chained_indices = np.flatnonzero(np.isin(roots, chain_roots))
    roots[chained_indices] = chained_indices[
        _link_clusters(sketches, unique_rows[chained_indices], allow_chains=False)
    ]
    cluster_ids = np.full(len(unique_rows), 2**64 - 1, np.uint64)
    np.minimum.at(cluster_ids, roots[text_of_row], digests)
    return cluster_ids[roots][text_of_row]


def find_clusters(store: Path, rows: np.ndarray) -> np.ndarray:
    """Return a cluster id for each row, shared with its (near-)duplicates among `rows`.

    It is the cluster's smallest unstripped digest, so it depends on no text outside the cluster.
    """

    def build_entry(directory: Path) -> None:
        clusters = _compute_cluster_ids(
            read_sketches(store), rows, read_unstripped_digests(store)[rows]
        )
        np.save(directory / "clusters.npy", clusters)

    key = compute_fingerprint(get_sketch_directory(store).name, rows)
    return np.load(get_or_build_entry("copies", key, build_entry) / "clusters.npy")


def cluster_texts(texts: pa.Array, digests: np.ndarray) -> np.ndarray:
    """Return `find_clusters` for `texts` in memory, which have these `digests`."""
    sketches, _ = sketch_without_boilerplate(texts)
    sketches["cleaned"] = np.where(sketches["cleaned"] == 0, digests, sketches["cleaned"])
    sketches.flags.writeable = False  # like memory-mapped sketches, so Numba compiles once
    return _compute_cluster_ids(sketches, np.arange(len(texts)), digests)


def find_unique_indices(texts: pa.Array) -> np.ndarray:
    """Return the indices of the `texts` that are not (near-)duplicates of an earlier one."""
    sketches, _ = sketch_without_boilerplate(texts)
    sketches.flags.writeable = False  # like memory-mapped sketches, so Numba compiles once
    unique_rows = np.sort(np.unique(sketches["cleaned"], return_index=True)[1])
    return unique_rows[np.unique(_link_clusters(sketches, unique_rows, allow_chains=False))]


def match_sketches(
    sketches: np.ndarray,
    other_sketches: np.ndarray,
    other_rows: np.ndarray,
    max_comparisons: int = kernels.MAX_COMPARISONS,
    single_edit: bool = False,
) -> np.ndarray:
    """Return whether each of `sketches` has a (near-)duplicate in `other_sketches[other_rows]`."""
    is_match = is_in(sketches["cleaned"], other_sketches["cleaned"][other_rows]).copy()
    if single_edit:
        max_comparisons += _BOILERPLATE_COMPARISONS
    for (keys, rows), (other_keys, indices) in zip(
        _iterate_sorted_keys(sketches, np.arange(len(sketches))),
        _iterate_sorted_keys(other_sketches, other_rows),
        strict=True,
    ):
        candidates = other_sketches, other_keys, other_rows[indices]
        kernels.match_duplicates(
            sketches, keys, rows, *candidates, is_match, max_comparisons, single_edit
        )
    return is_match


def has_near_duplicate(corpus: Corpus, rows: np.ndarray, other_rows: np.ndarray) -> np.ndarray:
    """Return whether each of `rows` is a (near-)duplicate of one of the rows `other_rows`."""
    sketches = read_sketches(corpus.store)
    return match_sketches(sketches[rows], sketches, other_rows)


@dataclass(frozen=True)
class TrainingFingerprints:
    """Hashes of a model's training texts. No plain text is stored."""

    digests: np.ndarray  # from `compute_text_digest`
    sketches: np.ndarray  # empty for a model that was saved by 0.2.0
    # The hashes of the n-grams that `sketches` ignore. Formats 1 and 2 have none.
    boilerplate: np.ndarray = field(default_factory=NO_BOILERPLATE.copy, kw_only=True)

    @classmethod
    def from_corpus(cls, corpus: Corpus, rows: np.ndarray) -> Self:
        sketches = read_sketches(corpus.store)
        first_indices = np.unique(sketches["cleaned"][rows], return_index=True)[1]
        digests = np.unique(corpus.digests[rows])
        return cls(
            digests, sketches[rows[first_indices]], boilerplate=read_boilerplate(corpus.store)
        )

    def __or__(self, other: Self) -> Self:
        """Return the union of both fingerprint sets, for distillation and warm starts."""
        sketches = np.concatenate([self.sketches, other.sketches])
        first_indices = np.unique(sketches["cleaned"], return_index=True)[1]
        digests = np.union1d(self.digests, other.digests)
        boilerplate = np.union1d(self.boilerplate, other.boilerplate)
        return type(self)(digests, sketches[first_indices], boilerplate=boilerplate)

    def _read_variants(self, store: Path) -> list[np.ndarray]:
        """Sketch `store` without any known boilerplate, and then as the saved texts were sketched.

        Saved sketches include boilerplate that only `store` reveals; in format 2, all of it.
        """
        combined = np.union1d(self.boilerplate, read_boilerplate(store))
        boilerplate_by_size = {
            len(subset): subset for subset in (combined, self.boilerplate, NO_BOILERPLATE)
        }
        return [read_sketches(store, boilerplate) for boilerplate in boilerplate_by_size.values()]

    def _match_sketches(self, sketches: np.ndarray, single_edit: bool) -> np.ndarray:
        saved_rows = np.arange(len(self.sketches))
        return match_sketches(sketches, self.sketches, saved_rows, single_edit=single_edit)

    def contains(self, corpus: Corpus, rows: np.ndarray) -> np.ndarray:
        """Return whether each row is a duplicate or near-duplicate of a training text."""
        stripped, *variants = (sketches[rows] for sketches in self._read_variants(corpus.store))
        is_seen = self._match_sketches(stripped, single_edit=False)
        for sketches in variants:
            has_boilerplate = sketches["cleaned"] != stripped["cleaned"]
            is_seen[has_boilerplate] |= self._match_sketches(
                sketches[has_boilerplate], single_edit=True
            )
        return is_seen | self.contains_duplicate(corpus, rows)

    def contains_duplicate(self, corpus: Corpus, rows: np.ndarray) -> np.ndarray:
        """Return whether each row is an exact duplicate of a training text."""
        is_duplicate = is_in(corpus.digests[rows], self.digests)
        for sketches in self._read_variants(corpus.store):
            is_duplicate = is_duplicate | is_in(
                sketches["cleaned"][rows], self.sketches["cleaned"].copy()
            )
        return is_duplicate

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays to save. For a short text, only the cleaned digest is stored."""
        is_long = self.sketches["tolerance"] > 0
        return {
            "digests": self.digests,
            "boilerplate": self.boilerplate,
            f"short_v{SKETCH_VERSION}": self.sketches["cleaned"][~is_long],
            f"sketches_v{SKETCH_VERSION}": self.sketches[is_long].view(np.uint8),
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        cleaned = arrays.get(f"short_v{SKETCH_VERSION}", np.empty(0, np.uint64))
        short_sketches = np.zeros(len(cleaned), SKETCH)
        short_sketches["cleaned"] = cleaned
        long_sketches = arrays.get(f"sketches_v{SKETCH_VERSION}", np.empty(0, np.uint8)).view(
            SKETCH
        )
        boilerplate = arrays.get("boilerplate", NO_BOILERPLATE)
        return cls(
            arrays["digests"],
            np.concatenate([short_sketches, long_sketches]),
            boilerplate=boilerplate,
        )
