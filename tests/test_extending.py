"""The examples in the current docs and in those of 0.2.0 run verbatim."""

import json
import re
import shutil
import subprocess
import sys
import textwrap

import pytest
from helpers import ROOT, format_csv, make_reviews, read_predictions, run_cli, write_file
from plain_models import MinimalModel, register_test_model

import sentlab
from sentlab import nn as layers
from sentlab.config.composing import compose_config
from sentlab.models.base import Model

# Runs each line of stdin as a command, in one process to avoid repeating the imports.
COMMAND_RUNNER_SOURCE = """
import os, runpy, shlex, sys
from sentlab import plugins
from sentlab.cli import main

for line in sys.stdin.read().splitlines():
    program, *arguments = shlex.split(line)
    plugins.requested_plugins.clear()
    os.environ.pop(plugins.PLUGINS_VARIABLE, None)
    main(arguments) if program == "sentlab" else runpy.run_path(*arguments)
"""


def extract_page_files(page, directory):
    """Write the files that `page` lists into `directory`, and return the page's text."""
    text = (ROOT / page).read_text("utf-8")
    for name, content in re.findall(r"^`([\w/.]+)`:\n\n```\w+\n(.*?)```", text, re.M | re.S):
        write_file(directory / name, content)
    write_file(directory / "shop.csv", format_csv(make_reviews(300), ("body", "verdict")))
    return text


def extract_commands(text):
    return re.findall(r"^    ((?:sentlab|python) .*)", text, re.M)


def run_commands(lines, directory):
    options = {"cwd": directory, "capture_output": True, "encoding": "utf-8"}
    result = subprocess.run(
        [sys.executable, "-c", COMMAND_RUNNER_SOURCE], input="\n".join(lines), **options
    )
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


def run_page_commands(page, directory):
    """Run the commands in `page`, and return their output and the predicted label."""
    lines = [
        line for line in extract_commands(extract_page_files(page, directory)) if "--plugin" in line
    ]
    (predict_command,) = (line for line in lines if " predict " in line)
    output = run_commands([line for line in lines if line != predict_command], directory)
    result = run_cli(
        *predict_command.split()[1:], cwd=directory, input="superb lovely, a great one\n"
    )
    return output, json.loads(result.stdout)["label"]


def test_current_examples_run(tmp_path):
    output, label = run_page_commands("docs/extending.md", tmp_path)
    assert output.count("ok  ") == 8 + 6  # the model's checks, and the featurizer's
    assert "auxiliary_loss" in output and label == "positive"
    assert (tmp_path / "mine/onnx/model.onnx").exists()
    assert len(list(tmp_path.glob("outputs/*_simplified_cnn_demo/metrics.json"))) == 1
    (metrics_path,) = tmp_path.glob("outputs/*_shop/metrics.json")
    assert json.loads(metrics_path.read_bytes())["test"]["accuracy"] > 0.9


def test_training_methods_examples_run(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    lines = extract_commands(extract_page_files("docs/training.md", tmp_path))
    run_commands([f"{line} trainer.epochs=2 vectors.source=random" for line in lines], tmp_path)
    assert len(list(tmp_path.glob("outputs/*/metrics.json"))) == len(lines) == 4


def test_first_release_example_runs(tmp_path):
    assert run_page_commands("tests/saved/extending-0.2.0.md", tmp_path)[1] == "good"
    assert len(read_predictions(tmp_path / "mine")) == 60
    assert "add --plugin" in run_cli("predict", tmp_path / "mine", input="x").stderr


def test_tutorial_produces_results_table(tmp_path):
    already_tested = extract_commands(extract_page_files("docs/extending.md", tmp_path))
    before, diff, after = re.split(
        r"```diff\n(.*?)```", extract_page_files("docs/tutorial-paper.md", tmp_path), flags=re.S
    )
    output = run_commands(
        [line for line in extract_commands(before) if line not in already_tested], tmp_path
    )
    assert len(re.findall("finished +bigru", output)) == 3
    source = (tmp_path / "bigru.py").read_text("utf-8")
    for old, new in re.findall(r"^-(.*\n)(?:\+(.*\n))?", diff, re.M):
        assert old in source
        source = source.replace(old, new)
    write_file(tmp_path / "bigru.py", source)
    run_commands(extract_commands(after), tmp_path)

    summary_section = (tmp_path / "paper/report/report.md").read_text("utf-8").split("##")[1]
    cells = dict(re.findall(r"^\| (.+) \| (.*\d.*) \|$", summary_section, re.M))
    ablated = [f"BiGRU model.auxiliary_weight={weight}" for weight in (0.3, 0)]
    assert list(cells) == [*ablated, "BiGRU-mean", "naive_bayes", "svm", "Word list"]
    assert "macro F1" in summary_section and "worse (†) than BiGRU" in summary_section
    assert all("±" in cells[name] for name in [*ablated, "BiGRU-mean"])


def test_plugin_config_shadowing_built_in_is_rejected_when_selected(tmp_path, monkeypatch):
    write_file(tmp_path / "model/svm.yaml", "# @package _global_\ndefaults: [bpnn, _self_]")
    for module in ("loading", "user_configs"):
        monkeypatch.setattr(f"sentlab.config.{module}.find_config_directories", lambda: [tmp_path])
    assert compose_config(["model=nbsvm"])["model"]["name"] == "nbsvm"
    with pytest.raises(sentlab.SentlabError, match="model=svm could mean"):
        compose_config(["model=svm"])


class EmbeddingModel(Model):
    class Settings(layers.EmbeddingSettings, MinimalModel.Settings):
        pass

    takes = MinimalModel.takes


@pytest.mark.parametrize(
    ("page", "first_line", "base"),
    [
        ("extending", "def forward", MinimalModel),
        ("training", "def configure_optimizers", MinimalModel),
        ("layers", "def __init__", EmbeddingModel),
    ],
)
def test_documented_methods_pass_model_checks(page, first_line, base, monkeypatch):
    text = (ROOT / "docs" / f"{page}.md").read_text("utf-8")
    (methods,) = re.findall(f"```python\n({first_line}.*?)```", text, re.S)
    namespace = {name: getattr(layers, name) for name in layers.__all__} | {"Base": base}
    source = "import torch\nfrom torch import nn\nclass Shown(Base):\n"
    exec(source + textwrap.indent(methods, "    "), namespace)
    sentlab.check(
        *register_test_model(namespace["Shown"], monkeypatch),
        "vectors.source=random",
        "trainer.lr=5e-3",
    )
