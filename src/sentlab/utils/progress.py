"""Progress bars, and the time that each stage of a run takes."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

from tqdm import tqdm


class StageTimer:
    """Accumulates seconds per stage, excluding the time of nested stages."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self.saved_seconds: dict[str, float] = {}  # the original cost of cached or resumed work
        self._active_stages: list[str] = []
        self._start_time = self._last_update_time = time.perf_counter()

    def _accumulate_time(self) -> None:
        now = time.perf_counter()
        for name in self._active_stages[-1:]:
            self.seconds[name] = self.seconds.get(name, 0) + now - self._last_update_time
        self._last_update_time = now

    @contextmanager
    def time_stage(self, name: str) -> Iterator[None]:
        self._accumulate_time()
        self._active_stages.append(name)
        try:
            yield
        finally:
            self._accumulate_time()
            self._active_stages.pop()

    def add_saved_seconds(self, name: str, seconds: float) -> None:
        if seconds:
            self.saved_seconds[name] = self.saved_seconds.get(name, 0) + seconds

    def get_elapsed_seconds(self) -> float:
        return time.perf_counter() - self._start_time


_current_timer: ContextVar[StageTimer | None] = ContextVar("stage_timer", default=None)


def get_stage_timer() -> StageTimer:
    """Return the run's timer, or a temporary one outside a run."""
    return _current_timer.get() or StageTimer()


@contextmanager
def time_run() -> Iterator[StageTimer]:
    with _current_timer.set(StageTimer()):
        yield get_stage_timer()


def time_stage(name: str) -> AbstractContextManager[None]:
    return get_stage_timer().time_stage(name)


def is_in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def make_progress_bar(label: str, total: float | None = None, unit: str = "texts") -> tqdm:
    """Create a progress bar that appears after 0.2 s, on a terminal or in a notebook."""
    notebook = is_in_notebook()
    return tqdm(
        desc=label,
        total=total,
        unit=f" {unit}",
        unit_scale=True,
        file=sys.stdout if notebook else None,  # notebooks display stderr in red
        disable=False if notebook else None,
        leave=False,
        delay=0.2,
    )


@contextmanager
def use_log_level(level: int) -> Iterator[None]:
    """Set the level of sentlab's logger, and restore it afterwards."""
    logger = logging.getLogger("sentlab")
    previous_level = logger.level
    logger.setLevel(level)
    try:
        yield
    finally:
        logger.setLevel(previous_level)


class _NotebookHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), flush=True)


@contextmanager
def use_notebook_logging() -> Iterator[None]:
    """Show the log in a notebook's cell, unless the user has set up logging."""
    logger = logging.getLogger("sentlab")
    if not is_in_notebook() or logger.hasHandlers() or logger.level:
        yield
        return
    handler = _NotebookHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)
