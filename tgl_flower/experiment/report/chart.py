"""A chart: marks on two axes, and the data behind them. Either renderer can draw any chart."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import ceil, floor, log10
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Points = NDArray[np.float64]  # the last dimension is (x, y)
Show = Callable[[float], str]

_MARGIN = 0.04  # of an axis's range, on each side
_MAX_TICKS = 8


def _corners(*radii: float, turn: float = 0.25) -> Points:
    angles = 2 * np.pi * (turn + np.arange(len(radii)) / len(radii))
    return np.column_stack([np.cos(angles) * radii, np.sin(angles) * radii])


# Okabe and Ito's palette for colour-blind readers, without its yellow, which is faint on white.
COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"
DASHES = (), (4, 2), (1, 1.5), (6, 1.5, 1, 1.5), (9, 3)  # in widths of the line
MARKERS = (
    _corners(*[0.9] * 16),
    _corners(*[1.1] * 4, turn=0.125),
    _corners(*[1.25] * 3),
    _corners(*[1.2] * 4),
    _corners(*[1.25] * 3, turn=0.75),
    _corners(*[1.4, 0.6] * 5),
    _corners(*[1.4, 0.5] * 4, turn=0.125),
    _corners(*[1.25] * 3, turn=0),
)


@dataclass(frozen=True)
class Style:
    """How a series is told from the others. A width of 0 means that it has no line."""

    colour: str
    dashes: tuple[float, ...] = ()
    marker: int | None = None  # in MARKERS
    width: float = 1.5

    @classmethod
    def nth(cls, number: int, colour: int | None = None) -> Self:
        """Styles that differ in colour, dashes and marker, or in the last two within a colour."""
        hue = COLOURS[(number if colour is None else colour) % len(COLOURS)]
        return cls(hue, DASHES[number % len(DASHES)], number % len(MARKERS))


@dataclass(frozen=True)
class Mark:
    """Some lines or polygons of one length, as an array (paths, points, 2)."""

    paths: Points
    style: Style
    opacity: float = 1.0


class Lines(Mark):
    """Open paths."""


class Areas(Mark):
    """Filled polygons."""


@dataclass(frozen=True)
class Dots(Mark):
    """The style's marker at every point."""

    radius: float = 3.5


def path(x: ArrayLike, y: ArrayLike) -> Points:
    """One path through these points."""
    return np.stack(np.broadcast_arrays(x, y), axis=-1).astype(float).reshape(1, -1, 2)


def segments(x0: ArrayLike, y0: ArrayLike, x1: ArrayLike, y1: ArrayLike) -> Points:
    """A straight path from each (x0, y0) to its (x1, y1)."""
    return np.stack(np.broadcast_arrays(x0, y0, x1, y1), axis=-1).astype(float).reshape(-1, 2, 2)


def boxes(left: ArrayLike, low: ArrayLike, right: ArrayLike, high: ArrayLike) -> Points:
    """Rectangles, as closed paths."""
    corners = left, low, right, low, right, high, left, high, left, low
    return np.stack(np.broadcast_arrays(*corners), axis=-1).astype(float).reshape(-1, 5, 2)


def plain(value: float) -> str:
    """A number on an axis."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 and value % 1 == 0 else f"{value:g}"


def percent(share: float) -> str:
    """A fraction on an axis."""
    return f"{100 * share:g}%"


def size(num_bytes: float) -> str:
    """Such as `1.5 GB`."""
    power = min(int(np.log10(max(abs(num_bytes), 1))) // 3, 5)
    return f"{num_bytes / 1000**power:.4g} {' kMGTP'[power].strip()}B"


@dataclass(frozen=True)
class Axis:
    """What an axis measures, and its ticks. The limits of a `log` axis are exponents."""

    label: str
    low: float
    high: float
    ticks: Mapping[float, str]
    log: bool = False
    grid: bool = False

    def place(self, values: ArrayLike) -> NDArray[np.float64]:
        """Where values lie, from 0 at one end to 1 at the other."""
        numbers = np.asarray(values, dtype=float)
        along = np.log10(numbers) if self.log else numbers
        return np.asarray((along - self.low) / (self.high - self.low))


@dataclass(frozen=True)
class Scale:
    """An axis whose range is yet to be taken from the marks."""

    label: str
    show: Show = plain
    whole: bool = False  # no tick has a fraction
    from_zero: bool = False
    may_be_log: bool = False  # if the values span more than two decades

    def fit(self, values: NDArray[np.float64]) -> Axis:
        """The axis that holds these values, with round ticks."""
        values = np.append(values, 0.0) if self.from_zero else values
        low, high = float(values.min()), float(values.max())
        log = self.may_be_log and 0 < 100 * low < high
        if log:
            low, high = log10(low), log10(high)
        if high - low <= 1e-4 * abs(high):
            reach = max(0.05 * abs(high), self.whole) or 1
            low, high = low - reach, high + reach
        low, high = low - _MARGIN * (high - low), high + _MARGIN * (high - low)
        least = max((high - low) / _MAX_TICKS, self.whole or log)
        step = next(s for n in (1, 2, 5, 10) if (s := n * 10.0 ** floor(log10(least))) >= least)
        rounded = [n * step for n in range(ceil(low / step), floor(high / step) + 1)]
        ticks = [10**each for each in rounded] if log else rounded
        return Axis(
            self.label, low, high, {tick: self.show(tick) for tick in ticks}, log, grid=True
        )


@dataclass(frozen=True)
class Chart:
    """One plot. Its texts are plain, and may hold anything that a user typed."""

    name: str  # of its files
    title: str
    caption: str
    x: Axis | Scale
    y: Axis | Scale
    marks: list[Mark] = field(default_factory=list)
    legend: list[tuple[str, Style]] = field(default_factory=list)
    # Blocks of rows, by column. A column is an array, or one value for the whole block.
    data: list[dict[str, Any]] = field(default_factory=list)

    def axes(self) -> tuple[Axis, Axis]:
        """The horizontal and the vertical axis."""
        points = np.concatenate([mark.paths.reshape(-1, 2) for mark in self.marks])
        x, y = (
            given.fit(values) if isinstance(given, Scale) else given
            for given, values in zip((self.x, self.y), points.T, strict=True)
        )
        return x, y

    def placed(self, x: Axis, y: Axis) -> Iterator[tuple[Mark, Points]]:
        """Each mark that has any paths, with those in the unit square."""
        for mark in self.marks:
            if mark.paths.size:
                yield mark, np.stack([x.place(mark.paths[..., 0]), y.place(mark.paths[..., 1])], -1)


def shortened(text: str, most: int) -> str:
    """Text cut in the middle, since long names tend to differ at one end."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def evenly(count: int, most: int) -> Sequence[int]:
    """At most `most` of the positions 0 to `count` - 1, with the first and the last."""
    return [round(each) for each in np.linspace(0, count - 1, min(count, most)).tolist()]
