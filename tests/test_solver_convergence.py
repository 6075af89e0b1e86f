"""The linear solvers reach scikit-learn's optimum at their default tolerance, for any `c`."""

import numpy as np
import pytest
from helpers import format_csv, make_reviews, read_predictions, train_run, write_file
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from sentlab.features.batches import DenseRows
from sentlab.runs.store.reading import read_run
from sentlab.solvers.dual import Convergence, DualSolver


def generate_bag_features(row_count):
    """Return sparse unit rows, whose scores are small beside the bias, and balanced labels."""
    rng = np.random.default_rng(0)
    labels = np.arange(row_count) % 2
    polarities = np.outer(2 * labels - 1, rng.uniform(-0.5, 0.5, 500))
    bags = rng.random((row_count, 500)) < 0.03 * (1 + polarities)
    return (bags / np.linalg.norm(bags, axis=1, keepdims=True)).astype(np.float32), labels


@pytest.mark.parametrize("c", [0.001, 0.01, 0.1, 1, 30])
@pytest.mark.parametrize("logistic", [True, False])
def test_scores_match_scikit_learn(logistic, c):
    bags, labels = generate_bag_features(1500)
    limits = Convergence(tolerance=1e-3, max_passes=200)
    solver = DualSolver(DenseRows(bags).to_sparse(), labels, np.ones((500, 2)), logistic, limits)
    weight, bias = solver.solve(np.full(len(labels), float(c)), seed=0)
    actual = np.diff(bags @ weight + bias).ravel()
    inputs = np.column_stack([bags, np.ones(len(bags))])  # the bias is penalised too
    options = {"fit_intercept": False, "tol": 1e-12, "max_iter": 10_000}
    oracle = LogisticRegression(**options) if logistic else LinearSVC(dual=False, **options)
    scale = np.sqrt(c)  # scaling the inputs is equivalent to `c`, whatever the oracle's default
    expected = oracle.fit(scale * inputs, labels).decision_function(scale * inputs)
    assert np.abs(actual - expected).mean() < 0.03 * expected.std()


@pytest.mark.parametrize(("max_passes", "is_deterministic"), [(200, True), (2, False)])
def test_is_deterministic_matches_seed_invariance(max_passes, is_deterministic, tmp_path):
    path = write_file(tmp_path / "a.csv", format_csv(make_reviews(300)))
    options = ["data=file", f"data.path={path}", "model=logreg", "model.c=0.01"]
    for seed in "01":
        train_run(tmp_path / seed, *options, f"model.max_passes={max_passes}", f"seed={seed}")
    assert (
        read_predictions(tmp_path / "0") == read_predictions(tmp_path / "1")
    ) == is_deterministic
    assert read_run(tmp_path / "0").is_deterministic == is_deterministic
