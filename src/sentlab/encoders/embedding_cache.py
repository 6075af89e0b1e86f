"""Cache each text's vector on disk, so that no fold, seed, job or dataset recomputes it.

Vectors are written a batch at a time, each as an ordinary cache entry whose name starts with the
encoder's fingerprint. A job that is killed thus loses one batch at most.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from ..utils.cache import compute_fingerprint, get_or_build_entry
from ..utils.locations import make_cache_directory
from ..utils.progress import time_stage

_STAGE = "encode"
_SHARD_COUNT = 16  # parallel jobs partition the texts into this many shards, by key


class EmbeddingCache:
    """The vectors for `keys`. A key is a checksum of a text, in hexadecimal."""

    def __init__(self, encoder_fingerprint: str, keys: list[str]) -> None:
        self.vectors: dict[str, np.ndarray] = {}
        self._missing = dict.fromkeys(keys)
        self._prefix = encoder_fingerprint[:12]
        self._directory = make_cache_directory(_STAGE)
        self._visited: set[Path] = set()

    def load_or_encode(
        self, encode: Callable[[list[str]], np.ndarray], batch_size: int
    ) -> Iterator[int]:
        """Load or encode every text, and yield the number completed by each step."""
        self._read_entries()
        yield len(self.vectors)
        while self._missing:
            previous_count = len(self.vectors)
            with self._lock_shards(batch_size) as locked_keys:
                self._read_entries()  # entries that other jobs have written meanwhile
                if batch := [key for key in locked_keys if key in self._missing][:batch_size]:
                    self._write_entry(batch, encode)
            yield len(self.vectors) - previous_count

    @contextmanager
    def _lock_shards(self, min_count: int) -> Iterator[list[str]]:
        """Lock shards that no other job is encoding, until they hold `min_count` texts."""
        shards: dict[int, list[str]] = {}
        for key in self._missing:
            shards.setdefault(int(key[:2], 16) % _SHARD_COUNT, []).append(key)
        locks = {
            shard: FileLock(self._directory / f"{self._prefix}-{shard}.lock") for shard in shards
        }
        locked_keys: list[str] = []
        with ExitStack() as lock_stack:
            for shard, keys in shards.items():
                if len(locked_keys) < min_count:
                    with suppress(Timeout):
                        lock_stack.enter_context(locks[shard].acquire(blocking=False))
                        locked_keys += keys
            if not locked_keys:  # other jobs hold all remaining shards, so wait for one
                shard, locked_keys = shards.popitem()
                with time_stage(_STAGE):
                    lock_stack.enter_context(locks[shard])
            yield locked_keys

    def _write_entry(self, keys: list[str], encode: Callable[[list[str]], np.ndarray]) -> None:
        def build_entry(directory: Path) -> None:
            np.save(directory / "vectors.npy", encode(keys))
            (directory / "keys.txt").write_text("\n".join(keys))

        self._load_entry(
            get_or_build_entry(_STAGE, self._prefix + compute_fingerprint(keys)[:12], build_entry)
        )

    def _read_entries(self) -> None:
        def refuse_rebuild(temporary_path: Path) -> None:
            raise FileNotFoundError

        for entry in sorted(set(self._directory.glob(self._prefix + "?" * 12)) - self._visited):
            self._visited.add(entry)
            with suppress(OSError, ValueError):  # corrupt or just removed: re-encode its texts
                if not self._missing.keys().isdisjoint(_read_keys(entry)):
                    self._load_entry(get_or_build_entry(_STAGE, entry.name, refuse_rebuild))

    def _load_entry(self, entry: Path) -> None:
        self._visited.add(entry)
        for key, vector in zip(_read_keys(entry), np.load(entry / "vectors.npy"), strict=True):
            if key in self._missing:
                del self._missing[key]
                self.vectors[key] = vector.copy()


def _read_keys(entry: Path) -> list[str]:
    return (entry / "keys.txt").read_text().split()
