"""Infer the purpose of each column of a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from ...errors import SentlabError, format_names
from ..labels import SPLIT_NAMES
from ..settings import FROM_FILE_NAME, NO_COLUMN, TrainingColumns
from .naming_conventions import (
    GROUP_COLUMNS,
    LABEL_NAMES,
    LABEL_SUFFIXES,
    LABEL_TIERS,
    SPLIT_COLUMNS,
    TEXT_NAMES,
    TEXT_TIERS,
    has_class_word,
    is_class_like,
    normalize_name,
)
from .nested import KeyPath
from .table_preview import PREVIEW_ROW_COUNT, TablePreview

MIN_GROUP_COUNT = 10  # fewer groups are too few for a grouped split


@dataclass(frozen=True)
class ColumnMapping:
    """The index of each used column."""

    names: list[str]
    has_header: bool
    text: list[int]
    label: int | None
    split: int | None
    id: int | None
    group: int | None
    answer: int | None  # Prodigy's accept/reject column
    row_filter: dict[int, str]
    key_paths: list[KeyPath]  # of the nested columns, which are the last of `names`
    listed_indices: list[int]  # the columns shown in messages: named or non-empty, and not expanded

    @cached_property
    def column_count(self) -> int:
        """The number of cells in a row of the file."""
        return len(self.names) - len(self.key_paths)

    @cached_property
    def unique_names(self) -> list[str]:
        """The column names, with duplicates made unique by a numeric suffix."""
        names = self.names[: self.column_count]
        return [
            name + f"_{column_index + 1}" * (name in names[:column_index])
            for column_index, name in enumerate(names)
        ]

    @cached_property
    def used_columns(self) -> list[tuple[str, int]]:
        """The purpose and the index of each column that is used."""
        used_columns = [("text", column_index) for column_index in self.text]
        used_columns += [
            (purpose, getattr(self, purpose))
            for purpose in ("label", "split", "id", "group", "answer")
        ]
        return [(purpose, index) for purpose, index in used_columns if index is not None]

    def get_used_names(self) -> TrainingColumns:
        """Return the text and label columns by name, or by number where a name is not unique."""

        def get_name(index: int) -> str:
            name = self.names[index]
            return name if name and self.names.count(name) == 1 else str(index + 1)

        label = None if self.label is None else get_name(self.label)
        text = list(map(get_name, self.text))
        return {"text": text, "label": label, "column_count": self.column_count, "bins": None}

    def __str__(self) -> str:
        names = [
            name or f"column {column_number}" for column_number, name in enumerate(self.names, 1)
        ]
        used_description = ", ".join(
            f"{purpose} = {names[column_index]!r}" for purpose, column_index in self.used_columns
        )
        used_indices = {column_index for _, column_index in self.used_columns}
        unused_names = [
            names[column_index]
            for column_index in self.listed_indices
            if column_index not in used_indices
        ]
        return used_description + f"; not used: {format_names(unused_names, 30)}" * bool(
            unused_names
        )


def _require_single_match(preview: TablePreview, purpose: str, matches: list[int]) -> int:
    if len(matches) > 1:
        raise SentlabError(
            f"{preview.location}: any of {format_names(preview.names[index] for index in matches)} "
            f"could be the {purpose} column. Select one with "
            f"{preview.format_options(purpose, matches)}"
        )
    return matches[0]


def _match_by_tier(
    preview: TablePreview, tiers: Sequence[frozenset[str]], candidates: list[int]
) -> list[int]:
    matches = (
        [column_index for column_index in preview.find_by_names(tier) if column_index in candidates]
        for tier in tiers
    )
    return next(filter(None, matches), [])


def _make_ambiguous_column_error(
    preview: TablePreview, purpose: str, candidates: list[int]
) -> SentlabError:
    message_prefix = f"{preview.location}: cannot tell which column holds the {purpose}."
    remedy = (
        f"Select one with {preview.format_options(purpose, candidates)}"
        if candidates
        else f"Add a {purpose} column."
    )
    if purpose == "label" and len(candidates) == 1:
        remedy = (
            f"Neither the name nor the values of {preview.names[candidates[0]]!r} indicate "
            "a label column. "
            f"If it is the label, add {preview.format_options(purpose, candidates)}"
        )
    return SentlabError(f"{message_prefix} Its columns are {format_names(preview.names)}. {remedy}")


def _find_text_column(preview: TablePreview, unassigned_indices: list[int]) -> int:
    """Return the column with a known text name, unless it is categorical; else the longest."""
    text_candidates = [
        column_index
        for column_index in unassigned_indices
        if not preview.is_categorical_or_numeric(column_index)
    ]
    name_matches = _match_by_tier(preview, TEXT_TIERS, unassigned_indices)
    max_mean_length = max(map(preview.compute_mean_length, text_candidates), default=0)
    if max_mean_length > 2 * min(map(preview.compute_mean_length, name_matches), default=0):
        name_matches = _match_by_tier(preview, TEXT_TIERS, text_candidates)
    if name_matches:
        return _require_single_match(preview, "text", name_matches)
    candidates = [
        column_index
        for column_index in unassigned_indices
        if preview.values[column_index]
        and column_index not in preview.find_by_names(LABEL_TIERS[0])
    ]
    sorted_by_length = sorted(candidates, key=preview.compute_mean_length, reverse=True)
    if len(sorted_by_length) == 1 or (
        sorted_by_length
        and preview.compute_mean_length(sorted_by_length[0])
        > 2 * preview.compute_mean_length(sorted_by_length[1])
    ):
        return sorted_by_length[0]
    if (
        [index for index in sorted_by_length if preview.get_last_word(index) in TEXT_NAMES]
        == sorted_by_length[:1]
        != []
    ):
        return sorted_by_length[0]
    raise _make_ambiguous_column_error(preview, "text", candidates)


def _resolve_label_source(
    preview: TablePreview, unassigned_indices: list[int], class_name: str
) -> int | None:
    """Return the label column, or None if `class_name` (the file or sheet name) is the label."""
    if name_matches := _match_by_tier(preview, LABEL_TIERS[:1], unassigned_indices):
        return _require_single_match(preview, "label", name_matches)
    likely_columns = _match_by_tier(preview, LABEL_TIERS, unassigned_indices) or list(
        filter(preview.has_class_values, unassigned_indices)
    )
    if is_class_like(class_name):
        competing_columns = likely_columns
    elif len(likely_columns) == 1:
        return likely_columns[0]
    else:
        competing_columns = likely_columns or [
            column_index
            for column_index in unassigned_indices
            if preview.has_low_cardinality(column_index)
            and not preview.is_row_identifier(column_index)
        ]
    if not competing_columns:
        return None
    raise SentlabError(
        f"{preview.location}: the label could be its name, {class_name!r}, or the column "
        f"{format_names(preview.names[index] for index in competing_columns)}. Select one with "
        f"{preview.part.format_option('label', FROM_FILE_NAME)} or "
        f"{preview.format_options('label', competing_columns)}"
    )


def _find_label_like_column(preview: TablePreview, candidates: list[int]) -> int | None:
    """Return the single one of `candidates` whose name or values indicate a label, or None.

    Numeric and boolean columns with an unrecognised name qualify only as the sole candidate.
    """
    name_matches = [index for index in candidates if preview.get_last_word(index) in LABEL_SUFFIXES]
    value_matches = list(filter(preview.has_class_values, candidates))
    word_matches = [
        index for index in value_matches if any(map(has_class_word, preview.values[index]))
    ]
    likely_columns = {*name_matches, *word_matches} if name_matches else set(value_matches)
    if len(likely_columns) == 1 and (name_matches or word_matches or len(candidates) == 1):
        return likely_columns.pop()
    return None


def _find_label_column(
    preview: TablePreview, unassigned_indices: list[int], training_columns: ColumnMapping | None
) -> int | None:
    """Return the label's index; None if the file name is the label or held-out rows have none."""
    part = preview.part
    is_held_out = part.role != "train"
    if is_held_out and training_columns and training_columns.has_header and preview.has_header:
        if training_columns.label is None:
            return None
        if same_name_columns := preview.find_by_names(
            [normalize_name(training_columns.names[training_columns.label])]
        ):
            return same_name_columns[0]
        unassigned_indices = [
            column_index
            for column_index in unassigned_indices
            if column_index
            not in preview.find_by_names(map(normalize_name, training_columns.names))
        ]
    has_same_shape = (
        training_columns
        and not preview.has_header
        and len(preview.names) == len(training_columns.names)
    )
    if (
        is_held_out
        and training_columns
        and has_same_shape
        and training_columns.label in unassigned_indices
    ):
        return training_columns.label
    if part.class_name:
        return _resolve_label_source(preview, unassigned_indices, part.class_name)
    if name_matches := _match_by_tier(preview, LABEL_TIERS, unassigned_indices):
        values = set(preview.values[name_matches[0]])
        if len(values) == 1 and values.pop().startswith(("{", "[]")):  # may be constant metadata
            name_matches = [
                index for index in preview.find_by_names(LABEL_NAMES) if index in unassigned_indices
            ]
        return _require_single_match(preview, "label", name_matches)
    candidates = [
        column_index
        for column_index in unassigned_indices
        if preview.values[column_index] and not preview.is_row_identifier(column_index)
    ]
    if len(candidates) > 1 or (
        is_held_out and candidates and len(preview.values[candidates[0]]) >= 20
    ):
        candidates = list(filter(preview.has_low_cardinality, candidates))
    if (label := _find_label_like_column(preview, candidates)) is not None:
        return label
    if is_held_out and not candidates:
        return None
    raise _make_ambiguous_column_error(preview, "label", candidates or unassigned_indices)


