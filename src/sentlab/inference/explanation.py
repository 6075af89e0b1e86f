"""Attribute a prediction to the words of its text.

A weight is a word's contribution to the log odds of the predicted label against the most probable
other label.
"""

from collections.abc import Callable, Sequence
from typing import TypedDict, cast

import numpy as np
import regex

from ..errors import SentlabError
from ..evaluation.metrics import Label
from ..evaluation.predictions import Prediction, build_predictions
from ..pipelines.base import Pipeline
from ..text.encoding import Texts, TokenizedTexts, make_read_only
from .display import RenderableExplanation

MAX_TOKENS = 5000  # leave-one-out takes quadratic time in the token count
_ABLATION_BATCH_SIZE = 200
_UNIT_PATTERN = r"(\p{Han}|[[\w'’]--\p{Han}]+|\X(?<!\s))\s*"

AblationFunction = Callable[[np.ndarray], Texts]  # maps word indices to one text per removed word


class FeatureWeight(TypedDict):
    text: str
    weight: float


class Explanation(Prediction):
    against: Label
    method: str  # "exact": the weights of `words` and `baseline` sum to `log_odds`
    log_odds: float
    baseline: float
    words: list[FeatureWeight]
    windows: list[
        FeatureWeight
    ]  # the windows selected by max pooling, by descending absolute weight


def _build_token_ablation(tokens: TokenizedTexts) -> tuple[list[str], AblationFunction]:
    def remove_units(indices: np.ndarray) -> TokenizedTexts:
        token_count = len(tokens.ids)
        ids = np.broadcast_to(tokens.ids, (len(indices), token_count))[
            np.arange(token_count) != indices[:, None]
        ]
        offsets = np.arange(len(indices) + 1) * (token_count - 1)
        return TokenizedTexts(tokens.words, make_read_only(ids), offsets, np.arange(len(indices)))

    return tokens.lists()[0], remove_units


def _build_substring_ablation(text: str) -> tuple[list[str], AblationFunction]:
    """Split `text` with a regex, for a pipeline that has no word tokenizer."""
    matches = list(regex.finditer(_UNIT_PATTERN, text, regex.V1))

    def remove_units(indices: np.ndarray) -> list[str]:
        return [text[: matches[index].start()] + text[matches[index].end() :] for index in indices]

    return [match[1] for match in matches], remove_units


def explain_prediction(pipeline: Pipeline, text: str, classes: Sequence[Label] = ()) -> Explanation:
    """Compute a weight for each word of `text`. `classes` overrides the labels in the result."""
    tokens = pipeline.tokenize_text(text)
    words, remove_units = (
        _build_token_ablation(tokens) if tokens else _build_substring_ablation(text)
    )
    if len(words) > MAX_TOKENS:
        raise SentlabError(
            f"text has {len(words):,} tokens, but explain accepts at most {MAX_TOKENS:,}. "
            "Split or truncate it."
        )
    decisions = pipeline.predict_decisions([text])
    logits = pipeline.compute_logits([text])
    predicted_index = decisions.predicted[0]
    contrast_index = next(
        label for label in np.argsort(-logits[0], kind="stable") if label != predicted_index
    )
    direction = np.zeros(logits.shape[1])
    direction[[predicted_index, contrast_index]] = 1, -1
    log_odds = float(logits[0] @ direction)

    scaled_direction = direction / pipeline.temperature
    contributions = pipeline.compute_contributions(tokens, scaled_direction) if tokens else None
    # Use the model's own contributions only if they sum to `log_odds`.
    contribution_sum = (
        contributions
        and contributions.baseline
        + contributions.word_terms.sum()
        + np.sum(pipeline.offsets * scaled_direction)
    )
    if (
        contributions
        and contribution_sum is not None
        and np.isclose(contribution_sum, log_odds, rtol=1e-3, atol=1e-3)
    ):
        method, weights, windows = "exact", contributions.word_terms, contributions.window_terms
    else:
        method, weights, windows = "leave one out", np.zeros(len(words)), {}
        for start in range(0, len(words), _ABLATION_BATCH_SIZE):
            indices = np.arange(len(words))[start : start + _ABLATION_BATCH_SIZE]
            weights[indices] = log_odds - pipeline.compute_logits(remove_units(indices)) @ direction

    classes = classes or pipeline.label_space.labels
    explanation: Explanation = {
        **build_predictions(decisions, classes)[0],
        "against": classes[contrast_index],
        "method": method,
        "log_odds": log_odds,
        "baseline": log_odds - float(weights.sum()),
        "words": [
            {"text": word, "weight": weight}
            for word, weight in zip(words, weights.tolist(), strict=True)
        ],
        "windows": [
            {"text": " ".join(words[start:stop]), "weight": float(weight)}
            for (start, stop), weight in sorted(windows.items(), key=lambda span: -abs(span[1]))
        ],
    }
    return cast(Explanation, RenderableExplanation(explanation))
