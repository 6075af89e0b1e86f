"""A user override that no component reads is rejected."""

import re
import shlex

import pytest
from helpers import list_config_options, read_predictions, train_run

import sentlab
from sentlab.cli import main
from sentlab.config.composing import compose_config
from sentlab.config.unused_options import find_unused_options
from sentlab.errors import SentlabError
from sentlab.runs.store.reading import find_runs


@pytest.mark.parametrize(
    ("context", "option"),
    [
        ("model=svm", "trainer.lr=5"),
        ("model=spectral", "trainer.epochs=5"),
        ("model=svm", "kernels=false"),
        ("model=lstm", "trainer.momentum=0.9"),
        ("trainer.optimizer=sgd", "trainer.adam_beta1=0.5"),
        ("model=bpnn", "trainer.decay_warmup=0.5"),
        ("model=svm", "heuristics.small_set_lr_scale=0.5"),
        ("model=lstm", "heuristics.stacking_texts=5"),
        ("model=svm", "search=auto"),
        ("model=svm", "hydra.run.dir=run"),
        ("trainer.patience=null", "trainer.patience_steps=5"),
        ("model=svm", "vectors.path=glove.txt"),
        ("model=mlp", "vectors.window=3"),
        ("vectors.path=glove.txt", "vectors.epochs=3"),
        ("vectors.source=random", "model.vectors.window=3"),
        ("model=transformer", "tokenizer.lowercase=false"),
        ("model=logreg featurizer=sentence", "tokenizer.stem=true"),
        ("model=char_cnn", "tokenizer.stem=true"),
        ("model=svm", "featurizer.keep=0.5"),
        ("model=svm", "featurizer.ending_weight=2"),
        ("model=mlp", "featurizer.window=2"),
        ("model=svm", "distillation.copies=2"),
        ("model=svm", "drop_seen_tests=true"),
        ("model=svm", "self_training.share=0.5"),
        ("teacher=run", "self_training.rounds=1"),
        ("model=svm", "protocol.rest_unlabeled=true"),
        ("data.test_path=test.csv", "protocol.test=0.5"),
        ("model=ensemble model.members=[svm,nbsvm]", "trainer.lr=5"),
        ("model=ensemble \"model.members=['lstm trainer.lr=1']\"", "trainer.lr=5"),
    ],
)
def test_unused_option_is_rejected(context, option):
    overrides = [*shlex.split(context), option]
    with pytest.raises(SentlabError, match=f"^{re.escape(option)} has no effect, because"):
        compose_config(overrides, user_overrides=overrides)


@pytest.mark.parametrize(
    "arguments",
    [
        "model=svm trainer.monitor=loss trainer.class_weights=balanced trainer.calibrate=false",
        "model=svm featurizer=word2vec vectors.window=3 tokenizer.stem=true",
        "model=svm featurizer.select=chi featurizer.keep=0.5",
        "model=svm model.c=${trainer.lr} trainer.lr=5",
        "model=mlp vectors.seed=3 trainer.optimizer=sgd trainer.momentum=0.9 kernels=false",
        "model=char_cnn tokenizer.lowercase=false",
        "model=svm trainer.max_class_weight=5 heuristics.large_from=9 heuristics.subwords_from=0.5",
        "teacher=run distillation.copies=2 drop_seen_tests=true self_training.rounds=0",
        "self_training.rounds=1 self_training.share=0.5",
        "model=ensemble trainer.lr=0.1 vectors.window=3 tokenizer.stem=true",
    ],
)
def test_used_option_is_accepted(arguments):
    overrides = arguments.split()
    assert compose_config(overrides, user_overrides=overrides) == compose_config(overrides)


@pytest.mark.parametrize("experiment", list_config_options("experiment"))
def test_experiment_members_have_no_unused_options(experiment):
    compose_config([f"experiment={experiment}"], user_overrides=["model.members=[]"])


@pytest.mark.parametrize(
    "override", ["trainer={lr:5}", "model.members=['svm trainer.lr=5']"], ids=["section", "member"]
)
def test_nested_options_are_checked(override):
    overrides = ["model=ensemble", "model.members=[svm]", override]
    with pytest.raises(SentlabError, match=r"^trainer\.lr=5 .*has no effect"):
        compose_config(overrides, user_overrides=overrides)


def test_rejected_options_would_change_no_prediction(tmp_path):
    overrides = ["trainer.lr=5", "trainer.epochs=1", "trainer.label_smoothing=0.5", "kernels=false"]
    overrides += ["vectors.window=1", "featurizer.keep=0.1", "featurizer.ending_weight=9"]
    assert (
        list(find_unused_options(overrides, compose_config(["model=svm", *overrides]))) == overrides
    )
    train_run(tmp_path / "with", "model=svm", *overrides)
    train_run(tmp_path / "without", "model=svm")
    assert read_predictions(tmp_path / "with") == read_predictions(tmp_path / "without")


@pytest.mark.parametrize("arguments", ["model=svm", "-m model=svm,nbsvm", "search=auto model=svm"])
def test_train_command_rejects_option_unused_by_all_jobs(arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=r"trainer\.lr=5 has no effect"):
        main(["train", *arguments.split(), "trainer.lr=5"])
    assert not list(tmp_path.glob("outputs/*"))


@pytest.mark.parametrize(
    "arguments",
    [
        "train model=svm hydra/launcher=joblib",
        "train model=svm hydra.sweep.dir=sweep",
        "check model=svm trainer.lr=5",
        "audit data=demo model=svm trainer.lr=5",
        "evaluate run test.csv trainer.lr=5",
    ],
)
def test_each_command_rejects_unused_options(arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    overrides = arguments.split()
    with pytest.raises(SystemExit, match=f"{re.escape(overrides[-1])} has no effect"):
        main(overrides)


def test_python_api_rejects_unused_option(tmp_path):
    expected = r"trainer\.lr=5 has no effect"
    with pytest.raises(SentlabError, match=expected):
        sentlab.train("model=svm", "trainer.lr=5", folder=tmp_path)
    with pytest.raises(SentlabError, match=expected):
        sentlab.train(config={"model": "svm", "trainer": {"lr": 5}}, folder=tmp_path)
    with pytest.raises(ValueError, match=expected):
        sentlab.Classifier("svm", trainer__lr=5).fit(["good", "bad"], [1, 0])


def test_sweep_applies_option_only_to_jobs_that_use_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sweep = "model=naive_bayes", "featurizer.select=null,chi", "featurizer.keep=0.5"
    main(["train", "-m", *sweep, "threads=1"])
    actual = {
        run.config["featurizer"]["select"]: (run.config["featurizer"]["keep"], run.overrides)
        for run in find_runs([tmp_path])[0]
    }
    assert actual["chi"][0] == 0.5
    assert actual[None] == (0.3, ["model=naive_bayes", "featurizer.select=null", "threads=1"])
