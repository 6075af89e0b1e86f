"""Tables as surveys, spreadsheets and web APIs export them, and the choice of the label column."""

import json
import re
import shlex

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from helpers import format_csv, get_corpus_rows, make_reviews, read_corpus, write_file

from sentlab import SentlabError
from sentlab.config.composing import compose_config
from sentlab.data.readers.paths import stream_rows
from sentlab.data.settings import Part

ROWS = make_reviews(30)
STARS = {"bad": "1", "fine": "3", "good": "5"}
STAR_ROWS = [(text, STARS[label]) for text, label in ROWS]


def assert_rows(path, expected=ROWS, **settings):
    corpus = read_corpus(path, **settings)
    assert sorted(get_corpus_rows(corpus)) == sorted(expected)
    return corpus


def write_table(directory, headers, make_row, **dialect):
    rows = [make_row(index, *row) for index, row in enumerate(ROWS)]
    return write_file(directory / "a.csv", format_csv([*headers, *rows], None, **dialect))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("airline", ["Northjet", "Blue Wing", "Aero 7"]),
        ("travel_class", ["Economy", "Business", "First"]),
        ("date", ["2026-01-01", "2026-01-02", "2026-02-01"]),
        ("retweet_count", ["0", "1", "2"]),
        ("store", ["104", "212", "330"]),
    ],
)
def test_non_label_column_requires_explicit_label_option(name, values, tmp_path):
    path = write_table(tmp_path, [(name, "text")], lambda index, text, _: (values[index % 3], text))
    with pytest.raises(SentlabError, match=f"If it is the label, add data.label={name}"):
        read_corpus(path)
    assert sorted(read_corpus(path, label=name).classes) == sorted(values)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("airline_sentiment", ["p", "n", "o"]),
        ("Q1", ["Very satisfied", "Neither satisfied nor dissatisfied", "Dissatisfied"]),
    ],
)
def test_label_like_name_or_values_take_precedence(name, values, tmp_path):
    path = write_table(
        tmp_path,
        [("airline", "text", name)],
        lambda index, text, _: ("AB"[index % 2], text, values[index % 3]),
    )
    assert sorted(read_corpus(path).classes) == sorted(values)


def test_boolean_and_categorical_columns_are_ambiguous(tmp_path):
    path = write_table(
        tmp_path,
        [("verified", "text", "verdict")],
        lambda index, text, label: (index % 2 == 0, text, label[0]),
    )
    with pytest.raises(SentlabError, match=r"data\.label=verified or data\.label=verdict"):
        read_corpus(path)


@pytest.mark.parametrize("delimiter", ",;|\t")
@pytest.mark.parametrize("empty_count", [1, 2])
def test_empty_columns_between_text_and_label_are_ignored(delimiter, empty_count, tmp_path):
    empty = [""] * empty_count
    path = write_table(
        tmp_path,
        [("id", "review", *empty, "rating")],
        lambda index, text, label: (index, text, *empty, STARS[label]),
        delimiter=delimiter,
    )
    assert_rows(path, STAR_ROWS)


def test_non_empty_unnamed_column_is_reported_as_unused(tmp_path):
    path = write_table(tmp_path, [("text", "label", "", "")], lambda _, *row: (*row, "x", ""))
    assert assert_rows(path).diagnostics["read_as"][-1].endswith("not used: 'column 3'")


IMPORT_IDS = [json.dumps({"ImportId": name}) for name in ("id", "QID1", "QID2")]
LONG_QUESTION = "All things considered, how would you rate your last visit?"


@pytest.mark.parametrize(
    "headers",
    [
        [("RecordNo", "Q1", "Q2"), ("Record No", "How was it?", "Tell us why"), IMPORT_IDS],
        [("V1", "Q1", "Q2"), ("Record", "How was it?", "Tell us why")],
        [("Respondent ID", LONG_QUESTION, "Why?"), ("", "Response", "Open-Ended Response")],
        [("id", "label", "text"), ("Number", "Urteil", "Kommentar")],
    ],
)
def test_extra_header_rows_are_reported_and_skipped(headers, tmp_path):
    path = write_table(tmp_path, headers, lambda index, text, label: (100 + index, label, text))
    assert assert_rows(path).diagnostics["not_read"] == [
        f"a.csv, row {number} (a further header row)" for number in range(2, len(headers) + 1)
    ]
    assert [record.text for record in stream_rows(path, Part())] == [text for text, _ in ROWS]


@pytest.mark.parametrize(
    "first_row",
    [
        ("", "a text", "odd", "rare"),
        ("N/A", "a text", "", "n/a"),
        ("A7", "a text", "good", "web"),
        ("7", "Response", "why?", "rare"),
    ],
)
def test_unusual_first_data_row_is_not_a_header(first_row, tmp_path):
    headers = [("votes", "text", "label", "source"), first_row]
    path = write_table(tmp_path, headers, lambda index, *row: (index, *row, "web"))
    assert next(stream_rows(path, Part())).row == 2


