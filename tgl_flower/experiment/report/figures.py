"""Draws a chart with Matplotlib, as a figure for a paper."""

import io
import textwrap
import warnings
from typing import Any

import matplotlib as mpl
import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.path import Path

from tgl_flower.experiment.report.chart import (
    MARKERS,
    Areas,
    Chart,
    Dots,
    Mark,
    Points,
    Style,
    shortened,
)

# A `$` in a name is not mathematics, and publishers refuse the default Type 3 fonts.
_SETTINGS = {"text.parse_math": False, "pdf.fonttype": 42, "font.size": 9}
_LEGEND_LETTERS = 96  # across the figure
_LONGEST_LABEL = 3 * _LEGEND_LETTERS


def images(chart: Chart) -> dict[str, bytes]:
    """The chart as PNG and PDF, by file name."""
    files = {}
    with mpl.style.context(["default", _SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # it is drawn as a box
        figure = figure_of(chart)
        # The picture grows to hold the legend and the labels, whatever their size.
        extent = figure.get_tightbbox().padded(0.1)
        for kind in ("png", "pdf"):
            figure.savefig(file := io.BytesIO(), format=kind, dpi=200, bbox_inches=extent)
            files[f"{chart.name}.{kind}"] = file.getvalue()
    return files


def figure_of(chart: Chart) -> Figure:
    """The chart, with its legend below the axes."""
    figure, (x, y) = Figure(figsize=(7.2, 4.2)), chart.axes()
    axes = figure.add_subplot(title=chart.title, xlabel=x.label, ylabel=y.label, axisbelow=True)
    axes.set_xticks(x.place(list(x.ticks)), list(x.ticks.values()))
    axes.set_yticks(y.place(list(y.ticks)), list(y.ticks.values()))
    axes.set(xlim=(0, 1), ylim=(0, 1))
    for drawn, axis in [(axes.xaxis, x), (axes.yaxis, y)]:
        if axis.grid:
            drawn.grid(color="#e6e6e6")
    axes.spines[["top", "right"]].set_visible(False)
    for mark, paths in chart.placed(x, y):
        _draw(axes, mark, paths)
    labels = [shortened(label, _LONGEST_LABEL) for label, _ in chart.legend]
    axes.legend(
        [_sample(style) for _, style in chart.legend],
        [textwrap.fill(label, _LEGEND_LETTERS) for label in labels],
        ncols=max(1, _LEGEND_LETTERS // (max(map(len, labels)) + 8)),
        loc="upper center",
        bbox_to_anchor=(0.5, -0.13),
        frameon=False,
        fontsize=8,
        handlelength=3.5,
        columnspacing=1,
    )
    return figure


def _draw(axes: Axes, mark: Mark, paths: Points) -> None:
    style = mark.style
    shared: dict[str, Any] = {"color": style.colour, "alpha": mark.opacity, "zorder": 2}
    if isinstance(mark, Dots):
        axes.plot(*paths.reshape(-1, 2).T, linestyle="", **_marker(style, mark.radius), **shared)
    elif isinstance(mark, Areas):
        axes.add_collection(PolyCollection(list(paths), linewidths=0, **shared))
    else:
        axes.add_collection(LineCollection(list(paths), **_line(style), **shared))


def _sample(style: Style) -> Line2D:
    marker = {} if style.marker is None else _marker(style, Dots.radius)
    return Line2D([], [], color=style.colour, solid_capstyle="butt", **_line(style), **marker)


def _line(style: Style) -> dict[str, Any]:
    return {"linewidth": 0.8 * style.width, "linestyle": (0, style.dashes) if style.dashes else "-"}


def _marker(style: Style, radius: float) -> dict[str, Any]:
    corners = MARKERS[style.marker or 0]
    outline = Path(np.vstack([corners, corners[:1]]), closed=True)
    return {"marker": outline, "markersize": 1.6 * radius * abs(corners).max(), "mew": 0}
