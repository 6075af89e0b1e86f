"""The first rows of a table, from which its columns' purposes are inferred."""

import re
from collections.abc import Iterable, Sequence
from itertools import islice
from statistics import mean, mode

from ...errors import SentlabError, format_names
from ..labels import get_label_key
from ..settings import Part
from .headers import count_subheaders, find_header_index, merge_header_rows
from .naming_conventions import (
    QUANTITY_WORDS,
    are_class_like,
    is_identifier,
    is_number,
    normalize_name,
    tokenize_name,
)
from .nested import MAX_NESTED_COLUMNS, KeyPath, find_key_paths, get_nested_value, is_container

PREVIEW_ROW_COUNT = 200
_YAML_LITERAL = re.compile(r"(?i)|null|none|true|false|inf|nan|\d[\d_e]*")  # on a command line


def format_cell(cell: object) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    return "" if cell is None or cell != cell else str(cell)  # NaN != NaN


class TablePreview:
    """A table's column names and first values. `cells` are its first rows that are not empty."""

    def __init__(self, cells: Sequence[Sequence[object]], part: Part, location: str) -> None:
        self.part = part
        self.location = location
        rows = [[format_cell(cell).strip() for cell in row] for row in cells]
        width = mode(sum(map(bool, row)) for row in reversed(rows))
        header_index = find_header_index(rows, part, width)
        self.header_row_count = 0
        if header_index is None:
            self.first_data_row_index = next(
                index for index, row in enumerate(rows) if len(row) >= width
            )
            self.names = [str(index + 1) for index in range(mode(map(len, rows)))]
            self.aliases: list[set[str]] = [set() for _ in self.names]
        else:
            self.header_row_count = 1 if part.header else 1 + count_subheaders(rows, header_index)
            self.first_data_row_index = header_index + self.header_row_count
            self.names, self.aliases = merge_header_rows(
                rows[header_index : self.first_data_row_index]
            )
        self.has_header = header_index is not None
        header_rows = rows[
            self.first_data_row_index - self.header_row_count : self.first_data_row_index
        ]
        body = [row for row in rows[self.first_data_row_index :] if row not in header_rows]
        self.values = [
            [row[index] for row in body if index < len(row) and row[index]]
            for index in range(len(self.names))
        ]
        self.container_indices: set[int] = (
            set()
        )  # columns of objects, which are neither text nor label
        self.key_paths: list[KeyPath] = []  # of the nested columns, which follow the others
        self._add_nested_columns(cells[self.first_data_row_index :])

    def _add_nested_columns(self, rows: Sequence[Sequence[object]]) -> None:
        """Append a column with a dotted name, such as `review.text`, for each nested value."""
        for index in range(len(self.names)):
            cells = [get_nested_value(row, (index,)) for row in rows]
            if is_container(cells):
                self.container_indices.add(index)
                self.values[index] = []
                paths = find_key_paths(cells, (index,))
                self.key_paths += islice(paths, MAX_NESTED_COLUMNS - len(self.key_paths))
        for path in self.key_paths:
            self.names.append(".".join([self.names[path[0]], *map(str, path[1:])]))
            self.aliases.append(set())
            values = (format_cell(get_nested_value(row, path)).strip() for row in rows)
            self.values.append(list(filter(None, values)))

    def get_last_word(self, index: int) -> str:
        """Return the last word of the column's name: `rating` for `user.star_rating`.

        A wrapper key is skipped, as in `title.label` when `content.label` also exists.
        """
        parent, _, key = self.names[index].rpartition(".")
        is_wrapper = key == "value" or sum(name.endswith(f".{key}") for name in self.names) > 1
        words = tokenize_name(parent if parent and is_wrapper else key)
        return words[-1] if words else ""

    def find_by_names(self, names: Iterable[str]) -> list[int]:
        """Return the indices of the columns whose normalised name, or else alias, is in `names`."""
        requested_names = set(names)
        matches = [
            column_index
            for column_index, name in enumerate(self.names)
            if normalize_name(name) in requested_names
        ]
        return matches or [
            index for index, aliases in enumerate(self.aliases) if aliases & requested_names
        ]

    def find_matches(self, requested_name: str) -> list[int]:
        """Return the indices of the columns that match `requested_name`, a name or number."""
        exact_matches = [
            column_index for column_index, name in enumerate(self.names) if name == requested_name
        ]
        matches = exact_matches or self.find_by_names({normalize_name(requested_name)} - {""})
        if (
            not matches
            and requested_name.isdecimal()
            and 1 <= int(requested_name) <= len(self.names)
        ):
            return [int(requested_name) - 1]
        return matches

    def get_column_index(self, purpose: str, requested_name: str) -> int:
        matches = self.find_matches(requested_name)
        if len(matches) != 1:
            raise SentlabError(
                f"{self.location} has {len(matches) or 'no'} columns called {requested_name!r}. "
                f"Its columns are {format_names(self.names)}. Instead, use "
                f"{self.format_options(purpose, matches)}"
            )
        if matches[0] in self.container_indices:
            prefix = f"{self.names[matches[0]]}."
            children = [index for index, name in enumerate(self.names) if name.startswith(prefix)]
            raise SentlabError(
                f"{self.location}: {self.part.format_option(purpose, requested_name)} names a "
                f"column of nested values. Instead, use {self.format_options(purpose, children)}"
            )
        return matches[0]

    def format_options(self, purpose: str, columns: Sequence[int] = ()) -> str:
        """Format the options that select each of `columns`, without needing shell quotes."""

        def format_column_name(column_index: int) -> str:
            name = self.names[column_index]
            if re.fullmatch(r"[a-zA-Z_]\w*(\.\w+)+", name) and self.find_matches(name) == [
                column_index
            ]:
                return name
            word = re.sub(r"\W+", "_", name).strip("_")
            is_safe = len(word) <= 40 and (name.isdecimal() or not _YAML_LITERAL.fullmatch(word))
            return (
                word
                if is_safe and self.find_matches(word) == [column_index]
                else str(column_index + 1)
            )

        selectable_indices = [
            index for index in range(len(self.names)) if index not in self.container_indices
        ]
        selected_indices = (columns or selectable_indices)[:12]
        return " or ".join(
            self.part.format_option(purpose, format_column_name(column_index))
            for column_index in selected_indices
        )

    def compute_mean_length(self, column_index: int) -> float:
        return mean(map(len, self.values[column_index] or [""]))

    def has_low_cardinality(self, column_index: int) -> bool:
        """Return whether at most half of the values are distinct. Sorted data may have one."""
        values = self.values[column_index]
        return bool(values) and len(set(map(get_label_key, values))) <= len(values) / 2

    def is_categorical_or_numeric(self, column_index: int) -> bool:
        """Return whether the column is numeric or categorical with single-word values."""
        values = self.values[column_index]
        is_categorical = self.has_low_cardinality(column_index) and all(
            value.isascii() and value.isalnum() for value in values
        )
        return bool(values) and (is_categorical or all(map(is_number, values)))

    def has_class_values(self, column_index: int) -> bool:
        """Return whether the column's values are typical class names, such as 0 and 1."""
        values = self.values[column_index]
        has_quantity_name = not QUANTITY_WORDS.isdisjoint(tokenize_name(self.names[column_index]))
        is_quantity = has_quantity_name and all(map(is_number, values))
        return (
            are_class_like(values) and not self.is_row_identifier(column_index) and not is_quantity
        )

    def is_row_identifier(self, column_index: int) -> bool:
        values = self.values[column_index]
        are_all_distinct = len(values) > 5 and len(set(values)) == len(values)
        return is_identifier(self.names[column_index]) or (
            are_all_distinct and all(map(str.isdecimal, values))
        )
