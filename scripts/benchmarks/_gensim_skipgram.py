"""gensim's side of `skipgram`. It runs in gensim's environment, and prints its best seconds.

python -m benchmarks._gensim_skipgram DIRECTORY VOCABULARY_SIZE WORD2VEC_ARGUMENTS_AS_JSON

DIRECTORY holds `corpus.txt`, with one text's word ids on each line, and receives `vectors.npy`.
"""

import json
import sys
from collections import Counter
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from gensim.models import Word2Vec

from ._shared import measure_best_time


def time_training(directory: Path, vocabulary_size: int, arguments: dict[str, float]) -> float:
    corpus_path = directory / "corpus.txt"
    texts = [line.split() for line in corpus_path.read_text("ascii").splitlines()]
    frequencies = Counter(chain.from_iterable(texts))
    vectors = np.zeros((vocabulary_size, int(arguments["vector_size"])))

    def train_model(**source: object) -> None:
        model = Word2Vec(sg=1, min_count=1, **arguments)
        model.build_vocab_from_freq(frequencies)
        model.train(**source, total_words=frequencies.total(), epochs=1)
        vectors[list(map(int, model.wv.index_to_key))] = model.wv.vectors

    sources = {"corpus_iterable": texts}, {"corpus_file": str(corpus_path)}
    seconds = min(measure_best_time(partial(train_model, **source)) for source in sources)
    np.save(directory / "vectors.npy", vectors)
    return seconds


if __name__ == "__main__":
    print(time_training(Path(sys.argv[1]), int(sys.argv[2]), json.loads(sys.argv[3])))
