"""Reading a table leaves the process-wide `csv.field_size_limit` as the host program set it."""

import csv
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import format_csv, make_reviews, write_file

from sentlab import SentlabError
from sentlab.data.readers.paths import stream_rows
from sentlab.data.settings import Part

HOST_LIMIT = 10
ROWS = [*make_reviews(3000), ("long " * 40_000, "good")]


@pytest.fixture
def table(tmp_path):
    path = write_file(tmp_path / "a.csv", format_csv(ROWS))
    original_limit = csv.field_size_limit(HOST_LIMIT)
    yield path
    csv.field_size_limit(original_limit)


def read_texts(path):
    return [record.text for record in stream_rows(path, Part())]


def test_limit_is_restored_while_the_generator_is_suspended(table):
    limits = [csv.field_size_limit() for _ in stream_rows(table, Part())]
    assert limits == [HOST_LIMIT] * len(ROWS)


def test_limit_is_restored_after_an_error(table):
    with pytest.raises(SentlabError, match="a quote is not closed"):
        read_texts(write_file(table, format_csv(ROWS) + '"open,good\n'))
    assert csv.field_size_limit() == HOST_LIMIT


def test_limit_is_restored_after_concurrent_reads(table):
    switch_interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as executor:
            results = list(executor.map(read_texts, [table] * 4))
    finally:
        sys.setswitchinterval(switch_interval)
    assert results == [[text for text, _ in ROWS]] * 4
    assert csv.field_size_limit() == HOST_LIMIT
