"""Escape user text for each output format."""

import re
import unicodedata

_LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{char: f"{{{char}}}" for char in "[]*"},  # after \\ they would be read as its options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "−": "$-$",
    "×": r"$\times$",
    "†": r"$\dagger$",  # \dag may embed a bitmap font, which publishers reject
    '"': "''",
    **{
        letter: f"$\\{unicodedata.name(letter).split()[-1].lower().replace('md', 'mbd')}$"
        for letter in "αβγδεζηθικλμνξπρστυφχψω"
    },
}
# What pdfLaTeX prints in its default font encoding: ASCII, the usual accents, and a few more.
_PRINTABLE = re.compile("[ -~][\u0300-\u0304\u0306-\u0308\u030a-\u030c\u0327]?|[ßøØæÆœŒłŁ–—‘’“”…]")


def remove_control_characters(text: str) -> str:
    """Remove control characters, which a terminal would interpret."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+", " ", text)


def escape_markdown(text: str) -> str:
    return re.sub(
        r"[&<>|`*\[\]\\$~]|(?<!\w)_|_(?!\w)",
        lambda match: f"&#{ord(match[0])};",
        remove_control_characters(text),
    )


def _escape_latex_character(char: str) -> str:
    if char in _LATEX:
        return _LATEX[char]
    is_latin = char < "\u0180" or not char.isalpha()
    if is_latin and _PRINTABLE.fullmatch(unicodedata.normalize("NFD", char)):
        return char
    return rf"\sentlabchar{{{char}}}{{{ord(char):04X}}}"


def escape_latex(text: str) -> str:
    r"""Escape text. What pdfLaTeX cannot print goes in \sentlabchar, which the report defines."""
    return "".join(
        map(_escape_latex_character, unicodedata.normalize("NFC", remove_control_characters(text)))
    )


def escape_spreadsheet_cell(cell: object) -> object:
    """Prefix `cell` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    is_formula = isinstance(cell, str) and re.match(r"[\t\r]|\s*[=+\-@＝＋－＠]", cell)
    return f"'{cell}" if is_formula and not re.fullmatch(r"[+-]\d+(\.\d+)?", str(cell)) else cell