def _find_split_column(preview: TablePreview) -> int | None:
    """Return the split column's index. A column whose values are not split names is ignored."""
    for column_index in sorted(
        preview.find_by_names(SPLIT_COLUMNS),
        key=lambda column_index: normalize_name(preview.names[column_index]) != "split",
    ):
        are_splits = [value.lower() in SPLIT_NAMES for value in preview.values[column_index]]
        if normalize_name(preview.names[column_index]) == "split":
            if any(are_splits) or not are_splits:
                return column_index
        elif are_splits and all(are_splits):
            return column_index
    return None


def _find_group_column(preview: TablePreview) -> int | None:
    names = list(map(normalize_name, preview.names))
    for column_index in (names.index(name) for name in GROUP_COLUMNS if name in names):
        values = preview.values[column_index]
        if len(set(values)) >= MIN_GROUP_COUNT or len(values) >= PREVIEW_ROW_COUNT / 2:
            return column_index
    return None


def _find_answer_column(preview: TablePreview) -> int | None:
    for column_index in preview.find_by_names(["answer"]):
        if preview.values[column_index] and {"accept", "reject", "ignore"}.issuperset(
            preview.values[column_index]
        ):
            return column_index
    return None


def find_training_text_columns(preview: TablePreview) -> list[int]:
    """Return the indices of the model's training text columns, or [] if `preview` has none."""
    columns = preview.part.training_columns
    if columns is None or preview.part.match:
        return []
    names = columns["text"]
    matches = [preview.find_matches(name) for name in names]
    if any(map(str.isdecimal, names)):  # column numbers are valid only for the same layout
        is_text = [
            len(match_indices) == 1 and not preview.is_categorical_or_numeric(match_indices[0])
            for match_indices in matches
        ]
        has_other_text = bool(preview.find_by_names(TEXT_NAMES - set(map(normalize_name, names))))
        may_lack_label = len(names) > 1 and not preview.has_header
        has_same_width = len(preview.names) == columns["column_count"] or may_lack_label
        has_same_layout = has_same_width and all(is_text) and not has_other_text
        return [match_indices[0] for match_indices in matches] if has_same_layout else []
    if any(matches) and not all(matches):
        present_indices = [index for match_indices in matches for index in match_indices]
        raise SentlabError(
            f"{preview.location}: the model was trained on the columns {format_names(names)} "
            f"joined, but this table's columns are {format_names(preview.names)}. Add the missing "
            "columns or, to read a single column, use "
            f"{preview.format_options('text', present_indices)}"
        )
    return (
        [match_indices[0] for match_indices in matches]
        if all(len(match_indices) == 1 for match_indices in matches)
        else []
    )


