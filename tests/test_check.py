"""`sentlab check` detects common model bugs and reports their causes."""

import numpy as np
import pytest
import torch
from helpers import run_cli, write_file
from plain_models import EMBEDDING_DIM, MinimalModel, register_test_model
from torch import nn
from torch.nn import functional as F

import sentlab
from sentlab.model_checks.check_context import CheckContext
from sentlab.model_checks.checking import CHECKS, run_check

FAULTY_MODELS = {}


def register_faulty_model(check_name, cause):
    def register_model(model):
        (full_name,) = (name for name in CHECKS if check_name in name)
        FAULTY_MODELS[model.__name__] = model, full_name, cause
        return model

    return register_model


@register_faulty_model("trains", "self.output(vectors.mT)")
class RaisesException(MinimalModel):
    def encode(self, vectors, mask):
        return self.output(vectors.mT)


@register_faulty_model("overfit", "hardly depend on the text")
class MaskInverted(MinimalModel):
    def encode(self, vectors, mask):
        return vectors * ~mask


@register_faulty_model("parameter", "'spare.weight', 'spare.bias' get no gradient")
class UnusedLayer(MinimalModel):
    def build(self, inputs, classes):
        self.spare = nn.Linear(2, 2)


@register_faulty_model("parameter", "'embedding.weight' have a gradient of zero")
class ZeroGradient(MinimalModel):
    def encode(self, vectors, mask):
        return vectors.round()


@register_faulty_model("parameter", "nn.ModuleList")
class UnregisteredLayer(MinimalModel):
    def build(self, inputs, classes):
        self.layers = [nn.Linear(EMBEDDING_DIM, EMBEDDING_DIM)]

    def encode(self, vectors, mask):
        return self.layers[0](vectors)


@register_faulty_model("parameter", "missing from the optimizer")
class IncompleteOptimizer(MinimalModel):
    def configure_optimizers(self, schedule, steps):
        return torch.optim.SGD(self.output.parameters(), 0.1)


@register_faulty_model("padding", "The padding is read as text")
class Unmasked(MinimalModel):
    def pool(self, batch):
        return self.embedding(batch.padded()[0]).mean(1)


@register_faulty_model("padding", "batch_first=True")
class MixesBatchRows(MinimalModel):
    def encode(self, vectors, mask):
        return vectors.cumsum(0)


@register_faulty_model("padding", "Dropout or noise is still on")
class DropoutInEval(MinimalModel):
    def encode(self, vectors, mask):
        return F.dropout(vectors, 0.2)


@register_faulty_model("empty", "A length of 0")
class DividesByZero(MinimalModel):
    def pool(self, batch):
        ids, lengths = batch.padded()
        return self.embedding(ids).sum(1) / lengths[:, None]


@register_faulty_model("empty", "featurizer.max_length")
class ShortPositionTable(MinimalModel):
    def encode(self, vectors, mask):
        return vectors + torch.zeros(512, EMBEDDING_DIM)[: vectors.shape[1]]


@register_faulty_model("reloads", "is not saved")
class UnsavedTensor(MinimalModel):
    def build(self, inputs, classes):
        self.projection = torch.randn(EMBEDDING_DIM, EMBEDDING_DIM)

    def encode(self, vectors, mask):
        return vectors @ self.projection


@register_faulty_model("repeats", "has no seed")
class Unseeded(MinimalModel):
    def build(self, inputs, classes):
        nn.init.constant_(self.output.bias, np.random.default_rng().random())


@register_faulty_model("resumes", "Keep it in a buffer")
class UnsavedStepCounter(MinimalModel):
    steps = 0

    def encode(self, vectors, mask):
        self.steps += self.training
        return F.dropout(vectors, 0.5 / self.steps, self.training)


@pytest.mark.parametrize("name", FAULTY_MODELS)
def test_check_reports_cause_for_faulty_model(name, monkeypatch, tmp_path):
    model, check_name, cause = FAULTY_MODELS[name]
    monkeypatch.setattr("sentlab.model_checks.learning.STEPS", [20])
    outcome = run_check(check_name, CheckContext(register_test_model(model, monkeypatch), tmp_path))
    assert outcome.status == "FAILED"
    assert cause in outcome.message


def test_python_check_raises_on_failure(monkeypatch):
    with pytest.raises(sentlab.SentlabError, match=r"^FAILED  every parameter learns\n"):
        sentlab.check(*register_test_model(UnusedLayer, monkeypatch), "data=demo")


PLUGIN_SOURCE = """
import numpy as np
from sentlab.features.base import FEATURIZERS, Featurizer
from sentlab.features.batches import SparseRows
from sentlab.models.learner import MODELS
from sentlab.models.linear.base import Linear
from sentlab.text.encoding import tokenize
from sentlab.text.tokenizer import Tokenizer

@FEATURIZERS.register("salted")
class Salted(Featurizer):
    class Settings(Featurizer.Settings):
        tokenizer: Tokenizer
        modulus: int

    gives = "sparse"
    size = 512

    def transform(self, texts):
        rows = list(tokenize(texts, self.settings.tokenizer).lists())
        ids = [hash(word) % self.settings.modulus for row in rows for word in row]
        offsets = np.cumsum([0, *map(len, rows)])
        return SparseRows(np.array(ids, np.int32), offsets, np.ones(len(ids), np.float32))

@MODELS.register("shares")
class Shares(Linear):
    takes = frozenset({"sparse"})

    def solutions(self, task):
        self.assign(np.log(self.class_sums(task) + 1), 0)
        yield "counted"
"""


@pytest.fixture
def in_plugin(tmp_path):
    write_file(tmp_path / "mine.py", PLUGIN_SOURCE)
    featurizer = "name: salted\ntokenizer: ${tokenizer}\nmodulus: 512"
    write_file(tmp_path / "configs/featurizer/salted.yaml", featurizer)
    model = "# @package _global_\ndefaults: [override /featurizer: salted]\nmodel: {name: shares}"
    write_file(tmp_path / "configs/model/shares.yaml", model)
    return lambda *arguments: run_cli(
        *arguments, "--plugin", "mine.py", "model=shares", cwd=tmp_path
    )


def test_check_command_supports_linear_plugin_and_writes_no_files(in_plugin, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    initial_files = set(tmp_path.rglob("*"))
    result = in_plugin("check")
    statuses = [line.split()[0] for line in result.stdout.splitlines() if line[0] != " "]
    assert statuses == ["ok", "ok", "skipped", "ok", "ok", "FAILED", "ok", "skipped"], result
    assert "hash()" in result.stdout and result.returncode == 1
    assert set(tmp_path.rglob("*")) == initial_files


def test_training_rejects_out_of_range_ids_and_shows_plugin_traceback(in_plugin):
    assert "has ids 0 to 511" in in_plugin("train", "featurizer.modulus=99999").stderr
    stderr = in_plugin("train", "featurizer.modulus=0").stderr
    assert 'mine.py", line 21' in stderr and "ZeroDivisionError" in stderr
    assert "hydra" not in stderr and "single.py" not in stderr
