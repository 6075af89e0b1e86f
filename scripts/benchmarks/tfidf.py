"""TF-IDF from 50,000 raw texts in memory, against scikit-learn's."""

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

from sentlab.config.composing import compose_config
from sentlab.data.training_data import TrainingData
from sentlab.evaluation.metrics import LabelSpace
from sentlab.features.bag import BagOfWords

from ._imdb import prepare_data
from ._shared import measure_best_time, print_rate_comparison


def main() -> None:
    corpus = prepare_data().corpus
    rows = np.append(corpus.splits["train"], corpus.splits["test"])
    texts, labels = corpus.get_texts(rows).read_strings(), corpus.labels[rows]
    for max_ngram in (1, 2):
        config = compose_config(["model=svm", f"featurizer.ngrams={max_ngram}"])
        bag = BagOfWords(BagOfWords.Settings.parse(config["featurizer"]))
        vectorizer = TfidfVectorizer(
            ngram_range=(1, max_ngram), min_df=2, sublinear_tf=True, dtype=np.float32
        )

        def featurize_with_sentlab(bag: BagOfWords = bag) -> None:
            tokens = bag.tokenize(texts)  # once, as a run's cache arranges
            bag.fit(TrainingData(tokens, labels, tokens, [], [], labels[:0], LabelSpace([])))
            bag.transform(tokens)

        peer_seconds = measure_best_time(lambda v=vectorizer: v.fit_transform(texts))
        print_rate_comparison(
            f"up to {max_ngram}-grams",
            "texts/s",
            len(texts) / measure_best_time(featurize_with_sentlab),
            "scikit-learn",
            len(texts) / peer_seconds,
        )
