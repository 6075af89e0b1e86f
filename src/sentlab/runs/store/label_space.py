"""Recover a finished run's label space from its metrics and config, without loading its model."""

from ...data.labels import get_label_key, get_label_sort_key
from ...evaluation.metrics import LabelSpace
from .reading import Run


def recover_label_space(run: Run) -> LabelSpace:
    """Recover a run's classes, and their ordinal values if they are ordered."""
    names = list(run.metrics["test"]["per_class"])
    if "mae" not in run.metrics["test"]:
        return LabelSpace(names)
    if run.config["data"]["order"] or run.config["data"].get("bins"):
        return LabelSpace(names, list(range(len(names))))
    return LabelSpace(names, [get_label_sort_key(get_label_key(name))[0] for name in names])
