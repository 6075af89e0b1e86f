"""Build the summary table: a row for each system, and a column for each dataset."""

from collections.abc import Iterable, Iterator
from statistics import mean

from .grouping import group_by_key
from .naming import get_override_keys, is_task_key
from .rows import Row, find_differing_keys, get_finish_time
from .studies import FIRST_IS_BETTER, SECOND_IS_BETTER, TOO_FEW_SEEDS, Study
from .table_formats import Table, format_range

MISSING_CELL = "–"
_VERDICT_MARKERS = {FIRST_IS_BETTER: "*", SECOND_IS_BETTER: "†", TOO_FEW_SEEDS: "?"}
_SECTION_HEADINGS = {  # by `Row.kind`
    (False, True): "Transductive",
    (True, False): "With pretrained models",
    (True, True): "With pretrained models, transductive",
}


def _format_names(names: Iterable[str], max_count: int = 6) -> str:
    unique_names = list(dict.fromkeys(names))
    return ", ".join(unique_names[:max_count]) + (
        f" and {len(unique_names) - max_count} more" if unique_names[max_count:] else ""
    )


def _group_systems(studies: list[Study]) -> list[list[Row]]:
    """List each system's rows, in the table's order: by section, the baseline first, by name."""
    baselines = {study.baseline.label for study in studies if study.baseline}
    summary_rows = [row for study in studies for row in study.summary_rows]
    summary_rows.sort(
        key=lambda row: (row.ranking_group, row.label not in baselines, row.label.casefold())
    )
    return group_by_key(summary_rows, lambda row: (row.ranking_group, row.label))


def _find_best_rows(study: Study) -> Iterator[Row]:
    """Yield the best rows of each section that has several. Equal rounded scores are ties."""
    metric_definition = study.metric_definition
    select_best = min if metric_definition.lower_is_better else max
    scored_rows = [row for row in study.summary_rows if row.get_scores(study.metric)]
    for section_rows in group_by_key(scored_rows, lambda row: row.ranking_group):
        rounded_scores = {
            row: float(metric_definition.format_score(mean(row.get_scores(study.metric))))
            for row in section_rows
        }
        best_score = select_best(rounded_scores.values())
        yield from (
            row
            for row in section_rows
            if rounded_scores[row] == best_score and len(section_rows) > 1
        )


def _format_title(studies: list[Study]) -> str:
    title = f"Test {studies[0].metric_definition.heading_with_unit}"
    seed_counts = {len(row.runs) for study in studies for row in study.summary_rows} - {1}
    if not seed_counts:
        return title
    return f"{title}: mean ± standard deviation over {format_range(seed_counts)} seeds"


def _build_marker_notes(studies: list[Study], marks: set[str]) -> Iterator[str]:
    if not studies[0].metric_definition.decompose:
        yield f"Paired tests need the code of {studies[0].metric}. Add --plugin FILE.py."
        return
    baseline = next((study.baseline for study in studies if study.baseline), None)
    if not baseline:
        return
    yield (
        f"Significantly better (*) or worse (†) than {baseline.label}: a paired test at "
        f"p < {studies[0].alpha:g}, with Holm's correction in each column."
    )
    if "?" in marks:
        yield "? Not tested, since this row or the baseline needs a second seed."
    untested_titles = [
        study.title
        for study in studies
        if not (study.baseline and study.baseline.get_scores(study.metric))
    ]
    if untested_titles:
        names = _format_names(untested_titles)
        yield f"Not tested, since the baseline has no score there: {names}."


def _build_notes(studies: list[Study], systems: list[list[Row]]) -> Iterator[str]:
    """Yield the footnotes about differences that affect the comparability of the scores."""
    rows = [row for system in systems for row in system]
    if len({len(row.runs) == 1 for row in rows}) > 1:
        yield "A score without ± is that of one run."
    if any(row.first_run.is_pretrained for row in rows):
        yield "A pretrained model may have seen the test texts, so those rows are ranked apart."
    if any(row.first_run.metrics["transductive"] for row in rows):
        yield "Transductive rows saw the test texts without labels, and are ranked apart."
    if any(row.first_run.is_trial for row in rows):
        yield "(tuned): the trial of a search with the best validation score on each dataset."
    if varying_systems := list(filter(_varies_by_dataset, systems)):
        labels = _format_names(system[0].label for system in varying_systems)
        yield f"Set differently for each dataset: {labels}."
    if reduced_data_labels := [
        row.label for study in studies for row in _find_rows_with_fewer_labels(study)
    ]:
        names = _format_names(reduced_data_labels)
        yield f"Trained on fewer labelled texts than other rows: {names}."
    if versioned_rows := [row for row in rows if " code=" in row.label]:
        model_groups = group_by_key(versioned_rows, lambda row: row.base_name)
        latest_rows = (
            max(model_group, key=lambda row: get_finish_time(row.first_run))
            for model_group in model_groups
        )
        versions = _format_names(
            f"{row.settings['code']} for {row.base_name}" for row in latest_rows
        )
        yield f"code= tells versions of the code apart. The last to run was {versions}."
    study_notes = [(note, study.title) for study in studies for note in study.notes]
    for group in group_by_key(study_notes, lambda study_note: study_note[0]):
        yield f"{_format_names(title for _, title in group)}: {group[0][0]}."


def _find_rows_with_fewer_labels(study: Study) -> list[Row]:
    """Find the rows that had less training data than others, unless their labels state it."""
    trained_rows = [row for row in study.summary_rows if not row.first_run.is_imported]
    train_sizes = {row: row.first_run.metrics["data"]["train"] for row in trained_rows}
    smaller_rows = (row for row in trained_rows if train_sizes[row] < max(train_sizes.values()))
    return [row for row in smaller_rows if "protocol.labels=" not in row.label]


def _varies_by_dataset(system: list[Row]) -> bool:
    override_keys = set().union(*map(get_override_keys, system)) - {"data.phrases"}
    differing_keys = (key for key in find_differing_keys(system) if not is_task_key(key))
    return not system[0].first_run.is_trial and not override_keys.isdisjoint(differing_keys)


def build_summary_table(studies: list[Study]) -> Table:
    metric = studies[0].metric
    systems = _group_systems(studies)
    header = ["model", *(study.title for study in studies)]
    cells = [[system[0].label, *[MISSING_CELL] * len(studies)] for system in systems]
    index_by_row = {row: index for index, system in enumerate(systems) for row in system}
    bold = set()
    marks = {}
    for column, study in enumerate(studies, 1):
        for row in study.summary_rows:
            cells[index_by_row[row]][column] = (
                study.metric_definition.format_mean_std(row.get_scores(metric)) or MISSING_CELL
            )
        bold |= {(index_by_row[row], column) for row in _find_best_rows(study)}
        for comparison in study.comparisons if study.baseline else ():
            if mark := _VERDICT_MARKERS.get(comparison.verdict):
                marks[index_by_row[comparison.first], column] = mark

    sections = {}
    for group in group_by_key(systems, lambda system: system[0].ranking_group):
        first_row = group[0][0]
        if heading := _SECTION_HEADINGS.get(first_row.ranking_group):
            sections[index_by_row[first_row]] = heading
    notes = [*_build_marker_notes(studies, set(marks.values())), *_build_notes(studies, systems)]
    return Table(
        _format_title(studies), header, cells, notes, bold=bold, marks=marks, sections=sections
    )
