import csv
import json
import re
import shlex
import shutil
import subprocess
from copy import deepcopy
from dataclasses import replace
from html.parser import HTMLParser
from statistics import mean, stdev

import pytest
from helpers import CUE_WORDS, format_csv, make_reviews, run_cli, train_run, write_file

from sentlab import SentlabError
from sentlab.cli import main
from sentlab.report.figures import FigureBuilder
from sentlab.report.latex import PREVIEW_DOCUMENT, render_latex
from sentlab.report.naming import make_rows
from sentlab.report.studies import make_studies
from sentlab.report.summary_table import build_summary_table
from sentlab.report.table_formats import Table
from sentlab.report.writing import write_report
from sentlab.runs.store.reading import find_runs, read_run, uses_encoder
from sentlab.utils.escaping import escape_latex, escape_markdown, escape_spreadsheet_cell

UNESCAPED_TEXT = {"bad": "<script>alert(1)</script>", "fine": "=SUM(A1) 50%_$x$", "good": "很好"}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    root = tmp_path_factory.mktemp("study")
    rows = [
        (f"{text} <img src=x>", UNESCAPED_TEXT[c if index % 5 else "good"])
        for index, (text, c) in enumerate(make_reviews(600))
    ]
    data = "data=file", f"data.path={write_file(root / '=a&b_1.csv', format_csv(rows))}"
    runs = {}
    for seed in (0, 1):
        for name, overrides in {
            "svm": ["model=svm"],
            "quick": ["model=bpnn", "trainer.lr=0.01"],
            "stalled": ["model=bpnn", "trainer.lr=1e-9"],
        }.items():
            runs[name, seed] = train_run(root / f"{name}{seed}", *data, *overrides, f"seed={seed}")
    train_run(root / "again", *data, "model=svm", "seed=0")
    train_run(
        root / "other_split", *data, "model=svm", "protocol.seed=1", "protocol.transductive=true"
    )
    with pytest.raises(SentlabError):
        train_run(root / "broken", *data, "trainer.lr=1e30")
    shutil.copytree(root / "svm0", root / "stopped", ignore=shutil.ignore_patterns("metrics.json"))
    return root, runs, write_report([root], root / "report")


def read_report_csv(root, name):
    with (root / "report" / name).open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_rows_group_seeds_and_are_named_by_config_differences(study):
    root, runs, _ = study
    rows = {
        row["model"]: row for row in read_report_csv(root, "results.csv") if row["seeds"] == "2"
    }
    assert set(rows) == {"svm", "bpnn trainer.lr=0.01", "bpnn trainer.lr=1e-09"}
    scores, row = (
        [runs["stalled", seed]["test"]["accuracy"] for seed in (0, 1)],
        rows["bpnn trainer.lr=1e-09"],
    )
    assert (float(row["accuracy"]), float(row["accuracy_sd"])) == pytest.approx(
        (mean(scores), stdev(scores))
    )
    assert [name for name, row in rows.items() if row["chosen"] == "True"] == [
        "bpnn trainer.lr=0.01"
    ]
    assert shlex.split(row["command"])[-3:] == ["model=bpnn", "trainer.lr=1e-9", "seed=0,1"]
    majority = [
        row for row in read_report_csv(root, "results.csv") if row["model"] == "majority class"
    ]
    assert float(majority[0]["accuracy"]) == pytest.approx(7 / 15, abs=0.01)


def test_only_runs_with_same_test_data_are_paired(study):
    root, runs, output = study
    pairs = {
        frozenset((row["first"], row["second"])): float(row["gap"])
        for row in read_report_csv(root, "comparisons.csv")
    }
    assert len(pairs) == 2
    trained_accuracy, untrained_accuracy = (
        mean(runs[name, seed]["test"]["accuracy"] for seed in (0, 1))
        for name in ("quick", "stalled")
    )
    assert pairs[frozenset(("bpnn trainer.lr=0.01", "bpnn trainer.lr=1e-09"))] == pytest.approx(
        trained_accuracy - untrained_accuracy
    )
    assert output.count(": 120 test texts") == 2
    for fragment in ("=true (transductive)", "failed: Training diverged", "stopped"):
        assert fragment in output


def test_selection_uses_validation_score_not_test_score(study, tmp_path):
    for name in ("quick0", "stalled0"):
        shutil.copytree(study[0] / name, tmp_path / name)
    metrics = json.loads((tmp_path / "stalled0/metrics.json").read_text("utf-8"))
    metrics["validation"]["accuracy"], metrics["seconds_spared_by_cache"] = 1.0, {"pretrain": 100}
    write_file(tmp_path / "stalled0/metrics.json", json.dumps(metrics))
    assert "needs 2 or more seeds" in write_report([tmp_path], tmp_path / "report")
    (selected,) = (
        row for row in read_report_csv(tmp_path, "results.csv") if row["chosen"] == "True"
    )
    assert selected["model"] == "bpnn trainer.lr=1e-09"
    assert float(selected["seconds"]) > 100


