"""Draws a chart as SVG. It takes milliseconds and shares no state, so every run can afford it."""

import numpy as np
from markupsafe import Markup

from tgl_flower.experiment.report.chart import MARKERS, Areas, Chart, Dots, Mark, Points, Style

_WIDTH, _HEIGHT = 640, 360
_RIGHT, _TOP, _BOTTOM = 18, 8, 42
_LETTER = 7  # the width of a character, at most


def drawing(chart: Chart) -> Markup:
    """The chart's axes and marks. The page adds its title, legend and caption."""
    x, y = chart.axes()
    left = 30 + _LETTER * max(map(len, y.ticks.values()), default=0)
    width, height, base = _WIDTH - left - _RIGHT, _HEIGHT - _TOP - _BOTTOM, _HEIGHT - _BOTTOM
    parts: list[Markup] = []
    grid: list[list[tuple[float, float]]] = []
    for tick, label in x.ticks.items():
        at = left + width * float(x.place(tick))
        grid.append([(at, _TOP if x.grid else base), (at, base + 3)])
        parts.append(_text(label, at, base + 16))
    for tick, label in y.ticks.items():
        at = base - height * float(y.place(tick))
        grid.append([(left - 3, at), (left + width * y.grid, at)])
        parts.append(_text(label, left - 6, at + 4, "end"))
    frame = [[(left, _TOP), (left, base), (left + width, base)]]
    parts += [
        _text(x.label, left + width / 2, _HEIGHT - 6),
        _text(y.label, 13, _TOP + height / 2, turn=-90),
        _stroke(np.array(grid), Style("#e6e6e6", width=1)),
        _stroke(np.array(frame), Style("#333333", width=1)),
    ]
    for mark, paths in chart.placed(x, y):
        parts.append(_mark(mark, paths * (width, -height) + (left, base)))
    tag = Markup('<svg viewBox="0 0 {} {}" role="img" aria-label="{}">{}</svg>')
    return tag.format(_WIDTH, _HEIGHT, chart.title, Markup().join(parts))


def swatch(style: Style) -> Markup:
    """A sample of a style, for the legend."""
    line = _stroke(np.array([[(0, 7), (40, 7)]]), style)
    dot = "" if style.marker is None else _mark(Dots(np.empty(0), style), np.array([[(20, 7)]]))
    return Markup('<svg width="40" height="14">{}{}</svg>').format(line, dot)


def _mark(mark: Mark, paths: Points) -> Markup:
    if isinstance(mark, Dots):
        paths = paths.reshape(-1, 1, 2) + MARKERS[mark.style.marker or 0] * (1, -1) * mark.radius
    elif not isinstance(mark, Areas):
        return _stroke(paths, mark.style, mark.opacity)
    tag = Markup('<path d="{}" fill="{}" opacity="{:g}"/>')
    return tag.format(_outline(paths), mark.style.colour, mark.opacity)


def _stroke(paths: Points, style: Style, opacity: float = 1) -> Markup:
    dashes = " ".join(f"{style.width * length:g}" for length in style.dashes) or "none"
    return Markup(
        '<path d="{}" fill="none" stroke="{}" stroke-width="{:g}" stroke-dasharray="{}" '
        'opacity="{:g}"/>'
    ).format(_outline(paths), style.colour, style.width, dashes, opacity)


def _outline(paths: Points) -> str:
    pattern: str = ("M" + "%.1f,%.1f " * paths.shape[1]) * len(paths)
    return pattern % tuple(paths.ravel().tolist())


def _text(text: str, x: float, y: float, anchor: str = "middle", turn: int = 0) -> Markup:
    tag = Markup('<text transform="translate({:.1f} {:.1f}) rotate({})" text-anchor="{}">{}</text>')
    return tag.format(x, y, turn, anchor, text)
