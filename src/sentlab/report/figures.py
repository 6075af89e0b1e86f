"""Draw the report's figures. Each system has the same label, color and marker in all of them."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from statistics import mean, stdev
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ..runs.store.reading import Run
from .grouping import group_by_key
from .plotting import HEIGHT, RenderedFigure, draw_figure, set_log_scale_if_wide, wrap_text
from .rows import Row, find_differing_keys
from .studies import Study

MAX_SWEEP_FIGURES = 6  # per study
_COLORS = ("C0", "C1", "C2", "C3", "C4", "C5", "C6", "C8", "C9", "black")  # grey is for trials
_MARKERS = "osD^vP*X<>p"  # 11 markers and 10 colors give 110 distinct pairs
_TRIAL_COLOR = "0.7"
_DATASET_AXES: list[tuple[str, str, Callable[[dict[str, Any]], float]]] = [
    ("dataset size", "training texts", lambda data: data["train"]),
    ("text length", "characters in the median text", lambda data: data["characters"]["median"]),
]


class FigureBuilder:
    def __init__(self, studies: list[Study]) -> None:
        self.studies = studies
        self.metric = studies[0].metric
        self.metric_definition = studies[0].metric_definition
        labels = sorted(
            {row.label for study in studies for row in study.summary_rows}, key=str.casefold
        )
        pretrained_labels = {
            row.label
            for study in studies
            for row in study.summary_rows
            if row.first_run.is_pretrained
        }
        self.styles: dict[str, dict[str, Any]] = {
            label: {
                "label": label + " (pretrained)" * (label in pretrained_labels),
                "fillstyle": "none" if label in pretrained_labels else "full",
                "color": _COLORS[index % len(_COLORS)],
                "marker": _MARKERS[index % len(_MARKERS)],
            }
            for index, label in enumerate(labels)
        }

    def _filter_scored_rows(self, rows: list[Row]) -> list[Row]:
        return [row for row in rows if row.get_scores(self.metric)]

    def _get_score(self, row: Row) -> float:
        return self.metric_definition.factor * mean(row.get_scores(self.metric))

    def _compute_deviation(self, row: Row) -> float:
        return (
            self.metric_definition.factor * stdev(row.get_scores(self.metric))
            if len(row.runs) > 1
            else 0
        )

    def _plot_point(self, axes: Axes, x: float, row: Row) -> None:
        style = self.styles[row.label]
        score = self._get_score(row)
        axes.vlines(
            x,
            score - self._compute_deviation(row),
            score + self._compute_deviation(row),
            style["color"],
        )
        axes.plot(x, score, linestyle="", **style)

    def _draw_score_figure(
        self,
        x_name: str,
        x_label: str,
        plot_function: Callable[[Axes], object],
        study: Study | None = None,
    ) -> RenderedFigure:
        title = f"{study.title}: " if study else "Test "
        title += f"{self.metric_definition.heading} against {x_name}"
        return draw_figure(
            title,
            x_label,
            f"{self.metric_definition.heading_with_unit}, ± sd over seeds",
            plot_function,
        )

    def draw_overview(self) -> Iterator[RenderedFigure]:
        n_points = sum(len(study.summary_rows) + 2 for study in self.studies)
        yield draw_figure(
            f"Test {self.metric_definition.heading} by dataset and model",
            f"{self.metric_definition.heading_with_unit}, ± sd over seeds",
            "",
            self._plot_by_dataset,
            height=max(HEIGHT, 0.11 * n_points, 0.5 * len(self.studies)),
        )
        for x_name, x_label, get_statistic in _DATASET_AXES if len(self.studies) > 1 else ():
            rows = (row for study in self.studies for row in study.summary_rows)
            if len({get_statistic(row.first_run.metrics["data"]) for row in rows}) > 1:
                yield self._draw_score_figure(
                    x_name, x_label, partial(self._plot_against_data, get_statistic)
                )

    def _plot_by_dataset(self, axes: Axes) -> None:
        for study_index, study in enumerate(self.studies):
            rows = sorted(
                self._filter_scored_rows(study.summary_rows), key=lambda row: row.label.casefold()
            )
            for index, row in enumerate(rows):
                style = self.styles[row.label]
                y = study_index + 0.7 * ((index + 0.5) / len(rows) - 0.5)
                score = self._get_score(row)
                deviation = self._compute_deviation(row)
                axes.hlines(y, score - deviation, score + deviation, style["color"])
                axes.plot(score, y, linestyle="", **style)
            if study_index:
                axes.axhline(study_index - 0.5, color="0.9", linewidth=0.8)
        titles = [wrap_text(study.title, 24) for study in self.studies]
        axes.set_yticks(range(len(titles)), titles)
        axes.set_ylim(len(titles) - 0.5, -0.5)

    def _plot_against_data(
        self, get_statistic: Callable[[dict[str, Any]], float], axes: Axes
    ) -> None:
        x_values: list[float] = []
        for study in self.studies:
            x_by_row = {
                row: get_statistic(row.first_run.metrics["data"])
                for row in self._filter_scored_rows(study.summary_rows)
            }
            for row, x in x_by_row.items():
                self._plot_point(axes, x, row)
            if x_by_row:
                top_row = max(
                    x_by_row, key=lambda row: self._get_score(row) + self._compute_deviation(row)
                )
                point = (
                    x_by_row[top_row],
                    self._get_score(top_row) + self._compute_deviation(top_row),
                )
                name = wrap_text(study.data["name"], 24)
                axes.annotate(name, point, (0, 6), textcoords="offset points", ha="center", size=7)
            x_values += x_by_row.values()
        set_log_scale_if_wide(axes, x_values)
        axes.margins(0.12)

    def draw_study(self, study: Study) -> Iterator[RenderedFigure]:
        seconds_by_row = {
            row: row.seconds for row in self._filter_scored_rows(study.summary_rows) if row.seconds
        }
        if seconds_by_row:
            plot_function = partial(self._plot_against_time, seconds_by_row)
            yield self._draw_score_figure(
                "time", "seconds, with nothing cached", plot_function, study
            )
        if rows_with_history := [
            row for row in study.summary_rows if _get_supervised_epochs(row.first_run)
        ]:
            yield draw_figure(
                f"{study.title}: training curves, first seed",
                "epoch",
                "loss: training (solid), validation (dashed)",
                partial(self._plot_training_curves, rows_with_history),
            )
        families_by_key: dict[str, list[list[Row]]] = {}
        for family in map(self._filter_scored_rows, study.model_groups):
            for key in find_differing_keys(family):
                if all(_get_numeric_setting(row, key) is not None for row in family):
                    families_by_key.setdefault(key, []).append(family)
        for key, families in islice(families_by_key.items(), MAX_SWEEP_FIGURES):
            yield self._draw_score_figure(
                key, key, partial(self._plot_sweep, study, key, families), study
            )

    def _plot_against_time(self, seconds_by_row: dict[Row, float], axes: Axes) -> None:
        for row, seconds in seconds_by_row.items():
            self._plot_point(axes, seconds, row)
        set_log_scale_if_wide(axes, list(seconds_by_row.values()))

    def _plot_training_curves(self, rows: list[Row], axes: Axes) -> None:
        for row in rows:
            style = self.styles[row.label]
            history = _get_supervised_epochs(row.first_run)
            epochs = range(1, len(history) + 1)
            validation = [epoch["validation"].get("loss") for epoch in history]
            axes.plot(epochs, [epoch["loss"] for epoch in history], markersize=4, **style)
            axes.plot(epochs, validation, "--", color=style["color"])
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))

    def _plot_sweep(self, study: Study, key: str, families: list[list[Row]], axes: Axes) -> None:
        """Plot the score against `key`, with a line through the rows that differ only in it."""
        x_by_row = {
            row: _get_numeric_setting(row, key) or 0 for family in families for row in family
        }
        for family in families:
            other_keys = [
                other_key
                for other_key in find_differing_keys(family)
                if other_key not in (key, "data")
            ]
            for series in group_by_key(family, partial(_format_settings, other_keys)):
                series.sort(key=x_by_row.__getitem__)
                axes.plot(
                    [x_by_row[row] for row in series],
                    list(map(self._get_score, series)),
                    color=_TRIAL_COLOR,
                )
        for row, x in x_by_row.items():
            if row in study.summary_rows:
                self._plot_point(axes, x, row)
            else:
                axes.plot(x, self._get_score(row), ".", color=_TRIAL_COLOR, label="other trials")
        set_log_scale_if_wide(axes, list(x_by_row.values()))


def _format_settings(keys: list[str], row: Row) -> str:
    return str([row.settings.get(key) for key in keys])


def _get_numeric_setting(row: Row, key: str) -> float | None:
    """Return the value of the setting `key`, or None if it is not numeric."""
    if key == "protocol.labels":  # null means all training labels
        return row.first_run.metrics["data"]["train"]
    value = row.settings.get(key)
    return value if type(value) in (int, float) else None


def _get_supervised_epochs(run: Run) -> list[dict[str, Any]]:
    history = run.metrics.get("folds", [run.metrics])[0].get("history", [])
    return [epoch for epoch in history if epoch["stage"] == "train" and "loss" in epoch]
