"""Training methods match PyTorch reference gradients, and support accumulation and resuming."""

import numpy as np
import pytest
import torch
from helpers import (
    ROOT,
    format_csv,
    make_encoder_overrides,
    make_random_sequences,
    make_reviews,
    train_run,
    write_file,
)
from plain_models import MinimalModel, register_test_model
from test_fault_tolerance import train_until_interrupt
from torch import nn
from torch.nn import functional as F

import sentlab
from sentlab.nn import convolution, devices
from sentlab.training import METHODS, TrainingStep
from sentlab.training.step_runner import StepRunner

ONE_STEP_OVERRIDES = ["trainer.max_steps=1", "trainer.batch_size=12", "trainer.label_smoothing=0"]
ONE_STEP_OVERRIDES += [
    "trainer.optimizer=sgd",
    "trainer.averaging=false",
    "featurizer.subwords=false",
]
UNLABELED_TEXTS = [text for text, _ in make_reviews(40, seed=9)]


@pytest.fixture(autouse=True)
def _load_examples():
    for name in ("sam", "augmentation", "weight_averaging"):
        sentlab.use_plugin(ROOT / "examples" / f"{name}.py")
    yield
    sentlab.plugins.requested_plugins[:] = [
        name for name in sentlab.plugins.requested_plugins if "examples" not in name
    ]


@pytest.fixture
def data(tmp_path):
    labeled = write_file(tmp_path / "a.csv", format_csv(make_reviews(120)))
    unlabeled = write_file(tmp_path / "u.txt", "\n".join(UNLABELED_TEXTS))
    return ["data=file", f"data.path={labeled}", f"data.unlabeled_path={unlabeled}"]


class ReferenceModel(nn.Module):
    """The simplified CNN in plain PyTorch and float64, one text at a time."""

    def __init__(self, model):
        super().__init__()
        self.weights = nn.ParameterList(
            parameter.detach().double() for parameter in model.parameters()
        )

    def embed(self, batch):
        return self.weights[0][batch.ids.long()].split(batch.sizes().tolist())

    def forward(self, texts):
        _, filters, bias, weight, output_bias = self.weights
        pooled = [F.conv1d(text.T, filters.mT, bias, padding=2).amax(1) for text in texts]
        return F.linear(torch.stack(pooled).relu(), weight, output_bias)


def add_scaled_perturbation(texts, directions, epsilon):
    norm = epsilon * torch.cat(texts).detach().norm(dim=1).mean()
    return [
        text + norm * direction / direction.norm()
        for text, direction in zip(texts, directions, strict=True)
    ]


def compute_fgm_loss(reference_model, batch, labels, *_):
    texts = reference_model.embed(batch)
    loss = F.cross_entropy(reference_model(texts), labels)
    directions = torch.autograd.grad(loss, texts, retain_graph=True)
    return loss + F.cross_entropy(
        reference_model(add_scaled_perturbation(texts, directions, 0.5)), labels
    )


def compute_vat_loss(reference_model, batch, labels, unlabeled, noises):
    loss = F.cross_entropy(reference_model(reference_model.embed(batch)), labels)
    for inputs, noise in zip((batch, unlabeled), noises, strict=True):
        texts = reference_model.embed(inputs)
        clean_probabilities = reference_model(texts).softmax(1).detach()

        def compute_divergence(perturbed, clean_probabilities=clean_probabilities):
            return F.kl_div(
                reference_model(perturbed).log_softmax(1),
                clean_probabilities,
                reduction="batchmean",
            )

        perturbed_texts = add_scaled_perturbation(
            texts, noise.double().split(inputs.sizes().tolist()), 0.05
        )
        directions = torch.autograd.grad(compute_divergence(perturbed_texts), perturbed_texts)
        loss = loss + compute_divergence(add_scaled_perturbation(texts, directions, 0.5)) / 2
    return loss


def compute_sam_loss(reference_model, batch, labels, *_):
    loss = F.cross_entropy(reference_model(reference_model.embed(batch)), labels)
    gradients = torch.autograd.grad(loss, list(reference_model.weights))
    norm = torch.cat([gradient.flatten() for gradient in gradients]).norm()
    for weight, gradient in zip(reference_model.weights, gradients, strict=True):
        weight.data += 0.05 * gradient / norm
    return F.cross_entropy(reference_model(reference_model.embed(batch)), labels)


