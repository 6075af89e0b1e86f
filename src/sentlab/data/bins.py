"""Discretize continuous scores into ordered classes at the edges in `data.bins`."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

import numpy as np

from ..errors import SentlabError, format_names

MAX_DISCRETE_SCORES = 21  # a scale from 0 to 10 in steps of 0.5

_SCORE_PATTERN = re.compile(r"[+-]?(\d+([.,]\d*)?|\.\d+)([eE][+-]?\d{1,2})?")


def parse_score(label: str) -> float | None:
    return float(label.replace(",", ".")) if _SCORE_PATTERN.fullmatch(label) else None


class Bins:
    """Maps a score to the name of its bin. Each bin includes its lower edge."""

    def __init__(self, edges: Sequence[float]) -> None:
        self._edges = edges
        edge_names = [np.format_float_positional(edge, trim="-") for edge in edges]
        inner_names = [f"from_{lower}_to_{upper}" for lower, upper in pairwise(edge_names)]
        self.names = [f"below_{edge_names[0]}", *inner_names, f"from_{edge_names[-1]}"]

    def get_name(self, label: str) -> str | None:
        """Return the bin name, or None if `label` is not a number."""
        score = parse_score(label)
        return None if score is None else self.names[bisect_right(self._edges, score)]


def sort_by_score(
    labels: Iterable[str], class_counts: Iterable[tuple[str | None, int]]
) -> list[str]:
    """Return the classes by ascending score. `class_counts` has a (class, row count) per label."""
    pairs = zip(labels, class_counts, strict=True)
    scored_classes = [
        (parse_score(label) or 0, name) for label, (name, count) in pairs if name and count
    ]
    return list(dict.fromkeys(name for _, name in sorted(scored_classes)))


def check_not_continuous(dataset_name: str, label_counts: Mapping[str, int]) -> None:
    """Raise if the labels are continuous scores. `label_counts` has each label's row count."""
    scores = [score for label in label_counts if (score := parse_score(label)) is not None]
    if len(scores) <= 0.9 * len(label_counts):
        return
    has_fractions = not all(score.is_integer() for score in scores)
    has_fine_steps = not all((4 * score).is_integer() for score in scores)
    is_mostly_unique = sum(count == 1 for count in label_counts.values()) > max(
        len(label_counts) / 2, 5
    )
    has_many_values = len(scores) > MAX_DISCRETE_SCORES
    if (has_many_values and (has_fractions or is_mostly_unique)) or (
        has_fine_steps and is_mostly_unique
    ):
        edges = ",".join(f"{edge:.3g}" for edge in np.unique(np.quantile(scores, [1 / 3, 2 / 3])))
        raise SentlabError(
            f"{dataset_name}: the labels are continuous scores, with "
            f"{len(label_counts):,} values from "
            f"{min(scores):g} to {max(scores):g} ({format_names(label_counts, 2)}). "
            f"Set the bin edges, as in 'data.bins=[{edges}]', "
            "or set data.label to a categorical column."
        )
