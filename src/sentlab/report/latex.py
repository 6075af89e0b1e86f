"""Write tables as LaTeX that fits the page.

Long cells are wrapped, and a table that is still too large is split. A LaTeX macro then scales down
any table that exceeds the line width of the including document.
"""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

from ..utils.escaping import escape_latex, remove_control_characters
from .table_formats import Table

# In characters and lines of \small type. An article-class page fits 80 by 50.
MAX_WIDTH = 110
MAX_LINES = 44
SINGLE_COLUMN_WIDTH = 58  # in a two-column paper, wider tables span both
NOTE_WIDTH = 80
COLUMN_GAP = 2
MAX_PENDING_FLOATS = 15  # LaTeX fails with "Too many unprocessed floats" otherwise

_MACROS = r"""% Needs \usepackage{booktabs,graphicx}.
% \sentlabfit shrinks a table that is wider than the text.
\providecommand{\sentlabfit}[1]{\small\setlength{\tabcolsep}{5pt}\sbox0{#1}%
  \ifdim\wd0>\linewidth
    \ifdefined\resizebox\resizebox{\linewidth}{!}{\usebox0}%
    \else\tiny\setlength{\tabcolsep}{2pt}#1\fi
  \else\usebox0\fi}
% \sentlabchar prints a character of another script, or under pdfLaTeX its Unicode number.
\providecommand{\sentlabchar}[2]{\ifdefined\Umathcode#1\else{\tiny[#2]}\fi}"""

PREVIEW_DOCUMENT = r"""% Shows the report's tables: pdflatex preview.tex
\documentclass{article}
\usepackage{booktabs,graphicx}
\begin{document}
\input{report.tex}
\end{document}
"""


def _wrap_text(text: str, width: int, max_lines: int = 12) -> list[str]:
    return textwrap.wrap(
        remove_control_characters(text), width, max_lines=max_lines, placeholder="…"
    ) or [""]


def _format_paragraph(text: str) -> str:
    """Escape `text`, and allow line breaks inside words longer than 20 characters."""
    words = textwrap.shorten(remove_control_characters(text), 500, placeholder="…").split()
    word_segments = (
        map(escape_latex, textwrap.wrap(word, 20, break_on_hyphens=False)) for word in words
    )
    return " ".join(r"\allowbreak{}".join(word) for word in word_segments)


def _partition_by_size(sizes: dict[int, int], capacity: int) -> Iterator[list[int]]:
    """Partition consecutive indices so that the `sizes` of each part fit in `capacity`."""
    part: list[int] = []
    used_size = 0
    for index, size in sizes.items():
        if part and used_size + size > capacity:
            yield part
            part = []
            used_size = 0
        part.append(index)
        used_size += size
    yield part


def _format_lines(cells: Sequence[list[str]]) -> Iterator[str]:
    """Yield the tabular lines of one row, whose `cells` may each span several lines."""
    return (" & ".join(line) + r" \\" for line in zip_longest(*cells, fillvalue=""))


class _TableLayout:
    """A table's cells, wrapped into lines."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.text_column_count = table.text_column_count
        text_width = 44 if self.text_column_count < 3 else 26
        self.header = [_wrap_text(text, 16, max_lines=5) for text in table.header]
        self.cells = [
            [
                _wrap_text(text, text_width if column < self.text_column_count else 24)
                for column, text in enumerate(row)
            ]
            for row in table.rows
        ]
        self.widths = [
            COLUMN_GAP + max(len(line) for cell in column for line in cell)
            for column in zip(self.header, *self.cells, strict=True)
        ]

    def partition_columns(self) -> Iterator[list[int]]:
        """Yield the column indices of each part. Every part repeats the text columns."""
        numeric_widths = dict(list(enumerate(self.widths))[self.text_column_count :])
        for part in _partition_by_size(
            numeric_widths, MAX_WIDTH - sum(self.widths[: self.text_column_count])
        ):
            yield [*range(self.text_column_count), *part]

    def partition_rows(self) -> Iterator[list[int]]:
        title_and_notes = (self.table.title, *self.table.get_all_notes())
        reserved_line_count = max(map(len, self.header)) + sum(
            min(len(text), 500) // NOTE_WIDTH + 1 for text in title_and_notes
        )
        heights = {
            row: max(map(len, cells)) + 2 * (row in self.table.sections)
            for row, cells in enumerate(self.cells)
        }
        return _partition_by_size(heights, MAX_LINES - reserved_line_count)

    def _format_cell(self, row: int, column: int) -> list[str]:
        first_line, *remaining_lines = map(escape_latex, self.cells[row][column])
        if (row, column) in self.table.bold:
            first_line = rf"\textbf{{\boldmath {first_line}}}"
        if mark := self.table.marks.get((row, column)):
            first_line += rf"\rlap{{\textsuperscript{{{escape_latex(mark)}}}}}"
        indent = r"\quad " if column < self.text_column_count else ""
        return [first_line, *(indent + line for line in remaining_lines)]

    def render_tabular(self, rows: list[int], columns: list[int]) -> Iterator[str]:
        alignment = "".join("l" if column < self.text_column_count else "r" for column in columns)
        yield rf"\begin{{tabular}}{{{alignment}}}"
        yield r"\toprule"
        yield from _format_lines(
            [list(map(escape_latex, self.header[column])) for column in columns]
        )
        for row in rows:
            section_starts = [start for start in self.table.sections if start <= row]
            if row == rows[0] or row in section_starts:
                yield r"\midrule"
                if section_starts:
                    heading = escape_latex(self.table.sections[max(section_starts)])
                    yield rf"\multicolumn{{{len(columns)}}}{{l}}{{\emph{{{heading}}}}} \\"
            yield from _format_lines([self._format_cell(row, column) for column in columns])
        yield r"\bottomrule"
        yield r"\end{tabular}"


def _render_floats(table: Table) -> Iterator[str]:
    layout = _TableLayout(table)
    parts = [
        (rows, columns)
        for columns in layout.partition_columns()
        for rows in layout.partition_rows()
    ]
    for number, (rows, columns) in enumerate(parts, 1):
        is_wide = sum(layout.widths[column] for column in columns) > SINGLE_COLUMN_WIDTH
        environment = "table*" if is_wide or len(parts) > 1 else "table"
        title = table.title + (f" (part {number} of {len(parts)})" if len(parts) > 1 else "")
        lines = [
            rf"\begin{{{environment}}}[htbp]",
            r"\centering",
            rf"\caption{{{_format_paragraph(title)}}}",
            r"\smallskip",
            r"\sentlabfit{%",
            "\n".join(layout.render_tabular(rows, columns)) + "}",
        ]
        if notes := " ".join(
            _format_paragraph(note.rstrip(".") + ".") for note in table.get_all_notes()
        ):
            lines.append(rf"\par\smallskip{{\raggedright\footnotesize {notes}\par}}")
        yield "\n".join([*lines, rf"\end{{{environment}}}"])


def render_latex(tables: Iterable[Table], label: str = "") -> str:
    r"""Return LaTeX source for \input. `label` is the \ref label of the first table."""
    blocks = [_MACROS]
    floats = (part for table in tables for part in _render_floats(table))
    for number, part in enumerate(floats, 1):
        blocks.append(part + "\n\\clearpage" * (number % MAX_PENDING_FLOATS == 0))
    text = "\n\n".join(blocks) + "\n"
    after_caption = "\n\\smallskip\n"
    return text.replace(after_caption, f"\\label{{{label}}}{after_caption}", 1) if label else text
