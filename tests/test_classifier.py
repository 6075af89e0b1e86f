"""`sentlab.Classifier` is a scikit-learn estimator."""

import pickle
import subprocess
import sys
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import format_csv, make_reviews, write_file
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks

import sentlab
from sentlab import Classifier, SentlabError
from sentlab.cli import evaluate

TEXTS, LABELS = map(list, zip(*make_reviews(150), strict=True))
NEW_TEXTS = ["awful rude", "plain okay", "superb lovely"]


class NumericInputClassifier(Classifier):
    """Converts numeric rows to texts, since scikit-learn's checks pass numeric input."""

    def fit(self, X, y):
        return super().fit(self._convert_to_texts(X), y)

    def decide(self, X):
        return super().decide(self._convert_to_texts(X))

    def _convert_to_texts(self, rows):
        return [
            " ".join(f"c{index}v{int(2 * x + 100)}" for index, x in enumerate(row))
            for row in np.asarray(rows)
        ]


@pytest.mark.parametrize(
    "name",
    [
        "estimator_cloneable",
        "estimator_tags_renamed",
        "valid_tag_types",
        "estimator_repr",
        "mixin_order",
        "no_attributes_set_in_init",
        "do_not_raise_errors_in_init_or_set_params",
        "fit_score_takes_y",
        "estimators_overwrite_params",
        "dont_overwrite_parameters",
        "estimators_fit_returns_self",
        "estimators_unfitted",
        "parameters_default_constructible",
        "get_params_invariance",
        "set_params",
        "dict_unchanged",
        "fit_idempotent",
        "fit_check_is_fitted",
        "estimators_pickle",
        "pipeline_consistency",
        "methods_sample_order_invariance",
        "methods_subset_invariance",
        "classifiers_one_label",
        "classifiers_classes",
        "classifiers_regression_target",
        "requires_y_none",
    ],
)
def test_classifier_passes_scikit_learn_estimator_checks(name):
    getattr(estimator_checks, f"check_{name}")("Classifier", NumericInputClassifier("svm", seed=1))


def test_pipelines_and_grid_search_create_no_files(tmp_path, monkeypatch, empty_cache):
    monkeypatch.chdir(tmp_path)
    assert (
        cross_val_score(Classifier("svm"), TEXTS, LABELS, cv=3, scoring="roc_auc_ovr").min() > 0.95
    )
    steps = make_pipeline(FunctionTransformer(np.char.upper), Classifier())
    grid = {
        "classifier__model": ["svm", "logreg"],
        "classifier__model__c": np.array([1.0, 10.0]),
        "classifier__featurizer.max_words": [1, None],
    }
    search = GridSearchCV(steps, grid, cv=2, error_score="raise").fit(np.array(TEXTS), LABELS)
    assert search.best_params_["classifier__featurizer.max_words"] is None
    assert search.cv_results_["mean_test_score"].min() < 0.6
    assert search.predict(NEW_TEXTS).tolist() == ["bad", "fine", "good"]
    assert not any(path.is_file() for path in tmp_path.rglob("*"))


