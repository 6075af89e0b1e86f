"""Tokenise texts into flat ids, block by block, and cache the result."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Self
from unicodedata import unidata_version

import numpy as np
import pyarrow as pa

from ..data.store import StoredTexts, read_store, read_text_blocks
from ..kernels import ragged
from ..utils.cache import compute_fingerprint, get_or_build_entry, memoize_per_run, memory_map_array
from ..utils.locations import get_library_versions, hash_source_files
from ..utils.progress import make_progress_bar
from ..utils.threads import get_thread_count
from .blocks import TokenBlock, split_blocks
from .tokenizer import Tokenizer

SAMPLE_TOKENS = 50_000_000  # sufficient to fit n-grams and their weights
_MAX_SHORT_TEXT_LENGTH = 4000  # characters
_MIN_PARALLEL_BYTES = 1 << 20  # smaller inputs are tokenised on one thread


@dataclass(frozen=True)
class TokenizedTexts:
    """Text `i` is `words[ids[offsets[rows[i]] : offsets[rows[i] + 1]]]`.

    `words` may list words of other rows, test rows too, so nothing may depend on their numbering.
    """

    words: pa.Array
    ids: np.ndarray
    offsets: np.ndarray
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, selection: np.ndarray | slice) -> Self:
        return type(self)(self.words, self.ids, self.offsets, self.rows[selection])

    def sizes(self) -> np.ndarray:
        return self.offsets[self.rows + 1] - self.offsets[self.rows]

    def sample(self, max_tokens: int = SAMPLE_TOKENS) -> Self:
        """Return evenly spaced texts that total about `max_tokens` tokens, or all if fewer."""
        text_count = math.ceil(len(self) * min(1, max_tokens / max(self.sizes().sum(), 1)))
        return self[np.arange(text_count) * len(self) // max(text_count, 1)]

    def count_words(self) -> np.ndarray:
        return ragged.count_ids(self.ids, self.offsets, self.rows, len(self.words))

    def to_flat_ids(self, max_length: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the flat indices into `words`, at most `max_length` per text, and the offsets."""
        identity_ids = np.arange(len(self.words), dtype=np.int32)
        return ragged.remap_ids(
            self.ids, self.offsets, self.rows, identity_ids, max_length or ragged.NO_MAX_LENGTH
        )

    def lists(self) -> list[list[str]]:
        """Return the tokens as strings.

        Returns
        -------
        list of list of str
            One list of tokens per text.
        """
        ids, offsets = ragged.take_rows(self.ids, self.offsets, self.rows)
        return pa.LargeListArray.from_arrays(offsets, self.words.take(ids)).to_pylist()


Texts = StoredTexts | Sequence[str] | TokenizedTexts


def make_read_only(array: np.ndarray) -> np.ndarray:
    """Make `array` read-only, like cached memory maps, so that Numba compiles each kernel once."""
    array.flags.writeable = False
    return array


def _filter_tokens(tokenizer: Tokenizer, tokens: pa.Array) -> pa.Array:
    """Return each token's final form, or null where it is dropped."""
    if not tokenizer.has_token_filters:
        return tokens
    return pa.array(tokenizer.filter_tokens(tokens.to_pylist()), pa.large_string())


