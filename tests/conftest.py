import os

import pytest
import torch

from sentlab.utils.threads import use_threads

# The test workers share the cores, so PyTorch's idle threads must not busy-wait.
torch.set_num_threads(1)
os.environ["OMP_WAIT_POLICY"] = "passive"


@pytest.fixture(autouse=True, scope="session")
def _own_cache(tmp_path_factory):
    os.environ["SENTLAB_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["SENTLAB_DATA"] = str(tmp_path_factory.mktemp("no_data"))


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SENTLAB_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(params=[1, 2])
def thread_count(request, monkeypatch):
    """Run a test with 1 and 2 threads, with the minimum sizes for parallel execution disabled."""
    for module in ("kernels.matmul", "kernels.convolution"):
        monkeypatch.setattr(f"sentlab.{module}.MIN_PARALLEL_WORK", 0)
    monkeypatch.setattr("sentlab.training.optimizers._MIN_PARALLEL_ELEMENTS", 0)
    with use_threads(request.param):
        yield request.param
