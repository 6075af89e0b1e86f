"""Find the highest-weighted words and phrases of each class, for any model type.

A weight is the log odds of the class against the mean of the other classes.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TypedDict

import numpy as np
import pyarrow.parquet as pq
import regex
from scipy.sparse import csr_array
from scipy.sparse.linalg import lsqr

from ..features.ngrams import Ngrams
from ..pipelines.base import Pipeline
from ..runs.store.reading import read_config
from ..text.encoding import tokenize
from ..text.tokenizer import Tokenizer
from ..text.vocabulary import Vocabulary
from .explanation import FeatureWeight

MAX_TEXTS = 10_000  # sampled from the test split; more would barely change the rankings
MAX_CHARACTERS = 3_000_000
MAX_SCORED_TERMS = 3000  # applies to words and to phrases separately
MAX_PHRASE_LENGTH = 3  # in words
RIDGE_PENALTY = 10.0  # L2 regularization, which prevents rare words from ranking first

_TERM_PATTERN = regex.compile(r"(?:(?=\S*[\w\p{So}])\S++ ?)+")  # excludes punctuation-only tokens


class TopFeatures(TypedDict):
    words: list[FeatureWeight]
    phrases: list[FeatureWeight]  # weights exclude the effects of the individual words


Lexicon = dict[str, TopFeatures]  # by class


def find_top_features(run_directory: Path, top_k: int = 10) -> Lexicon:
    """Find the top `top_k` features of each class in a run, without loading its model.

    A surrogate ridge regression fits the predicted log odds from the n-grams of the test texts.
    """
    rows, texts = _load_test_sample(run_directory)
    lines = (run_directory / "predictions.jsonl").read_bytes().splitlines()
    predictions = [json.loads(lines[row])["probabilities"] for row in rows]
    classes = list(predictions[0])
    probabilities = np.array(
        [[prediction[name] for name in classes] for prediction in predictions], float
    )
    log_odds = _compute_one_vs_rest_logits(np.log(probabilities.clip(1e-4)))
    log_odds -= log_odds.mean(0)
    names, features = _extract_ngrams(run_directory, texts)
    if not names:
        return _rank_features([], np.empty((0, len(classes))), classes, top_k)
    weights = [lsqr(features, column, RIDGE_PENALTY**0.5, iter_lim=50)[0] for column in log_odds.T]
    return _rank_features(names, np.stack(weights, 1), classes, top_k)


def compute_model_lexicon(
    pipeline: Pipeline, run_directory: Path | None, top_k: int = 10
) -> Lexicon:
    """Score frequent words and phrases with `pipeline`, each as a separate text.

    They come from its vocabulary and, if `run_directory` is provided, from the test texts.
    """
    pipelines = [pipeline, *pipeline.get_children().values()]
    words = [
        word
        for member in pipelines
        if member.tokenize_text("")
        for word in member.get_known_words()
    ]
    phrases = []
    if run_directory:
        names, features = _extract_ngrams(run_directory, _load_test_sample(run_directory)[1])
        names_by_frequency = [
            names[column] for column in np.argsort(-features.sum(0), kind="stable")
        ]
        words += [name for name in names_by_frequency if " " not in name]
        phrases = [name for name in names_by_frequency if " " in name][:MAX_SCORED_TERMS]
    words = list(filter(_TERM_PATTERN.fullmatch, dict.fromkeys(words)))[:MAX_SCORED_TERMS]
    names = list(dict.fromkeys([*words, *" ".join(phrases).split(), *phrases]))

    # The empty text prevents an empty batch.
    log_odds = _compute_one_vs_rest_logits(pipeline.compute_logits([*names, ""]))[:-1]
    if names:  # most words are neutral, so the median estimates the model's class bias
        log_odds -= np.median(log_odds, 0)
    log_odds_by_term = dict(zip(names, log_odds, strict=True))
    weights = np.array(
        [_subtract_unigram_effects(name, log_odds_by_term) for name in names]
    ).reshape(log_odds.shape)
    return _rank_features(names, weights, pipeline.label_space.names, top_k)


def _subtract_unigram_effects(name: str, log_odds_by_term: Mapping[str, np.ndarray]) -> np.ndarray:
    """Subtract a phrase's largest positive word score, so that "not good" outranks "is great"."""
    if " " not in name:
        return log_odds_by_term[name]
    return log_odds_by_term[name] - np.max(
        [log_odds_by_term[word] for word in name.split()], 0
    ).clip(0)


def _compute_one_vs_rest_logits(logits: np.ndarray) -> np.ndarray:
    n_classes = logits.shape[1]
    return (logits - logits.mean(1, keepdims=True)) * n_classes / (n_classes - 1)


def _load_test_sample(run_directory: Path) -> tuple[np.ndarray, list[str]]:
    """Return the indices and texts of evenly spaced test rows."""
    texts = pq.read_table(run_directory / "test_texts.parquet")["text"]
    fraction = min(1, MAX_TEXTS / len(texts), MAX_CHARACTERS / texts.nbytes)
    sample_size = max(1, round(fraction * len(texts)))
    rows = np.arange(sample_size) * len(texts) // sample_size
    return rows, texts.take(rows).to_pylist()


def _extract_ngrams(run_directory: Path, texts: list[str]) -> tuple[list[str], csr_array]:
    """Return the n-grams that occur in several `texts`, and a binary (texts, n-grams) matrix."""
    run_tokenizer = read_config(run_directory)["tokenizer"]
    tokenizer = Tokenizer(
        kind="words",
        language=run_tokenizer["language"],
        lowercase=True,
        stem=False,
        stop_words=False,
        letters_only=False,
        language_letters=run_tokenizer["language_letters"],
    )
    tokens = tokenize(texts, tokenizer)
    if not len(tokens.ids):
        return [], csr_array((len(texts), 0))
    vocabulary = Vocabulary.fit(tokens, 1, None, None)
    ids = vocabulary.encode(tokens)
    ngrams = Ngrams.fit(*ids, len(vocabulary), MAX_PHRASE_LENGTH, min_count=3)
    columns, _, offsets = ngrams.count_features(*ids, np.arange(len(ngrams), dtype=np.int32))
    features = csr_array((np.ones(len(columns)), columns, offsets), (len(texts), len(ngrams)))
    repeated_columns = np.flatnonzero(features.sum(0) > 1)
    words = vocabulary.words
    names = [
        " ".join(words[word_id - 1] for word_id in ngrams.decode_column(int(index)))
        for index in repeated_columns
    ]
    is_term = np.array([bool(_TERM_PATTERN.fullmatch(name)) for name in names], bool)
    return list(filter(_TERM_PATTERN.fullmatch, names)), features[:, repeated_columns[is_term]]


def _rank_features(
    names: list[str], weights: np.ndarray, classes: list[str], top_k: int
) -> Lexicon:
    is_phrase = np.array([" " in name for name in names], bool)

    def select_top_features(column: np.ndarray, mask: np.ndarray) -> list[FeatureWeight]:
        order = np.argsort(-column, kind="stable")
        top_indices = order[(mask & (column > 0))[order]][:top_k]
        return [{"text": names[index], "weight": float(column[index])} for index in top_indices]

    return {
        name: {
            "words": select_top_features(column, ~is_phrase),
            "phrases": select_top_features(column, is_phrase),
        }
        for name, column in zip(classes, weights.T, strict=True)
    }
