"""Library use: preserved global state, lazy imports, and subclasses of built-in models."""

import os
import random
import re
import subprocess
import sys

import hydra
import numpy as np
import pytest
import torch
from helpers import ROOT, make_reviews, train_run, write_file
from hydra.core.config_store import ConfigStore

import sentlab
from sentlab import SentlabError, plugins
from sentlab.config.composing import compose_config
from sentlab.features.base import FEATURIZERS
from sentlab.models.base import MODELS
from sentlab.models.simplified_cnn import SimplifiedCNN
from sentlab.registry import BUILT_IN_FEATURIZERS, BUILT_IN_MODELS

NO_TORCH_SCRIPT = """
import sys, sentlab
from sentlab.cli import main
for name in ("svm", "logreg", "nbsvm", "naive_bayes"):
    main(["train", f"model={name}", f"hydra.run.dir={name}"])
    main(["predict", name, "new.txt"])
    assert sentlab.load(name).explain("a great film")["method"] == "exact"
sentlab.train("model=svm", texts=[f"text {n} {n % 2}" for n in range(40)], labels=[0, 1] * 20)
assert "torch" not in sys.modules
assert "sentlab.models.spectral" not in sys.modules
"""


def test_linear_models_never_load_pytorch(tmp_path):
    write_file(tmp_path / "new.txt", "a great film\n")
    subprocess.run([sys.executable, "-c", NO_TORCH_SCRIPT], cwd=tmp_path, check=True)


def test_training_preserves_host_hydra_state(tmp_path, monkeypatch):
    def capture_global_state():
        generators = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state()
        return str(generators[:2]), generators[2].tolist(), list(sys.argv), dict(os.environ)

    monkeypatch.setattr(plugins, "requested_plugins", [])
    ConfigStore.instance().store("config", {"hosts_own": 1}, replace=True)
    texts, labels = zip(*make_reviews(90), strict=True)
    with hydra.initialize():
        before = capture_global_state(), torch.get_num_threads()
        sentlab.use_plugin(write_file(tmp_path / "empty_plugin.py", ""))
        overrides = "trainer.epochs=2", "threads=3"
        model = sentlab.train(*overrides, texts=texts, labels=labels, folder=tmp_path / "run")
        model.predict(["superb"])
        assert (capture_global_state(), torch.get_num_threads()) == before
        assert hydra.compose("config") == {"hosts_own": 1}


class FlippedCNN(SimplifiedCNN):
    def forward(self, batch):
        return super().forward(batch).flip(1) * 2


class DeeperCNN(SimplifiedCNN):
    def __init__(self, settings, inputs, classes):
        super().__init__(settings, inputs, classes)
        hidden = torch.nn.Linear(settings.filters, settings.filters)
        self.output = torch.nn.Sequential(hidden, torch.nn.Tanh(), self.output)


@pytest.mark.parametrize("subclass", [FlippedCNN, DeeperCNN])
def test_modified_cnn_is_explained_by_occlusion(subclass, tmp_path, monkeypatch):
    monkeypatch.setitem(MODELS._classes, "changed", subclass)
    train_run(tmp_path, "model.name=changed", "trainer.epochs=8", "trainer.lr=0.01")
    model = sentlab.load(tmp_path)
    result = model.explain("great , really great")
    assert result["method"] == "leave one out"
    (occluded_prediction,) = model.predict([", really great"])
    log_odds = np.log(
        occluded_prediction["probabilities"][result["label"]]
        / occluded_prediction["probabilities"][result["against"]]
    )
    assert result["words"][0]["weight"] == pytest.approx(result["log_odds"] - log_odds, abs=1e-3)


@pytest.mark.parametrize(
    ("registry", "modules"), [(MODELS, BUILT_IN_MODELS), (FEATURIZERS, BUILT_IN_FEATURIZERS)]
)
def test_built_in_module_table_matches_registered_names(registry, modules):
    decorator = rf"^@{registry.kind.upper()}S\.register\((.*)\)"
    sources = "".join(file.read_text("utf-8") for file in (ROOT / "src").rglob("*.py"))
    names = re.findall(r"\w+", " ".join(re.findall(decorator, sources, re.MULTILINE)))
    assert sorted(names) == sorted(modules)
    for name, module in modules.items():
        assert registry[name].__module__ == f"sentlab.{module}"


def test_plugin_cannot_register_built_in_name():
    with pytest.raises(SentlabError, match=r"'svm'.*already has that name"):
        MODELS.register("svm")(FlippedCNN)


def test_model_config_sets_bag_options_and_unknown_options_are_rejected(tmp_path):
    assert compose_config(["model=nbsvm", "featurizer=tf"])["featurizer"]["ngrams"] == 3
    vectors = compose_config(["experiment=bpnn_paper", "featurizer=word2vec"])
    assert "ngrams" not in vectors["featurizer"] and not vectors["tokenizer"]["stem"]
    members = compose_config(["model=ensemble", "data=sst5"])["model"]["resolved"]
    assert members[0]["model"]["kernel_size"] == 5
    for overrides in (
        ["model=nbsvm", "+featurizer.ngram=1"],
        ["model=nbsvm", "+prefers.ngrams=1"],
        ["experiment=bpnn_paper", "featurizer=word2vec", "featurizer.ngrams=2"],
    ):
        with pytest.raises(SentlabError, match="There is no option"):
            train_run(tmp_path, *overrides)
