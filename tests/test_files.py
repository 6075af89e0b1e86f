"""`data=file`: all formats of the same rows load identically, and errors name their cause."""

import gzip
import json
import os
import tarfile
import zipfile
from compression import zstd

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from helpers import format_csv, get_corpus_rows, make_reviews, read_corpus, write_file, write_tar

from sentlab import SentlabError
from sentlab.data.readers import files

SIMPLE_ROWS = [
    *make_reviews(30),
    ("None", "good"),
    ("NA", "bad"),
    ("007", "fine"),
    ("It's a café; naïve", "good"),
]
ROWS = [*SIMPLE_ROWS, ('He said "no", twice', "bad"), ("two\nlines", "good")]
RECORDS = [{"text": text, "label": label} for text, label in ROWS]
REFERENCE_CSV = format_csv(ROWS)


def assert_same_corpus(path, rows=ROWS, **settings):
    assert sorted(get_corpus_rows(read_corpus(path, **settings))) == sorted(rows)


def assert_read_error(path, message, **settings):
    with pytest.raises(SentlabError, match=message):
        read_corpus(path, **settings)


def group_by_class(rows):
    return {
        label: "\n".join(text for text, row_label in rows if row_label == label)
        for _, label in rows
    }


VARIANTS = {
    "semicolons.csv": format_csv(ROWS, delimiter=";"),
    "tabs.csv": format_csv(ROWS, delimiter="\t"),
    "tabs.txt": format_csv(ROWS, delimiter="\t").encode("utf-16"),
    "hint.csv": "sep=;\n" + format_csv(ROWS, delimiter=";"),
    "bom.csv": REFERENCE_CSV.encode("utf-8-sig"),
    "utf16.csv": REFERENCE_CSV.encode("utf-16"),
    "upper.CSV": REFERENCE_CSV,
    "crlf.csv": REFERENCE_CSV.replace("\n", "\r\n"),
    "empty_rows.csv": "\n" + format_csv(ROWS[:9]) + "\n,\n \n" + format_csv(ROWS[9:], None) + ",\n",
    "title.csv": "Reviews, March export\nBy the shop\n\n" + REFERENCE_CSV,
    "padded_title.csv": "Review,\n,\n" + REFERENCE_CSV,
    "header.csv": format_csv(ROWS, (" Review Text ", "SENTIMENT")),
    "own_names.csv": format_csv(ROWS, ("Kommentar", "Urteil")),
    "no_header.csv": format_csv([row[::-1] for row in ROWS], None),
    "two_headers.csv": format_csv(ROWS[:9]) + format_csv(ROWS[9:]),
    "spellings.csv": format_csv(
        [
            (text, f"{label.title()} " if index < 6 else label)
            for index, (text, label) in enumerate(ROWS)
        ]
    ),
    "sorted.csv": format_csv(sorted(ROWS, key=lambda row: row[1])),
    "more_columns.csv": format_csv(
        [(index, *row, index % 5) for index, row in enumerate(ROWS)], ("", "text", "label", "stars")
    ),
    "packed.csv.gz": gzip.compress(REFERENCE_CSV.encode()),
    "packed.csv.zst": zstd.compress(REFERENCE_CSV.encode()),
    "lines.jsonl": "\n\n".join(map(json.dumps, RECORDS)),
    "lines.json": "\r\n".join(map(json.dumps, RECORDS)).encode("utf-16"),
    "list.json": json.dumps(RECORDS, indent=2),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}),
    "columns.json": json.dumps(
        {key: {index: record[key] for index, record in enumerate(RECORDS)} for key in RECORDS[0]}
    ),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_format_variants_match_reference_csv(name, tmp_path):
    expected = get_corpus_rows(read_corpus(write_file(tmp_path / "clean.csv", REFERENCE_CSV)))
    assert sorted(expected) == sorted(ROWS)
    assert get_corpus_rows(read_corpus(write_file(tmp_path / name, VARIANTS[name]))) == expected


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("gbk", "房间很干净，服务也不错"),
        ("cp1252", "Un été très décevant, et l’hôtel était fermé"),
        ("cp1251", "Очень хороший фильм, всем советую"),
        ("cp1250", "Książka jest świetna, część druga już słabsza"),
        ("cp1254", "Çok güzel bir film, herkese öneririm, oyuncular başarılı"),
        ("euc_jp", "とても面白い映画でした"),
        ("utf-8", "😍"),
    ],
)
def test_encoding_is_detected_and_recorded(encoding, text, tmp_path):
    rows = [(f"{text} {index}", str(index % 2)) for index in range(30)]
    path = write_file(tmp_path / "a.csv", format_csv(rows), encoding)
    assert_same_corpus(path, rows)
    assert read_corpus(path).diagnostics["read_as"][0].startswith("Encoding of a.csv: ")