def _renumber_block(block: TokenBlock, new_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Remap the block's token ids through `new_ids`. Return the ids and the text lengths."""
    _, ids, offsets = block
    rows = np.arange(len(offsets) - 1)
    ids, offsets = ragged.remap_ids(
        make_read_only(ids), offsets, rows, new_ids, ragged.NO_MAX_LENGTH
    )
    return ids, np.diff(offsets)


def _compute_offsets(lengths: Iterable[np.ndarray]) -> np.ndarray:
    return np.cumsum(np.concatenate([[0], *lengths]), dtype=np.int64)


def to_strings(texts: Texts) -> list[str]:
    if isinstance(texts, TokenizedTexts):
        return list(map(" ".join, texts.lists()))
    return texts.read_strings() if isinstance(texts, StoredTexts) else list(texts)


def to_arrow(texts: Sequence[str]) -> pa.Array:
    try:
        return pa.array(texts, pa.large_string())
    except UnicodeEncodeError:  # a lone surrogate, as in truncated posts
        return pa.array([text.encode(errors="replace") for text in texts], pa.large_string())


def _tokenize_single_text(text: str, tokenizer: Tokenizer) -> TokenizedTexts:
    """Tokenise in pure Python, which avoids the per-block overhead for one short text."""
    tokens = tokenizer.tokenize_text(text.encode(errors="replace").decode())
    new_ids = dict(zip(dict.fromkeys(tokens), count()))
    ids = list(map(new_ids.__getitem__, tokens))
    words = pa.array(list(new_ids), pa.large_string())
    offsets = np.array([0, len(ids)], np.int64)
    return TokenizedTexts(words, make_read_only(np.array(ids, np.int32)), offsets, np.arange(1))


def _tokenize_strings(texts: Sequence[str], tokenizer: Tokenizer) -> TokenizedTexts:
    if len(texts) == 1 and len(texts[0]) < _MAX_SHORT_TEXT_LENGTH:
        return _tokenize_single_text(texts[0], tokenizer)
    array = to_arrow(texts)
    block_count = max(
        get_thread_count() if array.nbytes > _MIN_PARALLEL_BYTES else 1, array.nbytes >> 24
    )
    block_size = -(-len(array) // block_count) or 1
    blocks = [
        array[start : start + block_size] for start in range(0, max(len(array), 1), block_size)
    ]
    token_blocks = list(split_blocks(tokenizer, blocks))
    if len(token_blocks) == 1 and not tokenizer.has_token_filters:
        words, ids, offsets = token_blocks[0]
        return TokenizedTexts(words, make_read_only(ids), offsets, np.arange(len(array)))
    forms = pa.concat_arrays([_filter_tokens(tokenizer, tokens) for tokens, _, _ in token_blocks])
    encoded = forms.dictionary_encode()
    ends = np.cumsum([len(tokens) for tokens, _, _ in token_blocks])
    new_ids = np.split(encoded.indices.fill_null(-1).to_numpy().copy(), ends[:-1])
    all_ids, lengths = zip(*map(_renumber_block, token_blocks, new_ids, strict=True), strict=True)
    ids = make_read_only(np.concatenate(all_ids))
    return TokenizedTexts(encoded.dictionary, ids, _compute_offsets(lengths), np.arange(len(array)))


@memoize_per_run
def _tokenize_store(store: Path, tokenizer: Tokenizer) -> tuple[pa.Array, Path, np.ndarray]:
    """Return a store's words, the file of its ids, and its offsets."""

    def build_entry(directory: Path) -> None:
        token_ids: dict[str | None, int] = defaultdict(count().__next__, {None: -1})
        lengths = []
        with (
            (directory / "ids.bin").open("wb") as file,
            make_progress_bar("Tokenising", len(read_store(store)[0])) as progress,
        ):
            for block in split_blocks(tokenizer, read_text_blocks(store)):
                forms = tokenizer.filter_tokens(block.tokens.to_pylist())
                new_ids = np.fromiter(map(token_ids.__getitem__, forms), np.int32)
                ids, block_lengths = _renumber_block(block, new_ids)
                file.write(ids.data)
                lengths.append(block_lengths)
                progress.update(len(block_lengths))
            file.write(bytes(4))  # an empty file cannot be mapped
        np.save(directory / "offsets.npy", _compute_offsets(lengths))
        words = pa.record_batch({"word": pa.array(list(token_ids)[1:], pa.large_string())})
        with pa.ipc.new_file(directory / "words.arrow", words.schema) as writer:
            writer.write(words)

    source_hash = hash_source_files("text/*.py", "kernels/chunks.py", "kernels/ragged.py")
    library_versions = get_library_versions("pyarrow", "regex", "rjieba", "PyStemmer")
    key = compute_fingerprint(
        store.name, tokenizer.model_dump(), source_hash, library_versions, unidata_version
    )
    directory = get_or_build_entry("tokenize", key, build_entry)
    words = pa.ipc.open_file(pa.py_buffer((directory / "words.arrow").read_bytes())).get_batch(0)
    return words["word"], directory / "ids.bin", np.load(directory / "offsets.npy")


def tokenize(texts: Texts, tokenizer: Tokenizer) -> TokenizedTexts:
    """Tokenise `texts`. The result for stored texts is cached on disk.

    Parameters
    ----------
    texts : StoredTexts, sequence of str or Tokenized
        The input texts. A `TokenizedTexts` is returned unchanged.
    tokenizer : Tokenizer
        The tokenisation settings.

    Returns
    -------
    Tokenized
        One row per text. `lists()` returns the tokens as strings.
    """
    if isinstance(texts, TokenizedTexts):
        return texts
    if isinstance(texts, StoredTexts):
        words, ids, offsets = _tokenize_store(texts.store, tokenizer)
        return TokenizedTexts(words, memory_map_array(ids, np.int32), offsets, texts.rows)
    return _tokenize_strings(texts, tokenizer)
