"""Refit a finished run's model on all labelled data, with the parameters that it selected."""

import logging
import shlex
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from ..data.corpus import Corpus
from ..data.protocols import make_fold
from ..data.summary import summarize_data
from ..data.training_data import TrainingData
from ..errors import SentlabError
from ..evaluation.metrics import LabelSpace
from ..pipelines.base import SelectedParameters
from ..plugins import get_copied_plugin_options
from ..runs.fingerprint import compute_run_fingerprint
from ..runs.fitting import fit_pipeline, use_runtime
from ..runs.planning import apply_plan
from ..runs.resolution import RESOLVED_SECTIONS, resolve_settings
from ..runs.run import save_model
from ..runs.settings import RunSettings
from ..runs.splitting import load_data
from ..runs.store import records
from ..runs.store.reading import RUN_FORMAT_VERSION, read_config, read_metrics
from ..runs.store.run_directory import lock_run_directory, write_config
from ..runs.transfer import SourceModels
from ..serialization.migration import migrate_selected_parameters, migrate_settings
from ..utils.atomic import write_json
from ..utils.nested import flatten_config
from ..utils.progress import time_run

log = logging.getLogger(__name__)

_COPIED_KEYS = (
    *("test", "test_without_near_copies", "validation"),
    *("threshold", "transductive", "large", "data"),
)
REFIT_NOTE = (
    "The scores are those of the run in refit_of. This model learned from that run's test and "
    "validation texts too, so only new data can score it."
)


def _collect_numbers(value: object) -> list[float]:
    """List the numbers in a JSON value."""
    if isinstance(value, dict):
        value = [item for _, item in flatten_config(value)]
    if isinstance(value, list):
        return [number for item in value for number in _collect_numbers(item)]
    return [value] if isinstance(value, int | float) else []


def select_median_fold(folds: list[SelectedParameters]) -> tuple[int, SelectedParameters]:
    """Return the index and parameters of the most central fold, with the median threshold.

    Parameters are not averaged, since a temperature is valid only for its own `c` or epoch.
    """
    numbers = [_collect_numbers(fold["rounds"][0]) for fold in folds]
    width = min(map(len, numbers))
    table = np.array([row[:width] for row in numbers])  # (folds, parameters)
    # For each fold and parameter: |folds with a lower value - folds with a higher value|.
    rank_imbalance = np.abs(np.sign(table[:, None] - table[None]).sum(1))
    thresholds = [fold["threshold"] for fold in folds if fold["threshold"] is not None]
    index = int(rank_imbalance.sum(1).argmin())
    return index, folds[index] | {"threshold": median(thresholds) if thresholds else None}


def _read_finished_metrics(run: Path) -> dict[str, Any]:
    """Return the metrics of a run that can be refitted."""
    if not (run / "metrics.json").exists():
        raise SentlabError(
            f"{run} is not a finished run. Pass a run directory with a metrics.json."
        )
    metrics = read_metrics(run)
    if "refit_of" in metrics:
        raise SentlabError(f"{run} is refitted already, from {metrics['refit_of']}. Pass that run.")
    if "imported" in metrics:
        raise SentlabError(f"{run} holds imported predictions, and no model. Pass a trained run.")
    return metrics


def _check_fingerprint(
    run: Path, output_directory: Path, previous: dict[str, object], current: dict[str, object]
) -> None:
    if previous["plugins"] != current["plugins"]:
        command = [
            "sentlab",
            "refit",
            *get_copied_plugin_options(run),
            str(run),
            "--out",
            str(output_directory),
        ]
        raise SentlabError(
            f"The plugin has changed since {run} was trained. Train again, or refit with the "
            f"run's copy of the plugin: {shlex.join(command)}"
        )
    if previous["data"] != current["data"]:
        raise SentlabError(
            f"The data has changed since {run} was trained, so its selected parameters and "
            "scores may be invalid. Train on the new data, and refit that run."
        )
    if previous["sentlab"] != current["sentlab"]:
        log.warning("sentlab's code has changed since %s was trained.", run)


