import json
from functools import reduce
from operator import getitem

import pytest
from helpers import DEFAULTS, list_config_options, read_predictions, run_cli, train_run, write_file

from sentlab.cli import main
from sentlab.config.composing import compose_config
from sentlab.config.loading import load_full_config
from sentlab.config.overrides import parse_override
from sentlab.config.search import Interval, iter_default_ranges
from sentlab.config.sweeps import find_partial_keys
from sentlab.pipelines.building import make_pipeline
from sentlab.runs.settings import RunSettings
from sentlab.runs.store.reading import find_runs, read_config

FAST_OVERRIDES = "trainer.epochs=2", "hydra.sweep.dir=sweep"


def get_finished_job_mtimes(root):
    return {file.parent.name: file.stat().st_mtime_ns for file in root.glob("sweep/*/metrics.json")}


def test_sweep_continues_after_failure_and_rerun_skips_finished_jobs(tmp_path):
    sweep = "train", "-m", "trainer.lr=1e30,-1,0.01", "seed=0,1", *FAST_OVERRIDES
    first_result = run_cli(*sweep, cwd=tmp_path)
    assert first_result.returncode == 1 and "Traceback" not in first_result.stderr
    assert len(list(tmp_path.glob("sweep/*/failure.txt"))) == 4
    before = get_finished_job_mtimes(tmp_path)
    finished_job, incomplete_job = sorted(before)
    assert finished_job == "seed=0,trainer.epochs=2,trainer.lr=0.01"

    train_run(tmp_path / "alone", "trainer.epochs=2", "trainer.lr=0.01", "seed=1")
    assert read_predictions(tmp_path / "sweep" / incomplete_job) == read_predictions(
        tmp_path / "alone"
    )
    (tmp_path / "sweep" / incomplete_job / "metrics.json").unlink()
    run_cli(*sweep, cwd=tmp_path)
    after = get_finished_job_mtimes(tmp_path)
    assert (
        after[finished_job] == before[finished_job]
        and after[incomplete_job] > before[incomplete_job]
    )


def test_search_maximizes_validation_score(tmp_path):
    result = run_cli(
        "train",
        "-m",
        "search=cnn",
        "hydra.sweeper.n_trials=3",
        "model.kernel_size=3",
        *FAST_OVERRIDES,
        cwd=tmp_path,
    )
    assert result.returncode == 0, result.stderr
    scores = [
        json.loads(file.read_text())["validation"]["accuracy"]
        for file in tmp_path.glob("sweep/*/metrics.json")
    ]
    assert len(scores) == 3
    assert (
        f"best_value: {max(scores)}"
        in (tmp_path / "sweep" / "optimization_results.yaml").read_text()
    )


def test_every_dataset_has_the_same_options():
    sections = [compose_config([f"data={name}"])["data"] for name in list_config_options("data")]
    assert {frozenset(section) for section in sections} == {frozenset(DEFAULTS["data"])}
    assert compose_config(["data=mr", "data.phrases=false"])["data"]["phrases"] is False


def test_sweep_applies_override_only_to_jobs_with_that_key(tmp_path):
    jobs = "-m", "model=svm,naive_bayes", "protocol=holdout,kfold", "name=A (${model.name})"
    partial_overrides = "model.c=2", "protocol.folds=2", "data.phrases=false"
    result = run_cli("train", *jobs, *partial_overrides, "hydra.sweep.dir=sweep", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    runs = find_runs([tmp_path])[0]
    assert {(run.config["name"], run.config["model"].get("c")) for run in runs} == {
        ("A (svm)", 2),
        ("A (naive_bayes)", None),
    }
    assert sorted(len(run.metrics.get("folds", ())) for run in runs) == [0, 0, 2, 2]
    assert all(compose_config(run.overrides) == read_config(run.directory) for run in runs)
    assert not find_partial_keys(["model=svm,naive_bayes", "model.cc=2"])  # so Hydra rejects it


@pytest.mark.parametrize("model", list_config_options("model"))
def test_default_search_range_bounds_are_valid(model):
    config = compose_config([f"model={model}"])
    ranges = dict(iter_default_ranges(config))
    assert any(key.startswith("model.") for key in ranges)
    for bound_index in (0, -1):
        for key, values in ranges.items():
            *path, name = key.split(".")
            bounds = values[:2] if isinstance(values, Interval) else values
            reduce(getitem, path, config)[name] = bounds[bound_index]
        settings = RunSettings.parse(config)
        make_pipeline(settings.featurizer, settings.model)


def test_search_ranges_are_inferred_from_option_names():
    model = {"name": "lstm", "hidden_dim": 64, "attention_dropout": 0.1, "aux_weight": 0.5}
    assert dict(iter_default_ranges({"model": model | {"heads": 4}, "trainer": {"lr": 0.01}})) == {
        "model.hidden_dim": [32, 64, 128],
        "model.attention_dropout": (0, 0.6, False),
        "model.aux_weight": (0.1, 2.5, True),
        "trainer.lr": (0.002, 0.05, True),
    }
    assert not dict(iter_default_ranges({"model": {"name": "svm"}, "trainer": {"lr": 0.01}}))


def test_auto_search_starts_from_defaults_and_preserves_overrides(tmp_path):
    overrides = "search=auto", "model=svm", "featurizer.ngrams=1", "hydra.sweeper.n_trials=3"
    result = run_cli("train", *overrides, cwd=tmp_path)  # a search implies -m
    assert result.returncode == 0, result.stderr
    configs = [run.config for run in find_runs([tmp_path])[0]]
    assert [config["featurizer"]["ngrams"] for config in configs] == [1, 1, 1]
    assert sorted(type(config["model"]["c"]).__name__ for config in configs) == [
        *("float", "float", "list")
    ]


@pytest.mark.filterwarnings("error::UserWarning")
def test_search_accepts_custom_search_space_function(tmp_path, monkeypatch):
    source = "def suggest(config, trial): trial.suggest_categorical('model.alpha', [0.25])"
    write_file(tmp_path / "alpha_search_space.py", source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    space = "hydra.sweeper.custom_search_space=alpha_search_space.suggest"
    main(["train", "search=auto", "model=naive_bayes", space, "hydra.sweeper.n_trials=1"])
    assert [run.config["model"]["alpha"] for run in find_runs([tmp_path])[0]] == [0.25]


def test_cnn_search_includes_kernel_size_six():
    text = load_full_config(["search=cnn"]).hydra.sweeper.params["model.kernel_size"]
    assert list(parse_override(f"size={text}").sweep_iterator()) == [2, 3, 4, 5, 6]
