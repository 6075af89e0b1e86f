"""The Stanford Sentiment Treebank's bracketed trees."""

import re

from ...errors import SentlabError

# Tokens can contain U+00A0, so only U+0020 is a separator.
_ITEM = re.compile(r"\((\d)|(\))|([^ ()\n]+)")
_ESCAPES = {"-LRB-": "(", "-RRB-": ")"}


def parse_phrases(tree: str, location: str) -> list[tuple[str, str]]:
    """Return the text and label of every node. The whole sentence comes last."""
    words: list[str] = []
    open_nodes: list[tuple[int, str]] = []
    nodes = []
    for label, closing_bracket, word in _ITEM.findall(tree):
        if label:
            open_nodes.append((len(words), label))
        elif not open_nodes:
            break
        elif closing_bracket:
            start, label = open_nodes.pop()
            nodes.append((" ".join(words[start:]), label))
        else:
            words.append(_ESCAPES.get(word) or word.replace("\\", ""))
    else:
        if nodes and not open_nodes:
            return nodes
    raise SentlabError(f"{location}: not a tree like (3 (2 A) (4 gem)). Download the file again.")
