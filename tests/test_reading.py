"""Each input is assigned to its split or reported as skipped, and suggested overrides work."""

import io
import json
import re
import shlex
import sys
import threading
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from helpers import format_csv, get_corpus_rows, make_reviews, read_corpus, write_file

import sentlab
from sentlab import SentlabError
from sentlab.cli import predict
from sentlab.config.composing import compose_config
from sentlab.data import loading
from sentlab.data.corpus import load_corpus
from sentlab.data.settings import DataSettings

TRAIN_ROWS = make_reviews(30)
TEST_ROWS = make_reviews(24, 1)


def format_lines(template, rows=TRAIN_ROWS):
    return "".join(template.format(*row, n=n) + "\n" for n, row in enumerate(rows))


def make_json_records(rows):
    return [{"text": text, "label": label} for text, label in rows]


def write_dataset_files(directory, files):
    paths = [write_file(directory / "set" / name, content) for name, content in files.items()]
    return paths[0] if len(paths) == 1 else directory / "set"


def assert_corpus_rows(corpus, train=TRAIN_ROWS, test=()):
    assert sorted(get_corpus_rows(corpus)) == sorted(train)
    assert sorted(get_corpus_rows(corpus, "test")) == sorted(test)


SINGLE_SPLIT_LAYOUTS = [
    {
        "a.txt": format_lines("{n}\t{1}\t{0}", TRAIN_ROWS[:15]),
        "b.txt": format_lines("{n}\t{1}\t{0}", TRAIN_ROWS[15:]),
    },
    {
        "a.txt": format_lines("{0};{1}", TRAIN_ROWS[:15]),
        "b.txt": format_lines("{0};{1}", TRAIN_ROWS[15:]),
    },
    {
        "may.csv": format_csv(TRAIN_ROWS[:15], ("text", "x")),
        "june.csv": format_csv(TRAIN_ROWS[15:], ("text", "x")),
    },
    {
        "a/all.txt": format_lines("{0}\t{1}", TRAIN_ROWS[:15]),
        "b/all.txt": format_lines("{0}\t{1}", TRAIN_ROWS[15:]),
    },
    {"reviews.txt": format_lines("{0}"), "labels.txt": format_lines("{1}")},
    {
        "x.csv": "id,text\n" + format_lines("{n},{0}"),
        "y.csv": "id,label\n" + format_lines("{n},{1}"),
    },
    {"a.txt": format_lines("{0} __label__{1}")},
    {"a.csv": "text,label,split\n" + format_lines("{0},{1},A")},
    {"a.csv": "text,label\n" + format_lines("{0},['{1}']")},
    {"a.csv": "feedback,words,label\n" + format_lines("1,{0},{1}")},
    {"a.jsonl": format_lines('{{"text": "{0}", "label": ["{1}"]}}')},
    {
        "a.json": json.dumps(
            {
                class_name: [text for text, label in TRAIN_ROWS if label == class_name]
                for class_name in ("good", "bad", "fine")
            }
        )
    },
    {"a.json": json.dumps({"columns": ["text", "label"], "data": TRAIN_ROWS})},
    {
        "a.jsonl": '{"text": "x"}\n' * 1200
        + "\n".join(map(json.dumps, make_json_records(TRAIN_ROWS)))
    },
]


@pytest.mark.parametrize("files", SINGLE_SPLIT_LAYOUTS)
def test_single_split_layouts_yield_same_rows(files, tmp_path):
    assert_corpus_rows(read_corpus(write_dataset_files(tmp_path, files)))


@pytest.mark.parametrize(
    "files",
    [
        {"posts.csv": format_csv(TRAIN_ROWS), "postsTest.csv": format_csv(TEST_ROWS)},
        {
            "a.json": json.dumps(
                {"test": make_json_records(TEST_ROWS), "train": make_json_records(TRAIN_ROWS)}
            )
        },
        {
            "a.csv": "text,label,set\n"
            + format_lines("{0},{1},train")
            + format_lines("{0},{1},test", TEST_ROWS)
        },
    ],
)
def test_provided_test_split_is_preserved(files, tmp_path):
    assert_corpus_rows(read_corpus(write_dataset_files(tmp_path, files)), test=TEST_ROWS)


@pytest.mark.parametrize(
    ("header", "template"), [("id,place,text", "{n},here,{0}"), ("text,target", "{0},-1")]
)
def test_skipped_inputs_are_reported_with_cold_and_warm_cache(header, template, tmp_path):
    files = {
        "train.csv": "id,place,text,target\n" + format_lines("{n},here,{0},{1}"),
        "test.csv": f"{header}\n" + format_lines(template, TEST_ROWS),
        "extra.csv": format_csv(TEST_ROWS),
    }
    for _ in range(2):
        corpus = read_corpus(write_dataset_files(tmp_path, files))
        assert_corpus_rows(corpus)
        assert re.search(
            "extra.csv.*test.csv .all 24 have no", " ".join(corpus.diagnostics["not_read"])
        )


