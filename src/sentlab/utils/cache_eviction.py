"""Enforce the cache's size limit without evicting entries that a running job uses.

Each job holds a lease: a lock file and a list of the entries that it has requested. The operating
system releases the lock when the job exits or is killed.
"""

import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Lock

from filelock import FileLock, Timeout

from ..errors import SentlabError
from .locations import get_cache_root, make_cache_directory

DEFAULT_SIZE_LIMIT = "10GB"
ENTRY_MANIFEST = "entry.json"  # lists an entry's files

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}


def get_size_limit() -> int:
    """Return the cache's size limit in bytes, from `SENTLAB_CACHE_LIMIT`."""
    text = os.environ.get("SENTLAB_CACHE_LIMIT") or DEFAULT_SIZE_LIMIT
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgt])b?|b)|0", text.strip().lower())
    if not match:
        raise SentlabError(
            f"SENTLAB_CACHE_LIMIT={text} is not a valid size. Use a value such as 20GB."
        )
    return int(float(match[1] or 0) * _UNITS[match[2] or ""])


class CacheLease:
    """Protects one job's entries from eviction. Its files are created with the first entry."""

    def __init__(self) -> None:
        self._entries: set[Path] = set()
        self._mutex = Lock()
        self.has_built = False

    def _acquire_lock(self) -> None:
        self._keys_path = make_cache_directory("leases") / f"{uuid.uuid4().hex}.txt"
        self._lock = FileLock(self._keys_path.with_suffix(".lock"), thread_local=False)
        self._lock.acquire()

    def add_entry(self, entry: Path) -> None:
        """Lease `entry`. The caller holds the entry's lock, so it cannot be evicted meanwhile."""
        with self._mutex:
            if entry in self._entries:
                return
            if not self._entries:
                self._acquire_lock()
            self._entries.add(entry)
            self._keys_path.parent.mkdir(0o700, exist_ok=True)  # the cache may have been deleted
            with self._keys_path.open("a") as keys_file:
                print(entry.name, file=keys_file)

    def release(self) -> None:
        if not self._entries:
            return
        self._keys_path.unlink(missing_ok=True)
        self._lock.release()
        with suppress(OSError):
            self._keys_path.with_suffix(".lock").unlink()


def _read_leased_keys() -> set[str]:
    """Return the keys that running jobs hold."""
    keys: set[str] = set()
    for keys_file in (get_cache_root() / "leases").glob("[0-9a-f]" * 32 + ".txt"):
        lock = keys_file.with_suffix(".lock")
        with suppress(FileNotFoundError):
            try:
                with FileLock(lock, blocking=False):
                    keys_file.unlink(missing_ok=True)  # its job was killed
                lock.unlink()
            except Timeout:
                keys.update(keys_file.read_text().split())
    return keys


@dataclass(frozen=True)
class CacheEntry:
    """The files that sentlab created in one directory of the cache."""

    directory: Path
    files: list[Path]
    size: int
    last_used: float

    @property
    def stage(self) -> str:
        return self.directory.parent.name

    def remove(self) -> bool:
        """Remove the entry unless a job is using it. Return whether it was removed."""
        try:
            with FileLock(self.directory.with_suffix(".lock"), blocking=False):
                if self.directory.name in _read_leased_keys():
                    return False
                for file in self.files:
                    file.unlink(missing_ok=True)
                with suppress(OSError):  # it contains a user's file
                    self.directory.rmdir()
        except OSError:  # includes `Timeout`, when the lock is held
            return False
        return True


def _list_entry_files(directory: Path) -> list[Path]:
    if directory.suffix:  # a temporary directory: being built, or left by a killed job
        return [file for file in directory.iterdir() if file.is_file()]
    manifest_names = json.loads((directory / ENTRY_MANIFEST).read_bytes())["checksums"]
    return [
        *(file for file in directory.iterdir() if file.name in manifest_names),
        directory / ENTRY_MANIFEST,
    ]


def iter_entries() -> Iterator[CacheEntry]:
    """Yield the rebuildable entries. Downloads are excluded, since users put files there."""
    for directory in get_cache_root().glob("*/*"):
        if directory.is_symlink() or not re.fullmatch(r"[0-9a-f]{24}(\.draft)?", directory.name):
            continue
        try:
            files = _list_entry_files(directory)
            stats = [file.lstat() for file in files]
        except OSError, ValueError, KeyError, TypeError:
            continue  # not an entry, or removed meanwhile
        last_used = max((stat.st_mtime for stat in stats), default=0)
        yield CacheEntry(directory, files, sum(stat.st_size for stat in stats), last_used)


def evict_entries(limit: int) -> None:
    """Evict the least recently used entries, until the rest fit in `limit` bytes."""
    sorted_entries = sorted(iter_entries(), key=lambda entry: entry.last_used)
    excess_bytes = sum(entry.size for entry in sorted_entries) - limit
    for entry in sorted_entries:
        if excess_bytes > 0 and entry.remove():
            excess_bytes -= entry.size