def compute_standard_loss(reference_model, batch, labels, *_):
    return F.cross_entropy(reference_model(reference_model.embed(batch)), labels)


@pytest.mark.parametrize(
    ("options", "compute_loss"),
    [
        ("trainer.method=standard", compute_standard_loss),
        ("trainer.method=fgm trainer.fgm_epsilon=0.5", compute_fgm_loss),
        ("trainer.method=vat trainer.vat_epsilon=0.5", compute_vat_loss),
        ("trainer.method=sam", compute_sam_loss),
    ],
)
def test_method_gradients_match_pytorch_reference(
    options, compute_loss, data, tmp_path, monkeypatch
):
    monkeypatch.setattr(convolution, "HAS_INT16", False)
    original_step, original_draw, original_normal = (
        StepRunner.step,
        StepRunner._draw_unlabeled_batch,
        torch.Tensor.normal_,
    )
    unlabeled, noises, comparisons = [None], [], []

    def record_batch(runner):
        unlabeled.append(original_draw(runner))
        return unlabeled[-1]

    def record_noise(tensor, *arguments, **options):
        noises.append(original_normal(tensor, *arguments, **options))
        return tensor

    def compare_step(runner, micro_batches, measures_norm):
        reference_model = ReferenceModel(runner.model)
        noises.clear()
        outputs = original_step(runner, micro_batches, measures_norm)
        ((batch, labels, _),) = micro_batches
        compute_loss(reference_model, batch, labels.long(), unlabeled[-1], noises).backward()
        for actual, expected in zip(
            runner.model.parameters(), reference_model.weights, strict=True
        ):
            comparisons.append((actual.grad.to_dense().double(), expected.grad))
        return outputs

    monkeypatch.setattr(StepRunner, "step", compare_step)
    monkeypatch.setattr(StepRunner, "_draw_unlabeled_batch", record_batch)
    monkeypatch.setattr(torch.Tensor, "normal_", record_noise)
    train_run(tmp_path / "run", *data, *ONE_STEP_OVERRIDES, "model.filters=16", *options.split())
    assert len(comparisons) == 5
    for actual, expected in comparisons:
        torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-3)


def load_weights(run):
    return sentlab.load(run).pipeline.model.save_weights()


@pytest.mark.parametrize("method", ["standard", "sam"])
def test_accumulation_averages_the_gradients_of_its_batches(method, data, tmp_path, monkeypatch):
    original_step, comparisons = StepRunner.step, []

    def compare_step(runner, micro_batches, measures_norm):
        expected = [torch.zeros_like(weight) for weight in runner.weights]
        for batch, labels, _ in micro_batches:
            runner.zero_grad()
            runner.method.training_step(batch, labels)
            for total, weight in zip(expected, runner.weights, strict=True):
                total += weight.grad.to_dense() * len(batch)
        text_count = sum(len(batch) for batch, _, _ in micro_batches)
        outputs = original_step(runner, micro_batches, measures_norm)
        comparisons.append([len(batch) for batch, _, _ in micro_batches])
        for total, weight in zip(expected, runner.weights, strict=True):
            torch.testing.assert_close(weight.grad.to_dense(), total / text_count)
        return outputs

    monkeypatch.setattr(StepRunner, "step", compare_step)
    options = f"trainer.method={method}", "trainer.accumulate_grad_batches=3"
    train_run(tmp_path / "run", *data, *ONE_STEP_OVERRIDES, *options)
    (sizes,) = comparisons
    assert len(sizes) == 3
    assert max(sizes) <= 12


def test_accumulation_matches_larger_batch(data, tmp_path):
    common_overrides = *data, "model=bpnn", "trainer.epochs=3"
    train_run(tmp_path / "large", *common_overrides, "trainer.batch_size=32")
    train_run(
        tmp_path / "split",
        *common_overrides,
        "trainer.batch_size=8",
        "trainer.accumulate_grad_batches=4",
    )
    actual, expected = load_weights(tmp_path / "split"), load_weights(tmp_path / "large")
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], atol=1e-4)


