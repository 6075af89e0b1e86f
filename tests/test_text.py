import random
import re
from collections import Counter

import pytest
from helpers import DEFAULTS, format_csv, read_corpus, require_real_data, write_file

from sentlab import SentlabError
from sentlab.data import store
from sentlab.kernels.chunks import CLAUSE_MARKS
from sentlab.serialization.migration import migrate_settings
from sentlab.text import tokenizer as rules
from sentlab.text.encoding import tokenize
from sentlab.text.tokenizer import Tokenizer
from sentlab.text.vocabulary import Vocabulary


def make_tokenizer(**settings):
    return Tokenizer.parse(DEFAULTS["tokenizer"] | settings, "tokenizer")


def tokenize_text(text, **settings):
    return tokenize([text], make_tokenizer(**settings)).lists()[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('Good.<br /><BR>Very <a href="x y">GOOD</a>!', "good . very good !"),
        ("a <b and c> d, I <3 it", "a < b and c > d , i < 3 it"),
        (
            "Tom &amp; Jerry&#39;s caf&eacute;&#10;x &nothing; AT&T",
            "tom & jerry 's café x & nothing ; at & t",
        ),
        ("Don’t, I can't; it's do n't", "do n't , i ca n't ; it 's do n't"),
        ("7/10... 3.5 stars :) :-(", "7/10 ... 3.5 stars :) :-("),
        ("one\x85two\xa0three\r\nfour\0five", "one two three four five"),
        ("love😍😍it 👨‍👩‍👧 👍🏽 🇫🇷 ❤️", "love 😍 😍 it 👨‍👩‍👧 👍🏽 🇫🇷 ❤"),
        ("cafe\u0301 Über हिन्दी привет שָׁלוֹם", "café über हिन्दी привет שָׁלוֹם"),
        ("房间不好，服务很差！ＷｉＦｉ　１００", "房间 不好 , 服务 很差 ! wifi 100"),
        ("好 差 不", "好 差 不"),
        ("", ""),
    ],
)
def test_word_tokenizer_returns_expected_tokens(text, expected):
    assert tokenize_text(text) == expected.split()


@pytest.mark.parametrize(
    ("settings", "text", "expected"),
    [
        ({"lowercase": False}, "DON'T Go", "DO N'T Go"),
        ({"stem": True}, "Running ponies is relational", "run poni i relat"),
        (
            {"stop_words": True},
            "It is not the best, isn't it? No, never",
            "not best , n't ? no , never",
        ),
        ({"letters_only": True}, "Wasn't 10/10 café! 😍", "was n't café"),
        ({"kind": "characters"}, "房间不好 ok👍🏽", "房 间 不 好 o k 👍🏽"),
        ({"language": "en"}, "房间不好", "房 间 不 好"),
        ({"language": "ja"}, "映画はいい", "映 画 は い い"),
        ({"language": "Chinese"}, "房间很大", "房间 很大"),
        ({"language": "ug"}, "ﻳﺎﺧﺸﻰ ﺋﻪﻣﻪﺱ، يـاخ\u200cشی\u200f؟", "ياخشى ئەمەس ، ياخشى ؟"),
        (
            {"language": "tr"},
            "İYİ KIRIK Ilık I\u0307yi (IRAK'I)",
            "iyi kırık ılık iyi ( ırak ' ı )",
        ),
        ({"language": "az", "kind": "characters"}, "İI", "i ı"),
        ({"language": "tr", "lowercase": False}, "İYİ KIRIK", "İYİ KIRIK"),
        ({"language": "tr", "language_letters": False}, "İYİ KIRIK", "i̇yi̇ kirik"),
        ({"language": "fa"}, "كيف کیف ﻛﻴﻒ عالى", "کیف کیف کیف عالی"),
        ({"language": "ar"}, "كيف", "كيف"),
        ({"language": "ug"}, "«ﮬﻪ»؛ ﻫﺎﯞﺍ", "« ھە » ؛ ھاۋا"),
    ],
)
def test_tokenizer_options_return_expected_tokens(settings, text, expected):
    assert tokenize_text(text, **settings) == expected.split()


@pytest.mark.parametrize("language", ["tr-TR", "fa", "en"])
def test_format_2_tokenizer_output_is_unchanged(language):
    stored_settings = DEFAULTS["tokenizer"] | {"language": language}
    del stored_settings["language_letters"]
    migrated = migrate_settings({"featurizer": {"tokenizer": stored_settings}})["featurizer"][
        "tokenizer"
    ]
    assert tokenize_text("KIRIK كيف", **migrated) == ["kirik", "كيف"]
    assert migrated["language_letters"] == (language == "en")


