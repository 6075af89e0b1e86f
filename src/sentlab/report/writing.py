"""Assemble the report and write its files."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader

from ..errors import SentlabError
from ..runs.store.reading import find_runs
from ..utils.output_directory import OutputDirectory
from . import tables
from .analysis import ErrorAnalysis
from .commands import format_command
from .csv_files import build_comparisons_csv, build_results_csv
from .figures import FigureBuilder
from .latex import PREVIEW_DOCUMENT, render_latex
from .plotting import RenderedFigure
from .studies import Study, make_studies
from .summary_table import build_summary_table
from .table_formats import Table

_METHOD_NOTE = (
    "Scores are percentages (but MAE, perplexity and plugins' metrics): the mean ± the standard "
    "deviation over seeds. Intervals and tests allow for both the test sample and the seeds. "
    "Seconds include cached work at its full cost. Runs on different test data are never paired."
)


class StudySection(NamedTuple):
    """The report's tables, figures and error analysis for one study."""

    study: Study
    tables: list[Table]
    figures: list[RenderedFigure]
    analysis: ErrorAnalysis


def _filter_nonempty_tables(*candidates: Table) -> list[Table]:
    return [table for table in candidates if table.rows]


def _build_figure_files(rendered_figures: Iterable[RenderedFigure]) -> dict[str, str | bytes]:
    files: dict[str, str | bytes] = {}
    name_counts: Counter[str] = Counter()
    for figure in rendered_figures:
        name = re.sub(r"\W+", "_", figure.title).lower()[-80:]
        name_counts[name] += 1
        if name_counts[name] > 1:
            name += f"-{name_counts[name]}"
        files[f"figures/{name}.svg"] = figure.svg
        files[f"figures/{name}.pdf"] = figure.pdf
    return files


def write_report(
    root_directories: Iterable[Path],
    output_directory: Path,
    significance_level: float = 0.05,
    metric: str = "accuracy",
    baseline: str | None = None,
) -> str:
    """Write the report's files, and return its tables as plain text."""
    if not 0 < significance_level < 1:
        raise SentlabError(
            f"--level must be strictly between 0 and 1, such as 0.05, not {significance_level}."
        )
    runs, incomplete_runs = find_runs(root_directories)
    if not runs:
        reasons = (
            f"\n{tables.build_incomplete_runs_table(incomplete_runs).format_plain_text()}"
            if incomplete_runs
            else ""
        )
        raise SentlabError(
            "The given directories contain no finished run. "
            f"Run sentlab train first, or pass another directory.{reasons}"
        )
    studies = make_studies(runs, significance_level, metric, baseline)
    summary_table = build_summary_table(studies)
    figure_builder = FigureBuilder(studies)
    overview_figures = list(figure_builder.draw_overview())
    sections = [
        StudySection(
            study,
            _filter_nonempty_tables(
                tables.build_results_table(study), tables.build_comparisons_table(study)
            ),
            list(figure_builder.draw_study(study)),
            ErrorAnalysis(study),
        )
        for study in studies
    ]
    final_tables = _filter_nonempty_tables(
        tables.build_transfer_table(studies), tables.build_incomplete_runs_table(incomplete_runs)
    )
    all_tables = [
        summary_table,
        *(table for section in sections for table in section.tables),
        *final_tables,
    ]
    rendered_figures = [
        *overview_figures,
        *(figure for section in sections for figure in section.figures),
    ]

    templates = Environment(loader=PackageLoader(__package__, "."), autoescape=True)
    page = templates.get_template("page.html").render(
        method_note=_METHOD_NOTE,
        summary_table=summary_table,
        overview_figures=overview_figures,
        sections=sections,
        final_tables=final_tables,
        format_command=format_command,
    )
    markdown = [
        "# sentlab report",
        *(table.format_markdown() for table in all_tables),
        _METHOD_NOTE,
    ]
    files = {
        "report.html": page.strip(),
        "report.md": "\n\n".join(markdown) + "\n",
        "table.tex": render_latex([summary_table], label="tab:results"),
        "report.tex": render_latex(all_tables),
        "preview.tex": PREVIEW_DOCUMENT,
        "results.csv": build_results_csv(studies),
        "comparisons.csv": build_comparisons_csv(studies),
        **_build_figure_files(rendered_figures),
    }
    OutputDirectory(output_directory, "choose another directory with --out").replace_all(files)
    return "\n\n".join(table.format_plain_text() for table in all_tables)
