"""Execute one run: read, split, train, evaluate, save."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..config.helper_keys import is_helper_key
from ..data.corpus import Corpus
from ..data.deduplication import TrainingFingerprints, is_in
from ..data.protocols import Fold
from ..data.summary import format_data_summary, summarize_data
from ..data.training_data import TrainingData
from ..evaluation.metrics import METRICS, aggregate_folds
from ..pipelines.base import Pipeline
from ..serialization.saving import save_pipeline
from ..training.dashboards import log_test_results, write_word_vectors
from ..training.tensorboard_logger import TensorBoardLogger
from ..utils.atomic import write_json
from ..utils.compilation import get_work_seconds, get_work_time, time_compilation
from ..utils.progress import get_stage_timer, time_run, time_stage
from ..utils.threads import get_thread_count
from .fingerprint import compute_run_fingerprint
from .fitting import FitResult, fit_pipeline, use_runtime
from .resolution import RESOLVED_SECTIONS, resolve_settings
from .settings import RunSettings
from .splitting import load_data, split_data
from .store import records
from .store.reading import RUN_FORMAT_VERSION
from .store.run_directory import RunDirectory, lock_run_directory
from .transfer import SourceModels

log = logging.getLogger(__name__)

_AVERAGED_KEYS = ("test", "test_without_near_copies", "validation", "train_docs_per_second")
_COVERAGE_TEMPLATE = (
    "Vocabulary: {vocabulary:,} words. Test texts: {median_tokens:,.0f} tokens at the median, "
    "{unknown_word_rate:.1%} unknown"
)


def execute_run(
    config: Mapping[str, Any], path: Path, overrides: Sequence[str] | None = ()
) -> dict[str, Any]:
    """Run `config` in the directory `path`, and return the contents of its `metrics.json`.

    `overrides` is the command line to record, or None to resume the run in `path`.
    """
    settings = RunSettings.from_config(config)
    sources = SourceModels(settings)
    with (
        lock_run_directory(path, config, overrides) as run_directory,
        use_runtime(settings),
        time_run() as timer,
        time_compilation() as compilation_timer,
    ):
        corpus, label_space = load_data(settings.data, path)
        folds = split_data(settings, corpus, sources)
        summary = summarize_data(corpus, folds)
        run_fingerprint = compute_run_fingerprint(config, corpus)
        run_directory.check_fingerprint(run_fingerprint)
        if helper_keys := list(filter(is_helper_key, config)):
            log.info("Not options, so only recorded in config.yaml: %s", ", ".join(helper_keys))
        for line in format_data_summary(summary):
            log.info("%s", line)
        datasets = [
            sources.add_soft_labels(TrainingData.from_fold(corpus, fold, label_space))
            for fold in folds
        ]
        rows = [split for fold in folds for split in (fold.train, fold.validation, fold.test)]
        text_count = int(np.count_nonzero(np.bincount(np.concatenate(rows))))
        resolution = resolve_settings(settings, datasets, sources, text_count)

        results = []
        with TensorBoardLogger(
            run_directory.path, resolution.folds[0].get_hyperparameters()
        ) as tensorboard_logger:
            for fold_number, fold in enumerate(folds, 1):
                if len(folds) > 1:
                    log.info("Fold %d of %d", fold_number, len(folds))
                if result := run_directory.load_fold_result(fold_number):
                    get_stage_timer().add_saved_seconds("finished_folds", result.pop("seconds"))
                    results.append(result)
                    continue
                start_time = get_work_time()
                fit_result = fit_pipeline(
                    resolution.folds[fold_number - 1],
                    datasets[fold_number - 1],
                    sources,
                    tensorboard_logger=tensorboard_logger,
                    checkpoint_directory=run_directory.checkpoints / f"fold{fold_number}",
                    tag_prefix=f"fold{fold_number}/" if len(folds) > 1 else "",
                )
                result, output_names = _evaluate_and_save_fold(
                    fit_result, corpus, fold, fold_number, run_directory, tensorboard_logger
                )
                seconds = get_work_seconds(start_time)
                run_directory.save_fold_result(
                    fold_number, result | {"seconds": seconds}, output_names
                )
                results.append(result)
            mean_scores = aggregate_folds(
                [{key: result[key] for key in _AVERAGED_KEYS} for result in results]
            )
            tensorboard_logger.log_scalars("test", mean_scores["test"], 0)
            tensorboard_logger.log_scalars("best_validation", mean_scores["validation"] or {}, 0)
        with time_stage("save"):
            records.write_predictions(run_directory, corpus, folds)

        scores = results[0]
        if len(folds) > 1:
            scores = {**mean_scores, "parameters": results[0]["parameters"], "folds": results}
        metrics = {
            "format": RUN_FORMAT_VERSION,
            **scores,
            "plugin_metrics": METRICS.create_records(),
            "threshold": settings.threshold.build_run_report(scores),
            "transductive": settings.protocol["transductive"],
            "large": resolution.is_large,
            "plan": resolution.plan,
            "pretrained": sources.create_pipeline(resolution.folds[0]).pretrained,
            "data": {"name": settings.data.name, "caveat": _get_caveat(settings, folds), **summary},
            "seconds": {"total": timer.get_elapsed_seconds(), **timer.seconds},
            "seconds_spared_by_cache": timer.saved_seconds,
            "seconds_compiling": compilation_timer.seconds,
            "threads": get_thread_count(),
            "device": settings.device,
            "identity": run_fingerprint,
            **records.get_provenance(),
        }
        # Written last, since it marks the run as finished.
        write_json(run_directory.claim_path("metrics.json"), metrics)
    return metrics


def _get_caveat(settings: RunSettings, folds: list[Fold]) -> str | None:
    """Return the dataset's caveat, and the number of test texts that `drop_seen_tests` removed."""
    caveats = [settings.data.source.caveat]
    if dropped_count := sum(fold.dropped_test_count for fold in folds):
        caveats.append(f"{dropped_count:,} test texts are left out, as an earlier model saw them")
    return "; ".join(filter(None, caveats)) or None


