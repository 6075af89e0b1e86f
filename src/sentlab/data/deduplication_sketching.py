"""Compute and cache a sketch of each text in a corpus, excluding the corpus's boilerplate."""

import unicodedata
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import regex

from ..kernels import sketches as kernels
from ..kernels.runtime import map_ordered
from ..kernels.sketches import SKETCH
from ..utils.cache import compute_fingerprint, get_or_build_entry, memoize_per_run, memory_map_array
from ..utils.locations import hash_source_files
from ..utils.threads import get_thread_count
from .deduplication_boilerplate import NO_BOILERPLATE, extend_boilerplate, remove_boilerplate
from .deduplication_cleaning import clean_texts, get_character_kinds
from .store import MAX_CONCURRENT_BLOCKS, StoredTexts, read_store, read_text_blocks

# Saved models store sketches. Increment this when a change here or in the kernel alters them.
SKETCH_VERSION = 1

_MAX_DETECTION_ROUNDS = 3  # a short header is detectable only once a long footer is removed


def sketch_texts(texts: pa.Array, boilerplate: np.ndarray = NO_BOILERPLATE) -> np.ndarray:
    """Return one `SKETCH` for each text of a `large_string` array, without `boilerplate`."""
    data, bounds = clean_texts(texts)
    data = remove_boilerplate(data, bounds, boilerplate)
    sketches = np.zeros(len(texts), SKETCH)
    kernels.compute_sketches(
        data, bounds, get_character_kinds(), sketches, int(np.diff(bounds).max())
    )
    return sketches


def _detect_and_sketch(
    sketch_all: Callable[[np.ndarray], np.ndarray],
    get_texts: Callable[[np.ndarray], pa.Array],
    rows: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the result of `sketch_all` for the boilerplate of `rows`, and that boilerplate."""
    boilerplate = NO_BOILERPLATE
    sketches = sketch_all(boilerplate)
    for _ in range(_MAX_DETECTION_ROUNDS):
        extended_boilerplate = extend_boilerplate(boilerplate, sketches, rows, get_texts)
        if len(extended_boilerplate) == len(boilerplate):
            break
        boilerplate = extended_boilerplate
        sketches = sketch_all(boilerplate)
    return sketches, boilerplate


def sketch_without_boilerplate(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the sketches of in-memory `texts`, and the boilerplate that they ignore."""
    return _detect_and_sketch(partial(sketch_texts, texts), texts.take, np.arange(len(texts)))


def _get_sketch_path(directory: Path, boilerplate: np.ndarray) -> Path:
    return directory / ("stripped.bin" if len(boilerplate) else "sketches.bin")


def _write_sketches(store: Path, directory: Path, boilerplate: np.ndarray) -> np.ndarray:
    digests = read_store(store)[0]["digest"].to_numpy()
    path = _get_sketch_path(directory, boilerplate)
    path.unlink(missing_ok=True)  # the previous round's file is still memory-mapped
    sketch_block = partial(sketch_texts, boilerplate=boilerplate)
    with path.open("wb") as file:
        worker_count = min(get_thread_count(), MAX_CONCURRENT_BLOCKS)
        for sketches in map_ordered(sketch_block, read_text_blocks(store), worker_count):
            # Texts of only URLs, mentions or punctuation clean to nothing; use their raw digests.
            empty_indices = np.flatnonzero(sketches["cleaned"] == 0)
            sketches["cleaned"][empty_indices] = digests[empty_indices]
            digests = digests[len(sketches) :]
            file.write(sketches.tobytes())
    return memory_map_array(path, SKETCH)


@memoize_per_run
def get_sketch_directory(store: Path) -> Path:
    """Return the cache entry with the store's sketches and its boilerplate."""

    def get_texts(rows: np.ndarray) -> pa.Array:
        return pa.array(StoredTexts(store, rows).read_strings(), pa.large_string())

    def build_entry(directory: Path) -> None:
        # The phrases of one sentence overlap without being boilerplate.
        rows = np.flatnonzero(read_store(store)[0]["sentence"].to_numpy() == 0)
        sketch_all = partial(_write_sketches, store, directory)
        np.save(directory / "boilerplate.npy", _detect_and_sketch(sketch_all, get_texts, rows)[1])

    source_hash = hash_source_files("data/deduplication*.py", "kernels/sketches.py")
    library_versions = regex.__version__, unicodedata.unidata_version
    return get_or_build_entry(
        "copies", compute_fingerprint(store.name, source_hash, library_versions), build_entry
    )


@memoize_per_run
def read_boilerplate(store: Path) -> np.ndarray:
    """Return the sorted hashes of the n-grams that `read_sketches` ignores by default."""
    return np.load(get_sketch_directory(store) / "boilerplate.npy")


def read_sketches(store: Path, boilerplate: np.ndarray | None = None) -> np.ndarray:
    """Return a memory-mapped `SKETCH` for each row. `boilerplate` defaults to the store's own."""
    directory = get_sketch_directory(store)
    if boilerplate is None:
        boilerplate = read_boilerplate(store)
    elif len(boilerplate) and not np.array_equal(boilerplate, read_boilerplate(store)):
        build_entry = partial(_write_sketches, store, boilerplate=boilerplate)
        directory = get_or_build_entry(
            "copies", compute_fingerprint(directory.name, "sketches", boilerplate), build_entry
        )
    return memory_map_array(_get_sketch_path(directory, boilerplate), SKETCH)