def test_excel_reader_assigns_sheet_splits_and_tolerates_error_cells(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as workbook:
        for name, rows in {
            "Train": TRAIN_ROWS,
            "Test": TEST_ROWS,
            "old": make_reviews(99, 2),
        }.items():
            sheet = workbook.add_worksheet(name)
            for row_index, row in enumerate([("text", "label"), *rows]):
                sheet.write_row(row_index, 0, row)
        sheet.hide()
        workbook.worksheets()[0].write_formula(1, 2, "=A1", None, "#REF!")
    with (
        zipfile.ZipFile(tmp_path / "a.xlsx") as source,
        zipfile.ZipFile(tmp_path / "b.xlsx", "w") as destination,
    ):
        for name in source.namelist():
            destination.writestr(name, source.read(name).replace(b"#REF!", b"#SPILL!"))
    corpus = read_corpus(tmp_path / "b.xlsx")
    assert_corpus_rows(corpus, test=TEST_ROWS)
    assert corpus.diagnostics["not_read"] == ["b.xlsx, sheet 'old' (hidden)"]


def test_parquet_reader_uses_class_names_and_tolerates_extreme_timestamps(tmp_path):
    names = ["bad", "fine", "good"]
    table = pa.table(
        {
            "text": [text for text, _ in TRAIN_ROWS],
            "label": [names.index(label) for _, label in TRAIN_ROWS],
            "fine_time": pa.array([1] * 30, pa.timestamp("ns")),
            "far_time": pa.array([10**15] * 30, pa.timestamp("ms", "UTC")),
        },
        metadata={"huggingface": json.dumps({"info": {"features": {"label": {"names": names}}}})},
    )
    pq.write_table(table, tmp_path / "a.parquet")
    assert_corpus_rows(read_corpus(tmp_path / "a.parquet"))


UNBALANCED_QUOTE_ROWS = [('"open', "bad"), *TRAIN_ROWS[:5], ('shut 12"', "good"), *TRAIN_ROWS[5:]]


def test_unbalanced_and_escaped_quotes_are_parsed(tmp_path):
    assert_corpus_rows(
        read_corpus(
            write_file(
                tmp_path / "a.tsv",
                "text\tlabel\n" + format_lines("{0}\t{1}", UNBALANCED_QUOTE_ROWS),
            )
        ),
        UNBALANCED_QUOTE_ROWS,
    )
    path = write_file(tmp_path / "a.csv", format_csv(TRAIN_ROWS) + '"a \\"fine\\" one, too",good\n')
    assert_corpus_rows(read_corpus(path), [*TRAIN_ROWS, ('a "fine" one, too', "good")])


@pytest.mark.parametrize("label", ["1,2", "good|bad", "['good', 'bad']"])
def test_multilabel_row_is_rejected(label, tmp_path):
    with pytest.raises(SentlabError, match="row 32: it has several labels"):
        read_corpus(write_file(tmp_path / "a.csv", format_csv([*TRAIN_ROWS, ("x", label)])))


def test_total_row_is_skipped_only_at_end_of_table(tmp_path):
    rows = [("Total", "1"), ("a fine film", "2"), ("a dull film", "1")]
    corpus = read_corpus(write_file(tmp_path / "a.csv", format_csv([*rows, ("Total", "4")])))
    assert_corpus_rows(corpus, rows)
    assert corpus.diagnostics["not_read"] == ["a.csv, row 5 (a total below the table)"]


def test_zip_member_names_are_decoded_without_utf8_flag(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for row_index, (text, _) in enumerate(TRAIN_ROWS):
            archive.writestr(f"{'AB'[row_index % 2] * 6}\\{row_index}.txt", text)
    data = (tmp_path / "a.zip").read_bytes()
    data = data.replace(b"A" * 6, "很好".encode()).replace(b"B" * 6, "很差".encode())
    assert read_corpus(write_file(tmp_path / "a.zip", data)).classes == ["很好", "很差"]


def test_sentence_id_column_is_detected_as_group(tmp_path):
    rows = [(n // 3, *row) for n, row in enumerate(TRAIN_ROWS)]
    path = write_file(tmp_path / "a.csv", format_csv(rows, ("SentenceId", "text", "label")))
    assert len(set(read_corpus(path).get_column("group"))) == 10
    assert not read_corpus(path, group="none").get_column("group").any()


PER_CLASS_FILES = {
    f"{name}.csv": "text,score\n"
    + format_lines("{0},3", [row for row in TRAIN_ROWS if row[1] == name])
    for name in ("bad", "good")
}


@pytest.mark.parametrize(
    ("files", "rows"),
    [
        *(
            ({"a.txt": format_lines(f"{{0}}{delimiter}{{1}}")}, TRAIN_ROWS)
            for delimiter in ("@", "|||", "#", " ", "$")
        ),
        (
            {"a.csv": "text,label\n" + format_lines("{0},{1}", UNBALANCED_QUOTE_ROWS)},
            UNBALANCED_QUOTE_ROWS,
        ),
        ({"a.csv": "Review Text,comment,label\n" + format_lines("{0},x {n},{1}")}, TRAIN_ROWS),
        (PER_CLASS_FILES, [row for row in TRAIN_ROWS if row[1] != "fine"]),
    ],
)
def test_first_suggested_override_resolves_read_error(files, rows, tmp_path):
    path = write_dataset_files(tmp_path, files)
    with pytest.raises(SentlabError) as error:
        read_corpus(path)
    option = re.search(r"'?data\.\w+=\S+", str(error.value))[0]
    config = compose_config(["data=file", *shlex.split(option)])
    assert_corpus_rows(load_corpus(DataSettings.parse({**config["data"], "path": str(path)})), rows)


def test_file_modified_during_read_is_not_cached(tmp_path, monkeypatch, empty_cache):
    path = write_file(tmp_path / "a.csv", format_csv(TRAIN_ROWS))
    write_store = loading.write_store
    with monkeypatch.context() as patch:
        patch.setattr(
            loading,
            "write_store",
            lambda *arguments: (write_file(path, format_csv(TEST_ROWS)), write_store(*arguments)),
        )
        with pytest.raises(SentlabError, match="changed while"):
            read_corpus(path)
    assert_corpus_rows(read_corpus(write_file(path, format_csv(TRAIN_ROWS))))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    texts, labels = zip(*make_reviews(90), strict=True)
    directory = tmp_path_factory.mktemp("run")
    return str(
        sentlab.train("model=naive_bayes", texts=texts, labels=labels, folder=directory).folder
    )


def extract_texts(output):
    return [json.loads(line)["input"]["text"] for line in output.splitlines()]


def test_suggested_predict_flag_resolves_read_error(run, tmp_path, capsys):
    path = str(
        write_file(
            tmp_path / "a.csv", "text,label\n" + format_lines("{0},{1}", UNBALANCED_QUOTE_ROWS)
        )
    )
    with pytest.raises(SentlabError) as error:
        predict.main([run, path])
    option = re.search(r"--\w+ \S+", str(error.value))[0]
    predict.main([run, path, "--keep-columns", *shlex.split(option)])
    assert extract_texts(capsys.readouterr().out) == [text for text, _ in UNBALANCED_QUOTE_ROWS]


@pytest.mark.parametrize(
    ("encoding", "options"), [("gbk", ["--encoding", "gbk"]), ("gbk", []), ("utf-16", [])]
)
def test_piped_input_is_decoded(encoding, options, run, monkeypatch, capsys):
    texts = ["房间很脏，服务也很差", "", "good"]
    data = io.BytesIO("\r\n".join(texts).encode(encoding))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(data))
    predict.main([run, "--keep-columns", *options])
    assert extract_texts(capsys.readouterr().out) == texts


def test_slow_pipe_is_predicted_line_by_line(run, monkeypatch):
    output_flushed = threading.Semaphore(0)
    texts = ["superb", "très awful"]

    class Output(io.StringIO):
        def flush(self):
            if self.getvalue():
                output_flushed.release()

    class SlowPipe(io.BytesIO):
        def read1(self, size):
            assert not self.tell() or output_flushed.acquire(timeout=60)
            return self.readline()

    output = Output()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(SlowPipe("\n".join([*texts, ""]).encode())))
    monkeypatch.setattr(sys, "stdout", output)
    predict.main([run, "--keep-columns"])
    assert extract_texts(output.getvalue()) == texts


@pytest.mark.parametrize("encoding", ["gbk", "utf-8"])
def test_ambiguous_encoding_raises_error(encoding, tmp_path):
    rows = [(f"第{n}次入住，房间很干净", "好差"[n % 2]) for n in range(60)]
    path = write_file(
        tmp_path / "a.csv", format_csv(rows).encode(encoding) + b"\xff\xff," + "好".encode(encoding)
    )
    with pytest.raises(SentlabError, match=f"unclear.*data.encoding={encoding}"):
        read_corpus(path)
    assert set(rows) < set(get_corpus_rows(read_corpus(path, encoding=encoding)))


def test_label_file_with_unrecognized_name_is_rejected(tmp_path):
    texts, labels = zip(*make_reviews(60), strict=True)
    write_file(tmp_path / "a" / "posts.txt", "\n".join(texts))
    file = write_file(tmp_path / "a" / "verdicts.txt", "\n".join(labels))
    with pytest.raises(SentlabError, match=r"verdicts\.txt has only 3 different lines"):
        read_corpus(tmp_path / "a")
    file.rename(file.with_name("posts_labels.txt"))
    assert set(get_corpus_rows(read_corpus(tmp_path / "a"))) == set(make_reviews(60))


def test_holdout_file_is_assigned_to_test_split(tmp_path):
    write_file(tmp_path / "data.csv", format_csv(make_reviews(60)))
    write_file(tmp_path / "holdout.csv", format_csv(make_reviews(9, seed=1)))
    assert set(get_corpus_rows(read_corpus(tmp_path), "test")) == set(make_reviews(9, seed=1))