def test_user_text_is_escaped(study):
    class PageParser(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.add(tag)

        def handle_data(self, data):
            texts.append(data)

    tags, texts = set(), []
    PageParser().feed((study[0] / "report" / "report.html").read_text("utf-8"))
    assert "svg" in tags and not tags & {"script", "img", "link"}
    assert set(UNESCAPED_TEXT.values()) < set(texts)
    assert any("<img src=x>" in text for text in texts)
    assert r"=a\&b\_1.csv" in (study[0] / "report" / "report.tex").read_text("utf-8")


def test_escaping_matches_expected_strings():
    assert escape_latex("\\input{x} 5% a_b") == r"\textbackslash{}input\{x\} 5\% a\_b"
    assert escape_markdown("a|b <i>\n[x](y) top_k") == "a&#124;b &#60;i&#62; &#91;x&#93;(y) top_k"
    cells = ["=1+1", " @x", "-2+3", "-2", "a=b", 3]
    assert list(map(escape_spreadsheet_cell, cells)) == ["'=1+1", "' @x", "'-2+3", "-2", "a=b", 3]


def test_report_command_writes_domain_table(study, tmp_path):
    run = shutil.copytree(study[0] / "svm0", tmp_path / "run")
    domain_path = write_file(
        tmp_path / "shop.csv",
        format_csv([(text, UNESCAPED_TEXT[c]) for text, c in make_reviews(30, seed=9)]),
    )
    assert run_cli("evaluate", run, domain_path).returncode == 0
    output = run_cli("report", tmp_path).stdout
    assert "test domain" in output and "file (shop.csv)" in output
    assert "no finished run" in run_cli("report", tmp_path / "report").stderr


def test_seeds_with_shared_vectors_aggregate_to_one_row(tmp_path):
    for seed in "01":
        train_run(tmp_path / seed, "vectors.seed=0", f"seed={seed}", "trainer.epochs=1")
    assert [len(row.runs) for row in make_rows(find_runs([tmp_path])[0])] == [2]


def create_run_variant(run, metrics=None, **settings):
    """Return a copy of `run` with `settings` and `metrics` overridden."""
    config = deepcopy(run.config)
    for key, value in settings.items():
        section, _, name = key.rpartition(".")
        (config[section] if section else config)[name] = value
    overrides = [*run.overrides, *(f"{key}={value}" for key, value in settings.items())]
    return replace(run, config=config, metrics=run.metrics | (metrics or {}), overrides=overrides)


def test_summary_table_marks_best_score_and_separates_pretrained_rows(study):
    runs = [read_run(study[0] / f"{name}{seed}") for name, seed in study[1]]
    runs += [
        create_run_variant(run, {"pretrained": True}, name="Taught")
        for run in runs
        if run.directory.name[:3] == "svm"
    ]
    single_seed_run = read_run(study[0] / "quick0")
    runs.append(
        create_run_variant(
            single_seed_run, {"data": single_seed_run.metrics["data"] | {"train": 9}}, name="Once"
        )
    )
    summary_table = build_summary_table(
        make_studies(runs, 0.05, "macro_f1", "bpnn trainer.lr=1e-09")
    )
    names = [line[0] for line in summary_table.rows]
    assert names == ["bpnn trainer.lr=1e-09", "bpnn trainer.lr=0.01", "Once", "svm", "Taught"]
    assert summary_table.sections == {4: "With pretrained models"}
    assert "Trained on fewer labelled texts than other rows: Once." in summary_table.notes
    assert summary_table.marks == {(1, 1): "*", (2, 1): "?", (3, 1): "*", (4, 1): "*"}
    means = [float(line[1].split()[0]) for line in summary_table.rows[:4]]
    assert summary_table.bold == {(row, 1) for row in range(4) if means[row] == max(means)}
    scores = [100 * study[1]["quick", seed]["test"]["macro_f1"] for seed in (0, 1)]
    assert summary_table.rows[1][1] == f"{mean(scores):.2f} ± {stdev(scores):.2f}"
    with pytest.raises(SentlabError, match=r"(?s)one of these.*bpnn trainer\.lr=0\.01"):
        make_studies(runs, 0.05, baseline="bpnn")


@pytest.mark.parametrize(
    ("model", "featurizer", "expected"),
    [
        ({"name": "transformer", "encoder": "bert-base-cased"}, {"name": "raw"}, True),
        ({"name": "logreg"}, {"name": "sentence"}, True),
        ({"name": "mine", "encoder": "org/model"}, {"name": "raw"}, True),
        ({"name": "mine", "encoder": "bigru"}, {"name": "tokens"}, False),
    ],
)
def test_pretrained_runs_are_detected(model, featurizer, expected):
    member = {"model": model, "featurizer": featurizer}
    assert uses_encoder(member) is expected
    assert uses_encoder({"model": {"name": "ensemble", "resolved": [member]}}) is expected


def test_system_name_and_style_are_consistent_across_datasets(study):
    first, second = read_run(study[0] / "svm0"), read_run(study[0] / "other_split")
    second = create_run_variant(second, {"transductive": False}, **{"protocol.transductive": False})
    runs = [
        create_run_variant(run, **{"model.c": c})
        for run, c in ((first, 1), (first, 2), (second, 2))
    ]
    other_code = {"identity": first.metrics["identity"] | {"sentlab": "other files"}}
    runs.append(create_run_variant(first, name="Ours"))
    runs.append(create_run_variant(first, other_code, name="Ours", **{"featurizer.name": "tf"}))
    studies = make_studies(runs, 0.05)
    custom_labels = ["Ours", "Ours featurizer.name=tf"]
    labels = sorted([row.label for row in study.rows] for study in studies)
    assert labels == [["svm model.c=1", "svm model.c=2", *custom_labels], ["svm model.c=2"]]
    styles = FigureBuilder(studies).styles.values()
    assert len({(style["color"], style["marker"]) for style in styles}) == 4


def test_report_includes_parameters_words_and_pdf_figures(study):
    root, runs, _ = study
    counts = {row["model"]: row["parameters"] for row in read_report_csv(root, "results.csv")}
    assert counts["svm"] == str(runs["svm", 0]["parameters"])
    page = (root / "report/report.html").read_text("utf-8")
    words = re.search(r"(?s)Strongest words.*?SUM\(A1\).*?<td[^>]*>(.*?)</td>", page)[1]
    assert set(words.split(" · ")[:4]) == set(CUE_WORDS["fine"])
    figures = list((root / "report/figures").glob("*.svg"))
    assert figures and all(svg.with_suffix(".pdf").read_bytes()[:4] == b"%PDF" for svg in figures)


def test_runs_command_lists_status_and_score(study, capsys):
    main(["runs", str(study[0])])
    lines = {line.rpartition("/")[2]: line.split() for line in capsys.readouterr().out.splitlines()}
    assert [lines[name][2] for name in ("svm0", "broken", "stopped")] == [
        *("finished", "failed", "stopped")
    ]
    assert f"{100 * study[1]['svm', 0]['test']['accuracy']:.2f}" == lines["svm0"][-2]


def test_threshold_adds_row_and_refit_does_not(study, tmp_path):
    run = shutil.copytree(study[0] / "svm0", tmp_path / "run")
    main(["threshold", str(run), "--label", "很好", "--recall", "0.9", "--out", f"{run}_strict"])
    main(["refit", str(run)])
    output = write_report([tmp_path], tmp_path / "report")
    default_row, threshold_row, _ = read_report_csv(tmp_path, "results.csv")
    assert "threshold.recall=0.9" in threshold_row["model"] and default_row["seeds"] == "1"
    test_metrics = read_run(tmp_path / "run_strict").metrics["test"]
    assert f"recall {100 * test_metrics['per_class']['很好']['recall']:.2f}" in output
    assert re.search("run_refit +refit", output)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no LaTeX")
@pytest.mark.parametrize("options", ["", "[twocolumn]"])
def test_latex_report_compiles_without_overflow(options, study, tmp_path):
    names = [
        *UNESCAPED_TEXT.values(),
        "x" * 200,
        "\\end{table} ~^#&",
        "[1pt] a",
        "* b",
        "ئەمەس é ж",
    ]
    rows = [[name, *["100.00 ± 10.00"] * 14] for name in names * 5]
    large_table = Table(" ".join(names), ["model", *(names * 2)[:14]], rows, names, bold={(0, 1)})
    report_source = (study[0] / "report/report.tex").read_text("utf-8")
    write_file(
        tmp_path / "report.tex", report_source + "\\clearpage\n" + render_latex([large_table])
    )
    write_file(tmp_path / "a.tex", PREVIEW_DOCUMENT.replace("{article}", options + "{article}"))
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "a.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
    assert result.returncode == 0, result.stdout
    assert not re.findall("Overfull.*|Float too large.*", result.stdout)
