"""Bags of words, their n-grams and their subwords: `binary`, `tf` and `tfidf`."""

import math
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from ..data.training_data import TrainingData
from ..errors import SentlabError
from ..kernels import bags, sparse
from ..settings import Count, PositiveFloat, UnitFraction
from ..text.encoding import Texts, TokenizedTexts
from .base import FEATURIZERS, FeatureFormat, State
from .batches import LazyFeatures, SparseRows, blocks, concatenate_columns
from .ngrams import MAX_NGRAMS, Ngrams
from .selection import Selector, compute_feature_scores, compute_log_count_ratios, rank_features
from .subwords import Mask, SubwordFeaturizer

SUBWORDS_PER_TOKEN = 12  # approximate; used to estimate a text's memory


@FEATURIZERS.register("binary", "tf", "tfidf")
class BagOfWords(SubwordFeaturizer):
    """Sparse term weights. The columns are selected from candidates: n-grams, then subwords."""

    class Settings(SubwordFeaturizer.Settings):
        ngrams: Annotated[int, Field(ge=1, le=6)]
        binary: bool
        sublinear: bool
        idf: Literal["smooth", "plain", "ratio"] | None
        norm: Literal["l2", "length"] | None
        use_unlabeled: bool
        sample_tokens: Count
        min_df: Count
        max_df: Count | None
        drop_top: UnitFraction
        select: Selector | None
        keep: Annotated[float, Field(gt=0, le=1)]
        keep_of: Literal["vocabulary", "labeled"]
        ending: Annotated[int, Field(ge=0, le=10**9)]
        ending_weight: PositiveFloat
        max_ngrams: Count = MAX_NGRAMS
        max_subword_length: Annotated[int, Field(ge=1, le=20)] = 6
        max_subwords: Count = 500_000

    gives: ClassVar[FeatureFormat] = "sparse"
    supports_lazy_transform = True

    @property
    def size(self) -> int:
        return len(self.selected_columns)

    @property
    def _candidate_count(self) -> int:
        return len(self.ngrams) + len(self.subwords or ())

    def estimate_sizes(self, tokens: TokenizedTexts) -> np.ndarray:
        return tokens.sizes() * (SUBWORDS_PER_TOKEN if self.subwords else 1)

    def get_fitting_texts(self, data: TrainingData) -> Texts:
        texts = data.pretraining_texts if self.settings.use_unlabeled else data.whole_texts
        return self.tokenize(texts).sample(self.settings.sample_tokens)

    def fit(self, data: TrainingData) -> None:
        super().fit(data)
        settings = self.settings
        texts = self.get_fitting_texts(data)
        ids = self.vocabulary.encode(self.tokenize(texts))
        self.ngrams = Ngrams.fit(
            *ids, len(self.vocabulary), settings.ngrams, settings.min_count, settings.max_ngrams
        )
        self._retain_columns(np.arange(1, self._candidate_count))
        document_counts = self._count_document_frequencies(texts, np.zeros(len(texts), int))[:, 0]

        is_eligible = (document_counts >= settings.min_df) & (
            document_counts <= (settings.max_df or math.inf)
        )
        if drop_count := int(settings.drop_top * len(self.selected_columns)):
            is_eligible[np.argsort(-document_counts, kind="stable")[:drop_count]] = False
        selected = np.flatnonzero(is_eligible)
        self._scores = None
        if settings.select:
            selected, self._scores = self._select_columns(data, selected, document_counts)
        if not len(selected):
            raise SentlabError(
                f"No feature is left after filtering with featurizer.min_df={settings.min_df}, "
                f"featurizer.max_df={settings.max_df or 'null'} and "
                f"featurizer.drop_top={settings.drop_top}. Lower min_df or drop_top."
            )
        self._retain_columns(self.selected_columns[selected])

        self.idf = self._compute_weights(data, len(texts), document_counts[selected]).astype(
            np.float32
        )

    def _compute_weights(
        self, data: TrainingData, text_count: int, document_counts: np.ndarray
    ) -> np.ndarray:
        match self.settings.idf:
            case "smooth":
                return 1 + np.log((text_count + 1) / (document_counts + 1))
            case "plain":
                return np.log(text_count / (document_counts + 1))
            case "ratio":
                ratios = compute_log_count_ratios(
                    self._count_document_frequencies(data.texts, data.labels), 1
                )
                return np.sqrt(np.mean(ratios**2, 1))
        return np.ones(len(document_counts))

    def _retain_columns(self, columns: np.ndarray) -> None:
        self.selected_columns = columns.astype(np.int32)
        self._column_map = np.full(self._candidate_count, -1, np.int32)
        self._column_map[columns] = np.arange(len(columns))

    def _count_document_frequencies(self, texts: Texts, labels: np.ndarray) -> np.ndarray:
        """Return the document frequency of each feature in each class, (features, classes)."""
        tokens = self.tokenize(texts)
        class_document_counts = np.zeros((len(self.selected_columns), labels.max() + 1))
        lazy_counts = LazyFeatures(
            self.estimate_sizes(tokens), lambda rows: self._count_features(tokens[rows])
        )
        for rows, counts in blocks(lazy_counts):
            sparse.sum_by_class(*counts.to_arrays(), labels[rows], class_document_counts, True)
        return class_document_counts

    def _select_columns(
        self, data: TrainingData, candidates: np.ndarray, document_counts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the top-scoring `candidates` and their scores, computed on labelled texts only."""
        class_sizes = np.bincount(data.labels).astype(float)
        class_document_counts = self._count_document_frequencies(data.texts, data.labels)
        if self.settings.keep_of == "labeled":
            candidates = candidates[class_document_counts[candidates].any(1)]
        scores = compute_feature_scores(
            self.settings.select, class_document_counts[candidates], class_sizes
        )
        count = math.ceil(round(self.settings.keep * len(candidates), 6))
        top_indices = rank_features(scores, document_counts[candidates])[:count]
        return candidates[top_indices], scores[top_indices]

    def _count_features(
        self,
        tokens: TokenizedTexts,
        apply_weights: Callable[..., None] | None = None,
        token_mask: Mask = True,
    ) -> SparseRows:
        """Count the features of the tokens in `token_mask`, then `apply_weights` in place."""
        ids, offsets = self.vocabulary.encode(tokens)
        ids = ids if token_mask is True else ids * token_mask
        columns, counts, row_offsets = self.ngrams.count_features(
            ids,
            offsets,
            self._column_map,
            self.settings.ending,
            None if self.subwords else apply_weights,
        )
        rows = SparseRows(columns, row_offsets, counts)
        if self.subwords:
            subword_columns = self._column_map[len(self.ngrams) :]
            rows = concatenate_columns(
                rows, self.subwords.count_features(tokens, subword_columns, token_mask)
            )
            if apply_weights:
                apply_weights(*rows.to_arrays())
        return rows

    def transform_tokens(self, tokens: TokenizedTexts, token_mask: Mask = True) -> SparseRows:
        settings = self.settings
        tf_options = settings.binary, settings.sublinear
        norm_options = settings.norm == "length", settings.norm == "l2"

        def apply_weights(*rows: np.ndarray) -> None:
            bags.apply_term_weights(
                *rows, *tf_options, settings.ending_weight, self.idf, *norm_options
            )

        return self._count_features(tokens, apply_weights, token_mask)

    def transform(self, texts: Texts) -> SparseRows:
        return self.transform_tokens(self.tokenize(texts))

    def _is_content_feature(self, ids: np.ndarray) -> np.ndarray:
        return super()._is_content_feature(ids) & (self._column_map[ids] >= 0)

    def attribute_to_words(self, text: TokenizedTexts, weights: np.ndarray) -> np.ndarray | None:
        """Divide each feature's logit term equally among its occurrences and their words."""
        if type(self).transform is not BagOfWords.transform:  # an override invalidates the terms
            return None
        columns, values, _ = self.transform(text).to_arrays()
        contributions = np.zeros(self.size + 1)  # the last entry is for dropped features, column -1
        contributions[columns] = values * weights[columns]
        word_scores = np.zeros(len(text.ids))
        for length, candidate_columns in enumerate(
            self.ngrams.find_columns_by_position(self.vocabulary.encode(text)), 1
        ):
            position_columns = self._column_map[candidate_columns]
            _, inverse, occurrences = np.unique(
                position_columns, return_inverse=True, return_counts=True
            )
            fractions = contributions[position_columns] / occurrences[inverse] / length
            for shift in range(min(length, len(word_scores))):
                word_scores[: len(word_scores) - shift] += fractions[shift:]
        if self.subwords:
            words = text.words.take(text.to_flat_ids()[0])
            subwords, subword_counts, row_offsets = self.subwords.count_word_subwords(
                words
            ).to_arrays()
            candidate_columns = self._column_map[len(self.ngrams) + subwords]
            fractions = (
                contributions[candidate_columns]
                * subword_counts
                / np.bincount(subwords, subword_counts)[subwords]
            )
            word_indices = np.repeat(np.arange(len(words)), np.diff(row_offsets))
            word_scores += np.bincount(word_indices, fractions, len(words))
        return word_scores

    def get_input_names(self) -> list[str | None]:
        return list(map(self.get_feature_name, range(self.size)))

    def get_feature_name(self, column: int) -> str:
        candidate = self.selected_columns[column]
        if self.subwords and candidate >= len(self.ngrams):
            return "chars:" + self.subwords.get_feature_name(candidate - len(self.ngrams))
        return " ".join(
            self.vocabulary.words[index - 1] for index in self.ngrams.decode_column(candidate)
        )

    def get_reports(self) -> dict[str, Any]:
        if self._scores is None:
            return {}
        names = map(self.get_feature_name, range(len(self.selected_columns)))
        return {"selected_features": dict(zip(names, self._scores.tolist(), strict=True))}

    def state(self) -> State:
        return super().state() | {
            "ngrams": self.ngrams.keys,
            "kept": self.selected_columns,
            "idf": self.idf,
        }

    def restore(self, state: State) -> None:
        super().restore(state)
        self.ngrams = Ngrams(len(self.vocabulary), self.settings.ngrams, state["ngrams"])
        self._retain_columns(state["kept"])
        self.idf = state["idf"]
