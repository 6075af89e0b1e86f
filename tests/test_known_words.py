"""`no_known_words` ignores punctuation, and counts emoticons and emoji, for every featurizer."""

import pytest
from helpers import fit_test_featurizer, make_reviews

from sentlab.features.base import Featurizer

ENDINGS = [" .", ", !", " :)", " 😍", " ^_^", " ... ?"]
ROWS = [(text + ENDINGS[index % 6], label) for index, (text, label) in enumerate(make_reviews(60))]
EXPECTED = {
    "ужасный фильм": False,
    "ужасный фильм.": False,
    "太差了，不要看!": False,
    "... ?!": False,
    "": False,
    "ужасный фильм. superb": True,
    "фильм :)": True,
    "фильм ^_^": True,
    "фильм 😍!": True,
    "фильм 😡!": False,
}


@pytest.mark.parametrize(
    "overrides",
    [
        "featurizer=tfidf featurizer.subwords=false",
        "featurizer=tfidf featurizer.subwords=true",
        "featurizer=tfidf tokenizer.kind=characters",
        "model=piv",
        "model=lstm featurizer.subwords=false",
        "model=lstm featurizer.subwords=true",
        "model=char_cnn",
        "featurizer=word2vec vectors.source=random",
        "featurizer=doc2vec",
    ],
)
def test_punctuation_does_not_count_as_known_word(overrides, tmp_path):
    featurizer, _ = fit_test_featurizer(tmp_path, ROWS, *overrides.split())
    texts = list(EXPECTED)
    assert featurizer.has_known_features(
        texts, featurizer.extract_features(texts)
    ).tolist() == list(EXPECTED.values())
    for text, expected in EXPECTED.items():
        assert featurizer.has_known_features(
            [text], featurizer.extract_features([text])
        ).tolist() == [expected]


def test_word_without_a_feature_is_not_known(tmp_path):
    rows = [*ROWS, ("seldom seldom", "good")]
    overrides = "featurizer=tfidf", "featurizer.subwords=false", "featurizer.min_df=2"
    featurizer, _ = fit_test_featurizer(tmp_path, rows, *overrides)
    assert "seldom" in featurizer.get_known_words()
    assert not featurizer.has_known_features(["seldom."], featurizer.extract_features(["seldom."]))[
        0
    ]


def test_featurizer_without_vocabulary_treats_non_punctuation_as_known():
    texts = ["фильм", "😡", ":-(", "... ?!", " "]
    assert Featurizer.has_known_features(None, texts, None).tolist() == [
        True,
        True,
        True,
        False,
        False,
    ]