@pytest.mark.parametrize("method", ["fgm", "vat"])
@pytest.mark.parametrize(
    "model_spec",
    [
        "lstm featurizer.subwords=true model.word_dropout=0.1",
        "text_cnn model.freeze_vectors=true",
        "transformer",
        "plain",
        "simplified_cnn accelerator",
    ],
)
def test_adversarial_method_supports_models_with_embeddings(
    model_spec, method, data, tmp_path, monkeypatch
):
    options = f"model={model_spec}".split() + make_encoder_overrides(model_spec, tmp_path)[:2]
    if model_spec == "plain":
        options = register_test_model(MinimalModel, monkeypatch)
    elif options[-1] == "accelerator":
        monkeypatch.setattr(devices, "is_accelerator", lambda device: True)
        options[-1] = "kernels=false"
    options += [f"trainer.method={method}", "trainer.epochs=2", "trainer.batch_size=32"]
    last_epoch = train_run(tmp_path / "run", *data, *options)["history"][-1]
    if method == "fgm":
        assert last_epoch["adversarial_loss"] > last_epoch["main_loss"]
    else:
        assert last_epoch["virtual_adversarial_loss"] > 0


def test_adversarial_method_rejects_model_without_embeddings(data, tmp_path):
    with pytest.raises(sentlab.SentlabError, match=r"model=bpnn has no.*trainer.method=standard"):
        train_run(tmp_path / "run", *data, "model=bpnn", "trainer.method=fgm")


def test_unlabeled_batches_exclude_validation_and_test_texts(tmp_path, monkeypatch):
    rows, sampled_texts = make_reviews(120), set()

    class Recorder(TrainingStep):
        def training_step(self, batch, labels):
            sampled_texts.update(self.next_unlabeled_batch().texts)
            return super().training_step(batch, labels)

    monkeypatch.setitem(METHODS._classes, "recorder", Recorder)
    splits = {"path": rows[:60], "validation_path": rows[60:90], "test_path": rows[90:]}
    options = [
        f"data.{option}={write_file(tmp_path / f'{option}.csv', format_csv(split_rows))}"
        for option, split_rows in splits.items()
    ]
    unlabeled = write_file(
        tmp_path / "u.txt", "\n".join([*UNLABELED_TEXTS, *(text for text, _ in rows[60:])])
    )
    options += ["data=file", f"data.unlabeled_path={unlabeled}", "trainer.method=recorder"]
    train_run(
        tmp_path / "run",
        "model=transformer",
        *make_encoder_overrides("transformer", tmp_path),
        *options,
    )
    assert len(sampled_texts) > 30
    assert sampled_texts <= set(UNLABELED_TEXTS)


def test_word_swap_permutes_tokens_within_each_text(monkeypatch):
    monkeypatch.setattr(TrainingStep, "training_step", lambda _, batch, labels: batch)
    batch = make_random_sequences(0, 30, 1000)
    swapped = METHODS["word_swap"](probability=0.5).training_step(batch, None)
    assert not swapped.ids.equal(batch.ids)
    sizes = batch.sizes().tolist()
    for actual, expected in zip(swapped.ids.split(sizes), batch.ids.split(sizes), strict=True):
        assert sorted(actual) == sorted(expected)


@pytest.mark.parametrize(
    "options",
    [
        "trainer.method=vat trainer.callbacks=[ema] trainer.accumulate_grad_batches=2",
        "trainer.method=sam trainer.optimizer={_target_:torch.optim.NAdam} trainer.decay=cosine",
        "trainer.method=word_swap trainer.loss=focal "
        "trainer.scheduler={_target_:torch.optim.lr_scheduler.OneCycleLR}",
    ],
)
def test_resume_with_custom_components_is_bit_identical(options, data, tmp_path, monkeypatch):
    options = [*data, *options.split(), "trainer.epochs=3", "trainer.batch_size=16"]
    train_run(tmp_path / "unbroken", *options)
    for _ in range(2):
        train_until_interrupt(monkeypatch, 1, tmp_path / "resumed", *options)
    assert train_until_interrupt(monkeypatch, None, tmp_path / "resumed", *options) == 1
    actual, expected = load_weights(tmp_path / "resumed"), load_weights(tmp_path / "unbroken")
    for name in expected:
        np.testing.assert_array_equal(actual[name], expected[name])


def test_each_training_example_has_under_40_lines():
    for name in ("sam", "augmentation", "weight_averaging"):
        assert len((ROOT / "examples" / f"{name}.py").read_text().splitlines()) < 40
