"""Run the model off the event loop, batch queued requests, and limit the queue size."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

from starlette.exceptions import HTTPException

from ...evaluation.predictions import Prediction
from ...utils.threads import use_threads

MAX_BATCH_TEXTS = 512  # a soft limit: the last request of a batch may exceed it


def _make_overload_error() -> HTTPException:
    return HTTPException(503, "Too many requests are waiting.", {"Retry-After": "1"})


class RequestLimiter:
    """Limits the count and total body size of in-flight requests, and rejects the excess."""

    def __init__(self, max_requests: int, max_bytes: int) -> None:
        self.free_requests = max_requests
        self.free_bytes = max_bytes

    @contextmanager
    def admit_request(self) -> Iterator[Callable[[int], None]]:
        """Yield a function that reserves bytes as they arrive, until the request ends."""
        reserved_bytes = 0

        def reserve_bytes(byte_count: int) -> None:
            nonlocal reserved_bytes
            if byte_count > self.free_bytes:
                raise _make_overload_error()
            self.free_bytes -= byte_count
            reserved_bytes += byte_count

        if not self.free_requests:
            raise _make_overload_error()
        self.free_requests -= 1
        try:
            yield reserve_bytes
        finally:
            self.free_requests += 1
            self.free_bytes += reserved_bytes


class WorkerThread:
    """Runs functions sequentially on one background thread."""

    def __init__(self, thread_count: int) -> None:
        self._thread_count = thread_count
        self._executor = ThreadPoolExecutor(1)

    async def run[Argument, Result](
        self, function: Callable[[Argument], Result], argument: Argument
    ) -> Result:
        def call_function() -> Result:
            with use_threads(self._thread_count):
                return function(argument)

        return await asyncio.get_running_loop().run_in_executor(self._executor, call_function)


class _Job(NamedTuple):
    texts: list[str]
    future: asyncio.Future[list[Prediction]]


class RequestBatcher:
    """Merges the requests that arrive during a prediction into the next batch."""

    def __init__(
        self, predict: Callable[[list[str]], list[Prediction]], worker: WorkerThread
    ) -> None:
        self._predict = predict
        self._worker = worker
        self._pending_jobs: deque[_Job] = deque()
        self._drain_task: asyncio.Task[None] | None = None

    async def predict(self, texts: list[str]) -> list[Prediction]:
        job = _Job(texts, asyncio.get_running_loop().create_future())
        self._pending_jobs.append(job)
        if self._drain_task is None or self._drain_task.done():
            self._drain_task = asyncio.create_task(self._drain_queue())
        return await asyncio.shield(job.future)  # cancellation must not affect the batch

    async def _drain_queue(self) -> None:
        while self._pending_jobs:
            jobs = []
            text_count = 0
            while self._pending_jobs and text_count < MAX_BATCH_TEXTS:
                jobs.append(self._pending_jobs.popleft())
                text_count += len(jobs[-1].texts)
            await self._predict_jobs(jobs)

    async def _predict_jobs(self, jobs: list[_Job]) -> None:
        texts = [text for job in jobs for text in job.texts]
        try:
            predictions = iter(await self._worker.run(self._predict, texts))
        except Exception as error:
            if len(jobs) == 1:
                jobs[0].future.set_exception(error)
            else:  # retry individually, so that only the invalid request fails
                for job in jobs:
                    await self._predict_jobs([job])
            return
        for job in jobs:
            job.future.set_result(list(islice(predictions, len(job.texts))))
