"""Check the metrics that plugins register."""

import numpy as np

from ..evaluation.metrics import METRICS
from .check_context import CheckContext
from .outcomes import CheckFailedError, wrap_check_errors


def check_metrics(check_context: CheckContext) -> None:
    """Score correct, incorrect and constant predictions, all of which training can produce."""
    class_count = len(check_context.data.label_space.names)
    labels = np.arange(10 * class_count) % class_count
    probabilities = 0.7 * np.eye(class_count) + 0.3 / class_count  # a row for each prediction
    cases = labels, (labels + 1) % class_count, np.zeros_like(labels)
    for name, function in METRICS.get_functions().items():
        with wrap_check_errors("it assumes that every class is predicted, or a number of classes."):
            scores, repeated_scores = (
                [function(labels, case, probabilities[case]) for case in cases] for _ in range(2)
            )
        if scores != repeated_scores:
            raise CheckFailedError(
                f"{function.location} returned {scores}, then {repeated_scores} for "
                "the same inputs.",
                "it keeps state between calls, or draws random numbers without a seed.",
            )
        correct_score, incorrect_score, _ = scores
        if correct_score is None:
            raise CheckFailedError(
                f"{function.location} is NaN or infinite when all predictions are correct.",
                "a division by zero.",
            )
        metric = METRICS[name]
        if incorrect_score is not None and metric.sign * (incorrect_score - correct_score) > 1e-9:
            raise CheckFailedError(
                f"{function.location} is {correct_score:.4g} for correct predictions and "
                f"{incorrect_score:.4g} for incorrect ones, with "
                f"higher_is_better={not metric.lower_is_better}.",
                f"it needs higher_is_better={metric.lower_is_better}.",
            )