@pytest.mark.parametrize("top_header", [("Sentiment", ""), ("Sentiment", "Sentiment")])
def test_spanning_header_requires_explicit_label_column(top_header, tmp_path):
    headers = [("No", "Comment", *top_header), ("", "", "First pass", "Final")]
    path = write_table(
        tmp_path, headers, lambda index, text, label: (index, text, ROWS[index - 1][1], label)
    )
    with pytest.raises(SentlabError, match=r"data\.label=First_pass or data\.label=Final"):
        read_corpus(path)
    assert_rows(path, label="Final")


def test_spanning_header_accepts_numeric_column_names(tmp_path):
    headers = [("No", "Comment", "Rating", ""), ("", "", "1", "2")]
    path = write_table(tmp_path, headers, lambda index, text, label: (index, text, 1, STARS[label]))
    with pytest.raises(SentlabError, match="any of '1', '2' could be the label"):
        read_corpus(path)
    assert_rows(path, STAR_ROWS, label="2")


@pytest.mark.parametrize("metadata", [[], {"checked": True, "spam": False}])
def test_constant_metadata_named_labels_raises_error(metadata, tmp_path):
    objects = [{"text": text, "rating": stars, "labels": metadata} for text, stars in STAR_ROWS]
    with pytest.raises(SentlabError, match=r"data\.label=rating"):
        read_corpus(write_file(tmp_path / "a.json", json.dumps(objects)))


def test_merged_cells_apply_to_each_of_their_rows(tmp_path):
    rows = [*sorted(ROWS, key=lambda row: row[1]), ("not labelled", "")]
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as workbook:
        workbook.add_worksheet("About").merge_range("AB5:AB40", "Notes")
        sheet = workbook.add_worksheet("Data & more")
        sheet.merge_range("AB2:AC2", "Our reviews")
        sheet.merge_range("AB3:AB4", "label")
        sheet.merge_range("AC3:AC4", "text")
        sheet.write_column("AC5", [text for text, _ in rows])
        for first_row, label in ((5, "bad"), (15, "fine"), (25, "good")):
            sheet.merge_range(f"AB{first_row}:AB{first_row + 9}", label)
    assert assert_rows(tmp_path / "a.xlsx").diagnostics["faults"] == {"without_label": 1}


def wrap_values(**values):
    return {key: {"label": value} for key, value in values.items()}


NESTED_ROWS = {
    "metadata_named_labels": lambda text, label: {
        "text": text,
        "rating": label,
        "labels": {"seen": True},
        "writer": {"country": "NL", "text": "a biography that is longer than many a review" * 3},
    },
    "list_named_labels": lambda text, label: {"text": text, "stars": label, "labels": [{"id": 1}]},
    "review_object": lambda text, label: {
        "review": {"title": "A title", "text": text, "rating": label}
    },
    "deep_text": lambda text, label: {
        "a": {"b": {"textOriginal": text, "likes": 0}},
        "label": label,
    },
    "label_object": lambda text, label: {"text": text, "label": {"id": 7, "name": label}},
    "one_hot_label": lambda text, label: {
        "text": text,
        "cats": {key: int(key == label) for key in STARS},
    },
    "wrapped_values": lambda text, label: wrap_values(
        title="A title", content=text, **{"im:rating": label, "im:voteSum": "0"}
    ),
}


@pytest.mark.parametrize("name", NESTED_ROWS)
def test_nested_values_are_read_as_columns(name, tmp_path):
    objects = [NESTED_ROWS[name](*row) for row in ROWS]
    envelope = {"data": {"title": {"label": "Reviews"}, "page": {"items": objects}}}
    pq.write_table(pa.Table.from_pylist(objects), tmp_path / "a.parquet")
    assert_rows(tmp_path / "a.parquet")
    assert_rows(write_file(tmp_path / "a.json", json.dumps(envelope)))
    path = write_file(tmp_path / "a.jsonl", "\n".join(map(json.dumps, objects)))
    assert_rows(path)
    assert [record.cells for record in stream_rows(path, Part())] == objects


def test_nested_column_error_suggests_valid_key_path(tmp_path):
    objects = [
        {"post": {"original": text, "shown": text.upper()}, "label": label} for text, label in ROWS
    ]
    path = write_file(tmp_path / "a.json", json.dumps([{"post": None, "label": "bad"}, *objects]))
    for settings in ({}, {"text": "post"}):
        with pytest.raises(SentlabError) as error:
            read_corpus(path, **settings)
        option = re.search(r"data\.text=post\.\S+", str(error.value))[0]
        assert_rows(path, text=compose_config(shlex.split(option))["data"]["text"])
