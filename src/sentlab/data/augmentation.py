"""Generate augmented texts for a teacher to label (Tang et al. 2019).

An augmentation need not preserve its source's label, because the teacher relabels it.
"""

import shutil
from collections.abc import Callable, Iterator
from itertools import cycle
from pathlib import Path
from random import Random

import numpy as np
import pyarrow as pa
import regex

from ..utils.cache import compute_fingerprint, get_or_build_entry
from .store import StoredTexts, compute_text_digest, read_store

_UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD_PATTERN = regex.compile(rf"(?:(?=[{_UNSPACED_SCRIPTS}])\X|[^\s{_UNSPACED_SCRIPTS}]+)\s*")

Words = list[str]  # each word includes its trailing whitespace


def _sample_span(words: Words, length: int, rng: Random) -> Words:
    start = rng.randint(0, max(len(words) - length, 0))
    return words[start : start + length]


def _sample_phrase(words: Words, other_words: Words, rng: Random) -> Words:
    return _sample_span(words, rng.randint(1, 5), rng)


def _sample_passage(words: Words, other_words: Words, rng: Random) -> Words:
    return _sample_span(words, rng.randint(1 + len(words) // 3, 1 + 2 * len(words) // 3), rng)


def _splice_texts(words: Words, other_words: Words, rng: Random) -> Words:
    return words[: rng.randint(1, len(words))] + other_words[rng.randrange(len(other_words)) :]


def _replace_words(words: Words, other_words: Words, rng: Random) -> Words:
    return [rng.choice(other_words) if rng.random() < 0.25 else word for word in words]


_AUGMENTATIONS: list[Callable[[Words, Words, Random], Words]] = [
    _sample_phrase,
    _sample_passage,
    _sample_phrase,
    _splice_texts,
    _sample_phrase,
    _replace_words,
]


def _generate_augmentations(texts: list[str], round_count: int) -> Iterator[str]:
    """Yield one augmentation per text and round, skipping duplicates."""
    seen_texts = {"", *texts}
    for round_index, augment in zip(range(round_count), cycle(_AUGMENTATIONS)):
        for text in texts:
            rng = Random(f"{round_index} {text}")  # seed-independent, so runs share the cache
            words = _WORD_PATTERN.findall(f"{text} ")
            other_words = _WORD_PATTERN.findall(f"{rng.choice(texts)} ")
            augmented = (
                "".join(augment(words, other_words, rng)).strip() if words and other_words else ""
            )
            if augmented not in seen_texts:
                seen_texts.add(augmented)
                yield augmented


def augment_texts(texts: StoredTexts, augmentation_count: int, max_characters: int) -> list[str]:
    """Return up to `augmentation_count` augmentations per text, within `max_characters` total."""
    character_count = read_store(texts.store)[0]["length"].to_numpy()[texts.rows].sum()
    source_count = min(len(texts), int(len(texts) * max_characters / character_count))
    source_texts = texts[np.arange(source_count) * len(texts) // max(source_count, 1)]
    augmentations = []
    for augmented in _generate_augmentations(source_texts.read_strings(), augmentation_count):
        max_characters -= len(augmented)
        if max_characters < 0:
            break
        augmentations.append(augmented)
    return augmentations


def _append_rows(
    source_path: Path, target_path: Path, columns: dict[str, list[str] | list[int]], row_count: int
) -> None:
    """Copy an Arrow file and append `row_count` rows. Fields absent from `columns` are null."""
    with pa.OSFile(str(source_path)) as file:
        reader = pa.ipc.open_file(file)
        with pa.ipc.new_file(target_path, reader.schema) as writer:
            for index in range(reader.num_record_batches):
                writer.write(reader.get_batch(index))
            new_columns = {
                name: columns.get(name, [None] * row_count) for name in reader.schema.names
            }
            writer.write(pa.record_batch(new_columns, schema=reader.schema))


def append_to_store(store: Path, texts: list[str]) -> StoredTexts:
    """Append `texts` to a copy of `store`. Existing row indices are unchanged."""
    rows = len(read_store(store)[0]) + np.arange(len(texts))
    if not texts:
        return StoredTexts(store, rows)

    def build_entry(directory: Path) -> None:
        columns: dict[str, list[str] | list[int]] = {
            "text": texts,
            "digest": list(map(compute_text_digest, texts)),
            "length": list(map(len, texts)),
            "group": [0] * len(texts),
        }
        for name in ("texts.arrow", "rows.arrow"):
            _append_rows(store / name, directory / name, columns, len(texts))
        shutil.copy(store / "notes.json", directory)

    return StoredTexts(
        get_or_build_entry("perturb", compute_fingerprint(store.name, texts), build_entry), rows
    )
