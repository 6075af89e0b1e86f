"""Normalize the aliases of labels and of split names."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from decimal import Decimal
from functools import lru_cache

from ..errors import SentlabError, format_names
from .settings import Role

# A comma is a decimal separator only in multiples of 0.25: `1,2` may be two labels.
_NUMBER_PATTERN = re.compile(r"[+-]?\d{1,15}(\.\d*|,(00?|50?|25|75))?([eE][+-]\d\d?)?")
_MISSING_VALUE_PATTERN = re.compile(  # missing-value markers and spreadsheet error codes
    r"(?i)nan|\[\]|#(n/a|div/0!|name\?|getting_data"
    r"|(value|ref|num|null|spill|calc|field|blocked|connect|busy|unknown|python|error)!)"
)
_SINGLETON_LIST_PATTERN = re.compile(r"""\[ ?(?:'([^',]*)'|"([^",]*)"|(-?\d+)) ?\]""")
_RATING_PATTERN = re.compile(  # for label keys: `4 stars`, `4.0 out of 5 stars`, `7/10`, `1 - poor`
    r"(rated |rating:? )?(?P<value>[+-]?\d{1,3}([.,]\d\d?)?)"
    r"( ?(/|out of|of|von|sur|de|su|van|из) ?(?P<maximum>\d{1,3})([.,]0)?)?"
    r"[ _-]?(stars?|points?|stern(en?)?|étoiles?|estrell?as?|stell[ae]|ster(ren)?|星|分|★|%)?"
    r"( ?[-–=:(] ?[^\W\d]\D*)?"
)
_NUMBER_WORDS = "zero one two three four five six seven eight nine ten".split()  # noqa: SIM905
_STAR_SYMBOLS_PATTERN = re.compile("[★⭐☆\ufe0f]+")
_PLACEHOLDERS = {"-1", "?", "-", "_", "unknown", "none", "null", "na", "n/a", "unlabeled"}

SPLIT_NAMES: dict[str, Role] = {
    **dict.fromkeys(("train", "training", "训练"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev", "development", "验证"), "validation"),
    **dict.fromkeys(("test", "testing", "holdout", "heldout", "测试"), "test"),
    **dict.fromkeys(("unlabeled", "unlabelled", "unsup", "unsupervised"), "unlabeled"),
}


@lru_cache(maxsize=4096)
def normalize_label(label: str) -> str:
    """Normalize whitespace and numbers (`1.0` becomes `1`). Return "" for a missing value."""
    label = " ".join(unicodedata.normalize("NFKC", label).split())
    if list_match := _SINGLETON_LIST_PATTERN.fullmatch(label):
        label = "".join(filter(None, list_match.groups()))
    if _NUMBER_PATTERN.fullmatch(label):
        return f"{Decimal(label.replace(',', '.')).normalize():f}"
    return "" if _MISSING_VALUE_PATTERN.fullmatch(label) else label


def get_label_key(label: str) -> str:
    key = normalize_label(label).casefold().removesuffix(".")
    return key.replace("i\u0307", "i").replace("ı", "i")  # Turkish: NEGATİF is negatif


def parse_rating(key: str) -> tuple[float, str | None] | None:
    """Return the value of a number or rating, with its scale's maximum if `key` states one."""
    if _NUMBER_PATTERN.fullmatch(key):
        return float(key.replace(",", ".")), None
    if _STAR_SYMBOLS_PATTERN.fullmatch(key):
        return float(key.count("★") + key.count("⭐")), None
    first_word, *remaining_words = re.split("[ _-]", key, maxsplit=1)
    if first_word in _NUMBER_WORDS:
        key = " ".join([str(_NUMBER_WORDS.index(first_word)), *remaining_words])
    match = _RATING_PATTERN.fullmatch(key)
    return (float(match["value"].replace(",", ".")), match["maximum"]) if match else None


def parse_scale(keys: Iterable[str]) -> list[float] | None:
    """Return each label's value, or None unless all are distinct ratings on one scale."""
    parsed = list(map(parse_rating, keys))
    ratings = list(filter(None, parsed))
    values = [value for value, _ in ratings]
    is_one_scale = len({maximum for _, maximum in ratings}) == 1
    return values if is_one_scale and len(set(values)) == len(parsed) else None


def get_label_sort_key(key: str) -> tuple[float, str]:
    """Sort numbers and ratings by value, then words."""
    rating = parse_rating(key)
    return rating[0] if rating else float("inf"), key


def is_placeholder(label: str) -> bool:
    """Return whether `label` is a placeholder that datasets use for withheld labels."""
    return get_label_key(label) in _PLACEHOLDERS


def parse_label_list(label: str, keys: set[str]) -> list[str]:
    """Return the labels in a list such as `1,2` or `joy|fear`, if it is one.

    `keys` holds the normalized keys of all labels in the dataset.
    """
    is_bracketed = label.startswith("[") and label.endswith("]")
    fields = re.split(r"[,;|]|(?<=\d) (?=\d)|' '", label.strip("[]"))
    items = [item for field in fields if (item := field.strip(" '\""))]
    are_labels = all(item.isdecimal() or get_label_key(item) in keys for item in items)
    return items if len(items) > 1 and (is_bracketed or are_labels) else []


def create_multilabel_error(location: str, labels: Iterable[object]) -> SentlabError:
    return SentlabError(
        f"{location}: it has several labels ({format_names(labels)}), "
        "but a text can have only one. "
        "Keep one label in each row, and write a decimal number with a point, "
        "or set data.bins for continuous scores."
    )


class LabelMapper:
    """Applies `data.labels`. A call returns the new label, or None for a dropped label."""

    def __init__(self, mapping: Mapping[str, str | None] | None) -> None:
        self._mapping = {
            get_label_key(source_label): target_label
            for source_label, target_label in (mapping or {}).items()
        }
        self._is_drop_only = not any(self._mapping.values())

    def __call__(self, label: str, location: str) -> str | None:
        key = get_label_key(label)
        if key in self._mapping:
            return self._mapping[key]
        if self._is_drop_only:
            return label
        raise SentlabError(
            f"{location}: the label {label[:40]!r} is none of {format_names(self._mapping)}. "
            "Correct it, or read the file with data=file "
            "and list every label in data.labels (null drops one)."
        )
