"""A dataset's rows with their class indices and predefined splits."""

import logging
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..errors import SentlabError, format_names
from .bins import Bins, check_not_continuous, sort_by_score
from .diagnostics import describe_unlabeled_split
from .labels import (
    LabelMapper,
    create_multilabel_error,
    get_label_key,
    get_label_sort_key,
    is_placeholder,
    parse_label_list,
    parse_scale,
)
from .loading import open_store
from .settings import DataSettings, Role, TrainingColumns
from .store import ROLES, StoredTexts, read_store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Corpus:
    name: str  # for messages
    store: Path
    table: pa.Table
    classes: list[str]
    class_values: list[float] | None  # the numeric value of each class, if ordinal
    labels: np.ndarray  # each row's class index, or -1 if unlabelled
    digests: np.ndarray
    # Row indices sorted by digest, so that results are independent of the row order in the files.
    splits: dict[Role, np.ndarray]
    phrases: np.ndarray  # parts of training sentences; never scored
    diagnostics: dict[str, Any]
    training_columns: TrainingColumns | None = None

    def get_column(self, name: str) -> np.ndarray:
        return self.table[name].to_numpy()

    def get_texts(self, rows: np.ndarray) -> StoredTexts:
        return StoredTexts(self.store, rows)

    def format_location(self, row: int) -> str:
        return _format_location(self.table, row)

    def sort_by_digest(self, rows: np.ndarray) -> np.ndarray:
        """Sort `rows` by text digest, so that their order does not leak the labels."""
        return rows[np.argsort(self.digests[rows], kind="stable")]

    def sort_rows(self, rows: np.ndarray) -> np.ndarray:
        return rows[np.lexsort((self.labels[rows], self.digests[rows]))]


def _format_location(table: pa.Table, row: int) -> str:
    return f"{table['file'][row]}, row {table['row'][row]}"


def _check_classes(
    dataset_name: str, class_counts: dict[str, int], label_lengths: list[int]
) -> None:
    row_count, singleton_count = (
        sum(class_counts.values()),
        sum(count == 1 for count in class_counts.values()),
    )
    if len(class_counts) < 2:
        description = (
            f"only one class, {format_names(class_counts)}"
            if class_counts
            else "no row with both text and label"
        )
        raise SentlabError(
            f"{dataset_name}: the training data has {description}. At least 2 "
            "classes are required. "
            "Check the file, and set data.label to the label column."
        )
    check_not_continuous(dataset_name, class_counts)
    if (
        singleton_count > 10
        and singleton_count > len(class_counts) / 2
        and len(class_counts) > row_count / 10
    ) or np.median(label_lengths) > 100:
        raise SentlabError(
            f"{dataset_name}: the label column looks like free text, with "
            f"{len(class_counts):,} distinct values "
            f"in {row_count:,} rows ({format_names(class_counts, 2)}). "
            "Set data.label to a categorical column."
        )


def _order_classes(
    keys: list[str], order: list[str] | None
) -> tuple[list[str], list[float] | None]:
    if order is None:
        keys = sorted(keys, key=get_label_sort_key)
        return keys, parse_scale(keys)
    if sorted(map(get_label_key, order)) != sorted(keys):
        raise SentlabError(
            f"data.order must list each label once, but is [{format_names(order)}]. "
            f"The labels are {format_names(keys)}."
        )
    return list(map(get_label_key, order)), [float(index) for index in range(len(order))]


def _find_classes(
    dataset_name: str, label_counts: Iterable[tuple[str | None, int]], order: list[str] | None
) -> tuple[list[str], list[float] | None]:
    """Derive the classes from the training labels. Each is named by its most frequent alias."""
    alias_counts: dict[str, Counter[str]] = {}
    for alias, count in label_counts:
        if alias is not None and count:
            alias_counts.setdefault(get_label_key(alias), Counter())[alias] += count
    keys, class_values = _order_classes(list(alias_counts), order)
    class_sizes = {
        max(sorted(alias_counts[key]), key=alias_counts[key].__getitem__): alias_counts[key].total()
        for key in keys
    }
    _check_classes(dataset_name, class_sizes, [len(key) for key in keys])
    return list(class_sizes), class_values


def _find_placeholder_codes(
    table: pa.Table, diagnostics: dict[str, Any], known_classes: list[str] | None
) -> list[int]:
    """Return the codes of placeholders, such as -1, that fill a split, and record them."""
    roles = table["role"].to_numpy()
    codes = table["label"].to_numpy()
    aliases = list(diagnostics["spellings"])
    placeholder_codes = []
    for role in ("validation", "test"):
        rows = np.flatnonzero(roles == ROLES.index(role))
        if not len(rows) or (codes[rows] != codes[rows[0]]).any():
            continue
        code = int(codes[rows[0]])
        is_class = (
            aliases[code] in (known_classes or ()) or code in codes[roles == ROLES.index("train")]
        )
        if is_placeholder(aliases[code]) and not is_class:
            placeholder_codes.append(code)
            diagnostics["not_read"].append(
                describe_unlabeled_split(role, str(table["file"][rows[0]]), len(rows))
            )
    return placeholder_codes


def _create_unknown_label_error(
    location: str, split: str, label: str, classes: list[str]
) -> SentlabError:
    is_shell_safe = re.fullmatch(r"[\w.+-]+( [\w.+-]+)*", label, re.ASCII) and label != "null"
    remedy = f", or drop its rows with 'data.labels={{{label}:null}}'" if is_shell_safe else "."
    return SentlabError(
        f"{location}: the {split}label {label[:40]!r} is not in the training data, which has "
        f"{format_names(classes)}. Correct it{remedy}"
    )