def _recover_results(
    metrics: dict[str, Any],
    settings: RunSettings,
    corpus: Corpus,
    label_space: LabelSpace,
    sources: SourceModels,
) -> list[dict[str, Any]]:
    """Recompute from the run's folds what formats 1 and 2 did not save: `settings`, `choices`."""
    folds = settings.create_protocol().split(corpus)
    if summarize_data(corpus, folds)["fingerprint"] != metrics["data"]["fingerprint"]:
        log.warning("The splits differ from the run's: rows were edited, or near-copies regrouped.")
    datasets = [
        sources.add_soft_labels(TrainingData.from_fold(corpus, fold, label_space)) for fold in folds
    ]
    settings = settings.apply_size_overrides(metrics.get("large", False))
    settings = apply_plan(settings, metrics["plan"]) if metrics.get("plan") else settings
    resolved = resolve_settings(settings, datasets, sources, len(corpus.labels)).folds
    results = metrics.get("folds", [metrics])
    if "choices" not in results[0]:
        log.info("The run did not save its validation choices, so its first fold is fitted again.")
        results = [{"choices": fit_pipeline(resolved[0], datasets[0], sources).selected_parameters}]
    return [
        {
            "settings": fold.model_dump(include=RESOLVED_SECTIONS),
            "choices": migrate_selected_parameters(result["choices"]),
        }
        for fold, result in zip(resolved, results, strict=False)
    ]


def refit_run(run: Path, output_directory: Path, device: str | None = None) -> dict[str, Any]:
    """Write the final model of `run` to `output_directory`, and return its metrics."""
    metrics = _read_finished_metrics(run)
    results = metrics.get("folds", [metrics])
    config = read_config(run)
    config["device"] = device or config["device"]
    settings = RunSettings.from_config(config)
    sources = SourceModels(settings)

    with use_runtime(settings), time_run() as timer:
        corpus, label_space = load_data(settings.data, run)
        run_fingerprint = compute_run_fingerprint(config, corpus)
        saved, current = metrics.get("identity", dict(run_fingerprint)), dict(run_fingerprint)
        if "settings" not in results[0]:  # formats 1 and 2 hashed release-specific cache files
            saved["data"], current["data"] = (
                metrics["data"]["rows_read"],
                corpus.diagnostics["rows_read"],
            )
        _check_fingerprint(run, output_directory, saved, current)
        if "settings" not in results[0]:
            results = _recover_results(metrics, settings, corpus, label_space, sources)
        index, selected_parameters = select_median_fold([result["choices"] for result in results])
        resolved = migrate_settings(results[index]["settings"])
        settings = RunSettings.parse(dict(settings) | resolved)

        splits = [corpus.splits[split] for split in ("train", "validation", "test")]
        rows = corpus.sort_rows(np.concatenate(splits))
        fold = make_fold(corpus, rows, rows[:0], rows[:0], corpus.splits["unlabeled"])
        with lock_run_directory(
            output_directory, config, None, "choose another directory with --out DIRECTORY"
        ) as run_directory:
            settings_file = run_directory.claim_path("config.yaml")
            run_directory.check_fingerprint(run_fingerprint)  # also copies the plugins
            log.info("Training on all %s labelled texts", f"{len(rows):,}")
            data = sources.add_soft_labels(TrainingData.from_fold(corpus, fold, label_space))
            pipeline = fit_pipeline(settings, data, sources, selected_parameters).pipeline
            save_model(pipeline, corpus, fold, run_directory)

            result = {
                "format": RUN_FORMAT_VERSION,
                "refit_of": str(run.absolute()),
                "note": REFIT_NOTE,
                **{key: metrics.get(key) for key in _COPIED_KEYS},
                "pretrained": pipeline.pretrained,
                "trained_on": len(rows),
                "settings": resolved,
                "choices": selected_parameters,
                "seconds": {"total": timer.get_elapsed_seconds(), **timer.seconds},
                "identity": run_fingerprint,
                **records.get_provenance(),
            }
            write_config(settings_file, config)
            write_json(run_directory.claim_path("metrics.json"), result)
    return result


def get_refit_directory(run: Path) -> Path:
    """Return the default output directory for the refit of `run`."""
    run = run.resolve()
    return run.with_name(f"{run.name}_refit")
