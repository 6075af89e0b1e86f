"""Convert class probabilities to prediction dictionaries and JSON."""

import json
from collections.abc import Sequence
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np

from .metrics import Label
from .thresholds import PROBABILITY_DECIMALS


class Decisions(NamedTuple):
    """A model's predictions for a batch of texts, as arrays."""

    probabilities: np.ndarray  # (texts, classes)
    predicted: np.ndarray  # class indices, (texts,), after any decision threshold
    no_known_words: np.ndarray  # True where every token is out of vocabulary

    def take(self, rows: np.ndarray | list[int]) -> Decisions:
        return Decisions(*(array[rows] for array in self))


class Prediction(TypedDict):
    label: Label
    probabilities: dict[Label, float]
    no_known_words: NotRequired[bool]  # present only if true


def build_predictions(decisions: Decisions, classes: Sequence[Label]) -> list[Prediction]:
    # True and 1 are equal as dict keys, so use `repr` if `classes` has both.
    keys = classes if len(set(classes)) == len(classes) else list(map(repr, classes))
    columns = decisions.probabilities.round(PROBABILITY_DECIMALS).T.tolist()
    rows = zip(*columns, strict=True)  # tuples, which reduce garbage collection
    predictions: list[Prediction] = [
        {"label": classes[class_index], "probabilities": dict(zip(keys, row, strict=True))}
        for class_index, row in zip(decisions.predicted.tolist(), rows, strict=True)
    ]
    for index in np.flatnonzero(decisions.no_known_words).tolist():
        predictions[index]["no_known_words"] = True
    return predictions


def format_json_members(decisions: Decisions, names: Sequence[str]) -> list[str]:
    """Format each prediction as JSON without braces, several times as fast as `json.dumps`."""
    quoted_names = [json.dumps(name, ensure_ascii=False).replace("%", "%%") for name in names]
    probability_template = ", ".join(f"{name}: %r" for name in quoted_names)
    templates = [
        f'"label": {name}, "probabilities": {{{probability_template}}}' for name in quoted_names
    ]
    rows = zip(*decisions.probabilities.round(PROBABILITY_DECIMALS).T.tolist(), strict=True)
    pairs = zip(decisions.predicted.tolist(), rows, strict=True)
    members = [templates[class_index] % row for class_index, row in pairs]
    for index in np.flatnonzero(decisions.no_known_words).tolist():
        members[index] += ', "no_known_words": true'
    return members


def get_label_probability(prediction: Prediction) -> float:
    """Return the probability of the predicted label."""
    label = prediction["label"]
    probabilities = prediction["probabilities"]
    return probabilities[label if label in probabilities else repr(label)]
