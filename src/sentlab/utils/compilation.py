"""Report and time Numba kernel compilation."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from numba.core import event

from .progress import make_progress_bar

log = logging.getLogger(__name__)


def _is_kernel(compilation: event.Event) -> bool:
    return str(compilation.data["dispatcher"].py_func.__module__).startswith("sentlab.")


class CompilationTimer(event.Listener):
    """Time kernel compilation. Numba compiles serially, and cache hits emit no event."""

    def __init__(self) -> None:
        self.seconds = 0.0  # includes waiting for kernels that another process is compiling
        self._depth = 0
        self._paused_time: float | None = None  # the work time, while a kernel compiles

    def get_work_time(self) -> float:
        return self._paused_time or time.perf_counter() - self.seconds

    def on_start(self, compilation: event.Event) -> None:
        self._depth += 1
        if self._depth == 1 and _is_kernel(compilation):
            self._paused_time = self.get_work_time()

    def on_end(self, compilation: event.Event) -> None:
        self._depth -= 1
        if not self._depth and self._paused_time:
            self.seconds = time.perf_counter() - self._paused_time
            self._paused_time = None


class _LoggingTimer(CompilationTimer):
    def on_start(self, compilation: event.Event) -> None:
        super().on_start(compilation)
        if self._depth == 1:
            if self._paused_time and not self.seconds:
                log.info("Compiling kernels for this machine. Each is compiled only once.")
            self._bar = make_progress_bar("Compiling", unit="functions")
        self._bar.update(bool(self._paused_time))

    def on_end(self, compilation: event.Event) -> None:
        super().on_end(compilation)
        if not self._depth:
            self._bar.close()


_process_timer = CompilationTimer()
event.register("numba:compile", _process_timer)


def get_work_time() -> float:
    """Return `time.perf_counter()`, less the time that this process has spent compiling kernels.

    Every duration that is stored, and every throughput, is measured with this clock.
    """
    return _process_timer.get_work_time()


def get_work_seconds(start_time: float) -> float:
    """Return the seconds since `get_work_time()` was `start_time`. They are never zero."""
    return max(get_work_time() - start_time, 1e-9)


@contextmanager
def time_compilation() -> Iterator[CompilationTimer]:
    """Log and time the kernel compilation within a run."""
    timer = _LoggingTimer()
    with event.install_listener("numba:compile", timer):
        yield timer