def test_utf8_is_detected_after_long_ascii_prefix(tmp_path):
    rows = [*make_reviews(6000), ("très 😍", "good")]
    assert_same_corpus(write_file(tmp_path / "a.csv", format_csv(rows)), rows)


def test_invalid_byte_is_counted_and_other_text_is_preserved(tmp_path):
    rows = [(f"{text} très décevant", label) for text, label in make_reviews(30)]
    path = write_file(tmp_path / "a.csv", format_csv(rows).encode() + b"cut \xe2\x80,bad\n")
    corpus = read_corpus(path, encoding="utf-8")
    assert sorted(get_corpus_rows(corpus)) == sorted([*rows, ("cut \ufffd", "bad")])
    assert corpus.diagnostics["faults"] == {"broken_characters": 1}


def test_encoding_option_overrides_detection(tmp_path):
    rows = [("Πολύ καλή ταινία", "good"), ("Πολύ κακή", "bad")]
    path = write_file(tmp_path / "a.csv", format_csv(rows), "cp1253")
    assert_same_corpus(path, rows, encoding="cp1253")
    assert_read_error(path, "cannot be decoded", encoding="utf-8")
    assert_read_error(path, "Name an encoding", encoding="klingon")


def test_tsv_preserves_unescaped_quotes(tmp_path):
    rows = [('"Great" is too much', "bad"), ('"unclosed', "good"), *SIMPLE_ROWS]
    assert_same_corpus(
        write_file(
            tmp_path / "a.tsv",
            "text\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in rows),
        ),
        rows,
    )


def test_parquet_and_excel_files_load(tmp_path):
    pq.write_table(pa.Table.from_pylist(RECORDS), tmp_path / "a.parquet")
    assert_same_corpus(tmp_path / "a.parquet")
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as workbook:
        workbook.add_worksheet("About").write(0, 0, "Notes")
        sheet = workbook.add_worksheet()
        sheet.write(0, 1, "Our reviews")
        for number, (text, label) in enumerate([("Text", "Label"), *ROWS], 2):
            sheet.write_row(number, 1, [text, {"bad": 1, "fine": 2.0, "good": 3}.get(label, label)])
    assert_same_corpus(tmp_path / "a.xlsx", labels={1: "bad", 2: "fine", 3: "good"})


def test_fasttext_format_loads(tmp_path):
    assert_same_corpus(
        write_file(
            tmp_path / "a.txt", "".join(f"__label__{label} {text}\n" for text, label in SIMPLE_ROWS)
        ),
        SIMPLE_ROWS,
    )


@pytest.mark.parametrize("container", ["folder", "zip", "tar.gz"])
@pytest.mark.parametrize("layout", ["table", "folders", "files", "tables"])
def test_layouts_load_from_archives(layout, container, tmp_path):
    content = {
        "table": {"top/a.csv": format_csv(SIMPLE_ROWS)},
        "folders": {
            f"top/{label}/{index}.txt": text for index, (text, label) in enumerate(SIMPLE_ROWS)
        },
        "files": {f"top/{label}.txt": text for label, text in group_by_class(SIMPLE_ROWS).items()},
        "tables": {
            f"top/{label}.csv": format_csv([[text] for text in texts.split("\n")], ["text"])
            for label, texts in group_by_class(SIMPLE_ROWS).items()
        },
    }[layout] | {"top/README.txt": "About", "top/.DS_Store": "x", "__MACOSX/top/._a.csv": "x"}
    path = tmp_path / f"data.{container}"
    if container == "zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name, text in content.items():
                archive.writestr(name, text)
    elif container == "folder":
        for name, text in content.items():
            write_file(path / name, text)
    else:
        write_tar(path, content)
    assert_same_corpus(path, SIMPLE_ROWS)


def test_zstandard_archives_load_with_long_windows(tmp_path):
    table = write_file(tmp_path / "a.csv", REFERENCE_CSV)
    with tarfile.open(tmp_path / "a.tar.zst", "w:zst") as archive:
        archive.add(table, "a.csv")
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_ZSTANDARD) as archive:
        archive.write(table, "a.csv")
    options = {zstd.CompressionParameter.window_log: 28}
    with zstd.open(tmp_path / "a.csv.zst", "wb", options=options) as stream:
        stream.write(REFERENCE_CSV.encode())
    for name in ("a.tar.zst", "a.zip", "a.csv.zst"):
        assert_same_corpus(tmp_path / name)
    truncated = (tmp_path / "a.tar.zst").read_bytes()[:-9]
    assert_read_error(write_file(tmp_path / "b.tar.zst", truncated), "truncated or damaged")


