# /// script
# requires-python = ">=3.11,<3.14"
# dependencies = [
#     "gensim==4.4.0",
#     "numpy==2.4.6",
#     "scipy==1.17.1",
#     "smart-open==11.0.0",
#     "wrapt==2.5.2",
# ]
#
# [tool.uv]
# no-build = true
# ///
"""Train vectors with gensim. `vectors/gensim_backend.py` runs this in the pinned environment.

The argument is a directory with `corpus.npz` and `options.json`, and receives `vectors.npy`.
Each line of standard output is a count of the tokens read since the previous line.
"""

import itertools
import json
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from gensim.models.doc2vec import Doc2Vec, TaggedDocument
from gensim.models.word2vec import MAX_WORDS_IN_BATCH, Word2Vec

PROGRESS_INTERVAL = 10_000  # tokens


def iterate_documents(
    ids: np.ndarray, offsets: np.ndarray, order: np.ndarray
) -> Iterator[TaggedDocument]:
    unreported_count = 0
    for index in order.tolist():
        words = ids[offsets[index] : offsets[index + 1]].tolist()
        # gensim silently drops a document's tokens beyond MAX_WORDS_IN_BATCH.
        for start in range(0, len(words), MAX_WORDS_IN_BATCH):
            yield TaggedDocument(words[start : start + MAX_WORDS_IN_BATCH], [index])
        unreported_count += len(words)
        if unreported_count >= PROGRESS_INTERVAL:
            print(unreported_count, flush=True)
            unreported_count = 0
    print(unreported_count, flush=True)


def train_vectors(directory: Path) -> None:
    options = json.loads((directory / "options.json").read_text("utf-8"))
    with np.load(directory / "corpus.npz") as corpus:
        ids, offsets, counts, order = (corpus[key] for key in ("ids", "offsets", "counts", "order"))
    documents = iterate_documents(ids, offsets, order)
    if options["model"] == "doc2vec":
        model = Doc2Vec(**options["arguments"])
        model.dv.index_to_key = list(range(len(offsets) - 1))
    else:
        model = Word2Vec(**options["arguments"])
        documents = (document.words for document in documents)
    model.build_vocab_from_freq(
        {word: count for word, count in enumerate(counts.tolist()) if count}
    )
    # `order` holds all epochs, so that the last can be partial. gensim rejects a bare generator.
    model.train(itertools.chain(documents), total_words=options["total_words"], epochs=1)
    vectors = np.zeros((2, len(counts), model.vector_size), np.float32)
    vectors[:, model.wv.index_to_key] = model.wv.vectors, model.syn1neg
    np.save(directory / "vectors.npy", vectors)


def terminate_process(hook_arguments: threading.ExceptHookArgs) -> None:
    """End the process when a thread raises, since gensim would wait for that thread forever."""
    traceback.print_exception(hook_arguments.exc_value)
    signal.raise_signal(signal.SIGTERM)


if __name__ == "__main__":
    threading.excepthook = terminate_process
    print(0, flush=True)  # tells the caller that the environment works
    train_vectors(Path(sys.argv[1]))
