"""A run's config.yaml holds every value that changes its result."""

import numpy as np
import pytest
import torch
import yaml
from helpers import ROOT, format_csv, make_reviews, train_run, write_file
from safetensors.numpy import load_file
from torch.nn import functional as F

from sentlab.config.composing import compose_config
from sentlab.features.vectors.sources import VectorSettings
from sentlab.runs.store.reading import read_config
from sentlab.settings import Schedule
from sentlab.training.optimizers import Optimizer
from sentlab.training.settings import TrainerSettings
from sentlab.utils.threads import using_kernels

CNN_OVERRIDES = (
    "featurizer.subwords=true vectors.source=random trainer.epochs=1 trainer.batch_size=2"
)
OPTIONS_BY_BASE_OVERRIDES = {
    "model=naive_bayes featurizer.subwords=true": [
        "featurizer.min_subword_length=2",
        "featurizer.max_subword_length=4",
        "featurizer.max_subwords=10",
    ],
    "model=dbn model.hidden_size=8 model.rbm.epochs=1 trainer.epochs=1": ["model.rbm.init_std=0.1"],
    CNN_OVERRIDES: [
        "vectors.init_std=0.2",
        "vectors.subword_init_std=0.01",
        "vectors.subword_lr_scale=1",
        "vectors.subword_dropout=0",
        "trainer.snapshots=2",
        "trainer.snapshot_steps=3",
    ],
    "model=bpnn trainer.epochs=2 trainer.batch_size=4 trainer.decay=linear": [
        "trainer.decay_warmup=0.5"
    ],
}


@pytest.mark.parametrize("base_overrides", OPTIONS_BY_BASE_OVERRIDES)
def test_each_option_changes_trained_weights(base_overrides, tmp_path):
    data = "data=file", f"data.path={write_file(tmp_path / 'a.csv', format_csv(make_reviews(90)))}"

    def train_weights(name, *overrides):
        train_run(tmp_path / name, *data, *base_overrides.split(), *overrides)
        arrays = load_file(tmp_path / name / "model" / "weights.safetensors")
        return np.concatenate([arrays[key].ravel() for key in sorted(arrays)])

    baseline = train_weights("baseline")
    assert np.array_equal(train_weights("repeated"), baseline)
    for index, override in enumerate(OPTIONS_BY_BASE_OVERRIDES[base_overrides]):
        assert not np.array_equal(train_weights(str(index), override), baseline), override


@pytest.mark.parametrize(
    ("section", "settings"), [("trainer", TrainerSettings), ("vectors", VectorSettings)]
)
def test_config_lists_every_settings_field(section, settings):
    assert compose_config([])[section].keys() == settings.model_fields.keys()


def test_format_2_vector_settings_default_to_config_values():
    vectors = compose_config([])["vectors"]
    required = {name for name, field in VectorSettings.model_fields.items() if field.is_required()}
    assert VectorSettings.parse({name: vectors[name] for name in required}).model_dump() == vectors


def test_migrated_config_restores_training_constants():
    run_directory = ROOT / "tests" / "saved" / "format2" / "svm"
    assert (
        "sparse_adam" not in yaml.safe_load((run_directory / "config.yaml").read_text())["trainer"]
    )
    config = read_config(run_directory)
    assert (config["trainer"]["sparse_adam"], config["vectors"]["subword_dropout"]) == (True, 0.3)


@pytest.mark.parametrize("uses_kernels", [True, False])
@pytest.mark.parametrize(
    ("options", "oracle"),
    [
        ({}, lambda weights: torch.optim.SparseAdam(weights, 0.1, (0.8, 0.9), 0.01)),
        ({"sparse_adam": False}, lambda weights: torch.optim.Adam(weights, 0.1, (0.8, 0.9), 0.01)),
        (
            {"optimizer": "rmsprop", "rmsprop_alpha": 0.5, "rmsprop_epsilon": 0.01},
            lambda weights: torch.optim.RMSprop(weights, 0.1, 0.5, 0.01),
        ),
    ],
)
def test_optimizer_options_match_pytorch(options, oracle, uses_kernels):
    actual, expected = (torch.nn.Parameter(torch.arange(12.0).reshape(4, 3)) for _ in range(2))
    adam_options = {"adam_beta1": 0.8, "adam_beta2": 0.9, "adam_epsilon": 0.01}
    schedule = Schedule(epochs=1, batch_size=1, lr=0.1, **adam_options, **options)
    optimizers = {actual: Optimizer({actual: 1}, schedule), expected: oracle([expected])}
    for step in range(4):
        for weight, optimizer in optimizers.items():
            weight.grad = None
            is_sparse = weight is actual or not options
            F.embedding(torch.tensor([step, 0]), weight, sparse=is_sparse).sin().sum().backward()
            with using_kernels(uses_kernels):
                optimizer.step()
    torch.testing.assert_close(actual, expected)