def test_splits_are_read_from_file_name_path_or_column(tmp_path):
    rows_by_split = {
        "train": make_reviews(12),
        "validation": make_reviews(6, 1),
        "test": make_reviews(6, 2),
    }
    for name, split in (
        ("my_train.csv", "train"),
        ("dev.csv", "validation"),
        ("my_test.csv", "test"),
    ):
        write_file(tmp_path / "set" / name, format_csv(rows_by_split[split]))
    unlabeled = write_file(tmp_path / "set" / "unlabeled.txt", "one, two\nthree\n")
    rows_with_split = [
        (*row, split.upper()) for split, rows in rows_by_split.items() for row in rows
    ]
    rows_with_split += [("one, two", "", "unlabeled"), ("three", "", "unsup")]
    corpora = [
        read_corpus(tmp_path / "set"),
        read_corpus(
            write_file(tmp_path / "a.csv", format_csv(rows_with_split, ("text", "label", "split")))
        ),
        read_corpus(
            tmp_path / "set/my_train.csv",
            validation_path=tmp_path / "set/dev.csv",
            test_path=tmp_path / "set/my_test.csv",
            unlabeled_path=unlabeled,
        ),
    ]
    for corpus in corpora:
        for split, rows in (
            rows_by_split | {"unlabeled": [("one, two", None), ("three", None)]}
        ).items():
            assert sorted(get_corpus_rows(corpus, split)) == sorted(rows)


def test_numeric_labels_are_normalized_and_sorted_by_value(tmp_path):
    rows = zip("abcdefg", ["1", "1.0", "10", "2", "2,0", "1e+01", " 1"], strict=True)
    corpus = read_corpus(write_file(tmp_path / "a.csv", format_csv(list(rows))))
    assert corpus.classes == ["1", "2", "10"]
    assert corpus.labels.tolist() == [0, 0, 2, 1, 1, 2, 0]


def test_label_map_renames_and_drops_labels(tmp_path):
    path = write_file(tmp_path / "a.csv", REFERENCE_CSV)
    label_map = {"bad": "neg", "Fine": None, "good": "pos"}
    assert_same_corpus(
        path,
        [(text, label_map[label]) for text, label in ROWS if label != "fine"],
        labels=label_map,
    )
    assert_same_corpus(path, [row for row in ROWS if row[1] != "fine"], labels={"fine": None})
    assert_read_error(
        path, r"a.csv, row \d+: the label 'fine' is none of", labels={"bad": 0, "good": 1}
    )


def test_rows_without_text_or_label_are_counted(tmp_path):
    corpus = read_corpus(
        write_file(tmp_path / "a.csv", format_csv([(" ", "good"), ("x", ""), ("y", "#N/A"), *ROWS]))
    )
    assert corpus.diagnostics["faults"] == {"without_text": 1, "without_label": 2}
    assert corpus.diagnostics["first_fault"]["without_label"] == "a.csv, row 3"


