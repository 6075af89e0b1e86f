"""The `views` featurizer: bags of words of the personal, the impersonal and all clauses."""

import numpy as np
from scipy import sparse

from ..data.training_data import TrainingData
from ..text.encoding import Texts
from ..text.vocabulary import UNKNOWN_ID
from .bag import BagOfWords
from .base import FEATURIZERS, State
from .batches import SparseRows
from .selection import compute_log_count_ratios

VIEW_COUNT = 3
_CLAUSE_DELIMITERS = ". ... ! ? ; , 。 ، ؛ ؟"
_PERSONAL_WORDS = "i we my our me you 我 我们 本人 个人 自己 感觉 觉得 مەن بىز مېنىڭ بىزنىڭ"
_IMPERSONAL_WORDS = (
    "it its the this that these they there 它 这 这个 这本 这家 该 此 房间 ئۇ بۇ ئۇنىڭ بۇنىڭ"
)


@FEATURIZERS.register("views")
class Views(BagOfWords):
    """A seed word at a clause's start labels its view. Naive Bayes classifies other clauses."""

    gives = "views"

    @property
    def size(self) -> int:
        return VIEW_COUNT * len(self.selected_columns)

    def _mask_words(self, words: str) -> np.ndarray:
        word_set = set(words.split())
        return np.array([False, *(word.lower() in word_set for word in self.vocabulary.words)])

    def _find_clause_starts(self, ids: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        starts = np.append(True, self.delimiter_mask[ids])
        starts[offsets] = True
        return starts[:-1]

    def fit(self, data: TrainingData) -> None:
        super().fit(data)
        self.delimiter_mask = self._mask_words(_CLAUSE_DELIMITERS)
        self.seed_labels = self._mask_words(_PERSONAL_WORDS).astype(np.int8) - self._mask_words(
            _IMPERSONAL_WORDS
        )
        ids, offsets = self.vocabulary.encode(self.tokenize(data.pretraining_texts).sample())
        starts = self._find_clause_starts(ids, offsets)
        token_labels = self.seed_labels[ids[starts]][starts.cumsum() - 1] * ~starts
        counts = [
            np.bincount(ids[token_labels == view], minlength=len(self.delimiter_mask))
            for view in (-1, 1)
        ]
        self.log_count_ratios = compute_log_count_ratios(np.transpose(counts), 1)[:, 1]
        self.log_count_ratios[UNKNOWN_ID] = 0

    def transform(self, texts: Texts) -> SparseRows:
        tokens = self.tokenize(texts)
        ids, offsets = self.vocabulary.encode(tokens)
        starts = self._find_clause_starts(ids, offsets)
        clause_ids = starts.cumsum() - 1
        seed_labels = self.seed_labels[ids[starts]]
        is_personal = (
            np.where(seed_labels, seed_labels, np.bincount(clause_ids, self.log_count_ratios[ids]))
            > 0
        )[clause_ids]
        view_matrices = []
        for view in (is_personal, ~is_personal, True):
            columns, values, row_offsets = self.transform_tokens(tokens, view).to_arrays()
            view_matrices.append(
                sparse.csr_array(
                    (values, columns, row_offsets), (len(texts), len(self.selected_columns))
                )
            )
        stacked = sparse.hstack(view_matrices, "csr")
        return SparseRows.from_arrays(
            stacked.indices.astype(np.int32), stacked.indptr.astype(int), stacked.data
        )

    def get_feature_name(self, column: int) -> str:
        view, feature = divmod(column, len(self.selected_columns))
        return ("personal: ", "impersonal: ", "")[view] + super().get_feature_name(feature)

    def state(self) -> State:
        return super().state() | {
            "ends": self.delimiter_mask,
            "seeds": self.seed_labels,
            "leanings": self.log_count_ratios,
        }

    def restore(self, state: State) -> None:
        super().restore(state)
        self.delimiter_mask, self.seed_labels, self.log_count_ratios = (
            state["ends"],
            state["seeds"],
            state["leanings"],
        )
