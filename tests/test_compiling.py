"""Kernel compilation: its lock between processes, and its exclusion from reported times."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import format_csv, make_reviews, train_run, write_file
from numba.core import event

from sentlab.kernels import adam, dual, ragged
from sentlab.runs.store.reading import read_run
from sentlab.utils.cache import get_or_build_entry
from sentlab.utils.progress import time_run

COMPILE_PROBE_SOURCE = """
import numpy as np
from numba.core import event
from sentlab.kernels.checks import rows_are_finite

print("ready", flush=True)
input()
with event.install_recorder("numba:run_pass") as passes:
    assert rows_are_finite(np.ones((1, 1), np.float32), np.arange(1))
print("compiled" if passes.buffer else "loaded")
"""


@pytest.mark.timeout(60)
def test_concurrent_processes_compile_kernel_once(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", COMPILE_PROBE_SOURCE]
    processes = [subprocess.Popen(command, env=environment, **pipes) for _ in range(3)]
    assert [process.stdout.readline() for process in processes] == ["ready\n"] * 3
    for process in processes:
        print(file=process.stdin, flush=True)
    outcomes = sorted(process.communicate()[0] for process in processes)
    assert outcomes == ["compiled\n", "loaded\n", "loaded\n"]


COMPILE_SECONDS = 1000


@pytest.fixture
def simulate_compilation(monkeypatch):
    """Return a function that raises Numba's events, and advances the clock between them."""
    original_clock, offsets = time.perf_counter, []
    monkeypatch.setattr(time, "perf_counter", lambda: original_clock() + sum(offsets))
    dispatcher = ragged.take_rows

    def compile_kernel():
        with event.trigger_event("numba:compile", {"dispatcher": dispatcher}):
            offsets.append(COMPILE_SECONDS)

    return compile_kernel


@pytest.mark.parametrize(
    ("model", "module", "kernel"),
    [("svm", dual, "run_coordinate_pass"), ("bpnn", adam, "update_rows")],
)
def test_reported_times_exclude_compilation(
    model, module, kernel, simulate_compilation, monkeypatch, tmp_path
):
    original = getattr(module, kernel)

    def compile_and_call(*arguments):
        simulate_compilation()
        return original(*arguments)

    monkeypatch.setattr(module, kernel, compile_and_call)
    data = "data=file", f"data.path={write_file(tmp_path / 'a.csv', format_csv(make_reviews(90)))}"
    train_run(tmp_path / "run", *data, f"model={model}", *["trainer.epochs=2"] * (model == "bpnn"))
    run = read_run(tmp_path / "run")
    assert run.metrics["seconds_compiling"] >= COMPILE_SECONDS
    assert 0 < run.seconds < COMPILE_SECONDS / 2
    assert run.metrics["train_docs_per_second"] > 2 * 90 / COMPILE_SECONDS


def test_cache_entry_build_time_excludes_compilation(simulate_compilation, empty_cache):
    get_or_build_entry("tokenize", "key", lambda directory: simulate_compilation())
    with time_run() as stopwatch:
        get_or_build_entry("tokenize", "key", pytest.fail)
    assert 0 < stopwatch.saved_seconds["tokenize"] < COMPILE_SECONDS / 2


def test_cache_wait_is_timed_separately(empty_cache):
    build_started = threading.Event()

    def build_entry(directory):
        build_started.set()
        time.sleep(0.5)

    with ThreadPoolExecutor(1) as executor, time_run() as stopwatch:
        executor.submit(get_or_build_entry, "tokenize", "key", build_entry)
        assert build_started.wait(10)
        get_or_build_entry("tokenize", "key", pytest.fail)
    assert stopwatch.seconds["cache_wait"] > stopwatch.seconds["tokenize"]
