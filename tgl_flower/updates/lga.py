"""From "Local Gradient Aggregation for Decentralized Learning from Non-IID data"
(Esfandiari et al., 2020)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from numpy.random import Generator
from scipy.sparse import csr_array

from tgl_flower.errors import require_number
from tgl_flower.updates.algorithm import Step
from tgl_flower.updates.cdsgd import CDMSGD
from tgl_flower.updates.projection import project
from tgl_flower.vectors import Vector


@dataclass(frozen=True)
class LocalGradientAggregation(CDMSGD):
    """CDMSGD along the direction nearest to g_j that raises no neighbour's loss."""

    margin: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("margin", self.margin, zero=True)

    def steps(self, graph: csr_array, round_number: int, rng: Generator) -> list[Step]:
        """Each neighbour that gets an agent's model returns its own minibatch's gradient there."""
        [step] = super().steps(graph, round_number, rng)
        neighbours = {
            agent: [other for other, _ in row if other != agent]
            for agent, row in step.before.items()
        }
        return [replace(step, agents=neighbours)]

    def direction(self, own: Vector, cross: Sequence[Vector]) -> Vector:
        """argmin ||z - own|| subject to c . z >= 0 for each cross-gradient c."""
        return project(own, cross, self.margin)
