"""Distillation (`teacher=RUN`), warm starts (`init=RUN`) and their test-set leakage checks."""

import shlex
import shutil

import numpy as np
import pytest
from helpers import (
    CUE_WORDS,
    format_csv,
    make_reviews,
    read_corpus,
    save_tiny_encoder,
    split_corpus,
    train_run,
    write_file,
)
from scipy.optimize import minimize

import sentlab
from sentlab.data.augmentation import append_to_store, augment_texts
from sentlab.errors import SentlabError
from sentlab.features.batches import DenseRows
from sentlab.runs import run as running
from sentlab.runs.store.reading import read_config
from sentlab.serialization.saving import SavedModel
from sentlab.solvers.dual import Convergence, DualSolver

CNN_OVERRIDES = ["model.embedding_dim=8", "model.filters=16", "vectors.source=random"]
FAST_OVERRIDES = ["trainer.lr=0.02", "trainer.epochs=6"]
NO_UPDATE_OVERRIDES = ["trainer.lr=1e-12", "trainer.epochs=1", "trainer.calibrate=false"]
CUE_TEXTS = [cue for cues in CUE_WORDS.values() for cue in cues]
CUE_LABELS = [label for label, cues in CUE_WORDS.items() for _ in cues]


def write_data(directory, rows, name="a.csv"):
    return ["data=file", f"data.path={write_file(directory / name, format_csv(rows))}"]


def rename_labels(rows, label_map):
    return [(text, label_map[label]) for text, label in rows if label in label_map]


def make_single_cue_reviews(count, seed):
    """Return reviews that contain only the first cue word of each class."""
    first_cue_by_word = {cue: cues[0] for cues in CUE_WORDS.values() for cue in cues}
    return [
        (" ".join(first_cue_by_word.get(word, word) for word in text.split()), label)
        for text, label in make_reviews(count, seed)
    ]


def predict_labels(run, texts=CUE_TEXTS):
    return [prediction["label"] for prediction in sentlab.load(run).predict(texts)]


def compute_raw_logits(run, texts=CUE_TEXTS):
    return sentlab.load(run).pipeline.compute_raw_logits(texts)


def train_source_run(factory, *overrides):
    directory = factory.mktemp("earlier")
    train_run(directory / "run", *write_data(directory, make_reviews(300)), *overrides)
    return directory / "run"


@pytest.fixture(scope="module")
def linear(tmp_path_factory):
    return train_source_run(tmp_path_factory, "model=logreg")


@pytest.fixture(scope="module")
def cnn(tmp_path_factory):
    return train_source_run(tmp_path_factory, *CNN_OVERRIDES, *FAST_OVERRIDES)


@pytest.mark.parametrize("logistic", [True, False])
@pytest.mark.parametrize("class_count", [2, 3])
def test_solver_minimizes_soft_label_loss_from_initial_weights(logistic, class_count):
    rng = np.random.default_rng(class_count)
    inputs = rng.normal(0, 0.2, (60, 4)).astype(np.float32)
    soft_labels = rng.dirichlet([4] * class_count, 60)
    initial_weights = rng.normal(0, 0.3, (5, class_count))
    convergence = Convergence(tolerance=1e-9, max_passes=2000)
    rows = DenseRows(inputs).to_sparse()
    solver = DualSolver(
        rows, soft_labels.argmax(1), np.ones((4, class_count)), logistic, convergence
    )
    solver.start_from(initial_weights[:4], initial_weights[4])
    solver.set_soft_labels(soft_labels)
    solver.solve(np.full(60, 0.5), 0)
    actual = np.vstack(solver.solve(np.full(60, 2.0), 0))

    def get_last_class(weights):
        return weights[:, -1] - weights[:, 0] * (class_count == 2)

    def compute_objective(weights):
        scores = inputs @ weights[:4] + weights[4]
        margins = np.stack([scores, -scores])
        terms = np.logaddexp(0, -margins) if logistic else np.maximum(0, 1 - margins) ** 2
        loss = soft_labels[:, -1] @ terms[0] + (1 - soft_labels[:, -1]) @ terms[1]
        return 2 * loss + np.sum((weights - get_last_class(initial_weights)) ** 2) / 2

    np.testing.assert_allclose(
        get_last_class(actual), minimize(compute_objective, np.zeros(5)).x, atol=2e-3
    )


