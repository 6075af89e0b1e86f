"""Evaluation protocols, which split a corpus into one or more folds."""

import logging
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Annotated

import numpy as np
from pydantic import Field

from ..errors import SentlabError
from ..registry import Registry
from ..settings import Count, Section, Seed, UnitFraction
from .corpus import Corpus
from .deduplication import has_near_duplicate, is_in, read_cleaned_digests, read_unstripped_digests
from .splitting import Splitter, hash_with_seeds

log = logging.getLogger(__name__)

MAX_VALIDATION_ROWS = 20_000  # more would slow every epoch without improving model selection

# Each draw has its own seed. The validation split of fold `n` is draw `_VALIDATION + n`.
_TEST_DRAW, _SAMPLE_DRAW, _LABELS_DRAW, _VALIDATION_DRAW = range(4)

FoldCount = Annotated[int, Field(ge=2, le=1000)]


@dataclass(frozen=True)
class Fold:
    """Row indices. No `test` text is in another split, and no `validation` text in training."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    unlabeled: np.ndarray
    phrases: np.ndarray
    removed_duplicate_counts: dict[str, int]
    # The test rows with a near-duplicate among the training and validation rows.
    near_duplicate_rows: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    dropped_test_count: int = 0  # removed by `drop_seen_tests`


def _exclude_duplicates(corpus: Corpus, rows: np.ndarray, held_out_rows: np.ndarray) -> np.ndarray:
    """Return the `rows` whose cleaned text differs from that of every row in `held_out_rows`."""
    cleaned_digests = read_cleaned_digests(corpus.store)
    return rows[~is_in(cleaned_digests[rows], cleaned_digests[held_out_rows])]


def make_fold(
    corpus: Corpus,
    train: np.ndarray,
    validation: np.ndarray,
    test: np.ndarray,
    unlabeled: np.ndarray,
) -> Fold:
    held_out_rows = np.append(validation, test)
    sentence_digests = corpus.get_column("sentence")[corpus.phrases]
    phrases = corpus.phrases[~is_in(sentence_digests, corpus.digests[held_out_rows])]
    phrases = phrases[np.unique(corpus.digests[phrases], return_index=True)[1]]
    phrases = phrases[~is_in(corpus.digests[phrases], corpus.digests[train])]
    filtered_splits = {
        "train": _exclude_duplicates(corpus, train, held_out_rows),
        "validation": _exclude_duplicates(corpus, validation, test),
        "unlabeled": _exclude_duplicates(corpus, unlabeled, held_out_rows),
        "phrases": _exclude_duplicates(corpus, phrases, held_out_rows),
    }
    original_splits = {"train": train, "validation": validation, "unlabeled": unlabeled}
    removed_counts = {
        name: len(rows) - len(filtered_splits[name]) for name, rows in original_splits.items()
    }
    if missing_classes := set(range(len(corpus.classes))) - set(
        corpus.labels[filtered_splits["train"]].tolist()
    ):
        raise SentlabError(
            f"{corpus.name}: no training row of class "
            f"{corpus.classes[min(missing_classes)]!r} is left "
            "after removing the validation and test texts and their duplicates. "
            "Check that the splits do not overlap."
        )
    return Fold(
        filtered_splits["train"],
        filtered_splits["validation"],
        test,
        filtered_splits["unlabeled"],
        filtered_splits["phrases"],
        removed_counts,
    )


class Protocol(Section):
    name: str
    seed: Seed
    transductive: bool
    labels: Count | None
    rest_unlabeled: bool = False  # has a default, as a custom protocol's YAML may omit it

    @abstractmethod
    def _generate_folds(self, corpus: Corpus) -> Iterator[Fold]: ...

    def split(self, corpus: Corpus) -> list[Fold]:
        folds = []
        for fold in self._generate_folds(corpus):
            fold = self._subsample_labels(corpus, fold)
            fitted_rows = np.concatenate([fold.train, fold.phrases, fold.validation])
            fold = replace(
                fold,
                near_duplicate_rows=fold.test[has_near_duplicate(corpus, fold.test, fitted_rows)],
            )
            if self.transductive:
                fold = replace(
                    fold, unlabeled=corpus.sort_by_digest(np.append(fold.unlabeled, fold.test))
                )
            folds.append(fold)
        return folds

    def _subsample_labels(self, corpus: Corpus, fold: Fold) -> Fold:
        """Subsample to `labels` rows. One seed's samples are nested, for smooth learning curves."""
        if not self.labels or self.labels >= len(fold.train):
            return fold
        if self.labels < len(corpus.classes):
            raise SentlabError(
                f"protocol.labels must be at least {len(corpus.classes)}: one for each class. "
                f"Got protocol.labels={self.labels}."
            )
        splitter = Splitter(corpus, fold.train, 1, self.seed)
        train, remaining_rows = splitter.split_fraction(
            fold.train, self.labels / len(fold.train), _LABELS_DRAW
        )
        phrases = fold.phrases[
            is_in(corpus.get_column("sentence")[fold.phrases], corpus.digests[train])
        ]
        if self.rest_unlabeled:
            fold = replace(
                fold, unlabeled=corpus.sort_by_digest(np.append(fold.unlabeled, remaining_rows))
            )
        return replace(fold, train=train, phrases=phrases)

    def _get_pool(self, corpus: Corpus) -> np.ndarray:
        """Return the labelled rows outside the predefined test split."""
        pool = corpus.sort_rows(np.append(corpus.splits["train"], corpus.splits["validation"]))
        if len(corpus.splits["test"]):
            log.info(
                "The given test split is left unused: the folds are drawn from the other rows."
            )
        return _exclude_duplicates(corpus, pool, corpus.splits["test"])


