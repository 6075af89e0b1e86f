"""Render a figure as SVG and PDF, with text stored as text instead of outlines."""

import io
import textwrap
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import matplotlib
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..utils.escaping import remove_control_characters

WIDTH = 6.2  # inches
HEIGHT = 3.3  # without the legend
LINE_HEIGHT = 0.18
LINE_LENGTH = 90  # characters across the figure

_STYLE: Any = {
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # TrueType, since publishers reject Type 3 fonts
    "text.parse_math": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
}
_CHINESE_FONTS = ("Noto Sans CJK JP", "Noto Sans CJK SC", "Microsoft YaHei", "Arial Unicode MS")


class RenderedFigure(NamedTuple):
    title: str
    svg: str
    pdf: bytes


def wrap_text(text: str, width: int) -> str:
    return textwrap.fill(remove_control_characters(text), width)


@cache
def _find_fonts() -> list[str]:
    installed_fonts = {font.name for font in font_manager.fontManager.ttflist}
    return ["sans-serif", *(name for name in _CHINESE_FONTS if name in installed_fonts)]


def set_log_scale_if_wide(axes: Axes, values: list[float]) -> None:
    """Use a logarithmic x axis if `values` are positive and span a factor of more than 20."""
    if not 0 < 20 * min(values) < max(values):
        return
    labeled_minor_digits = (
        "25" if max(values) < 300 * min(values) else ""
    )  # the minor ticks to label
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter(lambda value, _: f"{value:,.10g}")
    axes.xaxis.set_minor_formatter(
        lambda value, _: f"{value:,.10g}" * (f"{value:e}"[0] in labeled_minor_digits)
    )


def _add_legend(figure: Figure, axes: Axes) -> None:
    """Add a legend with untruncated labels below `axes`, and increase the figure height for it."""
    lines = {str(line.get_label()): line for line in axes.lines}
    handles = {
        wrap_text(label, LINE_LENGTH): line
        for label, line in lines.items()
        if not label.startswith("_child")
    }
    if not handles:
        return
    labels = sorted(handles, key=str.casefold)
    n_columns = min(4, max(1, LINE_LENGTH // (max(map(len, labels)) + 8)))
    n_lines = sum(label.count("\n") + 1 for label in labels)
    figure.set_figheight(figure.get_figheight() + LINE_HEIGHT * -(-n_lines // n_columns))
    sorted_handles = [handles[label] for label in labels]
    # The labels are set afterwards, since Matplotlib hides those that start with an underscore.
    legend = figure.legend(
        sorted_handles,
        ["."] * len(sorted_handles),
        loc="outside lower center",
        ncols=n_columns,
        frameon=False,
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)


def draw_figure(
    title: str,
    x_label: str,
    y_label: str,
    plot_function: Callable[[Axes], object],
    height: float = HEIGHT,
) -> RenderedFigure:
    """Call `plot_function` on new axes and render them. Labeled lines appear in the legend."""
    svg = io.StringIO()
    pdf = io.BytesIO()
    with matplotlib.rc_context(_STYLE | {"font.family": _find_fonts()}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently")  # browsers have the glyphs
        figure = Figure((WIDTH, height), layout="constrained")
        axes = figure.subplots()
        plot_function(axes)
        axes.set(
            title=wrap_text(title, 65), xlabel=remove_control_characters(x_label), ylabel=y_label
        )
        _add_legend(figure, axes)
        figure.savefig(
            svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Type", "Format"))
        )
        figure.set_layout_engine("none")  # a second layout pass would double the time
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    text = svg.getvalue()
    return RenderedFigure(title, text[text.index("<svg") :], pdf.getvalue())
