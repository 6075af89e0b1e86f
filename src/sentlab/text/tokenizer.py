"""Tokenisation settings and rules."""

import html.entities
import re
import unicodedata
from functools import cache
from typing import Literal, Self

import pyarrow as pa
import pyarrow.compute as pc
import regex
from pydantic import field_validator, model_validator

from ..settings import Section
from .stop_words import STOP_WORDS

# These two are for Arrow's RE2. A tag's attributes need values, so "a <b and c> d" stays text.
_TAG = r"""</?[a-zA-Z][a-zA-Z0-9]{0,9}(\s+[\w:-]+=("[^"<>]*"|'[^'<>]*'|[^\s"'<>]+))*\s*/?>"""
_BASIC_BREAK = r'<"*[bB]"*[rR]"* "*/"*>'  # torchtext drops quotes before it looks for <br />

_CHUNK_END = re.compile(r"[\0- ]+|(?<=[a-zA-Z])(?=[.,!?])")
_ENTITY = re.compile(r"&#?\w{1,30};")
_APOSTROPHES = re.compile("[’‘´`]")
# Tatweel, direction marks and the like. Joiners and tags are kept within emoji sequences.
_INVISIBLE = regex.compile(
    r"[[\p{Cf}\u0640\ufe00-\ufe0f]--[\u200d\U000e0020-\U000e007f]]"
    r"|\u200d(?!\p{Extended_Pictographic})",
    regex.V1,
)
# Uyghur's ە and ھ are shown with the forms of Arabic's ه, which NFKC would merge them into.
_UYGHUR_FORMS = str.maketrans("\ufee9\ufeea\ufeeb\ufeec", "ەەھھ")
_PERSIAN_TO_UYGHUR = str.maketrans("یک", "ىك")
_TURKIC_CAPITALS = str.maketrans("Iİ", "ıi")
_ARABIC_TO_PERSIAN = str.maketrans("يىك", "ییک")  # yeh, alef maksura and kaf
_HAN = regex.compile(r"\p{Han}+")

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTER = rf"[[\p{{L}}\p{{N}}]--[{_UNSPACED}]]"
_TOKEN = r"""
    \n
  | \d+(?:[./]\d+)+                  # 3.5 and 7/10
  | (?:n't|N'T)\b
  | {word}
  | '(?i:s|re|ve|ll|d|m)\b
  | [:;]-?[()](?!\w)                 # :) and :-(
  | \.{{3,}}
  | {other}                          # any other character, or a whole emoji
"""
# The same rules for plain ASCII, which `re` applies three times as fast as `regex`.
_ASCII_TOKEN = re.compile(_TOKEN.format(word="[a-zA-Z0-9]+", other=r"\S"), re.VERBOSE)
_CHARACTER = regex.compile(r"\n|(?=\S)\X")
_BASIC_TOKEN = re.compile(r"\n|['.,()!?]|[^\s'.,()!?;:]+")
_LETTERS = regex.compile(r"'?\p{L}[\p{L}\p{M}']*")
_LANGUAGES = {
    "english": "en",
    "chinese": "zh",
    "cn": "zh",
    "uyghur": "ug",
    "turkish": "tr",
    "persian": "fa",
    "auto": None,
}


@cache
def _compile_token_pattern(whole_han_words: bool) -> regex.Pattern[str]:
    word = rf"{_LETTER}(?:{_LETTER}|\p{{M}})*+" + (r"|\p{Han}+" if whole_han_words else "")
    return regex.compile(_TOKEN.format(word=word, other=r"(?=\S)\X"), regex.V1 | regex.VERBOSE)


def _decode_entity(match: re.Match[str]) -> str:
    is_known = match[0][1] == "#" or match[0][1:] in html.entities.html5
    return html.unescape(match[0]).replace("\n", " ") if is_known else match[0]


def segment_chinese(text: str) -> list[str]:
    """Segment `text` into words. Each line break is a separate token."""
    import rjieba

    return rjieba.cut(text)


def _join_segments(match: regex.Match[str]) -> str:
    return " ".join(segment_chinese(match[0]))


