"""The featurizer base classes and their registry."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Literal

import numpy as np

from ..data.training_data import TrainingData
from ..errors import SentlabError
from ..registry import BUILT_IN_FEATURIZERS, Registry
from ..settings import Count, Section
from ..text.encoding import Texts, TokenizedTexts, to_strings, tokenize
from ..text.punctuation import has_content, remove_punctuation
from ..text.tokenizer import Tokenizer
from ..text.vocabulary import UNKNOWN_ID, Vocabulary
from .batches import DenseRows, Features, Sequences, SparseRows, build_features

FeatureFormat = Literal["sequences", "sparse", "dense", "strings", "views"]
State = dict[str, Any]  # arrays and JSON values


class Featurizer(ABC):
    """Base class of featurizers, which transform texts into a model's input.

    A subclass sets `gives`, and implements `transform` and `size`. One that learns from data also
    implements `fit`, `state` and `restore`.

    Parameters
    ----------
    settings : Settings
        The validated `featurizer` config section, as an instance of the subclass's `Settings`.

    Attributes
    ----------
    gives : {"sequences", "sparse", "dense", "strings", "views"}
        The format of the features. It must be in the model's `takes`.
    """

    class Settings(Section):
        name: str

    gives: ClassVar[FeatureFormat]
    device = "cpu"  # used by featurizers that run a neural network

    def __init__(self, settings: Any) -> None:
        self.settings = settings
        self.fit_statistics: dict[
            str, float
        ] = {}  # statistics from `fit`, for `compute_statistics`

    def fit(self, data: TrainingData) -> None:  # noqa: B027
        """Fit the state that `transform` needs.

        Parameters
        ----------
        data : TrainingData
            The training split: `data.texts`, `data.labels` and `data.unlabeled`.
        """

    @abstractmethod
    def transform(self, texts: Texts) -> Features:
        """Compute the features of `texts`.

        Parameters
        ----------
        texts : Texts
            The texts, which `sentlab.text.encoding.tokenize` and `to_strings` accept.

        Returns
        -------
        Sequences, SparseRows, DenseRows or Strings
            One row per text, in the format that `gives` declares. Ids and column indices must be
            less than `size`.
        """

    def extract_features(self, texts: Texts) -> Any:
        """Call `transform`, or defer it per batch if it is cheap and `texts` is very large."""
        return self.transform(texts)

    @property
    @abstractmethod
    def size(self) -> int:
        """The vocabulary size for sequences, or the column count for feature rows."""

    def state(self) -> State:
        """Return the state that `fit` learned, for serialization.

        Returns
        -------
        dict
            NumPy arrays and JSON values, by name.
        """
        return {}

    def restore(self, state: State) -> None:  # noqa: B027
        """Load the fitted state.

        Parameters
        ----------
        state : dict
            A result of `state()`.
        """

    def compute_statistics(self, texts: Texts) -> dict[str, float]:
        """Return coverage statistics for `texts`, such as the unknown word rate."""
        return {}

    def has_known_features(self, texts: Texts, features: Features) -> np.ndarray:
        """Return a mask of the `texts` that have a known feature other than punctuation."""
        return np.array(list(map(has_content, to_strings(texts))), bool)

    def get_known_words(self) -> list[str]:
        """Return the words with ids from 1, in descending order of frequency."""
        return []

    def get_word_vectors(self) -> np.ndarray | None:
        """Return the word vectors, (word ids, dim), or None if the featurizer has none."""
        return None

    def get_input_names(self) -> list[str | None]:
        """Return the name of each id or column, for an exported model."""
        return [None, *self.get_known_words()]

    def tokenize_words(self, text: str) -> TokenizedTexts | None:
        """Tokenize `text` for an explanation, or return None if the tokens are not words."""
        return None

    def attribute_to_words(self, text: TokenizedTexts, weights: np.ndarray) -> np.ndarray | None:
        """Decompose `transform(text) @ weights` by word, or return None if that is not exact."""
        return None

    def detokenize(self, ids: list[int]) -> str:
        """Decode `ids` into a string that can be appended to a prompt."""
        raise SentlabError(
            f"featurizer={self.settings.name} cannot decode ids into text. "
            "Use featurizer=tokens or featurizer=chars."
        )

    def get_reports(self) -> dict[str, Any]:
        """Return the contents of JSON files for the run directory, by file stem."""
        return {}


def _reduce_any_per_row(mask: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    true_counts = offsets - (~mask).nonzero()[0].searchsorted(offsets)
    return true_counts[1:] > true_counts[:-1]


class WordFeaturizer(Featurizer):
    """A featurizer whose `fit` builds a vocabulary.

    Parameters
    ----------
    settings : Settings
        Includes the `tokenizer` and the vocabulary's `min_count`, `max_count` and `max_words`.

    Attributes
    ----------
    vocabulary : Vocabulary
        Maps words to ids after `fit` or `restore`. Id 0 is the unknown word.
    """

    class Settings(Featurizer.Settings):
        tokenizer: Tokenizer
        min_count: Count
        max_count: Count | None
        max_words: Count | None

    vocabulary: Vocabulary
    supports_lazy_transform: ClassVar[bool] = (
        False  # whether `transform` is cheap enough to repeat in each epoch
    )

    def tokenize(self, texts: Texts) -> TokenizedTexts:
        return tokenize(texts, self.settings.tokenizer)

    def extract_features(self, texts: Texts) -> Any:
        if not self.supports_lazy_transform:
            return self.transform(texts)
        tokens = self.tokenize(texts)
        return build_features(
            self.estimate_sizes(tokens), lambda rows: self.transform(tokens[rows])
        )

    def estimate_sizes(self, tokens: TokenizedTexts) -> np.ndarray:
        """Estimate the number of stored feature values for each text."""
        return tokens.sizes()

    def has_known_features(self, texts: Texts, features: Features) -> np.ndarray:
        tokens = self.tokenize(texts)
        has_features = self._has_features(tokens, features)
        ids, offsets = self.vocabulary.encode(tokens)
        has_known_word = _reduce_any_per_row(self._is_content_feature(ids), offsets)
        # The features of these texts come from subwords, n-grams, emoticons or punctuation.
        ambiguous_rows = np.flatnonzero(has_features & ~has_known_word)
        if len(ambiguous_rows):
            content = remove_punctuation(tokens[ambiguous_rows])
            has_features[ambiguous_rows] = self._has_features(content, self.transform(content))
        return has_features

    def _is_content_feature(self, ids: np.ndarray) -> np.ndarray:
        """Return a mask of the `ids` that are features and are not punctuation."""
        return self.vocabulary.content_mask[ids]

    def _has_features(self, tokens: TokenizedTexts, features: Features) -> np.ndarray:
        if isinstance(features, SparseRows):
            return features.sizes() > 0
        if isinstance(features, DenseRows):
            return np.asarray(features.to_array().any(1))
        if not isinstance(features, Sequences):
            features = Sequences(*self.vocabulary.encode(tokens))
        ids, offsets = features.to_arrays()
        return _reduce_any_per_row(ids != UNKNOWN_ID, offsets)

    def get_known_words(self) -> list[str]:
        return self.vocabulary.words

    def tokenize_words(self, text: str) -> TokenizedTexts | None:
        return self.tokenize([text])

    def get_fitting_texts(self, data: TrainingData) -> Texts:
        return data.pretraining_texts

    def fit(self, data: TrainingData) -> None:
        count_limits = self.settings.min_count, self.settings.max_count, self.settings.max_words
        self.vocabulary = Vocabulary.fit(self.tokenize(self.get_fitting_texts(data)), *count_limits)

    def state(self) -> State:
        return {"vocabulary": self.vocabulary.words}

    def restore(self, state: State) -> None:
        self.vocabulary = Vocabulary(state["vocabulary"])

    def compute_statistics(self, texts: Texts) -> dict[str, float]:
        ids, offsets = self.vocabulary.encode(self.tokenize(texts).sample())
        return {
            **self.fit_statistics,
            "vocabulary": len(self.vocabulary.words),
            "unknown_word_rate": np.count_nonzero(ids == UNKNOWN_ID) / max(len(ids), 1),
            "median_tokens": float(np.median(np.diff(offsets))),
        }


FEATURIZERS = Registry[Featurizer]("featurizer", BUILT_IN_FEATURIZERS)
