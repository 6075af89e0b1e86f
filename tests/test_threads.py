"""The kernels' thread pools: concurrency limits, errors and forks."""

import os
import signal
import threading
import time
from functools import partial

import pytest
import torch
from helpers import train_run

from sentlab.kernels.runtime import map_ordered, run_parallel
from sentlab.utils.threads import use_threads


def test_tasks_run_concurrently_and_return_in_order():
    barrier = threading.Barrier(3, timeout=10)  # passes only if each task has a thread
    assert sorted(run_parallel([barrier.wait] * 3, 3)) == [0, 1, 2]
    assert run_parallel([partial(pow, n, 2) for n in range(50)], 3) == [n * n for n in range(50)]


@pytest.mark.parametrize("thread_count", [1, 2, 3])
def test_mapping_is_lazy_and_limited_to_its_thread_count(thread_count):
    thread_ids = set()

    def compute_square(number):
        thread_ids.add(threading.get_ident())
        time.sleep(0.02)
        return number**2

    numbers = iter(range(100))
    results = map_ordered(compute_square, numbers, thread_count)
    assert [next(results) for _ in range(10)] == [n**2 for n in range(10)]
    assert next(numbers) <= 10 + thread_count
    assert len(thread_ids) == thread_count


def test_worker_thread_exception_propagates():
    with use_threads(2), pytest.raises(ZeroDivisionError):
        run_parallel([int, lambda: 1 / 0, int], 2)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_forked_process_does_not_deadlock():
    with use_threads(2):
        torch.ones(10**6).sum()
        run_parallel([int, int], 2)
        if not (child_pid := os.fork()):
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(10)
            with use_threads(2):
                results = run_parallel([int, int], 2), torch.ones(10**6).sum().item()
            os._exit(results != ([0, 0], 10**6))
    assert os.waitpid(child_pid, 0)[1] == 0


@pytest.mark.parametrize("model", ["simplified_cnn", "lstm", "bpnn", "svm"])
@pytest.mark.parametrize("thread_count", [2], indirect=True)
def test_predictions_are_independent_of_thread_count(model, thread_count, tmp_path):
    overrides = [f"model={model}", *["trainer.epochs=1"] * (model != "svm")]
    for count in (1, thread_count):
        train_run(tmp_path / str(count), *overrides, f"threads={count}")
    first_predictions, second_predictions = (
        file.read_bytes() for file in tmp_path.glob("*/predictions.jsonl")
    )
    assert first_predictions == second_predictions
