"""Render models and explanations for notebooks. User-provided text is HTML-escaped."""

from collections.abc import Iterator
from html import escape
from typing import TYPE_CHECKING, Any, cast

from ..evaluation.predictions import Prediction, get_label_probability
from ..pipelines.threshold_targets import get_threshold_caveat

if TYPE_CHECKING:
    from ..pipelines.base import Pipeline

MAX_LISTED_CLASSES = 12

# A colorblind-safe pair with enough contrast on both light and dark themes.
_BLUE = "66,146,230"
_ORANGE = "240,140,30"


def describe_model(pipeline: Pipeline, metrics: dict[str, Any] | None) -> Iterator[tuple[str, str]]:
    """Yield the fields of the model summary as (name, value) pairs."""
    labels = pipeline.label_space.labels
    yield (
        "classes",
        ", ".join(
            [*map(repr, labels[:MAX_LISTED_CLASSES]), *["..."] * (len(labels) > MAX_LISTED_CLASSES)]
        ),
    )
    if threshold := pipeline.serialize_threshold():
        yield "threshold", "{label!r} from a probability of {probability:.4g}".format(**threshold)
    if not metrics:
        return
    score_suffix = f" (mean of {len(metrics['folds'])} folds)" if "folds" in metrics else ""
    if "refit_of" in metrics:
        score_suffix = " (the run's, before it was refitted)"
    yield "trained on", f"{metrics.get('trained_on', metrics['data']['train']):,} texts"
    threshold_report = metrics.get("threshold")
    for split in ("validation", "test"):
        if scores := metrics[split]:
            text = "accuracy {accuracy:.1%}, macro F1 {macro_f1:.1%}".format(**scores)
            if threshold_report:
                text += "; {0!r}: precision {precision:.1%}, recall {recall:.1%}".format(
                    threshold_report["label"], **threshold_report[split]
                )
            yield split, text + score_suffix
    if caveat := threshold_report and get_threshold_caveat(threshold_report):
        yield "note", caveat


def format_summary_text(title: str, fields: list[tuple[str, str]]) -> str:
    return "\n".join([title, *(f"  {name:<12}{value}" for name, value in fields)])


def format_summary_html(title: str, fields: list[tuple[str, str]]) -> str:
    left_align_style = 'style="text-align:left"'
    rows = (
        f"<tr><th {left_align_style}>{name}</th><td {left_align_style}>{escape(value)}</td></tr>"
        for name, value in fields
    )
    return _disable_math_rendering(f"<b>{escape(title)}</b><table>{''.join(rows)}</table>")


def _disable_math_rendering(html: str) -> str:
    """Prevent MathJax from typesetting the text between two dollar signs in `html`."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{html.replace("$", "<span>$</span>")}</div>'


class RenderableExplanation(dict[str, Any]):
    """An `Explanation` dictionary that notebooks render as words colored by weight."""

    def _repr_html_(self) -> str:
        label = escape(str(self["label"]))
        contrast_label = escape(str(self["against"]))
        probability = get_label_probability(cast(Prediction, self))
        max_weight = max((abs(word["weight"]) for word in self["words"]), default=0) or 1
        spans = []
        for word in self["words"]:
            weight = word["weight"]
            color = f"rgba({_BLUE if weight > 0 else _ORANGE},{0.7 * abs(weight) / max_weight:.2f})"
            style = f"background:{color};padding:2px;border-radius:3px"
            spans.append(
                f'<span title="{weight:+.3f}" style="{style}">{escape(word["text"])}</span>'
            )
        legend = f"Blue speaks for {label}, orange for {contrast_label}. Method: {self['method']}."
        threshold_note = ", because of the threshold" if self["log_odds"] < 0 else ""
        if self.get("no_known_words"):
            legend = "The model knows no word of this text."
        return _disable_math_rendering(
            f"<p><b>{label}</b> ({probability:.1%}) rather than "
            f"{contrast_label}{threshold_note}</p>"
            f'<p dir="auto" style="line-height:1.9">{" ".join(spans)}</p><small>{legend}</small>'
        )
