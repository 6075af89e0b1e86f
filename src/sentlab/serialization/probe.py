"""Record a model's logits on synthetic texts, to detect later changes to its code."""

import logging
import random
from itertools import accumulate
from typing import TypedDict

import numpy as np

from ..pipelines.base import Pipeline

log = logging.getLogger(__name__)

_SENTENCES = (
    "It wasn't good,<br />but the END was GREAT &amp; I loved it: 7/10 :)",
    "Terrible service... never again! The worst food that we have had.",
    "good",
    "",
)


class Probe(TypedDict):
    texts: list[str]
    logits: list[list[float]]


def compute_centered_logits(pipeline: Pipeline, texts: list[str]) -> np.ndarray:
    logits = pipeline.compute_logits(texts)
    return logits - logits.mean(1, keepdims=True)


def generate_synthetic_texts(pipeline: Pipeline) -> list[str]:
    """Sample texts of several lengths from the vocabulary, with Zipf word frequencies."""
    components = pipeline.get_children().values() or [pipeline]
    words = max((component.get_known_words() for component in components), key=len)
    text_count = 400 if words else 60  # a model without a vocabulary is an encoder, which is slow
    words = words or " ".join(_SENTENCES).split()
    rng = random.Random(0)
    cumulative_weights = list(accumulate(1 / (rank + 3) for rank in range(len(words))))
    lengths = rng.choices((3, 10, 30, 100), k=text_count)
    return [
        " ".join(rng.choices(words, cum_weights=cumulative_weights, k=length)) for length in lengths
    ]


def make_probe(pipeline: Pipeline) -> Probe | None:
    """Build a probe from frequent words, never training texts; None if nondeterministic."""
    words = pipeline.get_known_words()
    rng = random.Random(0)
    lengths = (2, 5, 12, 40, 150) if words else ()
    texts = [*_SENTENCES, *(" ".join(rng.choices(words[:300], k=length)) for length in lengths)]
    try:
        logits = compute_centered_logits(pipeline, texts)
    except Exception:  # a plugin may fail on edge cases, which must not prevent saving
        log.warning("The model fails on an empty or a long text. `sentlab check` shows why.")
        return None
    probe = Probe(texts=texts, logits=logits.tolist())
    return probe if matches_probe(pipeline, probe) else None


def matches_probe(pipeline: Pipeline, probe: Probe) -> bool:
    """Compare the logits with `probe`, with a tolerance for rounding on other devices."""
    expected = np.array(probe["logits"])
    max_error = np.abs(compute_centered_logits(pipeline, probe["texts"]) - expected).max()
    return bool(max_error <= 1e-4 + 0.01 * np.abs(expected).max())
