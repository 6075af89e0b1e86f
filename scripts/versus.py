"""experiment=best beside fastText and TF-IDF + LinearSVC, all on the same splits.

python scripts/versus.py
python scripts/versus.py "data=yelp5 data.path=stars.tgz"

The peers get sentlab's tokens and training texts, and the validation texts choose their settings.
"""

import argparse
import shlex
import tempfile
from pathlib import Path
from statistics import mean

import numpy as np
from benchmarks._fasttext import FastText, write_examples
from benchmarks._shared import run_train_command
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.svm import LinearSVC

from sentlab.config.composing import compose_config
from sentlab.data.corpus import load_corpus
from sentlab.data.protocols import PROTOCOLS
from sentlab.runs.settings import RunSettings
from sentlab.text.encoding import to_strings, tokenize

DATASETS = [
    "data=imdb",
    "data=mr protocol=kfold",
    "data=sst2",
    "data=sst5",
    "data=yelp5",
    "data=amazon5",
    "data=hotel protocol=kfold protocol.folds=5",
]
Split = tuple[list[str], np.ndarray]


def evaluate_linear_svc(train: Split, *evaluation_splits: Split) -> float:
    options = {"token_pattern": r"\S+", "ngram_range": (1, 2), "sublinear_tf": True, "min_df": 2}
    vectorizer = TfidfVectorizer(**options)
    rows = vectorizer.fit_transform(train[0])
    scored = [(vectorizer.transform(texts), labels) for texts, labels in evaluation_splits]
    models = (LinearSVC(C=c, random_state=0).fit(rows, train[1]) for c in (0.1, 0.3, 1, 3))
    return max(models, key=lambda model: model.score(*scored[0])).score(*scored[1])


def evaluate_fasttext(*splits: Split, seed: int) -> float:
    with tempfile.TemporaryDirectory() as directory:
        train, *evaluation_splits = (
            write_examples(Path(directory, str(index)), *split)
            for index, split in enumerate(splits)
        )
        model, scores = FastText(Path(directory)), []
        for epochs in (5, 10, 25):
            model.train(train, epochs, seed)
            scores.append([model.compute_accuracy(file) for file in evaluation_splits])
    return max(scores, key=lambda pair: pair[0])[1]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("datasets", nargs="*", default=DATASETS)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    for line in options.datasets:
        overrides, seeds = shlex.split(line), range(options.seeds)
        settings = RunSettings.parse(compose_config(overrides))
        corpus, svc_scores, fasttext_scores = load_corpus(settings.data), [], []
        for fold in PROTOCOLS[settings.protocol["name"]].parse(settings.protocol).split(corpus):
            splits = [
                (
                    to_strings(tokenize(corpus.get_texts(rows), settings.tokenizer)),
                    corpus.labels[rows],
                )
                for rows in (np.append(fold.train, fold.phrases), fold.validation, fold.test)
            ]
            svc_scores.append(evaluate_linear_svc(*splits))
            fasttext_scores += [evaluate_fasttext(*splits, seed=seed) for seed in seeds]
        runs = [run_train_command("experiment=best", *overrides, f"seed={seed}") for seed in seeds]
        sentlab_scores = [100 * run.metrics["test"]["accuracy"] for run in runs]
        unlabeled = len(corpus.splits["unlabeled"])
        note = f"  (only sentlab also reads {unlabeled:,} unlabelled texts)" * bool(unlabeled)
        print(
            f"best {mean(sentlab_scores):.2f} "
            f"({' '.join(f'{score:.2f}' for score in sentlab_scores)})  "
            f"fastText {100 * mean(fasttext_scores):.2f}  LinearSVC "
            f"{100 * mean(svc_scores):.2f}  {line}{note}",
            flush=True,
        )


if __name__ == "__main__":
    main()
