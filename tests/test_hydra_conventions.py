"""The conventions of other Hydra apps: added and deleted keys, reruns and tab completion."""

import json
import shutil
import subprocess
import sys

import pytest
import yaml
from helpers import ROOT, read_predictions, run_cli, train_run, write_file

from sentlab import SentlabError
from sentlab.config.command_line import parse_train_command
from sentlab.config.composing import compose_config, convert_to_overrides
from sentlab.config.run_config import expand_run_config
from sentlab.report.rows import group_seeds
from sentlab.runs.settings import RunSettings
from sentlab.runs.store.reading import find_runs, read_config


def test_helper_keys_are_recorded_or_interpolated_and_do_not_split_rows(tmp_path):
    for seed in (0, 1):
        overrides = f"+note=try{seed}", f"+s={seed}", "seed=${s}"
        train_run(tmp_path / str(seed), "model=naive_bayes", *overrides)
    config = read_config(tmp_path / "1")
    assert (config["note"], config["seed"]) == ("try1", 1)
    assert compose_config(convert_to_overrides(config)) == config
    assert "only recorded in config.yaml: note\n" in (tmp_path / "1/train.log").read_text("utf-8")
    assert [len(row.runs) for row in group_seeds(find_runs([tmp_path])[0])] == [2]


def test_ensemble_members_interpolate_helper_keys():
    config = compose_config(["model=ensemble", "+lr=0.25", "trainer.lr=${lr}"])
    assert [member["trainer"]["lr"] for member in config["model"]["resolved"]] == [0.25, 0.25]


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("+sed=1", "seed"),
        ("+trainr.lr=1", "trainer"),
        ("+epochs=5", "trainer.epochs"),
        ("+filter=5", "model.filters"),
        ("+expermient=quick", "experiment"),
    ],
)
def test_misspelled_option_with_plus_prefix_is_rejected(override, expected):
    with pytest.raises(SentlabError, match=rf"Did you mean {expected}\?"):
        RunSettings.from_config(compose_config([override]))


def test_helper_key_inside_section_is_rejected():
    with pytest.raises(SentlabError, match=r"There is no option trainer\.epohcs"):
        RunSettings.from_config(compose_config(["+trainer.epohcs=5"]))


def test_experiment_override_accepts_plus_prefix():
    assert compose_config(["+experiment=cnn_paper"]) == compose_config(["experiment=cnn_paper"])
    assert parse_train_command(["+search=auto"]).overrides == ["search=auto"]


@pytest.mark.parametrize("key", ["trainer.clip", "trainer.patience", "data.language", "name"])
@pytest.mark.parametrize("model", ["lstm", "ensemble model.members=[lstm,svm]"])
def test_deleting_an_option_sets_it_to_null(key, model):
    overrides = f"model={model}".split()
    assert compose_config([*overrides, f"~{key}"]) == compose_config([*overrides, f"{key}=null"])


@pytest.mark.parametrize("has_overrides", [True, False])
@pytest.mark.parametrize(
    "command_line",
    [
        "model=lstm seed=3 +note=hello ~trainer.clip data.language=en",
        "experiment=cnn_paper data=sst5 vectors.window=2",
        "model=svm featurizer=tf protocol=kfold data=file data.path=a.csv data.labels={1:bad}",
        "experiment=best",
    ],
)
def test_run_config_round_trips_through_composition(command_line, has_overrides, tmp_path):
    config = compose_config(command_line.split())
    write_file(tmp_path / "config.yaml", yaml.safe_dump(config))
    if has_overrides:
        write_file(tmp_path / "overrides.json", json.dumps(command_line.split()))
    assert compose_config(expand_run_config([f"--config-path={tmp_path}"])) == config


def test_edits_and_extra_overrides_apply_to_run_config(tmp_path):
    config = compose_config(["+note=a"])
    config["trainer"]["clip"] = config["if_large"]["trainer"]["clip"] = 3
    write_file(tmp_path / "mine.yaml", yaml.safe_dump(config))
    flags = [f"--config-dir={tmp_path}", "--config-name=mine"]
    extra_overrides = ["seed=4", "trainer.epochs=1"]
    actual = compose_config(expand_run_config([*flags, *extra_overrides, "note=b"]))
    assert actual == compose_config([*extra_overrides, "trainer.clip=3", "+note=b"])


def test_train_command_reproduces_run_from_saved_config(tmp_path):
    train_run(tmp_path / "first", "model=naive_bayes", "featurizer.min_count=3", "+note=hello")
    flags = "--config-path", "first", "--config-name", "config"
    result = run_cli("train", *flags, "hydra.run.dir=second", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert read_config(tmp_path / "second") == read_config(tmp_path / "first")
    assert read_predictions(tmp_path / "second") == read_predictions(tmp_path / "first")


@pytest.mark.parametrize("name", ["format1", "format2"])
def test_config_of_previous_release_composes_and_parses(name):
    overrides = expand_run_config([f"--config-path={ROOT / 'tests/saved' / name / 'svm'}"])
    assert (
        RunSettings.parse(compose_config(overrides, user_overrides=overrides)).model["name"]
        == "svm"
    )


@pytest.mark.skipif(not shutil.which("bash") or sys.platform == "win32", reason="needs bash")
def test_bash_completes_commands_options_and_plugin_configs(tmp_path):
    source = f"#!{sys.executable}\nfrom sentlab.cli import run_as_program\nrun_as_program()\n"
    write_file(tmp_path / "sentlab", source).chmod(0o755)
    write_file(tmp_path / "configs/model/mine.yaml", "name: mine")
    expected = {
        "sentlab tr": "train",
        "sentlab train model=lstm model.hid": "model.hidden_size=",
        "sentlab train --plugin mine.py model=mi": "model=mine",
        "sentlab predict mod": "",
    }
    script = """
        PATH=$PWD:$PATH
        eval "$(sentlab train -sc install=bash)"
        for COMP_LINE; do
            typed=($COMP_LINE); COMP_POINT=${#COMP_LINE}; COMP_CWORD=$((${#typed[@]} - 1))
            hydra_bash_completion; echo "${COMPREPLY[@]}"
        done
    """
    arguments = ["bash", "-c", script, "bash", *expected]
    result = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    assert (result.stdout.splitlines(), result.stderr) == (list(expected.values()), "")
