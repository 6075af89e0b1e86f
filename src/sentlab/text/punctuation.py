"""Distinguish content (letters, digits, emoji and emoticons) from punctuation."""

import numpy as np
import pyarrow as pa
import regex

from .encoding import TokenizedTexts, make_read_only

_CONTENT_CHARACTER = r"[\p{L}\p{N}\p{So}]"
# A tokenizer may have split an emoticon, so spaces are allowed between its characters.
_EMOTICON = r"[:;=] ?(?:[-'] ?)?[()\[\]/|*]|\^ ?(?:[_.-] ?)?\^|[-;*>] ?_ ?[-;*<]"

_CONTENT = regex.compile(f"{_CONTENT_CHARACTER}|{_EMOTICON}")
_CONTENT_TOKENS = regex.compile(rf"(?<!\S)(?:\S*?{_CONTENT_CHARACTER}\S*|(?:{_EMOTICON})(?!\S))")


def has_content(text: str) -> bool:
    """Return whether `text` contains more than punctuation and whitespace."""
    return bool(_CONTENT.search(text))


def remove_punctuation(texts: TokenizedTexts) -> TokenizedTexts:
    """Drop the tokens that are neither content nor part of an emoticon."""
    rows = [" ".join(_CONTENT_TOKENS.findall(" ".join(row))).split() for row in texts.lists()]
    lists = pa.array(rows, pa.large_list(pa.large_string()))
    encoded = lists.values.dictionary_encode()
    ids = make_read_only(encoded.indices.to_numpy().copy())
    return TokenizedTexts(encoded.dictionary, ids, np.array(lists.offsets), np.arange(len(rows)))
