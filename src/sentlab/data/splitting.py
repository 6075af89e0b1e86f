"""Draw stratified splits that keep duplicates, near-duplicates and groups together."""

import logging
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from ..errors import SentlabError
from .corpus import Corpus
from .deduplication import find_clusters, read_cleaned_digests
from .store import read_store

log = logging.getLogger(__name__)

# A unit above both limits, within its class, would dominate a test split. It goes to the last part.
_OVERSIZED_FRACTION = 0.2
_OVERSIZED_ROWS = 20


def _join_groups(clusters: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Merge clusters and groups that share a row. Each id is its smallest group's hash."""
    has_group = groups != 0
    if not has_group.any():
        return clusters
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    group_ids, group_nodes = np.unique(groups[has_group], return_inverse=True)
    cluster_ids, cluster_nodes = np.unique(clusters, return_inverse=True)
    cluster_nodes += len(group_ids)
    node_ids = np.concatenate([group_ids, cluster_ids])
    edges = (group_nodes, cluster_nodes[has_group])
    graph = coo_array((np.ones(len(group_nodes)), edges), (len(node_ids), len(node_ids)))
    _, components = connected_components(graph, directed=False)
    _, first_nodes = np.unique(components, return_index=True)
    return node_ids[first_nodes][components[cluster_nodes]]


def count_units(units: np.ndarray, labels: np.ndarray, class_count: int) -> np.ndarray:
    """Return the number of distinct `units` per class."""
    return np.array([len(pc.unique(units[labels == label])) for label in range(class_count)])


def find_units(
    store: Path, rows: np.ndarray, labels: np.ndarray, min_unit_count: int
) -> np.ndarray:
    """Return each row's unit id. A unit is a set of rows that must stay in one split.

    Near-duplicates are separated if that gives a class the `min_unit_count` units that it lacks.
    """
    groups = read_store(store)[0]["group"].to_numpy()[rows]
    units = _join_groups(find_clusters(store, rows), groups)
    if _can_be_split(units, labels, min_unit_count):
        return units
    exact_units = _join_groups(read_cleaned_digests(store)[rows], groups)
    if _can_be_split(exact_units, labels, min_unit_count):
        log.warning(
            "A class has fewer than %d clusters of near-duplicates, "
            "so some near-duplicates are assigned to different splits.",
            min_unit_count,
        )
    return exact_units


def _assign_strata(unit_of_row: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each unit's class, and its number of rows in that class.

    A unit with several labels is assigned to its rarest class, which needs stratification most.
    """
    # Sort by rounded log size, so that adding a row rarely changes the class order.
    class_sizes = np.bincount(labels)
    magnitudes = np.round(np.log2(np.maximum(class_sizes, 1) / class_sizes.max()))
    classes_by_rarity = magnitudes.argsort(kind="stable")
    rarity_ranks = classes_by_rarity.argsort()[labels]
    min_rarity = np.full(unit_of_row.max() + 1, len(classes_by_rarity))
    np.minimum.at(min_rarity, unit_of_row, rarity_ranks)
    return classes_by_rarity[min_rarity], np.bincount(
        unit_of_row, rarity_ranks == min_rarity[unit_of_row]
    )


def _can_be_split(units: np.ndarray, labels: np.ndarray, min_unit_count: int) -> bool:
    class_sizes = np.bincount(labels)
    return bool(
        (count_units(units, labels, len(class_sizes))[class_sizes > 0] >= min_unit_count).all()
    )


def check_unit_counts(
    corpus: Corpus, rows: np.ndarray, units: np.ndarray, min_unit_count: int
) -> None:
    """Reject `rows` in which a class has fewer than `min_unit_count` units."""
    unit_counts = count_units(units, corpus.labels[rows], len(corpus.classes))
    if unit_counts.min() < min_unit_count:
        class_name = corpus.classes[unit_counts.argmin()]
        class_rows = rows[corpus.labels[rows] == unit_counts.argmin()]
        location = f" (see {corpus.format_location(class_rows[0])})" if len(class_rows) else ""
        unit_name = "groups" if corpus.get_column("group").any() else "unique texts"
        raise SentlabError(
            f"{corpus.name}: class {class_name!r} is too small to split{location}. "
            f"It needs {min_unit_count} {unit_name} "
            f"outside the predefined test split and has {unit_counts.min()}. "
            f"Add rows, correct the label, or drop it with 'data.labels={{{class_name}:null}}'."
        )


def hash_with_seeds(hashes: np.ndarray, *seeds: int) -> np.ndarray:
    """Map each of `hashes` to a pseudorandom uint64 that depends only on it and on `seeds`."""
    mixed_hashes = hashes ^ np.random.SeedSequence(seeds).generate_state(1, np.uint64)
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # from SplitMix64
        mixed_hashes = (mixed_hashes ^ (mixed_hashes >> 30)) * np.uint64(multiplier)
    return mixed_hashes


def split_stratified(
    units: np.ndarray, labels: np.ndarray, fractions: list[float], *seeds: int
) -> np.ndarray:
    """Assign each row to a part, so that each class is divided according to `fractions`.

    Each class's units are sorted by seeded hash and cut into ranges. A changed row therefore
    moves only units next to a cut, and a smaller first part lies within a larger one.
    """
    sort_keys, unit_of_row = np.unique(hash_with_seeds(units, *seeds), return_inverse=True)
    strata, unit_sizes = _assign_strata(unit_of_row, labels)
    is_oversized = (
        unit_sizes > np.maximum(_OVERSIZED_ROWS, _OVERSIZED_FRACTION * np.bincount(labels))[strata]
    )
    unit_order = np.argsort(2 * strata + is_oversized, kind="stable")

    part_of_unit = np.zeros(len(sort_keys), np.int64)
    edges = np.cumsum(fractions)[:-1]
    for stratum_units in np.split(unit_order, np.flatnonzero(np.diff(strata[unit_order])) + 1):
        midpoints = np.cumsum(unit_sizes[stratum_units]) - unit_sizes[stratum_units] / 2
        split_points = np.searchsorted(midpoints, edges * unit_sizes[stratum_units].sum())
        # Give every part at least one unit; with too few units, the last part has priority.
        for index in range(len(split_points)):
            min_split_point = split_points[index - 1] + 1 if index else 1
            split_points[index] = max(
                0,
                min(
                    max(split_points[index], min_split_point),
                    len(stratum_units) - len(split_points) + index,
                ),
            )
        part_of_unit[stratum_units] = np.searchsorted(
            split_points, np.arange(len(stratum_units)), side="right"
        )
    return part_of_unit[unit_of_row]


class Splitter:
    """Draws splits from a pool of a corpus's rows."""

    def __init__(self, corpus: Corpus, pool: np.ndarray, min_unit_count: int, seed: int) -> None:
        """Find the pool's units, of which each class must have `min_unit_count`."""
        self._corpus = corpus
        self._seed = seed
        self._units = np.zeros(len(corpus.labels), np.uint64)
        if len(pool):
            self._units[pool] = find_units(corpus.store, pool, corpus.labels[pool], min_unit_count)
        check_unit_counts(corpus, pool, self._units[pool], min_unit_count)

    def split(self, rows: np.ndarray, fractions: list[float], draw_index: int) -> list[np.ndarray]:
        """Split `rows` by `fractions`. Each `draw_index` seeds an independent permutation."""
        labels = self._corpus.labels[rows]
        part_of_row = split_stratified(self._units[rows], labels, fractions, self._seed, draw_index)
        parts = [rows[part_of_row == part] for part in range(len(fractions))]
        if not all(map(len, parts)):
            raise SentlabError(
                f"{self._corpus.name} has too few unique texts or groups to split "
                f"{len(rows):,} rows into {len(fractions)} non-empty parts. Add rows."
            )
        return parts

    def split_fraction(
        self, rows: np.ndarray, fraction: float, draw_index: int
    ) -> list[np.ndarray]:
        """Return a stratified sample of `fraction` of `rows`, and the remaining rows."""
        return (
            self.split(rows, [fraction, 1 - fraction], draw_index) if fraction else [rows[:0], rows]
        )