def _find_training_label_column(preview: TablePreview) -> int | None:
    name = preview.part.training_columns and preview.part.training_columns["label"]
    matches = preview.find_by_names([normalize_name(name)]) if name else []
    return matches[0] if len(matches) == 1 else None


def infer_column_mapping(
    preview: TablePreview, training_columns: ColumnMapping | None = None
) -> ColumnMapping:
    """Infer the purpose of each column of `preview`.

    A held-out table is expected to have the training table's columns, `training_columns`.
    """
    part = preview.part
    is_labeled = part.role != "unlabeled"
    is_training = part.role == "train"

    def resolve_column(purpose: str, default_index: int | None) -> int | None:
        requested_name = getattr(part, purpose)
        if not requested_name:
            return default_index
        if requested_name == FROM_FILE_NAME or (requested_name == NO_COLUMN and purpose != "label"):
            return None
        if (
            not is_training
            and not preview.find_matches(requested_name)
            and (training_columns or purpose == "group")
        ):
            return None
        return preview.get_column_index(purpose, requested_name)

    label = resolve_column("label", None) if is_labeled else None
    split = resolve_column("split", _find_split_column(preview)) if is_training else None
    group = resolve_column("group", _find_group_column(preview)) if is_labeled else None
    row_id = (
        resolve_column("id", next(iter(preview.find_by_names(["id"])), None))
        if is_labeled
        else None
    )
    if label is not None and not part.split and split == label:
        split = None
    answer = _find_answer_column(preview) if is_labeled else None
    reserved_indices = {label, split, group, row_id, *preview.container_indices}
    unassigned_indices = [
        column_index
        for column_index in range(len(preview.names))
        if column_index not in reserved_indices
    ]
    text = [preview.get_column_index("text", name) for name in part.text or ()]
    if not text and (text := find_training_text_columns(preview)) and is_labeled and not part.label:
        label = _find_training_label_column(preview)
    if not text and part.needs_text:
        text = [_find_text_column(preview, unassigned_indices)]
    unassigned_indices = [
        column_index for column_index in unassigned_indices if column_index not in text
    ]
    if is_labeled and not part.label and label is None:
        choice_indices = (
            preview.find_by_names(["accept"]) if answer is not None else []
        )  # Prodigy's multiple choice
        label = (
            choice_indices[0]
            if choice_indices
            else _find_label_column(preview, unassigned_indices, training_columns)
        )
    if label in text:
        raise SentlabError(
            f"{preview.location}: column {preview.names[text[0]]!r} cannot be both text and label. "
            f"Its columns are {format_names(preview.names)}. Select a different text or label "
            "column."
        )
    return ColumnMapping(
        names=preview.names,
        has_header=preview.has_header,
        text=text,
        label=label,
        split=split,
        id=row_id,
        group=group,
        answer=None if answer == label else answer,
        row_filter={
            preview.get_column_index("text", name): value
            for name, value in (part.where or {}).items()
        },
        key_paths=preview.key_paths,
        listed_indices=[
            index
            for index, name in enumerate(preview.names)
            if (name or preview.values[index])
            and not any(path[0] == index for path in preview.key_paths)
        ],
    )
