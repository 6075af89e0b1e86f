"""The trainer, and the registries and base classes that extend it."""

from ..evaluation.metrics import METRICS
from ..models.components import CALLBACKS, LOSSES, METHODS, OPTIMIZERS, SCHEDULERS
from .callbacks import Callback, FitState
from .training_step import TrainingStep

__all__ = [
    "CALLBACKS",
    "LOSSES",
    "METHODS",
    "METRICS",
    "OPTIMIZERS",
    "SCHEDULERS",
    "Callback",
    "FitState",
    "TrainingStep",
]
