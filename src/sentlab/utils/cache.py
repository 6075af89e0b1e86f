"""A disk cache keyed by a hash of each result's inputs and source code."""

import atexit
import hashlib
import json
import mmap
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import DTypeLike

from ..errors import SentlabError
from .atomic import compute_file_checksum
from .cache_eviction import ENTRY_MANIFEST, CacheLease, evict_entries, get_size_limit
from .compilation import get_work_seconds, get_work_time
from .locations import get_cache_root, make_cache_directory
from .progress import get_stage_timer, time_stage

_run_cache: ContextVar[dict[str, Any]] = ContextVar("memory")


@contextmanager
def use_run_cache() -> Iterator[None]:
    """Open a run's in-memory cache, and lease the disk entries that it uses until it ends."""
    limit = get_size_limit()
    lease = CacheLease()
    try:
        with _run_cache.set({"lease": lease}):
            yield
    finally:
        lease.release()
        if lease.has_built:
            evict_entries(limit)


@cache
def _get_process_lease(root: Path) -> CacheLease:
    """Return the process-wide lease for entries under `root` that are used outside a run."""
    lease = CacheLease()
    atexit.register(lease.release)
    return lease


def get_run_cache() -> dict[str, Any]:
    """Return the run's in-memory cache, or a temporary dict outside a run."""
    return _run_cache.get({})


def memoize_per_run[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Memoize `function` by its arguments for the duration of a run."""

    @wraps(function)
    def call_memoized(*args: P.args, **kwargs: P.kwargs) -> T:
        results = get_run_cache().setdefault(function.__qualname__, {})
        key = *args, *kwargs.items()
        if key not in results:
            results[key] = function(*args, **kwargs)
        return results[key]

    return call_memoized


def memory_map_array(file: Path, dtype: DTypeLike) -> np.ndarray:
    """Memory-map `file` as a read-only array. It is unmapped when the array is released."""
    with file.open("rb", buffering=0) as stream:
        return np.frombuffer(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ), dtype)


def compute_fingerprint(*parts: object) -> str:
    """Return a 24-digit hex hash of `parts`, which are arrays or JSON values."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(f"{part.dtype}{part.shape}".encode())
            digest.update(np.ascontiguousarray(part).data)
        else:
            digest.update(json.dumps(part, sort_keys=True).encode() + b"\n")
    return digest.hexdigest()[:24]


def read_entry_checksums(directory: Path) -> list[tuple[str, str]]:
    """List the files of a cache entry with their checksums."""
    return sorted(json.loads((directory / ENTRY_MANIFEST).read_text())["checksums"].items())


def _read_build_seconds(directory: Path) -> float | None:
    """Return the seconds that an entry took to build, or None if it is missing or corrupt."""
    try:
        entry = json.loads((directory / ENTRY_MANIFEST).read_text())
        checksums = {name: compute_file_checksum(directory / name) for name in entry["checksums"]}
        return entry["seconds"] if entry["checksums"] == checksums else None
    except OSError, ValueError, KeyError, TypeError:
        return None


def _build_entry(directory: Path, build: Callable[[Path], object]) -> None:
    temporary_directory = directory.with_suffix(".draft")
    start_time = get_work_time()
    shutil.rmtree(temporary_directory, ignore_errors=True)
    temporary_directory.mkdir()
    try:
        build(temporary_directory)
        seconds = get_work_seconds(start_time)
        checksums = {
            file.name: compute_file_checksum(file) for file in temporary_directory.iterdir()
        }
        (temporary_directory / ENTRY_MANIFEST).write_text(
            json.dumps({"seconds": seconds, "checksums": checksums})
        )
        if directory.exists():  # a corrupt entry, which may contain a user's file
            for name in (*checksums, ENTRY_MANIFEST):
                (temporary_directory / name).replace(directory / name)
        else:
            temporary_directory.rename(directory)
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


def get_or_build_entry(stage: str, key: str, build: Callable[[Path], object]) -> Path:
    """Return the directory that `build` fills for `key`. It is created atomically."""
    verified_entries = get_run_cache().setdefault("checked", {})
    if (stage, key) in verified_entries:
        return verified_entries[stage, key]
    directory = make_cache_directory(stage) / key
    run_lease = get_run_cache().get("lease")
    lease = run_lease or _get_process_lease(get_cache_root())
    with time_stage(stage), ExitStack() as stack:
        with time_stage("cache_wait"):  # for a parallel job that builds the entry, and may compile
            stack.enter_context(FileLock(directory.with_suffix(".lock")))
        lease.add_entry(directory)
        build_seconds = _read_build_seconds(directory)
        if build_seconds is None:
            _build_entry(directory, build)
            lease.has_built = True
        else:
            (directory / ENTRY_MANIFEST).touch()  # the mtime is the entry's last use, for eviction
            get_stage_timer().add_saved_seconds(stage, build_seconds)
        verified_entries[stage, key] = directory
    if build_seconds is None and not run_lease:  # a run does this once, at its end
        evict_entries(get_size_limit())
    return directory


def lease_list_entries(*paths: str | None) -> None:
    """Lease the `paths` that cache Python lists. Raise an error if one was evicted."""

    def raise_missing_entry(temporary_directory: Path) -> None:
        raise SentlabError(
            "This run's texts were passed as Python lists, and their copy in the cache "
            f"({temporary_directory.with_suffix('')}) has been removed. Train from the same lists "
            "again. The run's saved model and results do not need that copy."
        )

    for path in map(Path, filter(None, paths)):
        if path.parent == get_cache_root() / "lists":
            get_or_build_entry("lists", path.name, raise_missing_entry)