def test_columns_are_selected_by_name_or_index(tmp_path):
    path = write_file(
        tmp_path / "a.csv",
        format_csv(
            [("Hi you", text, label, "x") for text, label in ROWS],
            ("comment", "review", "class", "label"),
        ),
    )
    assert_read_error(
        path, "any of 'comment', 'review' could be the text column.*data.text", label="class"
    )
    assert_same_corpus(path, text="Review", label=3)
    assert_same_corpus(
        path,
        [(f"Hi you\n{text}", label) for text, label in ROWS],
        text=["comment", "review"],
        label="class",
    )
    assert_read_error(
        path, "no columns called 'body'. Its columns are 'comment'", text="body", label="class"
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "a.csv holds no rows"),
        (
            "a.csv",
            format_csv([(text, "good") for text, _ in ROWS]),
            "a.csv: .*only one class, 'good'",
        ),
        (
            "a.csv",
            format_csv([row[::-1] for row in ROWS]),
            "a.csv: the label column.* looks like free text",
        ),
        (
            "a.csv",
            format_csv(SIMPLE_ROWS) + "good, really,good\n",
            "a.csv, row 36: 3 cells where the table has 2",
        ),
        ("a.csv", format_csv(SIMPLE_ROWS) + "no label\n", "a.csv, row 36: 1 cells"),
        (
            "a.csv",
            format_csv(SIMPLE_ROWS) + '"open,good\nnext,bad\n',
            "a.csv, row 36: a quote is not closed",
        ),
        (
            "a.csv",
            format_csv([*SIMPLE_ROWS, ("x" * 1_000_001, "bad")]),
            "row 36: a text is longer than the limit",
        ),
        (
            "a.csv",
            format_csv(
                [(*record, "test" if index else "later") for index, record in enumerate(ROWS)],
                ("text", "label", "split"),
            ),
            "row 2: the split is 'later'",
        ),
        (
            "a.csv",
            format_csv([(*record, record[1]) for record in ROWS], ("text", "x", "y")),
            "cannot tell which column holds the label",
        ),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": \n', "a.jsonl, row 2: not valid JSON"),
        (
            "a.jsonl",
            '{"text": "a", "label": [1, 2]}\n',
            "row 1: it has several labels",
        ),
        ("a.txt", "__label__a __label__b text\n", "row 1: it has several labels"),
        ("a.xlsx", "text,label", "not a readable workbook"),
        ("a.parquet", "text,label", "not a readable Parquet file"),
        ("a.zip", "text,label", "truncated or damaged"),
        ("a.csv.gz", gzip.compress(REFERENCE_CSV.encode())[:-30], "truncated or damaged"),
        ("a.csv.zst", zstd.compress(REFERENCE_CSV.encode())[:-30], "truncated or damaged"),
        ("a.csv.zst", "not Zstandard", "truncated or damaged"),
        ("a.tar.zst", "not Zstandard", "truncated or damaged"),
        ("a.csv.bz2", "not bzip2", "truncated or damaged"),
        ("a.bin", bytes(range(256)) * 20 + bytes(99), "a.bin"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_invalid_file_error_names_cause(name, content, message, tmp_path):
    assert_read_error(write_file(tmp_path / name, content), message)


def test_unknown_test_label_raises_error(tmp_path):
    test_path = write_file(tmp_path / "held.csv", format_csv([("a", "good"), ("b", "superb")]))
    assert_read_error(
        write_file(tmp_path / "a.csv", REFERENCE_CSV),
        "held.csv, row 3: the test label 'superb'",
        test_path=test_path,
    )


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
@pytest.mark.parametrize("retained_fraction", [0.02, 0.25, 0.5, 0.8])
def test_truncated_archive_is_rejected(name, retained_fraction, tmp_path):
    path = write_tar(
        tmp_path / name,
        {f"{label}/{index}.txt": text for index, (text, label) in enumerate(make_reviews(300))},
    )
    data = path.read_bytes()
    assert_read_error(
        write_file(path, data[: int(len(data) * retained_fraction) // 512 * 512]),
        "truncated or damaged",
    )


def test_archive_extraction_prevents_path_traversal(tmp_path, empty_cache):
    (tmp_path / "in").mkdir()
    assert_same_corpus(write_tar(tmp_path / "in" / "a.tgz", {"../../escaped.csv": REFERENCE_CSV}))
    assert not list(tmp_path.parent.rglob("escaped.csv"))


def test_decompressed_size_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "UNCHECKED_EXPANSION_BYTES", 1 << 20)
    assert_read_error(
        write_file(tmp_path / "a.csv.gz", gzip.compress(b"\n" * (8 << 20))), "expands to more than"
    )
    assert_read_error(
        write_tar(tmp_path / "a.tgz", {"a.csv": b"\n" * (8 << 20)}), "expands to more than"
    )


def test_content_change_invalidates_cache_with_same_size_and_mtime(tmp_path):
    path = write_file(tmp_path / "a.csv", REFERENCE_CSV)
    original_stat = path.stat()
    assert_same_corpus(path)
    write_file(path, REFERENCE_CSV.replace("None", "Some"))
    os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert_same_corpus(path, [(text.replace("None", "Some"), label) for text, label in ROWS])


def test_varying_column_is_not_inferred_as_label(tmp_path):
    rows = sorted(make_reviews(900), key=lambda row: row[1])  # the first 200 rows have one label
    numbered_rows = [(index, *row) for index, row in enumerate(rows)]
    assert_same_corpus(
        write_file(tmp_path / "a.csv", format_csv(numbered_rows, ("n", "text", "verdict"))), rows
    )
    with_category = [(index % 4, *row) for index, row in enumerate(rows)]
    path = write_file(
        tmp_path / "b.csv", format_csv(with_category, ("category", "text", "verdict"))
    )
    assert_read_error(path, "cannot tell which column holds the label")


def test_first_row_with_unique_label_is_not_detected_as_header(tmp_path):
    rows = [("This first review is far too long to be a column's name", "odd"), *SIMPLE_ROWS]
    assert_same_corpus(write_file(tmp_path / "a.csv", format_csv(rows, None)), rows)


def test_class_file_names_preserve_dots(tmp_path):
    for name in ("2.5", "3.5"):
        write_file(tmp_path / "set" / f"{name}.txt", f"about {name}")
    assert read_corpus(tmp_path / "set").classes == ["2.5", "3.5"]
