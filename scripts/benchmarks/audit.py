"""Flip 100 of 2,000 Yelp labels, and count those among the 100 rows that each tool doubts most.

Any `data` options choose other reviews of two classes, as in

python scripts/benchmark.py audit data=yelp5 data.path=stars.tgz \\
    'data.labels={1:bad,2:bad,3:null,4:good,5:good}'
"""

import csv
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

from sentlab.data.corpus import Corpus

from ._corpora import load_configured_corpus
from ._shared import SENTLAB_COMMAND, measure_command

ROW_COUNT = 2000
FLIPPED_COUNT = 100
CLEANLAB_COMMAND = sys.executable, Path(__file__).with_name("_cleanlab.py")


def write_noisy_reviews(corpus: Corpus, seed: int, file: Path) -> set[str]:
    """Write the reviews, and return the ids of those with a flipped label."""
    rng = np.random.default_rng(seed)
    rows = rng.choice(corpus.splits["train"], ROW_COUNT, replace=False)
    flipped = rng.choice(ROW_COUNT, FLIPPED_COUNT, replace=False)
    labels = corpus.labels[rows]
    labels[flipped] ^= 1
    with file.open("w", encoding="utf-8", newline="") as stream:
        lines = zip(range(ROW_COUNT), corpus.get_texts(rows).read_strings(), labels, strict=True)
        csv.writer(stream).writerows([("id", "text", "label"), *lines])
    return set(map(str, flipped))


def main(*overrides: str, seeds: int = 5) -> None:
    corpus = load_configured_corpus("data=yelp2", *overrides)
    results = defaultdict(list)
    for seed in range(seeds):
        with tempfile.TemporaryDirectory() as directory:
            reviews = Path(directory, "reviews.csv")
            output_path = Path(directory, "suspects.csv")
            flipped = write_noisy_reviews(corpus, seed, reviews)
            commands = {
                "sentlab audit": (
                    *SENTLAB_COMMAND,
                    "audit",
                    f"data.path={reviews}",
                    "--out",
                    output_path,
                ),
                "cleanlab, TF-IDF of words": (*CLEANLAB_COMMAND, reviews, 1, output_path),
                "cleanlab, TF-IDF of words and pairs": (*CLEANLAB_COMMAND, reviews, 2, output_path),
            }
            for name, command in commands.items():
                seconds, _ = measure_command(*command, SENTLAB_CACHE=f"{directory}/cache")
                with output_path.open(encoding="utf-8-sig", newline="") as file:
                    ranking = [row["id"] for row in csv.DictReader(file)]
                results[name].append((len(flipped.intersection(ranking[:FLIPPED_COUNT])), seconds))
    for name, pairs in results.items():
        counts, durations = zip(*pairs, strict=True)
        print(
            f"  {name}: {np.mean(counts):.1f} of {FLIPPED_COUNT} {counts} in "
            f"{np.median(durations):.1f} s"
        )
