"""Validate and convert an estimator's labels, preserving their original types."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from ..data.inputs import format_label_names, to_json_label
from ..errors import SentlabError, format_names
from ..evaluation.metrics import LabelSpace

MAX_FRACTIONAL_CLASSES = 20  # allows half-star ratings; more non-integer labels count as continuous


def check_classes(classes: Sequence[object]) -> None:
    if len(classes) < 2:
        description = f"only one class, {classes[0]!r}" if classes else "no texts"
        raise SentlabError(
            f"The training data has {description}. y must contain two classes or more."
        )
    if (
        sum(isinstance(label, float) and not label.is_integer() for label in classes)
        > MAX_FRACTIONAL_CLASSES
    ):
        raise SentlabError(
            "Unknown label type: continuous. y has more than "
            f"{MAX_FRACTIONAL_CLASSES} distinct non-integer "
            "values. Round or bin the labels."
        )


def build_label_space(classes: list[Any], order: list[str] | None) -> LabelSpace:
    """Build the label space, with ordinal values if `classes` are numeric or `order` is set."""
    json_labels = list(map(to_json_label, classes))
    names = format_label_names(json_labels)
    values = None
    if order is not None:
        if sorted(order) != sorted(names):
            raise SentlabError(
                f"data.order must list each of {format_names(names)} once, but is {order}."
            )
        values = [float(order.index(name)) for name in names]
    elif all(isinstance(label, Real) and not isinstance(label, bool) for label in classes):
        values = list(map(float, classes))
    return LabelSpace(names, values, json_labels)


def convert_to_array(classes: Sequence[object], column: object) -> np.ndarray:
    """Convert `classes` to an array with the dtype of `column`, or else a lossless dtype."""
    dtype = getattr(column, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return np.array(classes, dtype)
    label_types = set(map(type, classes))
    has_native_dtype = label_types in ({str}, {int}, {float}, {bool}, {int, float})
    return np.array(classes, None if has_native_dtype else object)
