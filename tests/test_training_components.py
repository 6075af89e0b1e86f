"""Losses, optimizers, schedulers and callbacks, by name and by `_target_`, and their errors."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import format_csv, make_reviews, train_run, write_file
from plain_models import MinimalModel, register_test_model
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from torch.nn import functional as F

import sentlab
from sentlab.models.losses import FocalLoss
from sentlab.training import CALLBACKS, METHODS, Callback, TrainingStep

PLUGIN = """
import torch
from torch.nn import functional as F

from sentlab.training import LOSSES, OPTIMIZERS, SCHEDULERS


@LOSSES.register("scaled")
def compute_scaled(logits, labels, scale=1.0):
    return scale * F.cross_entropy(logits, labels, reduction="none")


@LOSSES.register("batch_mean")
class BatchMean(torch.nn.Module):
    def forward(self, logits, labels):
        return F.cross_entropy(logits, labels)


@OPTIMIZERS.register("plain_sgd")
class PlainSGD(torch.optim.SGD):
    pass


@SCHEDULERS.register("halving")
def make_halving(optimizer, period):
    return torch.optim.lr_scheduler.StepLR(optimizer, period, 0.5)
"""


@pytest.fixture(scope="module")
def plugin_file(tmp_path_factory):
    return write_file(tmp_path_factory.mktemp("plugin") / "training_parts.py", PLUGIN)


@pytest.fixture
def run(tmp_path, plugin_file):
    """Return a function that trains the BPNN briefly, and returns its metrics."""
    sentlab.use_plugin(plugin_file)
    data = [
        "data=file",
        f"data.path={write_file(tmp_path / 'a.csv', format_csv(make_reviews(120)))}",
    ]

    def train_short_run(*options):
        shutil.rmtree(tmp_path / "run", ignore_errors=True)
        defaults = ["model=bpnn", "trainer.epochs=3", "trainer.batch_size=32"]
        return train_run(tmp_path / "run", *data, *defaults, *options)

    yield train_short_run
    sentlab.plugins.requested_plugins.remove(str(plugin_file))


def get_curve(metrics, name="loss"):
    return [record[name] for record in metrics["history"]]


def read_tags(directory):
    events = EventAccumulator(str(directory))
    events.Reload()
    return set(events.Tags()["tensors"])


@pytest.mark.parametrize("gamma", [0, 0.5, 2])
def test_focal_loss_matches_formula(gamma):
    logits = torch.tensor([[0.3, -1.0, 2.0], [50.0, 0.0, 0.0]], requires_grad=True)
    labels = torch.tensor([1, 0])
    actual = FocalLoss(gamma)(logits, F.one_hot(labels, 3)).sum(1)
    entropies = F.cross_entropy(logits, labels, reduction="none")
    torch.testing.assert_close(actual, (1 - (-entropies).exp()) ** gamma * entropies)
    assert torch.autograd.grad(actual.sum(), logits)[0].isfinite().all()


@pytest.mark.parametrize(
    ("loss", "options"),
    [
        ("scaled", "trainer.label_smoothing=0.2 trainer.class_weights={bad:1,fine:3,good:1}"),
        ("batch_mean", "trainer.label_smoothing=0.2"),
        ("{_target_:training_parts.compute_scaled}", ""),
        ("{_target_:torch.nn.CrossEntropyLoss}", "trainer.label_smoothing=0.2"),
        ("{_target_:torch.nn.NLLLoss,weight:[1,1,1]}", ""),
        ("{_target_:torch.nn.KLDivLoss}", ""),
        ("{name:focal,gamma:0}", ""),
    ],
)
def test_equivalent_losses_match_cross_entropy_curve(loss, options, run):
    expected = get_curve(run(*options.split()))
    np.testing.assert_allclose(
        get_curve(run(f"trainer.loss={loss}", *options.split())), expected, 1e-4
    )


@pytest.mark.parametrize(
    ("optimizer", "built_in"),
    [
        (
            "plain_sgd trainer.momentum=0.9 trainer.decay=cosine",
            "sgd trainer.momentum=0.9 trainer.scheduler=cosine",
        ),
        (
            "{_target_:torch.optim.AdamW} trainer.weight_decay=0.1",
            "adamw trainer.weight_decay=0.1 trainer.sparse_adam=false",
        ),
        ("{_target_:torch.optim.SparseAdam}", "adam"),
    ],
)
def test_pytorch_optimizers_match_built_in_optimizers(optimizer, built_in, run):
    model = "model=simplified_cnn", "vectors.source=random", "kernels=false"  # with two rates
    expected = run(*model, *f"trainer.optimizer={built_in}".split())
    actual = run(*model, *f"trainer.optimizer={optimizer}".split())
    np.testing.assert_allclose(get_curve(actual), get_curve(expected), 2e-3)
    np.testing.assert_allclose(get_curve(actual, "lr"), get_curve(expected, "lr"))


@pytest.mark.parametrize("optimizer", ["adam", "plain_sgd"])
def test_scheduler_steps_after_each_batch(optimizer, run):
    metrics = run(f"trainer.optimizer={optimizer}", "trainer.scheduler={name:halving,period:3}")
    np.testing.assert_allclose(get_curve(metrics, "lr"), [0.01, 0.005, 0.0025])


def test_logged_values_are_excluded_from_loss(run, monkeypatch):
    class LoggingModel(MinimalModel):
        def compute_losses(self, batch, labels, criterion):
            losses = super().compute_losses(batch, labels, criterion)
            return {"texts": torch.tensor(1e6), **losses, "constant": 2.5}

    expected = run(*register_test_model(MinimalModel, monkeypatch))
    actual = run(*register_test_model(LoggingModel, monkeypatch))
    assert get_curve(actual) == get_curve(expected)
    assert get_curve(actual, "constant") == [2.5] * 3


def test_callback_receives_events_logs_scalars_and_stops_training(run, tmp_path, monkeypatch):
    events = []

    class Recorder(Callback):
        def on_fit_start(self, state):
            events.append(("start", state.total_steps))

        def on_train_batch_end(self, state):
            events.append((state.epoch, state.step))
            state.log("bias_gradient", state.model.biases[0].grad.norm())
            if state.step == 4:
                state.stop()

        def on_validation_end(self, state):
            events.append(("validated", state.scores["accuracy"]))

        def on_fit_end(self, state):
            (state.output_directory / "done.txt").write_text(state.stage)

    monkeypatch.setitem(CALLBACKS._classes, "recorder", Recorder)
    metrics = run("trainer.callbacks=[recorder,histograms]")
    first, second = (
        ("validated", scores["accuracy"]) for scores in get_curve(metrics, "validation")
    )
    assert events == [("start", 9), (1, 1), (1, 2), (1, 3), first, (2, 4), second]
    assert (tmp_path / "run" / "done.txt").read_text() == "train"
    expected = {"train/bias_gradient", "train/weights/weights.0", "train/gradients/weights.0"}
    assert expected | {"train/batch_loss", "validation/accuracy"} <= read_tags(tmp_path / "run")


def test_read_only_callbacks_do_not_affect_training(run):
    assert get_curve(run("trainer.callbacks=histograms")) == get_curve(run())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("trainer.loss=focl", "There is no loss 'focl'. Known: .*focal.*--plugin"),
        ("trainer.loss={name:scaled,scal:2}", r"parts.py, line 8\).*no parameter scal\. Did you"),
        ("trainer.loss={gamma:2}", "needs the key name or _target_"),
        ("trainer.loss=batch_mean trainer.class_weights=balanced", "line 13.*one for each text"),
        ("trainer.scheduler=halving", r"parts.py, line 24\).*'period'"),
        ("trainer.optimizer={_target_:torch.optim.Nadam}", "Nadam does not exist"),
        ("trainer.optimizer={_target_:torch.nn.Linear}", "subclass of torch.optim.Optimizer"),
        ("trainer.optimizer={_target_:torch.optim.NAdam,lr:1}", "trainer.lr"),
        ("trainer.optimizer={_target_:torch.optim.NAdam} trainer.momentum=0.5", "momentum=0"),
        ("trainer.loss={_target_:os.getcwd}", "must name .* a plugin defines"),
        ("trainer.loss={_target_:training_parts.torch.load}", "must name .* a plugin defines"),
        ("trainer.method={_target_:training_parts.BatchMean}", "subclass of .*TrainingStep"),
    ],
)
def test_invalid_component_is_reported(options, message, run):
    with pytest.raises(sentlab.SentlabError, match=message):
        run(*options.split())


@pytest.mark.parametrize(
    "options",
    [
        "trainer.focal_gamma=1",
        "trainer.vat_epsilon=1 trainer.method=fgm",
        "trainer.decay=cosine trainer.scheduler=linear",
        "trainer.method=fgm model=svm",
    ],
)
def test_option_of_unused_component_is_rejected(options, tmp_path):
    with pytest.raises(sentlab.SentlabError, match=f"{options.split()[0]} has no effect"):
        sentlab.train(*options.split(), folder=tmp_path)


def test_invalid_hook_is_reported_with_line_number():
    with pytest.raises(sentlab.SentlabError, match=r"line \d+\) would never .* on_train_epoch_end"):

        class MisspelledHookCallback(Callback):
            def on_epoch_end(self, state): ...

    with pytest.raises(sentlab.SentlabError, match=r"components.py, line \d+.*'module'"):

        class ExtraParameter(Callback):
            def on_fit_start(self, trainer, module): ...


def test_training_step_without_backward_raises_error(run, monkeypatch):
    class StepWithoutBackward(TrainingStep):
        def training_step(self, batch, labels):
            return self.compute_losses(batch, labels)

    monkeypatch.setitem(METHODS._classes, "forgetful", StepWithoutBackward)
    with pytest.raises(sentlab.SentlabError, match=r"no gradient\. Call self\.backward"):
        run("trainer.method=forgetful")


def test_check_detects_unsaved_callback_state(monkeypatch):
    class StatefulCallback(Callback):
        count = 0

        def on_train_batch_end(self, state):
            self.count += 1
            state.model.biases[0].data *= 1 - 0.01 / self.count

    monkeypatch.setitem(CALLBACKS._classes, "shrinker", StatefulCallback)
    with pytest.raises(sentlab.SentlabError, match=r"(?s)FAILED +it resumes.*state_dict"):
        sentlab.check("model=bpnn", "trainer.callbacks=[shrinker]")


def test_model_loads_without_training_plugin(run, tmp_path):
    assert run("trainer.loss=scaled")["identity"]["plugins"]
    code = "import sentlab, sys; print(sentlab.load(sys.argv[1]).predict(['superb'])[0]['label'])"
    output = subprocess.check_output([sys.executable, "-c", code, tmp_path / "run"], text=True)
    assert output.strip() in ("bad", "fine", "good")
