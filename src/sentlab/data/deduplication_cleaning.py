"""Normalize texts for duplicate detection. Models get the original texts."""

import html
import unicodedata
from functools import cache, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

from ..kernels import sketches as kernels
from .store import get_string_buffers

# RE2 patterns (Arrow), applied to lower-case text. Each is applied separately, because RE2 is
# many times as fast when a pattern starts with a literal character.
_MARKUP_REPLACEMENTS = {
    r"</?[a-z][a-z0-9]*(?:\s[^<>=]*=[^<>]*)?\s*/?>": " ",  # a tag, but not "a <b and c> d"
    r":-?\)": "☺",  # punctuation is ignored later, but emoticons must not be
    r":-?\(": "☹",
}
_REPOST_PATTERN = "|".join(
    [
        r"(?:https?://|www\.|pic\.twitter\.com/)[!#-;=?-~]+",
        r"(?:\brt:? *|\bvia +)?@(?:[^\s:@,.!?。]+:|\w+)",
        r"^rt\b",
    ]
)
_REPOST_PREFILTERS = ("://", r"www\.", r"\.com/", "@", r"^rt\b")  # most texts skip the regex

# Later entries take precedence.
_CHARACTER_KIND_PATTERNS = {
    kernels.LETTER: r"[\p{L}\p{N}\p{M}]+",
    kernels.SYMBOL: r"[\p{So}+]+",
    kernels.IDEOGRAPH: r"[\p{Han}\p{Hiragana}\p{Katakana}]+",
    kernels.UNSPACED_LETTER: r"[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]+",
    kernels.INVISIBLE: r"[\p{Cf}\u0640\ufe00-\ufe0f\ufffd]+",
}
_CODE_POINT_LIMIT = 0x32400  # the rest of Unicode is unassigned, private or invisible


@cache
def get_character_kinds() -> np.ndarray:
    code_points = np.arange(_CODE_POINT_LIMIT, dtype="<u4")
    characters = code_points.tobytes().decode("utf-32-le", "surrogatepass")
    kinds = np.full(0x110000, kernels.SEPARATOR, np.uint8)
    for kind, pattern in _CHARACTER_KIND_PATTERNS.items():
        for match in regex.finditer(pattern, characters):
            kinds[match.start() : match.end()] = kind
    return kinds


def _normalize_text(text: str) -> str:
    # Twice, because exported texts are often double-escaped: "&amp;nbsp;".
    return unicodedata.normalize("NFKC", html.unescape(html.unescape(text))).casefold()


def clean_texts(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the UTF-8 bytes and offsets of a `large_string` array without case or markup."""
    texts = pc.ascii_lower(texts)
    has_entity = pc.match_substring_regex(texts, r"&#?\w+;")
    needs_normalization = pc.or_(has_entity, pc.invert(pc.string_is_ascii(texts)))
    normalized = [_normalize_text(text) for text in texts.filter(needs_normalization).to_pylist()]
    texts = pc.replace_with_mask(
        texts, needs_normalization, pa.array(normalized, pa.large_string())
    )
    for pattern, replacement in _MARKUP_REPLACEMENTS.items():
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    is_candidate = reduce(
        pc.or_, (pc.match_substring_regex(texts, prefilter) for prefilter in _REPOST_PREFILTERS)
    )
    stripped = pc.replace_substring_regex(texts.filter(is_candidate), _REPOST_PATTERN, " ")
    return get_string_buffers(pc.replace_with_mask(texts, is_candidate, stripped))
