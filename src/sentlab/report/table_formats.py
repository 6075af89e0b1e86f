"""A table of strings, with plain-text and Markdown formatting."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ..utils.escaping import escape_markdown, remove_control_characters

CellPosition = tuple[int, int]  # a cell's row and column


def format_range(counts: set[int]) -> str:
    """Return "2 to 5" for several `counts`, or "2" for one."""
    return " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)
    text_column_count: int = 1  # the remaining columns are numeric
    bold: set[CellPosition] = field(default_factory=set)  # the best score of each column
    marks: dict[CellPosition, str] = field(default_factory=dict)  # suffixes for the cells' values
    sections: dict[int, str] = field(default_factory=dict)  # headings, by their first row's index

    def get_all_notes(self, emphasis: str = "bold") -> list[str]:
        emphasis_notes = [f"The best score is in {emphasis}."] if self.bold else []
        return emphasis_notes + self.notes

    def _format_cells(self, escape: Callable[[str], str], bold_template: str) -> list[list[str]]:
        """Return the escaped rows with their marks, and the best cells in `bold_template`."""
        cells = [list(map(escape, row)) for row in self.rows]
        for row, column in self.bold:
            cells[row][column] = bold_template.format(cells[row][column])
        for (row, column), mark in self.marks.items():
            cells[row][column] += escape(mark)
        return cells

    def format_plain_text(self) -> str:
        cells = self._format_cells(remove_control_characters, "[{}]")
        for row, line in enumerate(cells if self.bold or self.marks else ()):
            for column in range(self.text_column_count, len(line)):  # align the digits
                line[column] += " " * (
                    ((row, column) not in self.bold) + ((row, column) not in self.marks)
                )
        cells.insert(0, list(map(remove_control_characters, self.header)))
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = []
        for row, line in enumerate(cells, -1):
            if row in self.sections:
                lines.append(f"{self.sections[row]}:")
            padded = (
                cell.ljust(width) if column < self.text_column_count else cell.rjust(width)
                for column, (cell, width) in enumerate(zip(line, widths, strict=True))
            )
            lines.append("  ".join(padded).rstrip())
        lines += map(remove_control_characters, self.get_all_notes("brackets"))
        return "\n  ".join([remove_control_characters(self.title), *lines])

    def format_markdown(self) -> str:
        numeric_column_count = len(self.header) - self.text_column_count
        lines = [
            list(map(escape_markdown, self.header)),
            ["---"] * self.text_column_count + ["--:"] * numeric_column_count,
        ]
        for row, line in enumerate(self._format_cells(escape_markdown, "**{}**")):
            if row in self.sections:
                lines.append([f"*{self.sections[row]}*", *[""] * (len(line) - 1)])
            lines.append(line)
        body = (f"| {' | '.join(line)} |" for line in lines)
        notes = (f"\n{escape_markdown(note)}" for note in self.get_all_notes())
        return "\n".join([f"## {escape_markdown(self.title)}", "", *body, *notes])
