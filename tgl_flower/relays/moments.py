"""The mean and the consensus distance of many models, gathered one part at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from tgl_flower.vectors import Vector, blocks, squared_norm


@dataclass
class Moments:
    """The count, mean and centred sum of squares of some models: `Moments(n, x)` is n copies of x.

    The mean is kept as `origin + offset`, where the origin is one of the models. Differences of
    nearly equal floats are exact, so the distance stays accurate in float32 even when the models
    agree in all but their last bits. Parts merge by the pairwise rule of Chan, Golub and LeVeque.
    """

    count: int = 0
    origin: Vector = None
    offset: Vector = None  # None is zero
    squares: float = 0.0
    measured: int | None = None  # the leading values that count in `squares`; None is all

    def merge(self, part: Moments) -> None:
        """Take in another part's models, leaving that part as it is."""
        if not part.count:
            return
        if not self.count:
            self.count, self.origin, self.squares = part.count, part.origin, part.squares
            self.offset = None if part.offset is None else part.offset * 1
            self.measured = part.measured
            return
        share, squared_gap = part.count / (self.count + part.count), 0.0
        if self.offset is None:
            self.offset = self.origin * 0
        measured = len(self.origin) if self.measured is None else self.measured
        for block in blocks(self.origin):
            gap = part.origin[block] - self.origin[block]
            if part.offset is not None:
                gap += part.offset[block]
            offset = self.offset[block]
            gap -= offset
            squared_gap += squared_norm(gap[: max(0, measured - block.start)])
            gap *= share
            offset += gap
        self.squares += part.squares + squared_gap * self.count * share
        self.count += part.count

    @property
    def mean(self) -> Vector:
        """The mean model."""
        return self.origin if self.offset is None else self.origin + self.offset

    @property
    def consensus_distance(self) -> float:
        """The mean of ||x_i - mean||^2 over the models."""
        return self.squares / self.count

    def moved(self, move: Callable[[Vector], Vector]) -> Self:
        """The same moments, with their vectors in another memory."""
        origin, offset = (None if v is None else move(v) for v in (self.origin, self.offset))
        return replace(self, origin=origin, offset=offset)
