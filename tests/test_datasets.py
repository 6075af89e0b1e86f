"""The built-in datasets: small copies in their official layouts, the real files, and downloads."""

import hashlib
import http.server
import json
import shutil
import threading
from functools import partial

import pytest
from helpers import (
    DEFAULTS,
    REAL_DATA,
    get_corpus_rows,
    read_corpus,
    require_real_data,
    split_corpus,
    write_file,
    write_tar,
)

from sentlab import SentlabError
from sentlab.config.composing import compose_config

IMDB_FILES = {
    "aclImdb/README": "About",
    "aclImdb/train/urls_pos.txt": "http://example.org",
    "aclImdb/train/labeledBow.feat": "9 0:1",
    "aclImdb/train/pos/0_9.txt": "Fine\x85film",
    "aclImdb/train/neg/0_1.txt": "Dull",
    "aclImdb/train/unsup/0_0.txt": "Who knows",
    "aclImdb/test/pos/0_8.txt": "Great",
}


def test_imdb_loads_from_archive_and_directory(tmp_path, monkeypatch):
    archive = write_tar(tmp_path / "a.tar.gz", IMDB_FILES)
    shutil.unpack_archive(archive, tmp_path / "data", filter="data")
    monkeypatch.setenv("SENTLAB_DATA", str(tmp_path / "data"))
    for corpus in (read_corpus(archive, "imdb"), read_corpus(None, "imdb")):
        assert sorted(get_corpus_rows(corpus)) == [
            ("Dull", "negative"),
            ("Fine\x85film", "positive"),
        ]
        assert get_corpus_rows(corpus, "unlabeled") == [("Who knows", None)]
        assert get_corpus_rows(corpus, "test") == [("Great", "positive")]
        assert corpus.diagnostics["official"] is False


def test_mr_reader_does_not_split_lines_at_byte_0x85(tmp_path):
    files = {"rt/rt-polarity.pos": b"so \x85 caf\xe9 \n", "rt/rt-polarity.neg": b"no\n"}
    corpus = read_corpus(write_tar(tmp_path / "a.tgz", files), "mr")
    assert sorted(get_corpus_rows(corpus)) == [("no", "negative"), ("so … café", "positive")]


def test_amazon_joins_title_and_text_in_csv_and_json(tmp_path):
    table = '"1","None","a\\nb \\""c\\"" \\u00e9\\ud83d\\ude00"\n"2","Good","Yes"\n'
    corpus = read_corpus(write_tar(tmp_path / "a.tgz", {"x/train.csv": table}), "amazon2")
    assert sorted(get_corpus_rows(corpus)) == [
        ("Good\nYes", "positive"),
        ('None\na\nb "c" é😀', "negative"),
    ]
    lines = [
        {"overall": 5.0, "summary": "Top"},
        {"overall": 3.0, "summary": "Hm", "reviewText": "So"},
    ]
    lines.append({"overall": 2.0, "summary": "Poor", "reviewText": "No"})
    corpus = read_corpus(
        write_file(tmp_path / "b.json", "\n".join(map(json.dumps, lines))), "amazon2"
    )
    assert sorted(get_corpus_rows(corpus)) == [("Poor\nNo", "negative"), ("Top", "positive")]


def test_sst_trains_on_phrases_and_scores_sentences(tmp_path):
    trees = "(4 (2 -LRB-) (4 (3 a\xa0b) (4 gem)))\n(2 (1 dull) (3 nice))\n(0 (2 a) (0 mess))\n"
    for split, text in {
        "train": trees,
        "dev": "(1 (1 poor) (2 x))",
        "test": "(3 (3 nice))",
    }.items():
        write_file(tmp_path / "trees" / f"{split}.txt", text)
    corpus = read_corpus(tmp_path / "trees", "sst2")
    (fold,) = split_corpus(corpus)
    assert sorted(corpus.get_texts(fold.train).read_strings()) == ["( a\xa0b gem", "a mess"]
    assert sorted(corpus.get_texts(fold.phrases).read_strings()) == [
        "a\xa0b",
        "a\xa0b gem",
        "dull",
        "gem",
        "mess",
    ]
    assert corpus.get_texts(fold.validation).read_strings() == ["poor x"]
    assert not len(read_corpus(tmp_path / "trees", "sst2", phrases=False).phrases)


