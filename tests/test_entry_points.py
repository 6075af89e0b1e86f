"""Every entry point for fitting and prediction gives the same guarantees."""

import numpy as np
import pytest
from helpers import format_csv, train_run, write_file
from test_serving import run_server, send_request

import sentlab
import sentlab.cli.train
from sentlab.inference.packing import pack_model
from sentlab.runs.store.reading import find_runs
from sentlab.workflows.refit import refit_run

MODEL_OVERRIDES = ["model=svm", "featurizer.subwords=false", "featurizer.min_count=1"]
CLASSIFIER_OPTIONS = {"featurizer__subwords": False, "featurizer__min_count": 1}


def make_rows(text_count, seed, rare_fraction, cue_probability=0.0):
    """Return texts of random words, each with a near-duplicate. Only the cue is predictive."""
    rng = np.random.default_rng(seed)
    rows = []
    for label in np.where(
        rng.permutation(text_count) < rare_fraction * text_count, "rare", "usual"
    ):
        text = " ".join(f"w{index}" for index in rng.integers(50_000, size=14))
        if rng.random() < cue_probability:
            text += " cue" + (label if rng.random() < 0.85 else rng.choice(["rare", "usual"]))
        rows += [(text, str(label)), (f"also {text}", str(label))]
    return rows


def fit_all_entry_points(directory, old_rows, added_rows, new_rows):
    """Return each entry point's model and validation scores."""

    def write_data(name, rows):
        test_path = write_file(directory / "test.csv", format_csv(new_rows[:400]))
        path = write_file(directory / name, format_csv(rows))
        return [
            "data=file",
            f"data.path={path}",
            f"data.test_path={test_path}",
            "protocol.validation=0.25",
        ]

    def fit_classifier(rows, **options):
        classifier = sentlab.Classifier(
            "svm", protocol__validation=0.25, **CLASSIFIER_OPTIONS, **options
        )
        classifier.fit(*zip(*rows, strict=True))
        classifier.save(path := directory / f"classifier{len(options)}")
        np.testing.assert_allclose(
            classifier.predict_proba(texts), sentlab.load(path).probabilities(texts), atol=1e-6
        )
        assert list(classifier.predict(texts)) == [
            prediction["label"] for prediction in sentlab.load(path).predict(texts)
        ]
        return path, classifier.validation_scores_

    texts = [text for text, _ in new_rows[:100]]
    old_overrides = write_data("old.csv", old_rows)
    fits = {
        "run": (
            directory / "run",
            train_run(directory / "run", *MODEL_OVERRIDES, *old_overrides)["validation"],
        )
    }
    sentlab.cli.train.main(
        [
            "-m",
            *MODEL_OVERRIDES,
            *old_overrides,
            "threads=1",
            "seed=0",
            f"hydra.sweep.dir={directory / 'sweep'}",
        ]
    )
    (job,), _ = find_runs([directory / "sweep"])
    fits["sweep"] = job.directory, job.metrics["validation"]
    fits["classifier"] = fit_classifier(old_rows)

    train_run(
        directory / "source",
        *MODEL_OVERRIDES,
        *(override for override in old_overrides if "test_path" not in override),
    )
    refit_directory = directory / "final"
    fits["refit"] = refit_directory, refit_run(directory / "source", refit_directory)["validation"]
    all_overrides = write_data("all.csv", old_rows + added_rows)
    for option in ("init", "teacher"):
        metrics = train_run(
            directory / option, *MODEL_OVERRIDES, *all_overrides, f"{option}={refit_directory}"
        )
        assert metrics["data"]["train"] + metrics["data"]["validation"] == len(
            old_rows + added_rows
        )
        fits[option] = directory / option, metrics["validation"]
    fits["classifier with init"] = fit_classifier(old_rows + added_rows, init=str(refit_directory))
    pack_model(sentlab.load(directory / "run"), directory / "model.sentlab")
    fits["packed"] = directory / "model.sentlab", fits["run"][1]
    return {name: (sentlab.load(path), scores) for name, (path, scores) in fits.items()}


@pytest.mark.parametrize(("rare_fraction", "cue_probability"), [(0.5, 0), (0.11, 0.6)])
def test_all_entry_points_are_calibrated_and_leak_free(rare_fraction, cue_probability, tmp_path):
    old_rows, added_rows, new_rows = (
        make_rows(text_count, seed, rare_fraction, cue_probability)
        for seed, text_count in enumerate([800, 800, 600])
    )
    fits = fit_all_entry_points(tmp_path, old_rows, added_rows, new_rows)
    texts, labels = map(list, zip(*new_rows, strict=True))
    for name, (model, validation) in fits.items():
        decisions = model.decide(texts)
        accuracy = np.mean(np.array(model.classes)[decisions.predicted] == labels)
        # Three standard errors of 200 distinct texts. A leak gives 75% or more.
        assert validation["accuracy"] == pytest.approx(accuracy, abs=0.11), name
        if not cue_probability:
            assert accuracy == pytest.approx(0.5, abs=0.06), name
        rare_probability = decisions.probabilities[:, model.classes.index("rare")].mean()
        assert rare_probability == pytest.approx(rare_fraction, abs=0.035), name

    expected = fits["run"][0].decide(texts)
    for name, tolerance in (("sweep", 0), ("packed", 0.05)):
        actual = fits[name][0].decide(texts)
        np.testing.assert_allclose(actual.probabilities, expected.probabilities, atol=tolerance)
        assert np.mean(actual.predicted != expected.predicted) <= 2 * tolerance
    for name in ("run", "packed"):
        with run_server(fits[name][0]) as port:
            status, body = send_request(port, "/predict", {"texts": texts[:200]})
        assert (status, body["predictions"]) == (200, fits[name][0].predict(texts[:200]))
