"""`sentlab.Classifier` on a few thousand short texts, against a scikit-learn TF-IDF pipeline.

The pipeline fits once, with one value of C. `Classifier` chooses among three, and fits again.
"""

from functools import partial

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.svm import LinearSVC

import sentlab

from ._corpora import load_configured_corpus
from ._shared import measure_best_time, print_rate_comparison

BATCH_TEXT_COUNT = 2000  # texts to predict at once
SINGLE_TEXT_COUNT = 200  # and one at a time
REPEATS = 5


def _build_peer(subwords: bool) -> Pipeline:
    tfidf = partial(TfidfVectorizer, min_df=2, sublinear_tf=True)
    bags = [tfidf(ngram_range=(1, 2)), tfidf(analyzer="char_wb", ngram_range=(1, 4))]
    return make_pipeline(make_union(*bags) if subwords else bags[0], LinearSVC())


def _measure_throughputs(
    model: Pipeline, texts: list[str], labels: np.ndarray, new_texts: list[str]
) -> dict:
    def predict_individually() -> None:
        for text in new_texts[:SINGLE_TEXT_COUNT]:
            model.predict([text])

    return {
        "fit": len(texts) / measure_best_time(lambda: model.fit(texts, labels), REPEATS),
        "predict": len(new_texts) / measure_best_time(lambda: model.predict(new_texts), REPEATS),
        "one text": SINGLE_TEXT_COUNT / measure_best_time(predict_individually, REPEATS),
    }


def main() -> None:
    corpus = load_configured_corpus("data=mr")
    rows = corpus.splits["train"]  # in the order of their hashes, and so shuffled
    texts = corpus.get_texts(rows).read_strings()
    labels = corpus.labels[rows]
    new_texts = texts[-BATCH_TEXT_COUNT:]
    for size in (2000, 5000):
        for subwords in (False, True):
            print(f"  {size:,} texts, {'with' if subwords else 'without'} subwords on both sides")
            models = sentlab.Classifier("svm", featurizer__subwords=subwords), _build_peer(subwords)
            result, peer_result = (
                _measure_throughputs(model, texts[:size], labels[:size], new_texts)
                for model in models
            )
            for name in result:
                print_rate_comparison(
                    f"  {name}", "texts/s", result[name], "scikit-learn", peer_result[name]
                )
            result, peer_result = (
                np.mean(model.predict(new_texts) == labels[-BATCH_TEXT_COUNT:]) for model in models
            )
            print(f"    accuracy: {result:.1%}; scikit-learn {peer_result:.1%}")

    cnn = sentlab.Classifier("simplified_cnn", featurizer__subwords=False, trainer__epochs=1)
    result, peer_result = (
        _measure_throughputs(m, texts[:2000], labels[:2000], new_texts)
        for m in (cnn, _build_peer(False))
    )
    print_rate_comparison(
        "one text with the CNN",
        "texts/s",
        result["one text"],
        "scikit-learn",
        peer_result["one text"],
    )