def _split_validation(
    splitter: Splitter, rows: np.ndarray, fraction: float, fold_index: int = 0
) -> list[np.ndarray]:
    return splitter.split_fraction(
        rows, min(fraction, MAX_VALIDATION_ROWS / len(rows)), _VALIDATION_DRAW + fold_index
    )


PROTOCOLS = Registry[Protocol]("protocol", {})  # all are registered below


@PROTOCOLS.register("holdout")
class Holdout(Protocol):
    test: Annotated[float, Field(gt=0, lt=1)]
    validation: UnitFraction

    def _generate_folds(self, corpus: Corpus) -> Iterator[Fold]:
        provided_rows, validation, test = (
            corpus.splits[role] for role in ("train", "validation", "test")
        )
        # Remove duplicates first, so that they cannot affect the split.
        train = _exclude_duplicates(corpus, provided_rows, np.append(validation, test))
        duplicates = provided_rows[~is_in(provided_rows, train)]
        draws_validation = self.validation > 0 and not len(validation)
        splitter = Splitter(corpus, train, 1 + draws_validation + (not len(test)), self.seed)
        if not len(test):
            test, train = splitter.split_fraction(train, self.test, _TEST_DRAW)
        if draws_validation:
            validation, train = _split_validation(splitter, train, self.validation)
        train = np.concatenate([train, duplicates])  # for make_fold to count
        yield make_fold(corpus, train, validation, test, corpus.splits["unlabeled"])


@PROTOCOLS.register("reshuffle")
class Reshuffle(Protocol):
    test: Annotated[float, Field(gt=0, lt=1)] | None
    validation: UnitFraction

    def _generate_folds(self, corpus: Corpus) -> Iterator[Fold]:
        pool = corpus.sort_rows(
            np.concatenate([corpus.splits[role] for role in ("train", "validation", "test")])
        )
        splitter = Splitter(corpus, pool, 3, self.seed)
        fraction = self.test or len(corpus.splits["test"]) / len(pool) or 0.2
        test, remaining_rows = splitter.split_fraction(pool, fraction, _TEST_DRAW)
        validation, train = _split_validation(splitter, remaining_rows, self.validation)
        yield make_fold(corpus, train, validation, test, corpus.splits["unlabeled"])


@PROTOCOLS.register("kfold")
class KFold(Protocol):
    folds: FoldCount
    validation: UnitFraction

    def _generate_folds(self, corpus: Corpus) -> Iterator[Fold]:
        pool = self._get_pool(corpus)
        unlabeled = _exclude_duplicates(corpus, corpus.splits["unlabeled"], corpus.splits["test"])
        splitter = Splitter(corpus, pool, max(self.folds, 4), self.seed)
        for fold_index, test in enumerate(
            splitter.split(pool, [1 / self.folds] * self.folds, _TEST_DRAW)
        ):
            remaining_rows = _exclude_duplicates(corpus, pool, test)
            validation, train = _split_validation(
                splitter, remaining_rows, self.validation, fold_index
            )
            yield make_fold(corpus, train, validation, test, unlabeled)


@PROTOCOLS.register("semi_supervised")
class SemiSupervised(Protocol):
    folds: FoldCount
    per_class: Count

    def _generate_folds(self, corpus: Corpus) -> Iterator[Fold]:
        pool = self._get_pool(corpus)
        sort_keys = hash_with_seeds(
            read_unstripped_digests(corpus.store)[pool], self.seed, _SAMPLE_DRAW
        )
        pool = pool[np.unique(sort_keys, return_index=True)[1]]  # shuffled, and each text once
        rows_by_class = [pool[corpus.labels[pool] == label] for label in range(len(corpus.classes))]
        rows_per_class = max(min(self.per_class, *map(len, rows_by_class)), 2 * self.folds)
        sample = corpus.sort_rows(np.concatenate([rows[:rows_per_class] for rows in rows_by_class]))
        splitter = Splitter(corpus, sample, 2 * self.folds, self.seed)
        for rows in splitter.split(sample, [1 / self.folds] * self.folds, _TEST_DRAW):
            test, train = splitter.split_fraction(rows, 0.5, _VALIDATION_DRAW)
            fold = make_fold(
                corpus, train, rows[:0], test, _exclude_duplicates(corpus, sample, rows)
            )
            yield replace(fold, phrases=rows[:0])
