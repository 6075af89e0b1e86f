"""Detect the languages that have a dedicated encoder: English and Chinese."""

import regex

from .stop_words import STOP_WORDS

_WORD = regex.compile(r"\p{Han}|[\p{L}--\p{Han}]+", regex.V1)
_HAN = regex.compile(r"\p{Han}")
_KANA = regex.compile(r"[\p{Hiragana}\p{Katakana}]")


def detect_language(texts: list[str]) -> str:
    """Return "en", "zh" or "other"."""
    joined = " ".join(text[:1000] for text in texts).lower()
    words = _WORD.findall(joined)
    han_count = len(_HAN.findall(joined))
    if han_count > 0.5 * len(words) and len(_KANA.findall(joined)) < 0.1 * han_count:
        return "zh"
    # `STOP_WORDS` are at least a third of English tokens, and under 10% in related languages.
    function_word_count = sum(word in STOP_WORDS for word in words)
    return "en" if function_word_count > 0.2 * len(words) else "other"