def test_english_options_are_rejected_for_other_languages():
    with pytest.raises(SentlabError, match="for English"):
        make_tokenizer(language="zh", stem=True)


def make_random_texts(fragments, text_count=300):
    rng = random.Random(0)
    return ["".join(rng.choices(fragments, k=rng.randint(0, 25))) for _ in range(text_count)]


def test_basic_english_matches_torchtext():
    def tokenize_reference(text):
        text = text.lower().replace("'", " ' ").replace('"', "").replace("<br />", " ")
        return re.sub("[;:]", " ", re.sub(r"([.,()!?])", r" \1 ", text)).split()

    texts = make_random_texts(
        [*"aBé'\".,()!?;:- \n\xa0", "<br />", "<BR />", "<br ", "/>", "&amp;"]
    )
    assert tokenize(texts, make_tokenizer(kind="basic_english")).lists() == list(
        map(tokenize_reference, texts)
    )


def test_fast_path_matches_full_text_tokenization():
    fragments = [*"abN12 .,!?/:;()-'’é😍好差\t", "n't", "'s", "&amp;", "房间"]
    texts = make_random_texts(fragments)
    expected = [make_tokenizer().split_lines(f"{text} é")[:-1] for text in texts]
    assert tokenize(texts, make_tokenizer()).lists() == expected
    ascii_texts = make_random_texts([fragment for fragment in fragments if fragment.isascii()])
    assert list(map(rules._ASCII_TOKEN.findall, ascii_texts)) == list(
        map(rules._compile_token_pattern(True).findall, ascii_texts)
    )


@pytest.mark.parametrize(
    "settings", [{}, {"kind": "characters"}, {"kind": "basic_english"}, {"stem": True}], ids=str
)
def test_single_text_tokenization_matches_block_tokenization(settings):
    fragments = [
        *CLAUSE_MARKS,
        "&#20320",
        "'s",
        *"（）/;()-*ab&Σ😀⼀ \n\0\u0301\u200b\uf900\ud83d",
        "n't",
        "<br />",
        "&amp;",
        "Is",
    ]
    fragments += ["房间", "很", "干净", "不", "卡拉", "服务员", "，"] * 6
    rng = random.Random(0)
    texts = ["".join(rng.choices(fragments, k=rng.randrange(25))) for _ in range(6000)]
    expected = [tokenize_text(text, **settings) for text in texts]
    assert tokenize(texts, make_tokenizer(**settings)).lists() == expected


def test_stored_block_tokens_match_string_tokens(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "BLOCK_BYTES", 20_000)
    rng = random.Random(0)
    rows = [(" ".join(f"w{rng.randrange(9000)}," for _ in range(40)), n % 2) for n in range(600)]
    corpus = read_corpus(write_file(tmp_path / "a.csv", format_csv(rows)))
    texts = corpus.get_texts(corpus.splits["train"])
    assert len(list(store.read_text_blocks(corpus.store))) > 5
    expected = [text.replace(",", " ,").split() for text in texts.read_strings()]
    assert tokenize(texts, make_tokenizer()).lists() == expected
    assert tokenize(texts.read_strings(), make_tokenizer()).lists() == expected
    assert (
        tokenize(texts, make_tokenizer(letters_only=True)).lists() == [[]] * 600
    )  # no stale cache


def test_vocabulary_filters_and_sorts_by_count():
    texts = tokenize(["a a a a c c b b d", "e e e"], make_tokenizer())
    assert Vocabulary.fit(texts, 2, 3, None).words == ["e", "b", "c"]
    vocabulary = Vocabulary.fit(texts, 1, None, 2)
    new_texts = tokenize(["e x a", "", "a"], make_tokenizer())
    assert [part.tolist() for part in vocabulary.encode(new_texts)] == [[2, 0, 1, 1], [0, 3, 3, 4]]
    assert vocabulary.encode(new_texts, keep_unknown=False, max_length=1)[0].tolist() == [2, 1]


def test_uyghur_tokens_match_treebank():
    blocks = (
        require_real_data("uyghur_text/ug_udt-ud-test.conllu")
        .read_text("utf-8")
        .strip()
        .split("\n\n")
    )
    texts = [re.search("# text = (.*)", block)[1] for block in blocks]
    expected = [re.findall(r"^\d+\t([^\t]+)", block, re.MULTILINE) for block in blocks]
    actual = tokenize(texts, make_tokenizer(language="ug")).lists()
    overlap_count = sum(
        (Counter(a) & Counter(b)).total() for a, b in zip(actual, expected, strict=True)
    )
    # The treebank joins some phrases with "_" and has "..." as three tokens.
    assert 2 * overlap_count / sum(map(len, actual + expected)) > 0.98
