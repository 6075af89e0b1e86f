"""Run every check on a model, and format the outcomes."""

import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from ..data.deduplication import TrainingFingerprints
from ..evaluation.metrics import METRICS
from ..runs.fitting import use_runtime
from ..utils.cache import use_run_cache
from ..utils.progress import use_log_level
from . import learning, predicting
from .check_context import CheckContext
from .metrics import check_metrics
from .outcomes import CheckFailedError, NotApplicable, Outcome, wrap_check_errors


def _run_reload_check(check_context: CheckContext) -> None:
    fingerprints = TrainingFingerprints.from_corpus(check_context.corpus, np.arange(1))
    predicting.check_reload(
        check_context.trained_pipeline,
        check_context.texts,
        fingerprints,
        check_context.settings.device,
        check_context.new_process,
    )


def _run_batch_invariance_check(check_context: CheckContext) -> None:
    on_cpu = check_context.settings.device == "cpu"  # GPU rounding depends on the batch shape
    tolerance = predicting.TOLERANCE if on_cpu else 2e-3
    predicting.check_batch_invariance(
        check_context.trained_pipeline, check_context.texts, tolerance
    )


CHECKS: dict[str, Callable[[CheckContext], object]] = {
    "it trains and predicts": lambda check_context: check_context.trained_pipeline.compute_logits(
        check_context.texts
    ),
    "it can overfit one batch": learning.check_overfitting,
    "every parameter learns": learning.check_parameter_updates,
    "predictions ignore padding and batch": _run_batch_invariance_check,
    "empty, short and long texts work": lambda check_context: predicting.check_edge_case_texts(
        check_context.trained_pipeline, check_context.texts
    ),
    "it reloads": _run_reload_check,
    "it repeats": learning.check_determinism,
    "it resumes": learning.check_resume,
}
_METRIC_CHECK = "registered metrics rank predictions"  # only if plugins register metrics


def run_check(check_name: str, check_context: CheckContext) -> Outcome:
    try:
        with use_log_level(logging.ERROR), use_runtime(check_context.settings), wrap_check_errors():
            (CHECKS | {_METRIC_CHECK: check_metrics})[check_name](check_context)
    except CheckFailedError as error:
        return Outcome(check_name, "FAILED", str(error))
    except NotApplicable as reason:
        return Outcome(check_name, "skipped", str(reason))
    return Outcome(check_name, "ok")


def run_checks(overrides: Sequence[str], new_process: bool = False) -> Iterator[Outcome]:
    """Yield each check's outcome. If training fails, the remaining checks do not run."""
    with tempfile.TemporaryDirectory() as directory, use_run_cache():
        with use_log_level(logging.ERROR):
            check_context = CheckContext(overrides, Path(directory), new_process)
        if METRICS.get_functions():
            yield run_check(_METRIC_CHECK, check_context)
        first_check, *remaining_checks = CHECKS
        outcome = run_check(first_check, check_context)
        yield outcome
        if outcome.status == "ok":
            yield from (run_check(check_name, check_context) for check_name in remaining_checks)


def format_outcome(outcome: Outcome) -> str:
    line = f"{outcome.status:<8}{outcome.check_name}"
    if outcome.status == "skipped":
        return f"{line}: {outcome.message}"
    return "\n        ".join([line, *outcome.message.splitlines()])