def test_augmentations_are_unique_bounded_and_appended_to_store(tmp_path):
    rows = [*make_reviews(30), ("这家酒店的服务非常好房间也很干净", "good")]
    corpus = read_corpus(write_file(tmp_path / "a.csv", format_csv(rows)))
    texts = corpus.get_texts(corpus.splits["train"])
    augmentations = augment_texts(texts, 6, 10**6)
    assert 100 < len(set(augmentations) - set(texts.read_strings())) == len(augmentations) <= 6 * 31
    assert any(augmented in rows[-1][0] for augmented in augmentations)
    assert 400 < sum(map(len, augment_texts(texts, 6, 500))) <= 500
    assert augment_texts(texts, 6, 0) == []
    stored = append_to_store(corpus.store, augmentations)
    assert (stored + texts).read_strings() == augmentations + texts.read_strings()


@pytest.mark.parametrize(
    "student",
    [
        ["model=svm"],
        ["model=naive_bayes", "protocol.validation=0"],
        [*CNN_OVERRIDES, *FAST_OVERRIDES],
        ["model=ensemble", "model.members=[logreg,nbsvm]", "protocol.validation=0"],
    ],
)
def test_student_learns_words_found_only_in_unlabeled_texts(tmp_path, linear, student):
    teacher = shutil.copytree(linear, tmp_path / "model=logreg,seed=0")
    unlabeled = write_file(tmp_path / "u.txt", "\n".join(text for text, _ in make_reviews(150, 2)))
    overrides = [
        *write_data(tmp_path, make_single_cue_reviews(45, 1)),
        f"data.unlabeled_path={unlabeled}",
        *student,
    ]
    metrics = train_run(
        tmp_path / "run", *overrides, f"teacher={teacher}", "self_training.rounds=1"
    )
    shutil.rmtree(teacher)
    assert predict_labels(tmp_path / "run") == CUE_LABELS
    assert metrics["pretrained"] is False


@pytest.mark.parametrize(
    "student", [["model=logreg", "model.c=100"], [*CNN_OVERRIDES, *FAST_OVERRIDES]]
)
def test_student_matches_teacher_uncertainty(tmp_path, student):
    label_map = {"good": "pos", "bad": "neg"}
    rows = rename_labels(make_reviews(600), label_map)
    underfit_overrides = ["model=logreg", "model.c=0.05", "trainer.calibrate=false"]
    train_run(tmp_path / "teacher", *write_data(tmp_path, rows), *underfit_overrides)
    uncalibrated_overrides = [
        "trainer.calibrate=false",
        "trainer.label_smoothing=0",
        "distillation.label_weight=0",
    ]
    distillation_overrides = [
        f"teacher={tmp_path / 'teacher'}",
        "trainer.monitor=accuracy",
        "protocol.validation=0",
    ]
    train_run(
        tmp_path / "student",
        *write_data(tmp_path, rows),
        *student,
        *uncalibrated_overrides,
        *distillation_overrides,
    )
    texts = [text for text, _ in rename_labels(make_reviews(60, 5), label_map)]
    targets = sentlab.load(tmp_path / "teacher").probabilities(texts)
    assert targets.max() < 0.8
    assert np.abs(sentlab.load(tmp_path / "student").probabilities(texts) - targets).mean() < 0.03


def test_teacher_predicts_once_for_all_seeds(tmp_path, linear, monkeypatch):
    monkeypatch.chdir(linear.parent)
    overrides = [*write_data(tmp_path, make_reviews(60, 3)), "model=svm", "teacher=run"]
    train_run(tmp_path / "first", *overrides)
    assert read_config(tmp_path / "first")["teacher"] == str(linear)
    monkeypatch.setattr(SavedModel, "load", lambda *_: pytest.fail("the teacher was loaded"))
    train_run(tmp_path / "second", *overrides, "seed=1")


