"""Validate and call the function that a plugin registers as a metric."""

import inspect
import math
import reprlib
from collections.abc import Callable
from typing import SupportsFloat

import numpy as np

from ..errors import SentlabError, format_suggestion

METRIC_PARAMETERS = ("labels", "predictions", "probabilities")
_PARAMETER_REMEDY = (
    f"Declare one or more of {', '.join(METRIC_PARAMETERS)}; they are passed by keyword."
)


class MetricFunction:
    """A function that declares some of `METRIC_PARAMETERS`, and returns a number."""

    def __init__(self, name: str, function: Callable[..., SupportsFloat]) -> None:
        definition = inspect.unwrap(function)
        if not inspect.isfunction(definition):
            raise SentlabError(
                f"METRICS.register({name!r}) expects a function, but got {function!r}. "
                "Call it from a function of labels, predictions and probabilities."
            )
        self.function = function
        self.definition = definition  # without decorators
        code = definition.__code__
        self.location = f"{code.co_filename}, line {code.co_firstlineno}: the metric {name!r}"
        self.parameters = self._find_parameters()

    def _find_parameters(self) -> list[str]:
        names: list[str] = []
        for name, parameter in inspect.signature(self.function).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                return list(METRIC_PARAMETERS)
            if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
                raise SentlabError(
                    f"{self.location} has the positional-only parameter {name!r}. "
                    f"{_PARAMETER_REMEDY}"
                )
            if name in METRIC_PARAMETERS:
                names.append(name)
            elif parameter.default is parameter.empty:
                raise SentlabError(
                    f"{self.location} has the unknown parameter {name!r}."
                    f"{format_suggestion(name, METRIC_PARAMETERS)} {_PARAMETER_REMEDY}"
                )
        if not names:
            raise SentlabError(f"{self.location} takes no input. {_PARAMETER_REMEDY}")
        return names

    def __call__(
        self, labels: np.ndarray, predictions: np.ndarray, probabilities: np.ndarray
    ) -> float | None:
        """Return the score, or None if it is NaN or infinite, which JSON cannot store."""
        arrays = dict(zip(METRIC_PARAMETERS, (labels, predictions, probabilities), strict=True))
        # Copies, so that an in-place operation cannot change the labels or the other scores.
        result = self.function(**{name: arrays[name].copy() for name in self.parameters})
        is_scalar = not isinstance(result, str) and getattr(result, "ndim", 0) == 0
        if not (is_scalar and isinstance(result, SupportsFloat)):
            raise SentlabError(
                f"{self.location} returned {reprlib.repr(result)}, but must return one number. "
                "Return a float, or math.nan where the metric is undefined."
            )
        return float(result) if math.isfinite(result) else None
