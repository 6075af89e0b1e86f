"""Each of Hydra's launchers runs a sweep's jobs with the plugins and configs of the command."""

import os
import tempfile
from pathlib import Path

import pytest
from helpers import read_predictions, run_cli, train_run, write_file

PLUGIN = """
from sentlab.models.base import MODELS

@MODELS.register("plugin_bayes")
class PluginBayes(MODELS["naive_bayes"]):
    pass
"""
MODEL_CONFIG = "# @package _global_\ndefaults: [naive_bayes, _self_]\nmodel: {name: plugin_bayes}"
RAY_OPTIONS = (
    "hydra.launcher.ray.init.address=local",
    "+hydra.launcher.ray.init.num_cpus=1",
    "+hydra.launcher.ray.init.include_dashboard=false",
    "++hydra.launcher.ray.init.object_store_memory=100000000",
)


@pytest.fixture
def local_ray_environment():
    """Keep Ray on the loopback interface, with a path short enough for its sockets."""
    with tempfile.TemporaryDirectory() as directory:
        # Without this file Ray queries cloud metadata services, even with usage statistics off.
        write_file(Path(directory, "ray_bootstrap_config.yaml"), "max_workers: 0")
        yield {
            **dict.fromkeys(("HOME", "USERPROFILE", "RAY_TMPDIR"), directory),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # this selects loopback on Linux too
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_raylet_start_wait_time_s": "150",  # the default of 30 is short on a busy machine
        }


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local", "ray"])
def test_workers_load_plugins_and_configs_and_match_single_run(launcher, tmp_path, request):
    pytest.importorskip(f"hydra_plugins.hydra_{launcher.partition('_')[0]}_launcher")
    write_file(tmp_path / "bayes_plugin.py", PLUGIN)
    write_file(tmp_path / "yaml/model/plugin_bayes.yaml", MODEL_CONFIG)
    arguments = ["--plugin", "bayes_plugin.py", "--config-dir", "yaml", "model=plugin_bayes"]
    arguments += ["-m", "model.alpha=0.5,2", "hydra.sweep.dir=sweep", f"hydra/launcher={launcher}"]
    environment = dict(os.environ)
    if launcher == "ray":
        arguments += RAY_OPTIONS
        environment |= request.getfixturevalue("local_ray_environment")
    result = run_cli("train", *arguments, cwd=tmp_path, env=environment)
    assert result.returncode == 0, result.stderr
    assert "Warning" not in result.stderr
    train_run(tmp_path / "alone", "model=naive_bayes", "model.alpha=2")
    job_directory = tmp_path / "sweep" / "model=plugin_bayes,model.alpha=2"
    assert read_predictions(job_directory) == read_predictions(tmp_path / "alone")


def test_parallel_jobs_share_empty_cache_and_match_single_run(tmp_path, empty_cache):
    arguments = "-m", "model.filters=8,16", "trainer.epochs=2", "hydra.sweep.dir=sweep"
    result = run_cli("train", *arguments, "hydra/launcher=joblib", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert len(list(empty_cache.glob("pretrain/*/vectors.npy"))) == 1
    train_run(tmp_path / "alone", "model.filters=16", "trainer.epochs=2")
    job_directory = tmp_path / "sweep" / "model.filters=16,trainer.epochs=2"
    assert read_predictions(job_directory) == read_predictions(tmp_path / "alone")
