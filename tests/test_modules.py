"""Models that use arbitrary PyTorch features train, reload, reproduce and resume."""

import random

import numpy as np
import pytest
import torch
from helpers import format_csv, make_reviews, train_run, write_file
from plain_models import EMBEDDING_DIM, MinimalModel, register_test_model
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.nn import functional as F
from torch.optim import lr_scheduler

import sentlab
from sentlab import SentlabError
from sentlab import nn as layers
from sentlab.model_checks.check_context import CheckContext
from sentlab.model_checks.checking import run_check
from sentlab.models.base import MAX_PADDED_TOKENS, MODELS, Model, Solve, Stage
from sentlab.models.simplified_cnn import SimplifiedCNN


class UnusualParameterModel(MinimalModel):
    def build(self, inputs, classes):
        self.convolution = nn.Conv2d(EMBEDDING_DIM, EMBEDDING_DIM, (1, 3), padding=(0, 1))
        self.convolution.to(memory_format=torch.channels_last)
        self.scalar = nn.Parameter(torch.tensor(1.0))
        self.transposed = nn.Parameter(torch.eye(EMBEDDING_DIM).T)
        self.double_bias = nn.Parameter(torch.zeros(EMBEDDING_DIM, dtype=torch.float64))
        self.half_bias = nn.Parameter(torch.zeros(EMBEDDING_DIM, dtype=torch.bfloat16))
        self.complex_gain = nn.Parameter(torch.ones(EMBEDDING_DIM, dtype=torch.complex64))
        self.frozen = nn.Linear(EMBEDDING_DIM, EMBEDDING_DIM).requires_grad_(False)
        self.tied = nn.Linear(EMBEDDING_DIM, classes)
        self.tied.weight = self.output.weight
        self.tied.bias = self.output.bias

    def encode(self, vectors, mask):
        states = self.convolution(vectors.mT[:, :, None])[:, :, 0].mT @ self.transposed
        states = states * self.scalar * self.complex_gain.abs() + self.frozen(vectors)
        return states + self.double_bias.float() + self.half_bias


class LazyBatchNormModel(MinimalModel):
    def build(self, inputs, classes):
        self.head = nn.Sequential(nn.LazyLinear(EMBEDDING_DIM), nn.LazyBatchNorm1d(), nn.ReLU())
        self.training_only = nn.LazyLinear(1)

    def forward(self, batch):
        return self.output(self.head(self.pool(batch)))

    def compute_losses(self, batch, labels, criterion):
        penalty = self.training_only(self.pool(batch)).square().mean()
        return super().compute_losses(batch, labels, criterion) | {"penalty": penalty}


class StatefulModel(MinimalModel):
    def build(self, inputs, classes):
        self.register_buffer("mask", torch.tensor([0, -torch.inf]))
        self.register_buffer("centre", torch.zeros(EMBEDDING_DIM))
        self.register_buffer("steps", torch.tensor(0))

    def forward(self, batch):
        pooled = self.pool(batch) * self.mask.softmax(0)[0]
        if self.training:
            self.steps += 1
            self.centre = 0.9 * self.centre + 0.1 * pooled.detach().mean(0)
            self.output.weight.data = self.output.weight.data.renorm(2, 0, 3)
            pooled = pooled + (random.random() + np.random.rand()) / self.steps
        return self.output(pooled - self.centre)


class MixedGradientModel(MinimalModel):
    def build(self, inputs, classes):
        self.embedding.sparse = True
        self.bag = nn.EmbeddingBag(inputs, classes, sparse=True, include_last_offset=True)

    def forward(self, batch):
        weight_penalty = (
            self.embedding.weight.square().mean()
        )  # adds a dense gradient to the sparse one
        return super().forward(batch) * (1 + weight_penalty) + self.bag(
            batch.ids.long(), batch.offsets
        )


