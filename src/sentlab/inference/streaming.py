"""Stream predictions in constant memory: reading, tokenization and inference run concurrently."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from queue import Queue, ShutDown
from typing import Any

from ..data.readers.decoding import MAX_TEXT_LENGTH, make_text_length_error
from ..data.readers.records import Record
from ..features.base import FEATURIZERS, WordFeaturizer
from ..pipelines.base import Pipeline
from ..serialization.migration import migrate_settings
from ..serialization.saving import SavedModel
from ..text.encoding import Texts
from ..utils.threads import get_thread_count, limit_kernel_threads
from .writers import Writer

BLOCK_CHARACTERS = 1 << 25
ROW_OVERHEAD_CHARACTERS = 500  # memory per row in addition to its text
PIPE_CHUNKS_PER_BLOCK = 256  # piped input is queued in chunks smaller than a block
MAX_PREFETCHED_BLOCKS = 3  # tokenized while the model loads: importing PyTorch takes a second

Chunk = tuple[list[Record], int]  # records, and their size in characters


def _split_records(records: Iterable[Record], max_size: int) -> Iterator[Chunk]:
    chunk = []
    size = 0
    for record in records:
        if len(record.text) > MAX_TEXT_LENGTH:
            raise make_text_length_error(record.location)
        chunk.append(record)
        size += len(record.text) + ROW_OVERHEAD_CHARACTERS
        if size > max_size:
            yield chunk, size
            chunk = []
            size = 0
    if chunk:
        yield chunk, size


def _iter_blocks(pending: Queue[Chunk]) -> Iterator[list[Record]]:
    """Merge the queued chunks into blocks, without waiting for more input to fill a block."""
    with suppress(ShutDown):
        while True:
            block, size = pending.get()
            while size <= BLOCK_CHARACTERS and not pending.empty():
                records, chunk_size = pending.get()
                block += records
                size += chunk_size
            yield block


def _make_preprocessor(saved_model: SavedModel) -> Callable[[list[str]], Texts]:
    """Return the tokenizer if the model needs only tokens, or else the identity function."""
    settings = migrate_settings(saved_model.description)
    if settings["model"]["name"] != "ensemble":
        featurizer_class = FEATURIZERS[settings["featurizer"]["name"]]
        is_builtin = featurizer_class.__module__.startswith(
            "sentlab."
        )  # a plugin's may need its fitted state
        if (
            is_builtin
            and issubclass(featurizer_class, WordFeaturizer)
            and featurizer_class.supports_lazy_transform
        ):
            return featurizer_class(
                featurizer_class.Settings.parse(settings["featurizer"], "featurizer")
            ).tokenize
    return lambda texts: texts


class StreamPredictor:
    """Calls `write` with each block of records and its decisions, in input order."""

    def __init__(self, saved_model: SavedModel, device: str, write: Writer) -> None:
        self._saved_model = saved_model
        self._device = device
        self._write = write
        self._preprocess = _make_preprocessor(saved_model)

    @cached_property
    def _pipeline(self) -> Pipeline:
        return self._saved_model.load(self._device)

    def predict_file(self, records: Iterable[Record]) -> None:
        self._predict_chunks(_split_records(records, BLOCK_CHARACTERS), queue_size=1)

    def predict_pipe(self, record_batches: Iterable[Iterable[Record]]) -> None:
        """Predict each batch of `record_batches` without waiting for the next."""
        _ = self._pipeline  # raise load errors before blocking on input
        max_size = BLOCK_CHARACTERS // PIPE_CHUNKS_PER_BLOCK
        self._predict_chunks(
            (chunk for rows in record_batches for chunk in _split_records(rows, max_size)),
            PIPE_CHUNKS_PER_BLOCK,
        )

    def _predict_block(
        self, previous_future: Future[Any], block: list[Record], texts: Texts
    ) -> None:
        previous_future.result()  # propagate an earlier block's error before writing
        self._write(block, self._pipeline.predict_decisions(texts))
        sys.stdout.flush()

    def _predict_blocks(self, blocks: Iterable[list[Record]]) -> None:
        # Half the threads tokenize. Read the count first: the call blocks during PyTorch's import.
        thread_count = max(get_thread_count() // 2, 1)
        with ThreadPoolExecutor(1) as prediction_executor:
            load_future = prediction_executor.submit(lambda: self._pipeline)
            pending: deque[Future[Any]] = deque([load_future])
            for block in blocks:
                with limit_kernel_threads(thread_count):
                    texts = self._preprocess([record.text for record in block])
                pending.append(
                    prediction_executor.submit(self._predict_block, pending[-1], block, texts)
                )
                while len(pending) > (1 if load_future.done() else MAX_PREFETCHED_BLOCKS):
                    pending.popleft().result()
            pending[-1].result()

    def _predict_chunks(self, chunks: Iterator[Chunk], queue_size: int) -> None:
        """Read `chunks` on the calling thread. At most `queue_size` of them are queued."""
        pending: Queue[Chunk] = Queue(queue_size)
        with ThreadPoolExecutor(1) as tokenizer_executor:
            prediction_future = tokenizer_executor.submit(
                self._predict_blocks, _iter_blocks(pending)
            )
            prediction_future.add_done_callback(
                lambda _: pending.shutdown()
            )  # unblocks `put` on an error
            try:
                with suppress(ShutDown):
                    for chunk in chunks:
                        pending.put(chunk)
            finally:
                pending.shutdown()
                prediction_future.result()
