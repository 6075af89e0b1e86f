"""Composing works inside another Hydra app, on threads and in worker processes."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import write_file

from sentlab.config.composing import compose_config

HOST_APP = """
import hydra, sentlab
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobRuntime
from omegaconf import OmegaConf

ConfigStore.instance().store("config", {"model": "the host's"})
ConfigStore.instance().store("naive_bayes", {"depth": 1}, group="model")

def get_state():
    return (
        ConfigStore.instance(),
        GlobalHydra.instance().hydra,
        HydraConfig.get().runtime.output_dir,
        JobRuntime().get("name"),
        OmegaConf.create({"time": "${now:%Y}"}).time,
        hydra.compose("config"),
    )

@hydra.main(config_name="config")
def main(config):
    OmegaConf.register_resolver("now", lambda pattern: "the host's time", replace=True)
    expected = get_state()
    try:
        sentlab.train("model=svn")
    except sentlab.SentlabError:
        assert get_state() == expected
    model = sentlab.train("model=naive_bayes", "threads=1")
    assert get_state() == expected
    print(model.predict(["a great film"]))

main()
"""
WORKER_SCRIPT = """
import multiprocessing, sentlab
from concurrent.futures import ProcessPoolExecutor
from sentlab.config.composing import compose_config

def get_seed():
    return compose_config(["experiment=seven"])["seed"]

if __name__ == "__main__":
    context = multiprocessing.get_context("forkserver")
    with ProcessPoolExecutor(1, context) as pool:
        pool.submit(int).result()  # the fork server starts before the plugin is named
    sentlab.use_plugin("plugin/seeds.py")
    with ProcessPoolExecutor(1, context) as pool:
        print(pool.submit(get_seed).result())
"""


def run_script(source, directory):
    script = write_file(directory / "script.py", source)
    result = subprocess.run([sys.executable, script], cwd=directory, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_training_inside_hydra_main_preserves_host_state(tmp_path):
    assert "positive" in run_script(HOST_APP, tmp_path)


@pytest.mark.skipif(sys.platform == "win32", reason="no fork server")
def test_plugins_propagate_to_workers_of_running_fork_server(tmp_path):
    write_file(tmp_path / "plugin/seeds.py", "")
    write_file(tmp_path / "plugin/configs/experiment/seven.yaml", "# @package _global_\nseed: 7")
    assert run_script(WORKER_SCRIPT, tmp_path) == "7\n"


def test_concurrent_composition_isolates_overrides():
    jobs = [[f"model={name}", f"seed={seed}"] for name in ("svm", "lstm") for seed in range(3)]
    with ThreadPoolExecutor(len(jobs)) as pool:
        configs = list(pool.map(compose_config, jobs))
    assert [
        [f"model={config['model']['name']}", f"seed={config['seed']}"] for config in configs
    ] == jobs


def test_hydra_resolvers_resolve_outside_hydra_main():
    assert compose_config(["name=${now:%%}"])["name"] == "%"


@pytest.mark.parametrize("override", ["experiment=null", "~experiment", "search=null"])
def test_null_group_override_matches_default_config(override):
    assert compose_config([override]) == compose_config([])
