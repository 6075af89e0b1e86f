"""Pretrained word vectors: fastText's `.vec`, GloVe's text, and word2vec's binary files."""

import io
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np

from ...data.readers.files import iter_members, report_corruption
from ...errors import SentlabError, format_names
from ...utils.progress import make_progress_bar


def _parse_header(line: str) -> list[int] | None:
    """Return the word count and the dimension, or None if `line` is no header, as in GloVe."""
    fields = line.split()
    return list(map(int, fields)) if len(fields) == 2 and all(map(str.isdigit, fields)) else None


def _read_binary_entries(
    stream: IO[bytes], lowercase_words: set[str]
) -> Iterator[tuple[str, np.ndarray | None]]:
    count, dim = map(int, stream.readline(100).split())
    for _ in range(count):
        word = bytearray()
        while (byte := stream.read(1)) not in (b" ", b""):
            word += byte
        vector = np.frombuffer(stream.read(4 * dim), "<f4", dim)
        yield word.decode(errors="replace").strip(), vector


def _read_text_entries(
    stream: IO[bytes], lowercase_words: set[str]
) -> Iterator[tuple[str, np.ndarray | None]]:
    lines = filter(str.strip, io.TextIOWrapper(stream, "utf-8-sig", "replace"))
    first_line = next(lines, "")
    header, entry_count = _parse_header(first_line), 0
    dim = header[1] if header else len(first_line.split()) - 1
    for entry_count, line in enumerate(lines if header else chain([first_line], lines), 1):
        word, vector = line.split(None, 1)[0], None
        if entry_count == 1 or word.lower() in lowercase_words:  # parsing floats dominates the time
            word, *numbers = line.rsplit(None, dim)
            vector = np.array(numbers, np.float32).reshape(dim)
        yield word, vector
    if header and entry_count < header[0]:
        raise EOFError


def read_vectors(path: Path, words: list[str]) -> np.ndarray:
    """Read the vectors of `words`, with zeros if absent. `paris` falls back to `Paris`."""
    lowercase_words, exact_words = {word.lower() for word in words}, set(words)
    vectors_by_word: dict[str, np.ndarray] = {}
    dim, entry_number = 0, 0
    with report_corruption(path), make_progress_bar("Reading vectors", unit="words") as progress:
        if len(names := [member.name for member in iter_members(path)]) != 1:
            raise SentlabError(
                f"vectors.path={path} must contain exactly one file, but contains "
                f"{format_names(names)}. Extract it, and set vectors.path to one of its files."
            )
        for member in iter_members(path):
            read_entries = (
                _read_binary_entries if member.name.lower().endswith(".bin") else _read_text_entries
            )
            try:
                with member.open() as stream:
                    entries = read_entries(stream, lowercase_words)
                    for entry_number, (word, vector) in enumerate(entries, 1):  # noqa: B007
                        progress.update()
                        if vector is not None:
                            dim = len(np.asarray_chkfinite(vector))
                            if word in exact_words:
                                vectors_by_word[word] = vector
                            elif word.lower() in exact_words:
                                vectors_by_word.setdefault(word.lower(), vector)
            except (ValueError, IndexError) as error:
                raise SentlabError(
                    f"vectors.path={path}, entry {entry_number + 1}: expected a "
                    "word and its vector of "
                    "finite numbers. Use a UTF-8 .vec or GloVe file, or a word2vec .bin file "
                    "(not fastText's)."
                ) from error
    if not vectors_by_word:
        raise SentlabError(
            f"vectors.path={path} contains none of the {len(words):,} vocabulary words. "
            "Use vectors for the language of the training texts."
        )
    return np.stack([vectors_by_word.get(word, np.zeros(dim, np.float32)) for word in words])
