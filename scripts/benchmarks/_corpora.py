"""Corpora of any size, recombined from real sentences. They serve for time and memory only."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from sentlab.config.composing import compose_config
from sentlab.data.corpus import Corpus, load_corpus
from sentlab.data.settings import DataSettings

_SENTENCE = re.compile(r"[^.!?。！？\n\\]{8,400}[.!?。！？]*")
NOISE_FRACTION = 0.5  # the share of sentences from any class, so that the task is not trivial


def load_configured_corpus(*overrides: str) -> Corpus:
    return load_corpus(DataSettings.parse(compose_config(overrides)["data"]))


@cache
def _collect_sentences(dataset: str) -> tuple[pa.Array, np.ndarray]:
    """By class, and where each class starts."""
    corpus = load_configured_corpus(f"data={dataset}")
    pools = [
        _SENTENCE.findall(
            "\n".join(corpus.get_texts(rows[:10_000]).read_strings()).replace("<br />", "\n")
        )
        for rows in (np.flatnonzero(corpus.labels == index) for index in range(len(corpus.classes)))
    ]
    all_sentences = pa.array([sentence.strip() for pool in pools for sentence in pool])
    return all_sentences, np.cumsum([0, *map(len, pools)])


def generate_blocks(
    dataset: str, row_count: int, mean_length: int, seed: int = 0
) -> Iterator[pa.Table]:
    """Blocks of `label` (from 1) and `text`. A made-up word in each grows the vocabulary."""
    (pool, starts), rng = _collect_sentences(dataset), np.random.default_rng(seed)
    mean_sentence_count = max(1, mean_length / (1 + pc.mean(pc.utf8_length(pool)).as_py()))
    for start in range(0, row_count, 50_000):
        labels = rng.integers(len(starts) - 1, size=min(50_000, row_count - start))
        counts = rng.geometric(1 / mean_sentence_count, len(labels))
        sentence_labels = np.repeat(labels, counts)
        sentence_indices = rng.integers(starts[sentence_labels], starts[sentence_labels + 1])
        sentence_indices = np.where(
            rng.random(len(sentence_labels)) < NOISE_FRACTION,
            rng.permutation(sentence_indices),
            sentence_indices,
        )
        lists = pa.ListArray.from_arrays(np.append(0, counts.cumsum()), pool.take(sentence_indices))
        rare_words = pa.array(np.exp(rng.uniform(7, 19, len(labels))).astype(int)).cast(pa.string())
        texts = pc.binary_join_element_wise(pc.binary_join(lists, " "), rare_words, " zq")
        yield pa.table({"label": labels + 1, "text": texts})


def write_csv(file: Path, blocks: Iterator[pa.Table], header: bool) -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("wb") as stream:
        for index, block in enumerate(blocks):
            csv.write_csv(block, stream, csv.WriteOptions(include_header=header and not index))
    return file


def write_official_layout(dataset: str, directory: Path, fraction: float = 1) -> Path:
    """Yelp or Amazon as it unpacks, with this share of the official rows and texts as long."""
    source = compose_config([f"data={dataset}"])["data"]["source"]
    for seed, (split, row_count) in enumerate(source["rows"].items()):
        blocks = generate_blocks(
            dataset, round(row_count * fraction), 720 if "yelp" in dataset else 410, seed
        )
        if "amazon" in dataset:
            blocks = (
                block.add_column(1, "title", pc.utf8_slice_codeunits(block["text"], 0, 24))
                for block in blocks
            )
        write_csv(directory / source["unpacked"] / f"{split}.csv", blocks, header=False)
    return directory / source["unpacked"]
