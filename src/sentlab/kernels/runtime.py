"""Kernel compilation, caching and multithreading."""

import os
import re
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.cpython.unsafe import numbers

# No "nnan" or "ninf": a diverged run must still show its NaNs.
_FAST_MATH = {"contract", "reassoc", "nsz", "arcp"}

_compile_function = partial(
    numba.njit, nogil=True, fastmath=_FAST_MATH, error_model="numpy", no_cfunc_wrapper=True
)

# Only kernels may call these: they have no Python wrapper, which would double their compile time.
# They allocate no arrays, so reference counting is disabled.
inlined: Callable[[Callable[..., Any]], Any] = _compile_function(
    forceinline=True, _nrt=False, no_cpython_wrapper=True
)
intrinsic: Any = numba.extending.intrinsic
count_trailing_zeros: Any = numbers.trailing_zeros

# Reductions always use this many parts, so that results do not depend on the thread count.
REDUCTION_PART_COUNT = 8
MIN_PARALLEL_WORK = 5_000_000  # multiplications; fewer take less time than waking a thread
_thread_state = threading.local()


_PACKAGE_DIRECTORY = Path(__file__).parent
_LOCK_TIMEOUT = 20  # seconds, for a kernel that another process is compiling


@cache
def _read_sources(module: str) -> dict[str, bytes]:
    """Read a module of this package, and those that it imports."""
    text = (_PACKAGE_DIRECTORY / f"{module}.py").read_bytes()
    sources = {module: text}
    for module_name, imported_names in re.findall(
        r"^from \.(\w*) import (.*)", text.decode(), re.MULTILINE
    ):
        for name in re.findall(r"\w+", module_name or imported_names):
            sources |= _read_sources(name)
    return sources


class _LockingFunctionCache(FunctionCache):
    """A kernel's disk cache. On concurrent misses, only the first process compiles."""

    def __init__(self, dispatcher: Any) -> None:
        super().__init__(dispatcher.py_func)
        self._dispatcher = dispatcher
        self._lock_stack = ExitStack()

    def _load_from_disk(self, sig: Any, target_context: Any) -> Any:
        """Load without first importing Numba's compiler, which takes 0.25 s."""
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        if (compiled := self._load_from_disk(sig, target_context)) is not None:
            return compiled
        from filelock import FileLock

        self._lock_stack.close()  # an interrupted attempt may still hold the lock
        lock_path = Path(self.cache_path, f"{self._impl.filename_base}.lock")
        details = {"dispatcher": self._dispatcher, "args": sig, "return_type": None}
        with event.trigger_event("numba:compile", details), suppress(OSError, NotImplementedError):
            self._lock_stack.enter_context(FileLock(lock_path, _LOCK_TIMEOUT, thread_local=False))
        if (compiled := self._load_from_disk(sig, target_context)) is not None:
            self._lock_stack.close()
        return compiled

    def save_overload(self, sig: Any, data: Any) -> None:
        with self._lock_stack:
            super().save_overload(sig, data)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` at its first call, and cache it beside its source or in SENTLAB_CACHE."""
    # Numba invalidates only on edits to a kernel's own file, so hash its imports into its name.
    sources = _read_sources(function.__module__.rpartition(".")[2])
    function.__qualname__ += f"_{zlib.crc32(b''.join(sources.values())):x}"
    config: Any = numba.config
    original_cache_dir = config.CACHE_DIR
    if not (original_cache_dir or os.access(_PACKAGE_DIRECTORY, os.W_OK)) and (
        root := os.environ.get("SENTLAB_CACHE")
    ):
        config.CACHE_DIR = str(Path(root, "kernels").expanduser().absolute())
    dispatcher: Any = _compile_function()(function)
    with suppress(RuntimeError):  # no cache directory is writable
        dispatcher._cache = _LockingFunctionCache(dispatcher)
    config.CACHE_DIR = original_cache_dir
    return dispatcher


@cache
def _get_pool(process_id: int, thread_count: int) -> ThreadPoolExecutor:
    """Return a pool of `thread_count` threads. A forked `process_id` needs its own."""
    mark_pool_thread = partial(setattr, _thread_state, "in_pool", True)
    return ThreadPoolExecutor(thread_count, initializer=mark_pool_thread)


def _is_pool_thread() -> bool:
    """Tell whether this is a pool thread, which would deadlock by waiting for the pool."""
    return getattr(_thread_state, "in_pool", False)


def run_parallel(tasks: Sequence[Callable[[], Any]], thread_count: int) -> list[Any]:
    """Run `tasks` on this thread and `threads - 1` others, and return their results.

    Numba's own `parallel=True` would load a second OpenMP beside PyTorch's.
    """
    results = [None] * len(tasks)
    pending = enumerate(tasks)

    def run_pending_tasks() -> None:
        for index, task in pending:
            results[index] = task()

    worker_count = 0 if _is_pool_thread() else min(thread_count, len(tasks)) - 1
    futures = [
        _get_pool(os.getpid(), thread_count).submit(run_pending_tasks) for _ in range(worker_count)
    ]
    run_pending_tasks()
    for future in futures:
        future.result()
    return results


def map_ordered[T, R](
    function: Callable[[T], R], items: Iterable[T], max_workers: int
) -> Iterator[R]:
    """Map lazily and in order, with at most `max_workers` calls of `function` running at a time."""
    if _is_pool_thread() or (isinstance(items, list) and len(items) == 1):
        yield from map(function, items)
    else:
        yield from _get_pool(os.getpid(), max_workers).map(function, items, buffersize=max_workers)


def parallel_for(
    function: Callable[..., Any], thread_count: int, *arguments: Any, part_count: int = 0
) -> list[Any]:
    """Call `function(part, parts, *arguments)` for each part (default: one per thread)."""
    part_count = part_count or thread_count
    if part_count == 1:
        return [function(0, 1, *arguments)]
    return run_parallel(
        [partial(function, part, part_count, *arguments) for part in range(part_count)],
        thread_count,
    )


@inlined
def get_part_bounds(part: int, part_count: int, item_count: int) -> tuple[int, int]:
    """Return the start and stop index of `part`, when `item_count` items are split evenly."""
    return item_count * part // part_count, item_count * (part + 1) // part_count