def test_uyghur_without_path_raises_with_source():
    with pytest.raises(SentlabError, match=r"data\.path.*sepidmnorozy/Uyghur_sentiment"):
        read_corpus(None, "uyghur")


@pytest.mark.parametrize(
    ("dataset", "path", "expected_sizes"),
    [
        ("imdb", None, (25_000, 0, 25_000, 50_000)),
        ("mr", None, (10_662, 0, 0, 0)),
        ("sst2", None, (6920, 872, 1821, 0)),
        ("sst5", None, (8544, 1101, 2210, 0)),
        ("hotel", None, (7765, 0, 0, 0)),
        ("books", None, (3851, 0, 0, 0)),
        ("computers", None, (3992, 0, 0, 0)),
        ("yelp5", "extra/yelp_stars.tgz", (19_793, 0, 12_992, 0)),
        ("imdb", "extra/IMDB Dataset.csv", (1000, 0, 0, 0)),
        ("amazon5", "extra/All_Beauty_5.json.gz", (5269, 0, 0, 0)),
        ("hotel", "extra/ChnSentiCorp_htl_ba_6000.tar.gz", (5915, 0, 0, 0)),
        ("uyghur", "uyghur_text/sib200_uig_Arab", (701, 99, 204, 0)),
    ],
)
def test_real_datasets_have_expected_split_sizes(dataset, path, expected_sizes, monkeypatch):
    require_real_data(path or compose_config([f"data={dataset}"])["data"]["source"]["file"])
    monkeypatch.setenv("SENTLAB_DATA", str(REAL_DATA))
    settings = {"label": "category"} if dataset == "uyghur" else {}  # its labels are topics
    corpus = read_corpus(path and REAL_DATA / path, dataset, **settings)
    assert tuple(map(len, corpus.splits.values())) == expected_sizes
    assert bool(corpus.diagnostics["official"]) == (path is None)


def test_real_files_with_invalid_bytes_require_encoding():
    path = require_real_data("extra/ChnSentiCorp_htl_ba_6000.tar.gz")
    with pytest.raises(SentlabError, match=r"data\.encoding=gbk"):
        read_corpus(path)
    assert len(read_corpus(path, encoding="gbk").splits["train"]) == 5915


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    write_file(tmp_path / "site" / "set.csv", "text,label\nyes,good\nno,bad\n")
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as http_server:
        threading.Thread(target=http_server.serve_forever, args=(0.01,), daemon=True).start()
        yield http_server
        http_server.shutdown()


def download_corpus(server, name="set.csv", content=b"text,label\nyes,good\nno,bad\n"):
    url = f"http://127.0.0.1:{server.server_port}/{name}"
    source = {"file": name, "url": url, "sha256": hashlib.sha256(content).hexdigest()}
    return read_corpus(None, source=DEFAULTS["data"]["source"] | source)


def test_download_is_cached(server, empty_cache, tmp_path):
    assert download_corpus(server).classes == ["bad", "good"]
    (tmp_path / "site" / "set.csv").unlink()
    assert download_corpus(server).classes == ["bad", "good"]


def test_checksum_mismatch_discards_download(server, empty_cache):
    with pytest.raises(SentlabError, match="wrong checksum"):
        download_corpus(server, content=b"other")
    assert not (empty_cache / "downloads" / "set.csv").exists()


def test_download_error_names_file_url_and_cache_directory(server, empty_cache):
    with pytest.raises(SentlabError, match=r"gone\.csv.*HTTP 404"):
        download_corpus(server, "gone.csv")
    server.shutdown()
    server.server_close()
    with pytest.raises(SentlabError) as error_info:
        download_corpus(server)
    for part in ("set.csv", f"127.0.0.1:{server.server_port}", str(empty_cache), "SENTLAB_DATA"):
        assert part in str(error_info.value)