def test_parallel_workers_match_serial_scores_without_importing_pytorch():
    script = f"""
import sys, sentlab
assert "sklearn" not in sys.modules
from sklearn.model_selection import cross_val_score
def score(model, X, y):
    return model.predict_proba(X)[:, 0].sum() + 1000 * ("torch" in sys.modules)
alone, apart = (
    cross_val_score(sentlab.Classifier("svm"), {TEXTS}, {LABELS}, cv=2, scoring=score, n_jobs=jobs)
    for jobs in (1, 2)
)
assert (alone == apart).all() and alone.max() < 1000
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    "labels",
    [
        (0, 1, 2),
        ("A", "a", "a "),
        (1, "1", True),
        (0.5, 1.0, 1.5),
        ("", "NaN", "1,2"),
        (False, True, True),
    ],
    ids=repr,
)
def test_predictions_preserve_label_values(labels, tmp_path):
    training_labels = [labels[index % 3] for index in range(len(TEXTS))]
    classifier = Classifier("svm").fit(TEXTS, training_labels)
    classifier.save(tmp_path)
    for result in (
        classifier.predict(NEW_TEXTS).tolist(),
        pickle.loads(pickle.dumps(classifier)).predict(NEW_TEXTS).tolist(),
        [prediction["label"] for prediction in sentlab.load(tmp_path).predict(NEW_TEXTS)],
    ):
        assert repr(result) == repr(list(labels))


@pytest.mark.parametrize("column_type", [np.array, pd.Series, pl.Series, pd.Categorical])
def test_model_is_independent_of_column_type_and_row_order(column_type):
    expected = Classifier("svm").fit(TEXTS, LABELS).predict_proba(NEW_TEXTS)
    classifier = Classifier("svm").fit(column_type(TEXTS[::-1]), column_type(LABELS[::-1]))
    np.testing.assert_array_equal(classifier.predict_proba(column_type(NEW_TEXTS)), expected)


def test_predictions_preserve_label_types():
    days = [date(2020, 1, 1 + index % 3) for index in range(len(TEXTS))]
    assert Classifier("svm").fit(TEXTS, days).predict(NEW_TEXTS).tolist() == days[:3]
    int8_labels = np.arange(len(TEXTS), dtype=np.int8) % 3
    assert Classifier("svm").fit(TEXTS, int8_labels).predict(NEW_TEXTS).dtype == np.int8


@pytest.mark.parametrize("model", ["svm", "naive_bayes", "ensemble"])
def test_fit_accepts_two_texts_or_singleton_class(model):
    options = {"model__members": ["svm", "logreg"]} if model == "ensemble" else {}
    classifier = Classifier(model, **options).fit(["good", "bad"], [1, 0])
    assert classifier.predict(["bad", "good"]).tolist() == [0, 1]
    classifier.fit([*TEXTS, "unique sarcasm here"], [*LABELS, "odd"])
    assert classifier.predict([*NEW_TEXTS, "unique sarcasm here"]).tolist() == [
        "bad",
        "fine",
        "good",
        "odd",
    ]


def test_fit_trains_on_and_fingerprints_validation_texts(tmp_path):
    texts = [f"{text} word{index} word{index}" for index, text in enumerate(TEXTS)]
    classifier = Classifier("svm").fit(texts, LABELS)
    assert sum(map(sum, classifier.validation_scores_["confusion_matrix"])) == 15
    assert classifier.predict([f"word{index}" for index in range(len(texts))]).tolist() == LABELS
    classifier.save(tmp_path / "model")
    file = write_file(
        tmp_path / "a.csv", format_csv([(f"{t}!", y) for t, y in zip(texts, LABELS, strict=True)])
    )
    with pytest.raises(SentlabError, match="trained on all 150"):
        evaluate.main([str(tmp_path / "model"), str(file)])
    assert texts[0].encode() not in pickle.dumps(classifier)


def test_threshold_is_selected_and_saved_with_warning():
    classifier = Classifier("svm", threshold__label="good", threshold__recall=1)
    with pytest.warns(UserWarning, match="on 5 validation texts, which ensures only"):
        classifier.fit(TEXTS, LABELS)
    texts = [*NEW_TEXTS, "superb awful okay lovely", "superb rude"]
    is_above_threshold = (
        classifier.predict_proba(texts)[:, 2] >= classifier.threshold_["probability"]
    )
    copy = pickle.loads(pickle.dumps(classifier))
    np.testing.assert_array_equal(copy.predict(texts) == "good", is_above_threshold)
    assert clone(classifier).get_params() == classifier.get_params()


@pytest.mark.parametrize(
    ("options", "labels", "message"),
    [
        ({"model__cc": 1}, LABELS, "model.c"),
        ({"data__path": "a.csv"}, LABELS, "no option data__path"),
        ({}, [None, *LABELS[1:]], r"labels\[0\] is missing"),
        ({}, LABELS[1:], "150 texts and 149 labels"),
        ({}, ["a"] * 150, "only one class"),
    ],
)
def test_invalid_input_raises_value_error_with_cause(options, labels, message):
    with pytest.raises(ValueError, match=message) as exception_info:
        Classifier("svm", **options).fit(TEXTS, labels)
    assert isinstance(exception_info.value, SentlabError)


def test_save_requires_fit_and_preserves_unrelated_files(tmp_path):
    with pytest.raises(NotFittedError):
        Classifier().save(tmp_path)
    write_file(tmp_path / "model.json", "mine")
    with pytest.raises(SentlabError, match="Nothing was overwritten"):
        Classifier("svm").fit(TEXTS, LABELS).save(tmp_path)
    assert (tmp_path / "model.json").read_text() == "mine"