def test_teacher_classes_are_matched_by_name_or_label_map(tmp_path, linear):
    overrides = ["model=logreg", f"teacher={linear}"]
    binary_data = write_data(
        tmp_path, rename_labels(make_reviews(90, 1), {"good": "GOOD", "bad": "bad"})
    )
    train_run(tmp_path / "two", *binary_data, *overrides)
    assert predict_labels(tmp_path / "two", ["great", "rude"]) == ["GOOD", "bad"]
    other_overrides = write_data(
        tmp_path, rename_labels(make_reviews(90, 1), {"good": "0", "fine": "0", "bad": "1"})
    )
    with pytest.raises(SentlabError, match="has no class '0', '1'"):
        train_run(tmp_path / "other", *other_overrides, *overrides)
    with pytest.raises(SentlabError, match="no better than guessing"):
        train_run(
            tmp_path / "other",
            *other_overrides,
            *overrides,
            "distillation.labels={good:1,fine:1,bad:0}",
        )
    train_run(
        tmp_path / "other",
        *other_overrides,
        *overrides,
        "distillation.labels={good:0,fine:0,bad:1}",
    )
    assert predict_labels(tmp_path / "other", ["great", "okay", "rude"]) == ["0", "0", "1"]


@pytest.mark.parametrize("option", ["teacher", "init"])
def test_model_trained_on_test_texts_is_rejected(tmp_path, linear, option):
    overrides = [*write_data(tmp_path, make_reviews(300)), "model=logreg", f"{option}={linear}"]
    assert train_run(tmp_path / "same", *overrides)["data"]["test"] == 60
    for other_split in ("protocol.seed=1", "protocol=kfold"):
        with pytest.raises(SentlabError, match=r"has seen \d+ of \d+ test texts"):
            train_run(tmp_path / "other", *overrides, other_split)
    filtered_summary = train_run(
        tmp_path / "other", *overrides, "protocol.seed=1", "drop_seen_tests=true"
    )["data"]
    assert 0 < filtered_summary["test"] < 30
    assert filtered_summary["caveat"].startswith(
        f"{60 - filtered_summary['test']} test texts are left out"
    )


@pytest.mark.parametrize("option", ["teacher", "init"])
def test_only_source_model_training_texts_are_removed_from_validation(tmp_path, linear, option):
    overrides = [*write_data(tmp_path, make_reviews(300)), "model=logreg"]
    run_summary = train_run(tmp_path / "same", *overrides, f"{option}={linear}")["data"]
    assert (run_summary["train"], run_summary["validation"]) == (216, 24)
    # Without its run directory, the model's validation texts count as training texts.
    model = shutil.copytree(linear / "model", tmp_path / "copy")
    copied_summary = train_run(tmp_path / "moved", *overrides, f"{option}={model}")["data"]
    assert (copied_summary["train"], copied_summary["validation"]) == (240, 0)
    subsampled = train_run(tmp_path / "few", *overrides, f"{option}={model}", "protocol.labels=30")[
        "data"
    ]
    assert (subsampled["train"], subsampled["validation"]) == (30, 0)


def test_inner_folds_never_validate_on_inherited_rows(tmp_path, cnn):
    model = shutil.copytree(cnn / "model", tmp_path / "copy")
    overrides = [
        *write_data(tmp_path, make_reviews(300)),
        *CNN_OVERRIDES,
        "trainer.epochs=1",
        f"init={model}",
    ]
    metrics = train_run(tmp_path / "run", *overrides)
    assert metrics["choices"]["rounds"][0]["temperature"] == 1
    assert "none is left to calibrate on" in (tmp_path / "run" / "train.log").read_text()


