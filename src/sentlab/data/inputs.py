"""Validate the texts and labels that are passed to any entry point of the Python API."""

import os
from collections.abc import Iterable, Mapping, Set, Sized
from numbers import Real
from typing import Any

import numpy as np

from ..errors import SentlabError
from ..evaluation.metrics import Label
from .labels import normalize_label
from .readers.decoding import MAX_TEXT_LENGTH, make_text_length_error


def convert_to_list(values: Any, name: str) -> list[Any]:
    """Convert an iterable, array or DataFrame column to a list. `name` is used in errors."""
    if type(values) is list:
        return values.copy()
    if isinstance(values, str | bytes | os.PathLike):
        option = "data.unlabeled_path" if name == "unlabeled" else "data.path"
        raise SentlabError(
            f"{name} takes a list, but got {repr(values)[:60]}. "
            'For one text, write ["..."]. '
            f'To train from a file, pass "{option}=FILE" instead.'
        )
    if isinstance(values, Mapping | Set) or not (
        isinstance(values, Iterable) or hasattr(values, "shape")
    ):
        raise SentlabError(
            f"{name} takes a list, an array or a column, not a {type(values).__name__}."
        )
    shape = tuple(getattr(values, "shape", (0,)))
    if shape[1:] == (1,):
        return np.asarray(values, object)[:, 0].tolist()
    if len(shape) != 1:
        raise SentlabError(f'{name} has the shape {shape}. Pass one column, as in table["review"].')
    for method_name in ("to_pylist", "tolist"):  # these return built-in types
        if hasattr(values, method_name):
            return getattr(values, method_name)()
    return list(values)


def validate_texts(values: Iterable[str], name: str = "texts") -> list[str]:
    """Return `values` as strings for prediction. A missing value becomes ""; other types raise."""
    texts = convert_to_list(values, name)
    for index, text in enumerate(texts):
        if isinstance(text, str):
            if len(text) > MAX_TEXT_LENGTH:
                raise make_text_length_error(f"{name}[{index}]")
        elif _validate_value(text, name, index) is None:
            texts[index] = ""
        else:
            raise SentlabError(
                f"{name}[{index}] is {repr(text)[:60]}, not a string. Convert it with str()."
            )
    return texts


def _validate_value(value: object, name: str, index: int) -> object:
    """Return `value` as a built-in scalar, or None if it is missing."""
    if getattr(value, "ndim", None) == 0:  # a NumPy or PyTorch scalar
        value = value.item()  # type: ignore[attr-defined]
    if isinstance(value, Iterable) and not isinstance(value, str):
        raise SentlabError(
            f"{name}[{index}] is {repr(value)[:60]}. Each must be one string or number."
        )
    # NaN differs from itself, and comparing pandas' NA gives NA.
    return None if (value != value) is not False else value


def validate_values(values: Iterable[object], name: str) -> list[Any]:
    """Return a column's strings and numbers, with None for each missing value."""
    return [
        value if type(value) in (str, int) else _validate_value(value, name, index)
        for index, value in enumerate(convert_to_list(values, name))
    ]


def validate_cells(values: Iterable[object], name: str) -> list[str]:
    """Convert training texts to strings. A missing value becomes ""."""
    return ["" if value is None else str(value) for value in validate_values(values, name)]


def check_lengths(texts: Sized, labels: Sized) -> None:
    if len(labels) != len(texts):
        raise SentlabError(
            f"texts and labels must have equal lengths, but got {len(texts):,} texts and "
            f"{len(labels):,} labels. Pass one label per text."
        )


def encode_labels(labels: list[Any]) -> tuple[list[int], list[Any]]:
    """Return each label's index and the sorted distinct labels, numbers first."""
    keys = [(type(label) is bool, label) for label in labels]  # distinguishes True from 1

    def get_sort_key(key: tuple[bool, Any]) -> tuple[bool, Any, bool]:
        is_number = isinstance(key[1], Real)
        return not is_number, key[1] if is_number else str(key[1]), key[0]

    key_indices = {key: index for index, key in enumerate(sorted(set(keys), key=get_sort_key))}
    return [key_indices[key] for key in keys], [label for _, label in key_indices]


def to_json_label(label: object) -> Label:
    """Return `label` as a JSON scalar. Other types, such as dates, become strings."""
    return label if type(label) in (str, int, float, bool) else str(label)  # type: ignore[return-value]


def format_label_names(labels: list[Label]) -> list[str]:
    """Format distinct `labels` as distinct strings, for files and the command line."""
    non_string_names = {
        normalize_label(str(label)) for label in labels if not isinstance(label, str)
    }
    return [
        (repr(label) if label in non_string_names else label)
        if isinstance(label, str)
        else normalize_label(str(label))
        for label in labels
    ]