class AutocastModel(MinimalModel):
    def build(self, inputs, classes):
        self.first = nn.Linear(EMBEDDING_DIM, EMBEDDING_DIM)
        self.convolution = layers.PooledConvolution(EMBEDDING_DIM, EMBEDDING_DIM // 2, [1, 2])

    def forward(self, batch):
        with torch.autocast("cpu", enabled=self.training):
            return self.output(self.convolution(self.first(self.embedding(batch.ids)), batch))


class AdversarialModel(MinimalModel):
    def build(self, inputs, classes):
        self.lstm = layers.LSTM(EMBEDDING_DIM, EMBEDDING_DIM)

    def compute_logits(self, vectors, batch):
        return self.output(layers.max_pool(self.lstm(vectors, batch), batch))

    def forward(self, batch):
        return self.compute_logits(self.embedding(batch.ids), batch)

    def compute_losses(self, batch, labels, criterion):
        vectors = self.embedding(batch.ids)
        clean_loss = criterion(self.compute_logits(vectors, batch), labels)
        (gradient,) = torch.autograd.grad(clean_loss, vectors, retain_graph=True)
        adversarial_logits = self.compute_logits(vectors + 0.01 * gradient.sign(), batch)
        return {"clean": clean_loss, "attacked": criterion(adversarial_logits, labels)}


class CustomOptimizerModel(MinimalModel):
    def configure_optimizers(self, schedule, steps):
        self.embedding.sparse = True
        first = torch.optim.AdamW(self.embedding.parameters(), schedule.lr)
        second = torch.optim.SGD(self.output.parameters(), 0.1, momentum=0.9)
        schedulers = [
            lr_scheduler.LambdaLR(second, lambda step: np.sqrt(1 + step)),
            lr_scheduler.MultiStepLR(second, [3]),
        ]
        return [first, second], [
            lr_scheduler.OneCycleLR(first, schedule.lr, steps),
            lr_scheduler.SequentialLR(second, schedulers, [2]),
        ]


class CustomLoopModel(MinimalModel):
    def stages(self, task):
        optimizer = torch.optim.Adam(self.parameters(), 0.03)

        def train_batches(batches):
            for rows in batches:
                logits = self(task.train.inputs.take(rows))
                loss = F.cross_entropy(logits, torch.from_numpy(task.labels[rows]).long())
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            return loss.item()

        yield Stage(
            "train", task.train, task.schedule, learn=train_batches, validation=task.validation
        )


MODEL_CLASSES = [
    UnusualParameterModel,
    LazyBatchNormModel,
    StatefulModel,
    MixedGradientModel,
    AutocastModel,
    AdversarialModel,
    CustomOptimizerModel,
    CustomLoopModel,
]


@pytest.mark.parametrize("model", MODEL_CLASSES)
def test_model_passes_all_checks(model, monkeypatch):
    sentlab.check(*register_test_model(model, monkeypatch), "trainer.clip=5")


@pytest.mark.parametrize(
    "options",
    [
        "optimizer=adamw weight_decay=0.1 clip=0.1 decay=cosine warmup=2",
        "optimizer=sgd momentum=0.9 weight_decay=0.1 decay=linear max_steps=6",
        "optimizer=rmsprop warmup=0.5 averaging=false",
    ],
)
def test_resume_is_bitwise_identical_for_each_trainer_option(options, monkeypatch, tmp_path):
    monkeypatch.setattr(
        "sentlab.model_checks.check_context.SHORT_TRAINING_OVERRIDES",
        {"epochs": 2, "batch_size": 24},
    )
    overrides = [f"trainer.{option}" for option in options.split()]
    context = CheckContext(
        [*register_test_model(MixedGradientModel, monkeypatch), *overrides], tmp_path
    )
    assert run_check("it resumes", context).status == "ok"


@pytest.fixture
def run(tmp_path, monkeypatch):
    data = write_file(tmp_path / "a.csv", format_csv(make_reviews(141)))

    def run(model, *overrides):
        base_overrides = (
            *register_test_model(model, monkeypatch),
            "data=file",
            f"data.path={data}",
            "trainer.epochs=2",
        )
        train_run(tmp_path / "run", *base_overrides, *overrides)
        return sentlab.load(tmp_path / "run")

    return run


def test_losses_lr_grad_norm_and_parameter_count_are_reported(run, caplog, monkeypatch):
    monkeypatch.setattr(sentlab.training.validation.log.parent, "propagate", True)
    caplog.set_level("INFO", "sentlab")
    trained = run(LazyBatchNormModel)
    vocabulary_size = len(trained.pipeline.get_known_words()) + 1
    parameter_count = (
        vocabulary_size * EMBEDDING_DIM
        + (EMBEDDING_DIM + 1) * (3 + EMBEDDING_DIM + 1)
        + 2 * EMBEDDING_DIM
    )
    assert trained.metrics["parameters"] == parameter_count
    assert f"Parameters: {parameter_count:,}" in caplog.text
    last_epoch = trained.metrics["history"][-1]
    assert last_epoch["loss"] == pytest.approx(last_epoch["main_loss"] + last_epoch["penalty_loss"])
    tags = EventAccumulator(str(trained.folder)).Reload().Tags()["scalars"]
    for name in ("main_loss", "penalty_loss", "lr", "grad_norm"):
        assert last_epoch[name] > 0 and f" {name} " in caplog.text
        assert {f"train/{name}", f"train/batch_{name}"} <= set(tags)


def test_ensemble_parameter_count_is_sum_of_members(tmp_path):
    folds = "protocol=kfold", "protocol.folds=2"
    member_parameter_count = train_run(tmp_path / "one", "model=naive_bayes", *folds)["parameters"]
    assert member_parameter_count == sum(
        array.size
        for array in sentlab.load(tmp_path / "one").pipeline.model.save_weights().values()
    )
    members = "model.members=[naive_bayes,naive_bayes]"
    assert (
        train_run(tmp_path / "two", "model=ensemble", members, *folds)["parameters"]
        == 2 * member_parameter_count
    )


def test_max_steps_stops_training_mid_epoch(run):
    overrides = "trainer.max_steps=13", "trainer.batch_size=10", "trainer.epochs=9"
    trained = run(StatefulModel, *overrides, "protocol.validation=0", "trainer.calibrate=false")
    assert trained.pipeline.model.steps == 13
    assert len(trained.metrics["history"]) == 2


def test_batch_norm_avoids_singleton_batches_and_fits_averaged_weights(run, tmp_path):
    rows = make_reviews(75)
    files = (
        write_file(tmp_path / "b.csv", format_csv(rows)),
        write_file(tmp_path / "c.csv", format_csv(make_reviews(9, 1))),
    )
    overrides = f"data.path={files[0]}", f"data.test_path={files[1]}", "protocol.validation=0"
    pipeline = run(
        LazyBatchNormModel, *overrides, "trainer.batch_size=2", "trainer.calibrate=false"
    ).pipeline
    linear, norm, _ = pipeline.model.head
    inputs = linear(pipeline.model.pool(pipeline.featurizer.transform([text for text, _ in rows])))
    torch.testing.assert_close(norm.running_mean, inputs.mean(0).detach(), atol=0.02, rtol=0.02)


def test_plateau_scheduler_receives_epoch_loss(run):
    class PlateauModel(MinimalModel):
        def configure_optimizers(self, schedule, steps):
            optimizer = torch.optim.SGD(self.parameters(), 0.1)
            scheduler_options = {"factor": 0.5, "patience": 0, "threshold": 0.9}
            return optimizer, lr_scheduler.ReduceLROnPlateau(optimizer, **scheduler_options)

    history = run(PlateauModel, "trainer.epochs=4").metrics["history"]
    assert [epoch["lr"] for epoch in history] == [0.1, 0.1, 0.05, 0.025]


def test_unused_parameters_and_padding_row_are_unchanged(run):
    class UnusedParameterModel(MinimalModel):
        def build(self, inputs, classes):
            self.unused = nn.Parameter(torch.ones(2))
            self.never_run = nn.LazyLinear(2)

    model = run(
        UnusedParameterModel, "trainer.optimizer=adamw", "trainer.weight_decay=0.5"
    ).pipeline.model
    assert model.unused.tolist() == [1, 1]
    assert not model.embedding.weight[0].any()


def test_caller_rng_state_is_unchanged(run):
    states = random.getstate(), np.random.get_state()[1].tolist()
    run(StatefulModel)
    assert states == (random.getstate(), np.random.get_state()[1].tolist())


def test_padded_prediction_limits_batch_size_and_preserves_order(run):
    trained, token_counts = run(MinimalModel), []
    texts = ["superb lovely"] * 900 + ["awful " * 5000] + ["plain okay " * 20] * 300
    trained.pipeline.model.embedding.register_forward_pre_hook(
        lambda _, ids: token_counts.append(ids[0].numel())
    )
    probabilities = trained.probabilities(texts)
    assert max(token_counts) <= MAX_PADDED_TOKENS
    for row in (0, 900, 901):
        np.testing.assert_allclose(
            probabilities[row], trained.probabilities([texts[row]])[0], atol=1e-5
        )


def test_subclass_with_added_layers_uses_all_threads(run):
    thread_counts = set()

    class DeeperCNN(SimplifiedCNN):
        def __init__(self, settings, inputs, classes):
            super().__init__(settings, inputs, classes)
            self.output = nn.Sequential(nn.Linear(settings.filters, 8), nn.Linear(8, classes))
            self.output.register_forward_hook(lambda *_: thread_counts.add(torch.get_num_threads()))

    run(DeeperCNN, "threads=2", "vectors.source=random", "trainer.lr=1e-3")
    assert 2 in thread_counts


def test_subclass_inherits_class_attributes_but_not_a_stale_explanation(run):
    class NegatedCNN(SimplifiedCNN):
        def forward(self, batch):
            return -super().forward(batch)

    assert NegatedCNN.pads is SimplifiedCNN.pads
    explanation = run(NegatedCNN, "vectors.source=random", "trainer.lr=1e-3").explain(
        "superb karen"
    )
    assert explanation["method"] != "exact"


class ParameterlessModel(Model):
    Settings = MinimalModel.Settings
    takes = MinimalModel.takes

    def forward(self, batch):
        return torch.zeros(len(batch), self.n_classes)


def test_model_without_parameters_is_rejected(run):
    with pytest.raises(SentlabError, match="model=plain has no trainable parameters"):
        run(ParameterlessModel)


def test_model_without_parameters_predicts_with_custom_stages(run):
    class UniformModel(ParameterlessModel):
        def stages(self, task):
            yield Solve(iter(["uniform"]), task)

    np.testing.assert_allclose(run(UniformModel).probabilities(["superb"]), 1 / 3, atol=1e-6)


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda self, batch: self.output(self.pool(batch))[:, :1], r"\(texts, classes\).*, 1\)"),
        (lambda self, batch: (self.output(self.pool(batch)), 0), "returned a tuple"),
        (lambda self, batch: self.output(self.pool(batch)).detach(), "depends on no parameter"),
        (lambda self, batch: self.output(self.pool(batch) / 0), "nan before any training"),
    ],
)
def test_invalid_forward_is_reported(forward, message, run):
    with pytest.raises(SentlabError, match=message):
        run(type("Wrong", (MinimalModel,), {"forward": forward}))


def test_invalid_model_class_is_rejected_at_registration():
    with pytest.raises(SentlabError, match="add the line takes"):
        MODELS.register("mine")(type("Mine", (Model,), {}))
    with pytest.raises(SentlabError, match="must be a subclass"):
        MODELS.register("mine")(nn.Linear)