def test_leakage_is_detected_through_student_and_near_duplicates(tmp_path):
    leaked_row = "the battery died after two days and nobody at the shop would help", "bad"
    train_rows = make_reviews(60, 7)
    test = write_file(
        tmp_path / "t.csv",
        format_csv([(leaked_row[0].replace("two", "six"), "bad"), *make_reviews(9)]),
    )
    common_overrides = ["model=logreg", f"data.test_path={test}", "protocol.validation=0"]
    train_run(
        tmp_path / "teacher", *write_data(tmp_path, [leaked_row, *train_rows]), *common_overrides
    )
    distillation_overrides = [f"teacher={tmp_path / 'teacher'}", *common_overrides]
    metrics = train_run(
        tmp_path / "same", *write_data(tmp_path, [leaked_row, *train_rows]), *distillation_overrides
    )
    assert metrics["data"]["test_near_copies"] == 1
    for extra_overrides in ([], ["protocol.transductive=true"]):
        with pytest.raises(SentlabError, match="has seen 1 of 10"):
            train_run(
                tmp_path / "other",
                *write_data(tmp_path, train_rows),
                *distillation_overrides,
                *extra_overrides,
            )

    train_run(
        tmp_path / "student",
        *write_data(tmp_path, make_reviews(60, 8)),
        "model=svm",
        distillation_overrides[0],
    )
    with pytest.raises(SentlabError, match="has seen 1 of 10"):
        train_run(
            tmp_path / "third",
            *write_data(tmp_path, train_rows),
            *common_overrides,
            f"teacher={tmp_path / 'student'}",
        )


def test_resume_requires_unchanged_teacher(tmp_path, linear, cnn, monkeypatch):
    teacher = shutil.copytree(linear, tmp_path / "teacher")
    overrides = [*write_data(tmp_path, make_reviews(90, 4)), "model=svm", f"teacher={teacher}"]
    baseline = train_run(tmp_path / "whole", *overrides)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(running, "write_json", lambda *_: 1 / 0)
        train_run(tmp_path / "run", *overrides)
    shutil.copytree(cnn / "model", teacher / "model", dirs_exist_ok=True)
    with pytest.raises(SentlabError, match="its teacher"):
        running.execute_run(read_config(tmp_path / "run"), tmp_path / "run", None)
    shutil.copytree(linear / "model", teacher / "model", dirs_exist_ok=True)
    resumed = running.execute_run(read_config(tmp_path / "run"), tmp_path / "run", None)
    assert resumed["test"] == baseline["test"]


def test_remaining_training_texts_can_be_unlabeled(tmp_path):
    corpus = read_corpus(write_file(tmp_path / "a.csv", format_csv(make_reviews(150))))
    (baseline,) = split_corpus(corpus)
    (subsampled,) = split_corpus(corpus, labels=30, rest_unlabeled=True)
    assert len(subsampled.train) == 30
    assert sorted([*subsampled.train, *subsampled.unlabeled]) == sorted(baseline.train)
    assert not len(split_corpus(corpus, labels=30)[0].unlabeled)


def test_encoder_warm_starts_and_marks_students_as_pretrained(tmp_path):
    encoder = ["model=transformer", f"model.encoder={save_tiny_encoder(tmp_path / 'bert')}"]
    rows = write_data(tmp_path, make_reviews(150))
    train_run(tmp_path / "a", *rows, *encoder, "trainer.lr=3e-3", "trainer.epochs=4")
    train_run(tmp_path / "b", *rows, *encoder, *NO_UPDATE_OVERRIDES, f"init={tmp_path / 'a'}")
    np.testing.assert_allclose(
        compute_raw_logits(tmp_path / "b"), compute_raw_logits(tmp_path / "a"), atol=1e-4
    )
    for student, teacher in (("c", "a"), ("d", "c/model")):
        overrides = [*rows, "model=svm", f"teacher={tmp_path / teacher}", "distillation.copies=0"]
        assert train_run(tmp_path / student, *overrides)["pretrained"] is True


