"""Print the closing sentences of IMDB's unlabelled reviews, for a teacher to label.

python scripts/film_sentences.py > sentences.txt

Verdicts come last in a review, so these are the sentences most like SST's. MR cannot serve
instead, because it holds SST's test sentences.
"""

import re
import sys

from sentlab.config.composing import compose_config
from sentlab.data.corpus import load_corpus
from sentlab.data.settings import DataSettings

WORD_COUNT_RANGE = range(6, 31)

if __name__ == "__main__":
    corpus = load_corpus(DataSettings.parse(compose_config(["data=imdb"])["data"]))
    for review in corpus.get_texts(corpus.splits["unlabeled"]).read_strings():
        sentences = (part.split() for part in re.split(r"(?<=[.!?])\s+|<br />", review))
        if candidates := [words for words in sentences if len(words) in WORD_COUNT_RANGE]:
            sys.stdout.buffer.write(f"{' '.join(candidates[-1])}\n".encode())