def _evaluate_and_save_fold(
    fit_result: FitResult,
    corpus: Corpus,
    fold: Fold,
    fold_number: int,
    run_directory: RunDirectory,
    tensorboard_logger: TensorBoardLogger,
) -> tuple[dict[str, Any], list[str]]:
    """Score the test split, and write the fold's files. Return its result and their names."""
    pipeline = fit_result.pipeline
    log.info(f"Parameters: {pipeline.count_parameters():,}")
    texts = corpus.get_texts(fold.test)
    labels = corpus.labels[fold.test]
    with time_stage("evaluate"):
        test_scores, probabilities = pipeline.evaluate(texts, labels)
        is_novel = ~is_in(fold.test, fold.near_duplicate_rows)
        deduplicated_scores = None
        if is_novel.any():
            deduplicated_scores = pipeline.score(labels[is_novel], probabilities[is_novel])
        if coverage := pipeline.measure_coverage(texts):
            log.info(_COVERAGE_TEMPLATE.format(**coverage))

    with time_stage("save"):
        output_names = records.write_fold_predictions(
            run_directory, corpus, fold, fold_number, pipeline, probabilities
        )
        if fold_number == 1:
            output_names += save_model(pipeline, corpus, fold, run_directory)
            predicted = pipeline.predict_classes(probabilities)
            log_test_results(
                tensorboard_logger, texts, labels, probabilities, predicted, corpus.classes
            )
    result = {
        "test": test_scores,
        "test_without_near_copies": deduplicated_scores,
        "validation": fit_result.training.validation,
        "train_docs_per_second": fit_result.training.docs_per_second,
        "parameters": pipeline.count_parameters(),
        "best_epoch": fit_result.training.best_epoch,
        "settings": fit_result.settings.model_dump(include=RESOLVED_SECTIONS),
        "choices": fit_result.selected_parameters,
        "coverage": coverage,
        "history": fit_result.training.history,
    }
    return result, output_names


def save_model(
    pipeline: Pipeline, corpus: Corpus, fold: Fold, run_directory: RunDirectory
) -> list[str]:
    """Write the model, its reports and its word vectors, and return the file names."""
    training_rows = np.concatenate([fold.train, fold.phrases, fold.validation, fold.unlabeled])
    save_pipeline(
        pipeline,
        run_directory.claim_path("model"),
        TrainingFingerprints.from_corpus(corpus, training_rows),
    )
    names = ["model"]
    for name, report in pipeline.get_reports().items():
        names.append(f"{name}.json")
        write_json(run_directory.claim_path(names[-1]), report)
    vectors = pipeline.get_word_vectors()
    if vectors is not None and pipeline.get_known_words():
        names += ["projector", "projector_config.pbtxt"]
        run_directory.reserve_names(*names[-2:])
        write_word_vectors(run_directory.path, pipeline.get_known_words(), vectors)
    return names