def test_warm_start_preserves_logits_with_new_words_and_reordered_classes(tmp_path, cnn):
    rows = [(f"{text} {label}ish", label) for text, label in make_single_cue_reviews(45, 1)]
    overrides = [
        *write_data(tmp_path, rows),
        *CNN_OVERRIDES,
        f"init={cnn}",
        "data.order=[good,bad,fine]",
    ]
    train_run(tmp_path / "still", *overrides, *NO_UPDATE_OVERRIDES)
    texts = [*CUE_TEXTS, "goodish but rude"]
    expected = compute_raw_logits(cnn, texts)[:, [2, 0, 1]]
    np.testing.assert_allclose(compute_raw_logits(tmp_path / "still", texts), expected, atol=1e-5)
    vocabulary = sentlab.load(tmp_path / "still").pipeline.get_known_words()
    assert vocabulary == [
        *sentlab.load(cnn).pipeline.get_known_words(),
        "badish",
        "fineish",
        "goodish",
    ]


def test_warm_start_with_different_classes_reinitializes_output_layer(tmp_path, cnn, linear):
    rows = write_data(
        tmp_path, rename_labels(make_reviews(60, 1), {"good": "x", "fine": "y", "bad": "z"})
    )
    train_run(tmp_path / "run", *rows, *CNN_OVERRIDES, *NO_UPDATE_OVERRIDES, f"init={cnn}")
    source_weights, target_weights = (
        sentlab.load(run).pipeline.model.save_weights() for run in (cnn, tmp_path / "run")
    )
    changed = {
        name
        for name in source_weights
        if not np.allclose(source_weights[name], target_weights[name], atol=1e-6)
    }
    assert changed == {"output.weight", "output.bias"}
    with pytest.raises(SentlabError, match="no transferable weights"):
        train_run(tmp_path / "linear", *rows, "model=logreg", f"init={linear}")


def test_linear_warm_start_preserves_weights_of_absent_features(tmp_path, linear):
    train_run(
        tmp_path / "run",
        *write_data(tmp_path, make_single_cue_reviews(45, 1)),
        "model=logreg",
        f"init={linear}",
    )
    assert predict_labels(tmp_path / "run") == CUE_LABELS


@pytest.mark.parametrize(
    "model",
    [
        "model=dbn model.hidden_size=[6,4] model.rbm.epochs=1",
        "model=lstm_lm model.embedding_dim=4 model.hidden_size=3 model.pretrain.epochs=1",
    ],
)
def test_pretraining_preserves_warm_start_weights(tmp_path, model):
    train_run(
        tmp_path / "a",
        *write_data(tmp_path, make_single_cue_reviews(60, 0)),
        *model.split(),
        "trainer.epochs=1",
    )
    overrides = [
        *write_data(tmp_path, make_reviews(60, 1)),
        *model.split(),
        f"init={tmp_path / 'a'}",
    ]
    train_run(tmp_path / "b", *overrides, *NO_UPDATE_OVERRIDES)
    np.testing.assert_allclose(
        compute_raw_logits(tmp_path / "b"), compute_raw_logits(tmp_path / "a"), atol=1e-5
    )


@pytest.mark.parametrize(
    "other_overrides",
    [["model=svm"], ["vectors.source=random"], [*CNN_OVERRIDES, "tokenizer.stem=true"]],
)
def test_architecture_mismatch_error_suggests_valid_overrides(tmp_path, cnn, other_overrides):
    overrides = [*write_data(tmp_path, make_reviews(45, 1)), f"init={cnn}", *NO_UPDATE_OVERRIDES]
    with pytest.raises(SentlabError, match="another architecture") as error_info:
        train_run(tmp_path / "run", *overrides, *other_overrides)
    train_run(tmp_path / "run", *overrides, *shlex.split(str(error_info.value).rpartition(": ")[2]))
    assert predict_labels(tmp_path / "run") == predict_labels(cnn)


def test_unsupported_warm_start_error_suggests_distillation(tmp_path):
    overrides = [*write_data(tmp_path, make_reviews(45)), "model=naive_bayes"]
    train_run(tmp_path / "a", *overrides)
    with pytest.raises(SentlabError, match="teacher="):
        train_run(tmp_path / "b", *overrides, f"init={tmp_path / 'a'}")
