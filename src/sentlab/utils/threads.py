"""Set thread counts and seeds, and restore the caller's PyTorch state afterwards.

This module never loads PyTorch: it configures it only if it is already imported.
"""

import multiprocessing
import os
import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from importlib import import_module
from types import ModuleType

import numpy as np

_IMPORTING_PROCESS_ID = os.getpid()
_thread_limit: ContextVar[int | None] = ContextVar("threads", default=None)
_kernels_enabled: ContextVar[bool] = ContextVar("kernels", default=True)


def _get_imported_torch() -> ModuleType | None:
    """Return PyTorch if it is imported. Block while another thread is still importing it."""
    return import_module("torch") if "torch" in sys.modules else None


def _is_forked() -> bool:
    """Return whether this process is a fork, where OpenMP deadlocks on its parent's threads."""
    is_worker = multiprocessing.parent_process() is not None
    uses_fork = multiprocessing.get_start_method(allow_none=True) == "fork"
    return os.getpid() != _IMPORTING_PROCESS_ID or (is_worker and uses_fork)


def get_thread_count() -> int:
    """Return the number of threads available to the Numba kernels."""
    if limit := _thread_limit.get():
        return limit
    if torch := _get_imported_torch():
        return torch.get_num_threads()
    if (omp_threads := os.environ.get("OMP_NUM_THREADS", "")).isdigit():  # launchers set it
        return max(int(omp_threads), 1)
    return os.process_cpu_count() or 1


def are_kernels_enabled() -> bool:
    return _kernels_enabled.get()


@contextmanager
def using_kernels(allowed: bool) -> Iterator[None]:
    """Enable or disable the Numba kernels within a `with` block.

    Parameters
    ----------
    allowed : bool
        If False, layers and optimizers run in plain PyTorch. True does not override an enclosing
        False.
    """
    with _kernels_enabled.set(allowed and are_kernels_enabled()):
        yield


@contextmanager
def limit_kernel_threads(thread_count: int) -> Iterator[None]:
    """Limit this thread's kernels to `thread_count` threads, without changing PyTorch's setting."""
    with _thread_limit.set(thread_count):
        yield


@contextmanager
def use_threads(thread_count: int | None = None, for_kernels: bool = False) -> Iterator[None]:
    """Use `thread_count` threads within the block, or the current count if it is None.

    With `for_kernels`, PyTorch gets one thread, since its idle workers would busy-wait on the
    kernels' cores. It also gets one after a fork, where more would deadlock.
    """
    with _thread_limit.set(thread_count or get_thread_count()), ExitStack() as stack:
        if torch := _get_imported_torch():
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            is_single_threaded = (for_kernels and are_kernels_enabled()) or _is_forked()
            torch.set_num_threads(1 if is_single_threaded else get_thread_count())
        yield


def seed_generators(seed: int, device: str) -> None:
    """Seed the global generators that a model may draw from: Python's, NumPy's and PyTorch's."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := _get_imported_torch():
        torch.default_generator.manual_seed(seed)
        if device != "cpu":  # `torch.manual_seed` would also seed the caller's other GPUs
            with torch.accelerator.device_index(torch.device(device).index):
                torch.get_device_module(device).manual_seed(seed)


@contextmanager
def use_seed(seed: int, device: str) -> Iterator[None]:
    """Seed the global generators, and restore the caller's states afterwards."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state(legacy=False))
        if torch := _get_imported_torch():
            devices = [] if device == "cpu" else [torch.device(device)]
            device_type = device.split(":")[0]
            stack.enter_context(torch.random.fork_rng(devices, device_type=device_type))
        seed_generators(seed, device)
        yield