def _check_for_label_files(table: pa.Table, labels: np.ndarray, rows: np.ndarray) -> None:
    """Raise if a class is a label file: few unique short lines, and the size of another class."""
    class_sizes = np.bincount(labels[rows])
    lengths = table["length"].to_numpy()
    for label in np.flatnonzero(class_sizes >= 20):
        if (class_sizes == class_sizes[label]).sum() < 2:
            continue
        class_rows = rows[labels[rows] == label]
        if lengths[class_rows].max() > 20 or lengths[rows].max() <= 20:
            continue
        other_rows = np.setdiff1d(rows, class_rows)
        files, other_files = (
            set(table["file"].take(subset).to_pylist()) for subset in (class_rows, other_rows)
        )
        unique_count = len(table["digest"].take(class_rows).unique())
        if unique_count <= len(class_rows) / 5 and files.isdisjoint(other_files):
            raise SentlabError(
                f"{min(files)} has only {unique_count} different lines, so it seems "
                "to hold labels, "
                "not the texts of a class. "
                "Rename the pair of files as in train_text.txt and train_labels.txt."
            )


def load_corpus(settings: DataSettings, known_classes: list[str] | None = None) -> Corpus:
    """Load a dataset. If `known_classes` is given, every label must be one of them."""
    return load_corpus_from_store(open_store(settings), settings, known_classes)


def load_corpus_from_store(
    store: Path, settings: DataSettings, known_classes: list[str] | None = None
) -> Corpus:
    """Build the corpus from a `store` that `write_store` wrote, from files or in-memory data."""
    table, diagnostics = read_store(store)
    for line in diagnostics["read_as"]:
        log.info("%s", line)
    dataset_name = settings.path or settings.source.file or settings.name
    roles, codes, digests = (table[column].to_numpy() for column in ("role", "label", "digest"))
    unique_codes, first_rows = np.unique(codes, return_index=True)
    first_row_by_code = dict(zip(unique_codes.tolist(), first_rows.tolist(), strict=True))

    placeholder_codes = _find_placeholder_codes(table, diagnostics, known_classes)
    label_mapper = LabelMapper(settings.labels)
    bins = Bins(settings.bins) if settings.bins else None

    def map_label(label: str, code: int) -> str | None:
        """Apply `data.bins`, then `data.labels`."""
        bin_name = bins.get_name(label) if bins else None
        location = _format_location(table, first_row_by_code[code]) if settings.labels else ""
        mapped_label = label_mapper(bin_name or label, location)
        if bins and not bin_name and mapped_label == label and label not in (known_classes or ()):
            raise SentlabError(
                f"{_format_location(table, first_row_by_code[code])}: data.bins={settings.bins} "
                f"requires numeric labels, but the label is {label[:40]!r}. "
                "Correct it, or drop its rows with data.labels."
            )
        return mapped_label

    aliases = [
        None if code in placeholder_codes else map_label(label, code)
        for label, code in diagnostics["spellings"].items()
    ]
    keys = {get_label_key(alias) for alias in aliases if alias}
    for code, alias in enumerate(aliases):
        if alias not in (known_classes or ()) and (
            listed_labels := parse_label_list(alias or "", keys)
        ):
            raise create_multilabel_error(
                _format_location(table, first_row_by_code[code]), listed_labels
            )
    if known_classes:
        classes, class_values = known_classes, None
    else:
        counts = np.bincount(codes[roles == ROLES.index("train")], minlength=len(aliases))
        alias_counts = list(zip(aliases, counts.tolist(), strict=True))
        class_order = settings.order
        if bins and not class_order:
            class_order = sort_by_score(diagnostics["spellings"], alias_counts)
        classes, class_values = _find_classes(dataset_name, alias_counts, class_order)

    class_indices = {get_label_key(label): index for index, label in enumerate(classes)}
    for code, alias in enumerate(aliases):
        if alias is not None and get_label_key(alias) not in class_indices:
            split = "" if known_classes else f"{ROLES[roles[first_row_by_code[code]]]} "
            raise _create_unknown_label_error(
                _format_location(table, first_row_by_code[code]), split, alias, classes
            )
    code_to_class = [
        -1 if alias is None else class_indices[get_label_key(alias)] for alias in aliases
    ]
    labels = np.array([*code_to_class, -1])[codes]

    row_order = np.lexsort((labels, digests))
    is_dropped = (labels < 0) & (codes >= 0)
    row_order = row_order[~is_dropped[row_order]]
    is_phrase = table["sentence"].to_numpy()[row_order] != 0
    splits = {
        role: row_order[(roles[row_order] == role_index) & ~is_phrase]
        for role_index, role in enumerate(ROLES)
    }
    _check_for_label_files(table, labels, splits["train"])
    rows_read = {role: count for role, count in diagnostics["rows_read"].items() if count}
    if (
        settings.source.rows
        and (missing_roles := set(settings.source.rows) - set(rows_read))
        and not settings.path
    ):
        raise SentlabError(
            f"data={settings.name}: {dataset_name} has no rows for the splits "
            f"{format_names(missing_roles)}. Delete it and download it again."
        )
    columns = diagnostics.get("columns") and diagnostics["columns"] | {"bins": settings.bins}
    diagnostics = {
        "rows_read": rows_read,
        "official_rows": settings.source.rows,
        "official": settings.source.rows and rows_read == settings.source.rows,
        "read_as": diagnostics["read_as"],
        "not_read": diagnostics["not_read"],
        "faults": diagnostics["faults"],
        "first_fault": diagnostics["first_fault"],
        "dropped_by_label_map": int((is_dropped & ~np.isin(codes, placeholder_codes)).sum()),
    }
    return Corpus(
        dataset_name,
        store,
        table,
        classes,
        class_values,
        labels,
        digests,
        splits,
        row_order[is_phrase],
        diagnostics,
        columns,
    )