class Tokenizer(Section):
    """Tokenisation settings, applied to whole texts, then distinct chunks, then distinct tokens.

    Parameters
    ----------
    kind : {"words", "characters", "basic_english"}
        The token unit. "basic_english" reproduces torchtext's tokenizer.
    language : str or None
        A two-letter language code, or None if unspecified.
    lowercase : bool
        Whether to lowercase the text.
    stem : bool
        Whether to apply the Porter stemmer. English only.
    stop_words : bool
        Whether to drop `STOP_WORDS`. English only.
    letters_only : bool
        Whether to drop tokens with characters other than letters and apostrophes.
    language_letters : bool
        Whether to apply the Turkish, Azerbaijani and Persian letter mappings.
    """

    kind: Literal["words", "characters", "basic_english"]
    language: str | None
    lowercase: bool
    stem: bool
    stop_words: bool
    letters_only: bool
    language_letters: bool = False  # as in formats 1 and 2

    @field_validator("language")
    @classmethod
    def _normalize_language(cls, language: str | None) -> str | None:
        name = re.split("[-_]", (language or "auto").lower())[0]
        if name not in _LANGUAGES and not re.fullmatch("[a-z]{2}", name):
            raise ValueError("Set data.language to a two-letter code such as en, zh or ug")
        return _LANGUAGES.get(name, name)

    @model_validator(mode="after")
    def _check_english_options(self) -> Self:
        if (self.stem or self.stop_words) and self.language not in ("en", None):
            raise ValueError(
                "tokenizer.stem and tokenizer.stop_words are for English, but the language is "
                f"{self.language!r}. Set both to false"
            )
        return self

    @property
    def segments_chinese(self) -> bool:
        return self.kind == "words" and self.language in ("zh", None)

    @property
    def separator_marks(self) -> bytes:
        """The punctuation marks that are always split from an adjacent letter."""
        return b".,!?()" if self.kind == "basic_english" else b'.,!?()"-/*'

    @property
    def has_token_filters(self) -> bool:
        return self.stem or self.stop_words or self.letters_only

    @property
    def _has_dotless_i(self) -> bool:
        is_case_folded = self.lowercase and self.kind != "basic_english"
        return self.language_letters and self.language in ("tr", "az") and is_case_folded

    def map_letters(self, text: str) -> str:
        """Apply the letter rules of `language` to NFKC text, before it is lowercased."""
        if self._has_dotless_i:
            return text.translate(_TURKIC_CAPITALS)
        if self.language_letters and self.language == "fa":
            return text.translate(_ARABIC_TO_PERSIAN)
        return text

    def remove_markup(self, texts: pa.Array) -> pa.Array:
        """Remove HTML tags. They can contain spaces, so this precedes chunking."""
        pattern = _BASIC_BREAK if self.kind == "basic_english" else _TAG
        return pc.replace_substring_regex(texts, pattern, " ")

    def normalize_ascii_words(self, chunks: pa.Array) -> pa.Array:
        """Return the tokens of chunks that are all ASCII letters."""
        if self._has_dotless_i:
            chunks = pc.replace_substring(chunks, "I", "ı")
        return pc.ascii_lower(chunks) if self.lowercase or self.kind == "basic_english" else chunks

    def tokenize_text(self, text: str) -> list[str]:
        """Tokenise one `text`: remove markup, split it and filter the tokens."""
        if "<" in text:
            text = self.remove_markup(pa.scalar(text)).as_py()
        raw_tokens = self.split_lines(_CHUNK_END.sub("\n", text) + "\n")
        tokens = [piece for piece in raw_tokens if piece != "\n"]
        return list(filter(None, self.filter_tokens(tokens))) if self.has_token_filters else tokens

    def split_lines(self, chunks: str) -> list[str]:
        """Tokenise newline-separated `chunks`, with a "\\n" token after each chunk."""
        if self.kind == "basic_english":
            return _BASIC_TOKEN.findall(chunks.lower().replace('"', ""))
        chunks = _APOSTROPHES.sub("'", _ENTITY.sub(_decode_entity, chunks))
        if not chunks.isascii():
            chunks = self._normalize_unicode(chunks)
        chunks = self.map_letters(chunks)
        if self.lowercase:
            chunks = chunks.lower()
        if self.kind == "characters":
            return _CHARACTER.findall(chunks)
        chunks = chunks.replace("n't", " n't").replace("N'T", " N'T")
        if chunks.isascii():
            return _ASCII_TOKEN.findall(chunks)
        if self.segments_chinese:
            return _compile_token_pattern(True).findall(_HAN.sub(_join_segments, chunks))
        return _compile_token_pattern(False).findall(chunks)  # jieba missegments Japanese

    def _normalize_unicode(self, text: str) -> str:
        if self.language == "ug":
            text = unicodedata.normalize("NFKC", text.translate(_UYGHUR_FORMS))
            text = text.translate(_PERSIAN_TO_UYGHUR)
        return _INVISIBLE.sub("", unicodedata.normalize("NFKC", text.replace("™", " ")))

    def filter_tokens(self, tokens: list[str]) -> list[str | None]:
        """Return each token's final form, or None where it is dropped."""
        if not self.has_token_filters:
            return list(tokens)
        forms = tokens
        if self.stem:
            import Stemmer

            forms = Stemmer.Stemmer("porter").stemWords(tokens)
        return [
            None
            if (self.stop_words and token.lower() in STOP_WORDS)
            or (self.letters_only and not _LETTERS.fullmatch(token))
            else form or token
            for token, form in zip(tokens, forms, strict=True)
        ]
