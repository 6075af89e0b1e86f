"""Interpret the conventional names of columns, files, sheets and classes."""

import re
from collections.abc import Iterable

from ..labels import SPLIT_NAMES, get_label_key, parse_rating
from ..settings import Role


def _make_word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Column names by priority: the first tier with a match is used.
TEXT_TIERS = (
    _make_word_set(
        "text review reviewtext reviewbody sentence comment commenttext content tweet "
        "评论 评论内容 文本"
    ),
    _make_word_set("body document message phrase feedback 内容"),
    _make_word_set("texts reviews sentences comments tweets"),
)
LABEL_TIERS = (
    _make_word_set("label labels sentiment polarity class target 标签 情感"),
    _make_word_set("rating stars star starrating score overall 评分"),
)
TEXT_NAMES = frozenset().union(*TEXT_TIERS)
LABEL_NAMES = frozenset().union(*LABEL_TIERS)
# As the last word of a longer name, such as `airline_sentiment`. Not `travel_class`.
LABEL_SUFFIXES = _make_word_set("label sentiment polarity rating stars emotion satisfaction cats")
# Columns with one of these words in their name hold small numbers that are not ratings.
QUANTITY_WORDS = _make_word_set(
    "count counts num likes votes vote upvotes retweets replies shares views helpful useful "
    "year month week weekday day hour age price quantity length version page"
)
TOTAL_NAMES = _make_word_set("total totals grandtotal sum summe gesamt 合计 总计")
SPLIT_COLUMNS = _make_word_set("split splitname set subset partition dataset datatype type usage")

# Rows with the same value in one of these columns form a group. Coarser groups come first.
GROUP_COLUMNS = [
    f"{unit}{suffix}"
    for unit in (
        *("conversation", "dialogue", "dialog", "thread", "document", "doc", "article", "story"),
        *("review", "post", "tweet", "comment", "paragraph", "sentence", "sent", "group"),
    )
    for suffix in ("id", "idx", "index", "no", "number")
]

_CLASS_WORDS = _make_word_set(
    "pos neg neu positive negative neutral positives negatives mixed good bad happy sad unhappy "
    "like dislike liked disliked fresh rotten spam ham star stars subjective "
    "objective toxic joy anger fear sadness surprise disgust love hate angry poor excellent "
    "pleased displeased satisfied dissatisfied unsatisfied agree disagree recommended "
    "promoter detractor favorable unfavorable bullish bearish great fine okay terrible "
    "positif negatif positiv negativ positivo negativo positiva negativa positief negatief "
    "négatif pozitif olumlu olumsuz 好 差 好评 差评 中评 正面 负面 积极 消极 中性"
)
_BOOLEAN_WORDS = _make_word_set("yes no true false")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_a-zA-Z]+")
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")


def normalize_name(name: str) -> str:
    """Return the name without case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


def tokenize_name(name: str) -> list[str]:
    """Return the words of a name such as `drugsComTrain_raw`, in lower case."""
    return [word.lower() for word in _WORD.findall(name)]


def is_number(value: str) -> bool:
    return bool(_NUMBER.fullmatch(value))


def has_class_word(value: str) -> bool:
    """Return whether `value` contains a sentiment word. Numbers and booleans are ambiguous."""
    return not _CLASS_WORDS.isdisjoint([value.lower(), *tokenize_name(value)])


def is_class_like(name: str) -> bool:
    """Return whether `name` is a typical class name, such as `neg`, `5` or `good_reviews`."""
    if is_number(name):
        return abs(float(name.replace(",", "."))) <= 10
    is_boolean = not _BOOLEAN_WORDS.isdisjoint(tokenize_name(name))
    return is_boolean or has_class_word(name) or parse_rating(get_label_key(name)) is not None


def are_class_like(names: Iterable[str]) -> bool:
    """Return whether all `names` are short and most are typical class names."""
    distinct_names = set(names)
    are_short = all(len(name) <= 40 for name in distinct_names)
    class_count = sum(len(name) <= 24 and is_class_like(name) for name in distinct_names)
    return are_short and class_count > len(distinct_names) / 2


def is_identifier(name: str) -> bool:
    """Return whether `name` is typical of an id or index column."""
    words = tokenize_name(name)
    return bool(words) and (words[-1] in ("id", "idx", "index", "guid") or words[0] == "unnamed")


def parse_split_name(name: str) -> tuple[Role | None, str]:
    """Return the split in a file, directory, sheet or key `name`, and the remainder."""
    matches: dict[Role, re.Match[str]] = {}
    for word in _WORD.finditer(name):
        if role := SPLIT_NAMES.get(re.sub("(set|data|dataset|集)$", "", word[0].lower())):
            matches[role] = word
    if "unlabeled" in matches:
        return "unlabeled", ""
    if len(matches) != 1:
        return None, name
    ((role, word),) = matches.items()
    remainder = [fragment.strip("._ -") for fragment in (name[: word.start()], name[word.end() :])]
    return role, "_".join(
        fragment for fragment in remainder if normalize_name(fragment) not in ("", "set", "data")
    )
