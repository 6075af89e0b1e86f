"""Build the pipeline that a config describes, and choose its device."""

from collections.abc import Mapping
from typing import Any

from .base import Pipeline
from .ensemble import Ensemble
from .single import SingleModelPipeline


def make_pipeline(featurizer: Mapping[str, Any], model: Mapping[str, Any]) -> Pipeline:
    """Validate the two config sections and their compatibility, and return an unfitted pipeline."""
    return (Ensemble if model["name"] == "ensemble" else SingleModelPipeline)(featurizer, model)


def resolve_device(device: str) -> str:
    """Return the available device that `device` names. Every fit and every load calls this."""
    if device == "cpu":  # linear models on the CPU never import PyTorch
        return device
    from ..nn import devices

    return devices.resolve_device(device)
