"""The weight of each class in the loss."""

import numpy as np

from ..data.labels import get_label_key
from ..errors import SentlabError, format_names
from .settings import TrainerSettings


def compute_class_weights(
    settings: TrainerSettings, labels: np.ndarray, classes: list[str]
) -> np.ndarray | None:
    """Return the weights that `settings.class_weights` names, (classes,), or None if equal."""
    class_counts = np.bincount(labels, minlength=len(classes))
    if settings.corrects_imbalance:
        weights = np.minimum(class_counts.max() / class_counts, settings.max_class_weight)
        return weights / weights[labels].mean()
    if settings.class_weights == "balanced":
        return len(labels) / (len(classes) * class_counts)
    if not isinstance(settings.class_weights, dict):
        return None
    provided_weights = {
        get_label_key(label): weight for label, weight in settings.class_weights.items()
    }
    if unknown_labels := set(provided_weights) - set(map(get_label_key, classes)):
        raise SentlabError(
            f"trainer.class_weights names {format_names(unknown_labels)}, not in "
            "the training data. "
            "The labels are "
            f"{format_names(classes)}."
        )
    return np.array([provided_weights.get(get_label_key(label), 1.0) for label in classes])
