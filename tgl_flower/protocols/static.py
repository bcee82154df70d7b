"""The classic graphs that stay the same in every round, with the Metropolis weights of
"Fast linear iterations for distributed averaging" (Xiao and Boyd, 2004)."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import isqrt

import numpy as np
from numpy.random import Generator
from scipy.sparse import csr_array

from tgl_flower.errors import SettingError, require_count
from tgl_flower.protocols.links import metropolis, require_edges, undirected
from tgl_flower.protocols.plan import RoundPlan


class StaticGraph(ABC):
    """A flat protocol whose weights depend on the number of leaves alone."""

    @abstractmethod
    def weights(self, num_leaves: int) -> csr_array:
        """The mixing matrix, up to a factor in each row."""

    def plan(self, num_leaves: int, round_number: int, rng: Generator) -> RoundPlan:
        """The same plan in every round."""
        return RoundPlan.flat(self.weights(num_leaves))

    def cycle(self, num_leaves: int) -> int:
        """The rounds after which the plans repeat."""
        return 1


@dataclass(frozen=True)
class Ring(StaticGraph):
    """Each leaf averages with the one before it and the one after it."""

    def weights(self, num_leaves: int) -> csr_array:
        """1/3 on each of 2n edges, from three leaves up."""
        return Torus(rows=1).weights(num_leaves)


@dataclass(frozen=True)
class Torus(StaticGraph):
    """A grid that wraps round, filled row by row. Without `rows`, it is as square as can be."""

    rows: int | None = None

    def weights(self, num_leaves: int) -> csr_array:
        """1/5 on each of 4n edges, where both sides have three leaves or more."""
        grid = np.arange(num_leaves).reshape(self._rows_for(num_leaves), -1)
        neighbours = [np.roll(grid, 1, axis) for axis in (0, 1)]
        return metropolis(undirected(num_leaves, [grid, grid], neighbours))

    def _rows_for(self, num_leaves: int) -> int:
        fitting = [rows for rows in range(1, isqrt(num_leaves) + 1) if num_leaves % rows == 0]
        if self.rows is None:
            if fitting == [1] and num_leaves > 3:
                raise SettingError(
                    f"A torus cannot have {num_leaves} leaves: a prime number fills no grid. "
                    f"Run with {num_leaves - 1} or {num_leaves + 1}, or use a ring."
                )
            return fitting[-1]
        if num_leaves % self.rows:
            distances = [(abs(r - self.rows), r) for f in fitting for r in (f, num_leaves // f)]
            raise SettingError(
                f"rows={self.rows} does not divide the {num_leaves} leaves in this run. "
                f"The nearest that does is {min(distances)[1]}."
            )
        return self.rows

    def __post_init__(self) -> None:
        if self.rows is not None:
            require_count("rows", self.rows)


@dataclass(frozen=True)
class Complete(StaticGraph):
    """Every leaf averages with all the others."""

    def weights(self, num_leaves: int) -> csr_array:
        """1/n on each of n(n - 1) edges."""
        require_edges(num_leaves * (num_leaves - 1), "Use fewer leaves, or FedAvg.")
        # Rows that are equal to the last bit let all the leaves share one stored model.
        return csr_array(np.full((num_leaves, num_leaves), 1 / num_leaves))


@dataclass(frozen=True)
class Bipartite(StaticGraph):
    """Each of the first `side` leaves, by default half, is linked to each of the rest."""

    side: int | None = None

    def weights(self, num_leaves: int) -> csr_array:
        """For sides of a <= b leaves, 1/(b + 1) on each of 2ab edges."""
        side = self.side or num_leaves // 2
        if side >= num_leaves:
            raise SettingError(
                f"side={side} puts none of the {num_leaves} leaves on the other side. "
                f"Make that side smaller than {num_leaves}, or run with more leaves."
            )
        require_edges(2 * side * (num_leaves - side), "Use a smaller side, or fewer leaves.")
        first, second = np.meshgrid(np.arange(side), np.arange(side, num_leaves))
        return metropolis(undirected(num_leaves, first, second))

    def __post_init__(self) -> None:
        if self.side is not None:
            require_count("side", self.side)
